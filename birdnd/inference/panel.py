"""Several models hearing the same recordings, which are then decoded only once."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from birdnd.audio.decode import ArrayStream
from birdnd.audio.windows import Frames
from birdnd.inference.engine import Engine, Scored
from birdnd.inference.scores import FileScores


class Panel:
    """Engines with one encoder. It scores like one engine, with their columns side by side."""

    def __init__(self, engines: Sequence[Engine]) -> None:
        self._engines, first = engines, engines[0]
        self.encoder, self.device = first.encoder, first.device
        self.workers, self.batch_size = min(each.workers for each in engines), first.batch_size
        self.needs_samples = any(engine.needs_samples for engine in engines)
        self.holds_samples = any(engine.holds_samples for engine in engines)
        self._ends = np.cumsum([engine.columns for engine in engines], axis=0)
        self.columns: tuple[int, int] = tuple(self._ends[-1])

    def score(
        self, windows: Frames, embed: bool = False, excerpts: Sequence[ArrayStream] = ()
    ) -> Scored:
        """Gates on the same classifier share its work."""
        classified: dict[object, Any] = {}
        logits, outlier = [], []
        for engine in self._engines:
            if (same := (engine.info.classifier_digest, type(engine.backend))) not in classified:
                classified[same] = engine.classify(windows)
            own, features = classified[same]
            logits.append(own)
            outlier.append(engine.detect(windows, own, features, excerpts))
        return Scored(np.hstack(logits), np.hstack(outlier))

    def apart(self, files: Iterable[FileScores]) -> list[tuple[FileScores, ...]]:
        """Each engine's own scores of those files."""
        species_ends, group_ends = self._ends[:-1].T

        def split(file: FileScores) -> list[FileScores]:
            parts = np.hsplit(file.logits, species_ends), np.hsplit(file.outlier, group_ends)
            return [replace(file, logits=a, outlier=b) for a, b in zip(*parts, strict=True)]

        return list(zip(*map(split, files), strict=True))
