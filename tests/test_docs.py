import json
import re
import runpy
import shutil
from pathlib import Path
from unittest.mock import patch

import pytest

from birdnd.config.resolving import default_keys
from birdnd.experiment.experiment import Experiment
from birdnd.serving.server import Server
from birdnd.values import flattened
from tests import small_birdnet, tone_birdnet
from tests.support import QUICK, read_csv, runs_in, songs, write_audio

REPOSITORY = Path(__file__).parents[1]
PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").glob("*.md"))]
TEXT = "\n".join(page.read_text(encoding="utf-8") for page in PAGES)
STEP = re.compile(
    r"(?:as `(\S+)`:\n\n)?^```(\w+)\n(.*?)^```|^    birdnd ([^#\n]*)", re.MULTILINE | re.DOTALL
)
WALKTHROUGHS = ("ecologists.md", "kaggle.md", "researchers.md", "birdnet.md", "backbones.md")
# The folders that the manual's examples name, all of which the test corpus stands in for.
CORPORA = ("my_birds", "provence", "COMPETITION")


def test_every_key_is_documented():
    keys = [key for key in default_keys() if not key.endswith((".name", "_target_"))]
    assert [key for key in keys if not re.search(rf"`{re.escape(key)}[`=]", TEXT)] == []


def test_links_lead_somewhere():
    for page in PAGES:
        for file, anchor in re.findall(
            r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")
        ):
            target = page.parent / file if file else page
            assert target.is_file(), (page.name, file)
            if anchor:
                headings = re.findall(
                    r"^#+ (.*)", target.read_text(encoding="utf-8").lower(), re.MULTILINE
                )
                anchors = [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]
                assert anchor in anchors, (page.name, anchor)


@pytest.fixture
def examples(data, experiment, model, monkeypatch):
    """All that the examples take for granted."""
    small_birdnet.publish(monkeypatch)
    tone_birdnet.install()
    for name in CORPORA:
        Path(name).symlink_to(data)
    Path("noise").symlink_to(data / "noise")
    for path in ("birds.safetensors", experiment / "model.safetensors"):
        shutil.copy(model, path)
    for number in range(2):
        write_audio(f"other_sounds/{number}.wav", songs(None, seed=number))
    for folder in ("cards", "annotated"):
        write_audio(f"{folder}/a.wav", songs("riser", None, "riser"))
    for folder in ("annotated", "tables"):
        Path(folder).mkdir(exist_ok=True)
        Path(folder, "a.txt").write_text("0\t5\triser\n")
    write_audio("wren.wav", songs("riser"))
    Path("sites.csv").write_text("path,site\n*,Fen\n")


def follow(page, birdnd, keys, before=lambda words: None, visit=lambda server: None):
    """Save the page's files and run its commands and code, with `keys` for a tiny network.

    Yields the words of each command with what it said, and the names that each piece of code set.
    What a launcher would hand out runs here, in this process.
    """
    for name, language, block, line in STEP.findall(page.read_text(encoding="utf-8")):
        if name:
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(block)
        elif language == "python":
            names = {"samples": songs("riser")}
            exec(block.replace("birdnd.Experiment(", f"birdnd.Experiment(*{keys}, "), names)
            yield [], names
        elif line:
            words = [word for word in line.split() if not word.startswith("hydra")]
            before(words)
            given = {word.partition("=")[0] for word in words}
            with patch.object(Server, "run", visit):
                said = birdnd(
                    *words, *(each for each in keys if each.partition("=")[0] not in given)
                )
            yield words, said.out


