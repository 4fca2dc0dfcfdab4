"""`audit`: rank the training recordings by how likely their label is wrong."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from birdnd.arrays import Floats
from birdnd.config import Job
from birdnd.corpus.dataset import NOCALL_CLIP, Dataset
from birdnd.errors import InputError
from birdnd.formats.kaggle import spell
from birdnd.formats.tables import write_table
from birdnd.nocall.decision import probability
from birdnd.ownership import publishing, require_own
from birdnd.report.media import Place, media_of
from birdnd.report.page import Card, write_page
from birdnd.settings import NOCALL, Settings, shown_names
from birdnd.stages.prepare import prepare
from birdnd.stages.training import check_trainable, plan_training, record_if_new, try_backbones
from birdnd.terminal import say, show_table
from birdnd.training.survey import Survey

# An unlisted species is named as missing above this score.
MISSING_SCORE = 0.9
LEAST_SPREAD = 0.5
ROWS_SHOWN, CLIPS = 10, 24
COLUMNS = [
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


def main(jobs: Sequence[Job]) -> bool:
    if len(jobs) > 1:
        raise InputError("audit writes one table, so it takes no sweep. Drop -m.")
    settings = jobs[0].settings()
    check_trainable(settings)
    require_own(settings.out, ["audit.csv", "audit.html"])
    prepared = prepare(settings, before_decoding=lambda: try_backbones([settings]))
    record_if_new(settings, prepared)
    dataset = replace(prepared.dataset, validation_fold=None)
    trainer, config = plan_training(settings, dataset)
    folds = trainer.folds(config, dataset, settings.refit)
    table = audit_table(dataset, Survey.joined([Survey.read(run.folder.survey) for run in folds]))
    texts = ["file", "label", "suggested", "duplicate_of"]
    with publishing(settings.out) as staging:
        write_table(staging / "audit.csv", table[COLUMNS], text=texts)
        _write_page(staging / "audit.html", settings, dataset, table)
    shown = ["file", "label", "label_score", "suggested", "suggested_score"]
    header = [name.replace("_", " ") for name in shown]
    show_table("Most doubtful", header, table[shown][:ROWS_SHOWN].itertuples(index=False))
    say(f"Wrote {settings.out / 'audit.csv'} and audit.html")
    return prepared.every_file_whole


def audit_table(dataset: Dataset, survey: Survey) -> pd.DataFrame:
    """Worst first. Clips that no fold could hold out have no scores, and come last."""
    clips = np.flatnonzero(dataset.primary >= NOCALL_CLIP)
    windows, copies = survey.by_clip(), _first_copies(dataset, clips.tolist())
    doubts = _doubts(
        dataset, {clip: survey.logits[own].max(axis=0) for clip, own in windows.items()}
    )
    rows = []
    for clip in clips.tolist():
        listed = dataset.taught[clip][dataset.taught[clip] >= 0]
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
            logits = survey.logits[windows[clip]].astype(np.float64)
            best = logits.max(axis=0)
            # To be nocall is to stay under even odds for every species.
            own = best[listed[0]] if len(listed) else -np.nanmax(best)
            others = np.nan_to_num(best, nan=-np.inf)
            others[listed] = -np.inf
            other = int(others.argmax())
            row |= {"label_score": probability(np.array(own)).item(), "doubt": doubts[clip]}
            if np.isfinite(others[other]):
                start = survey.start[windows[clip]][logits[:, other].argmax()]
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
    table = pd.DataFrame(rows).reindex(columns=["clip", *COLUMNS])
    return table.sort_values("doubt", ascending=False, kind="stable")


def _first_copies(dataset: Dataset, clips: Sequence[int]) -> dict[int, int]:
    """For each of the clips that repeats an earlier one, that one."""
    firsts: dict[tuple[int, int], int] = {}
    found = {
        clip: firsts.setdefault((dataset.sound[clip], dataset.clips[clip].window or 0), clip)
        for clip in clips
    }
    return {clip: first for clip, first in found.items() if first != clip}


def _doubts(dataset: Dataset, best: Mapping[int, Floats]) -> dict[int, float]:
    """Half of how far the best unlisted species stands out, less how far the label does.

    Species differ in how freely they are called, so each is measured against where it is unlisted.
    """
    clips = np.array(list(best), np.intp)
    logits = pd.DataFrame(np.array(list(best.values()), float).reshape(-1, len(dataset.species)))
    listed, labels = dataset.truth(clips, taught=True), dataset.taught[clips, 0]
    unlisted = logits.mask(listed)
    spread = unlisted.std().clip(lower=LEAST_SPREAD).fillna(1)
    standing = (logits - unlisted.mean().fillna(0)) / spread
    other = standing.mask(listed).max(axis=1).fillna(0).to_numpy()
    own = pd.Series(standing.to_numpy()[np.arange(len(clips)), labels]).where(labels >= 0)
    # A nocall clip is doubtful as far as a species stands out like those that are rightly listed.
    doubts = np.where(labels >= 0, other / 2 - own, other - own.median())
    return dict(zip(clips.tolist(), doubts.tolist(), strict=True))


def _write_page(path: Path, settings: Settings, dataset: Dataset, table: pd.DataFrame) -> None:
    names = shown_names(dataset.species, dataset.names)
    count = CLIPS if settings.report.clips is None else settings.report.clips

    def cards(rows: pd.DataFrame) -> list[Card]:
        return [
            Card(
                Place(
                    dataset.clips[row["clip"]].path,
                    row["file"],
                    row["start_s"],
                    row["start_s"] + dataset.mel.window_s,
                ),
                row["suggested"],
                row["suggested_score"],
                (row["label"],),
            )
            for row in rows[:count].to_dict("records")
        ]

    doubted = table[(table.suggested_score > table.label_score) & (table.missing == "")]
    lacking = table[table.missing != ""].sort_values("suggested_score", ascending=False)
    wrong, missing = cards(doubted), cards(lacking)
    copies = table[table.duplicate_of != ""]
    write_page(
        path,
        "audit",
        title=settings.data.root.resolve().name,
        clips=len(table),
        unscored=int(table.doubt.isna().sum()),
        doubted=len(doubted),
        lacking=len(lacking),
        wrong=wrong,
        missing=missing,
        duplicates=copies[["file", "label", "duplicate_of"]].to_numpy().tolist(),
        names=names,
        media=media_of(
            [card.place for card in wrong + missing], dataset.mel, settings.data.channel
        ),
    )
