"""Say what a model file is."""

from birdnd.errors import counted
from birdnd.experiment.jobs import Done, Jobs, only_job
from birdnd.experiment.model_choice import open_model
from birdnd.figures import figure
from birdnd.models.model_file import CLASSIFIER, ModelInfo
from birdnd.report.summary import how_good, methods_paragraph, species_rows
from birdnd.terminal import say, say_sentences, show_table


def info(jobs: Jobs) -> Done[str]:
    settings = only_job(jobs, "info describes one model")
    model, used = open_model(settings.giving({"model": settings.model}))
    about = model.info
    card, backbone = about.card, about.parts[CLASSIFIER].backbone or ""
    version = card.birdnd_version if card else "0.1.0"
    say(f"{settings.model} is from birdnd {version}, in format version {about.format_version}.")
    say(f"Its backbone is {backbone}. {_licence(about, backbone)}")
    if card and card.has_teacher:
        say("It also learned from a teacher model, whose licence may bind it.")
    detectors = counted(sum(bool(part.scopes) for part in about.parts.values()), "nocall detector")
    method = f" (detector={about.detector})" if about.detector else ""
    say(f"It has {detectors}{method}, and uses gate.rule={used.rule}.")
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
    methods = methods_paragraph(about, used)
    say(f"Methods, to paste into a report:\n\n{methods}")
    return Done([methods])


def _licence(about: ModelInfo, backbone: str) -> str:
    card = about.card
    if card and card.start == "random":
        return "It started from random weights, so no other model's licence binds it."
    if card and card.start == "file":
        return "It started from a file of weights, whose licence may bind it."
    licence = card.training.licence if card and card.training else about.encoder.licence(backbone)
    return f"The licence of that backbone's published weights is {licence or 'not stated'}."
