"""From a composed config to `Settings`. This is the one place where a key gets its value.

Later wins: the defaults, what the experiment has recorded, config files, the command line.
"""

import re
from collections.abc import Collection, Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Any, cast

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException
from pydantic import ValidationError

from birdnd.components import CONFIGS, TARGET, options, shipped
from birdnd.config.arguments import split_arguments
from birdnd.config.composing import Composed, compose_jobs
from birdnd.config.overrides import LISTED_GROUPS, ROLE_KEY, ROLES, without_role
from birdnd.encoders.choice import HasEncoder
from birdnd.errors import InputError, invalid_value, suggestion
from birdnd.hints import literal
from birdnd.runs.finished import finished_runs
from birdnd.runs.record import recorded_keys
from birdnd.settings import Recipe, Settings
from birdnd.values import flattened, nested

Keys = dict[str, Any]
# A component declares its own keys.
COMPONENT_KEY = re.compile(r"(loss|detector)\..+|augment\.extra\.[^.]+\..+")


@cache
def default_keys() -> Keys:
    tree = cast(Keys, OmegaConf.to_container(OmegaConf.load(CONFIGS / "defaults.yaml")))
    chosen = {group: shipped(group, option) for group, option in tree.pop("choices").items()}
    return dict(flattened(tree)) | dict(flattened(chosen))


def settings_for(*overrides: str) -> Settings:
    """Of a single job."""
    (job,) = compose_jobs(split_arguments(overrides))
    return resolve(job)


def resolve(job: Composed, folders: Sequence[Path] = ()) -> Settings:
    tree = cast(Keys, OmegaConf.to_container(job.config))
    del tree["hydra"]
    defaults = default_keys()
    given = _with_implied(dict(flattened(tree)))
    if unknown := [key for key in given if not _is_known(key, defaults)]:
        raise _unknown_key(unknown[0], defaults)
    keys = _over(defaults, given)
    out = Path(str((keys | _interpolated(keys, ["out"]))["out"])).expanduser()
    recorded = {k: literal(v) if isinstance(v, str) else v for k, v in recorded_keys(out).items()}
    keys |= recorded | given
    keys |= _interpolated(keys, keys)

    common = {key: value for key, value in keys.items() if not ROLE_KEY.fullmatch(key)}
    recipes = {role: _recipe(role, keys, job.overrides) for role in ROLES}
    for key in job.overrides.keys() & common.keys():
        if key.partition(".")[0] in Recipe.model_fields and not any(
            key in each for each in recipes.values()
        ):
            raise InputError(f"Neither the classifier nor the detectors use {key}. Drop it.")
    tree = {k: v for k, v in nested(common).items() if k not in Recipe.model_fields}
    tree["method"] = _component("detector", tree["detector"], folders)
    for role, own in recipes.items():
        tree[role] = recipe = nested(own)
        recipe["backbone"].setdefault("file", None)
        recipe["loss"] = _component("loss", recipe["loss"], folders)
        extra = recipe["augment"].get("extra", {})
        for name, section in extra.items():
            extra[name] = _component(f"augment.extra.{name}", section, folders)
    # To choose a nocall method is also to choose it for the gate.
    if given.keys() & {"detector.name", f"detector.{TARGET}"} and "gate.detector" not in given:
        given["gate.detector"] = tree["gate"]["detector"] = tree["method"]["name"]
    try:
        settings = Settings.model_validate(tree | {"given": set(given), "swept": job.swept})
    except ValidationError as error:
        raise _bad_value(error) from error
    _check(settings, folders)
    return settings


def _with_implied(given: Keys) -> Keys:
    """Someone who names one share of nocall means it for field audio too."""
    share = given.get("tune.nocall_share")
    return given if share is None else {"tune.field_nocall_share": share, **given}


def _is_known(key: str, defaults: Keys) -> bool:
    return without_role(key) in defaults or bool(COMPONENT_KEY.fullmatch(without_role(key)))


def _over(lower: Keys, upper: Keys) -> Keys:
    """Where `upper` chooses a loss or a nocall method, the keys of the former one go."""
    chosen = tuple(
        f"{each}."
        for each in ("loss", "detector")
        if upper.keys() & {f"{each}.name", f"{each}.{TARGET}"}
    )
    kept = {key: value for key, value in lower.items() if not key.startswith(chosen)}
    for section in (each[:-1] for each in chosen if f"{each}{TARGET}" not in upper):
        kept |= flattened({section: shipped(section, str(upper[f"{section}.name"]))})
    return kept | upper


