"""How doubtful each training label is, by the out-of-fold scores."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from birdnd.arrays import Floats
from birdnd.corpus.dataset import Dataset
from birdnd.decision.rule import probability
from birdnd.formats.kaggle import spell
from birdnd.training.out_of_fold import OutOfFoldScores
from birdnd.values import NOCALL

# An unlisted species is named as missing above this score.
MISSING_SCORE = 0.9
LEAST_SPREAD = 0.5
AUDIT_COLUMNS = [
    "file",
    "start_s",
    "label",
    "label_score",
    "suggested",
    "suggested_score",
    "doubt",
    "missing",
    "duplicate_of",
]


def audit_table(dataset: Dataset, out_of_fold: OutOfFoldScores) -> pd.DataFrame:
    """Worst first. Clips that no fold could hold out have no scores, and come last."""
    clips = np.flatnonzero(dataset.is_labelled)
    windows, copies = out_of_fold.by_clip(), _first_copies(dataset, clips.tolist())
    doubts = _doubts(
        dataset, {clip: out_of_fold.logits[own].max(axis=0) for clip, own in windows.items()}
    )
    rows = []
    for clip in clips.tolist():
        listed = dataset.training_labels[clip][dataset.training_labels[clip] >= 0]
        row = {
            "clip": clip,
            "file": dataset.clips[clip].name,
            "start_s": dataset.start_s(clip),
            "label": dataset.species[listed[0]] if len(listed) else NOCALL,
            "suggested": "",
            "missing": "",
            "duplicate_of": dataset.clips[copies[clip]].name if clip in copies else "",
        }
        if clip in windows:
            logits = out_of_fold.logits[windows[clip]].astype(np.float64)
            best = logits.max(axis=0)
            # To be nocall is to stay under even odds for every species.
            own = best[listed[0]] if len(listed) else -np.nanmax(best)
            others = np.nan_to_num(best, nan=-np.inf)
            others[listed] = -np.inf
            other = int(others.argmax())
            if len(listed):
                at = out_of_fold.start[windows[clip]][logits[:, listed[0]].argmax()]
                row["label_start_s"] = dataset.start_s(clip, at)
            row |= {"label_score": probability(np.array(own)).item(), "doubt": doubts[clip]}
            if np.isfinite(others[other]):
                start = out_of_fold.start[windows[clip]][logits[:, other].argmax()]
                missing = np.flatnonzero(probability(others) > MISSING_SCORE)
                row |= {
                    "start_s": dataset.start_s(clip, start),
                    "suggested": dataset.species[other],
                    "suggested_score": probability(others)[other],
                    "missing": " ".join(spell(dataset.species[each]) for each in missing)
                    if own > 0
                    else "",
                }
        rows.append(row)
    table = pd.DataFrame(rows).reindex(columns=["clip", "label_start_s", *AUDIT_COLUMNS])
    return table.sort_values("doubt", ascending=False, kind="stable")


def _first_copies(dataset: Dataset, clips: Sequence[int]) -> dict[int, int]:
    """For each of the clips that repeats an earlier one, that one."""
    firsts: dict[tuple[int, int], int] = {}
    found = {
        clip: firsts.setdefault((dataset.split.sound[clip], dataset.clips[clip].window or 0), clip)
        for clip in clips
    }
    return {clip: first for clip, first in found.items() if first != clip}


def _doubts(dataset: Dataset, best: Mapping[int, Floats]) -> dict[int, float]:
    """Half of how far the best unlisted species stands out, less how far the label does.

    Species differ in how freely they are called, so each is measured against where it is unlisted.
    """
    clips = np.array(list(best), np.intp)
    logits = pd.DataFrame(np.array(list(best.values()), float).reshape(-1, len(dataset.species)))
    listed, labels = dataset.truth(clips, for_training=True), dataset.training_labels[clips, 0]
    unlisted = logits.mask(listed)
    spread = unlisted.std().clip(lower=LEAST_SPREAD).fillna(1)
    standing = (logits - unlisted.mean().fillna(0)) / spread
    other = standing.mask(listed).max(axis=1).fillna(0).to_numpy()
    own = pd.Series(standing.to_numpy()[np.arange(len(clips)), labels]).where(labels >= 0)
    # A nocall clip is doubtful as far as a species stands out like those that are rightly listed.
    doubts = np.where(labels >= 0, other / 2 - own, other - own.median())
    return dict(zip(clips.tolist(), doubts.tolist(), strict=True))
