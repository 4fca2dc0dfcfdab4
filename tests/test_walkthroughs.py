"""Each reader's page, followed step by step on synthetic birds with a small network."""

import re
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from birdnd.pretrained.catalogue import PUBLISHED
from tests import small_birdnet, tone_birdnet
from tests.support import TINY, read_csv, songs, write_audio
from tests.test_docs import REPOSITORY, follow
from tests.tone_birdnet import BIRDS, BLACKBIRD, ENGINE, RATE, ROBIN, TIT, WARBLER, calls

DOCS = REPOSITORY / "docs"
OUT, OWN = Path("outputs/default"), Path("my_model")
LEARNS = [*TINY, "train.lr=0.005", "augment.denoise=0", "augment.other_background=0"]
# By site, the bird in each five seconds from half past five.
PLANTED = {
    "fen": ["riser", None, "hooter", None, "riser", "ticker"] * 2,
    "wood": [None, "piper"] * 3,
}


def ecologists_half(number):
    """The first uses BirdNET, and the second trains."""
    halves = (DOCS / "ecologists.md").read_text(encoding="utf-8").split("## A model of your own")
    Path("page.md").write_text(halves[number], encoding="utf-8")
    return Path("page.md")


@pytest.fixture
def _birdnet(monkeypatch):
    small_birdnet.publish(monkeypatch)
    tone_birdnet.install()


@pytest.mark.usefixtures("_birdnet")
def test_an_ecologist_without_labels_gets_from_sd_cards_to_a_checked_species_list(birdnd):
    write_audio("cards/fen/20240501_053000.WAV", calls(TIT, ENGINE, WARBLER, ROBIN), RATE)
    write_audio("cards/wood/20240101_053000.WAV", calls(WARBLER, BLACKBIRD), RATE)

    def listen(words):
        if words[0] == "review":
            found = read_csv(OUT / "results/cards/detections.csv")
            verdicts = np.where(found.species == ROBIN, "wrong", "right")
            # The report adds these two.
            about = {"input": Path("cards").absolute(), "model_file": "birdnet"}
            found.assign(verdict=verdicts, **about).to_csv("verdicts.csv")

    said = {words[0]: each for words, each in follow(ecologists_half(0), birdnd, [], listen)}
    found = read_csv(OUT / "results/cards/detections.csv")
    assert list(found.species) == [TIT, WARBLER, ROBIN, BLACKBIRD]
    assert (found.site[3], found.time[3]) == ("wood", "2024-01-01T05:30:03.000+01:00")
    assert f"confirmed: {BLACKBIRD}, {TIT}, {WARBLER}." in said["review"]
    assert "48.4° N, 2.7° E in the week" in said["info"] and "[say how]" in said["info"]


@pytest.mark.usefixtures("_birdnet")
def test_the_examples_of_birdnets_page_run(birdnd):
    write_audio("cards/20240501_053000.WAV", calls(*BIRDS), RATE)
    found = [
        list(read_csv(OUT / "results/cards/detections.csv").species)
        for words, _ in follow(DOCS / "birdnet.md", birdnd, [])
        if words[0] == "predict"
    ]
    assert found == [list(BIRDS), [TIT, BLACKBIRD, ROBIN]]


def test_birdnets_page_has_the_hashes_that_are_checked():
    page = (DOCS / "birdnet.md").read_text(encoding="utf-8")
    hashes = {each.network_sha256 for each in PUBLISHED.values()}
    hashes |= {file.sha256 for each in PUBLISHED.values() for file in each.downloads}
    assert set(re.findall("[0-9a-f]{64}", page)) == hashes - {None}


def test_an_ecologist_checks_a_species_list_from_a_model_of_their_own(birdnd, corpus):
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
        found = read_csv(OWN / "results/cards/detections.csv")
        return found, list(zip(found.site, found.species, found.time.str[11:19], strict=True))

    def listen(words):
        if words[0] == "review":
            found, called = detections()
            verdicts = ["right" if each in planted else "wrong" for each in called]
            found.assign(verdict=verdicts, input=Path("cards").absolute()).to_csv("verdicts.csv")

    keys = [*LEARNS, "classifier.train.steps=500", "detector.train.steps=10"]
    said = {words[0]: each for words, each in follow(ecologists_half(1), birdnd, keys, listen)}
    assert "Found 60 recordings" in said["run"] and "6 species" in said["run"]
    found, called = detections()
    right = planted & set(called)
    assert len(right) >= 0.6 * len(planted) and len(right) >= 0.8 * len(called)
    assert found.time.str.endswith("+02:00").all()
    confirmed = pd.read_csv(OWN / "review/confirmed.csv", index_col="species")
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
