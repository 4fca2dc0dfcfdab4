"""Recordings' sites, from their paths. Whatever may tell two sites apart is kept."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

_YEAR, _MONTH, _DAY = r"(?:19|20)\d\d", r"(?:0[1-9]|1[0-2])", r"(?:0[1-9]|[12]\d|3[01])"
FULL_DATE = re.compile(
    rf"(?<!\d)(?:{_YEAR}([-_.]?)(?:{_MONTH}| \d)\1(?:{_DAY}| \d)(?:[T_]\d{{6}}(?:Z|[+-]\d{{4}})?)?"
    rf"|{_DAY}([-_.]){_DAY}\2{_YEAR})(?!\d)"
)
# These could be a site's number, so they count as dates only if they are the recording's own.
OWN_DATES = ("%Y", "%Y%m", "%Y-%m", "%Y_%m", "%y%m%d", "%y-%m-%d", "%d%m%Y")
BELOW_A_YEAR, BELOW_A_MONTH = ("%m", "%m%d", "%m-%d", "%m_%d"), ("%d",)
NOT_A_SITE = re.compile(r"data|audio|recordings", re.IGNORECASE)
# A Song Meter's second card. The files in it carry the recorder's prefix.
SECOND_CARD = re.compile(r"Data\d")
# Song Meters add the channels to their prefix, and Frontier Labs marks the start time with an S.
PREFIX_ENDING = re.compile(r"(?:_0\+1_|__[01]__|(?:^|_)S)$")
SEPARATORS = "_-. "


class SiteClues(NamedTuple):
    """A recording's folders below the input, what its name has before the time, and the start
    times that its name and header give."""

    folders: tuple[str, ...]
    prefix: str
    times: Sequence[datetime]


def sites_of(recordings: Sequence[SiteClues]) -> list[str]:
    """Each one's folders, less their dates.

    Recorders that share a folder may have stood far apart, so there the prefix counts too.
    """
    dates = [_own_dates(each) for each in recordings]
    # Where one numbered folder is no date, neither are those beside it.
    numbered = {
        each.folders[:level]
        for each, own in zip(recordings, dates, strict=True)
        for level, folder in enumerate(each.folders)
        if each.times and folder.isdigit() and level not in own and not FULL_DATE.search(folder)
    }
    parts = [
        _folder_and_prefix(each, {level for level in own if each.folders[:level] not in numbered})
        for each, own in zip(recordings, dates, strict=True)
    ]
    recorders = Counter(folder for folder, prefix in set(parts) if prefix)
    return [
        f"{folder}/{prefix}" if folder and prefix and recorders[folder] > 1 else folder or prefix
        for folder, prefix in parts
    ]


def _own_dates(recording: SiteClues) -> set[int]:
    """The levels whose folder is named after the recording's own year, month or day."""
    # A night's folder has the date of its evening, and UTC's date can be a day ahead.
    days = [time + timedelta(days=shift) for time in recording.times for shift in (-1, 0, 1)]
    levels = set()
    below: tuple[str, ...] = ()
    for level, folder in enumerate(recording.folders):
        forms = OWN_DATES + below if folder[0].isdigit() else ()
        form = next((each for each in forms for day in days if folder == day.strftime(each)), "")
        below = BELOW_A_YEAR if form == "%Y" else BELOW_A_MONTH if form.endswith("%m") else ()
        if form:
            levels.add(level)
    return levels


def _folder_and_prefix(recording: SiteClues, dates: Collection[int]) -> tuple[str, str]:
    prefix = PREFIX_ENDING.sub("", recording.prefix).strip(SEPARATORS)
    parts: list[str] = []
    for level, folder in enumerate(recording.folders):
        if (
            level in dates
            or NOT_A_SITE.fullmatch(folder)
            or (prefix and SECOND_CARD.fullmatch(folder))
        ):
            continue
        if dated := FULL_DATE.search(folder):
            around = (folder[: dated.start()], folder[dated.end() :])
            folder = "_".join(filter(None, (each.strip(SEPARATORS) for each in around)))
        parts.append(folder)
    return "/".join(filter(None, parts)), prefix
