import gc
import os
import shutil
import subprocess
import sys
from functools import partial
from typing import NamedTuple

import pytest
from filelock import FileLock
from hypothesis import HealthCheck, settings

from birdnd.cli import main
from birdnd.corpus.synthetic import write_synthetic_corpus
from birdnd.serving.server import Server
from tests.support import TINY, read_csv, rewrite_decisions

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=40,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_collection_finish():
    # Or every full collection would walk all of torch's objects again.
    gc.freeze()


def pytest_unconfigure():
    # Or Triton would list what is frozen as leaks.
    gc.unfreeze()


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # No test cuts the power, so none needs to wait for the disk.
    monkeypatch.setattr(os, "fsync", lambda _: None)
    monkeypatch.setenv("BIRDND_HOME", str(tmp_path / "installed"))


@pytest.fixture
def birdnd(capsys):
    """Run a command line, and check its exit status."""

    def call(*arguments, status=0):
        capsys.readouterr()
        outcome = Outcome(main([str(each) for each in arguments]), *capsys.readouterr())
        assert outcome.status == status, outcome.err
        return outcome

    return call


@pytest.fixture
def predict(birdnd, model):
    """Predict the folder `cards` into `found`, and return its detections and files."""

    def call(*keys, status=0):
        call.said = birdnd(
            "predict", "input=cards", "results=found", f"model={model}", *keys, status=status
        )
        return read_csv("found/detections.csv"), read_csv("found/files.csv").set_index("file")

    return call


@pytest.fixture
def serve(birdnd, monkeypatch):
    """Run `serve`, with `visit(server)` in place of waiting for requests."""

    def call(visit, *keys, status=0):
        monkeypatch.setattr(Server, "run", visit)
        return birdnd("serve", *keys, status=status)

    return call


@pytest.fixture
def spawn():
    """Start a command line in a process of its own."""

    def start(*arguments, **options):
        command = [sys.executable, "-m", "birdnd", *map(str, arguments)]
        return subprocess.Popen(command, env=os.environ | {"OMP_NUM_THREADS": "1"}, **options)

    return start


@pytest.fixture(scope="session")
def made_once(tmp_path_factory):
    """A folder that the first of the test processes fills for them all."""
    base = tmp_path_factory.getbasetemp()
    base = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base

    def folder(name, fill):
        with FileLock(base / f"{name}.lock"):
            if not (base / f"{name}.done").exists():
                fill(base / name)
                (base / f"{name}.done").touch()
        return base / name

    return folder


@pytest.fixture(scope="session")
def corpus(made_once):
    return made_once("corpus", partial(write_synthetic_corpus, recordings_each=10, test_files=6))


@pytest.fixture
def data(corpus, tmp_path):
    """A copy of the corpus at the default `data.root`, free to change."""
    return shutil.copytree(corpus, tmp_path / "data")


@pytest.fixture(scope="session")
def trained(corpus, made_once):
    """A finished experiment. Tests only read it."""

    def train(folder):
        keys = [
            f"data.root={corpus}",
            f"data.noise={corpus / 'noise'}",
            f"cache={folder / 'cache'}",
        ]
        keys += ["train.steps=300", "train.lr=0.005", "detector.train.steps=40"]
        keys += ["augment.denoise=0", "augment.other_background=0"]
        assert main(["run", *TINY, *keys, f"out={folder / 'out'}"]) == 0

    return made_once("trained", train) / "out"


@pytest.fixture
def experiment(trained, tmp_path):
    """A copy of the finished experiment at the default `out`."""
    return shutil.copytree(trained, tmp_path / "outputs" / "default")


@pytest.fixture(scope="session")
def model(trained, tmp_path_factory):
    """With set thresholds: those tuned on a dozen clips differ from processor to processor."""
    path = tmp_path_factory.mktemp("model") / "model.safetensors"
    rewrite_decisions(trained / "model.safetensors", path, thresholds=(1.2,) * 6)
    return path


@pytest.fixture(autouse=True)
def _forget_own_modules(tmp_path, monkeypatch):
    """Those that a test has written, and the folders that they were found in."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    if any(each.startswith(str(tmp_path)) for each in sys.path):
        for path in tmp_path.rglob("*.py"):
            if path.stem not in sys.stdlib_module_names:
                sys.modules.pop(path.stem, None)
