"""Which clocks the recordings go by, and which hour of them a window falls in."""

from collections import Counter
from collections.abc import Iterable
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np

from birdnd.arrays import Integers
from birdnd.errors import some_of
from birdnd.formats.detections import Recording

HOUR_MS = 3_600_000
# Summer time begins and ends on a quarter of an hour.
QUARTER_MS = HOUR_MS // 4
FURTHEST_DAYS = 3653
UNDATED = 0
NO_ZONE = "no stated zone"


class Clocks:
    def __init__(self) -> None:
        self.zones: Counter[str] = Counter()
        self.undated = 0

    def add(self, start: datetime | None) -> None:
        if start is None:
            self.undated += 1
        elif isinstance(start.tzinfo, ZoneInfo):
            # It is one clock, though its offset changes in summer.
            self.zones[str(start.tzinfo)] += 1
        else:
            offset = start.strftime("%z")
            name = f"UTC{offset[:3]}:{offset[3:5]}" if offset else NO_ZONE
            self.zones[name.removesuffix("+00:00")] += 1

    @property
    def common_zone(self) -> str | None:
        return (
            next(iter(self.zones)) if len(self.zones) == 1 and NO_ZONE not in self.zones else None
        )

    def notes(self) -> list[str]:
        notes = []
        if len(self.zones) > 1:
            zones = some_of([f"{count:,} in {zone}" for zone, count in self.zones.most_common()])
            notes.append(
                f"The recordings go by different clocks ({zones}), so their hours and days do "
                "not line up. For local time throughout, name the zone, as in "
                "predict.timezone=Europe/Paris."
            )
        if self.undated:
            notes.append(
                "Recordings that do not say when they were made, and so have no place in the view "
                f"by day and hour: {self.undated:,} of {self.undated + self.zones.total():,}."
            )
        return notes


def credible_days(ordinals: Iterable[int]) -> list[int]:
    """In order. A recorder that has lost its clock starts again long before the rest."""
    days = sorted(ordinals)
    return [day for day in days if abs(day - days[len(days) // 2]) <= FURTHEST_DAYS]


def quarter_hours(recording: Recording) -> Integers:
    """The offsets of its start, of each quarter of an hour on the clock, and of its end."""
    start = recording.start_time
    assert start
    first_ms = (
        -(60_000 * start.minute + 1000 * start.second + start.microsecond // 1000) % QUARTER_MS
    )
    end_ms = recording.duration_ms
    return np.array(sorted({0, *range(first_ms, end_ms, QUARTER_MS), end_ms}))


def clock_hours(recording: Recording, offsets_ms: Integers) -> Integers:
    """The hour on the clock at each offset, counted from the midnight before the recording."""
    start = recording.start_time
    assert start
    midnight = start.replace(hour=0, minute=0, second=0, microsecond=0)
    start_ms = (start - midnight) // timedelta(milliseconds=1)
    times_ms = start_ms + offsets_ms
    if not isinstance(start.tzinfo, ZoneInfo):
        return times_ms // HOUR_MS
    quarters, quarter_of = np.unique(times_ms // QUARTER_MS, return_inverse=True)
    times = (recording.time_at(each * QUARTER_MS - start_ms) for each in quarters.tolist())
    # Within one zone, Python subtracts the readings of the clock.
    hours = [(each - midnight) // timedelta(hours=1) for each in times if each]
    return np.array(hours, np.intp)[quarter_of]


def day_numbers(recording: Recording, offsets_ms: Integers) -> Integers:
    """The local day at each offset, as an ordinal."""
    if not recording.start_time:
        return np.full(len(offsets_ms), UNDATED)
    return recording.start_time.toordinal() + clock_hours(recording, offsets_ms) // 24
