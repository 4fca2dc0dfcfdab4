"""The tables of a results folder. `FORMATS` has those that `predict.formats` can add."""

import os
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, closing
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, ClassVar, TextIO

from birdnd.audio.timeline import read_timeline
from birdnd.figures import figure
from birdnd.formats.audacity import write_audacity
from birdnd.formats.detections import (
    BirdnetWriter,
    CsvWriter,
    Detection,
    DetectionsWriter,
    FilesWriter,
    Recording,
    open_text,
    seconds,
)
from birdnd.formats.raven import LIST_SUFFIX, RavenWriter
from birdnd.formats.text import one_line
from birdnd.inference.window_calls import WindowCalls
from birdnd.storage import digest
from birdnd.values import OutputFormat

if TYPE_CHECKING:
    from birdnd.results.folder import ResultsFolder

# File systems allow 255.
MOST_NAME_BYTES = 230


class Output:
    """It is given each recording in turn: its windows piece by piece, and then its detections.

    `files` are for all recordings together. With a `suffix`, each has a file in `folder` too.
    One with `every_score` needs even those that are far below any threshold.
    """

    files: ClassVar[tuple[str, ...]] = ()
    folder: ClassVar[str] = ""
    suffix: ClassVar[str] = ""
    every_score: ClassVar[bool] = False

    def __init__(self, staging: Path, results: ResultsFolder, stack: ExitStack) -> None:
        self.staging, self.results, self.stack = staging, results, stack
        self.info, self.channel = results.info, results.choices.channel
        self.start()

    def start(self) -> None: ...

    def add_windows(self, recording: Recording, windows: WindowCalls) -> None: ...

    def add(self, recording: Recording, detections: Sequence[Detection]) -> None: ...

    def finish(self) -> list[str]:
        """Returns what the user should be told."""
        return []

    def text(self, name: str) -> TextIO:
        return self.stack.enter_context(open_text(self.staging / name))

    @classmethod
    def names(cls, recordings: Iterable[str]) -> list[str]:
        """All that it writes for those recordings, below the results folder."""
        return [*cls.files, *(cls.own_name(each) for each in recordings if cls.suffix)]

    @classmethod
    def own_name(cls, recording: str) -> str:
        path = PurePosixPath(recording)
        if len(os.fsencode(path.name)) > MOST_NAME_BYTES:
            path = path.with_name(f"{path.name[:50]}-{digest(path.name)}")
        return f"{cls.folder}/{path}{cls.suffix}"

    @classmethod
    def is_among(cls, names: Iterable[str]) -> bool:
        return any(name in cls.files or name.startswith(f"{cls.folder}/") for name in names)


class _OneTable(Output):
    writer: ClassVar[type[FilesWriter | DetectionsWriter | BirdnetWriter]]

    def start(self) -> None:
        self._table = self.writer(self.text(self.files[0]))

    def add(self, recording: Recording, detections: Sequence[Detection]) -> None:
        self._table.add(recording, detections)


class FilesTable(_OneTable):
    files, writer = ("files.csv",), FilesWriter


class DetectionsTable(_OneTable):
    files, writer = ("detections.csv",), DetectionsWriter


class BirdnetTable(_OneTable):
    files, writer = ("birdnet.csv",), BirdnetWriter


class RemovedCalls(Output):
    files = ("removed.csv",)

    def start(self) -> None:
        self._table = DetectionsWriter(self.text(self.files[0]), with_reason=True)

    def add_windows(self, recording: Recording, windows: WindowCalls) -> None:
        self._table.add(recording, windows.removed())


class RavenTables(Output):
    files = ("combined.selections.txt", f"combined{LIST_SUFFIX}")
    folder, suffix = "raven", ".selections.txt"

    def start(self) -> None:
        combined, self._sequence = map(self.text, self.files)
        self._combined = RavenWriter(combined, self.info.encoder.range_hz, self.channel)

    def add(self, recording: Recording, detections: Sequence[Detection]) -> None:
        if recording.length:
            self._combined.add(recording, detections)
            self._sequence.write(f"{one_line(str(recording.path))}\n")
            with open_text(self.staging / self.own_name(recording.name)) as own:
                RavenWriter(own, self.info.encoder.range_hz, self.channel).add(
                    recording, detections
                )


class AudacityLabels(Output):
    folder, suffix = "audacity", ".labels.txt"

    def add(self, recording: Recording, detections: Sequence[Detection]) -> None:
        if recording.length:
            with open_text(self.staging / self.own_name(recording.name)) as own:
                write_audacity(own, _as_stored(recording, detections))


class KaleidoscopeTable(Output):
    files = ("kaleidoscope.csv",)

    def start(self) -> None:
        header = ("INDIR", "FOLDER", "IN FILE", "OFFSET", "DURATION", "TOP1MATCH", "SCORE")
        self._table = CsvWriter(self.text(self.files[0]), (*header, "MANUAL ID"))

    def add(self, recording: Recording, detections: Sequence[Detection]) -> None:
        folder, name = os.path.split(Path(recording.name))
        for each in _as_stored(recording, detections):
            self._table.row(
                *(str(self.results.base.absolute()), folder, name),
                *(seconds(each.start_ms), seconds(each.end_ms - each.start_ms)),
                *(each.species, figure(each.score, ".4f"), ""),
            )


def _as_stored(recording: Recording, detections: Sequence[Detection]) -> list[Detection]:
    """Other programs show a triggered or slowed recording as it is stored."""
    if not detections:
        return []
    stored_ms = read_timeline(recording.path).stored_ms
    return [
        each._replace(start_ms=stored_ms(each.start_ms), end_ms=stored_ms(each.end_ms))
        for each in detections
    ]


class HistoryTables(Output):
    files = ("history.csv", "species_by_site.csv")

    def start(self) -> None:
        # Imported late, so that a plain prediction does not wait for pandas.
        from birdnd.results.history import History

        self._history = History(self.results)

    def add_windows(self, recording: Recording, windows: WindowCalls) -> None:
        self._history.add_windows(recording, windows)

    def add(self, recording: Recording, detections: Sequence[Detection]) -> None:
        self._history.end(recording)

    def finish(self) -> list[str]:
        days, species = map(self.text, self.files)
        self._history.write_days(days)
        self._history.write_species(species)
        return self._history.notes()


class ScoresTable(Output):
    files, every_score = ("scores.parquet",), True

    def start(self) -> None:
        # Imported late, so that a plain prediction does not wait for pyarrow.
        from birdnd.formats.parquet import ScoresWriter

        writer = ScoresWriter(self.staging / self.files[0], self.info.species)
        self._table = self.stack.enter_context(closing(writer))

    def add_windows(self, recording: Recording, windows: WindowCalls) -> None:
        self._table.add(recording.name, windows.starts_ms, windows.ends_ms, windows.scores)


FORMATS: dict[OutputFormat, type[Output]] = {
    "raven": RavenTables,
    "audacity": AudacityLabels,
    "birdnet": BirdnetTable,
    "parquet": ScoresTable,
    "kaleidoscope": KaleidoscopeTable,
    "history": HistoryTables,
}
