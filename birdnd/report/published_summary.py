"""A published model in plain sentences: what it is, what it left out, and a paper's methods."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from birdnd.arrays import Flags
from birdnd.decision.rule import Decision, looked_for, probability
from birdnd.errors import counted, some_of
from birdnd.inference.ranges import LEAST_OCCURRENCE, Expected, RangeFilter
from birdnd.inference.window_calls import WindowCalls
from birdnd.models.published import THRESHOLD, PublishedInfo
from birdnd.settings import PredictSettings
from birdnd.versions import installed_version

CITATION = "Kahl et al. 2021, Ecological Informatics 61: 101236"
MOST_NAMED = 5


@dataclass
class LeftOut:
    """What a field run did not report, gathered recording by recording."""

    info: PublishedInfo
    decision: Decision
    ranges: Sequence[RangeFilter]
    unexpected: Counter[str] = field(default_factory=Counter)
    undated: int = 0
    _ever_expected: Flags | bool = False

    def add(self, expected: Expected, is_dated: bool) -> None:
        self._ever_expected = self._ever_expected | expected.species
        self.undated += not is_dated

    def add_windows(self, windows: WindowCalls) -> None:
        self.unexpected.update(self.info.species[each] for each in windows.unexpected.tolist())

    @property
    def birds_sought(self) -> int:
        sought = looked_for(self.decision) & self.info.birds
        return int((sought & self._ever_expected if self.ranges else sought).sum())

    def notes(self) -> list[str]:
        title, birds = self.info.published.title, int(self.info.birds.sum())
        if not self.ranges:
            if self.birds_sought < birds:
                return [f"Looked for only {self.birds_sought:,} of {title}'s {birds:,} birds."]
            keys = "predict.latitude= and predict.longitude=, or " * self.info.published.has_ranges
            return [
                f"All {birds:,} of {title}'s birds were looked for, so some of those found may "
                f"not live there. To leave those out, add {keys}predict.species=."
            ]
        least, places = self.ranges[0].least, {each.place for each in self.ranges}
        where = places.pop() if len(places) == 1 else f"your {len(places):,} places"
        own = f", with predict.occurrence={least:g}" * (least != LEAST_OCCURRENCE)
        notes = [
            f"Looked for {counted(self.birds_sought, 'bird')} that the range model expects at "
            f"{where} in the weeks of the recordings{own}."
        ]
        if self.undated:
            notes.append(
                f"Recordings with no date, which got the whole year's birds: {self.undated:,}."
            )
        if self.unexpected:
            most = [f"{name} ({count:,})" for name, count in self.unexpected.most_common()]
            notes.append(
                f"That left out {counted(self.unexpected.total(), 'detection')} of "
                f"{some_of(most, MOST_NAMED)}. predict.removed=true lists them."
            )
        return notes


def about_published(info: PublishedInfo) -> list[str]:
    published, birds = info.published, int(info.birds.sum())
    sentences = [
        f"{info.name} is {published.title}, as its makers published it.",
        f"Its licence is {published.licence}: for non-commercial use only, with credit to them.",
        f"It knows {counted(birds, 'bird')}, which it calls from a score of {THRESHOLD}. Its other "
        f"classes ({len(info.species) - birds:,}) are reported only with predict.non_birds=true.",
    ]
    if info.ranges:
        sentences.append("Its range model takes predict.latitude= and predict.longitude=.")
    return sentences


def published_methods(
    info: PublishedInfo, decision: Decision, ranges: RangeFilter | None, choices: PredictSettings
) -> str:
    sentences = [
        f"We detected birds with {info.published.title} ({CITATION}), run by birdnd "
        f"{installed_version()}.",
        info.encoder.describe(info.name),
    ]
    if choices.overlap_s:
        sentences.append(f"The windows overlapped by {choices.overlap_s:g} s.")
    if choices.smooth:
        sentences.append(f"Each score took a share of {choices.smooth:g} from its neighbours'.")
    sought = looked_for(decision)
    if choices.species:
        sentences.append(f"We kept to a list of {counted(int(sought.sum()), 'species')}.")
    if ranges:
        sentences.append(
            f"Birds were kept only where its range model gave an occurrence of at least "
            f"{ranges.least:g} at {ranges.place} in the week of the recording, or over the whole "
            "year for a recording without a date."
        )
    scores = np.unique(probability(np.array(decision.thresholds)[sought]))
    sentences.append(
        f"A detection was a score above {scores[0]:.4g}."
        if len(scores) == 1 and not choices.thresholds
        else "We set thresholds of our own for some species: [say how]."
    )
    return " ".join(sentences)
