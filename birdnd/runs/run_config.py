"""A run is one trained network. Its config has all that shaped it, and gives it its name."""

from typing import Any

from pydantic import Field, model_validator

from birdnd.components import Component
from birdnd.encoders.choice import HasEncoder
from birdnd.models.model_file import CLASSIFIER
from birdnd.settings import Recipe, RefitSettings, TeacherSettings
from birdnd.storage import digest, file_digest
from birdnd.values import is_none
from birdnd.versions import FIRST_VERSION, Versions


class RunConfig(Recipe, HasEncoder):
    """`part` is the network's name in a model. `parent` is the classifier whose encoder it shares.

    `dataset` and `unlabelled` are digests of the audio and labels that it learns from. The
    network of a `fold` serves one that learns from all folds, which names those as `members`.
    `automatic` are the keys of `train` that were not given, and followed from the corpus.
    `frozen` names the graph of a frozen backbone, whose features the network takes, and
    `taught_by` that of a published teacher.
    """

    dataset: str
    unlabelled: str | None
    label_noise: str
    seed: int
    processes: int = 1
    part: str = CLASSIFIER
    detector: Component | None = None
    parent: str | None = None
    teacher: TeacherSettings | None = None
    refit: RefitSettings | None = None
    fold: int | None = None
    members: tuple[str, ...] = ()
    automatic: tuple[str, ...] = ()
    versions: Versions = Field(default_factory=dict)
    learns: bool
    frozen: str | None = Field(default=None, exclude_if=is_none)
    taught_by: str | None = Field(default=None, exclude_if=is_none)
    # Format 1 took a window whole, where its pieces did not fill one.
    overlaps_pieces: bool = False

    @property
    def frames(self) -> int:
        """How much of a window the network takes at once in prediction."""
        frames, window = self.train.crop_frames(self.encoder), self.encoder.grid.window_frames
        return frames if self.overlaps_pieces or not window % frames else window

    @property
    def has_backbone(self) -> bool:
        return not self.parent and self.learns

    @model_validator(mode="before")
    @classmethod
    def _from_format_1(cls, keys: Any) -> Any:
        if not isinstance(keys, dict):
            return keys
        return {"learns": keys.get("part") != "loudness"} | keys

    @property
    def is_final_classifier(self) -> bool:
        return not self.detector and self.fold is None

    @property
    def trains_backbone(self) -> bool:
        return self.has_backbone and not self.frozen

    @property
    def is_foreign(self) -> bool:
        """Whether a user's own nocall method built the network."""
        return bool(self.detector and self.detector.is_foreign)

    def identity(self) -> dict[str, Any]:
        """All that shapes the network."""
        left_out: dict[str, Any] = {"train": {"checkpoint_s", "compile"}}
        left_out |= dict.fromkeys(("automatic", "versions", "overlaps_pieces", "learns"), True)
        identity = self.model_dump(mode="json", exclude=left_out)
        # Only what differs from format 1 counts, so that its runs keep their names.
        since: dict[str, Any] = {
            f"{stage}_version": version
            for stage, version in self.versions.items()
            if version != FIRST_VERSION
        }
        identity |= since | ({"overlaps_pieces": True} if self.overlaps_pieces else {})
        if not self.learns:
            return since | {
                "dataset": self.dataset,
                "part": self.part,
                "detector": identity["detector"] if self.is_foreign else {"name": self.part},
                "fold": self.fold,
            }
        if self.parent:
            del identity["backbone"]
        return identity

    @property
    def name(self) -> str:
        identity = self.identity()
        if self.has_backbone and self.backbone.file:
            identity["backbone"]["file"] = file_digest(self.backbone.file)
        if self.teacher and self.teacher.file:
            identity["teacher"]["file"] = file_digest(self.teacher.file)
        kind = ("" if self.fold is None else f"fold{self.fold}-") + "detector-" * bool(
            self.detector
        )
        return f"{kind}{self.part}-{digest(identity)}"
