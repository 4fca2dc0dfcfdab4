"""The one file that prediction needs: safetensors weights with a JSON description."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, ValidationError, model_validator
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from birdnd.arrays import Flags
from birdnd.audio.fingerprint import Sounds
from birdnd.decision.rule import Decision, probability, rule_meant
from birdnd.decision.scopes import Scope, watched_groups
from birdnd.encoders.choice import HasEncoder
from birdnd.encoders.waveform.frozen import WaveformEncoder
from birdnd.errors import InputError
from birdnd.models.model_card import ModelCard
from birdnd.ownership import publishing_file
from birdnd.settings import GateSettings, TuneSettings
from birdnd.storage import digest, write_bytes
from birdnd.values import GROUP_NAMES, AskedRule, Count, Frozen, Purpose, Rule, SpeciesName, is_none
from birdnd.versions import Versions

FORMAT_VERSION = 2
METADATA_KEY = "birdnd"
CLASSIFIER = "classifier"
# The prefix of the weights in a checkpoint, which holds one network.
NETWORK = "network"
# Beside a network's weights, the bytes of its ONNX graph, if it has one.
GRAPH, GRAPH_INPUT, GRAPH_OUTPUTS = "onnx", "inputs", ("logits", "features")
# The graph of a frozen backbone, which lies beside the weights of one of the parts that use it.
BACKBONE = "backbone_onnx"

# The prefix of the tensors that describe the recordings that a model learned from.
LEARNED_FROM = "learned_from"

Weights = dict[str, NDArray[Any]]


class Part(Frozen):
    """One network. `backbone` is None without an encoder of its own. A classifier has no `scopes`.

    `frames` is the length of the pieces that it was trained on. A `shared` one takes the
    classifier's features. A `foreign` one came from a user's code, so only its graph can run it.
    The same holds for a `frozen` one, which takes the features of the model's frozen backbone.
    """

    run: str
    backbone: str | None
    frames: Count
    scopes: tuple[Scope, ...] = ()
    shared: bool
    foreign: bool = False
    frozen: bool = False

    @property
    def is_graph_only(self) -> bool:
        return self.foreign or self.frozen


class ModelInfo(HasEncoder):
    """`parts` are the classifier, any others averaged with it, and the networks of `detector`.

    `auto` means `best_rule`. `candidates` names all the runs that the parts were chosen from.
    `decisions` are tuned for submissions. Format 1 has no others for field audio, and no `card`.
    `detector_waveform` is the encoder of detectors on a frozen backbone, beside a CNN.
    An `untrained` model has no head, and its logits are those of its backbone.
    """

    format_version: int = FORMAT_VERSION
    species: tuple[str, ...]
    names: dict[str, SpeciesName]
    group_of: tuple[int, ...]
    detector: str | None
    parts: dict[str, Part]
    candidates: str
    weights_digest: str
    decisions: dict[Rule, Decision]
    field_decisions: dict[Rule, Decision] | None = None
    best_rule: Rule
    gate: GateSettings
    tune: TuneSettings
    versions: Versions = Field(default_factory=dict)
    card: ModelCard | None = None
    classifier_digest: str = ""
    learned_from_digest: str | None = None
    detector_waveform: WaveformEncoder | None = Field(default=None, exclude_if=is_none)
    untrained: bool = False

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        groups = self.groups if self.best_rule in self.decisions else 0
        field = self.field_decisions or self.decisions
        every = [*self.decisions.values(), *field.values()]
        sizes = {(len(each.thresholds), len(each.cutoffs)) for each in every}
        if (
            sizes != {(len(self.species), groups)}
            or field.keys() != self.decisions.keys()
            or len(self.group_of) != len(self.species)
            or not set(self.group_of) <= set(range(groups))
            or not (CLASSIFIER in self.parts and self.parts[CLASSIFIER].backbone)
            or bool(self.detector) != bool(self.scopes)
            or not set().union(*self.scopes) <= set(range(len(self.species)))
        ):
            raise ValueError("species, groups and thresholds do not match")
        return self

    @property
    def groups(self) -> int:
        return len(self.decisions[self.best_rule].cutoffs)

    @property
    def scopes(self) -> list[Scope]:
        return [scope for part in self.parts.values() for scope in part.scopes]

    @property
    def judges_species(self) -> bool:
        """Detectors on a frozen backbone beside a CNN can have each species as a group."""
        is_apart = self.group_of == tuple(range(self.groups))
        return bool(self.detector_waveform) and is_apart

    def group_name(self, group: int) -> str:
        return self.species[group] if self.judges_species else GROUP_NAMES[group]

    def decision(self, rule: AskedRule, tuned_for: Purpose) -> Decision | None:
        """None if the model lacks the detectors for that rule."""
        decisions = (tuned_for == "field" and self.field_decisions) or self.decisions
        return decisions.get(rule_meant(rule, self.best_rule))

    def own_decision(self, tuned_for: Purpose) -> Decision:
        """Under the rule that it was tuned with."""
        decision = self.decision(self.gate.rule, tuned_for)
        assert decision
        return decision

    def threshold_scores(self, decision: Decision) -> dict[str, float]:
        """Its thresholds from 0 to 1, by label."""
        scores = probability(np.array(decision.thresholds)).tolist()
        return dict(zip(self.species, scores, strict=True))

    def scorer(self, decision: Decision) -> str:
        """Names what produced a score. A spreadsheet takes it for no number."""
        weights = self.weights_digest if decision.rule == "soft" else self.classifier_digest
        return f"m{digest([weights, decision.rule == 'soft', decision.smoothing or None])}"

    @cached_property
    def watched(self) -> Flags:
        """Which groups each of the detectors' outputs speaks for, [output, group]."""
        return watched_groups(self.scopes, np.array(self.group_of), self.groups)


