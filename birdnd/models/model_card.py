"""What a model file says of how it was trained, and of how it did on validation."""

from typing import Literal

from birdnd.settings import TrainSettings
from birdnd.values import Frozen, Rule


class TrainingFacts(Frozen):
    """`clips` has a count for each species, and `licence` is the backbone's.

    `inherited_licences` are those of other models that it has learned from.
    """

    recordings: int
    hours: float
    clips: tuple[int, ...]
    nocall_clips: int
    licence: str | None
    inherited_licences: tuple[str, ...] = ()
    is_fine_tuned: bool = False

    @property
    def licences(self) -> tuple[str, ...]:
        return tuple(filter(None, (self.licence, *self.inherited_licences)))


class RuleFigures(Frozen):
    """One gate rule of one nocall method. `false_per_hour` is by kind of nocall."""

    detector: str | None
    rule: Rule
    f1: float
    checked_f1: float
    auc: float | None
    false_per_hour: dict[str, int]


class Accuracy(Frozen):
    """The share of the birds that were found, and of the calls that were right."""

    recall: float | None
    precision: float | None


class ValidationFigures(Frozen):
    """With the gate that the model uses, and thresholds for submissions unless named `field_`."""

    recordings: int
    has_real_nocall: bool
    on_soundscapes: bool = False
    chosen: RuleFigures
    cmap: float | None
    overall: Accuracy
    field_recall: float | None
    by_species: tuple[Accuracy, ...]
    rules: tuple[RuleFigures, ...]


class ModelCard(Frozen):
    """`training` is None for a network of format 1, and `validation` if none was possible."""

    birdnd_version: str
    start: Literal["published", "file", "model", "random"]
    loss: str
    label_noise: str
    detectors: str | None
    detector_licence: str | None = None
    train: TrainSettings
    augmented: bool
    seed: int
    folds: int
    has_teacher: bool
    training: TrainingFacts | None
    partner_licences: tuple[str, ...] = ()
    validation: ValidationFigures | None

    @property
    def inherited_licences(self) -> list[str]:
        """Of the models that it learned from, and of the others in its ensemble."""
        own = self.training.inherited_licences if self.training else ()
        others = set(self.partner_licences) - {self.training and self.training.licence}
        return sorted({*own, *others})

    @property
    def licences(self) -> list[str]:
        """Of the published weights that the model holds, or was trained from."""
        own = self.training.licence if self.training else None, *self.inherited_licences
        return list(dict.fromkeys(filter(None, (*own, self.detector_licence))))
