"""Run the GPU tests, a default `run` and the benchmark, and write one table.

    python scripts/gpu_check.py CORPUS RECORDINGS data.noise=noise

CORPUS is a Kaggle corpus with a solution.csv. RECORDINGS is any field audio, which is repeated to
--hours in the temporary folder, at 350 MB an hour. A step that fails gets a row that says so.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from benchmark import Case, field_sound, predicting_s, timed, write_case
from training_speed import training_speeds

# What was measured, the result, and the goal.
Row = tuple[str, str, str]
TESTS = Path(__file__).parents[1] / "tests/test_gpu.py"


def tests() -> Iterator[Row]:
    command = [sys.executable, "-m", "pytest", "-q", TESTS]
    said = subprocess.run(command, stdout=subprocess.PIPE, text=True).stdout
    print(said)
    yield "GPU tests", said.splitlines()[-1], "All pass"


def default_run(options: argparse.Namespace, work: Path) -> Iterator[Row]:
    keys = [f"data.root={options.corpus}", f"out={work / 'run'}", f"cache={work / 'cache'}"]
    keys += [f"device={options.device}", *options.keys]
    yield "A default run", f"{timed([sys.executable, '-m', 'birdnd', 'run', *keys]):.0f} s", ""
    metrics = json.loads((work / "run/metrics.json").read_bytes())
    figures = " / ".join(f"{metrics[name]:.3f}" for name in ("row_f1", "macro_auc", "cmap"))
    yield "Its row F1 / macro AUC / cmAP", figures, "As on a CPU"


def training(options: argparse.Namespace, work: Path) -> Iterator[Row]:
    speeds = training_speeds(options.corpus, options.device, work, options.keys)
    own = speeds["birdnd"]
    yield "Training", f"{own:,.0f} windows a second", ""
    yield "Against a per-clip loader", f"{own / speeds['fp32 with librosa']:.1f} times", "10 times"
    yield "Against the bare step", f"{own / speeds['bare backbone']:.0%}", "85%"


def prediction(
    options: argparse.Namespace, work: Path, model: Path | str, goal: int
) -> Iterator[Row]:
    case, cards = Case("", files=round(6 * options.hours)), work / "cards"
    if not cards.exists():
        write_case(cards, case, field_sound(options.recordings, 600), case.files)
    speed = 3600 * case.hours / predicting_s(model, cards, options.device)
    yield f"Predicting with {Path(model).name}", f"{speed:,.0f} times real time", f"{goal:,}"


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("corpus", type=Path)
    parser.add_argument("recordings", type=Path)
    parser.add_argument("keys", nargs="*", help="key=value, for training")
    parser.add_argument("--hours", type=float, default=100)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--table", type=Path, default=Path("gpu_check.md"))
    options = parser.parse_intermixed_args()
    rows: list[Row] = [(f"On {options.device}", "Measured", "Goal"), ("---", "---", "---")]
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        steps: dict[str, Callable[[], Iterator[Row]]] = {
            "GPU tests": tests,
            "A default run": partial(default_run, options, work),
            "Training": partial(training, options, work),
            "Predicting": partial(
                prediction, options, work, work / "run/model.safetensors", 20_000
            ),
            "BirdNET": partial(prediction, options, work, "birdnet", 10_000),
        }
        for name, step in steps.items():
            try:
                rows += step()
            except Exception, SystemExit:
                traceback.print_exc()
                rows.append((name, "failed", ""))
            options.table.write_text("".join(f"| {' | '.join(row)} |\n" for row in rows))
    print(options.table.read_text())
    return any(word in row[1] for row in rows for word in ("failed", "error", "skipped"))


if __name__ == "__main__":
    sys.exit(main())
