from pathlib import Path

import soxr

from tests.support import QUICK, TINY, decode, encode, read_csv, runs_in

OUT = Path("outputs/default")


def test_swapped_labels_come_first_and_copies_are_found(birdnd, data):
    table = read_csv(data / "train.csv").set_index("filename")
    plain = table[table.secondary_labels == "[]"].groupby("primary_label").head(1)
    swapped = dict(
        plain.primary_label.drop(index=plain.index[plain.primary_label == "warbler"])[:3]
    )
    table.loc[list(swapped), "primary_label"] = "warbler"
    sound = soxr.resample(decode(data / "train_audio/riser/riser005.wav")[0], 32_000, 44_100)
    encode(data / "train_audio/riser/same.mp3", 0.3 * sound, "mp3", 44_100)
    table.loc["riser/same.mp3"] = table.loc["riser/riser005.wav"]
    table.to_csv(data / "train.csv")
    birdnd(
        "audit", *TINY, "split.folds=3", "train.steps=200", "refit.fold_steps=1", "train.lr=0.005"
    )
    audit = read_csv(OUT / "audit.csv")
    assert audit.columns[0] == "file" and len(audit) == 61
    assert dict(zip(audit.file[:3], audit.suggested[:3], strict=True)) == swapped
    copies = audit[audit.duplicate_of != ""]
    assert [*copies.file, *copies.duplicate_of] == ["riser/same.mp3", "riser/riser005.wav"]
    assert "data:audio/mpeg" in (OUT / "audit.html").read_text()


def test_an_audit_reuses_the_folds_of_training_and_shows_in_the_report(birdnd, data):
    keys = (*QUICK, "split.fold=all", "split.folds=2")
    birdnd("train", "classifier", *keys)
    birdnd("audit", *keys, "report.clips=0")
    read_csv(OUT / "audit.csv").assign(notes="heard").to_csv(OUT / "audit.csv", index=False)
    for _ in range(2):
        birdnd("audit", *keys, "report.clips=0")
    (kept,) = OUT.glob("kept/*/audit.csv")
    assert len(runs_in(OUT)) == 3 and "heard" in kept.read_text()
    birdnd("evaluate", "report.clips=0")
    assert read_csv(OUT / "audit.csv").file[0] in (OUT / "report.html").read_text()
