"""Measure how time and memory grow with the recordings to predict, and with the corpus (Linux).

python scripts/scaling.py predict outputs/default/model.safetensors
python scripts/scaling.py corpus
python scripts/scaling.py species
python scripts/scaling.py compare CORPUS
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import soundfile

# Name, number of files, seconds in each, and sample rate.
CASES = (
    ("3 minutes at 96 kHz", 1, 180, 96_000),
    ("3 hours at 96 kHz", 1, 10_800, 96_000),
    ("2,000 files of 2 s", 2_000, 2, 16_000),
    ("20,000 files of 2 s", 20_000, 2, 16_000),
)
# As in the Cornell competition, but each recording is 2 s long.
SPECIES, RECORDINGS, TEST_MINUTES = 264, 21_000, 600
STEPS = 100
MANY_SPECIES, RUNS = 3000, 19
TINY = (
    "mel.bands=32 mel.fft_size=2560 mel.hop_size=2500 mel.window_frames=64 "
    "backbone=test_resnet backbone.pretrained=false train.steps=2"
)


def write_noise(folder: Path, files: int, seconds: int, rate: int) -> None:
    rng = np.random.default_rng(0)
    for number in range(files):
        path = folder / f"card{number // 1000}" / f"{number}.wav"
        path.parent.mkdir(parents=True, exist_ok=True)
        with soundfile.SoundFile(path, "w", rate, 1) as file:
            for _ in range(seconds):
                file.write(rng.integers(-3000, 3000, rate, np.int16))


def measure(arguments: list[str]) -> tuple[float, float]:
    """Seconds and peak resident MiB of one whole process."""
    began = time.monotonic()
    command = [sys.executable, "-m", "birdnd", *arguments]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{command} failed")
    return time.monotonic() - began, usage.ru_maxrss / 1024


def scale_prediction(model: Path, work: Path) -> None:
    print("| Input | Seconds | Peak MiB | Seconds from stored scores |\n|---|---|---|---|")
    for title, *shape in CASES:
        write_noise(work / "cards", *shape)
        line = ["predict", f"model={model}", f"input={work}/cards", f"results={work}/results"]
        seconds, peak = measure(line)
        again, _ = measure([*line, "predict.threshold=0.9"])
        print(f"| {title} | {seconds:.1f} | {peak:.0f} | {again:.1f} |", flush=True)
        shutil.rmtree(work)


def write_corpus(root: Path, share: float) -> None:
    recordings = round(share * RECORDINGS)
    write_noise(root / "train_audio", recordings, 2, 16_000)
    write_noise(root / "test_soundscapes", round(share * TEST_MINUTES), 60, 32_000)
    rows = [f"card{each // 1000}/{each}.wav,bird{each % SPECIES}" for each in range(recordings)]
    (root / "train.csv").write_text("\n".join(["filename,primary_label", *rows]))


def scale_corpus(work: Path) -> None:
    commands = {
        "prepare": "prepare",
        "start-up with a warm cache": "prepare",
        f"train {STEPS} steps and validate a fifth": f"train classifier train.steps={STEPS}",
        "tune": "tune",
        "submission": "predict --submission submission.format=scores",
    }
    keys = [f"data.root={work}/data", f"out={work}/out", f"cache={work}/cache"]
    keys += ["split.folds=5", "split.fold=0", "backbone.pretrained=false"]
    cells: dict[str, list[str]] = {title: [] for title in [*commands, "a training step"]}
    for share in (0.1, 1):
        write_corpus(work / "data", share)
        for title, command in commands.items():
            cells[title].append("{:.1f} s, {:.0f} MiB".format(*measure(command.split() + keys)))
        (timing,) = work.glob("out/runs/*/timing.json")
        step_s = json.loads(timing.read_bytes())["training_s"] / STEPS
        cells["a training step"].append(f"{1000 * step_s:.0f} ms")
        shutil.rmtree(work)
    print(f"| | {RECORDINGS // 10:,} recordings | {RECORDINGS:,} |\n|---|---|---|")
    for title, row in cells.items():
        print(f"| {title} | {' | '.join(row)} |")


def scale_species(work: Path) -> None:
    """On a tiny network, since only what grows with the species is of interest."""
    write_noise(work / "data/train_audio", 3 * MANY_SPECIES, 1, 8000)
    rows = [f"card{n // 1000}/{n}.wav,bird{n % MANY_SPECIES}" for n in range(3 * MANY_SPECIES)]
    (work / "data/train.csv").write_text("\n".join(["filename,primary_label", *rows]))
    measure(
        ["run", *TINY.split(), f"data.root={work}/data", f"out={work}/out", f"cache={work}/cache"]
    )
    stored = sum(path.stat().st_size for path in work.glob("out/runs/*/*"))
    print(f"{MANY_SPECIES:,} species: the runs take {stored / 1e6:.0f} MB")
    for hours in (1, 12):
        write_noise(work / str(hours), 1, 3600 * hours, 8000)
        keys = [f"out={work}/out", "predict.overlap_s=4.5", "predict.threshold=0.9"]
        seconds, peak = measure(["predict", f"input={work / str(hours)}", *keys])
        print(f"{hours} h in one file: {seconds:.0f} s, {peak:.0f} MiB")


def scale_comparison(corpus: Path, work: Path) -> None:
    """Of tiny classifiers, on a corpus with test answers."""
    keys = [f"data.root={corpus}", f"out={work}/out", f"cache={work}/cache"]
    measure(
        ["train", "classifier", "-m", f"seed=range({RUNS})", "split.fold=0", *TINY.split(), *keys]
    )
    seconds, peak = measure(["compare", *keys])
    print(f"{RUNS} runs: {seconds:.1f} s, {peak:.0f} MiB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    kinds = parser.add_subparsers(dest="kind", required=True)
    kinds.add_parser("predict").add_argument("model", type=Path)
    kinds.add_parser("corpus")
    kinds.add_parser("species")
    kinds.add_parser("compare").add_argument("corpus", type=Path)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        if options.kind == "predict":
            scale_prediction(options.model, Path(name) / "work")
        elif options.kind == "compare":
            scale_comparison(options.corpus, Path(name) / "work")
        elif options.kind == "species":
            scale_species(Path(name) / "work")
        else:
            scale_corpus(Path(name) / "work")


if __name__ == "__main__":
    main()
