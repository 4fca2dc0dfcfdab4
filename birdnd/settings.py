"""Every setting as a validated, frozen value. The defaults are in `configs/`."""

import string
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from birdnd.errors import InputError

MIN_SAMPLE_RATE = 1_000
MAX_SAMPLE_RATE = 1_000_000
MAX_CHANNELS = 64
MAX_SPECIES = 20_000
MAX_TABLE_BYTES = 512 * 2**20
# CNNs shrink their input 32-fold.
LEAST_FRAMES = 32
GROUP_NAMES = string.ascii_uppercase
NOCALL = "nocall"

Share = Annotated[float, Field(ge=0, le=1)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Count = Annotated[int, Field(ge=1, strict=True)]
Index = Annotated[int, Field(ge=0, lt=2**32, strict=True)]
Location = Annotated[Path, AfterValidator(Path.expanduser)]
Rule = Literal["none", "routed", "all", "any", "soft"]
SubmissionFormat = Literal["labels", "pairs", "scores"]
Purpose = Literal["field", "submission"]
Objective = Literal["row_f1", "accuracy", "fixed"]
Method = Literal["oe", "arcface", "per_species", "loudness", "supervised"]
LabelNoiseKind = Literal["flip", "drop"]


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


class Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


class SpeciesName(NamedTuple):
    common: str
    scientific: str


def shown_names(labels: Iterable[str], names: Mapping[str, SpeciesName]) -> dict[str, str]:
    """Each label's common name, unless it has none of its own."""
    common = {label: names[label].common if label in names else "" for label in labels}
    uses = Counter(common.values())
    return {label: name if name and uses[name] == 1 else label for label, name in common.items()}


class DataSettings(Frozen):
    root: Location
    layout: Literal["auto", "kaggle", "folders", "annotations"]
    label_column: str | None
    complete: bool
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

    @model_validator(mode="after")
    def _fold_exists(self) -> Self:
        if self.fold != "all" and self.fold >= self.folds:
            raise ValueError(f"split.fold counts from 0, so it must be below {self.folds}")
        if self.fold != "all" and self.strangers:
            raise ValueError("The model would never learn split.strangers. Set split.fold=all")
        return self


class MelSettings(Frozen):
    sample_rate: Annotated[Count, Field(ge=MIN_SAMPLE_RATE, le=MAX_SAMPLE_RATE)]
    fft_size: Annotated[Count, Field(le=2**16)]
    hop_size: Count
    bands: Annotated[Count, Field(ge=32, le=1024)]
    min_hz: NonNegative
    max_hz: Positive
    window_frames: Annotated[Count, Field(ge=LEAST_FRAMES, le=4096)]

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not self.min_hz < self.max_hz <= self.sample_rate / 2:
            raise ValueError("mel.max_hz must lie between mel.min_hz and half of mel.sample_rate")
        if self.hop_size > self.fft_size:
            raise ValueError("mel.hop_size must not exceed mel.fft_size")
        return self

    def hop_frames(self, overlap_s: float) -> int:
        """From one window to the next."""
        frames = self.window_frames - round(overlap_s / self.frame_s)
        if not 1 <= frames <= self.window_frames:
            raise InputError(
                f"predict.overlap_s must be from 0 to below the window's {self.window_s:g} seconds."
            )
        return frames

    @property
    def frame_s(self) -> float:
        return self.hop_size / self.sample_rate

    @property
    def window_s(self) -> float:
        return self.window_frames * self.hop_size / self.sample_rate


class BackboneSettings(Frozen):
    name: str
    pretrained: bool
    file: Location | None


class AnyLossSettings(Frozen):
    """Positives weigh (negatives / positives)^balance times as much as negatives."""

    balance: Share


class PlainLossSettings(AnyLossSettings):
    name: Literal["ce", "mae", "rce", "nce", "nmae", "nrce"]


class LqSettings(AnyLossSettings):
    name: Literal["lq"]
    q: Annotated[float, Field(gt=0, le=1)]


class LsoftSettings(AnyLossSettings):
    name: Literal["lsoft"]
    beta: Annotated[float, Field(gt=0, le=1)]


class FocalSettings(AnyLossSettings):
    name: Literal["focal", "nfl"]
    gamma: NonNegative


class TwoPartSettings(AnyLossSettings):
    """alpha * active + beta * passive. `gamma` is for the focal parts."""

    active: Literal["nce", "nfl"]
    passive: str
    alpha: NonNegative
    beta: NonNegative
    gamma: NonNegative

    @model_validator(mode="after")
    def _not_empty(self) -> Self:
        if not self.alpha + self.beta:
            raise ValueError("loss.alpha or loss.beta must be above 0")
        return self


class AplSettings(TwoPartSettings):
    name: Literal["apl"]
    passive: Literal["mae", "rce", "nmae", "nrce"]


class AnlSettings(TwoPartSettings):
    name: Literal["anl"]
    passive: Literal["nnce", "nnfl"]
    delta: NonNegative


class NnpuSettings(AnyLossSettings):
    """`prior` is the share of positives among the unlabelled; None estimates it."""

    name: Literal["nnpu"]
    base: Literal["ce", "mae"]
    prior: Annotated[float, Field(gt=0, lt=1)] | None


LossSettings = Annotated[
    PlainLossSettings
    | LqSettings
    | LsoftSettings
    | FocalSettings
    | AplSettings
    | AnlSettings
    | NnpuSettings,
    Field(discriminator="name"),
]


class AugmentSettings(Frozen):
    mix: Share
    gain_db: NonNegative
    background: Share
    denoise: Share
    other_background: Share
    coloured_noise: Share
    snr_db: Range
    distance_db: NonNegative
    low_pass: Share
    shift_bands: Index
    stretch: Annotated[float, Field(ge=0, lt=1)]
    mask_bands: Share
    mask_frames: Share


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
    precision: Literal["auto", "fp32", "bf16"]
    compile: bool
    checkpoint_s: NonNegative

    def crop_frames(self, mel: MelSettings) -> int:
        return max(round(self.crop * mel.window_frames), LEAST_FRAMES)


class RefitSettings(Frozen):
    """What the network that learns from every recording takes from those of the folds."""

    fold_steps: Annotated[float, Field(gt=0, le=1)]
    average: bool
    distil: Share
    choose_windows: bool
    hard_negatives: Share
    pseudo_labels: Annotated[float, Field(ge=0, le=0.5)]


class TeacherSettings(Frozen):
    file: Location | None
    sample_rate: Annotated[Count, Field(ge=MIN_SAMPLE_RATE, le=MAX_SAMPLE_RATE)] | None
    output: str | None
    weight: Positive


class AnyDetectorSettings(Frozen):
    trunk: Literal["shared", "own"]


class PlainDetectorSettings(AnyDetectorSettings):
    name: Literal["oe", "per_species", "loudness", "supervised"]


class ArcFaceSettings(AnyDetectorSettings):
    """`margin` is in radians. `clean` is the share of each species' bank that is dropped."""

    name: Literal["arcface"]
    margin: Annotated[float, Field(ge=0, le=1)]
    scale: Positive
    clean: Annotated[float, Field(ge=0, lt=1)]


DetectorSettings = Annotated[PlainDetectorSettings | ArcFaceSettings, Field(discriminator="name")]


class Recipe(Frozen):
    """How one network is trained."""

    backbone: BackboneSettings
    loss: LossSettings
    augment: AugmentSettings
    train: TrainSettings

    @property
    def uses_unlabelled(self) -> bool:
        return self.loss.name == "nnpu"


class GateSettings(Frozen):
    rule: Literal["auto", Rule]
    detector: Literal["auto", Method]


class TuneSettings(Frozen):
    nocall_share: Annotated[float, Field(ge=0, lt=1)]
    field_nocall_share: Annotated[float, Field(ge=0, lt=1)]
    objective: Objective
    ensemble: bool

    def share_for(self, purpose: Purpose) -> float:
        return self.field_nocall_share if purpose == "field" else self.nocall_share


class PredictSettings(Frozen):
    engine: Literal["auto", "torch"]
    jobs: Annotated[Count, Field(le=10_000)]
    job: Index | None
    overlap_s: NonNegative
    channel: Count | None
    formats: tuple[Literal["raven", "audacity", "birdnet", "parquet"], ...]
    species: str | None
    tuned_for: Purpose | None
    threshold: Share | None
    thresholds: Location | None
    smooth: Annotated[float, Field(ge=0, le=0.5)]
    merge: bool
    merge_gap_s: NonNegative
    removed: bool
    timezone: str | None
    time_from: Literal["header", "name"]

    @model_validator(mode="after")
    def _job_exists(self) -> Self:
        if self.job is not None and self.job >= self.jobs:
            raise ValueError(f"predict.job counts from 0, so predict.jobs must be above {self.job}")
        return self


class SubmissionSettings(Frozen):
    format: SubmissionFormat | None
    path: Location


class ReportSettings(Frozen):
    clips: Annotated[Index, Field(le=1000)] | None


class ReviewSettings(Frozen):
    precision: Annotated[float, Field(gt=0, le=1)]
    folder: Location


class ExportSettings(Frozen):
    path: Location


class Settings(Recipe):
    """All the keys of the command line."""

    data: DataSettings
    split: SplitSettings
    mel: MelSettings
    refit: RefitSettings
    teacher: TeacherSettings
    detector: DetectorSettings
    gate: GateSettings
    tune: TuneSettings
    predict: PredictSettings
    submission: SubmissionSettings
    report: ReportSettings
    review: ReviewSettings
    export: ExportSettings
    out: Location
    cache: Location
    model: Location
    input: Location | None
    results: Location | None
    labels: Location | None
    group: str | None
    seed: Index
    device: Annotated[str, Field(pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$")]
