"""A results folder's detections as a database, for `serve` to list and filter.

It is made anew from the stored scores with every other output, so it is never migrated.
"""

import heapq
import json
import os
import sqlite3
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import numpy as np

from birdnd.arrays import Floats, Integers
from birdnd.audio.metadata import time_as_text
from birdnd.decision.rule import IMPOSSIBLE, probability
from birdnd.errors import database_error
from birdnd.formats.detections import Detection, Recording
from birdnd.formats.text import encodable, normal_text
from birdnd.inference.window_calls import WindowCalls
from birdnd.ownership import HIDDEN
from birdnd.report.clocks import day_numbers
from birdnd.results.basis import basis_of_index
from birdnd.results.folder import ResultsFolder
from birdnd.results.outputs import Output
from birdnd.storage import digest, replacing, sound_of

INDEX = Path(HIDDEN, "detections.sqlite")
VERSION = 1
# For each retrained species, this many windows that came closest to being called are listed.
MOST_MISSES = 100
_WINDOWS = """(
    species TEXT, recording INTEGER, start_ms INTEGER, end_ms INTEGER, score REAL, site TEXT,
    day INTEGER, PRIMARY KEY (species, recording, start_ms)
) WITHOUT ROWID"""
# A recording's `id` follows from its name and its bytes, so an open page never marks another.
SCHEMA = f"""
PRAGMA journal_mode = OFF;
PRAGMA synchronous = OFF;
PRAGMA page_size = 16384;
PRAGMA cache_size = -16000;
PRAGMA user_version = {VERSION};
CREATE TABLE detections {_WINDOWS};
CREATE TABLE misses {_WINDOWS};
CREATE TABLE recordings (
    id INTEGER PRIMARY KEY, name BLOB, shown TEXT, path TEXT, content TEXT, stamp TEXT, site TEXT,
    start TEXT, zone TEXT, duration_ms INTEGER
);
CREATE TABLE about (facts TEXT);
"""


class IndexWriter(Output):
    def start(self) -> None:
        self._database = self.stack.enter_context(_writing(self.results.path / INDEX))
        self._counts: Counter[str] = Counter()
        self._is_listed = np.ones(len(self.info.species), bool)
        self._misses: list[list[tuple[float, tuple[object, ...]]]] = [
            [] for _ in self.results.retrained_columns
        ]

    def keep_all_but(self, changed: Collection[str]) -> None:
        """The other species' detections are copied from the present index."""
        self._is_listed = np.array([each in changed for each in self.info.species])
        self._database.execute("ATTACH ? AS present", (str(self.results.path / INDEX),))
        self._database.execute(
            "INSERT INTO detections SELECT * FROM present.detections "
            "WHERE species NOT IN (SELECT value FROM json_each(?))",
            (json.dumps(list(changed)),),
        )
        query = "SELECT species, count(*) FROM main.detections GROUP BY species"
        self._counts.update(dict(self._database.execute(query)))

    def _id(self, recording: Recording) -> int:
        return int(digest([recording.name, self.results.content_hash(recording.name)]), 16)

    def add_windows(self, recording: Recording, windows: WindowCalls) -> None:
        called, own = windows.called, self._is_listed[windows.called.species]
        rows, columns, scores = called.windows[own], called.species[own], called.scores[own]
        if len(rows):
            labels = [self.info.species[each] for each in columns.tolist()]
            self._counts.update(labels)
            self._insert("detections", self._rows(recording, windows, labels, rows, scores))
        if self._misses and len(windows.calls):
            self._add_misses(recording, windows)

    def _rows(
        self,
        recording: Recording,
        windows: WindowCalls,
        labels: Sequence[str],
        rows: Integers,
        scores: Floats,
    ) -> list[tuple[object, ...]]:
        number, site, starts = self._id(recording), self._site(recording), windows.starts_ms[rows]
        columns = starts, windows.ends_ms[rows], scores, day_numbers(recording, starts)
        return [
            (label, number, start, end, score, site, day)
            for label, start, end, score, day in zip(
                labels, *(each.tolist() for each in columns), strict=True
            )
        ]

    def _add_misses(self, recording: Recording, windows: WindowCalls) -> None:
        """At most one of a piece, since windows side by side teach the same."""
        columns = self.results.retrained_columns
        logits = windows.gated(columns)
        passes = logits > [self.results.in_force.thresholds[each] for each in columns]
        logits = np.where(passes, IMPOSSIBLE, logits)
        best = zip(logits.argmax(axis=0).tolist(), logits.max(axis=0).tolist(), strict=True)
        for column, kept, (row, own) in zip(columns, self._misses, best, strict=True):
            if own > (kept[0][0] if len(kept) == MOST_MISSES else IMPOSSIBLE):
                label, score = self.info.species[column], probability(np.array([own]))
                (entry,) = self._rows(recording, windows, [label], np.array([row]), score)
                push = heapq.heapreplace if len(kept) == MOST_MISSES else heapq.heappush
                push(kept, (own, entry))

    def _insert(self, table: str, rows: Sequence[tuple[object, ...]]) -> None:
        self._database.executemany(f"INSERT INTO {table} VALUES (?, ?, ?, ?, ?, ?, ?)", rows)

    def _site(self, recording: Recording) -> str:
        return encodable(self.results.site_of(recording))

    def add(self, recording: Recording, detections: Sequence[Detection]) -> None:
        if not recording.length:
            return
        name, start = recording.name, recording.start_time
        self._database.execute(
            "INSERT INTO recordings VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (
                *(self._id(recording), os.fsencode(name), normal_text(name)),
                *(normal_text(str(recording.path)), self.results.content_hash(name)),
                *(sound_of(self.results.stamps[name]), self._site(recording)),
                *time_as_text(start),
                recording.duration_ms,
            ),
        )

    def finish(self) -> list[str]:
        results, retrained = self.results, self.results.retrained
        self._insert("misses", [entry for kept in self._misses for _, entry in kept])
        thresholds = self.info.threshold_scores(results.in_force)
        species = {
            label: (self._counts[label], thresholds[label], retrained.scorer_of(label))
            for label in (*self._counts, *retrained.species, *retrained.thresholds)
            if label in thresholds
        }
        facts = {
            "basis": basis_of_index(
                results.path, results.settings, results.model.info, results.decision
            ),
            "base": str(results.base.absolute()),
            "scorer": retrained.scorer,
            "species": species,
            "retrained": retrained.species,
            "raised": list(retrained.thresholds),
        }
        self._database.execute("INSERT INTO about VALUES (?)", (json.dumps(facts),))
        return []


def write_index(results: ResultsFolder, changed: Collection[str] | None) -> None:
    """Without the other outputs, and if only some species have `changed`, only for those."""
    with ExitStack() as stack:
        index = IndexWriter(results.path, results, stack)
        if changed is not None:
            index.keep_all_but(changed)
        for name, file, pieces in results.files(narrow=True, only=changed):
            recording = results.recording(name, file)
            for windows in pieces:
                index.add_windows(recording, windows)
            index.add(recording, ())
        index.finish()


@contextmanager
def _writing(path: Path) -> Iterator[sqlite3.Connection]:
    try:
        with replacing(path) as temporary, closing(sqlite3.connect(temporary)) as database:
            database.executescript(SCHEMA)
            yield database
            database.commit()
    except sqlite3.OperationalError as error:
        raise database_error(path, error, "Run the command again.") from error
