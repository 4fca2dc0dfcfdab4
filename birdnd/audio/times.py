"""Reading clock times as recorders write them, in file names and in headers."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta, timezone
from pathlib import PurePath
from typing import NamedTuple

from birdnd.audio.container import Container

OFFSET = re.compile(r"(?:UTC|GMT)? ?(?:([+-])(\d\d?)(?::?(\d\d))?)?|Z", re.IGNORECASE)
LARGEST_OFFSET = timedelta(hours=14)

_DATE = r"(?P<year>(?:19|20)\d\d)(?P<s>[-_.]?)(?P<month>[ \d]\d)(?P=s)(?P<day>[ \d]\d)"
_TIME = r"(?P<hour>[ \d]\d|\d(?=[.:h]))[-_.:h]?(?P<minute>[ \d]\d)[-_.:m]?(?P<second>[ \d]\d)s?"
_PACKED_TIME = r"(?P<hour>\d\d)(?P<minute>\d\d)(?P<second>\d\d)"
_SHORT_DATE = r"(?P<year>[1-9]\d)(?P<month>\d\d)(?P<day>\d\d)"
_BETWEEN = r"(?P<between>[-_T$ .]|_T|__|_-_| - | at |-birdnet-(?:RTSP_\d+-)?)"
_HOURS = r"(?:0\d|1[0-4])"
_END = (
    r"(?:(?:[.,]|_(?=\d{3}$)|(?=\d{3}[+-]\d{4}))(?P<fraction>\d{1,9})(?![\dA-F]))?(?!\d)"
    r"(?:[ _]?(?P<half>(?i:[AP]M))(?![A-Za-z\d]))?"
    rf"(?:[ _]?\(?(?P<zone>(?:UTC|GMT)(?:[+-]\d\d?(?::?\d\d)?|(?![+-]))"
    rf"|[+-]{_HOURS}[:_]?(?:00|30|45)"
    rf"|(?<=\d)(?:Z|[+-]{_HOURS}))(?![A-Za-z\d]|\.\d))?"
)
# In falling order of trust. Digits without a separator must stand alone, unlike those in a hash.
IN_NAMES = [
    re.compile(pattern + _END)
    for pattern in (
        rf"(?<!\d){_DATE}{_BETWEEN}{_TIME}",
        rf"(?<![\da-fA-F]){_DATE}{_PACKED_TIME}(?![a-fA-F])",
        rf"(?<=\d\.){_SHORT_DATE}{_PACKED_TIME}",  # SoundTrap, after its serial number
        rf"(?<![A-Za-z\d]){_SHORT_DATE}[-_T]{_PACKED_TIME}",  # Zoom
        # Without seconds. A number such as 0012 after a date is more often a count of takes.
        rf"(?<!\d){_DATE}{_BETWEEN}(?!(?<!T)00(?!00)\d\d)(?P<hour>\d\d)[-_.:h]?(?P<minute>\d\d)",
    )
]
UUID = re.compile(r"[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}", re.IGNORECASE)
# Early AudioMoths name a file by its Unix time. These are the years from 2016 on.
HEXADECIMAL = re.compile(r"(?=\d*[A-F])(?:5[7-9A-F]|[67][\dA-F])[\dA-F]{6}\.(?i:wav|flac)")
# An AudioMoth with daily folders may leave the date to the folder.
IN_DAY_FOLDER = re.compile(r"(\d{8})/(\d{6})T?")

_CLOCK = r"(?P<hour>\d\d)\D(?P<minute>\d\d)\D(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?"
AUDIOMOTH = re.compile(
    rf"Recorded at {_CLOCK} (?P<day>\d\d)/(?P<month>\d\d)/(?P<year>\d{{4}})"
    r"(?: \((?P<zone>UTC[^)]*)\))?"
)
TIMESTAMP = re.compile(
    r"(?P<year>\d{4})\D?(?P<month>\d\d)\D?(?P<day>\d\d)[T _]?(?P<hour>\d\d)\D?(?P<minute>\d\d)"
    r"(?:[-:._ ]?(?P<second>\d\d))?(?:[.,](?P<fraction>\d+))? ?(?P<zone>Z|[+-][\d:]+)?"
)
WAMD_TIMESTAMP = 5
BEXT_TIMESTAMP = slice(320, 338)


class NamedTime(NamedTuple):
    """`prefix` is what the name has before the time. `step_s` is how finely it gives the time."""

    time: datetime
    prefix: str = ""
    step_s: int = 1


def fixed_zone(text: str) -> timezone | None:
    """From an offset such as Z, UTC-7, +1000 or -03:30."""
    match = OFFSET.fullmatch(text)
    if not text or not match or int(match[3] or 0) >= 60:
        return None
    offset = timedelta(hours=int(match[2] or 0), minutes=int(match[3] or 0))
    return timezone(-offset if match[1] == "-" else offset) if offset <= LARGEST_OFFSET else None


def time_in_name(path: PurePath) -> NamedTime | None:
    # Numbers that only look like a time often lie in the future.
    latest_year = date.today().year + 1
    if HEXADECIMAL.fullmatch(path.name):
        unix_time = datetime.fromtimestamp(int(path.stem, 16), UTC)
        return NamedTime(unix_time) if unix_time.year <= latest_year else None
    stem = UUID.sub("", path.stem)
    if daily := IN_DAY_FOLDER.fullmatch(f"{path.parent.name}/{stem}"):
        stem = f"{daily[1]}_{daily[2]}"
    for pattern in IN_NAMES:
        for match in pattern.finditer(stem):
            fields = match.groupdict()
            ending = fields["zone"] or ""
            # Outside ISO 8601, an ending such as -01 counts the parts of a recording.
            is_part = re.fullmatch(r"-\d\d", ending)
            # In 0500-0600, the second number is when the recording ends.
            is_end_time = ending.startswith("-") and "second" not in fields
            if (is_part or is_end_time) and fields.get("between") != "T":
                fields["zone"] = None
            # Recorders pack their times and count to 24, so AM there is the start of a unit's name.
            if match.end("hour") == match.start("minute"):
                fields["half"] = None
            time = _time(fields)
            if time and (len(fields["year"]) == 4 or time.year <= latest_year):
                return NamedTime(time, stem[: match.start()], 1 if "second" in fields else 60)
    return None


def times_in_header(container: Container) -> list[datetime]:
    """In falling order of trust."""
    matches = (
        TIMESTAMP.match(container.guano.get("Timestamp", "")),
        AUDIOMOTH.search(container.comment),
        TIMESTAMP.match(container.wamd.get(WAMD_TIMESTAMP, b"").decode(errors="replace")),
        TIMESTAMP.match(container.chunk(b"bext")[BEXT_TIMESTAMP].decode(errors="replace")),
    )
    return [time for match in matches if match and (time := _time(match.groupdict()))]


def _time(fields: dict[str, str | None]) -> datetime | None:
    """None for what is no real date or time of day."""
    year, month, day, hour, minute, second = (
        int(fields.get(key) or 0) for key in ("year", "month", "day", "hour", "minute", "second")
    )
    if len(fields["year"] or "") == 2:
        year += 2000
    if (half := fields.get("half")) and 1 <= hour <= 12:
        hour = hour % 12 + (12 if half.upper() == "PM" else 0)
    # 24:00:00 is the end of the day.
    if not 1900 <= year < 2100 or max(minute, second) > 59 or (hour, minute, second) > (24, 0, 0):
        return None
    fraction = float(f"0.{fields.get('fraction') or 0}")
    zone = fixed_zone((fields.get("zone") or "").replace("_", ":").replace(":-", ":"))
    with suppress(ValueError):
        midnight = datetime(year, month, day, tzinfo=zone)
        return midnight + timedelta(hours=hour, minutes=minute, seconds=second + fraction)
    return None
