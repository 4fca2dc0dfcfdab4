"""Which species were at which site on which days, by the model and by a person's verdicts."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import date
from itertools import chain
from typing import TYPE_CHECKING, TextIO

import numpy as np

from birdnd.arrays import Flags
from birdnd.audio.timeline import read_timeline
from birdnd.decision.rule import looked_for
from birdnd.errors import counted, some_of
from birdnd.figures import figure
from birdnd.formats.detections import CsvWriter, Recording
from birdnd.formats.verdicts import RIGHT
from birdnd.inference.choices import SpeciesFinder
from birdnd.inference.window_calls import WindowCalls
from birdnd.report.clocks import FURTHEST_DAYS, UNDATED, day_numbers
from birdnd.results.checked import Checked, overruled
from birdnd.values import SpeciesName

if TYPE_CHECKING:
    from birdnd.results.folder import ResultsFolder

# As R reads a missing value.
MISSING = "NA"


@dataclass
class _Day:
    """At one site. Species are positions among the labels."""

    recorded_ms: int = 0
    sought: Flags | None = None
    detections: Counter[int] = field(default_factory=Counter)
    best_scores: dict[int, float] = field(default_factory=dict)
    confirmed: set[int] = field(default_factory=set)

    @property
    def found(self) -> set[int]:
        return self.detections.keys() | self.confirmed


class History:
    """It is given each recording's windows in order, and then told that the recording is over."""

    def __init__(self, results: ResultsFolder) -> None:
        self._results, self._info = results, results.info
        self._checked = Checked(
            results.settings.review.folder, SpeciesFinder(self._info), results.choices.channel
        )
        self._labels = self._checked.labels
        # A species that only a person has named is not looked for.
        self._sought = self._of_every_label(looked_for(results.in_force), False)
        self._sites: dict[str, dict[int, _Day]] = {
            site.name: defaultdict(_Day) for site in results.locations.sites
        }
        self._verdicts_used = self._undated = 0
        self._silent: dict[str, None] = {}
        self._reviewed: set[int] = set()
        self._start_recording()

    def _of_every_label(self, flags: Flags, further: bool) -> Flags:
        return np.append(flags, np.full(len(self._labels) - len(flags), further))

    def _start_recording(self) -> None:
        self._covered_ms = 0
        self._recorded_ms: Counter[int] = Counter()

    def _days_at(self, recording: Recording) -> dict[int, _Day]:
        return self._sites.setdefault(self._results.site_of(recording), defaultdict(_Day))

    def add_windows(self, recording: Recording, windows: WindowCalls) -> None:
        starts, ends = windows.starts_ms, windows.ends_ms
        if not len(starts):
            return
        day_of = day_numbers(recording, starts)
        # Where windows overlap, each adds only its new part.
        added_ms = np.diff(ends, prepend=self._covered_ms)
        # A dead microphone shows no absence, but a triggered recorder listened all the time.
        has_sound = windows.file.has_sound
        if not has_sound.all() and not len(read_timeline(recording.path).true):
            added_ms *= has_sound
            self._silent[recording.name] = None
        for number in np.unique(day_of).tolist():
            self._recorded_ms[number] += int(added_ms[day_of == number].sum())
        self._covered_ms = int(ends[-1])
        rows, species, scores = windows.called
        verdicts = self._checked.of(recording.path, self._results.content_hash(recording.name))
        stands = ~overruled(verdicts, starts[rows] / 1000, ends[rows] / 1000, species)
        days = self._days_at(recording)
        standing = (each[stands].tolist() for each in (day_of[rows], species, scores))
        for number, each, score in zip(*standing, strict=True):
            day = days[number]
            day.detections[each] += 1
            day.best_scores[each] = max(score, day.best_scores.get(each, 0))

    def end(self, recording: Recording) -> None:
        days = self._days_at(recording)
        expected = self._results.expected(recording.name)
        sought = self._of_every_label(expected.species, True) if expected else self._sought
        for number, recorded_ms in self._recorded_ms.items():
            day = days[number]
            day.recorded_ms += recorded_ms
            if recorded_ms:
                day.sought = sought if day.sought is None else day.sought | sought
        if recording.start_time and not recording.length:
            days.setdefault(recording.start_time.toordinal(), _Day())
        verdicts = self._checked.of(recording.path, self._results.content_hash(recording.name))
        for each in verdicts:
            self._reviewed |= {each.species} if each.species < len(self._info.species) else set()
            if each.verdict == RIGHT:
                (number,) = day_numbers(recording, np.array([round(1000 * each.start_s)]))
                days[int(number)].confirmed.add(each.species)
        self._verdicts_used += len(verdicts)
        self._undated += bool(recording.length and not recording.start_time)
        self._start_recording()

    def _species(self) -> list[int]:
        """Of a published model's thousands, those that were found, reviewed or asked for."""
        found = {
            each for days in self._sites.values() for day in days.values() for each in day.found
        }
        if not self._info.untrained or self._results.choices.species:
            found |= set(np.flatnonzero(self._sought).tolist())
        return sorted(found | self._reviewed, key=self._labels.__getitem__)

    def _periods(self) -> list[range]:
        """The survey's days. A recorder that has lost its clock gets a period of its own."""
        days = np.array(sorted({each for own in self._sites.values() for each in own} - {UNDATED}))
        parts = np.split(days, np.flatnonzero(np.diff(days) > FURTHEST_DAYS) + 1)
        return [range(part[0], part[-1] + 1) for part in parts if len(part)]

    def write_days(self, file: TextIO) -> None:
        header = ["site", "date", "species", "detected", "confirmed", "detections", "best_score"]
        table = CsvWriter(file, [*header, "recorded_minutes"])
        species, numbers = self._species(), list(chain(*self._periods()))
        for site, days in sorted(self._sites.items()):
            for number in numbers:
                day, when = days.get(number, _Day()), date.fromordinal(number).isoformat()
                minutes = round(day.recorded_ms / 60_000, 2)
                for each, cells in zip(species, self._cells(day, species), strict=True):
                    table.row(site, when, self._labels[each], *cells, minutes)

    def _cells(self, day: _Day, species: list[int]) -> Iterator[tuple[object, ...]]:
        found = day.found
        for each in species:
            if each in found:
                best = _score(day.best_scores.get(each))
                yield 1, int(each in day.confirmed), day.detections[each], best
            elif day.sought is not None and day.sought[each] and self._sought[each]:
                yield 0, 0, 0, MISSING
            else:
                yield (MISSING,) * 4

    def write_species(self, file: TextIO) -> None:
        header = ["site", "species", "common_name", "scientific_name", "confirmed", "detections"]
        table = CsvWriter(file, [*header, "best_score", "days", "first_date", "last_date"])
        for site, days in sorted(self._sites.items()):
            found_on = defaultdict(list)
            for number, day in sorted(days.items()):
                for each in day.found:
                    found_on[each].append(number)
            for each in sorted(found_on, key=self._labels.__getitem__):
                label, own = self._labels[each], [days[n] for n in found_on[each]]
                dates = [date.fromordinal(n).isoformat() for n in found_on[each] if n != UNDATED]
                scores = [day.best_scores[each] for day in own if each in day.best_scores]
                table.row(
                    *(site, label, *self._info.names.get(label, SpeciesName("", ""))),
                    int(any(each in day.confirmed for day in own)),
                    sum(day.detections[each] for day in own),
                    _score(max(scores, default=None)),
                    *(len(dates), min(dates, default=MISSING), max(dates, default=MISSING)),
                )

    def notes(self) -> list[str]:
        folder, periods = self._results.settings.review.folder, self._periods()
        notes = [
            f"The history follows {counted(self._verdicts_used, 'verdict')} from {folder}."
            if self._verdicts_used
            else f"The history rests on the model alone: {folder} has no verdicts on these files."
        ]
        if self._undated:
            notes.append(
                f"It leaves out {counted(self._undated, 'recording')} without a date. "
                "species_by_site.csv has their birds."
            )
        if len(periods) > 1:
            firsts = some_of([str(date.fromordinal(each.start)) for each in periods])
            notes.append(
                f"Its days fall in periods that start {firsts}. Check the recorders' clocks."
            )
        if self._silent:
            notes.append(
                f"Silent stretches count as not recorded, in {some_of([*self._silent], 3)}."
            )
        if empty := sorted(site for site, days in self._sites.items() if not days):
            notes.append(f"Nothing was recorded at {some_of(empty)}.")
        return notes


def _score(score: float | None) -> str:
    return MISSING if score is None else figure(score, ".4f")
