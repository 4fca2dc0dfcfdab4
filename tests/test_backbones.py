"""Training on a frozen backbone, with small stand-ins for BirdNET and for a user's own model."""

import json
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from unittest.mock import patch

import numpy as np
import onnx
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from onnx import helper

import birdnd as api
from birdnd.cli import main
from birdnd.config.resolving import settings_for
from birdnd.corpus.building import build_dataset
from birdnd.corpus.sources import list_sources
from birdnd.decision import search as threshold_search
from birdnd.encoders.mel.encoder import MelEncoder
from birdnd.errors import InputError
from birdnd.experiment import compare
from birdnd.inference.engine import Engine
from birdnd.models.model_file import read_model
from birdnd.pretrained.drafting import Draft
from birdnd.pretrained.installing import install
from birdnd.runs.current import current_classifier
from birdnd.runs.differences import describe
from birdnd.runs.finished import finished_runs
from birdnd.runs.gates import Gate
from birdnd.runtime import open_session
from birdnd.training import views
from birdnd.training.embedding import Embeddings, shared_embeddings
from birdnd.training.validation_rows import plan_rows
from tests import small_birdnet
from tests.support import SMALL_MEL, altered, noise, read_csv, tone, write_audio
from tests.test_docs import REPOSITORY, follow

OUT = Path("outputs/default")
MODEL = OUT / "model.safetensors"
# By common name, by scientific name, by the table of species, and not known at all.
PITCHES = {"Great Tit": 3300, "Turdus merula": 1300, "rob": 2200, "frog": 700}
SMALL = ["split.folds=2", "split.groups=1", "device=cpu", "train.steps=20", "train.lr=0.01"]
BRIEF = [*SMALL[:3], "split.fold=0", "train.steps=2"]
OWN = ["backbone=onnx", "backbone.file=perch.onnx", "backbone.sample_rate=8000"]
OWN += ["backbone.window_s=2"]


def call(label, seconds=3, rate=32_000, seed=0):
    beeps = np.arange(round(seconds * rate)) / rate % 0.5 < 0.3
    sound = tone(seconds, rate, PITCHES[label] * (1 + seed / 100)) * beeps
    return (sound + noise(seconds, rate, seed)).astype(np.float32)


def write_corpus(root):
    for label in PITCHES:
        for number in range(2):
            write_audio(root / label / f"{number}.wav", call(label, 2 + number, seed=number))
    (root / "species.csv").write_text("species,scientific_name\nrob,Erithacus rubecula\n")


def write_own_model(path, opset=18, one_at_a_time=False):
    """Perch's signature: a fixed window in, and an embedding among other outputs."""
    draft, time = Draft(), np.arange(80) / 8000
    filters = np.hanning(80) * np.sin(2 * np.pi * np.linspace(300, 3800, 24)[:, None] * time)
    samples = draft.add("Reshape", "inputs", [1 if one_at_a_time else -1, 1, 16_000])
    bands = draft.add("Abs", draft.add("Conv", samples, filters[:, None], strides=[37]))
    embedding = draft.add("Flatten", draft.add("GlobalAveragePool", bands))
    outputs = {"label": (draft.add("Neg", embedding), 24), "embedding": (embedding, 24)}
    model = onnx.load_from_string(draft.finished("batch", {"inputs": 16_000}, outputs))
    model.opset_import[0].CopyFrom(helper.make_opsetid("", opset))
    onnx.save(model, path)


def stand_in(patch, home):
    """The small models in place of the published ones, and few views of each clip."""
    small_birdnet.publish(patch)
    patch.setenv("BIRDND_HOME", str(home))
    patch.setattr(views, "VIEWS_PER_ROOT", 15)
    shared_embeddings.cache_clear()


@pytest.fixture(scope="module")
def on_birdnet(made_once):
    """A corpus, the installed models and a finished experiment. Tests only read them."""

    def fill(folder):
        write_corpus(folder / "data")
        with pytest.MonkeyPatch.context() as patch:
            stand_in(patch, folder / "home")
            patch.chdir(folder)
            install("birdnet", small_birdnet.write_birdnet(folder / "v2"))
            install("birdnet3", small_birdnet.write_birdnet3(folder / "v3"))
            assert main(["run", "backbone=birdnet", *SMALL, "gate.rule=soft"]) == 0

    return made_once("on_birdnet", fill)


