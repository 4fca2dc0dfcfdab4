"""Errors that are the user's to fix, shown without a traceback."""

import difflib
import sqlite3
from collections.abc import Iterable, Sequence
from pathlib import Path


class InputError(Exception):
    """A bad call or bad input. The message names the cause and the remedy."""


def suggestion(typed: str, known: Iterable[str]) -> str:
    """Return a sentence naming the closest known spelling, or nothing if none is close."""
    closest = difflib.get_close_matches(typed, list(known), n=1)
    return f" Did you mean {closest[0]}?" if closest else ""


def some_of(names: Sequence[str], most: int = 8) -> str:
    """Join names for a message, counting those that would make it too long."""
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def database_error(path: Path, error: sqlite3.DatabaseError, deletable: Path) -> InputError:
    if isinstance(error, sqlite3.OperationalError):
        return InputError(
            f"{path}: {error}. Check its permissions and the free space, then run again."
        )
    return InputError(f"{path} is damaged ({error}). Delete {deletable}, which is then made again.")
