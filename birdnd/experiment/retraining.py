"""The keys that train an experiment's model again."""

import json
import re
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from birdnd.config.resolving import settings_for
from birdnd.errors import InputError
from birdnd.hints import key
from birdnd.models.model_file import ModelInfo
from birdnd.runs.current import current_classifier, find_current_classifier
from birdnd.runs.finished import Run
from birdnd.runs.run_config import RunConfig
from birdnd.runs.run_files import run_folder
from birdnd.settings import Recipe, Settings
from birdnd.values import flattened


def recipe_keys(out: Path, info: ModelInfo) -> list[str] | None:
    """What `run` needs beside `out=`, as key=value, wherever that is not the default.

    None if that takes a user's own code, which no stored file names.
    """
    config = current_classifier(out).config
    folders = (run_folder(out, part.run) for part in info.parts.values() if part.scopes)
    detector = next((Run.read(each).config for each in folders if each.result.is_file()), None)
    roles = {"classifier": config} | ({"detector": detector} if detector else {})
    if any(
        each.loss.is_foreign or each.augment.extra or each.is_foreign for each in roles.values()
    ):
        return None
    choices = {f"{role}.loss": each.loss.name for role, each in roles.items()}
    used: dict[str, Any] = {role: _recipe(each) for role, each in roles.items()}
    used |= {"seed": config.seed, "refit": config.refit, "teacher": config.teacher}
    used |= {"gate": info.gate, "tune": info.tune}
    if detector and detector.detector:
        choices["detector"], used["method"] = detector.detector.name, detector.detector
    # Each choice brings defaults of its own.
    plain = _flat(settings_for())
    keys = {name: option for name, option in choices.items() if plain[f"{name}.name"] != option}
    keys |= _frozen_keys("classifier", config) or _frozen_keys("detector", detector or config)
    defaults = _flat(settings_for(*(key(*each) for each in keys.items())))
    for name, value in _flat(
        {name: each for name, each in used.items() if each is not None}
    ).items():
        if value != defaults.get(name):
            keys[name] = (
                value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
            )
    # Given alone, that one would stand for both.
    if "tune.nocall_share" in keys:
        keys["tune.field_nocall_share"] = str(info.tune.field_nocall_share)
    return [key(*each) for each in keys.items()]


def frozen_backbone_keys(settings: Settings) -> list[str]:
    """Those of the experiment's classifier, if it has such a backbone, for its detectors."""
    classifier = find_current_classifier(settings.out)
    if settings.waveform or not (classifier and classifier.config.frozen):
        return []
    if "backbone.name" in settings.given:
        raise InputError(
            f"The classifier has backbone={classifier.config.backbone.name}, and so must its "
            "detectors. Drop backbone=."
        )
    return [key(*each) for each in _frozen_keys("classifier", classifier.config).items()]


def _frozen_keys(role: str, config: RunConfig) -> dict[str, str]:
    own = config.backbone.as_keys() if config.frozen else {}
    return {f"{role}.{name}": value for name, value in own.items()}


def _recipe(config: RunConfig) -> dict[str, Any]:
    recipe = {name: getattr(config, name) for name in Recipe.model_fields}
    recipe["train"] = config.train.model_copy(update=dict.fromkeys(config.automatic))
    # A dump leaves out the values of format 1, which need not be the defaults.
    recipe["augment"] = dict(config.augment)
    return {
        name: each for name, each in recipe.items() if name != "backbone" or config.has_backbone
    }


def _flat(values: object) -> dict[str, Any]:
    """By the keys that a user types."""
    return {
        re.sub(r"^method\.", "detector.", name): value
        for name, value in flattened(to_jsonable_python(values))
    }
