"""Command lines to print, which work as they stand."""

import re
import shlex

from birdnd.settings import Settings
from birdnd.values import flattened


def command(*words: str) -> str:
    return shlex.join(["birdnd", *words])


def literal(text: str) -> str:
    """A path's own ${ must not be taken for the name of another key."""
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", text)


def key(name: str, value: object) -> str:
    return f"{name}={literal('null' if value is None else str(value))}"


def model_keys(settings: Settings) -> list[str]:
    """Those of the given keys that choose the model and its gate."""
    return [
        key(name, value)
        for name, value in flattened(settings.model_dump(mode="json"))
        if name in settings.given
        and (name in ("out", "model", "predict.tuned_for") or name.startswith(("gate.", "tune.")))
    ]
