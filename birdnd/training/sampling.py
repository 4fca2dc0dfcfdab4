"""Choosing which clips a batch is cut from, and where."""

import numpy as np

from birdnd.arrays import Integers
from birdnd.audio.activity import SLOT_FRAMES, window_activity
from birdnd.corpus.dataset import Dataset

# Keeps a recording in which nothing stands out evenly sampled.
LEAST_WEIGHT = 1e-4


class Pool:
    """Clips to draw from. A species of n clips gets a share in proportion to n^(1 - balance)."""

    def __init__(self, dataset: Dataset, clips: Integers, balance: float = 0.0) -> None:
        self.clips = clips
        _, kind, counts = np.unique(dataset.primary[clips], return_inverse=True, return_counts=True)
        self._cumulative = np.cumsum(counts[kind].astype(float) ** -balance)

    def __len__(self) -> int:
        return len(self.clips)

    def draw(self, count: int, rng: np.random.Generator) -> Integers:
        if not count:
            return self.clips[:0]
        return self.clips[self._cumulative.searchsorted(rng.random(count) * self._cumulative[-1])]


class StartSampler:
    """Where windows start: mostly where there is sound, since a label covers a whole recording."""

    def __init__(self, dataset: Dataset) -> None:
        self._frame_count = dataset.frame_count
        self._spare = dataset.frame_count - dataset.mel.window_frames
        # Clip i's slots have cumulative weights from i to i + 1, so one search serves a batch.
        cumulative = []
        for clip, activity in enumerate(dataset.activity):
            weights = window_activity(activity, dataset.mel.window_frames) ** 2 + LEAST_WEIGHT
            total = weights.cumsum()
            cumulative.append(clip + total / total[-1])
        self._cumulative = np.concatenate(cumulative)
        self._first_slot = np.cumsum([0, *map(len, cumulative)])

    def draw(self, clips: Integers, rng: np.random.Generator) -> Integers:
        slots = self._cumulative.searchsorted(clips + rng.random(len(clips)), "right")
        frames = (slots - self._first_slot[clips]) * SLOT_FRAMES
        frames = np.minimum(frames + rng.integers(SLOT_FRAMES, size=len(clips)), self._spare[clips])
        # A clip that about fills a window is rotated instead, which shifts it in time.
        rotations = rng.integers(self._frame_count[clips])
        return np.where(self._spare[clips] < SLOT_FRAMES, rotations, frames)
