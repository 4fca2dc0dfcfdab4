"""The report of a field run, gathered recording by recording in bounded memory."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence, Sized
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from birdnd.arrays import Flags, Floats, Integers
from birdnd.audio.excerpts import Place
from birdnd.encoders.protocol import Encoder
from birdnd.errors import some_of
from birdnd.figures import length
from birdnd.formats.detections import Detection, Recording
from birdnd.inference.window_calls import Called
from birdnd.report.clocks import HOUR_MS, Clocks, clock_hours, credible_days, quarter_hours
from birdnd.report.media import media_of
from birdnd.report.page import Card, when_and_where, write_page
from birdnd.report.published_summary import LeftOut
from birdnd.storage import sound_stamp

FOUND = np.dtype(
    [
        ("species", "i4"),
        ("score", "f8"),
        ("file", "i4"),
        ("start", "i8"),
        ("end", "i8"),
        ("lot", "f4"),
    ]
)
# For each species a random sample of this many detections is kept, and its best one.
KEPT, COMPACT_AT = 500, 200_000
# Each clip takes as long to make as half a minute of audio to score, and 50 kB.
LEAST_CLIPS, CLIPS_PER_HOUR, MOST_CLIPS, MOST_CLIPS_EACH = 24, 6, 270, 20
MOST_DAY_COLUMNS = 90
MOST_ROWS, MOST_SPECIES_NAMED = 200, 30


class SpeciesRow(NamedTuple):
    label: str
    name: str
    detections: int
    by_day: Floats
    by_hour: Floats
    cards: list[Card]


@dataclass
class _Site:
    seconds: float = 0
    detections: Counter[str] = field(default_factory=Counter)


class FieldReport:
    """It counts the detections near a human voice, but plays them only with `plays_voices`."""

    def __init__(
        self, species: Sequence[str], encoder: Encoder, plays_voices: bool = False
    ) -> None:
        self.species, self.encoder, self._plays_voices = species, encoder, plays_voices
        self._positions = {label: position for position, label in enumerate(species)}
        self.withheld = 0
        self.files = 0
        self.hours = 0.0
        self.problems: list[Recording] = []
        self._clocks = Clocks()
        self.counts: Counter[str] = Counter()
        self._sites: dict[str, _Site] = defaultdict(_Site)
        # Detections of each species, and in the last place the hours of audio.
        self._by_hour = np.zeros((24, len(species) + 1))
        self._by_day: dict[int, Floats] = defaultdict(lambda: np.zeros(len(species) + 1))
        self._sources: list[Recording] = []
        self._found: list[NDArray[np.void]] = [np.empty(0, FOUND)]
        self._fresh = 0
        self._rng = np.random.default_rng(0)

    def add(self, recording: Recording, detections: Sequence[Detection] = ()) -> None:
        """Once for each recording, with its detections as the tables have them."""
        site, labels = self._sites[recording.site], [each.species for each in detections]
        site.seconds += recording.duration_ms / 1000
        site.detections.update(labels)
        self.counts.update(labels)
        if recording.start_time:
            # Between these edges, the hour on the clock stays the same.
            edges = quarter_hours(recording)
            self._tally(
                recording, edges[:-1], np.full(len(edges) - 1, -1), np.diff(edges) / HOUR_MS
            )
        if recording.start_time and detections:
            starts = np.array([each.start_ms for each in detections], np.intp)
            species = np.array([self._positions[label] for label in labels], np.intp)
            self._tally(recording, starts, species, np.ones(len(starts)))
        self.files += 1
        self.hours += recording.duration_ms / HOUR_MS
        if recording.note:
            self.problems.append(recording)
        if recording.length:
            self._clocks.add(recording.start_time)

    def _tally(
        self, recording: Recording, offsets_ms: Integers, columns: Integers, amounts: Floats
    ) -> None:
        assert recording.start_time
        hours = clock_hours(recording, offsets_ms)
        for hour in set(hours.tolist()):
            own, day = hours == hour, recording.start_time.toordinal() + hour // 24
            for totals in self._by_hour[hour % 24], self._by_day[day]:
                np.add.at(totals, columns[own], amounts[own])

    def clock_notes(self) -> list[str]:
        """Sentences on clocks that differ, and on recordings without a time."""
        return self._clocks.notes()

    def add_windows(
        self,
        recording: Recording,
        spans_ms: tuple[Integers, Integers],
        called: Called,
        has_voice: Flags | None = None,
    ) -> None:
        windows, species, scores = called
        if not len(windows):
            return
        found = np.empty(len(windows), FOUND)
        found["species"], found["score"], found["file"] = species, scores, len(self._sources)
        found["start"], found["end"] = (span[windows] for span in spans_ms)
        found["lot"] = self._rng.random(len(found))
        if has_voice is not None and not self._plays_voices:
            found = found[~has_voice[windows]]
            self.withheld += len(windows) - len(found)
        self._sources.append(recording)
        self._found.append(found)
        self._fresh += len(found)
        if self._fresh > COMPACT_AT:
            self._found, self._fresh = list(self._samples().values()), 0

    def _samples(self) -> dict[int, NDArray[np.void]]:
        """Each species' sample, best first."""
        found = np.concatenate(self._found)
        found = found[np.lexsort((found["lot"], found["species"]))]
        samples = {}
        for own in (
            np.split(found, np.flatnonzero(np.diff(found["species"])) + 1) if len(found) else []
        ):
            kept = own[np.union1d(np.arange(min(KEPT, len(own))), [own["score"].argmax()])]
            samples[int(own["species"][0])] = kept[np.argsort(-kept["score"], kind="stable")]
        return samples

    def write(
        self,
        path: Path,
        names: Mapping[str, str],
        clips_each: int | None,
        channel: int | None,
        *,
        thresholds: Mapping[str, float],
        tuned: Mapping[str, float] | None = None,
        events: bool = False,
        scorer: str = "",
        model_file: str | None = None,
        left_out: LeftOut | None = None,
        changes: Sequence[str] = (),
        **about: Any,
    ) -> None:
        """`thresholds` are those in force, and `tuned` the model's own. `events` are merged.

        The saved verdicts name the `scorer` and its `model_file`, for `review` to go by.
        """
        switched_off = [
            names[label] for label, own in (tuned or {}).items() if own < 1 <= thresholds[label]
        ]
        samples = self._samples()
        order = [self._positions[label] for label, _ in self.counts.most_common()]
        # Without sound, the page still says where each species' best detection is.
        asked = dict.fromkeys(order, clips_each or 1)
        shares = self._share_out(order, samples) if clips_each is None else asked
        days, step, by_day = self._days()
        rows = [
            SpeciesRow(
                label=self.species[species],
                name=names[self.species[species]],
                detections=self.counts[self.species[species]],
                by_day=by_day[:, species] / by_day[:, -1].clip(min=1e-9),
                by_hour=self._by_hour[:, species] / self._by_hour[:, -1].clip(min=1e-9),
                cards=self._cards(samples.get(species, np.empty(0, FOUND)), shares.get(species, 0)),
            )
            for species in order
        ]
        places = [card.place for row in rows for card in row.cards if clips_each != 0]
        write_page(
            path,
            "field",
            report=self,
            rows=rows,
            detections=self.counts.total(),
            sites=self._site_rows(names),
            most_rows=MOST_ROWS,
            events=events,
            media=media_of(places, self.encoder, channel),
            stamps={place.path: sound_stamp(place.path) for place in places},
            channel=channel,
            thresholds=thresholds,
            switched_off=some_of(switched_off),
            scorer=scorer,
            left_out=left_out,
            non_birds=len(set(np.flatnonzero(~left_out.info.birds)) & set(order))
            if left_out
            else 0,
            model_file=model_file,
            changes=changes,
            zone=self._clocks.common_zone,
            days_left_out=len(self._by_day) - len(credible_days(self._by_day)),
            days=days,
            days_per_bar=step,
            effort=(by_day[:, -1], self._by_hour[:, -1]),
            problems=self.problems[:MOST_ROWS],
            **about,
        )

    def _site_rows(self, names: Mapping[str, str]) -> list[tuple[str, str, str]]:
        rows = []
        for name, site in sorted(self._sites.items()):
            found = [
                f"{names[label]} ({count:,})" for label, count in site.detections.most_common()
            ]
            species = some_of(found, MOST_SPECIES_NAMED) or "none"
            rows.append((name or "no site", length(site.seconds), species))
        return rows

    def _share_out(self, order: Sequence[int], samples: Mapping[int, Sized]) -> Counter[int]:
        """Each species' best detection, and further clips in turn while the run's length pays."""
        total = np.clip(max(CLIPS_PER_HOUR * self.hours, len(order)), LEAST_CLIPS, MOST_CLIPS)
        turns = [
            each
            for turn in range(MOST_CLIPS_EACH)
            for each in order
            if len(samples.get(each, ())) > turn
        ]
        return Counter(turns[: int(total)])

    def _cards(self, sample: NDArray[np.void], count: int) -> list[Card]:
        """Evenly spaced by rank, so that the share found right estimates the precision."""
        ranks = np.linspace(0, len(sample) - 1, min(count, len(sample))).round().astype(int)
        cards = []
        for species, score, file, start, end, _ in sample[ranks].tolist():
            source = self._sources[file]
            place = Place(source.path, source.name, start / 1000, end / 1000)
            note = when_and_where(source.time_at(start), source.site)
            cards.append(Card(place, self.species[species], score, note=note))
        return cards

    def _days(self) -> tuple[list[date], int, Floats]:
        """The first and last day, the days in a column, and the counts [column, species + 1]."""
        if not self._by_day:
            return [], 1, self._by_hour[:0]
        credible = credible_days(self._by_day)
        first, last = credible[0], credible[-1]
        step = -(-(last - first + 1) // MOST_DAY_COLUMNS)
        columns = np.zeros(((last - first) // step + 1, len(self.species) + 1))
        for day in credible:
            columns[(day - first) // step] += self._by_day[day]
        return (
            [date.fromordinal(min(day, date.max.toordinal())) for day in (first, last)],
            step,
            columns,
        )
