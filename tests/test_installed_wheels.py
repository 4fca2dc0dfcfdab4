"""Real installs, outside the checkout. They need the network: see `make test-installs`."""

import json
import os
import site
import subprocess
import sys
import urllib.request
import venv
from functools import partial
from pathlib import Path

import pytest

from birdnd.installation import LEFT_OUT
from tests import small_birdnet, tone_birdnet
from tests.support import SMALL_MEL, read_csv, songs, write_audio
from tests.visiting import NIGHTJAR, plant, planted_at

pytestmark = pytest.mark.installs
REPOSITORY = Path(__file__).parents[1]


def run(*command, status=0, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == status, done.stderr
    return done


def installed(project, folder, borrowed=()):
    """The programs of a new environment with that project's wheel."""
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", f"--wheel-dir={folder}", project)
    venv.create(folder / "venv", with_pip=True)
    (packages,) = folder.glob("venv/lib/*/site-packages")
    (packages / "borrowed.pth").write_text("\n".join(borrowed))
    run(
        folder / "venv/bin/pip",
        "install",
        *["--ignore-installed", "--no-deps"] * bool(borrowed),
        *folder.glob("*.whl"),
    )
    return folder / "venv/bin"


@pytest.fixture(scope="module")
def light_programs(tmp_path_factory):
    return installed(REPOSITORY / "light", tmp_path_factory.mktemp("light"))


@pytest.fixture
def light(light_programs):
    return partial(run, light_programs / "birdnd")


def test_the_full_install_trains(tmp_path):
    # This environment lends its libraries, since they are gigabytes.
    programs = installed(REPOSITORY, tmp_path, site.getsitepackages())
    where = run(programs / "python", "-c", "import birdnd; print(birdnd.__file__)").stdout
    assert where.startswith(str(tmp_path))
    assert "torch" in run(programs / "pip", "show", "birdnd").stdout
    keys = ["train.steps=3", "detector.train.steps=2", *SMALL_MEL, "backbone=test_resnet"]
    run(programs / "birdnd", "demo", *keys)
    assert json.loads(Path("outputs/demo/metrics.json").read_text())["rows"] == 67


def test_the_light_install_lacks_what_it_leaves_out(light_programs):
    listed = json.loads(run(light_programs / "pip", "list", "--format=json").stdout)
    assert {each["name"].lower() for each in listed} & set(LEFT_OUT.values()) == {"pip"}


def test_the_light_install_predicts_evaluates_and_reviews_as_the_full_one(light, predict, model):
    write_audio("cards/a.wav", songs("riser", None, "riser"))
    expected, _ = predict()
    light("predict", "input=cards", f"model={model}", "results=light")
    assert len(expected) and read_csv("light/detections.csv").equals(expected)
    expected.assign(verdict="right", input=Path("cards").absolute()).to_csv("verdicts.csv")
    light("review", "labels=verdicts.csv", f"model={model}")
    assert len(read_csv("outputs/default/review/windows.csv")) == len(expected)
    Path("cards/a.txt").write_text("0\t5\triser\n")
    light("evaluate", "input=cards", f"model={model}", "data.complete=true")
    assert json.loads(Path("outputs/default/results/cards/metrics.json").read_text())["recall"] == 1
    assert "riser" in light("info", f"model={model}").stdout


def test_the_light_install_searches_and_serves_with_birdnet(light, light_programs):
    tone_birdnet.install()
    plant()
    light("search", "input=cards", "like=nightjar.wav", "model=birdnet", "results=found")
    best = read_csv("found/matches.csv").iloc[0]
    assert planted_at(best.file, best.start_s) == NIGHTJAR
    command = [light_programs / "birdnd", "serve", "input=cards", "model=birdnet", "results=found"]
    environment = os.environ | {"PYTHONUNBUFFERED": "1"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as server:
        try:
            words = (word for line in server.stdout for word in line.split())
            address = next(word for word in words if word.startswith("http://127.0.0.1"))
            browser = urllib.request.build_opener(urllib.request.HTTPCookieProcessor)
            assert tone_birdnet.TIT in browser.open(address).read().decode()
        finally:
            server.terminate()


def test_the_light_install_runs_a_model_trained_on_birdnet(light, birdnd, data, monkeypatch):
    small_birdnet.publish(monkeypatch)
    birdnd("download", "birdnet", f"input={small_birdnet.write_birdnet(Path('published'))}")
    birdnd("run", "backbone=birdnet", "train.steps=4", "split.fold=0")
    light("predict", "--submission", "submission.path=light.csv")
    assert read_csv("light.csv").equals(read_csv("outputs/default/submission.csv"))


@pytest.mark.parametrize(
    "command", ["run", "demo", "train classifier", "audit", "export", "bundle"]
)
def test_the_light_install_says_how_to_get_the_rest(light, data, command):
    said = light(*command.split(), status=2).stderr
    assert said.endswith('pip install "birdnd[train]"\n') and "Traceback" not in said
    assert not Path("outputs/cache").exists()


def test_that_command_would_bring_torch(light_programs):
    lent = {
        "PYTHONPATH": os.pathsep.join(
            [*map(str, light_programs.parent.glob("lib/*/site-packages")), *site.getsitepackages()]
        )
    }
    said = run(
        light_programs / "pip", "install", "--dry-run", "birdnd[train]", env=os.environ | lent
    )
    assert "already satisfied: torch" in said.stdout


def test_a_bundle_submits_without_a_network_or_a_python(birdnd, data, model, tmp_path):
    birdnd("bundle", "out=for kaggle")
    submit = ["predict", "--submission", f"model={model}", "submission.format=scores"]
    birdnd(*submit, "submission.path=here.csv")
    notebook = {"HOME": str(tmp_path / "notebook"), "PATH": "/usr/bin:/bin", "PYTHONPATH": "data"}
    # A notebook's own packages must not be taken for the bundle's.
    Path("data/numpy.py").write_text("raise SystemExit(9)")
    for name in ("first.csv", "again.csv"):
        offline = ["unshare", "--map-root-user", "--net", "sh", "for kaggle/birdnd.run"]
        run(*offline, *submit, f"submission.path={name}", env=notebook)
        assert read_csv(name).equals(read_csv("here.csv"))
