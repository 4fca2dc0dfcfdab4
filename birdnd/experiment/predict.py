"""Write the detections in a file or a folder tree."""

from pathlib import Path

from birdnd.audio.files import require_audio
from birdnd.audio.metadata import parse_timezone
from birdnd.errors import InputError, counted
from birdnd.experiment.jobs import Done, Jobs, require_distinct
from birdnd.experiment.model_choice import open_model
from birdnd.figures import length
from birdnd.hints import command, key
from birdnd.ownership import require_own
from birdnd.results.folder import results_path
from birdnd.results.publish import (
    REPORT,
    Summary,
    output_names,
    publish,
)
from birdnd.results.reopening import reopened, require_verdicts
from birdnd.settings import Settings
from birdnd.terminal import say, show_sweep, show_table, warn, warn_of_files

MOST_SPECIES_SHOWN = 15


def predict(jobs: Jobs) -> Done[Path]:
    sources = [job.input for job in jobs if job.input]
    if len(sources) < len(jobs):
        raise InputError("Say what to predict: `predict input=PATH` or `predict --submission`.")
    folders = list(map(results_path, jobs, sources, strict=True))
    require_distinct(
        list(zip(folders, (job.predict.job for job in jobs), strict=True)),
        "results=${out}/results/${gate.rule}",
    )
    summaries = []
    for job, source, folder in zip(jobs, sources, folders, strict=True):
        summaries.append(predict_one(job, source))
        if job.predict.job is None:
            say(f"Next, open {folder / REPORT} to hear detections and mark them right or wrong.")
            say(f"To go through all of them: {command('serve', key('results', folder))}")
    if len(jobs) > 1:
        rows = zip((each.detections.total() for each in summaries), folders, strict=True)
        show_sweep("Sweep", [job.swept for job in jobs], ("detections", "results"), rows)
    return Done(folders, not any(summary.problems for summary in summaries))


def predict_one(settings: Settings, source: Path) -> Summary:
    parse_timezone(settings.predict.timezone)
    recordings = require_audio(source, "input")
    model, decision = open_model(settings)
    results = reopened(settings, source, recordings, model, decision)
    require_verdicts(results.settings, results.choices)
    if settings.predict.job is not None:
        results.score_share(settings.predict.job, settings.predict.jobs)
        say("Once all jobs are done, the same command without predict.job= writes the tables.")
        return Summary()
    with results.opened():
        require_own(results.path, output_names(results.choices, results.paths))
        results.update()
        summary = publish(results)
    _show(summary)
    found = counted(summary.detections.total(), "detection")
    say(f"Wrote {results.path}: {found} in {length(3600 * summary.hours)} of audio")
    if settings.predict.removed and decision.rule == "none" and not results.locations.ranges:
        warn(
            "removed.csv is empty because no place was given, and this model has no gate."
            if model.info.untrained
            else "removed.csv is empty because no gate is in force. gate.rule= sets one."
        )
    return summary


def _show(summary: Summary) -> None:
    if summary.detections:
        rows = summary.detections.most_common(MOST_SPECIES_SHOWN)
        show_table("Most detected", ("species", "detections"), rows)
    for note in summary.notes:
        say(note)
    for note in summary.clock_notes:
        warn(note)
    if summary.doubtful_clocks:
        warn(
            f"Recordings whose start time is in doubt: {summary.doubtful_clocks}. "
            "The notes in files.csv say why."
        )
    warn_of_files(
        "Recordings that could not be read whole; files.csv has them all", summary.problems, 20
    )
