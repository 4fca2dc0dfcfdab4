"""Errors that are the user's to fix, shown without a traceback."""

import difflib
import errno
import re
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from birdnd.installation import LEFT_OUT

if TYPE_CHECKING:
    from pydantic_core import ErrorDetails

# In a file's name or a label, these could move the cursor, recolour or reorder the screen.
CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


class InputError(Exception):
    """A bad call or bad input. The message names the cause and the remedy."""


@contextmanager
def naming_what_to_install() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        if (module := str(error.name).partition(".")[0]) not in LEFT_OUT:
            raise
        wanted = "pyarrow" if module == "pyarrow" else '"birdnd[train]"'
        raise InputError(
            f"This needs {LEFT_OUT[module]}, which the light install of birdnd leaves out. "
            f"Add it with: pip install {wanted}"
        ) from error


def without_controls(text: str) -> str:
    return CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def suggestion(typed: str, known: Iterable[str]) -> str:
    """Return a sentence naming the closest known spelling, or nothing if none is close."""
    closest = difflib.get_close_matches(typed, list(known), n=1)
    return f" Did you mean {closest[0]}?" if closest else ""


def some_of(names: Sequence[str], most: int = 8) -> str:
    """Join names for a message, counting those that would make it too long."""
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 or noun.endswith('s') else 's'}"


def invalid_value(key: str, error: ErrorDetails) -> InputError:
    """What pydantic found wrong with the value of a key."""
    reason = error["msg"].removeprefix("Value error, ")
    if error["type"] == "missing":
        return InputError(f"{key} has no value. Give it one in its config file.")
    if isinstance(error["input"], dict):
        return InputError(f"{reason}.")
    return InputError(f"{key}={error['input']} is not valid: {reason[0].lower()}{reason[1:]}.")


def file_error(error: OSError) -> str:
    """What the system refused, with the likeliest remedy."""
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        remedy = "Free some space on that disk"
    elif isinstance(error, PermissionError):
        # Windows refuses to replace a file that another program has open.
        remedy = "If it is open in a program such as Excel, close it. If not, check its permissions"
    else:
        remedy = "Check the path"
    cause = f"{error.filename}: {error.strerror}" if error.filename and error.strerror else error
    return f"{cause}. {remedy}, then run again."


def database_error(path: Path, error: sqlite3.DatabaseError, if_damaged: str) -> InputError:
    """Only what SQLite itself calls corrupt is called damaged."""
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
        return InputError(f"{path} is damaged ({error}). {if_damaged}")
    return InputError(f"{path}: {error}. Check its permissions and the free space, then run again.")
