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

from birdnd.components import CONFIGS, TARGET, options, read_config, shipped
from birdnd.config.arguments import split_arguments
from birdnd.config.composing import Composed, compose_jobs
from birdnd.config.overrides import LISTED_GROUPS, ROLE_KEY, ROLES, without_role
from birdnd.encoders.choice import KEYED_SECTIONS
from birdnd.encoders.waveform.frozen import FROZEN_BACKBONES, WaveformEncoder
from birdnd.errors import InputError, invalid_value, suggestion
from birdnd.hints import literal
from birdnd.models.earlier import earlier_model
from birdnd.models.model_file import CLASSIFIER
from birdnd.runs.finished import finished_runs
from birdnd.runs.record import recorded_keys
from birdnd.settings import Recipe, Settings
from birdnd.values import flattened, nested

Keys = dict[str, Any]
RECIPE = tuple(f"{section}." for section in Recipe.model_fields)
# These have keys without a default.
OPEN_SECTIONS = ("loss", "detector", r"augment\.extra\.[^.]+")
OPEN_KEY = re.compile(rf"({'|'.join(OPEN_SECTIONS)})\..+")
# These cut and join frames, which only a spectrogram bears.
FIXED_IF_FROZEN = ("augment.stretch", "train.crop", "train.pieces")


@cache
def default_keys() -> Keys:
    tree = read_config(CONFIGS / "defaults.yaml")
    chosen = {group: shipped(group, option) for group, option in tree.pop("choices").items()}
    return dict(flattened(tree)) | dict(flattened(chosen))


def settings_for(*overrides: str) -> Settings:
    """Of a single job."""
    (job,) = compose_jobs(split_arguments(overrides))
    return resolve(job)


def resolve(job: Composed, folders: Sequence[Path] = ()) -> Settings:
    given = _given(job)
    keys = _over(default_keys(), given)
    out = Path(str(_interpolated(keys, "out")["out"])).expanduser()
    recorded = {k: literal(v) if isinstance(v, str) else v for k, v in recorded_keys(out).items()}
    keys |= recorded | given
    keys = _interpolated(keys, *keys)

    common = {key: keys.pop(key) for key in list(keys) if key.startswith(RECIPE)}
    own = {key: keys.pop(key) for key in list(keys) if ROLE_KEY.fullmatch(key)}
    recipes = {role: _recipe(role, common, own, job.overrides) for role in ROLES}
    _suit_frozen_backbones(recipes, given)
    keys |= _of_earlier_models(recipes, given)
    if unused := (job.overrides.keys() & common.keys()).difference(*recipes.values()):
        raise InputError(f"Neither the classifier nor the detectors use {min(unused)}. Drop it.")
    tree = nested(keys)
    tree["method"] = _component("detector", tree["detector"], folders)
    tree |= {role: _with_components(nested(each), folders) for role, each in recipes.items()}
    # To choose a nocall method is also to choose it for the gate.
    if _chooses("detector", given) and "gate.detector" not in given:
        given["gate.detector"] = tree["gate"]["detector"] = tree["method"]["name"]
    try:
        settings = Settings.model_validate(tree | {"given": set(given), "swept": job.swept})
    except ValidationError as error:
        raise _bad_value(error) from error
    settings = settings.model_copy(
        update={"waveform": WaveformEncoder.of(settings.classifier.backbone)}
    )
    _check(settings, folders)
    return settings


def _given(job: Composed) -> Keys:
    tree = cast(Keys, OmegaConf.to_container(job.config))
    del tree["hydra"]
    given = dict(flattened(tree))
    for key in map(without_role, given):
        if key not in default_keys() and not OPEN_KEY.fullmatch(key):
            raise _unknown_key(key, default_keys())
    # To Hydra, a file's values win over a typed choice, even where they were meant for another.
    for section, option in job.overrides.items():
        own = (
            shipped(without_role(section), option) if without_role(section) in LISTED_GROUPS else {}
        )
        if section == "preset":
            given |= {key: value for key, value in flattened(own) if key not in job.overrides}
        elif TARGET in own:
            strays = given.keys() - job.overrides.keys() - {f"{section}.{key}" for key in own}
            strays = {key for key in strays if key.rpartition(".")[0] == section}
            given = {key: value for key, value in given.items() if key not in strays}
    # Someone who names one share of nocall means it for field audio too.
    if "tune.nocall_share" in given:
        given.setdefault("tune.field_nocall_share", given["tune.nocall_share"])
    return given


