"""The verdicts of a review folder, by the recording that they are about."""

from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np

from birdnd.arrays import Flags, Floats, Integers
from birdnd.corpus.reviewed import read_windows, sure
from birdnd.formats.text import normal_text
from birdnd.formats.verdicts import RIGHT
from birdnd.inference.choices import SpeciesFinder
from birdnd.inference.scores import overlapping
from birdnd.models.model_file import ModelInfo
from birdnd.values import NOCALL


class Verdict(NamedTuple):
    """`species` is a position in `Checked.labels`, or None for a nocall that names none of them."""

    start_s: float
    end_s: float
    species: int | None
    verdict: str


class Checked:
    """`labels` are the model's species, and then any others that have a right verdict."""

    def __init__(self, folder: Path, info: ModelInfo) -> None:
        self._by_recording: dict[str, list[Verdict]] = defaultdict(list)
        self.labels = list(info.species)
        finder, windows = SpeciesFinder(info), sure(read_windows(folder))
        found = {name: finder.find(name) for name in windows.species}
        for name in dict.fromkeys(windows.species[windows.verdict == RIGHT]):
            if not found[name]:
                found[name] = {len(self.labels)}
                self.labels.append(name)
        for row in windows.to_dict("records"):
            species = min(own_species) if len(own_species := found[row["species"]]) == 1 else None
            verdict = Verdict(row["start_s"], row["end_s"], species, row["verdict"])
            # Another card may have had a file at that path, and a file may have moved.
            own = self._by_recording[row["source_hash"] or row["input"]]
            if verdict.verdict == NOCALL:
                # It is the later word on that window, whichever species was on the card.
                own[:] = [
                    each._replace(verdict=NOCALL) if each[:2] == verdict[:2] else each
                    for each in own
                ]
            if species is not None or verdict.verdict == NOCALL:
                own.append(verdict)

    def of(self, path: Path, content_hash: str) -> list[Verdict]:
        keys = content_hash, normal_text(str(path))
        return [each for key in keys for each in self._by_recording.get(key, ())]


def overruled(
    verdicts: list[Verdict], starts_s: Floats, ends_s: Floats, species: Integers
) -> Flags:
    """Which of a recording's detections a person has found wrong."""
    wrong = np.zeros(len(species), bool)
    for each in verdicts:
        if each.verdict != RIGHT:
            is_meant = (species == each.species) | (each.verdict == NOCALL)
            wrong |= is_meant & overlapping(starts_s, ends_s, each.start_s, each.end_s)
    return wrong
