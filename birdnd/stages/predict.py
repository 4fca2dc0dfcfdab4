"""`predict input=PATH`: write the detections in a file or a folder tree."""

from collections.abc import Sequence

import numpy as np

from birdnd.audio.files import folder_of, require_audio
from birdnd.config import Job
from birdnd.errors import InputError
from birdnd.inference.outputs import Summary, write_outputs
from birdnd.inference.publish import publishing
from birdnd.nocall.decision import probability
from birdnd.report.field import FieldReport
from birdnd.settings import shown_names
from birdnd.stages.field import results_folder, score_share, scored_input
from birdnd.stages.model import open_model
from birdnd.storage import write_json
from birdnd.terminal import say, show_table, warn, warn_of_files

MOST_SPECIES_SHOWN = 15


def main(jobs: Sequence[Job]) -> bool:
    each = [job.settings() for job in jobs]
    sources = [settings.input for settings in each if settings.input]
    if len(sources) < len(each):
        raise InputError("Say what to predict: `predict input=PATH` or `predict --submission`.")
    folders = list(map(results_folder, each, sources))
    if len({*zip(folders, (settings.predict.job for settings in each), strict=True)}) < len(
        folders
    ):
        raise InputError(
            "The jobs of this sweep would overwrite each other's results. "
            "Put the swept key in the path, as in 'results=${out}/results/${gate.rule}'."
        )
    summaries = []
    for job, settings, source in zip(jobs, each, sources, strict=True):
        recordings = require_audio(source, "input")
        model, decision = open_model(settings, job.overrides)
        if settings.predict.job is not None:
            score_share(settings, source, recordings, model, decision)
            say("Once all jobs are done, the same command without predict.job= writes the tables.")
            continue
        info = model.info
        scores = probability(np.array(decision.thresholds)).tolist()
        thresholds = dict(zip(info.species, scores, strict=True))
        with (
            scored_input(settings, source, recordings, model, decision) as scored,
            publishing(scored.results, scored.store) as staging,
        ):
            report = FieldReport(info.species, info.mel)
            summary = write_outputs(staging, scored.verdicts(), info, settings.predict, report)
            report.write(
                staging / "report.html",
                shown_names(info.species, info.names),
                settings.report.clips,
                settings.predict.channel,
                title=source.resolve().name,
                base=folder_of(source).absolute(),
                model=settings.model.name,
                gate=decision.rule,
                thresholds=thresholds,
            )
            origin = {
                "model": str(settings.model.absolute()),
                "weights_digest": info.weights_digest,
                "gate": decision.rule,
                "thresholds": thresholds,
                "predict": settings.predict.model_dump(mode="json"),
            }
            write_json(staging / "settings.json", origin)
        _show(summary)
        total = summary.detections.total()
        say(f"Wrote {scored.results}: {total} detections in {summary.hours:.2f} hours")
        say(f"Look, listen and review: {scored.results / 'report.html'}")
        if settings.predict.removed and decision.rule == "none":
            warn("removed.csv is empty because no gate is in force. gate.rule= sets one.")
        summaries.append(summary)
    if len(summaries) > 1:
        totals = [summary.detections.total() for summary in summaries]
        rows = zip((job.label for job in jobs), totals, folders, strict=True)
        show_table("Sweep", ("job", "detections", "results"), rows)
    return not any(summary.problems for summary in summaries)


def _show(summary: Summary) -> None:
    if summary.detections:
        rows = summary.detections.most_common(MOST_SPECIES_SHOWN)
        show_table("Most detected", ("species", "detections"), rows)
    warn_of_files(
        "Recordings that could not be read whole; files.csv has them all", summary.problems, 20
    )
