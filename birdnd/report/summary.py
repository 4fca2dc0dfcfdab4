"""A model in plain sentences, for the terminal, its page, and a paper's methods."""

import statistics
from typing import NamedTuple, get_args

import numpy as np

from birdnd.decision.rule import Decision, probability
from birdnd.errors import counted, some_of
from birdnd.figures import figure, length
from birdnd.models.model_card import Accuracy, ModelCard, ValidationFigures
from birdnd.models.model_file import CLASSIFIER, ModelInfo
from birdnd.pretrained.catalogue import PUBLISHED
from birdnd.values import Purpose, SpeciesName, shown_names

# By the harmonic mean of the birds found and the calls that were right.
VERDICTS = (
    (0.8, "looks good"),
    (0.5, "looks usable, if you check its detections by ear"),
    (0.0, "is weak. It needs more recordings or more training before you rely on it"),
)
# A species is weak if under this share of its birds are found, or of its calls are right.
WEAK, MOST_WEAK = 0.5, 5


class Measured(NamedTuple):
    """How a model did on labelled audio that is not its corpus, which `what` names."""

    what: str
    accuracy: Accuracy


def how_good(info: ModelInfo, test: Measured | None = None) -> list[str]:
    """A test set gives the verdict where there is one, since validation flatters."""
    figures = info.card and info.card.validation
    knows = f"The model knows {counted(len(info.species), 'species')}"
    accuracy = test.accuracy if test else figures and figures.overall
    if not accuracy or accuracy.recall is None:
        return [f"{knows}. How well it finds them has not been measured."]
    verdict = next(words for least, words in VERDICTS if _f1(accuracy) >= least)
    sentences = [f"{knows} and {verdict}."]
    if test:
        sentences.append(on_labels(test))
    if figures:
        nocall = "your nocall audio" if figures.has_real_nocall else "noise"
        held_out = f"{counted(figures.recordings, 'recording')} held out of training"
        others = f"together with {nocall}"
        others += " and imitations of other birds" * (len(info.species) > 1)
        sentences.append(
            f"In validation it {_found(figures.overall)}. That was measured on {held_out}, "
            f"{'from your labelled soundscapes' if figures.on_soundscapes else others}. "
            "Recordings from other places or from further away usually score lower."
        )
        if figures.field_recall is not None:
            sentences.append(
                "For field audio birdnd uses stricter thresholds, to make fewer false calls. "
                f"Those found {figures.field_recall:.0%} of the birds in validation."
            )
        sentences += _weak_species(info, figures)
    return sentences


def on_labels(measured: Measured) -> str:
    return f"On {measured.what} the model {_found(measured.accuracy)}."


def _found(accuracy: Accuracy) -> str:
    found = (
        "had no birds to find"
        if accuracy.recall is None
        else f"found {accuracy.recall:.0%} of the birds"
    )
    if accuracy.precision is None:
        return found
    return f"{found}, and {accuracy.precision:.0%} of its calls were right"


def _f1(accuracy: Accuracy) -> float:
    return statistics.harmonic_mean([accuracy.recall or 0, accuracy.precision or 0])


def _weak_species(info: ModelInfo, figures: ValidationFigures) -> list[str]:
    names = shown_names(info.species, info.names).values()
    own = dict(zip(names, figures.by_species, strict=True))
    tested = {name: each for name, each in own.items() if each.recall is not None}
    weak = [
        f"{name} ({each.recall:.0%} found)"
        if (each.recall or 0) < WEAK
        else f"{name} ({each.precision:.0%} of its calls right)"
        for name, each in sorted(tested.items(), key=lambda pair: _f1(pair[1]))
        if min(each.recall or 0, each.precision or 0) < WEAK
    ]
    sentences = [
        f"Weak in validation, worst first: {some_of(weak, MOST_WEAK)}. "
        "More recordings of these should help."
        if weak
        else "No species was weak in validation."
    ]
    if untested := [name for name in own if name not in tested]:
        cause = (
            "Not in the soundscapes, so not tested"
            if figures.on_soundscapes
            else "Too few recordings to test"
        )
        sentences.append(f"{cause}: {some_of(untested, MOST_WEAK)}.")
    return sentences


