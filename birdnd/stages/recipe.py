"""The keys that train an experiment's model again."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from birdnd.config import Job
from birdnd.experiment.run_files import run_folder
from birdnd.experiment.runs import Run, RunConfig, current_classifier
from birdnd.models.model_file import ModelInfo
from birdnd.settings import Recipe, Settings, flattened


def recipe_keys(out: Path, info: ModelInfo) -> list[str]:
    """What `run` needs beside `out=`, as key=value, wherever that is not the default."""
    config = current_classifier(out).config
    common: dict[str, Any] = {"seed": config.seed, "refit": config.refit, "teacher": config.teacher}
    common |= {"gate": info.gate, "tune": info.tune}
    keys = dict(_role_keys("classifier", config))
    folders = (run_folder(out, part.run) for part in info.parts.values() if part.scopes)
    if detector := next((Run.read(each) for each in folders if each.result.is_file()), None):
        keys |= _role_keys("detector", detector.config)
        assert detector.config.detector
        method = detector.config.detector
        keys |= _differing({"detector": method}, {"detector": method.name})
    keys |= _differing(common, {})
    # Given alone, that one would stand for both.
    if "tune.nocall_share" in keys:
        keys["tune.field_nocall_share"] = str(info.tune.field_nocall_share)
    return [f"{key}={value}" for key, value in keys.items()]


def _role_keys(role: str, config: RunConfig) -> Iterator[tuple[str, str]]:
    recipe = {name: getattr(config, name) for name in Recipe.model_fields}
    recipe["train"] = config.train.model_copy(update=dict.fromkeys(config.automatic))
    if not config.has_trunk:
        del recipe["backbone"]
    for key, value in _differing(recipe, {"loss": config.loss.name}).items():
        yield f"{role}.{key}", value


def _differing(values: Mapping[str, Any], choices: Mapping[str, str]) -> dict[str, str]:
    """`choices` name options of config groups, each of which brings defaults of its own."""
    plain, chosen = (_flat(Job(each).settings()) for each in ({}, choices))
    keys = {group: name for group, name in choices.items() if plain[f"{group}.name"] != name}
    given = {name: each for name, each in values.items() if each is not None}
    for key, value in flattened(to_jsonable_python(given)):
        if value != chosen[key]:
            keys[key] = (
                value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
            )
    return keys


def _flat(settings: Settings) -> dict[str, Any]:
    return dict(flattened(settings.model_dump(mode="json")))
