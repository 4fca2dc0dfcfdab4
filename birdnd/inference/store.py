"""A results folder's memory: its input, each file's scores, and the outputs written."""

import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np

from birdnd.errors import InputError
from birdnd.inference.scores import FileScores
from birdnd.storage import exclusive

STORE_NAME = "scores.sqlite"
FORMAT_VERSION = 1
COMMIT_INTERVAL_S = 1.0
SCHEMA = """
CREATE TABLE IF NOT EXISTS input (path BLOB);
CREATE TABLE IF NOT EXISTS outputs (name BLOB, digest TEXT, PRIMARY KEY (name, digest));
CREATE TABLE IF NOT EXISTS scores (
    name BLOB PRIMARY KEY, stamp TEXT, scorer TEXT, sample_rate INTEGER, length INTEGER,
    damage TEXT, species INTEGER, groups INTEGER, logits BLOB, outlier BLOB
);
"""


class ScoreStore:
    """A `stamp` identifies a file's content, and a `scorer` the weights and the windowing."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        self._committed_at = time.monotonic()

    def states(self) -> dict[str, tuple[str, str]]:
        """The stamp and the scorer of each stored file."""
        rows = self._database.execute("SELECT name, stamp, scorer FROM scores")
        return {os.fsdecode(name): (stamp, scorer) for name, stamp, scorer in rows}

    def get(self, name: str, path: Path) -> FileScores:
        query = "SELECT * FROM scores WHERE name = ?"
        row = self._database.execute(query, (os.fsencode(name),)).fetchone()
        sample_rate, length, damage, species, groups, logits, outlier = row[3:]
        species_logits = np.frombuffer(logits, "<f4").reshape(-1, species)
        outlier_logits = np.frombuffer(outlier, "<f4").reshape(-1, groups)
        return FileScores(path, sample_rate, length, damage, species_logits, outlier_logits)

    def put(self, name: str, stamp: str, scorer: str, scores: FileScores) -> None:
        arrays = (scores.logits, scores.outlier)
        self._database.execute(
            "INSERT OR REPLACE INTO scores VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (
                *(
                    os.fsencode(name),
                    stamp,
                    scorer,
                    scores.sample_rate,
                    scores.length,
                    scores.damage,
                ),
                *(array.shape[1] for array in arrays),
                *(array.astype("<f4").tobytes() for array in arrays),
            ),
        )
        if time.monotonic() > self._committed_at + COMMIT_INTERVAL_S:
            self.commit()

    def forget_scores(self) -> None:
        self._database.execute("DELETE FROM scores")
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
def open_store(results: Path, source: Path) -> Iterator[ScoreStore]:
    """Claim `results` for the input `source`, and keep other processes out meanwhile."""
    path = results / STORE_NAME
    own = os.fsencode(source.resolve())
    with (
        exclusive(results / ".lock", f"writing {results}"),
        closing(sqlite3.connect(path)) as database,
    ):
        try:
            (version,) = database.execute("PRAGMA user_version").fetchone()
        except sqlite3.DatabaseError as error:
            raise InputError(
                f"{path} cannot be read ({error}). Delete it to score again."
            ) from error
        if version > FORMAT_VERSION:
            raise InputError(f"{path} is from a newer birdnd. Upgrade, or set another results=.")
        database.executescript(f"{SCHEMA} PRAGMA user_version = {FORMAT_VERSION};")
        owner = database.execute("SELECT path FROM input").fetchone()
        if owner is None:
            database.execute("INSERT INTO input VALUES (?)", (own,))
        elif owner[0] != own:
            raise InputError(
                f"{results} holds the results for {os.fsdecode(owner[0])}, not for {source}. "
                "Give this input a folder of its own with results=."
            )
        store = ScoreStore(database)
        try:
            yield store
        finally:
            store.commit()
