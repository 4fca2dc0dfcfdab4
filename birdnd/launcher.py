"""Handing the jobs of a command to one of Hydra's launchers, such as submitit for Slurm."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from unittest.mock import patch

import hydra
from omegaconf import DictConfig

from birdnd.config import CONFIGS, PART_VARIABLE
from birdnd.errors import InputError
from birdnd.terminal import say

# Done, or done with some files unreadable.
FINE = (0, 3)


def launch(arguments: Sequence[str], count: int, overrides: Sequence[str], out: Path) -> None:
    """Run `birdnd` with these arguments `count` times, each for one of its jobs, and wait."""
    command, folder = [sys.executable, "-m", "birdnd", *arguments], Path.cwd()
    (out / "launches").mkdir(parents=True, exist_ok=True)
    logs = Path(tempfile.mkdtemp(prefix="", dir=out / "launches")).absolute()
    say(f"Launching {count} jobs, with their logs under {logs}")

    def task(config: DictConfig) -> None:
        environment = os.environ | {PART_VARIABLE: str(config.job)}
        if subprocess.run(command, cwd=folder, env=environment).returncode not in FINE:
            raise SystemError(f"Job {config.job} failed")

    words = ["birdnd", "-m", f"job=range({count})", *overrides]
    # Hydra takes its arguments from here alone, and would otherwise print a traceback and exit.
    variables = {"HYDRA_FULL_ERROR": "1", "BIRDND_LOGS": str(logs)}
    with patch.object(sys, "argv", words), patch.dict(os.environ, variables):
        try:
            hydra.main(str(CONFIGS), "launch", version_base="1.3")(task)()
        except Exception as error:
            # Each launcher has errors of its own.
            reason = str(error).strip().partition("\n")[0].rstrip(".")
            raise InputError(
                f"The launch stopped: {reason}. See the logs under {logs}, and run the command "
                "again. The submitit launchers need the package hydra-submitit-launcher."
            ) from error
