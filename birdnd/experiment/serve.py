"""Open a results folder in the browser, to check its detections."""

import sys
import tempfile
import threading
import webbrowser
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from birdnd.decision.rule import Decision
from birdnd.errors import InputError, some_of
from birdnd.experiment.jobs import Done, Jobs, only_job
from birdnd.experiment.model_choice import open_model
from birdnd.experiment.predict import predict_one
from birdnd.experiment.search_by_example import search_one
from birdnd.formats.detections import SCORES_NAME
from birdnd.hints import key
from birdnd.models.model_file import Model, read_model
from birdnd.pretrained.catalogue import published_name
from birdnd.results.basis import basis_of_index
from birdnd.results.folder import results_path
from birdnd.results.reopening import origin_of, require_verdicts, with_former_tables
from birdnd.results.store import stored_input
from birdnd.serving.indexed import has_index, open_index
from birdnd.serving.server import Server
from birdnd.serving.survey import Survey
from birdnd.settings import Settings
from birdnd.terminal import say
from birdnd.values import flattened

# Of the `predict.*` keys: those that a results folder keeps by itself, and those of one command.
REMEMBERED = ("formats", "removed", "latitude", "longitude", "occurrence", "embeddings")
PASSING = ("engine", "jobs", "job", "retrained")


def former_keys(jobs: Jobs) -> list[str]:
    """Those that made the results, where the user has not given others."""
    settings = only_job(jobs, "serve shows one results folder")
    results = _results_of(settings)
    origin = origin_of(results)
    keys: dict[str, Any] = {"results": results}
    if not settings.input:
        keys["input"] = stored_input(results)
    if (out := origin.get("out")) and "out" not in settings.given and Path(out).is_dir():
        keys["out"] = Path(out)
    model = origin.get("model")
    if model and not (settings.names_model and model != settings.model_origin):
        own = (keys.get("out", settings.out) / "model.safetensors").absolute()
        is_there = published_name(Path(model)) or Path(model).is_file()
        # An experiment may have been moved whole.
        if not is_there and not (
            own.is_file() and read_model(own).info.weights_digest == origin.get("weights_digest")
        ):
            raise InputError(
                f"{results} was made with {model}, which is gone. Name it with model=."
            )
        keys |= {"model": model} if is_there and model != str(own) else {}
        present = _choices(settings.model_dump(mode="json"))
        skipped = {f"predict.{name}" for name in REMEMBERED + PASSING}
        keys |= {
            name: value
            for name, value in _choices(origin).items()
            if name not in skipped and present.get(name, value) != value
        }
        keys |= {"gate.rule": origin["gate"]} if "gate" in origin else {}
    return [key(name, value) for name, value in keys.items() if name not in settings.given]


def _choices(tree: dict[str, Any]) -> dict[str, Any]:
    return {
        name: value
        for name, value in flattened(tree)
        if name.startswith(("predict.", "tune.", "report."))
    }


def _results_of(settings: Settings) -> Path:
    if settings.input:
        return results_path(settings, settings.input)
    if settings.results:
        return settings.results
    found = sorted(str(each.parent) for each in settings.out.glob(f"results/*/{SCORES_NAME}"))
    if len(found) != 1:
        among = f", which may be {some_of(found)}" if found else ""
        raise InputError(f"Say what to open: `serve input=FOLDER`, or `serve results=DIR`{among}.")
    return Path(found[0])


def serve(jobs: Jobs) -> Done[Path]:
    with _started(jobs[0]) as (server, survey):
        say(f"Open {server.address}")
        say("Only this computer can open it. Verdicts are stored at once. Ctrl+C stops the server.")
        if sys.stdout.isatty():
            # Some browsers do not return until they are closed.
            threading.Thread(
                target=webbrowser.open, args=[server.one_time_address], daemon=True
            ).start()
        before = survey.basis
        server.run()
        if survey.basis != before and survey.are_tables_behind:
            say("Bringing the tables up to date with your changes")
            survey.write_tables()
            say(f"Wrote {survey.path}")
    return Done([survey.path])


@contextmanager
def _started(settings: Settings) -> Iterator[tuple[Server, Survey]]:
    """It listens, and answers once it is run. Results that are lacking are made first."""
    source, results = settings.input, settings.results
    assert source and results
    if "review.folder" in settings.given:
        settings.review.folder.mkdir(parents=True, exist_ok=True)
    settings = with_former_tables(settings, results)
    require_verdicts(settings, settings.predict.model_copy(update={"formats": ("history",)}))
    if settings.like:
        search_one(settings)
    model, decision = open_model(settings)
    if not _is_up_to_date(settings, results, model, decision):
        is_new = not (results / SCORES_NAME).exists() and "predict.embeddings" not in settings.given
        predict_one(settings.giving({"predict.embeddings": True}) if is_new else settings, source)
    with tempfile.TemporaryDirectory() as scratch:
        survey = Survey(settings, source, model, decision, Path(scratch))
        server = Server(survey, settings.serve.port)
        try:
            yield server, survey
        finally:
            server.close()


def _is_up_to_date(settings: Settings, results: Path, model: Model, decision: Decision) -> bool:
    """Whether they were made as is asked for now. New recordings are not looked for."""
    if not has_index(results):
        return False
    former, asked = _choices(origin_of(results)), _choices(settings.model_dump(mode="json"))
    # What these files say is part of the decision.
    names = (asked.keys() & settings.given) - {"predict.thresholds", "predict.species"}
    with open_index(results) as index:
        is_same = index.basis == basis_of_index(results, settings, model.info, decision)
    return is_same and all(former.get(name) == asked[name] for name in names)
