"""A results folder's memory: its input, each file's scores, and the outputs written."""

import os
import sqlite3
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np

from birdnd.errors import InputError, database_error
from birdnd.formats.detections import SCORES_NAME
from birdnd.inference.scores import FileScores
from birdnd.storage import COMMIT_INTERVAL_S, exclusive

FORMAT_VERSION = 1
SCHEMA = """
CREATE TABLE IF NOT EXISTS input (path BLOB);
CREATE TABLE IF NOT EXISTS outputs (name BLOB, digest TEXT, PRIMARY KEY (name, digest));
CREATE TABLE IF NOT EXISTS scores (
    name BLOB, weights TEXT, windowing TEXT, stamp TEXT, sample_rate INTEGER, length INTEGER,
    damage TEXT, species INTEGER, groups INTEGER, logits BLOB, outlier BLOB,
    PRIMARY KEY (name, windowing)
);
"""


class ScoreStore:
    """Scores by one set of `weights` at one `windowing`. A stamp identifies a file's content."""

    def __init__(self, database: sqlite3.Connection, weights: str, windowing: str) -> None:
        self._database = database
        self._scorer = (weights, windowing)
        self._committed_at = time.monotonic()

    def input(self) -> Path | None:
        row = self._database.execute("SELECT path FROM input").fetchone()
        return Path(os.fsdecode(row[0])) if row else None

    def set_input(self, path: Path) -> None:
        self._database.execute("DELETE FROM input")
        self._database.execute("INSERT INTO input VALUES (?)", (os.fsencode(path),))

    def stamps(self) -> dict[str, str]:
        """The stamp of each file that gave any scores, whatever scored it."""
        rows = self._database.execute("SELECT name, stamp FROM scores WHERE length > 0")
        return {os.fsdecode(name): stamp for name, stamp in rows}

    def get(self, name: str, path: Path) -> FileScores | None:
        query = "SELECT * FROM scores WHERE name = ? AND weights = ? AND windowing = ?"
        row = self._database.execute(query, (os.fsencode(name), *self._scorer)).fetchone()
        if row is None:
            return None
        sample_rate, length, damage, species, groups, logits, outlier = row[4:]
        species_logits = np.frombuffer(logits, "<f4").reshape(-1, species)
        outlier_logits = np.frombuffer(outlier, "<f4").reshape(-1, groups)
        return FileScores(path, sample_rate, length, damage, species_logits, outlier_logits)

    def put(self, name: str, stamp: str, scores: FileScores) -> None:
        arrays = (scores.logits, scores.outlier)
        self._database.execute(
            "INSERT OR REPLACE INTO scores VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (
                *(os.fsencode(name), *self._scorer, stamp),
                *(scores.sample_rate, scores.length, scores.damage),
                *(array.shape[1] for array in arrays),
                *(array.astype("<f4").tobytes() for array in arrays),
            ),
        )
        if time.monotonic() > self._committed_at + COMMIT_INTERVAL_S:
            self.commit()

    def forget(self, names: Iterable[str]) -> None:
        rows = ((os.fsencode(name),) for name in names)
        self._database.executemany("DELETE FROM scores WHERE name = ?", rows)
        self.commit()

    def outputs(self) -> set[tuple[str, str]]:
        """The name and digest of each output as birdnd wrote it."""
        rows = self._database.execute("SELECT name, digest FROM outputs")
        return {(os.fsdecode(name), digest) for name, digest in rows}

    def set_outputs(self, outputs: set[tuple[str, str]]) -> None:
        self._database.execute("DELETE FROM outputs")
        rows = ((os.fsencode(name), digest) for name, digest in outputs)
        self._database.executemany("INSERT INTO outputs VALUES (?, ?)", rows)
        self.commit()

    def commit(self) -> None:
        self._database.commit()
        self._committed_at = time.monotonic()


@contextmanager
def open_store(results: Path, weights: str, windowing: str) -> Iterator[ScoreStore]:
    """Keeps other processes out of `results` meanwhile."""
    path = results / SCORES_NAME
    with (
        exclusive(results / ".lock", f"writing {results}"),
        closing(sqlite3.connect(path)) as database,
    ):
        store = ScoreStore(database, weights, windowing)
        try:
            if database.execute("PRAGMA user_version").fetchone()[0] > FORMAT_VERSION:
                raise InputError(
                    f"{path} is from a newer birdnd. Upgrade, or set another results=."
                )
            database.executescript(f"{SCHEMA} PRAGMA user_version = {FORMAT_VERSION};")
            try:
                yield store
            finally:
                store.commit()
        except sqlite3.DatabaseError as error:
            raise database_error(path, error, path) from error
