"""From Hydra overrides to validated settings, one job for each point of a sweep."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any, Literal, cast, get_args

import hydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import RangeSweep
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from pydantic import ValidationError

from birdnd.errors import InputError, suggestion
from birdnd.experiment.record import recorded_keys
from birdnd.settings import MelSettings, Recipe, Settings, flattened
from birdnd.storage import digest

Role = Literal["classifier", "detector"]

# Set for a process that a launcher has started, to the number of the job that it is to do.
PART_VARIABLE = "BIRDND_JOB"
MOST_JOBS = 1000
# Beyond these, the frames of an hour or the filters of one frame fill a computer's memory.
MOST_FRAMES_PER_S, LONGEST_FFT_S = 2000, 0.25
CONFIGS = Path(__file__).with_name("configs")
GROUPS = ("backbone", "loss", "augment", "detector", "preset")
ROLE_KEY = re.compile(rf"(classifier|detector)\.((?:{'|'.join(Recipe.model_fields)})(?:\..+)?)")
# These are taken as typed, so that spaces, brackets and accents need no quoting for Hydra.
TEXT_KEYS = frozenset(
    {"data.root", "data.noise", "data.nocall", "data.unlabelled", "backbone.file", "split.by"}
    | {"out", "cache", "model", "submission.path", "input", "results", "labels", "group"}
    | {"predict.species", "predict.thresholds", "teacher.file", "teacher.output"}
    | {"data.reviewed", "review.folder", "export.path", "data.label_column", "predict.timezone"}
)


@dataclass(frozen=True)
class Job:
    """One set of overrides. `swept` are the keys that differ from job to job."""

    overrides: Mapping[str, str]
    swept: tuple[str, ...] = ()

    @property
    def label(self) -> str:
        return " ".join(f"{key}={self.overrides[key]}" for key in self.swept)

    @property
    def folder_name(self) -> str:
        """Like seed-1. A label that has to be changed more than that gets a hash as well."""
        name = self.label.replace("=", "-").replace(" ", "_")
        safe = re.sub(r"[^\w.-]+", "_", name)[:100]
        return safe if safe == name else f"{safe}-{digest(self.label)}"

    def settings(self, role: Role = "classifier") -> Settings:
        """The settings with the keys for `role` applied, and the experiment's own filled in."""
        return _settings(self._keys_for(role))

    def _keys_for(self, role: Role) -> dict[str, str]:
        matches = {key: ROLE_KEY.fullmatch(key) for key in self.overrides}
        own = {m[2]: self.overrides[key] for key, m in matches.items() if m and m[1] == role}
        shared = {key: self.overrides[key] for key, match in matches.items() if not match}
        # A role that makes its own choice has no use for what belongs to the common one.
        if "backbone" in own:
            shared = {
                k: v for k, v in shared.items() if k not in ("backbone.name", "backbone.file")
            }
        if own.get("loss") in _options("loss"):
            lacks = {key for key in shared if key.startswith("loss.")} - _keys_of(
                "loss", own["loss"]
            )
            shared = {key: value for key, value in shared.items() if key not in lacks}
        return shared | own

    def check(self) -> None:
        by_role = {role: self.settings(role) for role in get_args(Role)}
        if any(key.startswith("mel.") for key in self.overrides):
            _check_cost(by_role["classifier"].mel)
        refit = [
            key for key in self.overrides if key.startswith("refit.") and key != "refit.fold_steps"
        ]
        if refit and by_role["classifier"].split.fold != "all":
            raise InputError(
                f"{refit[0]} needs split.fold=all. Add that in a new out=, or drop it."
            )
        used = {key for role in by_role for key in self._keys_for(role)}
        if unused := [key for key in self.overrides if _without_role(key) not in used]:
            raise InputError(f"Neither the classifier nor the detectors use {unused[0]}. Drop it.")


def parse_jobs(arguments: Sequence[str], sweep: bool) -> list[Job]:
    """Expand the overrides, and check every job before any is run."""
    choices: dict[str, list[str]] = {}
    for argument in arguments:
        key, equals, value = argument.partition("=")
        if not equals or not key:
            raise InputError(
                f"'{argument}' is not of the form key=value. "
                "Put a value with spaces in quotes, and no spaces around the = sign."
            )
        key = key.lstrip("+")
        if _without_role(key) in ("loss.name", "detector.name"):
            key = key.removesuffix(".name")
        choices[key] = _choices(key, value, sweep)
        if not choices[key]:
            raise InputError(f"{argument} has no values. Give some, or leave the key out.")
    swept = tuple(key for key, values in choices.items() if len(values) > 1)
    if swept and not sweep:
        raise InputError(f"{swept[0]} has several values. Add -m to sweep over them.")
    if math.prod(map(len, choices.values())) > MOST_JOBS:
        raise _too_many_jobs()
    jobs = [
        Job(_with_implied(dict(zip(choices, each, strict=True))), swept)
        for each in product(*choices.values())
    ]
    for job in jobs:
        job.check()
    return jobs


def _too_many_jobs() -> InputError:
    return InputError(f"A sweep can have up to {MOST_JOBS} jobs. Give fewer values.")


def _with_implied(overrides: dict[str, str]) -> dict[str, str]:
    """Someone who names one share of nocall means it for field audio too."""
    share = overrides.get("tune.nocall_share")
    return {"tune.field_nocall_share": share, **overrides} if share else overrides


