"""Time the commands that do not train, and the Python calls, on little and on much audio (Linux).

    python scripts/commands.py EXPERIMENT OTHER RECORDINGS

EXPERIMENT is the `out` of a finished `run` on a corpus with test answers, and OTHER that of one
with another seed. Both are copied first.
RECORDINGS is any field audio, which is repeated to the lengths needed. BirdNET must be installed.
"""

import argparse
import shutil
import sys
import tempfile
import timeit
from contextlib import chdir
from functools import partial
from pathlib import Path

import numpy as np
from benchmark import Case, field_sound, timed, write_case

import birdnd

SIZES = {"1 minute": Case("", files=1, minutes=1), "2 h": Case("", files=120, minutes=1)}
ON_EXPERIMENT = [
    "prepare",
    "info",
    "tune",
    "predict --submission",
    "evaluate",
    "audit",
    "export",
    "compare",
    "ensemble models=[outputs/default,outputs/other]",
]
# In this order, since later ones read what earlier ones have stored.
ON_AUDIO = [
    "predict predict.embeddings=true",
    "predict predict.formats=raven,audacity,birdnet,kaleidoscope,history",
    "search like=example.wav",
    "evaluate labels=labels.csv",
]
RATE, ARRAY_SECONDS = 48_000, (3, 600)


def seconds_of(line: str, *keys: str) -> str:
    return f"{timed([sys.executable, '-m', 'birdnd', *line.split(), *keys]):.1f}"


def show(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def time_commands(models: dict[str, str], sound: np.ndarray) -> None:
    for line in ON_EXPERIMENT:
        show(f"`{line}`", seconds_of(line))
    for size, case in SIZES.items():
        write_case(Path(size), case, sound, case.files)
    shutil.copy("1 minute/0.wav", "example.wav")
    for name, model in models.items():
        cells: dict[str, list[str]] = {line: [] for line in ON_AUDIO}
        for size, case in SIZES.items():
            species = birdnd.Model(model).species[0]
            rows = (f"{number}.wav,0,5,{species}\n" for number in range(case.files))
            Path("labels.csv").write_text("file,start_s,end_s,species\n" + "".join(rows))
            for line, own in cells.items():
                own.append(seconds_of(line, f"model={model}", f"input={size}", f"out={name}"))
        for line, own in cells.items():
            show(name, f"`{line}`", *own)


def time_calls(models: dict[str, str], sound: np.ndarray) -> None:
    """The best of three, with the model open."""
    for name, path in models.items():
        model = birdnd.Model(path)
        for call in model.scores, model.detections, model.embeddings:
            runs = (partial(call, sound[: seconds * RATE], RATE) for seconds in ARRAY_SECONDS)
            times = (min(timeit.repeat(run, number=1, repeat=3)) for run in runs)
            show(name, f"`.{call.__name__}`", *(f"{each:.3f}" for each in times))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("experiment", type=Path)
    parser.add_argument("other", type=Path)
    parser.add_argument("recordings", type=Path)
    options = parser.parse_args()
    sound = field_sound(options.recordings, max(ARRAY_SECONDS))
    models = {"CNN": "outputs/default/model.safetensors", "BirdNET": "birdnet"}
    with tempfile.TemporaryDirectory() as work:
        shutil.copytree(options.experiment, Path(work, "outputs/default"))
        shutil.copytree(options.other, Path(work, "outputs/other"))
        with chdir(work):
            time_commands(models, sound)
            time_calls(models, sound)


if __name__ == "__main__":
    main()
