"""Each reader's page, followed step by step on synthetic birds with a small network."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from birdnd.pretrained.catalogue import PUBLISHED
from tests import small_birdnet, tone_birdnet
from tests.support import TINY, read_csv, songs, write_audio
from tests.test_docs import REPOSITORY, follow
from tests.tone_birdnet import BIRDS, BLACKBIRD, RATE, ROBIN, TIT, calls
from tests.visiting import NIGHTJAR, Visitor, history_in, plant, planted_history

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
def test_an_ecologist_without_labels_gets_from_sd_cards_to_a_checked_survey_result(birdnd):
    plant()

    def listen(server):
        page = Visitor(server)
        page.mark_truly(page.cards("matches", species=NIGHTJAR)[:20], "search")
        page.press("retrain")
        while cards := page.cards(order="days"):
            page.mark_truly(cards, "days")
        page.press("tables")

    said = {words[0]: each for words, each in follow(ecologists_half(0), birdnd, [], visit=listen)}
    assert history_in(OUT / "results/cards") == planted_history()
    assert read_csv(OUT / "results/cards/detections.csv").time[0] == "2024-05-01T05:00:00.000+02:00"
    assert set(read_csv(OUT / "results/cards/species_by_site.csv").confirmed) == {"1"}
    assert "48.4° N, 2.7° E in the week" in said["info"]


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

    def listen(server):
        page = Visitor(server)
        for card in page.cards():
            bird = PLANTED[Path(card["file"]).parent.name][int(card["start_s"]) // 5]
            page.mark(card, "right" if bird == card["species"] else "wrong")

    keys = [*LEARNS, "classifier.train.steps=500", "detector.train.steps=10"]
    said = {
        words[0]: each for words, each in follow(ecologists_half(1), birdnd, keys, visit=listen)
    }
    assert "Found 60 recordings" in said["run"] and "6 species" in said["run"]
    found, called = detections()
    right = planted & set(called)
    assert len(right) >= 0.6 * len(planted) and len(right) >= 0.8 * len(called)
    assert found.time.str.endswith("+02:00").all()
    listed = read_csv(OWN / "results/cards/species_by_site.csv")
    assert set(zip(listed.site, listed.species, listed.confirmed, strict=True)) == {
        (site, bird, "1") for site, bird, _ in right
    }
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
