"""Handing jobs to one of Hydra's launchers, such as submitit for Slurm."""

import tempfile
from collections.abc import Callable, Sequence
from contextlib import chdir
from pathlib import Path

from omegaconf import DictConfig

from birdnd.config.composing import Composed, own_hydra
from birdnd.config.overrides import quoted
from birdnd.errors import InputError, counted
from birdnd.hints import literal
from birdnd.settings import Settings
from birdnd.terminal import say


def has_launcher(job: Composed) -> bool:
    return (
        "hydra/launcher" in job.overrides
        or job.config.hydra.runtime.choices["hydra/launcher"] != "basic"
    )


def launch(
    work: Callable[[Sequence[Settings]], object], jobs: Sequence[Settings], composed: Composed
) -> None:
    """Have the launcher that `composed` names do the `work` of each job, and wait."""
    launches, folder = jobs[0].out / "launches", Path.cwd()
    launches.mkdir(parents=True, exist_ok=True)
    logs = Path(tempfile.mkdtemp(prefix="", dir=launches)).absolute()
    say(f"Launching {counted(len(jobs), 'job')}, with their logs under {logs}")

    def task(config: DictConfig) -> None:
        try:
            with chdir(folder):
                work([jobs[config.job]])
        except InputError as error:
            raise InputError(f"Job {config.job} failed: {error}") from None

    overrides = composed.config.hydra.overrides
    words = [*overrides.task, *overrides.hydra, f"hydra.sweep.dir={quoted(literal(str(logs)))}"]
    # The sweep is over the jobs, which have every other key settled.
    words += ["hydra.sweeper.params=null", f"+job=range({len(jobs)})"]
    try:
        with own_hydra() as instance:
            instance.multirun("config", task, words, with_log_configuration=False)
    except Exception as error:
        # Each launcher has errors of its own.
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        raise InputError(
            f"The launch stopped: {reason}. See the logs under {logs}, and run the command again."
        ) from error
