"""Measure how `predict input=` grows with the length and the number of recordings (Linux).

python scripts/scaling.py outputs/default/model.safetensors
"""

import argparse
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
    ("1 hour at 48 kHz, in 6 files", 6, 600, 48_000),
    ("2,000 files of 2 s", 2_000, 2, 16_000),
    ("20,000 files of 2 s", 20_000, 2, 16_000),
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    model = parser.parse_args().model
    print("| Input | Seconds | Peak MiB | Seconds from stored scores |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as name:
        work = Path(name) / "work"
        for title, *shape in CASES:
            write_noise(work / "cards", *shape)
            line = ["predict", f"model={model}", f"input={work}/cards", f"results={work}/results"]
            seconds, peak = measure(line)
            again, _ = measure([*line, "predict.threshold=0.9"])
            print(f"| {title} | {seconds:.1f} | {peak:.0f} | {again:.1f} |", flush=True)
            shutil.rmtree(work)


if __name__ == "__main__":
    main()
