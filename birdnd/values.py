"""Limits, and the small validated values that every layer speaks in."""

import string
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from functools import reduce
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

MIN_SAMPLE_RATE = 1_000
MAX_SAMPLE_RATE = 1_000_000
MAX_CHANNELS = 64
MAX_SPECIES = 20_000
MAX_TABLE_BYTES = 512 * 2**20
GROUP_NAMES = string.ascii_uppercase
NOCALL = "nocall"

Share = Annotated[float, Field(ge=0, le=1)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Count = Annotated[int, Field(ge=1, strict=True)]
Index = Annotated[int, Field(ge=0, lt=2**32, strict=True)]
Location = Annotated[Path, AfterValidator(Path.expanduser)]
Rule = Literal["none", "routed", "all", "any", "soft"]
AskedRule = Literal["auto", Rule]
SubmissionFormat = Literal["labels", "pairs", "scores"]
OutputFormat = Literal["raven", "audacity", "birdnet", "parquet", "kaleidoscope", "history"]
Purpose = Literal["field", "submission"]
Objective = Literal["row_f1", "accuracy", "fixed"]
LabelNoiseKind = Literal["flip", "drop"]
SampleRate = Annotated[Count, Field(ge=MIN_SAMPLE_RATE, le=MAX_SAMPLE_RATE)]


def _ordered(bounds: tuple[float, float]) -> tuple[float, float]:
    if bounds[0] > bounds[1]:
        raise ValueError("give the lower bound first")
    return bounds


Range = Annotated[tuple[float, float], AfterValidator(_ordered)]


def flattened(tree: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The leaves of a config, by their dotted keys."""
    for key, value in tree.items():
        if isinstance(value, Mapping):
            yield from flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def nested(keys: Mapping[str, Any]) -> dict[str, Any]:
    """The config that has these dotted keys."""
    tree: dict[str, Any] = {}
    for key, value in keys.items():
        *sections, name = key.split(".")
        reduce(lambda node, each: node.setdefault(each, {}), sections, tree)[name] = value
    return tree


def is_none(value: object) -> bool:
    """For a field that is stored only where it is used, so that other runs keep their names."""
    return value is None


class Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @classmethod
    def read(cls, path: Path, if_damaged: Exception) -> Self:
        try:
            return cls.model_validate_json(path.read_bytes())
        except (ValidationError, FileNotFoundError) as error:
            raise if_damaged from error


class SpeciesName(NamedTuple):
    common: str
    scientific: str


def shown_names(labels: Iterable[str], names: Mapping[str, SpeciesName]) -> dict[str, str]:
    """Each label's common name, unless it has none of its own."""
    common = {label: names[label].common if label in names else "" for label in labels}
    uses = Counter(common.values())
    return {label: name if name and uses[name] == 1 else label for label, name in common.items()}