def _chooses(section: str, keys: Keys) -> bool:
    return f"{section}.name" in keys or f"{section}.{TARGET}" in keys


def _over(lower: Keys, upper: Keys) -> Keys:
    """Where `upper` chooses a loss or a nocall method, the keys of the former one go."""
    for section in (each for each in ("loss", "detector") if _chooses(each, upper)):
        lower = _without(lower, f"{section}.")
        if f"{section}.{TARGET}" not in upper:
            lower |= flattened({section: shipped(section, str(upper[f"{section}.name"]))})
    return lower | upper


def _without(keys: Keys, *starts: str) -> Keys:
    return {key: value for key, value in keys.items() if not key.startswith(starts)}


def _interpolated(keys: Keys, *wanted: str) -> Keys:
    """With the `wanted` keys' references to others filled in."""
    if not any("${" in str(keys[key]) for key in wanted):
        return keys
    try:
        resolved = OmegaConf.to_container(OmegaConf.create(nested(keys)), resolve=True)
    except OmegaConfBaseException as error:
        raise InputError(
            f"{error.full_key} cannot be read: {str(error).splitlines()[0]}. "
            "${...} must name another key; write \\${ for the characters themselves."
        ) from error
    return dict(flattened(cast(Keys, resolved)))


def _recipe(role: str, common: Keys, of_roles: Keys, typed: Collection[str]) -> Keys:
    """The training keys of the classifier or the detectors. Their own win over the common ones."""
    own = {without_role(key): of_roles[key] for key in of_roles if key.startswith(role)}
    own_typed = {without_role(key) for key in typed if key.startswith(f"{role}.")}
    if "backbone.name" in own.keys() - own_typed:
        common = _without(common, "backbone.name", "backbone.file")
    # What is typed for both still wins over what a file says of one.
    for_both = set(typed) - own_typed
    chosen = (f"{key}." for key in for_both)
    recipe = _over(
        common, _without(own, *chosen) | {key: own[key] for key in own_typed & own.keys()}
    )
    return recipe | {key: common[key] for key in for_both & common.keys() & recipe.keys()}


def _suit_frozen_backbones(recipes: dict[str, Keys], given: Keys) -> None:
    """Detectors share the classifier's, and training on one has defaults of its own."""
    classifier, detector = recipes.values()
    if (name := classifier["backbone.name"]) in FROZEN_BACKBONES:
        backbone = {key: each for key, each in classifier.items() if key.startswith("backbone.")}
        for key, value in backbone.items():
            if given.get(f"detector.{key}", value) != value:
                raise InputError(
                    f"With backbone={name} the detectors use that backbone too. "
                    f"Drop detector.{key.removesuffix('.name')}=."
                )
        detector |= backbone
    elif detector["backbone.name"] in FROZEN_BACKBONES:
        # Given for both, these are about the CNN's first weights.
        for key in "backbone.pretrained", "backbone.file":
            detector[key] = given.get(f"detector.{key}", default_keys()[key])
    for role, recipe in recipes.items():
        if recipe["backbone.name"] in FROZEN_BACKBONES:
            for key, value in flattened(read_config(CONFIGS / "frozen.yaml")):
                if key in FIXED_IF_FROZEN or given.keys().isdisjoint({key, f"{role}.{key}"}):
                    recipe[key] = value


def _of_earlier_models(recipes: dict[str, Keys], given: Keys) -> Keys:
    """Fine-tuning keeps a model's backbone. Returns the keys of its front end."""
    front_end: Keys = {}
    for role, recipe in recipes.items():
        file = recipe.get("backbone.file")
        if not (earlier := file and earlier_model(Path(str(file)).expanduser())):
            continue
        name = earlier.info.parts[CLASSIFIER].backbone
        is_chosen = not given.keys().isdisjoint({"backbone.name", f"{role}.backbone.name"})
        if is_chosen and recipe["backbone.name"] != name:
            raise InputError(f"{file} has the backbone {name}, and keeps it. Drop backbone=.")
        recipe["backbone.name"] = name
        if role == "detector":
            # A model records the licences and the earlier recordings of its classifier alone.
            if "detector.backbone.file" in given:
                raise InputError(
                    f"Only a classifier can start from {file}. Drop detector.backbone.file=."
                )
            recipe["backbone.file"] = None
            continue
        sections = {each: dict(getattr(earlier.info, each)) for each in KEYED_SECTIONS}
        front_end = dict(flattened(sections))
        if changed := [key for key, value in front_end.items() if given.get(key, value) != value]:
            raise InputError(f"{file} keeps its front end. Drop {changed[0]}=.")
    return front_end


