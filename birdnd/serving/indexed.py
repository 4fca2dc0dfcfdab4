"""Reading a results folder's index: its species, its recordings and the verdicts on them."""

import json
import os
import sqlite3
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from birdnd.audio.metadata import time_from_text
from birdnd.errors import InputError, database_error
from birdnd.formats.detections import time_after
from birdnd.formats.verdicts import WRONG
from birdnd.report.clocks import UNDATED
from birdnd.results.checked import Checked
from birdnd.results.index import INDEX, VERSION
from birdnd.results.store import read_only
from birdnd.storage import sound_stamp
from birdnd.values import NOCALL

CHECKED = """CREATE TEMP TABLE checked (
    species TEXT, recording INTEGER, start_ms INTEGER, end_ms INTEGER, verdict TEXT, site TEXT,
    day INTEGER, PRIMARY KEY (species, recording, start_ms, end_ms)
) WITHOUT ROWID"""


class Species(NamedTuple):
    """`scorer` names what gave its scores."""

    detections: int
    threshold: float
    scorer: str


class Source(NamedTuple):
    """A recording. Tables know it as `shown` below the input, and as `listed` in full."""

    id: int
    name: str
    shown: str
    listed: str
    content: str
    stamp: str
    site: str
    start: datetime | None
    duration_ms: int
    path: Path

    def require_unchanged(self) -> None:
        if sound_stamp(self.path) != self.stamp:
            raise InputError(
                f"{self.path} is gone or has changed since it was scored. "
                "Bring it back, or run `birdnd predict` again."
            )


class Window(NamedTuple):
    species: str
    recording: int
    start_ms: int
    end_ms: int
    score: float


class Index:
    def __init__(self, database: sqlite3.Connection) -> None:
        self.database = database
        facts = json.loads(database.execute("SELECT facts FROM about").fetchone()[0])
        self.base, self.basis, self.scorer = Path(facts["base"]), facts["basis"], facts["scorer"]
        self.species = {label: Species(*each) for label, each in facts["species"].items()}
        self.retrained: list[str] = facts["retrained"]
        self.raised: list[str] = facts["raised"]

    def _sources(self, condition: str, *values: object) -> list[Source]:
        found = []
        for row in self.database.execute(f"SELECT * FROM recordings WHERE {condition}", values):
            number, name, shown, listed, content, stamp, site, start, zone, duration_ms = row
            name, time = os.fsdecode(name), time_from_text(start, zone)
            facts = shown, listed, content, stamp, site, time, duration_ms
            found.append(Source(number, name, *facts, self.base / name))
        return found

    def source(self, number: int) -> Source:
        for each in self._sources("id = ?", number):
            return each
        raise InputError("That recording is no longer among the results. Reload the page.")

    def sources_by(self, column: str, values: list[str]) -> list[Source]:
        return self._sources(f"{column} IN (SELECT value FROM json_each(?))", json.dumps(values))

    def sites(self) -> list[str]:
        query = "SELECT DISTINCT site FROM recordings ORDER BY site"
        return [site for (site,) in self.database.execute(query)]

    def seconds(self) -> float:
        return (
            self.database.execute("SELECT total(duration_ms) FROM recordings").fetchone()[0] / 1000
        )

    def score(self, species: str, recording: int, start_ms: int) -> float | None:
        """None for a window that is neither a detection nor a near miss."""
        query = "SELECT score FROM {} WHERE species = ?1 AND recording = ?2 AND start_ms = ?3"
        both = " UNION ".join(map(query.format, ("detections", "misses")))
        row = self.database.execute(both, (species, recording, start_ms)).fetchone()
        return row[0] if row else None

    def add_verdicts(self, checked: Checked) -> None:
        """Those on its recordings, as the table `checked`. A nocall is wrong for any species."""
        self.database.execute(CHECKED)
        keys, rows = list(checked.by_recording), []
        for source in {*self.sources_by("content", keys), *self.sources_by("path", keys)}:
            for key in source.content, source.listed:
                for each in checked.by_recording.get(key, ()):
                    span_ms = round(1000 * each.start_s), round(1000 * each.end_s)
                    labels, verdict = {checked.labels[each.species]}, each.verdict
                    if verdict == NOCALL:
                        labels, verdict = labels | self._called(source.id, span_ms[0]), WRONG
                    time = time_after(source.start, span_ms[0])
                    day = time.toordinal() if time else UNDATED
                    rows += [(e, source.id, *span_ms, verdict, source.site, day) for e in labels]
        self.database.executemany("REPLACE INTO checked VALUES (?, ?, ?, ?, ?, ?, ?)", rows)

    def _called(self, recording: int, start_ms: int) -> set[str]:
        return {each for each in self.species if self.score(each, recording, start_ms) is not None}

    def verdicts_on(self, recording: int, start_ms: int, end_ms: int) -> dict[str, str]:
        """By species."""
        query = (
            "SELECT species, verdict FROM checked WHERE (recording, start_ms, end_ms) = (?, ?, ?)"
        )
        return dict(self.database.execute(query, (recording, start_ms, end_ms)))

    def verdict_counts(self) -> dict[str, Counter[str]]:
        """By species."""
        counts: dict[str, Counter[str]] = defaultdict(Counter)
        for species, verdict in self.database.execute("SELECT species, verdict FROM checked"):
            counts[species][verdict] += 1
        return counts


def has_index(results: Path) -> bool:
    """One that is damaged, or from another version of birdnd, is simply made again."""
    try:
        with closing(read_only(results / INDEX)) as database:
            return database.execute("PRAGMA user_version").fetchone() == (VERSION,)
    except sqlite3.DatabaseError:
        return False


@contextmanager
def open_index(results: Path) -> Iterator[Index]:
    """It is never changed in place, so reading takes no lock."""
    path = results / INDEX
    try:
        with closing(read_only(path)) as database:
            yield Index(database)
    except sqlite3.DatabaseError as error:
        raise database_error(path, error, "Delete it, and start `birdnd serve` again.") from error
