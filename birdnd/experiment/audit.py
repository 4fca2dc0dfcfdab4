"""Rank the training recordings by how likely their label is wrong."""

from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from birdnd.audio.excerpts import Place
from birdnd.corpus.dataset import Dataset
from birdnd.errors import InputError
from birdnd.experiment.jobs import Done, Jobs, only_job
from birdnd.experiment.prepare import load_corpora
from birdnd.experiment.train import check_trainable, train_plans
from birdnd.formats.tables import write_table
from birdnd.ownership import publishing, require_own
from birdnd.report.media import media_of
from birdnd.report.page import Card, write_page
from birdnd.settings import Settings
from birdnd.terminal import say, show_table
from birdnd.training.fine_tuning import learned_before
from birdnd.training.label_doubts import AUDIT_COLUMNS, audit_table
from birdnd.training.out_of_fold import OutOfFoldScores
from birdnd.training.planning import plan_classifier
from birdnd.values import shown_names

ROWS_SHOWN, CLIPS = 10, 24
# To score a little higher than the label is no reason to doubt it.
DOUBTED_SCORE = 0.9


def audit(jobs: Jobs) -> Done[pd.DataFrame]:
    settings = only_job(jobs, "audit writes one table")
    require_own(settings.out, ["audit.csv", "audit.html"])
    (prepared,) = load_corpora(jobs, check_trainable(jobs, classifier=True, detectors=False))
    dataset = prepared.dataset.holding_out(None)
    *folds, _ = plan_classifier(settings, dataset)
    backbone = folds[0].config.backbone
    if np.isin(dataset.split.recording, learned_before(dataset, backbone))[dataset.is_bird].all():
        raise InputError(
            f"{backbone.file} has learned all these recordings, wrong labels included, so it "
            "cannot judge them. Drop backbone.file=."
        )
    train_plans([prepared], [folds])
    scores = OutOfFoldScores.joined([OutOfFoldScores.read(run.folder.out_of_fold) for run in folds])
    table = audit_table(dataset, scores)
    texts = ["file", "label", "suggested", "duplicate_of"]
    with publishing(settings.out) as staging:
        write_table(staging / "audit.csv", table[AUDIT_COLUMNS], text=texts)
        _write_page(staging / "audit.html", settings, dataset, table)
    shown = ["file", "label", "label_score", "suggested", "suggested_score"]
    header = [name.replace("_", " ") for name in shown]
    show_table("Most doubtful", header, table[shown][:ROWS_SHOWN].itertuples(index=False))
    say(f"Wrote {settings.out / 'audit.csv'} and audit.html")
    return Done([table[AUDIT_COLUMNS]], prepared.every_file_whole)


def _write_page(path: Path, settings: Settings, dataset: Dataset, table: pd.DataFrame) -> None:
    names = shown_names(dataset.species, dataset.names)
    count = settings.report.clips or CLIPS

    def card(row: Mapping[Hashable, Any], column: str, start_s: float) -> Card:
        path, end_s = dataset.clips[row["clip"]].path, start_s + dataset.grid.window_s
        place = Place(path, row["file"], start_s, end_s)
        return Card(place, row[column], row[f"{column}_score"], (row["label"],))

    is_contradicted = (table.suggested_score > DOUBTED_SCORE) & (table.label_score < 0.5)
    doubted = table[is_contradicted & (table.missing == "")]
    lacking = table[table.missing != ""].sort_values("suggested_score", ascending=False)
    wrong = [card(row, "suggested", row["start_s"]) for row in doubted[:count].to_dict("records")]
    # A label may be right for another part of its recording.
    elsewhere = doubted[:count].query("label_start_s >= 0 and label_start_s != start_s")
    labelled = [card(row, "label", row["label_start_s"]) for row in elsewhere.to_dict("records")]
    missing = [card(row, "suggested", row["start_s"]) for row in lacking[:count].to_dict("records")]
    shown = wrong + labelled + missing if settings.report.clips != 0 else []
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
        labelled=labelled,
        missing=missing,
        duplicates=copies[["file", "label", "duplicate_of"]].to_numpy().tolist(),
        names=names,
        media=media_of([each.place for each in shown], settings.encoder, settings.data.channel),
    )