def _check_cost(mel: MelSettings) -> None:
    if 1 / mel.frame_s > MOST_FRAMES_PER_S:
        raise InputError(
            f"mel.hop_size={mel.hop_size} gives {1 / mel.frame_s:.0f} frames a second, and the "
            f"limit is {MOST_FRAMES_PER_S}. Raise it."
        )
    if mel.fft_size / mel.sample_rate > LONGEST_FFT_S:
        raise InputError(
            f"mel.fft_size={mel.fft_size} lasts {mel.fft_size / mel.sample_rate:g} s at "
            f"mel.sample_rate={mel.sample_rate}, and the limit is {LONGEST_FFT_S} s. Lower it."
        )


def parts_of(jobs: Sequence[Job]) -> Iterator[Job]:
    """Each prediction as its `predict.jobs` shares."""
    for job in jobs:
        for number in range(job.settings().predict.jobs):
            yield Job({**job.overrides, "predict.job": str(number)}, job.swept)


def _choices(key: str, value: str, sweep: bool) -> list[str]:
    if not value:
        raise InputError(f"{key}= has no value. Give one, or leave the key out.")
    if key == "predict.formats":
        return ["[]" if value == "none" else f"[{value.strip('[]')}]"]
    if _without_role(key) in TEXT_KEYS:
        if len(value) > 2 and value[0] == value[-1] in "'\"" and value[0] not in value[1:-1]:
            return [value[1:-1]]
        listed = key == "group" or (
            sweep and key not in ("out", "predict.species") and not Path(value).exists()
        )
        return [part.strip("'\"") for part in value.split(",")] if listed else [value]
    try:
        parsed = OverridesParser.create().parse_override(f"key={value}")
        if isinstance(span := parsed.value(), RangeSweep):
            if not span.step:
                raise InputError(f"{key}={value} would never end. Give a step other than 0.")
            if ((span.stop or 0) - (span.start or 0)) / span.step > MOST_JOBS:
                raise _too_many_jobs()
        if parsed.is_sweep_override():
            return list(parsed.sweep_string_iterator())
    except HydraException as error:
        raise InputError(
            f"The value in {key}={value} cannot be read. Write a list as [1,2] and a sweep as 1,2."
        ) from error
    return [value]


def _without_role(key: str) -> str:
    match = ROLE_KEY.fullmatch(key)
    return match[2] if match else key


def _settings(overrides: dict[str, str]) -> Settings:
    if overrides.get("backbone", "") not in ["", *_options("backbone")]:
        overrides = {"backbone.name": overrides.pop("backbone"), **overrides}
    if "detector" in overrides:
        overrides = {"gate.detector": overrides["detector"], **overrides}
    config = _compose(tuple((key, overrides[key]) for key in GROUPS if key in overrides)).copy()
    known = [key for key, _ in flattened(cast(dict[str, Any], OmegaConf.to_container(config)))]
    try:
        for key, value in overrides.items():
            if key in known:
                OmegaConf.update(config, key, _value(key, value), merge=False)
            elif key not in GROUPS:
                raise _unknown_key(key, known)
        for key, recorded in recorded_keys(Path(str(config.out)).expanduser()).items():
            if key not in overrides:
                OmegaConf.update(config, key, recorded)
        return Settings.model_validate(OmegaConf.to_container(config, resolve=True))
    except OmegaConfBaseException as error:
        raise InputError(
            f"{error.full_key} cannot be read: {str(error).splitlines()[0]}. "
            "${...} must name another key; write \\${ for the characters themselves."
        ) from error
    except ValidationError as error:
        raise _bad_value(error) from error


def _value(key: str, text: str) -> Any:
    if key in TEXT_KEYS:
        return None if text == "null" else text
    return OverridesParser.create().parse_override(f"key={text}").value()


@cache
def _compose(groups: tuple[tuple[str, str], ...]) -> DictConfig:
    for group, option in groups:
        if option not in _options(group):
            raise InputError(
                f"There is no {group}={option}. Choose from {', '.join(_options(group))}."
            )
    with hydra.initialize_config_dir(str(CONFIGS), version_base="1.3"):
        return hydra.compose("config", [f"{group}={option}" for group, option in groups])


def _options(group: str) -> list[str]:
    return sorted(path.stem for path in (CONFIGS / group).glob("*.yaml"))


def _keys_of(group: str, option: str) -> set[str]:
    return {f"{group}.{key!s}" for key in OmegaConf.load(CONFIGS / group / f"{option}.yaml")}


def _unknown_key(key: str, known: list[str]) -> InputError:
    group = key.partition(".")[0]
    owners = [
        f"{group}={option}"
        for option in (_options(group) if group in GROUPS else [])
        if key in _keys_of(group, option)
    ]
    if owners:
        return InputError(f"{key} is a setting of {' or '.join(owners)}. Add that, or drop {key}.")
    hint = suggestion(key, [*known, *GROUPS])
    return InputError(f"There is no key {key}.{hint} `birdnd --help` lists the main keys.")


def _bad_value(error: ValidationError) -> InputError:
    first = error.errors()[0]
    reason = first["msg"].removeprefix("Value error, ")
    if isinstance(first["input"], dict):
        return InputError(f"{reason}.")
    place = [part for part in first["loc"] if isinstance(part, str)]
    key = ".".join(dict.fromkeys([place[0], place[-1]]))
    if place[:2] == ["split", "fold"]:
        key, reason = "split.fold", "give a number from 0, or all"
    if key == "device":
        reason = "choose from auto, cpu, cuda, cuda:N and mps"
    return InputError(f"{key}={first['input']} is not valid: {reason[0].lower()}{reason[1:]}.")
