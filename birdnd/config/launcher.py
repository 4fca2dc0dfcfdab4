"""Handing jobs to one of Hydra's launchers, such as submitit for Slurm."""

import copy
import tempfile
from collections.abc import Callable, Sequence
from contextlib import chdir
from pathlib import Path

from hydra._internal.callbacks import Callbacks
from hydra.core.global_hydra import GlobalHydra
from hydra.core.plugins import Plugins
from hydra.types import HydraContext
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

    config = copy.deepcopy(composed.config)
    config.hydra.sweep.dir = literal(str(logs))
    # Hydra composes each job's config again, with its own keys and these.
    config.hydra.overrides.hydra.append(f"hydra.sweep.dir={quoted(literal(str(logs)))}")
    words = [[*config.hydra.overrides.task, f"+job={number}"] for number in range(len(jobs))]
    try:
        with own_hydra():
            context = HydraContext(GlobalHydra.instance().config_loader(), Callbacks(config))
            launcher = Plugins.instance().instantiate_launcher(
                hydra_context=context, task_function=task, config=config
            )
            for done in launcher.launch(words, initial_job_idx=0):
                # It raises what the job raised.
                _ = done.return_value
    except Exception as error:
        # Each launcher has errors of its own.
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        raise InputError(
            f"The launch stopped: {reason}. See the logs under {logs}, and run the command again."
        ) from error
