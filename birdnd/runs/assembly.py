"""Putting runs and their tuned thresholds together as a model."""

from collections.abc import Sequence
from statistics import fmean

from birdnd.audio.fingerprint import Sounds
from birdnd.decision.rule import Decision
from birdnd.decision.search import Tuned
from birdnd.models.model_card import ModelCard
from birdnd.models.model_file import BACKBONE, Model, ModelInfo, Part, digests_of
from birdnd.runs.gates import Gate
from birdnd.runs.record import read_record
from birdnd.runs.run_files import read_backbone
from birdnd.settings import Settings
from birdnd.values import Rule


def assemble(
    settings: Settings,
    gate: Gate,
    tuned: Sequence[Tuned],
    best_rule: Rule = "none",
    field: Sequence[Decision] = (),
    candidates: str = "",
    card: ModelCard | None = None,
) -> Model:
    config, result = gate.classifier.config, gate.classifier.result
    runs = gate.runs
    if settings.tune.ensemble:
        runs |= {f"fold{run.config.fold}": run for run in gate.classifier.members()}
    weights = {
        f"{part}.{name}": array
        for part, run in runs.items()
        for name, array in run.weights().items()
    }
    for part, run in runs.items():
        if run.config.frozen:
            weights[f"{part}.{BACKBONE}"] = read_backbone(run.folder, run.config.frozen)
            break
    parts = {
        part: Part(
            run=run.name,
            backbone=run.config.backbone.name if run.config.has_backbone else None,
            frames=run.config.frames,
            scopes=run.result.scopes,
            shared=bool(run.config.parent or (config.frozen and run.config.frozen)),
            frozen=bool(run.config.frozen),
            foreign=run.config.is_foreign,
        )
        for part, run in runs.items()
    }
    config.encoder.code.front_end.require(config.versions, gate.classifier.folder.path)
    digests = digests_of(weights, parts, gate.method)
    info = ModelInfo(
        species=result.species,
        names=read_record(settings.out).names,
        group_of=gate.group_of,
        **config.encoder_sections(),
        detector=gate.method,
        detector_waveform=gate.beside,
        parts=parts,
        candidates=candidates,
        weights_digest=digests["weights_digest"],
        classifier_digest=digests["classifier_digest"],
        decisions={
            each.decision.rule: for_prediction(each.decision, gate, settings) for each in tuned
        },
        field_decisions={each.rule: for_prediction(each, gate, settings) for each in field} or None,
        best_rule=best_rule,
        gate=settings.gate,
        tune=settings.tune,
        versions=(gate.detectors[0].config.versions if gate.beside else {}) | config.versions,
        card=card,
    )
    # An ensemble's classifiers have mostly learned from the same.
    lists = filter(None, (run.learned_from() for run in gate.voters))
    sounds = list({each.content.tobytes(): each for each in lists}.values())
    return Model(info, weights, Sounds.joined(sounds) if sounds else None)


def for_prediction(decision: Decision, gate: Gate, settings: Settings) -> Decision:
    """With the threshold for whole recordings, and all of them moved for an ensemble."""
    result = gate.classifier.result
    offset = result.ensemble_offset * settings.tune.ensemble
    wholes = [own for run in gate.voters if (own := run.result.whole_threshold) is not None]
    whole = fmean(wholes) + offset if wholes else None
    thresholds = tuple(each + offset for each in decision.thresholds)
    return decision.model_copy(update={"thresholds": thresholds, "whole_threshold": whole})
