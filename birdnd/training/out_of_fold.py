"""A classifier's scores all through the recordings that it has not learned from."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from birdnd.arrays import Flags, Floats, Integers
from birdnd.audio.activity import SLOT_FRAMES, window_activity
from birdnd.corpus.dataset import Dataset
from birdnd.decision.rule import WHOLE_WINDOWS
from birdnd.decision.sweep import Tally, best_f1_threshold
from birdnd.models.networks import Network
from birdnd.storage import StoredArrays
from birdnd.training.frames import FrameStore
from birdnd.training.validation_rows import BATCH_SIZE

# The most active of a bird's recording, and ten minutes of a nocall one.
MOST_BIRD_WINDOWS, MOST_NOCALL_WINDOWS = WHOLE_WINDOWS[-1], 120
LEAST_LONG_RECORDINGS, WHOLE_NOCALL_SHARE = 20, 0.2
CANDIDATES_PER_RECORDING = 20


@dataclass(frozen=True)
class OutOfFoldScores(StoredArrays):
    """Windows by clip and start frame, a clip's together. Species never learned have NaN logits."""

    clip: Integers
    start: Integers
    logits: Floats

    def by_clip(self) -> dict[int, slice]:
        firsts = np.flatnonzero(np.diff(self.clip, prepend=-1)).tolist()
        ends = [*firsts[1:], len(self.clip)]
        return {
            int(self.clip[first]): slice(first, end)
            for first, end in zip(firsts, ends, strict=False)
        }

    def whole_threshold(self, dataset: Dataset) -> float | None:
        """The best logit for naming the birds of a long recording by its best windows."""
        rows = {
            clip: each
            for clip, each in self.by_clip().items()
            if each.stop - each.start >= WHOLE_WINDOWS[0]
        }
        if dataset.is_bird[list(rows)].sum() < LEAST_LONG_RECORDINGS:
            return None
        best = np.array([self.logits[each].max(axis=0) for each in rows.values()], np.float64)
        truth = dataset.truth(np.array(list(rows))) & ~np.isnan(best)
        # With its own birds struck out, each recording also stands in for one without any.
        weights = np.repeat([1 - WHOLE_NOCALL_SHARE, WHOLE_NOCALL_SHARE], len(best))
        best = np.vstack([best, np.where(truth, np.nan, best)])
        truth = np.vstack([truth, np.zeros_like(truth)])
        species = np.argsort(-best, axis=1)[:, :CANDIDATES_PER_RECORDING]
        row = np.arange(len(best)).repeat(species.shape[1])
        scores, correct = best[row, species.ravel()], truth[row, species.ravel()]
        known, present = ~np.isnan(scores), truth.sum(axis=1)
        tally = Tally(present, 0 * present, 0 * present, weights)
        threshold = best_f1_threshold(scores[known], row[known], correct[known], tally)
        return threshold if np.isfinite(threshold) else None


def places_to_score(dataset: Dataset, wanted: Flags) -> tuple[Integers, Integers]:
    """The most active windows of the wanted clips, by clip and start frame."""
    grid, places = dataset.grid, []
    for clip in np.flatnonzero(wanted):
        frames = dataset.audio.frame_count[clip]
        starts = grid.starts(frames).clip(max=max(frames - grid.window_frames, 0))
        activity = window_activity(dataset.audio.activity[clip], grid.window_frames)
        loudest = np.argsort(-activity.take(starts // SLOT_FRAMES, mode="clip"), kind="stable")
        most = MOST_BIRD_WINDOWS if dataset.is_bird[clip] else MOST_NOCALL_WINDOWS
        places += [(clip, start) for start in np.sort(starts[loudest[:most]])]
    clips, starts = np.array(places, np.intp).reshape(-1, 2).T
    return clips, starts


def score_held_out(network: Network, store: FrameStore, learned: Sequence[int]) -> OutOfFoldScores:
    """Recordings that were `learned` before fine-tuning are not held out."""
    dataset = store.dataset
    is_new = dataset.in_validation_fold & ~np.isin(dataset.split.recording, learned)
    clips, starts = places_to_score(dataset, is_new & dataset.is_labelled)
    logits = score_windows(network, store, clips, starts)
    logits[:, dataset.split.hidden] = np.nan
    return OutOfFoldScores(clips, starts, logits.astype(np.float16))


@torch.inference_mode()
def score_windows(network: Network, store: FrameStore, clips: Integers, starts: Integers) -> Floats:
    logits = np.empty((len(clips), len(store.dataset.species)), np.float32)
    for first in range(0, len(clips), BATCH_SIZE):
        part = slice(first, first + BATCH_SIZE)
        logits[part] = network(store.inputs(clips[part], starts[part])).cpu().numpy()
    return logits
