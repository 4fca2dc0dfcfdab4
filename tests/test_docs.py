import json
import re
import runpy
import shutil
from pathlib import Path

import pytest

from birdnd.config.resolving import default_keys
from birdnd.experiment.experiment import Experiment
from birdnd.values import flattened
from tests.support import QUICK, read_csv, runs_in, songs, write_audio

REPOSITORY = Path(__file__).parents[1]
PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").glob("*.md"))]
TEXT = "\n".join(page.read_text(encoding="utf-8") for page in PAGES)
COMMAND = re.compile(r"^    birdnd ([^#\n]*)", re.MULTILINE)
# The folders that the manual's examples name, all of which the test corpus stands in for.
CORPORA = ("my_birds", "provence", "COMPETITION")


def test_every_key_is_documented():
    keys = [key for key in default_keys() if not key.endswith((".name", "_target_"))]
    assert [key for key in keys if not re.search(rf"`{re.escape(key)}[`=]", TEXT)] == []


def test_links_lead_somewhere():
    for page in PAGES:
        for file, anchor in re.findall(
            r"\]\(([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")
        ):
            target = page.parent / file if file else page
            assert target.is_file(), (page.name, file)
            if anchor:
                headings = re.findall(
                    r"^#+ (.*)", target.read_text(encoding="utf-8").lower(), re.MULTILINE
                )
                assert anchor in [each.replace(" ", "-") for each in headings], (page.name, anchor)


@pytest.fixture
def examples(data, experiment, model):
    """All that the examples take for granted."""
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


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if COMMAND.search(page.read_text(encoding="utf-8"))],
    ids=lambda page: page.name,
)
def test_the_commands_of_each_page_run(birdnd, examples, page):
    """On a tiny network. What a launcher would hand out runs here, in this process."""
    for line in COMMAND.findall(page.read_text(encoding="utf-8")):
        words = [word for word in line.split() if not word.startswith("hydra")]
        if words[0] == "review":
            found = read_csv("outputs/default/results/cards/detections.csv")
            found.assign(verdict="right", input=Path("cards").absolute()).to_csv("verdicts.csv")
        shorter = [word.replace("0,1,2", "0,1").replace("A,B,C", "A") for word in words]
        keys = dict(word.split("=") for word in shorter if "=" in word)
        said = birdnd(*shorter, *(each for each in QUICK if each.partition("=")[0] not in keys)).out
        check_results(shorter, keys, said)


def check_results(words, keys, said):
    """That a command wrote what the manual says, by the keys that it names."""
    out = Path("outputs/default")
    if "--submission" in words:
        rows = read_csv(keys.get("submission.path", out / "submission.csv")).row_id
        assert list(rows) == list(read_csv("data/test.csv").row_id)
    elif "predict.job" in keys:
        assert (out / "results/cards/.jobs" / keys["predict.job"]).is_dir()
    elif words[0] == "predict":
        results = Path(keys.get("results", out / "results/cards"))
        assert list(read_csv(results / "files.csv").status) == ["ok"]
        # A page that trains first has a model of four steps, which finds nothing.
        if len(runs_in(out, "classifier")) == 1:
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
            dict(flattened(json.loads(path.read_text()))) for path in out.rglob("config.json")
        ]
        for key in keys.keys() & {"seed", "loss.q", "loss.beta"}:
            assert set(keys[key].split(",")) <= {str(each.get(key)) for each in configs}
        assert re.search(r"Training |already trained", said)
    elif words[0] == "review":
        assert len(read_csv(out / "review/windows.csv")) == 2
    else:
        written = {"prepare": "species.csv", "export": "export/model.onnx"}
        assert (
            Path(keys.get("export.path", out / written.get(words[0], f"{words[0]}.csv")))
            .stat()
            .st_size
        )


def test_the_python_example_runs(examples):
    (code,) = re.findall(r"```python\n(.*?)```", TEXT, re.DOTALL)
    names = {"samples": songs("riser")}
    exec(code, names)
    assert len(names["scores"]) == 5 and len(names["embeddings"]) == 1


@pytest.mark.parametrize("name", ["gates", "losses"])
def test_a_study_pins_all_that_shapes_its_runs(name):
    commands = runpy.run_path(str(REPOSITORY / "scripts/study.py"))["commands"](
        name, Path(), [], []
    )
    free = {"backbone.file", "train.precision", "train.compile", "train.checkpoint_s"}
    groups = ("split.", "mel.", "backbone.", "train.", "augment.", "tune.")
    shaping = {key for key in default_keys() if key.startswith(groups)}
    for words in commands:
        (job, *_) = Experiment(*(word for word in words if "=" in word or word == "-m")).jobs
        assert shaping - job.given == free