def _with_components(recipe: Keys, folders: Sequence[Path]) -> Keys:
    extra = recipe["augment"].get("extra", {})
    extra |= {name: _component(f"augment.extra.{name}", extra[name], folders) for name in extra}
    recipe["backbone"].setdefault("file", None)
    return recipe | {"loss": _component("loss", recipe["loss"], folders)}


def _component(section: str, keys: Keys, folders: Sequence[Path]) -> Keys:
    """birdnd's own have all their keys in their config, so mistakes are found without torch."""
    if not isinstance(target := keys.get(TARGET), str):
        raise InputError(f"{section} names no class, so give it a {TARGET}.")
    keys = {"name": target.rpartition(".")[2]} | keys
    own = shipped(section, str(keys["name"]))
    if own.get(TARGET) == target and (strays := keys.keys() - own.keys()):
        raise _unknown_key(f"{section}.{min(strays)}", (f"{section}.{name}" for name in own))
    return keys | {"_folders_": folders}


def _check(settings: Settings, folders: Sequence[Path]) -> None:
    if own := sorted(key for key in settings.given if key.partition(".")[0] in KEYED_SECTIONS):
        settings.trainable.check_cost()
        if settings.waveform and "backbone" not in settings.swept:
            name = settings.classifier.backbone.name
            raise InputError(f"backbone={name} has a front end of its own. Drop {own[0]}.")
    WaveformEncoder.of(settings.detector.backbone)
    if settings.waveform and settings.teacher.is_given:
        own_key = "teacher" if settings.teacher.name else "teacher.file"
        raise InputError(
            f"A teacher changes the backbone, and this one is frozen. Drop {own_key}=."
        )
    refit = [key for key in settings.given - {"refit.fold_steps"} if key.startswith("refit.")]
    if refit and settings.split.fold != "all":
        raise InputError(f"{min(refit)} needs split.fold=all. Add that in a new out=, or drop it.")
    asked, known = settings.gate.detector, ["auto", *options("detector", folders)]
    if asked not in (*known, settings.method.name) and not settings.names_model:
        trained = (run.config.detector for run in finished_runs(settings.out, "detector"))
        if not any(each and each.name == asked for each in trained):
            raise InputError(f"There is no gate.detector={asked}. Choose from {', '.join(known)}.")


def _unknown_key(key: str, known: Iterable[str]) -> InputError:
    group, _, name = key.partition(".")
    if owners := [f"{group}={each}" for each in options(group) if name in shipped(group, each)]:
        return InputError(f"{key} is a setting of {' or '.join(owners)}. Add that, or drop {key}.")
    if group == "experiment":
        return InputError(
            "An experiment's config file must begin with the line `# @package _global_`. Add it."
        )
    if key == f"augment.{TARGET}":
        return InputError("List an augmentation of your own under extra:, as in docs/extending.md.")
    if options(key):
        return InputError(
            f"{key} is a config group. In a file, choose from it in the defaults list, "
            f"as in `- override /{key}: NAME`."
        )
    hint = suggestion(key, [*known, *LISTED_GROUPS, "experiment"])
    return InputError(f"There is no key {key}.{hint} `birdnd --help` lists the main keys.")


def _bad_value(error: ValidationError) -> InputError:
    first = error.errors()[0]
    place = [str(part) for part in first["loc"] if part not in ROLES]
    key = ".".join(place[:2]).replace("method.", "detector.")
    if key == "split.fold":
        first["msg"] = "give a number from 0, or all"
    if key == "device":
        first["msg"] = "choose from auto, cpu, cuda, cuda:N and mps"
    return invalid_value(key, first)
