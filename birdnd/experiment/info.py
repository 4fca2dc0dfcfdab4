"""Say what a model is."""

import numpy as np

from birdnd.decision.rule import Decision, looked_for, probability
from birdnd.errors import counted
from birdnd.experiment.jobs import Done, Jobs, only_job
from birdnd.experiment.model_choice import open_model
from birdnd.figures import figure
from birdnd.inference.ranges import range_filter
from birdnd.models.model_file import CLASSIFIER, ModelInfo
from birdnd.models.published import PublishedInfo
from birdnd.report.published_summary import about_published, published_methods
from birdnd.report.summary import how_good, methods_paragraph, species_rows
from birdnd.settings import PredictSettings, Settings
from birdnd.terminal import say, say_sentences, show_table


def info(jobs: Jobs) -> Done[str]:
    settings = only_job(jobs, "info describes one model")
    model, used = open_model(settings.giving({"model": settings.model}))
    about = model.info
    methods = (
        _of_published(about, used, settings.predict)
        if isinstance(about, PublishedInfo)
        else _of_file(about, used, settings)
    )
    say(f"Methods, to paste into a report:\n\n{methods}")
    return Done([methods])


def _of_published(about: PublishedInfo, used: Decision, choices: PredictSettings) -> str:
    say_sentences(about_published(about))
    ranges = range_filter(about, choices)
    sought = looked_for(used) & (ranges.on(None).species if ranges else True)
    if ranges or choices.species:
        thresholds = probability(np.array(used.thresholds))
        rows = sorted(
            (*about.names[about.species[each]], figure(thresholds[each]))
            for each in np.flatnonzero(sought).tolist()
        )
        title = f"Expected at {ranges.place} in the course of a year" if ranges else "Listed"
        show_table(f"{title}: {len(rows):,}", ("common name", "scientific name", "threshold"), rows)
    else:
        say("Add a place or predict.species= to see the species that it would look for.\n")
    return published_methods(about, used, ranges, choices)


def _of_file(about: ModelInfo, used: Decision, settings: Settings) -> str:
    card, backbone = about.card, about.parts[CLASSIFIER].backbone or ""
    version = card.birdnd_version if card else "0.1.0"
    say(f"{settings.model} is from birdnd {version}, in format version {about.format_version}.")
    say(f"Its backbone is {backbone}. {_licence(about, backbone)}")
    if card and card.has_teacher:
        say("It also learned from a teacher model, whose licence may bind it.")
    if inherited := card and card.inherited_licences:
        say(f"Other models that went into it bind it too, under {' and '.join(inherited)}.")
    detectors = counted(sum(bool(part.scopes) for part in about.parts.values()), "nocall detector")
    method = f" (detector={about.detector})" if about.detector else ""
    say(f"It has {detectors}{method}, and uses gate.rule={used.rule}.")
    if card and card.detector_licence:
        say(f"Their backbone's licence is {card.detector_licence}, which binds the whole file.")
    if about.versions:
        say(f"Versions of its training code: {', '.join(map(' '.join, about.versions.items()))}.")
    say_sentences(how_good(about))
    if figures := card and card.validation:
        f1, auc, cmap = (
            "n/a" if each is None else figure(each)
            for each in (figures.chosen.checked_f1, figures.chosen.auc, figures.cmap)
        )
        say(f"In validation: cross-checked row F1 {f1}, macro AUC {auc}, cmAP {cmap}.")
    if not card:
        say("This file holds no validation figures. `birdnd tune` in its experiment adds them.")
    show_table("Species", *species_rows(about))
    return methods_paragraph(about, used)


def _licence(about: ModelInfo, backbone: str) -> str:
    card = about.card
    if card and card.start == "random":
        return "It started from random weights, which have no licence."
    if card and card.start == "model":
        return (
            "It was fine-tuned from an earlier birdnd model, and is bound by all that binds that."
        )
    if card and card.start == "file":
        return "It started from a file of weights, whose licence may bind it."
    licence = card.training.licence if card and card.training else about.encoder.licence(backbone)
    return f"The licence of that backbone's published weights is {licence or 'not stated'}."
