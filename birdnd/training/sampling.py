"""Choosing which clips a batch is cut from, and where."""

from collections.abc import Mapping, Sequence

import numpy as np

from birdnd.arrays import Floats, Integers
from birdnd.audio.activity import SLOT_FRAMES, window_activity
from birdnd.corpus.dataset import Dataset, strata

# Keeps a recording in which nothing stands out evenly sampled.
LEAST_WEIGHT = 1e-4
# A window that a network makes nothing of keeps this share of the best one's chance.
LEAST_TRUST = 0.05


class ClipSampler:
    """Clips to draw from. A species of n clips gets a share in proportion to n^(1 - balance).

    `weights` favour some of the clips further.
    """

    def __init__(
        self, dataset: Dataset, clips: Integers, balance: float = 0.0, weights: Floats | float = 1.0
    ) -> None:
        self.clips = clips
        own = strata(dataset.kind[clips], dataset.training_labels[clips, 0])
        _, kind, counts = np.unique(own, return_inverse=True, return_counts=True)
        self._cumulative = np.cumsum(weights * counts[kind].astype(float) ** -balance)

    def __len__(self) -> int:
        return len(self.clips)

    def draw(self, count: int, rng: np.random.Generator) -> Integers:
        if not count:
            return self.clips[:0]
        return self.clips[self._cumulative.searchsorted(rng.random(count) * self._cumulative[-1])]


class StartSampler:
    """Where windows start: mostly where there is sound, since a label covers a whole recording.

    `favoured` has a further weight for each slot of some clips.
    """

    def __init__(
        self, dataset: Dataset, frames: int, favoured: Mapping[int, Floats] | None = None
    ) -> None:
        # In a clip no longer than a window they may wrap around, or its ends would be neglected.
        wraps = dataset.audio.frame_count < dataset.grid.window_frames + SLOT_FRAMES
        self._last_start = (dataset.audio.frame_count - np.where(wraps, 1, frames)).clip(min=0)
        # Clip i's slots have cumulative weights from i to i + 1, so one search serves a batch.
        cumulative = []
        for clip, activity in enumerate(dataset.audio.activity):
            weights = window_activity(activity, frames, wraps[clip]) ** 2 + LEAST_WEIGHT
            if favoured and clip in favoured:
                weights *= window_activity(favoured[clip], frames, wraps[clip])
            total = np.cumsum(weights)
            cumulative.append(clip + total / total[-1])
        self._cumulative = np.concatenate(cumulative)
        self._first_slot = np.cumsum([0, *map(len, cumulative)])

    def draw(self, clips: Integers, rng: np.random.Generator) -> Integers:
        slots = self._cumulative.searchsorted(clips + rng.random(len(clips)), "right")
        starts = (slots - self._first_slot[clips]) * SLOT_FRAMES
        starts += rng.integers(SLOT_FRAMES, size=len(clips))
        return np.minimum(starts, self._last_start[clips])


def slot_weights(dataset: Dataset, clip: int, starts: Sequence[int], weights: Floats) -> Floats:
    """From the weights of some of a clip's windows, at most 1, to those of all its slots."""
    slots = np.full(len(dataset.audio.activity[clip]), LEAST_TRUST)
    for start, weight in zip(starts, weights.clip(min=LEAST_TRUST), strict=True):
        slots[start // SLOT_FRAMES : (start + dataset.grid.window_frames) // SLOT_FRAMES] = weight
    return slots
