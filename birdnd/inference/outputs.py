"""Writing every requested output in one pass over the recordings."""

import os
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import TextIO

from birdnd.audio.metadata import Origin
from birdnd.audio.timeline import read_timeline
from birdnd.formats.audacity import write_audacity
from birdnd.formats.detections import (
    BirdnetWriter,
    Detection,
    DetectionsWriter,
    FilesWriter,
    Recording,
    open_text,
)
from birdnd.formats.raven import LIST_SUFFIX, RavenWriter
from birdnd.formats.text import one_line
from birdnd.inference.detections import Verdicts, merge_events
from birdnd.inference.scores import FileFacts
from birdnd.models.model_file import ModelInfo
from birdnd.report.field import FieldReport
from birdnd.settings import PredictSettings
from birdnd.storage import digest

OWN_SUFFIXES = {"raven": ".selections.txt", "audacity": ".labels.txt"}
ALWAYS = ("files.csv", "detections.csv", "report.html", "settings.json")
FORMAT_FILES = {
    "raven": ("combined.selections.txt", f"combined{LIST_SUFFIX}"),
    "audacity": (),
    "birdnet": ("birdnet.csv",),
    "parquet": ("scores.parquet",),
}
REMOVED = "removed.csv"
# File systems allow 255.
MOST_NAME_BYTES = 230


def own_output(name: str, kind: str) -> str:
    """Where a recording's own table of that kind goes, below the results folder."""
    path = PurePosixPath(name)
    if len(os.fsencode(path.name)) > MOST_NAME_BYTES:
        path = path.with_name(f"{path.name[:50]}-{digest(path.name)}")
    return f"{kind}/{path}{OWN_SUFFIXES[kind]}"


def output_names(choices: PredictSettings, recordings: Iterable[str]) -> list[str]:
    names = [*ALWAYS, *(name for each in choices.formats for name in FORMAT_FILES[each])]
    kinds = [each for each in choices.formats if each in OWN_SUFFIXES]
    names += [own_output(name, kind) for name in recordings for kind in kinds]
    return names + [REMOVED] * choices.removed


def with_former_outputs(
    choices: PredictSettings, typed: Collection[str], former: Collection[str]
) -> PredictSettings:
    """A results folder keeps the kinds of output that it has, unless the command says otherwise."""
    kept = {
        "formats": tuple(
            kind
            for kind, names in FORMAT_FILES.items()
            if any(name in names or name.startswith(f"{kind}/") for name in former)
        ),
        "removed": REMOVED in former,
    }
    return choices.model_copy(update={k: v for k, v in kept.items() if f"predict.{k}" not in typed})


@dataclass
class Summary:
    hours: float = 0.0
    doubtful_clocks: int = 0
    clock_notes: list[str] = field(default_factory=list)
    detections: Counter[str] = field(default_factory=Counter)
    problems: dict[str, str] = field(default_factory=dict)


def write_outputs(
    folder: Path,
    files: Iterable[tuple[str, FileFacts, Iterable[Verdicts]]],
    origins: Mapping[str, Origin],
    info: ModelInfo,
    choices: PredictSettings,
    report: FieldReport,
) -> Summary:
    """`files` are the recordings by their name below the input, in the order to list them."""
    summary, formats = Summary(), choices.formats
    with ExitStack() as stack:

        def text(name: str) -> TextIO:
            return stack.enter_context(open_text(folder / name))

        tables: list[FilesWriter | DetectionsWriter | BirdnetWriter | RavenWriter]
        tables = [FilesWriter(text("files.csv")), DetectionsWriter(text("detections.csv"))]
        if "birdnet" in formats:
            tables.append(BirdnetWriter(text("birdnet.csv")))
        if "raven" in formats:
            tables.append(RavenWriter(text("combined.selections.txt"), info.mel, choices.channel))
            sequence = text(f"combined{LIST_SUFFIX}")
        if choices.removed:
            removed = DetectionsWriter(text(REMOVED), with_reason=True)
        if "parquet" in formats:
            from birdnd.formats.parquet import ScoresWriter

            scores = stack.enter_context(
                closing(ScoresWriter(folder / "scores.parquet", info.species))
            )

        for name, file, pieces in files:
            facts = (file.status, file.damage, file.sample_rate, file.length, file.duration_ms)
            recording = Recording(file.path, name, *facts, *origins[name])
            report.add(recording)
            detections = []
            for verdicts in pieces:
                detections += verdicts.detections()
                spans_ms = verdicts.starts_ms, verdicts.ends_ms
                report.add_windows(recording, spans_ms, verdicts.calls, verdicts.call_scores)
                if choices.removed:
                    removed.add(recording, verdicts.removed())
                if "parquet" in formats:
                    scores.add(name, *spans_ms, verdicts.scores)
            if choices.merge or choices.merge_gap_s:
                detections = merge_events(detections, round(choices.merge_gap_s * 1000))
            for table in tables:
                table.add(recording, detections)
            if "raven" in formats and file.length:
                sequence.write(f"{one_line(str(file.path))}\n")
                with open_text(folder / own_output(name, "raven")) as own:
                    RavenWriter(own, info.mel, choices.channel).add(recording, detections)
            if "audacity" in formats and file.length:
                with open_text(folder / own_output(name, "audacity")) as own:
                    write_audacity(own, _as_an_editor_shows(detections, file.path))
            summary.hours += file.duration_ms / 3_600_000
            summary.detections.update(each.species for each in detections)
            summary.doubtful_clocks += bool(recording.clock_note)
            if file.damage:
                summary.problems[name] = f"{file.status}: {file.damage}"
    summary.clock_notes = report.clock_notes()
    return summary


def _as_an_editor_shows(detections: list[Detection], path: Path) -> list[Detection]:
    stored_ms = read_timeline(path).stored_ms
    return [
        each._replace(start_ms=stored_ms(each.start_ms), end_ms=stored_ms(each.end_ms))
        for each in detections
    ]
