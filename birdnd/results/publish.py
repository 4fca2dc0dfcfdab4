"""Writing every output of a results folder, in one pass over its stored scores."""

import json
from collections import Counter
from collections.abc import Collection
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from birdnd.errors import InputError
from birdnd.formats.detections import SCORES_NAME
from birdnd.inference.window_calls import merge_events
from birdnd.models.model_file import ModelInfo
from birdnd.models.published import PublishedInfo
from birdnd.ownership import Ledger, publishing
from birdnd.report.field_page import FieldReport
from birdnd.report.published_summary import LeftOut
from birdnd.results.folder import ResultsFolder
from birdnd.results.outputs import (
    FORMATS,
    DetectionsTable,
    FilesTable,
    Output,
    RemovedCalls,
)
from birdnd.results.store import open_store
from birdnd.settings import PredictSettings, Region, Settings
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


def output_choices(settings: Settings, results: Path, info: ModelInfo) -> PredictSettings:
    """A results folder keeps its place and kinds of output, unless the user says otherwise."""
    if (results / SCORES_NAME).is_file() and not Ledger(results).series:
        # Format 1 lists its outputs in the store, and opening that moves them to the ledger.
        with open_store(results, info, windowing="", sparse=False):
            pass
    former = Ledger(results).series
    kept: dict[str, Any] = {
        "formats": tuple(name for name, output in FORMATS.items() if output.is_among(former)),
        "removed": RemovedCalls.is_among(former),
    }
    has_ranges = isinstance(info, PublishedInfo) and info.published.has_ranges
    if has_ranges and ORIGIN in former:
        kept |= _former_region(results / ORIGIN)
    # One coordinate alone can only be null, which drops the place.
    if settings.given & {"predict.latitude", "predict.longitude"}:
        kept |= {"latitude": settings.predict.latitude, "longitude": settings.predict.longitude}
    if kept.get("latitude") is None and not settings.sites:
        kept.pop("occurrence", None)
    return settings.over("predict", settings.predict.model_copy(update=kept))


def with_former_tables(settings: Settings, results: Path) -> Settings:
    """A results folder keeps its table of sites too, and the verdicts that its history follows."""
    for key in {"sites", "review.folder"} - settings.given:
        with suppress(OSError, ValueError, LookupError, TypeError):
            former = json.loads((results / ORIGIN).read_bytes())[key]
            settings = settings.giving({key: Path(former)})
    return settings


def require_verdicts(settings: Settings, choices: PredictSettings) -> None:
    """Without them, detections that a person has ruled out would count again."""
    folder = settings.review.folder
    if "history" in choices.formats and "review.folder" in settings.given and not folder.is_dir():
        raise InputError(
            f"The history follows the verdicts in {folder.absolute()}, which is not there. "
            "Say where they are with review.folder=, or name an empty folder to go without."
        )


def _former_region(origin: Path) -> dict[str, Any]:
    """The terminal and the report say which place holds, so a spoilt file may name none."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        keys = json.loads(origin.read_bytes())["predict"]
        return dict(Region(**{name: keys[name] for name in Region.model_fields}))
    return {}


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
    settings, info, decision = results.settings, results.model.info, results.decision
    choices, ranges = results.choices, results.locations.ranges
    left_out = LeftOut(info, decision, ranges) if isinstance(info, PublishedInfo) else None
    tuned = info.decision(decision.rule, choices.tuned_for or "field") or decision
    facts: dict[str, Any] = {
        "scorer": info.scorer(decision),
        "gate": decision.rule,
        "thresholds": info.threshold_scores(decision),
    }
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
            tuned=None if left_out else info.threshold_scores(tuned),
            left_out=left_out,
            events=bool(choices.merge or choices.merge_gap_s),
            **facts,
        )
        origin = {"model": settings.model_origin, "weights_digest": info.weights_digest}
        origin |= {"sites": str(settings.sites.absolute())} if settings.sites else {}
        if "history" in choices.formats and settings.review.folder.is_dir():
            origin["review.folder"] = str(settings.review.folder.absolute())
        write_json(staging / ORIGIN, origin | facts | {"predict": choices.model_dump(mode="json")})
        # Before the outputs move in, so that no kill can leave a recording in them unlisted.
        results.store.set_listed(results.paths)
        results.store.commit()
    return summary


def _write_tables(
    staging: Path, results: ResultsFolder, report: FieldReport, left_out: LeftOut | None
) -> Summary:
    summary, choices = Summary(), results.choices
    with ExitStack() as stack:
        outputs = [each(staging, results, stack) for each in _outputs(choices)]
        for name, file, pieces in results.files():
            recording = results.recording(name, file)
            if left_out and file.length and (expected := results.locations.expected(name)):
                left_out.add(expected, is_dated=recording.start_time is not None)
            detections = []
            for windows in pieces:
                detections += windows.detections()
                spans_ms = windows.starts_ms, windows.ends_ms
                report.add_windows(
                    recording, spans_ms, windows.calls, windows.call_scores, windows.has_voice
                )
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
