"""The options that are not key=value, as any Hydra program has them."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from birdnd.errors import InputError


class Arguments(NamedTuple):
    words: list[str]
    multirun: bool
    config_dirs: list[Path]

    @property
    def options(self) -> list[str]:
        return ["-m"] * self.multirun + [f"--config-dir={each}" for each in self.config_dirs]


def split_arguments(arguments: Sequence[str]) -> Arguments:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("-m", "--multirun", action="store_true")
    parser.add_argument("-cd", "--config-dir", action="append", default=[], type=Path)
    try:
        options, words = parser.parse_known_args(arguments)
    except argparse.ArgumentError as error:
        raise InputError(f"The {error}. See `birdnd --help`.") from error
    return Arguments(words, options.multirun, [each.expanduser() for each in options.config_dir])
