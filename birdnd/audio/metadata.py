"""When and where a recording was made, as far as the recorder or the path tells."""

from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime, tzinfo
from pathlib import Path, PurePosixPath
from typing import Literal, NamedTuple
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from birdnd.audio.container import open_container
from birdnd.audio.sites import SiteClues, sites_of
from birdnd.audio.times import NamedTime, fixed_zone, time_in_name, times_in_header
from birdnd.errors import InputError, suggestion

# A recorder may name its file a moment before it starts.
TOLERANCE_S = 2
UNIX_EPOCH_YEAR = 1970
# Other clocks start in these years when they are not set.
FACTORY_YEARS = (1980, 2000)


class Origin(NamedTuple):
    """`start` has a zone only if the recorder or the user gives one."""

    start: datetime | None
    site: str
    clock_note: str


def time_as_text(time: datetime | None) -> tuple[str | None, str | None]:
    """With the name of its zone, if it has one. An offset alone would miss summer time."""
    return time.isoformat() if time else None, getattr(time and time.tzinfo, "key", None)


def time_from_text(text: str | None, zone: str | None) -> datetime | None:
    time = datetime.fromisoformat(text) if text else None
    return time.astimezone(ZoneInfo(zone)) if time and zone else time


def parse_timezone(text: str | None, source: str = "") -> tzinfo | None:
    """`source` says where the text stands, if not in predict.timezone."""
    if text is None:
        return None
    with suppress(ZoneInfoNotFoundError, ValueError, OSError):
        return fixed_zone(text.strip()) or ZoneInfo(text.strip())
    raise InputError(
        f"{source or f'predict.timezone={text}'} is not a time zone. Give a name such as "
        "Europe/Paris, or an offset such as UTC-7 or +05:30."
        + suggestion(text, available_timezones())
    )


def origins_of(
    paths: Mapping[str, Path],
    zone: tzinfo | None,
    time_from: Literal["header", "name"],
    own_zones: Mapping[str, tzinfo] | None = None,
) -> dict[str, Origin]:
    """`paths` are by their name below the input folder, as are `own_zones`."""
    zones = own_zones or {}
    read = {
        name: _read(path, name, zones.get(name, zone), time_from) for name, path in paths.items()
    }
    sites = sites_of([clues for _, clues in read.values()])
    return {
        name: origin._replace(site=origin.site or site)
        for (name, (origin, _)), site in zip(read.items(), sites, strict=True)
    }


def _read(path: Path, name: str, zone: tzinfo | None, time_from: str) -> tuple[Origin, SiteClues]:
    """The origin has a site only if the header names one."""
    header_times: list[datetime] = []
    site = ""
    with suppress(OSError), open_container(path) as container:
        header_times = times_in_header(container)
        # GUANO has no standard field for it, so any namespace will do.
        fields = container.guano.items()
        site = next((value for key, value in fields if key.split("|")[-1] == "Site Name"), "")
    named = time_in_name(path)
    written = [*header_times, named.time] if named else header_times
    clues = SiteClues(PurePosixPath(name).parts[:-1], named.prefix if named else "", written)
    start, note = _start(header_times, named, zone, time_from)
    if start and zone:
        if not start.tzinfo:
            start = start.replace(tzinfo=zone)
            if start.utcoffset() != start.replace(fold=1).utcoffset():
                doubt = "it starts while the clocks change, so the earlier offset was assumed"
                note = "; ".join(filter(None, (note, doubt)))
        start = start.astimezone(UTC).astimezone(zone)
    return Origin(start, site, note), clues


def _start(
    header_times: list[datetime], named: NamedTime | None, zone: tzinfo | None, time_from: str
) -> tuple[datetime | None, str]:
    header = min(header_times, key=lambda time: time.year <= UNIX_EPOCH_YEAR, default=None)
    for other in [*header_times, named.time] if named else header_times:
        if header and not header.tzinfo and _apart_s(header, other) <= TOLERANCE_S:
            header = header.replace(tzinfo=other.tzinfo)
    start, note = header or (named.time if named else None), ""
    if header and named:
        name = named.time
        # The name may be in the recorder's time, or have been changed to local time.
        readings = (name, name.replace(tzinfo=name.tzinfo or zone))
        if min(_apart_s(header, each) for each in readings) >= named.step_s + TOLERANCE_S:
            start, note = _choose(header, name, time_from)
        elif not header.microsecond and _apart_s(header, name) < 1:
            start = header.replace(microsecond=name.microsecond)
    if start and start.year == UNIX_EPOCH_YEAR:
        return None, f"the recorder's clock was never set: it read {_shown(start)}"
    return start, note


def _choose(header: datetime, name: datetime, time_from: str) -> tuple[datetime, str]:
    """Choose between two times that disagree."""
    note = f"name and header disagree: the name says {_shown(name)}, the header {_shown(header)}"
    if _was_never_set(header, name):
        return name, f"{note}; the name was used, since the recorder's clock was never set"
    if name.year == UNIX_EPOCH_YEAR:
        return header, f"{note}; the header was used"
    if time_from == "header":
        return header, f"{note}; the header was used (predict.time_from=name uses the name)"
    # Programs that split a recording go on counting on the recorder's clock.
    return name.replace(tzinfo=name.tzinfo or header.tzinfo), f"{note}; the name was used"


def _was_never_set(header: datetime, name: datetime) -> bool:
    is_new_year = (header.month, header.day) == (1, 1)
    is_default = header.year <= UNIX_EPOCH_YEAR or header.year in FACTORY_YEARS or is_new_year
    return is_default and name.year > header.year


def _apart_s(one: datetime, other: datetime) -> float:
    """By the wall clock, unless both have a zone."""
    if not (one.tzinfo and other.tzinfo):
        one, other = one.replace(tzinfo=None), other.replace(tzinfo=None)
    return abs((one - other).total_seconds())


def _shown(time: datetime) -> str:
    return time.isoformat(" ", "seconds")
