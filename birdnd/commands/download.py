"""`download`: installing a published model ahead of its first use."""

from collections.abc import Sequence
from pathlib import Path

from birdnd.config.overrides import expand
from birdnd.errors import InputError
from birdnd.pretrained.catalogue import PUBLISHED
from birdnd.pretrained.installing import install


def download(words: Sequence[str]) -> None:
    names = [word for word in words if "=" not in word]
    if not names:
        choices = " or ".join(f"`download {name}`" for name in PUBLISHED)
        raise InputError(f"Say what to download: {choices}.")
    keys = list(words)
    keys.remove(names[0])
    for word in keys:
        if "=" in word and not word.lstrip("+").startswith("input="):
            raise InputError(
                f"download takes only input=FOLDER, so drop {word}. To install somewhere else, "
                "set the environment variable BIRDND_HOME."
            )
    [(given, _)] = expand(keys, sweep=False, folders=())
    install(names[0], Path(given["input"]).expanduser() if "input" in given else None)