@dataclass(frozen=True)
class Model:
    """A description, tensors named <part>.<parameter>, and the recordings that it learned from."""

    info: ModelInfo
    weights: Weights
    learned_from: Sounds | None = None

    def graph(self, part: str) -> bytes:
        """Empty if it has none."""
        return self.weights.get(f"{part}.{GRAPH}", np.empty(0)).tobytes()

    def graphs(self) -> dict[str, bytes] | None:
        """Each part's graph, if all have one."""
        graphs = {part: self.graph(part) for part in self.info.parts}
        return graphs if all(graphs.values()) else None

    def backbone_graph(self) -> bytes:
        """Empty if no part is frozen."""
        own = (each for key, each in self.weights.items() if key.endswith(f".{BACKBONE}"))
        return next(own, np.empty(0)).tobytes()

    def spanning(self, seconds: float) -> Self:
        """With windows of that length, if its backbone hears shorter ones."""
        waveform = self.info.waveform and self.info.waveform.spanning(seconds)
        return replace(self, info=self.info.model_copy(update={"waveform": waveform}))


def weights_of(weights: Mapping[str, NDArray[Any]], part: str) -> Weights:
    """The tensors named <part>.<name>, by name."""
    prefix = f"{part}."
    return {key.removeprefix(prefix): a for key, a in weights.items() if key.startswith(prefix)}


def digest_weights(weights: Weights) -> str:
    total = hashlib.sha256()
    for name in sorted(weights):
        total.update(np.ascontiguousarray(weights[name]).data)
    return total.hexdigest()


def digests_of(weights: Weights, parts: Mapping[str, Part], method: str | None) -> dict[str, str]:
    """These stay the same when only thresholds change, so that stored scores stay valid."""
    voting = {key: a for key, a in weights.items() if not parts[key.partition(".")[0]].scopes}
    return {
        # The loudness gate has no weights, so the method has to count as well.
        "weights_digest": digest([digest_weights(weights), method]),
        "classifier_digest": digest([digest_weights(voting), parts[CLASSIFIER].frames]),
    }


def write_model(path: Path, model: Model) -> Model:
    """Returns it as the file describes it."""
    sounds = vars(model.learned_from) if model.learned_from else {}
    tensors = model.weights | {f"{LEARNED_FROM}.{name}": each for name, each in sounds.items()}
    update = {
        "format_version": FORMAT_VERSION,
        "learned_from_digest": digest_weights(sounds) if sounds else None,
    }
    info = model.info.model_copy(update=update)
    with publishing_file(path) as staged:
        write_bytes(staged, save(tensors, {METADATA_KEY: info.model_dump_json()}))
    return replace(model, info=info)


def read_model(path: Path) -> Model:
    """All of it from one opening of the file, since `tune` may replace that at any time."""
    if not path.is_file():
        raise InputError(
            f"There is no model file {path.absolute()}. "
            "Check model=, or make one with `birdnd run`. model=birdnet needs no training."
        )
    remedy = "Copy it again, or delete it and write it anew with `birdnd tune`."
    try:
        with safe_open(path, "numpy") as file:
            info = _described(json.loads((file.metadata() or {})[METADATA_KEY]), path)
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        sounds = weights_of(tensors, LEARNED_FROM)
        learned_from = Sounds(**sounds) if sounds else None
        weights = {key: a for key, a in tensors.items() if not key.startswith(f"{LEARNED_FROM}.")}
        digests = digests_of(weights, info.parts, info.detector)
    except SafetensorError as error:
        raise InputError(
            f"{path} is cut short or is not a model file ({error}). {remedy}"
        ) from error
    except (KeyError, TypeError, AttributeError, json.JSONDecodeError, ValidationError) as error:
        raise InputError(
            f"{path} is not a birdnd model. Set model= to a file that `birdnd tune` wrote."
        ) from error
    sounds_fit = info.learned_from_digest in (None, digest_weights(sounds))
    if digests["weights_digest"] != info.weights_digest or not sounds_fit:
        raise InputError(
            f"{path} is damaged: its contents are not those that were written. {remedy}"
        )
    for encoder in filter(None, (info.encoder, info.detector_waveform)):
        encoder.code.front_end.require(info.versions, path)
    return Model(info.model_copy(update=digests), weights, learned_from)


def _described(description: Any, path: Path) -> ModelInfo:
    if description["format_version"] > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {description['format_version']}, and this birdnd "
            f"reads up to {FORMAT_VERSION}. Upgrade birdnd."
        )
    if description["format_version"] == 1:
        # For when it is next tuned. A share that the user chose holds for field audio too.
        share = description["tune"]["nocall_share"]
        description["tune"]["field_nocall_share"] = {0.55: 0.95}.get(share, share)
        sections = {name: description.get(name) for name in HasEncoder.model_fields}
        window = HasEncoder.model_validate(sections).encoder.grid.window_frames
        for part in description["parts"].values():
            # Where its pieces did not fill a window, it took the window whole.
            part["frames"] = window if window % part["frames"] else part["frames"]
    for part in description["parts"].values():
        part.setdefault("shared", not part["backbone"] and description["detector"] != "loudness")
    return ModelInfo.model_validate(description)
