"""Which birds a published model's range model expects at a place, week by week."""

from datetime import date
from typing import NamedTuple

import numpy as np

from birdnd.arrays import Flags
from birdnd.errors import InputError
from birdnd.models.model_file import ModelInfo
from birdnd.models.published import PublishedInfo
from birdnd.runtime import open_session
from birdnd.settings import Region

# The default `sf_thresh` of BirdNET-Analyzer.
LEAST_OCCURRENCE = 0.03
# The range model's calendar has four weeks in every month.
WEEKS_A_MONTH, WEEKS, WHOLE_YEAR = 4, 48, -1


class Expected(NamedTuple):
    """The `species` that may be called, and why the others may not."""

    species: Flags
    reason: str


def week_of(day: date) -> int:
    """From 1. A month's last week runs on to its end."""
    return WEEKS_A_MONTH * (day.month - 1) + min((day.day - 1) // 7 + 1, WEEKS_A_MONTH)


def require_range_model(info: ModelInfo, region: Region) -> None:
    if region.latitude is None:
        return
    if not isinstance(info, PublishedInfo) or not info.published.has_ranges:
        raise InputError(
            "A latitude and a longitude need a range model, which only model=birdnet has. "
            "Drop them, and give a list of species if some cannot occur."
        )
    if not info.ranges:
        raise InputError(
            f"{info.published.title} was installed without its range model, which a latitude and "
            f"a longitude need. Add it with `birdnd download {info.name}`, or give that command "
            "a folder with meta-model.tflite as input=."
        )


class RangeFilter:
    """It passes all that is not a bird, since the range model knows nothing of those."""

    def __init__(
        self, info: PublishedInfo, latitude: float, longitude: float, least: float
    ) -> None:
        self.latitude, self.longitude, self.least = latitude, longitude, least
        weeks = [WHOLE_YEAR, *range(1, WEEKS + 1)]
        places = np.array([(latitude, longitude, week) for week in weeks], np.float32)
        (occurrence,) = open_session(str(info.ranges), threads=1).run(None, {"place": places})
        self._by_week = (occurrence[:, list(info.columns)] >= least) | ~info.birds

    @property
    def place(self) -> str:
        north, east = "NS"[self.latitude < 0], "EW"[self.longitude < 0]
        return f"{abs(self.latitude):g}° {north}, {abs(self.longitude):g}° {east}"

    def on(self, day: date | None) -> Expected:
        """Without a day, those of the whole year."""
        week = week_of(day) if day else 0
        when = f"in week {week} of {WEEKS}" if day else "at any time of year"
        return Expected(self._by_week[week], f"range: not expected here {when}")


def range_filter(info: ModelInfo, region: Region) -> RangeFilter | None:
    if region.latitude is None or region.longitude is None:
        if region.occurrence is not None:
            raise InputError(
                "An occurrence needs a latitude and a longitude. Add them, or drop it."
            )
        return None
    require_range_model(info, region)
    assert isinstance(info, PublishedInfo)
    least = LEAST_OCCURRENCE if region.occurrence is None else region.occurrence
    return RangeFilter(info, region.latitude, region.longitude, least)