@pytest.fixture(autouse=True)
def _ready(on_birdnet, monkeypatch):
    stand_in(monkeypatch, on_birdnet / "home")
    shutil.copytree(on_birdnet / "data", "data")
    write_own_model("perch.onnx")


@pytest.fixture
def heard(monkeypatch):
    """The windows that a backbone has had to hear."""
    keys, embedded = [], Embeddings._embedded

    def spy(self, makers):
        keys.extend(makers)
        return embedded(self, makers)

    monkeypatch.setattr(Embeddings, "_embedded", spy)
    return keys


def assert_tells_them_apart(model, seconds=3):
    for label in PITCHES:
        assert model.scores(call(label, seconds, seed=2), 32_000).iloc[0].idxmax() == label


def assert_export_agrees(
    birdnd,
    path,
):
    birdnd("export", f"model={path}", "export.path=m.onnx")
    about, model = json.loads(Path("m.json").read_text()), api.Model(path)
    rate, seconds = about["sample_rate"], about["window_samples"] / about["sample_rate"]
    windows = [call(label, seconds, rate, 2) for label in PITCHES]
    windows += [noise(seconds, rate).astype(np.float32), 0 * windows[0]]
    scores, calls = open_session("m.onnx").run(None, {"audio": np.stack(windows)})
    for window, own_scores, own_calls in zip(windows, scores, calls, strict=True):
        assert_allclose(own_scores, model.scores(window, rate).iloc[0], atol=2e-3)
        assert set(np.array(model.species)[own_calls]) == set(
            model.detections(window, rate).species
        )
    assert calls.any() and not calls[-1].any()
    return about


def follow_section(title, birdnd, keys, instead=None):
    """Run that part of the manual, with some words `instead` of its own. Returns what was said."""
    page = (REPOSITORY / "docs/backbones.md").read_text(encoding="utf-8")
    Path("page.md").write_text(page.split(f"# {title}\n")[1].split("\n#")[0], encoding="utf-8")

    def before(words):
        words[:] = [(instead or {}).get(word, word) for word in words]

    return "".join(said for _, said in follow(Path("page.md"), birdnd, keys, before))


def test_known_species_start_from_birdnet_and_training_again_hears_nothing(
    birdnd, on_birdnet, heard
):
    shutil.copytree(on_birdnet / "outputs/cache", "outputs/cache")
    said = follow_section("Training again", birdnd, [*SMALL[:3], "train.steps=2"])
    assert "knows 3 of your 4 species" in said and "recordings alone: frog." in said
    assert "Eurasian Blackbird" in said and "European Robin" in said and "non-commercial" in said
    run = current_classifier(OUT)
    shares = dict(zip(run.result.species, run.weights()["shares"], strict=True))
    assert shares.pop("frog") == 0 and all(0 < each < 1 for each in shares.values())
    assert not heard