def species_rows(info: ModelInfo) -> tuple[list[str], list[list[str]]]:
    """A header, and a row for each species. Columns that the model cannot fill are left out."""
    card, names = info.card, [info.names.get(each, SpeciesName("", "")) for each in info.species]
    columns = {
        "species": list(info.species),
        "common name": [each.common for each in names],
        "scientific name": [each.scientific for each in names],
    }
    if card and card.training:
        columns["training clips"] = [f"{each:,}" for each in card.training.clips]
    if card and card.validation:
        found = card.validation.by_species
        columns["birds found"] = [_percent(each.recall) for each in found]
        columns["calls right"] = [_percent(each.precision) for each in found]
    for purpose in get_args(Purpose):
        scores = probability(np.array(info.own_decision(purpose).thresholds))
        columns[f"{purpose} threshold"] = list(map(figure, scores.tolist()))
    columns = {title: cells for title, cells in columns.items() if any(cells)}
    return list(columns), [list(row) for row in zip(*columns.values(), strict=True)]


def _percent(share: float | None) -> str:
    return "n/a" if share is None else f"{share:.0%}"


def methods_paragraph(info: ModelInfo, decision: Decision) -> str:
    card, backbone = info.card, info.parts[CLASSIFIER].backbone or ""
    program = f"birdnd {card.birdnd_version}" if card else "birdnd"
    sentences = [
        f"We detected {counted(len(info.species), 'species')} with {program}.",
        info.encoder.describe(backbone),
    ]
    if card:
        sentences.append(_training(card, info.parts[CLASSIFIER].frozen))
    if info.waveform and backbone in PUBLISHED:
        sentences.append("For the species that both know, their logits were blended.")
    if (voters := sum(not part.scopes for part in info.parts.values())) > 1:
        sentences.append(
            f"Its logits were averaged with those of {counted(voters - 1, 'other network')}."
        )
    if decision.rule != "none":
        method = (card and card.detectors) or info.detector
        sentences.append(
            f"Nocall detectors ({method}) removed detections by the '{decision.rule}' rule."
        )
    figures = card and card.validation
    if card and figures:
        held_out = f"{card.folds}-fold cross-validation" if card.folds > 1 else "a held-out set"
        sentences.append(
            f"Each species' threshold was tuned for F1 on {held_out} "
            f"({counted(figures.recordings, 'recording')}), with {info.tune.nocall_share:.0%} of "
            "the weight on windows without a target species."
        )
    field, lenient = (info.decision(decision.rule, each) for each in get_args(Purpose))
    is_measured = figures and figures.chosen.rule == decision.rule
    if decision not in (field, lenient):
        sentences.append("We then set thresholds, species or smoothing of our own: [say how].")
    elif figures and is_measured and decision == lenient:
        sentences.append(f"There the model {_found(figures.overall)}.")
    elif decision != lenient:
        sentences.append(
            f"For field audio the thresholds were raised to suit "
            f"{info.tune.field_nocall_share:.0%} nocall."
        )
        if figures and is_measured:
            sentences.append(
                f"Validation then found {_percent(figures.field_recall)} of the birds."
            )
    return " ".join(sentences)


def _training(card: ModelCard, is_frozen: bool) -> str:
    start = {
        "published": "its published weights",
        "file": "weights of our own",
        "model": "an earlier birdnd model",
        "random": "random weights",
    }
    corpus = ""
    if facts := card.training:
        corpus = f" on {counted(facts.recordings, 'recording')} ({length(facts.hours * 3600)})"
        corpus += f" and {counted(facts.nocall_clips, 'nocall clip')}" * bool(facts.nocall_clips)
    if card.label_noise != "none":
        corpus += f", with labels spoiled on purpose ({card.label_noise}),"
    subject = (
        "A classifier on its embeddings" if is_frozen else f"Starting from {start[card.start]}, it"
    )
    return (
        f"{subject} was trained{corpus} for {card.train.steps:,} steps "
        f"of {card.train.batch_size} windows (AdamW, learning rate {card.train.lr:.2g}, loss "
        f"{card.loss}, seed {card.seed}){', with data augmentation' * card.augmented}"
        f"{', while also following a teacher model' * card.has_teacher}."
    )
