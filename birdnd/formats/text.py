"""The user's text: reading it in one spelling, and keeping it text where it is written."""

import re
import unicodedata
from pathlib import Path

from birdnd.errors import InputError
from birdnd.settings import MAX_TABLE_BYTES

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def normal_text(text: str) -> str:
    """One spelling for names that look alike: macOS stores accents apart from their letters."""
    return _normalised(text).strip()


def _normalised(text: str) -> str:
    return unicodedata.normalize("NFC", text).replace("\N{NO-BREAK SPACE}", " ")


def read_text(path: Path) -> str:
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_TABLE_BYTES >> 20} MiB. Split it up.")
    try:
        return _normalised(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError as error:
        raise InputError(
            f"{path} is not UTF-8 text. Save it again in that encoding "
            "(in a spreadsheet, as 'CSV UTF-8')."
        ) from error


def inert(text: str) -> str:
    """Keep a spreadsheet from running text as a formula, by the usual leading apostrophe."""
    return f"'{text}" if text.lstrip("'").startswith(FORMULA_STARTS) else text


def from_inert(text: str) -> str:
    return text[1:] if text.startswith("'") and inert(text[1:]) == text else text


def one_line(text: str) -> str:
    """For formats without quoting, where a tab or a line break would start another cell."""
    return re.sub(r"[\t\r\n]", " ", text)
