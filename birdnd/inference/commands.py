"""Command lines to print, which work as they stand."""

import shlex
from collections.abc import Collection

from birdnd.settings import Settings, flattened

# These keys set another by a shorter name.
SHORT_FOR = {"preset": "tune.ensemble", "detector": "gate.detector"}


def command(*words: str) -> str:
    return shlex.join(["birdnd", *words])


def key(name: str, value: object) -> str:
    """A path's own ${ must not be taken for the name of another key."""
    return f"{name}={'null' if value is None else value}".replace("${", r"\${")


def model_keys(settings: Settings, typed: Collection[str]) -> list[str]:
    """Those of the `typed` keys that choose the model and its gate."""
    names = {SHORT_FOR.get(name, name) for name in typed}
    return [
        key(name, value)
        for name, value in flattened(settings.model_dump(mode="json"))
        if name in names
        and name.startswith(("out", "model", "gate.", "tune.", "predict.tuned_for"))
    ]
