"""The verdicts of a review folder, by the recording that they are about."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from birdnd.arrays import Flags, Floats, Integers
from birdnd.corpus.reviewed import heard_on, read_windows
from birdnd.formats.text import normal_text
from birdnd.formats.verdicts import RIGHT, UNSURE, WRONG
from birdnd.inference.choices import SpeciesFinder
from birdnd.inference.scores import overlapping
from birdnd.values import NOCALL


class Verdict(NamedTuple):
    """`species` is a position in `Checked.labels`."""

    start_s: float
    end_s: float
    species: int
    verdict: str

    def rules_out(self, species: int | Integers) -> bool | Flags:
        return (self.verdict == NOCALL) | ((self.verdict == WRONG) & (species == self.species))


class Checked:
    """`labels` are the model's species, and then any other names that have a verdict.

    `by_recording` goes by a recording's hash, or by its path where that is not known. Another card
    may have had a file at that path, and a file may have moved.
    """

    def __init__(self, folder: Path, finder: SpeciesFinder, channel: int | None) -> None:
        self.labels, windows = list(finder.info.species), read_windows(folder)
        windows, position = windows[heard_on(windows, channel)], {}
        for name in dict.fromkeys(windows.species.tolist()):
            found = finder.find(name)
            position[name] = found.pop() if len(found) == 1 else len(self.labels)
            self.labels += [name] * (position[name] == len(self.labels))
        in_order = defaultdict(list)
        columns = ["source_hash", "input", "start_s", "end_s", "species", "verdict"]
        for content, path, start_s, end_s, name, verdict in windows[columns].to_numpy().tolist():
            in_order[content or path].append(Verdict(start_s, end_s, position[name], verdict))
        self.by_recording = {key: list(_standing(own)) for key, own in in_order.items()}

    def of(self, path: Path, content_hash: str) -> list[Verdict]:
        """Without the unsure ones, which say only that a window has been heard."""
        keys = content_hash, normal_text(str(path))
        own = (each for key in keys for each in self.by_recording.get(key, ()))
        return [each for each in own if each.verdict != UNSURE]


def _standing(verdicts: list[Verdict]) -> Iterator[Verdict]:
    """A right one falls once later ones have ruled its species out in all of its stretch."""
    for number, each in enumerate(verdicts):
        reached = each.start_s
        if each.verdict == RIGHT:
            near = (
                e for e in verdicts[number + 1 :] if e.start_s < each.end_s and e.end_s > reached
            )
            for later in sorted(near):
                if later.start_s <= reached and later.rules_out(each.species):
                    reached = max(reached, later.end_s)
        yield each._replace(verdict=WRONG) if reached >= each.end_s else each


def overruled(
    verdicts: list[Verdict], starts_s: Floats, ends_s: Floats, species: Integers
) -> Flags:
    """Which of a recording's detections a person has found wrong."""
    wrong = np.zeros(len(species), bool)
    for each in verdicts:
        wrong |= each.rules_out(species) & overlapping(starts_s, ends_s, each.start_s, each.end_s)
    return wrong