def _interpolated(keys: Keys, wanted: Iterable[str]) -> Keys:
    """Those of the `wanted` keys that refer to others, with their values."""
    if not (wanted := [key for key in wanted if "${" in str(keys[key])]):
        return {}
    try:
        config = OmegaConf.create(nested(keys))
        resolved = dict(flattened(cast(Keys, OmegaConf.to_container(config, resolve=True))))
        return {key: resolved.get(key) for key in wanted}
    except OmegaConfBaseException as error:
        raise InputError(
            f"{error.full_key} cannot be read: {str(error).splitlines()[0]}. "
            "${...} must name another key; write \\${ for the characters themselves."
        ) from error


def _recipe(role: str, keys: Keys, typed: Collection[str]) -> Keys:
    """The training keys for the classifier or the detectors. Their own win over the common ones."""
    common = {
        key: value for key, value in keys.items() if key.partition(".")[0] in Recipe.model_fields
    }
    own = {
        m[2]: value
        for key, value in keys.items()
        if (m := ROLE_KEY.fullmatch(key)) and m[1] == role
    }
    own_typed = {without_role(key) for key in typed if key.startswith(f"{role}.")}
    # What is typed for both wins over what a file says of one.
    chosen = tuple(
        f"{each}." for each in Recipe.model_fields if each in typed and each not in own_typed
    )
    own = {
        key: value for key, value in own.items() if key in own_typed or not key.startswith(chosen)
    }
    if "backbone" in own_typed:
        common = {
            key: value
            for key, value in common.items()
            if key not in ("backbone.name", "backbone.file")
        }
    recipe = _over(common, own)
    return recipe | {
        key: common[key]
        for key in typed
        if key in common and key in recipe and key not in own_typed
    }


def _component(section: str, keys: Keys, folders: Sequence[Path]) -> Keys:
    """birdnd's own have all their keys in their config, so mistakes are found without torch."""
    if not isinstance(target := keys.get(TARGET), str):
        choices = f"choose from {', '.join(options(section))}, or " * bool(options(section))
        raise InputError(f"{section} names no class: {choices}give it a {TARGET}.")
    keys = {"name": target.rpartition(".")[2]} | keys
    own = shipped(section, str(keys["name"]))
    if own.get(TARGET) == target and (strays := sorted(keys.keys() - own.keys())):
        known = [f"{section}.{name}" for name in own]
        raise _unknown_key(f"{section}.{strays[0]}", known)
    return keys | {"_folders_": folders}


def _check(settings: Settings, folders: Sequence[Path]) -> None:
    sections = {key.partition(".")[0] for key in settings.given}
    if sections & HasEncoder.model_fields.keys():
        settings.encoder.check_cost()
    refit = sorted(key for key in settings.given - {"refit.fold_steps"} if key.startswith("refit."))
    if refit and settings.split.fold != "all":
        raise InputError(f"{refit[0]} needs split.fold=all. Add that in a new out=, or drop it.")
    known = ["auto", settings.method.name, *options("detector", folders)]
    if (method := settings.gate.detector) not in known and not settings.names_model:
        known += [
            run.config.detector.name
            for run in finished_runs(settings.out, "detector")
            if run.config.detector
        ]
        if method not in known:
            raise InputError(
                f"There is no gate.detector={method}. Choose from {', '.join(sorted({*known}))}."
            )


def _unknown_key(key: str, known: Iterable[str]) -> InputError:
    key = without_role(key)
    group, _, name = key.partition(".")
    if owners := [f"{group}={each}" for each in options(group) if name in shipped(group, each)]:
        return InputError(f"{key} is a setting of {' or '.join(owners)}. Add that, or drop {key}.")
    if group == "experiment":
        return InputError(
            "An experiment's config file must begin with the line `# @package _global_`. Add it."
        )
    if options(key):
        return InputError(
            f"{key} is a config group. In a file, choose from it in the defaults list, "
            f"as in `- override /{key}: {options(key)[0]}`."
        )
    hint = suggestion(key, [*known, *LISTED_GROUPS, "experiment"])
    return InputError(f"There is no key {key}.{hint} `birdnd --help` lists the main keys.")


def _bad_value(error: ValidationError) -> InputError:
    first = error.errors()[0]
    place = [
        "detector" if part == "method" else part for part in first["loc"] if isinstance(part, str)
    ]
    key = ".".join(without_role(".".join(place)).split(".")[:2])
    if key == "split.fold":
        first["msg"] = "give a number from 0, or all"
    if key == "device":
        first["msg"] = "choose from auto, cpu, cuda, cuda:N and mps"
    return invalid_value(key, first)
