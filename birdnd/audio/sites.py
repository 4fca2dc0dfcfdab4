"""A recording's site, from its path alone. Whatever may tell two sites apart is kept."""

import re
from collections.abc import Sequence
from datetime import datetime, timedelta

_YEAR, _MONTH, _DAY = r"(?:19|20)\d\d", r"(?:0[1-9]|1[0-2])", r"(?:0[1-9]|[12]\d|3[01])"
FULL_DATE = re.compile(
    rf"(?<!\d)(?:{_YEAR}([-_.]?)(?:{_MONTH}| \d)\1(?:{_DAY}| \d)(?:[T_]\d{{6}}(?:Z|[+-]\d{{4}})?)?"
    rf"|{_DAY}([-_.]){_DAY}\2{_YEAR})(?!\d)"
)
# These could be a site's number, so they count as dates only if they are the recording's own.
OWN_DATES = ("%Y", "%Y%m", "%Y-%m", "%Y_%m", "%y%m%d", "%y-%m-%d", "%d%m%Y")
OWN_DATES_BELOW_A_DATE = ("%m", "%d", "%m%d", "%m-%d", "%m_%d")
NOT_A_SITE = re.compile(r"data|audio|recordings", re.IGNORECASE)
# A Song Meter's second card. The files in it carry the recorder's prefix.
SECOND_CARD = re.compile(r"Data\d")
# Song Meters add the channels to their prefix, and Frontier Labs marks the start time with an S.
PREFIX_ENDING = re.compile(r"(?:_0\+1_|__[01]__|(?:^|_)S)$")
SEPARATORS = "_-. "


def site_of(folders: Sequence[str], prefix: str, times: Sequence[datetime]) -> tuple[str, str]:
    """The folders below the input, less their dates, and the recorder's prefix.

    Without such folders, the prefix is the site.

    `times` are the start times that the file's name and header give.
    """
    prefix = PREFIX_ENDING.sub("", prefix).strip(SEPARATORS)
    # A night's folder has the date of its evening, and UTC's date can be a day ahead.
    days = [time + timedelta(days=shift) for time in times for shift in (-1, 0, 1)]
    parts: list[str] = []
    is_date = False
    for folder in folders:
        forms = OWN_DATES + OWN_DATES_BELOW_A_DATE * is_date
        is_date = folder[0].isdigit() and any(
            folder == day.strftime(form) for day in days for form in forms
        )
        if is_date or NOT_A_SITE.fullmatch(folder) or (prefix and SECOND_CARD.fullmatch(folder)):
            continue
        if dated := FULL_DATE.search(folder):
            around = (folder[: dated.start()], folder[dated.end() :])
            folder = "_".join(filter(None, (each.strip(SEPARATORS) for each in around)))
        parts += [folder] * bool(folder)
    return ("/".join(parts), prefix) if parts else (prefix, "")
