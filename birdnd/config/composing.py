"""Having Hydra compose the config files and overrides, for each job of a sweep."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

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
    Points,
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
def own_hydra() -> Iterator[Any]:
    """The program that calls birdnd may be a Hydra program itself, and gets its own back."""
    callers = GlobalHydra.instance().hydra
    GlobalHydra.instance().clear()
    try:
        with hydra.initialize_config_dir(str(CONFIGS), "birdnd", version_base="1.3"):
            yield GlobalHydra.instance().hydra
    finally:
        if callers:
            GlobalHydra.instance().initialize(callers)


def compose_jobs(arguments: Arguments) -> list[Composed]:
    for folder in arguments.config_dirs:
        if not folder.is_dir():
            raise InputError(f"There is no folder {folder.absolute()}. Check --config-dir.")
    jobs: list[Composed] = []
    with own_hydra():
        for overrides, swept in expand(arguments.words, arguments.multirun, arguments.config_dirs):
            config = compose(overrides, arguments.config_dirs)
            points = _sweep_in(config, overrides, arguments)
            require_few_jobs(len(jobs) + len(points))
            for more, more_swept in points:
                own = compose(overrides | more, arguments.config_dirs) if more else config
                _refuse_hidden_files(own, arguments.config_dirs)
                jobs.append(Composed(own, overrides | more, swept | more_swept))
    return jobs


def _refuse_hidden_files(config: DictConfig, folders: Sequence[Path]) -> None:
    """Hydra would take birdnd's file of that name without a word."""
    for folder, (group, option) in product(folders, config.hydra.runtime.choices.items()):
        name = f"{group.partition('@')[0]}/{option}.yaml"
        theirs, ours = folder / name, CONFIGS / name
        if theirs.is_file() and ours.is_file() and theirs.read_bytes() != ours.read_bytes():
            raise InputError(f"birdnd has its own {name}. Give {theirs} another name.")


def _sweep_in(config: DictConfig, typed: Overrides, arguments: Arguments) -> Points:
    """The sweep that a config file asks for, over the keys that were not typed."""
    sweeper = config.hydra.sweeper
    if not sweeper._target_.endswith(".BasicSweeper"):
        raise InputError("birdnd sweeps over lists of values. Drop hydra/sweeper.")
    params = (arguments.multirun or config.hydra.mode == RunMode.MULTIRUN) and sweeper.params
    words = [f"{key}={params[key]}" for key in params or () if plain_key(key) not in typed]
    return expand(words, True, arguments.config_dirs)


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
        reason = " ".join(re.split(r"\n\n|\n +full_key|\nSee http", str(cause))[0].split())
        remedy = "Correct that key or file"
        if "hydra/launcher" in reason:
            remedy = 'The submitit launchers need `pip install ".[slurm]"`'
        raise InputError(f"The configuration fails: {reason.rstrip('.')}. {remedy}.") from error


@lru_cache
def _composed(*words: str) -> DictConfig:
    return hydra.compose("config", list(words), return_hydra_config=True)
