"""Write a tiny experiment, results folder and review with a released birdnd, as test data.

    python tests/released/write.py RELEASED_CHECKOUT tests/released/format1.tar.xz

Each format is written once, and its archive is never changed afterwards.
"""

import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import soundfile
import soxr

from birdnd.corpus.synthetic import SAMPLE_RATE, TARGETS, scene

RATE = 8000
SPECIES = ("hooter", "piper", "riser")
MEL = ["mel.sample_rate=8000", "mel.max_hz=3900", "mel.fft_size=640", "mel.hop_size=625"]
MEL += ["mel.bands=32", "mel.window_frames=64"]
RECIPE = ["backbone=test_efficientnet", "backbone.pretrained=false", "train.precision=fp32"]
RECIPE += ["train.batch_size=16", "train.lr=0.005", "train.steps=400", "detector.train.steps=30"]
RECIPE += ["augment.denoise=0", "augment.other_background=0"]
SPLIT = ["split.folds=2", "split.groups=2"]
# Whole seconds, which every file system and archive keeps.
WRITTEN_AT = 1_700_000_000


def record(name, birds, rng):
    sound = np.concatenate(
        [scene([TARGETS[bird]] * 2 if bird else [], 5, 8, rng) for bird in birds]
    )
    sound = soxr.resample(0.5 * sound / np.abs(sound).max(), SAMPLE_RATE, RATE)
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(name, sound, RATE, compression_level=1)
    os.utime(name, (WRITTEN_AT, WRITTEN_AT))


def write(checkout):
    def birdnd(*words):
        environment = os.environ | {"PYTHONPATH": str(checkout), "OMP_NUM_THREADS": "1"}
        subprocess.run([sys.executable, "-m", "birdnd", *words], env=environment, check=True)

    rng = np.random.default_rng(0)
    for bird in SPECIES:
        for number in range(4):
            record(f"data/train_audio/{bird}/{number}.ogg", [bird], rng)
    record("data/test_audio/a.ogg", ["riser", None, "hooter"], rng)
    Path("data/solution.csv").write_text("row_id,birds\na_5,riser\na_10,nocall\na_15,hooter\n")
    record("cards/north/20240501_053000.ogg", ["riser", "riser", None, "riser", "hooter"], rng)
    record("cards/south/20240502_060000.ogg", [None, "piper", "riser"], rng)

    birdnd("run", *MEL, *RECIPE, *SPLIT, "report.clips=0")
    birdnd("audit", *RECIPE, "report.clips=0")
    birdnd("compare")
    found = ("input=cards", "results=found", "report.clips=0")
    birdnd("predict", *found, "predict.formats=raven,parquet")
    birdnd("predict", *found, "results=soft", "gate.rule=soft", "predict.formats=parquet")
    verdicts = pd.read_csv("found/detections.csv").query("species == 'riser'")
    verdicts = verdicts.sort_values("score", ascending=False)
    verdicts["verdict"] = "right"
    verdicts.loc[verdicts.index[-1], "verdict"] = "wrong"
    verdicts.to_csv("verdicts.csv", index=False)
    birdnd("review", "labels=verdicts.csv", "input=cards")


def main():
    checkout, archive = (Path(each).absolute() for each in sys.argv[1:])
    folder = Path(tempfile.gettempdir(), "survey")
    folder.mkdir()
    os.chdir(folder)
    write(checkout)
    with tarfile.open(archive, "w:xz") as packed:
        for name in ("data", "cards", "found", "soft", "verdicts.csv", "outputs/default"):
            packed.add(name)


if __name__ == "__main__":
    main()
