"""Naming runs by the keys in which they differ."""

from collections.abc import Mapping, Sequence
from typing import Any

from birdnd.encoders.choice import FORMAT_1_ENCODER
from birdnd.runs.run_config import RunConfig
from birdnd.values import flattened

# These follow from the others, or have a column of their own.
UNNAMED = (
    "part",
    "parent",
    "dataset",
    "label_noise",
    "members",
    "overlaps_pieces",
    "teacher",
    "taught_by",
)
# Each loss and each detector.trunk brings defaults of its own, which say nothing new.
DECIDED_BY = {"loss": "loss.name", "unlabelled": "loss.name", "train": "detector.trunk"}
# What a config means where it lacks the key.
LEFT_OUT = {"augment.faint_db": 0} | FORMAT_1_ENCODER


def describe(configs: Sequence[RunConfig]) -> list[str]:
    """Each one's method and loss, and its keys that differ from those of another of its method."""
    keys = [dict(flattened(config.identity())) for config in configs]
    return [_describe(own, [each for each in keys if _kind(each) == _kind(own)]) for own in keys]


def _kind(keys: Mapping[str, Any]) -> tuple[str | None, str | None]:
    """The method, and any frozen backbone, since that brings defaults of its own too."""
    return keys.get("detector.name"), keys.get("frozen") and keys["backbone.name"]


def _describe(own: Mapping[str, Any], peers: Sequence[Mapping[str, Any]]) -> str:
    method, frozen = _kind(own)
    words = list(filter(None, (method, frozen or own.get("detector.trunk"), own.get("loss.name"))))
    for key, value in own.items():
        if key in (*UNNAMED, "detector.trunk", "loss.name"):
            continue
        fixed = DECIDED_BY.get(key.partition(".")[0])
        alike = [each for each in peers if not fixed or each.get(fixed) == own.get(fixed)]
        # To lack an augmentation or a teacher is a difference, but to lack its other keys is not.
        is_choice = key.startswith(("augment.extra.", "teacher.")) and key.endswith(
            (".name", ".file")
        )
        lacking = LEFT_OUT.get(key, None if is_choice else value)
        if any(each.get(key, lacking) != value for each in alike):
            words.append(f"{key.removeprefix('loss.')}={value}")
    return " ".join(words)
