"""`predict input=PATH`: write the detections in a file or a folder tree."""

from collections.abc import Collection, Iterable, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from birdnd.audio.files import folder_of, require_audio
from birdnd.audio.metadata import origins_of, parse_timezone
from birdnd.config import Job
from birdnd.errors import InputError
from birdnd.inference.outputs import Summary, output_names, with_former_outputs, write_outputs
from birdnd.nocall.decision import Decision, probability
from birdnd.ownership import Ledger, publishing, require_own
from birdnd.report.field import FieldReport
from birdnd.settings import PredictSettings, Settings, shown_names
from birdnd.stages.field import ScoredInput, results_folder, score_share, scored_input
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
        parse_timezone(settings.predict.timezone)
        recordings = require_audio(source, "input")
        model, decision = open_model(settings, job.overrides)
        if settings.predict.job is not None:
            score_share(settings, source, recordings, model, decision)
            say("Once all jobs are done, the same command without predict.job= writes the tables.")
            continue
        check = partial(_check_outputs, settings, job.overrides)
        with scored_input(settings, source, recordings, model, decision, check) as scored:
            summary = _publish(scored, settings, job.overrides, source)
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


def _choices(results: Path, settings: Settings, typed: Collection[str]) -> PredictSettings:
    return with_former_outputs(settings.predict, typed, Ledger(results).series)


def _check_outputs(
    settings: Settings, typed: Collection[str], results: Path, names: Iterable[str]
) -> None:
    require_own(results, output_names(_choices(results, settings, typed), names))


def _publish(
    scored: ScoredInput, settings: Settings, typed: Collection[str], source: Path
) -> Summary:
    info, decision, choices = (
        scored.info,
        scored.decision,
        _choices(scored.results, settings, typed),
    )

    def by_species(each: Decision) -> dict[str, float]:
        return dict(zip(info.species, probability(np.array(each.thresholds)).tolist(), strict=True))

    tuned = info.decision(decision.rule, choices.tuned_for or "field") or decision
    origins = origins_of(scored.paths, parse_timezone(choices.timezone), choices.time_from)
    with publishing(scored.results, series=True) as staging:
        report = FieldReport(info.species, info.mel)
        summary = write_outputs(staging, scored.files(), origins, info, choices, report)
        report.write(
            staging / "report.html",
            shown_names(info.species, info.names),
            settings.report.clips,
            choices.channel,
            title=source.resolve().name,
            base=folder_of(source).absolute(),
            model=settings.model.name,
            model_file=settings.model.absolute(),
            gate=decision.rule,
            scorer=info.scorer(decision),
            thresholds=by_species(decision),
            tuned=by_species(tuned),
        )
        origin = {
            "model": str(settings.model.absolute()),
            "weights_digest": info.weights_digest,
            "scorer": info.scorer(decision),
            "gate": decision.rule,
            "thresholds": by_species(decision),
            "predict": choices.model_dump(mode="json"),
        }
        write_json(staging / "settings.json", origin)
        # Before the outputs move in, so that no kill can leave a recording in them unlisted.
        scored.store.set_listed(scored.paths)
        scored.store.commit()
    return summary


def _show(summary: Summary) -> None:
    if summary.detections:
        rows = summary.detections.most_common(MOST_SPECIES_SHOWN)
        show_table("Most detected", ("species", "detections"), rows)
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