def test_the_model_file_is_all_that_prediction_needs_and_it_loads_no_torch(birdnd, on_birdnet):
    write_audio("cards/a.wav", call("frog", 7, 44_100), 44_100)
    code = (
        "import sys; sys.modules['torch'] = None; from birdnd.cli import main; "
        "sys.exit(main(sys.argv[1:]))"
    )
    keys = [f"model={on_birdnet / MODEL}", "input=cards", "results=found", "device=cpu"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BIRDND_HOME", "nowhere")
        subprocess.run(
            [sys.executable, "-c", code, "predict", "predict.threshold=0", *keys], check=True
        )
        said = birdnd("info", keys[0]).out
    assert set(read_csv("found/detections.csv").start_s.astype(float)) == {0, 3, 6}
    assert "A classifier on its embeddings was trained on" in said
    assert "CC BY-NC-SA 4.0" in said and not Path("nowhere").exists()


def test_an_export_holds_birdnet_and_its_licence(birdnd, on_birdnet):
    about = assert_export_agrees(birdnd, on_birdnet / MODEL)
    assert about["licences"] == ["CC BY-NC-SA 4.0"] and about["window_samples"] == 144_000
    assert "backbone=birdnet" in birdnd("export", "model=birdnet", status=2).err


def test_a_submissions_row_is_its_best_piece_in_the_export_too(birdnd, on_birdnet):
    model, sound = on_birdnet / MODEL, np.concatenate([call("frog", 2.5), call("rob", 2.5)])
    write_audio("contest/test_soundscapes/a.wav", sound, subtype="FLOAT")
    Path("contest/sample_submission.csv").write_text("row_id,frog,rob\na_5,0,0\n")
    keys = f"model={model}", "gate.rule=none"
    birdnd("predict", "--submission", *keys, "data.root=contest", "submission.path=own.csv")
    row = pd.read_csv("own.csv", index_col=0).iloc[0]
    pieces = api.Model(model, gate="none").scores(sound, 32_000, overlap_s=2.5)[:5]
    assert_allclose(row, pieces[row.index].max(), atol=2e-3)
    birdnd("export", *keys, "predict.tuned_for=submission", "export.path=m.onnx")
    notebook = REPOSITORY / "scripts/kaggle_notebook.py"
    submit = runpy.run_path(str(notebook))["submit"]
    submit(Path("m.onnx"), Path("contest"), Path("notebook.csv"))
    assert_allclose(pd.read_csv("notebook.csv", index_col=0).iloc[0], row, atol=0.02)


def test_compare_scores_a_tests_rows_as_evaluate_does(on_birdnet):
    shutil.copytree(on_birdnet / OUT, OUT)
    # Each call fills only the end of its row, which a grid of three seconds gives to the next.
    labels = ["rob", "frog", "frog", "rob", "rob", "frog"]
    sound = [each for label in labels for each in (noise(4), call(label, 1))]
    write_audio("contest/test_soundscapes/a.wav", np.concatenate(sound))
    rows = pd.DataFrame({"row_id": [f"a_{5 + 5 * row}" for row in range(6)], "birds": labels})
    rows.to_csv("contest/solution.csv", index=False)
    rows.to_csv("contest/sample_submission.csv", index=False)
    experiment = api.Experiment("data.root=contest", "gate.rule=none")
    (compared,), evaluated = experiment.compare().itertuples(), experiment.evaluate()
    assert (compared.test_macro_auc, compared.test_cmap) == pytest.approx(
        (evaluated["macro_auc"], evaluated["cmap"]), abs=1e-3
    )


def test_compare_gives_a_second_opinion_only_the_candidates_too(on_birdnet, monkeypatch):
    shutil.copytree(on_birdnet / OUT, OUT)
    entries = []
    monkeypatch.setattr(Gate, "beside", read_model(MODEL).info.waveform)
    monkeypatch.setattr(compare, "add_test_figures", lambda each: entries.extend(each) or {})
    monkeypatch.setattr(compare, "plot_comparison", lambda *_: None)
    api.Experiment("gate.rule=soft").compare()
    ((_, tuned, _),) = entries[-1].rows
    assert tuned.decision.unheard is not None


def test_half_of_a_close_birds_validation_stays_plain_on_a_frozen_backbone(on_birdnet):
    settings = settings_for(f"out={on_birdnet / OUT}", "backbone=birdnet")
    dataset, _ = build_dataset(settings, list_sources(settings))
    activity = [np.full_like(each, 9) for each in dataset.audio.activity]
    rows = plan_rows(altered(dataset.fold_turns()[0], "audio", activity=activity), alone=False)
    assert rows.groupby("version").faint_db.max().tolist() == [0, 20]


def test_runs_are_named_by_their_frozen_backbone(on_birdnet):
    kinds = "classifier", "detector"
    configs = [finished_runs(on_birdnet / OUT, kind)[0].config for kind in kinds]
    on_cnn = configs[1].model_copy(update={"frozen": None, "parent": "classifier", "seed": 1})
    assert describe([*configs, on_cnn]) == ["birdnet ce", "oe birdnet ce", "oe shared ce"]


def test_an_own_model_trains_and_is_heard_only_once(birdnd, heard):
    smaller = {"backbone.sample_rate=32000": OWN[2], "backbone.window_s=5": OWN[3]}
    follow_section("A model of your own", birdnd, SMALL, smaller)
    model = api.Model(MODEL)
    assert_tells_them_apart(model)
    assert model.embeddings(call("rob"), 32_000).shape == (2, 24)
    assert len(heard) == len(set(heard)) > 100

    heard.clear()
    shared_embeddings.cache_clear()
    write_audio("cards/a.wav", call("frog", 2, seed=3) + call("rob", 2, seed=3) / 9)
    birdnd("predict", "input=cards", "predict.threshold=0")
    found = read_csv(OUT / "results/cards/detections.csv")
    verdicts = np.where(found.species == "frog", "right", "wrong")
    found.assign(verdict=verdicts, input=Path("cards").absolute()).to_csv("verdicts.csv")
    said = birdnd("review", "labels=verdicts.csv").out
    again = next(line for line in said.splitlines() if "birdnd run" in line)
    birdnd(*shlex.split(again)[1:])
    assert sum(current_classifier(OUT).result.training.clips) == 9 and 0 < len(heard) < 30


@pytest.mark.parametrize("method", ["arcface", "loudness"])
def test_other_nocall_methods_work_on_a_frozen_backbone(birdnd, method):
    keys = [*SMALL, "split.fold=0"]
    birdnd("train", "classifier", *OWN, *keys)
    birdnd("train", "detector", *keys, f"detector={method}")
    birdnd("tune", "gate.rule=soft")
    assert read_model(MODEL).info.detector == method
    gated, plain = (api.Model(MODEL, gate=rule) for rule in ("soft", "none"))
    kept = [
        (gated.scores(sound, 32_000) / plain.scores(sound, 32_000)).max(axis=None)
        for sound in (call("rob", 2), noise(2))
    ]
    assert kept[0] > kept[1]
    assert_export_agrees(birdnd, MODEL)


def test_detectors_beside_a_cnn_hear_only_candidate_calls(birdnd, monkeypatch):
    cnn = [*SMALL_MEL, "classifier.backbone=test_resnet", "classifier.backbone.pretrained=false"]
    keys = [*cnn, *SMALL, "split.fold=0", "train.precision=fp32", "gate.rule=soft"]
    newer = {"detector.backbone=birdnet": "detector.backbone=birdnet3"}
    said = follow_section("BirdNET as a second opinion", birdnd, keys, newer)
    assert "V3.0 preview knows 3" in said and "CC BY-NC-SA 4.0" in birdnd("info").out
    assert "binds the whole file" in birdnd("tune", "gate.rule=soft").out
    on_one_scale, search = {}, threshold_search.search

    def noting(rows, rule, objective):
        on_one_scale[rule] = rows.on_one_scale
        return search(rows, rule, objective)

    with patch.object(threshold_search, "search", noting):
        birdnd("tune", "gate.rule=soft")
    assert on_one_scale == {"none": False, "routed": True, "soft": True}
    write_audio("marked/a.wav", call("rob", 5, seed=5))
    Path("marked/a.txt").write_text("0\t5\trob\n")
    birdnd("evaluate", "input=marked", "data.complete=true", "predict.threshold=0")
    assert "Group frog" in "".join(p.read_text("utf-8") for p in OUT.glob("results/marked/*.html"))
    assert_export_agrees(birdnd, MODEL)
    assert "Use gate.rule=routed" in birdnd("export", "gate.rule=all", status=2).err

    excerpts, embed = [], Engine._embed_beside
    monkeypatch.setattr(Engine, "_embed_beside", lambda *a: excerpts.append(a[1]) or embed(*a))
    sound = np.concatenate([np.zeros(160_000), call("rob", 5), np.zeros(160_000)])
    assert set(api.Model(MODEL).detections(sound, 32_000, threshold=1e-9).start_s) == {5}
    assert len(excerpts) == 1
    api.Model(MODEL).detections(sound, 32_000, threshold=1)
    assert len(excerpts) == 1


@pytest.mark.parametrize("opset", [13, 20])
def test_a_model_of_another_opset_exports_unless_it_takes_one_window(birdnd, opset):
    write_own_model("perch.onnx", opset, one_at_a_time=opset == 13)
    birdnd("train", "classifier", *OWN, *BRIEF)
    if opset == 13:
        assert "any number of windows" in birdnd("export", status=2).err
    else:
        birdnd("tune")
        assert_export_agrees(birdnd, MODEL)


def test_call_types_divide_the_share_of_their_species(birdnd):
    Path("data/species.csv").write_text("label,common_name\nrob,Great Tit\nfrog,Engine\n")
    birdnd("train", "classifier", "backbone=birdnet3", *BRIEF)
    run = current_classifier(OUT)
    shares = dict(zip(run.result.species, run.weights()["shares"], strict=True))
    assert 0 < shares["rob"] < 0.5 and 0 < shares["Great Tit"] < 0.5 < shares["frog"]


def test_a_corrected_table_of_species_trains_anew(birdnd):
    for label in ("frog", "rob"):
        Path("data/species.csv").write_text(f"label,scientific_name\n{label},Erithacus rubecula\n")
        birdnd("train", "classifier", "backbone=birdnet", *BRIEF)
    run = current_classifier(OUT)
    shares = dict(zip(run.result.species, run.weights()["shares"], strict=True))
    assert shares["frog"] == 0 < shares["rob"]


@pytest.mark.parametrize("keys", [[], ["backbone=resnet18"], ["mel.max_hz=16000"], OWN])
def test_run_suggests_birdnet_to_those_who_have_chosen_nothing(birdnd, monkeypatch, keys):
    def stop(*_):
        raise InputError("No need to train.")

    monkeypatch.setattr(MelEncoder, "network", lambda *_: None)
    monkeypatch.setattr("birdnd.experiment.run.classifier_plan", stop)
    said = birdnd("run", *keys, status=2)
    assert "No need" in said.err and ("backbone=birdnet is likely" in said.out) == (not keys)


def test_audit_finds_a_wrong_label(birdnd):
    for label in PITCHES:
        write_audio(f"data/{label}/2.wav", call(label, 1, seed=2))
        write_audio(f"data/{label}/3.wav", call(label, 1.5, seed=3))
    write_audio("data/frog/wrong.wav", call("rob", 2.5, seed=4))
    hint = birdnd("prepare", *OWN, *SMALL).out.splitlines()[-1]
    birdnd("audit", *shlex.split(hint)[2:], *SMALL)
    assert len(list(Path("outputs/cache/embeddings").iterdir())) == 1
    worst = read_csv(OUT / "audit.csv").iloc[0]
    assert (worst.file, worst.suggested) == ("frog/wrong.wav", "rob")


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        (["backbone=onnx"], "backbone.file= and backbone.sample_rate= and backbone.window_s="),
        ([*OWN[:3], "backbone.window_s=5"], "Check backbone.sample_rate and backbone.window_s"),
        ([*OWN, "backbone.output=logits"], "label, embedding"),
        ([OWN[0], "backbone.file=data/species.csv", *OWN[2:]], "is not an ONNX model"),
        ([OWN[0], "backbone.file=absent.onnx", *OWN[2:]], "absent.onnx does not exist"),
        (["backbone=birdnet", "backbone.window_s=5"], "does not go with backbone=birdnet"),
        (["backbone=birdnet", "backbone.pretrained=false"], "Drop backbone.pretrained="),
        (["backbone=BirdNET"], "Write backbone=birdnet"),
        (["backbone=birdnet", "mel.bands=64"], "front end of its own"),
        (["backbone=birdnet", "teacher.file=perch.onnx"], "Drop teacher.file="),
        (["backbone=birdnet", "detector.backbone=resnet18"], "Drop detector.backbone="),
    ],
)
def test_keys_that_cannot_work_are_refused_before_any_audio_is_read(birdnd, keys, words):
    assert words in birdnd("run", *keys, status=2).err
    assert not Path("outputs/cache").exists()
