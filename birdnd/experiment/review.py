"""Turn verdicts on detections into thresholds, and into windows to train on."""

import os
import shlex
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from birdnd.audio.files import folder_of
from birdnd.corpus.reviewed import (
    add_windows,
    as_stored,
    distinct,
    read_windows,
    sure,
    write_windows,
)
from birdnd.decision.rule import Decision
from birdnd.errors import InputError, some_of
from birdnd.experiment.jobs import Done, Jobs, only_job
from birdnd.experiment.model_choice import knowing_its_corpus, open_model
from birdnd.experiment.retraining import recipe_keys
from birdnd.formats.detections import WINDOWS_NAME
from birdnd.formats.verdicts import read_verdicts
from birdnd.hints import command, key, model_keys
from birdnd.inference.choices import THRESHOLDS_NAME, SpeciesFinder
from birdnd.models.model_file import CLASSIFIER, Model, ModelInfo
from birdnd.ownership import publishing, require_own
from birdnd.pretrained.catalogue import published_name
from birdnd.results.confirmed import CONFIRMED_NAME, write_confirmed
from birdnd.results.review_scores import as_scored, scored_anew
from birdnd.results.review_thresholds import findings_of, show_findings, write_thresholds
from birdnd.runs.current import find_current_classifier
from birdnd.settings import Settings
from birdnd.terminal import say, warn, warn_of_files

MOST_NAMED = 40
# A user's choices would hide the model's own thresholds. A window that is cut out has no
# neighbours to be smoothed with, so the thresholds are always for plain scores.
PLAIN_SCORES = {
    "predict.threshold": None,
    "predict.thresholds": None,
    "predict.species": None,
    "predict.non_birds": True,
    "predict.smooth": 0,
}


@dataclass(frozen=True)
class _Present:
    """The model that the thresholds are for, and the keys that choose it."""

    path: Path
    model: Model
    decision: Decision
    keys: list[str]


def review(jobs: Jobs) -> Done[Path]:
    settings = only_job(jobs, "review writes one set of thresholds")
    folder, wanted = settings.review.folder, settings.review.precision
    verdicts = _new_verdicts(settings)
    require_own(folder, [WINDOWS_NAME, THRESHOLDS_NAME, CONFIRMED_NAME])
    latest = (read_windows(folder) if verdicts is None else verdicts).iloc[-1]
    present = _present_model(settings, latest, is_new=verdicts is not None)
    if present and verdicts is not None:
        verdicts = _with_labels(verdicts, present.model.info)
    with publishing(folder) as staging:
        windows, problems = (
            (read_windows(folder), {})
            if verdicts is None
            else add_windows(folder, verdicts, settings.predict.channel, read_windows(folder))
        )
        write_windows(staging, windows)
        windows = distinct(windows)
        confirmed = write_confirmed(staging, sure(windows))
        if present:
            info, decision = present.model.info, present.decision
            scorer, tuned = info.scorer(decision), info.threshold_scores(decision)
            windows = scored_anew(windows, folder, present.model, decision, settings.device)
        else:
            scorer, tuned = latest.model, {}
            windows = as_scored(windows, scorer)
        findings = findings_of(windows, tuned, wanted)
        settled = [each for each in findings if each.moved or each.species in tuned]
        write_thresholds(
            staging / THRESHOLDS_NAME, folder / THRESHOLDS_NAME, settled, wanted, scorer
        )
    show_findings(findings, wanted)
    for reason, own in windows[windows.unused != ""].groupby("unused"):
        species = some_of(sorted(set(own.species)))
        warn(f"Verdicts that say nothing of the precision, as {reason}: {len(own)} ({species})")
    warn_of_files(
        "No audio was kept of these; if they have moved, say where with input=", problems, 20
    )
    say(f"Species that you have confirmed: {some_of(confirmed, MOST_NAMED) or 'none yet'}.")
    _show_next_steps(settings, windows, present)
    return Done([folder / THRESHOLDS_NAME], not problems)


