"""Each reader's page, followed step by step on synthetic birds with a small network."""

import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd

from tests.support import TINY, read_csv, songs, write_audio
from tests.test_docs import REPOSITORY, follow

DOCS = REPOSITORY / "docs"
OUT = Path("outputs/default")
LEARNS = [*TINY, "train.lr=0.005", "augment.denoise=0", "augment.other_background=0"]
# By site, the bird in each five seconds from half past five.
PLANTED = {
    "fen": ["riser", None, "hooter", None, "riser", "ticker"] * 2,
    "wood": [None, "piper"] * 3,
}


def test_an_ecologist_gets_from_sd_cards_to_a_checked_species_list(birdnd, corpus):
    shutil.copytree(corpus / "train_audio", "my_birds")
    for number in range(6):
        write_audio(f"other_sounds/{number}.wav", songs(None, None, seed=number + 20))
    for site, birds in PLANTED.items():
        write_audio(f"cards/{site}/20240501_053000.WAV", songs(*birds, seed=9))
    planted = {
        (site, bird, f"05:30:{5 * window:02}")
        for site, birds in PLANTED.items()
        for window, bird in enumerate(birds)
        if bird
    }

    def detections():
        found = read_csv(OUT / "results/cards/detections.csv")
        return found, list(zip(found.site, found.species, found.time.str[11:19], strict=True))

    def listen(words):
        if words[0] == "review":
            found, calls = detections()
            verdicts = ["right" if each in planted else "wrong" for each in calls]
            found.assign(verdict=verdicts, input=Path("cards").absolute()).to_csv("verdicts.csv")

    keys = [*LEARNS, "classifier.train.steps=500", "detector.train.steps=10"]
    said = {words[0]: each for words, each in follow(DOCS / "ecologists.md", birdnd, keys, listen)}
    assert "Found 60 recordings" in said["run"] and "6 species" in said["run"]
    found, calls = detections()
    right = planted & set(calls)
    assert len(right) >= 0.6 * len(planted) and len(right) >= 0.8 * len(calls)
    assert found.time.str.endswith("+02:00").all()
    confirmed = pd.read_csv(OUT / "review/confirmed.csv", index_col="species")
    assert confirmed.right.to_dict() == Counter(bird for _, bird, _ in right)
    for bird, best in confirmed.iterrows():
        assert PLANTED[Path(best.best_in).parent.name][int(best.best_at_s) // 5] == bird
    assert len(confirmed) >= 3 and f"confirmed: {', '.join(confirmed.index)}." in said["review"]
    assert "We detected 6 species" in said["info"] and "for 500 steps" in said["info"]


def test_a_competitor_gets_to_a_submission_that_beats_answering_nocall(birdnd, data):
    Path("COMPETITION").symlink_to(data)

    def upload(words):
        if "model=birds.safetensors" in words:
            shutil.copy(OUT / "model.safetensors", "birds.safetensors")

    keys = [*LEARNS, "classifier.train.steps=300", "detector.train.steps=5"]
    list(follow(DOCS / "kaggle.md", birdnd, keys, upload))
    submitted, truth = (read_csv(each) for each in ("submission.csv", "data/solution.csv"))
    assert submitted.equals(read_csv(OUT / "submission.csv")) and submitted.row_id.equals(
        truth.row_id
    )
    pairs = zip(submitted.birds.str.split().map(set), truth.birds.str.split().map(set), strict=True)
    row_f1 = np.mean([2 * len(said & true) / (len(said) + len(true)) for said, true in pairs])
    assert row_f1 > (truth.birds == "nocall").mean() + 0.1
    assert len(read_csv(OUT / "compare.csv")) == 6


def test_a_researcher_compares_a_new_loss_with_the_others(birdnd, corpus):
    Path("my_birds").symlink_to(corpus)
    *_, (_, names) = follow(DOCS / "researchers.md", birdnd, [*LEARNS, "train.steps=100"])
    table = names["table"]
    assert sorted(table.classifier) == ["ce", "lq", "taylor terms=2", "taylor terms=4"]
    assert set(table.label_noise) == {"flip 0.2"} and (table.macro_auc > 0.75).all()
    assert table.macro_auc.nunique() == 4 and len(names["model"].species) == 6
