"""Kill `prepare`, `train` and `predict` at random moments, and compare with an unbroken run.

python scripts/kills.py --kills 20
"""

import argparse
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from birdnd.corpus.synthetic import write_synthetic_corpus
from birdnd.storage import file_digest

SMALL = ["backbone=test_resnet", "backbone.pretrained=false", "mel.bands=32", "device=cpu"]


@dataclass(frozen=True)
class Trial:
    """`sign` appears once the imports are over. `outputs` must come out the same, byte for byte."""

    arguments: Callable[[Path], list[str]]
    sign: str
    outputs: tuple[str, ...]


def start(arguments: list[str]) -> subprocess.Popen[bytes]:
    return subprocess.Popen([sys.executable, "-m", "birdnd", *arguments], stdout=subprocess.DEVNULL)


def start_work(trial: Trial, folder: Path) -> subprocess.Popen[bytes]:
    process = start(trial.arguments(folder))
    while process.poll() is None and not any(folder.glob(trial.sign)):
        time.sleep(0.01)
    return process


def finish(process: subprocess.Popen[bytes]) -> None:
    if process.wait():
        raise SystemExit(f"{process.args!r} ended with status {process.returncode}")


def outcome(trial: Trial, folder: Path) -> dict[Path, str]:
    files = (path for pattern in trial.outputs for path in folder.glob(pattern) if path.is_file())
    return {path.relative_to(folder): file_digest(path) for path in files}


def survives(name: str, trial: Trial, work: Path, kills: int, rng: random.Random) -> bool:
    """Each kill falls in a fresh run, which the same command then has to finish."""
    process = start_work(trial, work / name)
    began = time.monotonic()
    finish(process)
    duration = time.monotonic() - began
    expected = outcome(trial, work / name)
    killed = same = 0
    while killed < kills:
        folder = work / "killed"
        process = start_work(trial, folder)
        time.sleep(rng.uniform(0, duration))
        process.kill()
        if process.wait():
            killed += 1
            finish(start(trial.arguments(folder)))
            same += outcome(trial, folder) == expected
        shutil.rmtree(folder)
    print(
        f"{name}: {same} of {kills} killed runs ended with the same {len(expected)} files",
        flush=True,
    )
    return bool(expected) and same == kills


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--copies", type=int, default=25, help="of the test audio, to predict")
    parser.add_argument("--recordings", type=int, default=20, help="of each species, to train on")
    parser.add_argument("keys", nargs="*", help="key=value, for the training")
    options = parser.parse_args()
    rng = random.Random(options.seed)
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        corpus = work / "corpus"
        write_synthetic_corpus(corpus, options.recordings)
        for number in range(options.copies):
            shutil.copytree(corpus / "test_audio", work / "cards" / f"site{number}")
        # An empty cache, so that kills fall in the decoding of `prepare` as well.
        # All of a run but its timing.json.
        train = Trial(
            lambda out: [
                *("train", "classifier", *SMALL, "train.steps=50", "train.checkpoint_s=0.1"),
                *(f"data.root={corpus}", f"out={out}", f"cache={out}/cache", *options.keys),
            ],
            "cache",
            ("*.csv", "current.json", "runs/*/[!t]*", "kept/**/*"),
        )
        predict = Trial(
            lambda results: [
                *("predict", f"input={work / 'cards'}", f"results={results}", "device=cpu"),
                *(f"model={work / 'train/model.safetensors'}", "predict.threshold=0.3"),
                "predict.formats=raven,parquet",
            ],
            "scores.sqlite",
            ("*.csv", "*.txt", "*.parquet", "raven/**/*", "kept/**/*"),
        )
        trained = survives("train", train, work, options.kills, rng)
        finish(start(["tune", f"out={work / 'train'}"]))
        return 0 if survives("predict", predict, work, options.kills, rng) and trained else 1


if __name__ == "__main__":
    sys.exit(main())
