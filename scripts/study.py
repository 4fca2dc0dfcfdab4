"""Run a study from scripts/studies, and end with its `compare` table.

python scripts/study.py losses data.root=provence data.noise=noise
"""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from birdnd import cli
from birdnd.values import flattened

STUDIES = Path(__file__).with_name("studies")


def read(name: str) -> Any:
    return OmegaConf.to_container(OmegaConf.load(STUDIES / name))


def commands(study: str, out: Path, only: list[str], keys: list[str]) -> list[list[str]]:
    """Later keys win: the pinned recipe, the study's, each line's own, then the caller's."""
    plan = read(f"{study}.yaml")
    recipe = [
        f"{key}={value if isinstance(value, str) else json.dumps(value)}"
        for key, value in flattened(read("recipe.yaml"))
    ] + plan.get("keys", "").split()
    lines = [
        (line, out / name)
        for name in only or plan["experiments"]
        for item in plan["experiments"][name]
        for line in (item if isinstance(item, list) else [item])
    ]
    lines += [] if only else [(plan["compare"], out)]
    return [[*_with_recipe(line.split(), recipe), *keys, f"out={folder}"] for line, folder in lines]


def _with_recipe(words: list[str], recipe: list[str]) -> list[str]:
    own = [word for word in words if "=" in word]
    return [*(word for word in words if word not in own), *recipe, *own]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=["gates", "losses", "close_gates", "close_losses"])
    parser.add_argument("keys", nargs="*", help="key=value, given to every command")
    parser.add_argument("--out", type=Path, default=Path("outputs/studies"))
    parser.add_argument("--only", action="append", default=[], help="train just this experiment")
    options = parser.parse_intermixed_args()
    for command in commands(options.study, options.out / options.study, options.only, options.keys):
        if status := cli.main(command):
            return status
    return 0


if __name__ == "__main__":
    sys.exit(main())
