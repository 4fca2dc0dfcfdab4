"""Every setting as a validated, frozen value. The defaults are in `configs/`."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from birdnd.components import Component
from birdnd.encoders.choice import HasEncoder
from birdnd.encoders.protocol import BackboneSettings, Encoder
from birdnd.pretrained.catalogue import model_place, published_name
from birdnd.storage import digest
from birdnd.values import (
    GROUP_NAMES,
    AskedRule,
    Count,
    Frozen,
    Index,
    LabelNoiseKind,
    Location,
    NonNegative,
    Objective,
    OutputFormat,
    Positive,
    Purpose,
    Range,
    SampleRate,
    Share,
    SubmissionFormat,
    is_none,
    nested,
)


class DataSettings(Frozen):
    root: Location
    layout: Literal["auto", "kaggle", "folders", "annotations"]
    label_column: str | None
    complete: bool
    soundscapes: bool
    channel: Count | None
    noise: Location | None
    nocall: Location | None
    unlabelled: Location | None
    reviewed: Location | None
    label_noise: Annotated[float, Field(ge=0, lt=1)]
    label_noise_kind: LabelNoiseKind


class SplitSettings(Frozen):
    folds: Annotated[Count, Field(ge=2, le=100)]
    fold: Index | Literal["all"]
    by: str
    strangers: Annotated[float, Field(ge=0, le=0.5)]
    groups: Annotated[Count, Field(le=len(GROUP_NAMES))]
    seed: Index
    # Left out at 0, so that the corpora of format 1 keep their names.
    faint_db: float = Field(default=0, ge=0, le=40, exclude_if=lambda decibels: not decibels)

    @model_validator(mode="after")
    def _fold_exists(self) -> Self:
        if self.fold != "all" and self.fold >= self.folds:
            raise ValueError(f"split.fold counts from 0, so it must be below {self.folds}")
        if self.fold != "all" and self.strangers:
            raise ValueError("The model would never learn split.strangers. Set split.fold=all")
        return self


class AugmentSettings(Frozen):
    mix: Share
    gain_db: NonNegative
    background: Share
    denoise: Share
    other_background: Share
    coloured_noise: Share
    snr_db: Range
    # Left out at 0, so that the runs of format 1 keep their names.
    faint_db: float = Field(default=0, ge=0, le=40, exclude_if=lambda decibels: not decibels)
    distance_db: NonNegative
    low_pass: Share
    shift_bands: Index
    stretch: Annotated[float, Field(ge=0, lt=1)]
    mask_bands: Share
    mask_frames: Share
    extra: dict[str, Component] = Field(default_factory=dict, exclude_if=lambda each: not each)


class TrainSettings(Frozen):
    steps: Count | None
    batch_size: Annotated[Count, Field(ge=2)]
    crop: Annotated[float, Field(gt=0, le=1)]
    pieces: Annotated[Count, Field(le=16)] | None
    mask_secondary: bool
    lr: Positive | None
    weight_decay: NonNegative
    ce_share: Share
    balance: Share
    nocall_share: Annotated[float, Field(ge=0, le=0.5)]
    precision: Literal["auto", "fp32", "bf16", "fp16"]
    compile: bool
    checkpoint_s: NonNegative

    def crop_frames(self, encoder: Encoder) -> int:
        return encoder.piece_length(self.crop)


class RefitSettings(Frozen):
    """What the network that learns from every recording takes from those of the folds."""

    fold_steps: Annotated[float, Field(gt=0, le=1)]
    average: bool
    distil: Share
    choose_windows: bool
    hard_negatives: Share
    pseudo_labels: Annotated[float, Field(ge=0, le=0.5)]


class TeacherSettings(Frozen):
    """A published model by its `name`, or the user's own `file`."""

    name: Literal["birdnet", "birdnet3"] | None = Field(default=None, exclude_if=is_none)
    file: Location | None
    sample_rate: SampleRate | None
    output: str | None
    weight: Positive

    @property
    def is_given(self) -> bool:
        return bool(self.name or self.file)


class Recipe(Frozen):
    """How one network is trained."""

    backbone: BackboneSettings
    loss: Component
    augment: AugmentSettings
    train: TrainSettings

    def drawing(self, batches: int) -> Self:
        """For a mixer that makes this many batches as one."""
        train = self.train.model_copy(update={"batch_size": batches * self.train.batch_size})
        return self.model_copy(update={"train": train})


class GateSettings(Frozen):
    """`detector` is the name of a nocall method, or auto."""

    rule: AskedRule
    detector: str


class TuneSettings(Frozen):
    nocall_share: Annotated[float, Field(ge=0, lt=1)]
    field_nocall_share: Annotated[float, Field(ge=0, lt=1)]
    objective: Objective
    ensemble: bool

    def share_for(self, purpose: Purpose) -> float:
        return self.field_nocall_share if purpose == "field" else self.nocall_share


