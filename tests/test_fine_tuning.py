import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from birdnd.models.model_file import read_model, write_model
from birdnd.runs.current import current_classifier
from birdnd.runs.gates import Gate
from tests.support import QUICK, settings_of, songs, write_audio

OUT = Path("outputs/default")
STILL = ("train.steps=1", "train.lr=1e-9", "split.fold=0", "device=cpu")


@pytest.fixture
def new_birds(corpus):
    """A new species, and one that the model knows, part of it in the very same recordings."""
    shutil.copytree(corpus / "train_audio/riser", "data/riser")
    for number in range(6):
        for folder, bird in (("riser", "riser"), ("auk", "hooter"), ("zosterops", "piper")):
            write_audio(f"data/{folder}/new{number}.wav", songs(bird, seed=100 + number))


def test_it_starts_from_the_earlier_network_front_end_and_species(birdnd, model, new_birds):
    said = birdnd("run", f"backbone.file={model}", *STILL)
    then, now = read_model(model), read_model(OUT / "model.safetensors")
    assert now.info.species == ("auk", "riser", "zosterops")
    assert now.info.encoder == then.info.encoder
    stem, head = "classifier.encoder.trunk.conv1.0.weight", "classifier.head.1.weight"
    np.testing.assert_allclose(now.weights[stem], then.weights[stem], atol=1e-6)
    riser = then.weights[head][then.info.species.index("riser")]
    np.testing.assert_allclose(now.weights[head][1], riser, atol=1e-6)
    assert "an earlier birdnd model" in birdnd("info").out

    assert "leaves out 10 recordings" in said.err
    gate = Gate(current_classifier(OUT))
    held_out = set(gate.classifier.validation().recording) & set(gate.learned_before)
    assert held_out and held_out.isdisjoint(gate.tuning_set(0.5).recording)


def test_what_the_earlier_model_learned_or_was_bound_by_carries_over(
    birdnd, corpus, model, new_birds
):
    then = read_model(model)
    facts = then.info.card.training.model_copy(update={"licence": "CC BY-NC"})
    card = then.info.card.model_copy(update={"training": facts})
    info = then.info.model_copy(update={"card": card})
    write_model(Path("bound.safetensors"), type(then)(info, then.weights, then.learned_from))
    birdnd("run", "backbone.file=bound.safetensors", *STILL)
    assert "CC BY-NC" in birdnd("info").out
    Path("ticker000.txt").write_text("0\t5\triser\n")
    line = ("evaluate", f"input={corpus / 'train_audio/ticker/ticker000.wav'}")
    assert "trained on all 1" in birdnd(*line, "labels=ticker000.txt", status=2).err


def test_learned_nocall_stays_if_there_is_nothing_else_to_turn_away(birdnd, new_birds):
    for number in range(6):
        write_audio(f"quiet/{number}.wav", songs("ticker", seed=number))
    for folder in ("auk", "zosterops"):
        shutil.rmtree(f"data/{folder}")
    shutil.copytree("data", "former", ignore=shutil.ignore_patterns("new*"))
    birdnd("run", *QUICK, "data.root=former", "data.nocall=quiet", "split.fold=all", "out=a")
    said = birdnd("run", "backbone.file=a/model.safetensors", "data.nocall=quiet", *STILL)
    assert "Add new recordings to data.nocall" in said.err
    assert Gate(current_classifier(OUT)).tuning_set(0.5).can_measure


def test_an_audit_judges_only_what_the_earlier_model_has_not_learned(
    birdnd, corpus, model, new_birds
):
    keys = f"backbone.file={model}", "train.steps=1", "device=cpu", "report.clips=0"
    birdnd("audit", *keys)
    table = pd.read_csv(OUT / "audit.csv")
    assert (table.doubt.notna() == table.file.str.contains("new")).all()
    said = birdnd("audit", *keys, f"data.root={corpus}", "out=same", status=2)
    assert "has learned all these recordings" in said.err


def test_it_keeps_its_backbone_and_is_never_replaced(birdnd, experiment):
    earlier = f"backbone.file={OUT / 'model.safetensors'}"
    assert "another out=" in birdnd("run", earlier, status=2).err
    assert "another out=" in birdnd("run", earlier, "model=new.safetensors", status=2).err
    assert "Drop backbone=" in birdnd("run", earlier, "backbone=resnet18", "out=b", status=2).err
    assert "Drop mel.whiten" in birdnd("run", earlier, "mel.whiten=false", "out=b", status=2).err
    assert "Only a classifier" in birdnd("run", f"detector.{earlier}", "out=b", status=2).err
    assert settings_of(earlier).detector.backbone.file is None
