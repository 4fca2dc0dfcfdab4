"""Writing every output of a results folder, in one pass over its stored scores."""

from collections import Counter
from collections.abc import Collection
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from birdnd.audio.metadata import origins_of, parse_timezone
from birdnd.decision.rule import Decision, probability
from birdnd.formats.detections import Recording
from birdnd.inference.window_calls import merge_events
from birdnd.ownership import Ledger, publishing
from birdnd.report.field_page import FieldReport
from birdnd.results.folder import ResultsFolder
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
    detections: Counter[str] = field(default_factory=Counter)
    problems: dict[str, str] = field(default_factory=dict)


def output_choices(results: ResultsFolder) -> PredictSettings:
    """A results folder keeps the kinds of output that it has, unless the user says otherwise."""
    former = Ledger(results.path).series
    kept = {
        "formats": tuple(name for name, output in FORMATS.items() if output.is_among(former)),
        "removed": RemovedCalls.is_among(former),
    }
    return results.settings.over("predict", results.settings.predict.model_copy(update=kept))


def output_names(choices: PredictSettings, recordings: Collection[str]) -> list[str]:
    return [
        REPORT,
        ORIGIN,
        *(name for each in _outputs(choices) for name in each.names(recordings)),
    ]


def _outputs(choices: PredictSettings) -> list[type[Output]]:
    asked = [FORMATS[name] for name in dict.fromkeys(choices.formats)]
    return [FilesTable, DetectionsTable, *asked, *[RemovedCalls] * choices.removed]


def publish(results: ResultsFolder, choices: PredictSettings) -> Summary:
    settings, info, decision = results.settings, results.model.info, results.decision

    def by_species(each: Decision) -> dict[str, float]:
        return dict(zip(info.species, probability(np.array(each.thresholds)).tolist(), strict=True))

    tuned = info.decision(decision.rule, choices.tuned_for or "field") or decision
    facts: dict[str, Any] = {
        "scorer": info.scorer(decision),
        "gate": decision.rule,
        "thresholds": by_species(decision),
    }
    with publishing(results.path, series=True) as staging:
        report = FieldReport(info.species, info.encoder)
        summary = _write_tables(staging, results, choices, report)
        report.write(
            staging / REPORT,
            shown_names(info.species, info.names),
            settings.report.clips,
            choices.channel,
            title=results.source.resolve().name,
            base=results.base.absolute(),
            model=settings.model.name,
            model_file=settings.model.absolute(),
            tuned=by_species(tuned),
            **facts,
        )
        origin = {"model": str(settings.model.absolute()), "weights_digest": info.weights_digest}
        write_json(staging / ORIGIN, origin | facts | {"predict": choices.model_dump(mode="json")})
        # Before the outputs move in, so that no kill can leave a recording in them unlisted.
        results.store.set_listed(results.paths)
        results.store.commit()
    return summary


def _write_tables(
    staging: Path, results: ResultsFolder, choices: PredictSettings, report: FieldReport
) -> Summary:
    summary = Summary()
    origins = origins_of(results.paths, parse_timezone(choices.timezone), choices.time_from)
    with ExitStack() as stack:
        outputs = [
            each(staging, results.model.info, choices.channel, stack) for each in _outputs(choices)
        ]
        for name, file, pieces in results.files():
            facts = (file.status, file.damage, file.sample_rate, file.length, file.duration_ms)
            recording = Recording(file.path, name, *facts, *origins[name])
            report.add(recording)
            detections = []
            for windows in pieces:
                detections += windows.detections()
                spans_ms = windows.starts_ms, windows.ends_ms
                report.add_windows(recording, spans_ms, windows.calls, windows.call_scores)
                for output in outputs:
                    output.add_windows(recording, windows)
            if choices.merge or choices.merge_gap_s:
                detections = merge_events(detections, round(choices.merge_gap_s * 1000))
            for output in outputs:
                output.add(recording, detections)
            summary.detections.update(each.species for each in detections)
            summary.doubtful_clocks += bool(recording.clock_note)
            if file.damage:
                summary.problems[name] = f"{file.status}: {file.damage}"
    summary.hours, summary.clock_notes = report.hours, report.clock_notes()
    return summary
