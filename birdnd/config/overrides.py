"""From what a user types to Hydra's overrides.

Hydra would want paths quoted, and spells detector.loss=lq as loss@detector.loss=lq.
"""

import math
import re
from collections.abc import Iterable, Sequence
from itertools import product
from pathlib import Path

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Glob, Quote, QuotedString, RangeSweep
from hydra.errors import HydraException

from birdnd.components import options
from birdnd.errors import InputError
from birdnd.settings import Recipe

# Keys and their values as typed, less any + in front.
Overrides = dict[str, str]

# For each combination of values, all its overrides, and those of them that are swept.
Points = list[tuple[Overrides, Overrides]]

MOST_JOBS = 1000
ROLES = ("classifier", "detector")
ROLE_KEY = re.compile(rf"({'|'.join(ROLES)})\.((?:{'|'.join(Recipe.model_fields)})(?:\..+)?)")
# The groups that configs/config.yaml lists. Any other has to be added with a +.
LISTED_GROUPS = ("backbone", "loss", "augment", "detector", "teacher", "preset")
# These are taken as typed, so that spaces, brackets and accents need no quoting for Hydra.
TEXT_KEYS = frozenset(
    {"data.root", "data.noise", "data.nocall", "data.unlabelled", "backbone.file", "split.by"}
    | {"out", "cache", "model", "submission.path", "input", "results", "labels", "group"}
    | {"predict.species", "predict.thresholds", "teacher.file", "teacher.output"}
    | {"data.reviewed", "review.folder", "export.path", "data.label_column", "predict.timezone"}
    | {"backbone.output", "sites", "like"}
)


def without_role(key: str) -> str:
    match = ROLE_KEY.fullmatch(key)
    return match[2] if match else key


def expand(arguments: Iterable[str], sweep: bool, folders: Sequence[Path]) -> Points:
    choices: dict[str, list[str]] = {}
    for argument in arguments:
        typed, equals, value = argument.partition("=")
        if typed.startswith("~"):
            choices[typed] = [value]
            continue
        if not equals or not typed:
            raise InputError(
                f"'{argument}' is not of the form key=value. "
                "Put a value with spaces in quotes, and no spaces around the = sign."
            )
        key = plain_key(typed)
        choices[key] = _values(key, value, sweep, folders)
        if not choices[key]:
            raise InputError(f"{argument} has no values. Give some, or leave the key out.")
    swept = [key for key, values in choices.items() if len(values) > 1]
    if swept and not sweep:
        raise InputError(f"{swept[0]} has several values. Add -m to sweep over them.")
    require_few_jobs(math.prod(map(len, choices.values())))
    jobs = (dict(zip(choices, each, strict=True)) for each in product(*choices.values()))
    return [(job, {key: job[key] for key in swept}) for job in jobs]


def plain_key(typed: str) -> str:
    group, _, package = typed.lstrip("+").partition("@")
    key = package if without_role(package) == group else typed.lstrip("+")
    return key.removesuffix(".name") if without_role(key) in ("loss.name", "detector.name") else key


def require_few_jobs(count: float) -> None:
    if count > MOST_JOBS:
        raise InputError(f"A sweep can have up to {MOST_JOBS} jobs. Give fewer values.")


def _values(key: str, value: str, sweep: bool, folders: Sequence[Path]) -> list[str]:
    if not value:
        raise InputError(f"{key}= has no value. Give one, or leave the key out.")
    if key == "predict.formats":
        return ["[]" if value == "none" else f"[{value.strip('[]')}]"]
    if key == "models":
        paths = value.removeprefix("[").removesuffix("]").split(",")
        return [f"[{','.join(quoted(each.strip()) for each in paths if each.strip())}]"]
    if without_role(key) in TEXT_KEYS:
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
            require_few_jobs(((span.stop or 0) - (span.start or 0)) / span.step)
        if isinstance(span, Glob):
            return span.filter(options(without_role(key), folders))
        if parsed.is_sweep_override():
            return list(parsed.sweep_string_iterator())
    except HydraException as error:
        raise InputError(
            f"The value in {key}={value} cannot be read. Write a list as [1,2] and a sweep as 1,2."
        ) from error
    return [value]


def for_hydra(key: str, value: str, folders: Sequence[Path]) -> str:
    group = without_role(key)
    if key.startswith("~"):
        return key
    if key.startswith(("hydra.", "hydra/")):
        return f"{key}={value}"
    if group in TEXT_KEYS:
        return f"++{key}={value if value == 'null' else quoted(value)}"
    choices = options(group, folders)
    if not choices:
        # The defaults lie apart, so to Hydra every key is new.
        return f"++{key}={value}"
    if group == "backbone" and value not in choices:
        return f"++{key}.name={quoted(value)}"
    if value not in choices and not value.startswith("[") and "/" not in value:
        hint = "" if folders else " For one of your own, name its folder with --config-dir."
        raise InputError(f"There is no {group}={value}. Choose from {', '.join(choices)}.{hint}")
    if group not in LISTED_GROUPS:
        return f"+{key}={value}"
    return f"{key}={value}" if key == group else f"{group}@{key}={value}"


def quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()
