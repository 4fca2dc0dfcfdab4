"""Writing every output of a results folder, in one pass over its stored scores."""

import os
from collections import Counter
from collections.abc import Collection
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from birdnd.inference.window_calls import merge_events
from birdnd.models.published import PublishedInfo
from birdnd.ownership import publishing
from birdnd.report.field_page import FieldReport
from birdnd.report.published_summary import LeftOut
from birdnd.results.basis import basis_of_history
from birdnd.results.folder import ResultsFolder
from birdnd.results.index import IndexWriter
from birdnd.results.outputs import (
    FORMATS,
    DetectionsTable,
    FilesTable,
    Output,
    RemovedCalls,
)
from birdnd.settings import PredictSettings
from birdnd.storage import write_json
from birdnd.values import shown_names

REPORT, ORIGIN = "report.html", "settings.json"


@dataclass
class Summary:
    hours: float = 0.0
    doubtful_clocks: int = 0
    clock_notes: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    detections: Counter[str] = field(default_factory=Counter)
    problems: dict[str, str] = field(default_factory=dict)


def needs_every_score(choices: PredictSettings) -> bool:
    return any(each.every_score for each in _outputs(choices))


def output_names(choices: PredictSettings, recordings: Collection[str]) -> list[str]:
    return [
        REPORT,
        ORIGIN,
        *(name for each in _outputs(choices) for name in each.names(recordings)),
    ]


def _outputs(choices: PredictSettings) -> list[type[Output]]:
    asked = [FORMATS[name] for name in dict.fromkeys(choices.formats)]
    return [FilesTable, DetectionsTable, *asked, *[RemovedCalls] * choices.removed]


def publish(results: ResultsFolder) -> Summary:
    settings, info, decision = results.settings, results.info, results.in_force
    choices, ranges, own = results.choices, results.locations.ranges, results.model.info
    left_out = LeftOut(own, results.decision, ranges) if isinstance(own, PublishedInfo) else None
    tuned = own.decision(decision.rule, choices.tuned_for or "field") or results.decision
    changes = results.retrained.notes(info)
    facts: dict[str, Any] = {
        "scorer": results.retrained.overall_scorer,
        "gate": decision.rule,
        "thresholds": info.threshold_scores(decision),
    }
    # Taken first, since a verdict may be made while the tables are written.
    origin = _origin(results)
    with publishing(results.path, series=True) as staging:
        report = FieldReport(info.species, info.encoder, settings.report.voices)
        summary = _write_tables(staging, results, report, left_out)
        if left_out:
            # Thousands of thresholds would bury the few that gave a detection.
            facts["thresholds"] = {each: facts["thresholds"][each] for each in summary.detections}
        report.write(
            staging / REPORT,
            shown_names(info.species, info.names),
            settings.report.clips,
            choices.channel,
            title=results.title,
            base=results.base.absolute(),
            model=settings.model.name,
            model_file=settings.model_origin,
            tuned=None if left_out else own.threshold_scores(tuned),
            left_out=left_out,
            changes=changes,
            events=bool(choices.merge or choices.merge_gap_s),
            **facts,
        )
        write_json(staging / ORIGIN, origin | facts)
        # Before the outputs move in, so that no kill can leave a recording in them unlisted.
        results.store.set_listed(results.paths)
        results.store.commit()
    summary.notes[:0] = changes
    return summary


def _origin(results: ResultsFolder) -> dict[str, Any]:
    """What it takes to make the same results again, from any working folder."""
    settings, choices = results.settings, results.choices
    origin = {"model": settings.model_origin, "weights_digest": results.info.weights_digest}
    origin |= {"out": str(settings.out.absolute())}
    origin |= {"sites": str(settings.sites.absolute())} if settings.sites else {}
    if "history" in choices.formats:
        origin["history_basis"] = basis_of_history(results.path, settings)
    is_used = "history" in choices.formats or "review.folder" in settings.given
    if is_used and settings.review.folder.is_dir():
        origin["review.folder"] = str(settings.review.folder.absolute())
    predict = choices.model_dump(mode="json")
    for name in ("thresholds", "species"):
        if predict[name] and os.path.isfile(predict[name]):  # noqa: PTH113
            predict[name] = str(Path(predict[name]).absolute())
    tune = {name: value for name, value in settings.tune if f"tune.{name}" in settings.given}
    report = settings.report.model_dump()
    return origin | {"predict": predict, "tune": tune, "report": report}


def _write_tables(
    staging: Path, results: ResultsFolder, report: FieldReport, left_out: LeftOut | None
) -> Summary:
    summary, choices = Summary(), results.choices
    with ExitStack() as stack:
        outputs = [each(staging, results, stack) for each in (*_outputs(choices), IndexWriter)]
        for name, file, pieces in results.files(narrow=True):
            recording = results.recording(name, file)
            if left_out and file.length and (expected := results.locations.expected(name)):
                left_out.add(expected, is_dated=recording.start_time is not None)
            detections = []
            for windows in pieces:
                detections += windows.detections()
                spans_ms = windows.starts_ms, windows.ends_ms
                report.add_windows(recording, spans_ms, windows.called, windows.has_voice)
                if left_out:
                    left_out.add_windows(windows)
                for output in outputs:
                    output.add_windows(recording, windows)
            if choices.merge or choices.merge_gap_s:
                detections = merge_events(detections, round(choices.merge_gap_s * 1000))
            report.add(recording, detections)
            for output in outputs:
                output.add(recording, detections)
            summary.doubtful_clocks += bool(recording.clock_note)
            if file.damage:
                summary.problems[name] = f"{file.status}: {file.damage}"
        summary.notes = [note for output in outputs for note in output.finish()]
    summary.detections = report.counts
    summary.hours, summary.clock_notes = report.hours, report.clock_notes()
    summary.notes[:0] = left_out.notes() if left_out else []
    return summary
