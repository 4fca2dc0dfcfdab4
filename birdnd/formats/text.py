"""The user's text: reading it in one spelling, and keeping it text where it is written."""

import io
import math
import re
import unicodedata
from pathlib import Path

from birdnd.errors import InputError
from birdnd.values import MAX_TABLE_BYTES

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
CLOCK_TIME = re.compile(r"(?:(\d+):(?=[0-5]?\d:))?(\d+):([0-5]?\d(?:[.,]\d*)?)")


def normal_text(text: str) -> str:
    """One spelling for names that look alike: macOS stores accents apart from their letters."""
    return _normalised(encodable(text)).strip()


def encodable(name: str) -> str:
    """A file name from another system may hold bytes that are no text. Spell those out."""
    return name.encode(errors="backslashreplace").decode()


def _normalised(text: str) -> str:
    return unicodedata.normalize("NFC", text).replace("\N{NO-BREAK SPACE}", " ")


def read_lines(path: Path) -> list[str]:
    """Each line with its own ending, since a quoted cell may hold a line break."""
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_TABLE_BYTES >> 20} MiB. Split it up.")
    try:
        text = path.read_bytes().decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise _not_utf8(path, error.object[: error.end]) from error
    if "\0" in text:
        raise _not_utf8(path, text[: text.index("\0") + 1].encode())
    return io.StringIO(_normalised(text), newline="").readlines()


def _not_utf8(path: Path, up_to_fault: bytes) -> InputError:
    lines = up_to_fault.splitlines()
    shown = lines[-1][-30:].decode(errors="replace")
    return InputError(
        f"{path}, line {len(lines)}: the last character of {shown!r} is not UTF-8 text. "
        "Save the file again in that encoding (in a spreadsheet, as 'CSV UTF-8')."
    )


def clock_seconds(text: str) -> float:
    """The seconds in a time such as 1:11.5 or 00:01:11, else NaN."""
    if not (match := CLOCK_TIME.fullmatch(text)):
        return math.nan
    hours, minutes, seconds = (float(part.replace(",", ".")) for part in match.groups("0"))
    # Rounded, to be the very number that the same time in plain seconds gives.
    return round(3600 * hours + 60 * minutes + seconds, 9)


def escape_formula(text: str) -> str:
    """Keep a spreadsheet from running text as a formula, by the usual leading apostrophe."""
    return f"'{text}" if text.lstrip("'").startswith(FORMULA_STARTS) else text


def unescape_formula(text: str) -> str:
    return text[1:] if text.startswith("'") and escape_formula(text[1:]) == text else text


def one_line(text: str) -> str:
    """For formats without quoting, where a tab or a line break would start another cell."""
    return re.sub(r"[\t\r\n]", " ", text)
