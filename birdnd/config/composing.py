"""Having Hydra compose the config files and overrides, for each job of a sweep."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import hydra
import yaml
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException

from birdnd.components import CONFIGS
from birdnd.config.arguments import Arguments
from birdnd.config.overrides import (
    Overrides,
    expand,
    for_hydra,
    plain_key,
    quoted,
    require_few_jobs,
)
from birdnd.errors import InputError
from birdnd.hints import literal


class Composed(NamedTuple):
    """One job. `config` has Hydra's own section too."""

    config: DictConfig
    overrides: Overrides
    swept: Overrides


@contextmanager
def own_hydra() -> Iterator[None]:
    """The program that calls birdnd may be a Hydra program itself, and gets its own back."""
    callers = GlobalHydra.instance().hydra
    GlobalHydra.instance().clear()
    try:
        with hydra.initialize_config_dir(str(CONFIGS), "birdnd", version_base="1.3"):
            yield
    finally:
        if callers:
            GlobalHydra.instance().initialize(callers)


def compose_jobs(arguments: Arguments) -> list[Composed]:
    for folder in arguments.config_dirs:
        if not folder.is_dir():
            raise InputError(f"There is no folder {folder.absolute()}. Check --config-dir.")
    jobs: list[Composed] = []
    with own_hydra():
        for overrides, swept in expand(arguments.words, arguments.multirun):
            config = compose(overrides, arguments.config_dirs)
            points = _sweep_in(config, overrides, arguments.multirun)
            require_few_jobs(len(jobs) + len(points))
            for more, more_swept in points:
                own = compose(overrides | more, arguments.config_dirs) if more else config
                jobs.append(Composed(own, overrides | more, swept | more_swept))
    return jobs


def _sweep_in(
    config: DictConfig, typed: Overrides, multirun: bool
) -> list[tuple[Overrides, Overrides]]:
    """The sweep that a config file asks for, over the keys that were not typed."""
    sweeper = config.hydra.sweeper
    if not sweeper._target_.endswith(".BasicSweeper"):
        raise InputError("birdnd sweeps over lists of values. Drop hydra/sweeper.")
    params = (multirun or config.hydra.mode == RunMode.MULTIRUN) and sweeper.params
    return expand(
        (f"{k}={v}" for k, v in (params or {}).items() if plain_key(k) not in typed), True
    )


def compose(overrides: Overrides, folders: Sequence[Path]) -> DictConfig:
    words = [for_hydra(key, value, folders) for key, value in overrides.items()]
    if folders:
        paths = (quoted(literal(f"file://{each.absolute()}")) for each in folders)
        words.append(f"hydra.searchpath=[{','.join(paths)}]")
    try:
        # A user's files may have been edited since, as from a notebook.
        return (_composed.__wrapped__ if folders else _composed)(*words)
    except (HydraException, OmegaConfBaseException, yaml.YAMLError, ValueError) as error:
        cause = error.__cause__ if isinstance(error.__cause__, OmegaConfBaseException) else error
        reason = " ".join(re.split(r"\n\n|\n +full_key|\nSee http", str(cause))[0].split()).rstrip(
            "."
        )
        remedy = (
            'The submitit launchers need `pip install ".[slurm]"`'
            if "hydra/launcher" in reason
            else "Correct that key or file"
        )
        raise InputError(f"The configuration cannot be read: {reason}. {remedy}.") from error


@lru_cache
def _composed(*words: str) -> DictConfig:
    return hydra.compose("config", list(words), return_hydra_config=True)