def _new_verdicts(settings: Settings) -> pd.DataFrame | None:
    if not settings.labels:
        if (settings.review.folder / WINDOWS_NAME).is_file():
            return None
        raise InputError(
            f"{settings.review.folder} holds no verdicts yet. Name those that the report saved: "
            "`birdnd review labels=verdicts.csv`."
        )
    verdicts = read_verdicts(settings.labels)
    if source := settings.input:
        return verdicts.assign(input=str(folder_of(source).absolute()))
    if (verdicts.input == "").any():
        raise InputError(f"{settings.labels} does not say where its recordings are. Add input=.")
    return verdicts


def _with_labels(verdicts: pd.DataFrame, info: ModelInfo) -> pd.DataFrame:
    """A person may have typed a species in another case, or by another of its names."""
    finder = SpeciesFinder(info)
    found = {name: finder.find(name) for name in verdicts.species}
    labels = {name: info.species[min(own)] for name, own in found.items() if len(own) == 1}
    return verdicts.assign(species=[labels.get(name, name) for name in verdicts.species])


def _present_model(settings: Settings, latest: pd.Series, is_new: bool) -> _Present | None:
    """The model that was asked for, else that of the new verdicts, else the experiment's."""
    has_own = settings.model.exists() or find_current_classifier(settings.out) is not None
    is_asked = settings.names_model or (has_own and ("out" in settings.given or not is_new))
    named = as_stored(Path(latest.model_file))
    chosen = settings.giving(PLAIN_SCORES)
    is_there = published_name(named) or named.is_file()
    if not is_asked and is_there and named.resolve() != settings.model.resolve():
        chosen = chosen.giving({"model": named})
    elif not is_asked and not has_own:
        return None
    model, decision = open_model(chosen)
    used = model.info.decisions.get(latest.gate)
    is_same_model = used and model.info.scorer(used) == latest.model
    if (
        is_new
        and is_same_model
        and "gate.rule" not in settings.given
        and latest.gate != decision.rule
    ):
        chosen = chosen.giving({"gate.rule": latest.gate})
        model, decision = open_model(chosen)
    model = knowing_its_corpus(model, chosen)
    return _Present(chosen.model, model, decision, model_keys(chosen))


def _show_next_steps(settings: Settings, windows: pd.DataFrame, present: _Present | None) -> None:
    folder, latest = settings.review.folder, windows.iloc[-1]
    keys = list(present.keys if present else model_keys(settings))
    if pd.notna(latest.channel):
        keys.append(key("predict.channel", int(latest.channel)))
    # A folder of format 1 names only the recordings.
    source = settings.input or as_stored(
        Path(latest.folder or os.path.commonpath([Path(each).parent for each in windows.input]))
    )
    if "review.folder" in settings.given:
        # For the history, which follows the verdicts.
        keys.append(key("review.folder", folder))
    thresholds = key("predict.thresholds", folder / THRESHOLDS_NAME)
    say(f"Wrote {folder}. To predict with its thresholds:")
    say(f"  {command('predict', key('input', source), *keys, thresholds)}")
    reviewed = key("data.reviewed", folder)
    out = present and _experiment_of(present, settings)
    if present and out and (recipe := recipe_keys(out, present.model.info)) is not None:
        places = [key("out", out)]
        # Beside the experiment's own model file, another is a copy, which is not to be replaced.
        if not (out / "model.safetensors").exists():
            places.append(key("model", present.path))
        say("To train the model again, with the reviewed windows:")
        say(f"  {command('run', *places, *recipe, reviewed)}")
    else:
        say(f"To learn from the reviewed windows, add {shlex.quote(reviewed)} when you train.")


def _experiment_of(present: _Present, settings: Settings) -> Path | None:
    """The one whose current model this is. Another's recipe would give another kind of model."""
    run = present.model.info.parts[CLASSIFIER].run
    for out in (settings.out, present.path.parent):
        if (current := find_current_classifier(out)) and current.name == run:
            return out
    return None