@pytest.mark.parametrize(
    "page",
    [
        page
        for page in PAGES
        if page.name not in WALKTHROUGHS and STEP.search(page.read_text(encoding="utf-8"))
    ],
    ids=lambda page: page.name,
)
def test_the_examples_of_each_reference_page_run(birdnd, examples, page):
    def before(words):
        if words[0] == "review":
            found = read_csv("outputs/default/results/cards/detections.csv")
            found.assign(verdict="right", input=Path("cards").absolute()).to_csv("verdicts.csv")
        words[:] = [word.replace("0,1,2", "0,1").replace("A,B,C", "A") for word in words]

    for words, said in follow(page, birdnd, QUICK, before):
        if words:
            check_results(words, dict(word.split("=") for word in words if "=" in word), said)
        elif "birds" in said:
            assert "scientific_name" in said["birds"]
        elif "scores" in said:
            assert len(said["scores"]) == 5 and len(said["embeddings"]) == 1
        else:
            assert said["figures"]["rows"] == 31 and (said["results"] / "files.csv").is_file()


def check_results(words, keys, said):
    """That a command wrote what the manual says, by the keys that it names."""
    out = Path("outputs/default")
    if "--submission" in words:
        rows = read_csv(keys.get("submission.path", out / "submission.csv")).row_id
        assert list(rows) == list(read_csv("data/test.csv").row_id)
    elif "predict.job" in keys:
        assert (out / "results/cards/.jobs" / keys["predict.job"]).is_dir()
    elif words[0] == "serve":
        assert "Open http://127.0.0.1" in said and "2 detections" in said
    elif words[0] == "search":
        assert len(read_csv(out / "results/cards/matches.csv")) == 5
    elif keys.get("predict.formats") == "history":
        listed = read_csv(out / "results/cards/species_by_site.csv")
        assert listed[["site", "species"]].values.tolist() == [["Fen", "riser"]]
    elif words[0] == "predict":
        results = Path(keys.get("results", out / "results/cards"))
        assert list(read_csv(results / "files.csv").status) == ["ok"]
        if keys.get("model") == "birdnet":
            assert json.loads((results / "settings.json").read_text())["model"] == "birdnet"
        # A page that trains first has a model of four steps, which finds nothing.
        elif len(runs_in(out, "classifier")) == 1:
            assert list(read_csv(results / "detections.csv").species) == ["riser", "riser"]
        found = (read_csv(results / "detections.csv").species == "riser").sum()
        for kind in filter(None, keys.get("predict.formats", "").split(",")):
            assert next((results / kind).iterdir()).read_text().count("\triser") == found
    elif words[0] == "evaluate":
        metrics = json.loads((out / "results" / keys["input"] / "metrics.json").read_text())
        assert metrics["recall"] == 1 and (metrics["precision"] is None) != (
            "data.complete" in keys
        )
    elif words[0] in ("train", "run"):
        configs = [
            dict(flattened(json.loads(path.read_text())))
            for path in out.parent.rglob("config.json")
        ]
        for key in keys.keys() & {"seed", "loss.q", "loss.beta"}:
            assert set(keys[key].split(",")) <= {str(each.get(key)) for each in configs}
        assert re.search(r"Training |already trained", said)
    elif words[0] == "review":
        assert len(read_csv(out / "review/windows.csv")) == 2
    else:
        written = {
            "prepare": "species.csv",
            "tune": "model.safetensors",
            "export": "export/model.onnx",
            "ensemble": "../ensemble/model.safetensors",
        }
        assert (
            Path(keys.get("export.path", out / written.get(words[0], f"{words[0]}.csv")))
            .stat()
            .st_size
        )


@pytest.mark.parametrize("name", ["gates", "losses", "close_gates", "close_losses"])
def test_a_study_pins_all_that_shapes_its_runs(name):
    commands = runpy.run_path(str(REPOSITORY / "scripts/study.py"))["commands"](
        name, Path(), [], []
    )
    free = {"backbone.file", "train.precision", "train.compile", "train.checkpoint_s"}
    # Only backbone=onnx has these.
    free |= {"backbone.output", "backbone.sample_rate", "backbone.window_s"}
    groups = ("split.", "mel.", "backbone.", "train.", "augment.", "tune.")
    shaping = {key for key in default_keys() if key.startswith(groups)}
    for words in commands:
        (job, *_) = Experiment(*(word for word in words if "=" in word or word == "-m")).jobs
        assert shaping - job.given == free