class Region(Frozen):
    """Where recordings were made, and the least `occurrence` there of a bird that is reported."""

    latitude: Annotated[float, Field(ge=-90, le=90)] | None
    longitude: Annotated[float, Field(ge=-180, le=180)] | None
    occurrence: Share | None

    @model_validator(mode="after")
    def _is_a_place(self) -> Self:
        if (self.latitude is None) != (self.longitude is None):
            raise ValueError("Give both predict.latitude and predict.longitude, in decimal degrees")
        return self


class PredictSettings(Region):
    engine: Literal["auto", "torch"]
    jobs: Annotated[Count, Field(le=10_000)]
    job: Index | None
    overlap_s: NonNegative
    channel: Count | None
    formats: tuple[OutputFormat, ...]
    species: str | None
    non_birds: bool
    tuned_for: Purpose | None
    threshold: Share | None
    thresholds: Location | None
    smooth: Annotated[float, Field(ge=0, le=0.5)]
    merge: bool
    merge_gap_s: NonNegative
    removed: bool
    embeddings: bool
    retrained: bool
    timezone: str | None
    time_from: Literal["header", "name"]

    @model_validator(mode="after")
    def _job_exists(self) -> Self:
        if self.job is not None and self.job >= self.jobs:
            raise ValueError(f"predict.job counts from 0, so predict.jobs must be above {self.job}")
        return self


class SearchSettings(Frozen):
    """`start_s` and `end_s` are a stretch of the example."""

    start_s: Annotated[float, Field(ge=0, le=1e7)]
    end_s: Positive | None
    matches: Annotated[Count, Field(le=100_000)]

    @model_validator(mode="after")
    def _is_a_stretch(self) -> Self:
        if self.end_s is not None and self.end_s <= self.start_s:
            raise ValueError("search.end_s must lie after search.start_s")
        return self


class SubmissionSettings(Frozen):
    format: SubmissionFormat | None
    path: Location


class ReportSettings(Frozen):
    clips: Annotated[Index, Field(le=1000)] | None
    voices: bool


class ReviewSettings(Frozen):
    precision: Annotated[float, Field(gt=0, le=1)]
    folder: Location


class ServeSettings(Frozen):
    port: Annotated[Index, Field(le=65_535)]


class ExportSettings(Frozen):
    path: Location


class Settings(HasEncoder):
    """All that one job goes by. `config.resolving` makes it, once.

    `classifier` and `detector` have the training keys, and `method` the other `detector.*`.
    `given` are the keys that the user set, by typing or in a config file. `swept` has those in
    which this job differs from the others of its sweep.
    """

    classifier: Recipe
    detector: Recipe
    method: Component
    data: DataSettings
    split: SplitSettings
    refit: RefitSettings
    teacher: TeacherSettings
    gate: GateSettings
    tune: TuneSettings
    predict: PredictSettings
    search: SearchSettings
    submission: SubmissionSettings
    report: ReportSettings
    review: ReviewSettings
    serve: ServeSettings
    export: ExportSettings
    out: Location
    cache: Location
    model: Annotated[Location, BeforeValidator(model_place)]
    models: tuple[Location, ...]
    input: Location | None
    results: Location | None
    labels: Location | None
    sites: Location | None
    like: Location | None
    group: str | None
    seed: Index
    device: Annotated[str, Field(pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$")]
    given: frozenset[str]
    swept: dict[str, str]

    def over[Section: Frozen](self, name: str, stored: Section) -> Section:
        """A section as a model file or results folder has it, but for the given keys."""
        own = getattr(self, name)
        return stored.model_copy(
            update={key: value for key, value in own if f"{name}.{key}" in self.given}
        )

    def giving(self, keys: Mapping[str, Any]) -> Settings:
        """As if these keys had been given too. Others that refer to them do not follow."""
        update = {
            name: getattr(self, name).model_copy(update=value) if isinstance(value, dict) else value
            for name, value in nested(keys).items()
        }
        return self.model_copy(update=update | {"given": self.given.union(keys)})

    @property
    def names_model(self) -> bool:
        """A model file that the user names is used as it is. The experiment's own is kept tuned."""
        return "model" in self.given

    @property
    def model_origin(self) -> str:
        """What names the same model from any folder."""
        return published_name(self.model) or str(self.model.absolute())

    @property
    def label(self) -> str:
        return " ".join(f"{key}={value}" for key, value in self.swept.items())

    @property
    def folder_name(self) -> str:
        """Like seed-1. A label that has to be changed more than that gets a hash as well."""
        name = self.label.replace("=", "-").replace(" ", "_")
        safe = re.sub(r"[^\w.-]+", "_", name)[:100]
        return safe if safe == name else f"{safe}-{digest(self.label)}"
