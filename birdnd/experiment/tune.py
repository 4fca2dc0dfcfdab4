"""Search thresholds on the stored validation logits, and write the model file and its page."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from birdnd.config.overrides import without_role
from birdnd.errors import InputError
from birdnd.experiment.jobs import Done, Jobs
from birdnd.hints import command, key
from birdnd.models.model_file import Model, write_model
from birdnd.ownership import publishing_file, require_own
from birdnd.report.page import write_page
from birdnd.report.summary import Measured, how_good, methods_paragraph, species_rows
from birdnd.runs.current import current_classifier
from birdnd.runs.finished import Run
from birdnd.runs.tuning import tuned_model
from birdnd.settings import Recipe, Settings
from birdnd.terminal import say, say_sentences, show_sweep

if TYPE_CHECKING:
    from birdnd import api

VALIDATION_PAGE = "validation.html"


def tune(jobs: Jobs) -> Done[api.Model]:
    # Imported late, so that a prediction which has to tune first does not wait for pandas.
    from birdnd import api

    if unused := [
        name
        for name in jobs[0].swept
        if without_role(name).startswith(("seed", *Recipe.model_fields))
    ]:
        raise InputError(
            f"tune trains nothing, so it cannot sweep {unused[0]}. `birdnd compare` shows each run."
        )
    models, opened = [], []
    for job in jobs:
        models.append(write_tuned(job, current_classifier(job.out)))
        opened.append(api.Model(job.model, device=job.device))
    if len(jobs) > 1:
        show_tuned(jobs, models)
        say("Where jobs share a model file, it holds the last of them.")
    else:
        say_how_good(jobs[0], models[0])
    return Done(opened)


def check_model_path(settings: Settings) -> None:
    if settings.model.suffix != ".safetensors":
        raise InputError(
            f"{settings.model} is not named like a model. End model= with .safetensors."
        )
    require_own(settings.model.parent, [settings.model.name])
    require_own(settings.out, [VALIDATION_PAGE])


def write_tuned(settings: Settings, classifier: Run) -> Model:
    check_model_path(settings)
    return publish_model(settings, tuned_model(settings, classifier))


def publish_model(settings: Settings, tuned: Model) -> Model:
    model = write_model(settings.model, tuned)
    info = model.info
    with publishing_file(settings.out / VALIDATION_PAGE) as staged:
        write_page(
            staged,
            "validation",
            title=settings.out.resolve().name,
            sentences=how_good(info),
            species=species_rows(info),
            validation=info.card and info.card.validation,
            methods=methods_paragraph(info, info.own_decision("field")),
            runs=[part.run for part in info.parts.values()],
        )
    say(f"Wrote {settings.model}")
    # They may be left from an earlier command, and be chosen without this one's asking.
    if licence := info.card and info.card.detector_licence:
        say(
            f"Its detectors' backbone is under {licence}, which is non-commercial and binds the "
            "whole file. For a model without it, train in a new out= without detector.backbone=."
        )
    return model


def say_how_good(settings: Settings, model: Model, test: Measured | None = None) -> None:
    say_sentences(how_good(model.info, test))
    say(f"Open {settings.out / VALIDATION_PAGE} for the figures of each species.")
    place = key("model", settings.model) if settings.names_model else key("out", settings.out)
    say(
        f"Next, find these birds in your field recordings:\n"
        f"  {command('predict', 'input=FOLDER', place)}"
    )


def show_tuned(jobs: Jobs, models: Sequence[Model]) -> None:
    rows = []
    for info in (model.info for model in models):
        figures = info.card and info.card.validation
        f1 = (figures.chosen.f1, figures.chosen.checked_f1) if figures else (None, None)
        rows.append((info.own_decision("submission").rule, *f1))
    swept = [job.swept for job in jobs]
    show_sweep("Sweep, scored on validation", swept, ("gate", "row F1", "cross-checked"), rows)
