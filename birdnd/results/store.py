"""A results folder's memory: its input, and each file's scores."""

import json
import os
import sqlite3
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from itertools import batched
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from birdnd.arrays import Floats, Integers
from birdnd.audio.metadata import Origin, time_as_text, time_from_text
from birdnd.errors import InputError, database_error
from birdnd.formats.detections import SCORES_NAME
from birdnd.inference.scores import PIECE_SCORES, FileFacts, FileScores
from birdnd.locks import exclusive
from birdnd.models.model_file import ModelInfo
from birdnd.ownership import adopt
from birdnd.results.embeddings import Embedded
from birdnd.results.sparse_logits import narrowed, packed, unpacked
from birdnd.storage import COMMIT_INTERVAL_S

FORMAT_VERSION = 2
# Ends the `windowing` of a file whose logits are sparse.
SPARSE = "-sparse"
JOINED_PIECES = 16
# A row of `files` has no length until its last piece is stored. `listed` are the recordings that
# the present outputs speak of.
SCHEMA = (
    "CREATE TABLE IF NOT EXISTS input (path BLOB)",
    "CREATE TABLE listed (name BLOB PRIMARY KEY)",
    """CREATE TABLE files (
        id INTEGER PRIMARY KEY, name BLOB, windowing TEXT, classifier TEXT, weights TEXT,
        stamp TEXT, content TEXT, sample_rate INTEGER, length INTEGER, damage TEXT
    )""",
    "CREATE INDEX by_name ON files (name)",
    """CREATE TABLE pieces (
        file INTEGER REFERENCES files ON DELETE CASCADE, first INTEGER, logits BLOB, outlier BLOB,
        PRIMARY KEY (file, first)
    )""",
)
EMBEDDINGS = """CREATE TABLE IF NOT EXISTS embeddings (
    file INTEGER REFERENCES files ON DELETE CASCADE, first INTEGER, scales BLOB, codes BLOB,
    PRIMARY KEY (file, first)
)"""
ORIGINS = "CREATE TABLE IF NOT EXISTS origins (basis TEXT, facts TEXT)"


class Identity(NamedTuple):
    """A file's quick stamp, and the hash of its bytes, which format 1 did not keep."""

    stamp: str
    content: str | None


class ScoreStore:
    """Scores by one model at one `windowing`.

    Species logits stay valid with the classifier. Outlier logits from other detectors read as NaN.
    A `sparse` store writes only the logits above a floor. It also reads files that have them all.
    """

    def __init__(
        self, database: sqlite3.Connection, info: ModelInfo, windowing: str, sparse: bool
    ) -> None:
        self._database, self._info, self._sparse = database, info, sparse
        self._whole, self._windowing = windowing, windowing + SPARSE * sparse
        self._unfinished: dict[str, int | None] = {}
        self._committed_at = time.monotonic()

    def input(self) -> Path | None:
        row = self._database.execute("SELECT path FROM input").fetchone()
        return Path(os.fsdecode(row[0])) if row else None

    def set_input(self, path: Path) -> None:
        self._database.execute("DELETE FROM input")
        self._database.execute("INSERT INTO input VALUES (?)", (os.fsencode(path),))

    def identities(self) -> dict[str, Identity]:
        """Of each file that gave any scores, whatever scored it."""
        rows = self._database.execute("SELECT name, stamp, content FROM files WHERE length > 0")
        return {os.fsdecode(name): Identity(*identity) for name, *identity in rows}

    def restamp(self, name: str, stamp: str) -> None:
        self._database.execute(
            "UPDATE files SET stamp = ? WHERE name = ?", (stamp, os.fsencode(name))
        )

    def set_content(self, name: str, content: str | None) -> None:
        self._database.execute(
            "UPDATE files SET content = ? WHERE name = ?", (content, os.fsencode(name))
        )

    def facts(self, name: str, path: Path) -> FileFacts | None:
        row = self._database.execute(
            f"SELECT sample_rate, length, damage FROM files WHERE {_USABLE}", self._keys(name)
        ).fetchone()
        return FileFacts(path, *row) if row else None

    def pieces(self, name: str, facts: FileFacts, start: int = 0) -> Iterator[FileScores]:
        """From the piece whose first window is `start`."""
        number, weights, windowing = self._database.execute(
            f"SELECT id, weights, windowing FROM files WHERE {_USABLE}", self._keys(name)
        ).fetchone()
        # Not as a join, for which SQLite would sort all the pieces in memory.
        query = "SELECT first, logits, outlier FROM pieces WHERE file = ? AND first >= ?"
        for first, logits, outlier in self._database.execute(
            f"{query} ORDER BY first", (number, start)
        ):
            if windowing == self._whole:
                species = np.frombuffer(logits, "<f4").reshape(-1, len(self._info.species))
            else:
                windows = len(np.frombuffer(outlier, "<f4")) // self._info.groups
                species = unpacked(logits, windows, len(self._info.species))
            groups: Floats = np.full((len(species), self._info.groups), np.nan, np.float32)
            if weights == self._info.weights_digest:
                groups = np.frombuffer(outlier, "<f4").reshape(groups.shape)
            yield FileScores(**vars(facts), logits=species, outlier=groups, first=first)

    def narrowed_pieces(
        self, name: str, facts: FileFacts, floors: Floats, always: Integers
    ) -> Iterator[FileScores]:
        """As `pieces`, but sparse ones lack the species that never pass their `floors`."""
        query = f"SELECT id, windowing FROM files WHERE {_USABLE}"
        number, windowing = self._database.execute(query, self._keys(name)).fetchone()
        if windowing == self._whole:
            yield from self.pieces(name, facts)
            return
        query = "SELECT first, logits, length(outlier) FROM pieces WHERE file = ? ORDER BY first"
        for rows in batched(self._database.execute(query, (number,)), JOINED_PIECES, strict=False):
            parts = [(logits, size // (4 * self._info.groups)) for _, logits, size in rows]
            logits, kept = narrowed(parts, floors, always)
            # Only a model without detectors is stored sparsely.
            outlier = np.full((len(logits), self._info.groups), np.nan, np.float32)
            yield FileScores(
                **vars(facts), logits=logits, outlier=outlier, first=rows[0][0], narrowed=kept
            )

    def _keys(self, name: str) -> tuple[bytes, str, str, str]:
        return os.fsencode(name), self._windowing, self._whole, self._info.classifier_digest

    def put(self, name: str, piece: FileScores) -> None:
        """Pieces come in order. They count, in place of any earlier scores, once `finish`ed."""
        if not piece.first:
            digests = self._info.classifier_digest, self._info.weights_digest
            self._unfinished[name] = self._database.execute(
                "INSERT INTO files (name, windowing, classifier, weights) VALUES (?, ?, ?, ?)",
                (os.fsencode(name), self._windowing, *digests),
            ).lastrowid
        logits = packed(piece.logits) if self._sparse else piece.logits.astype("<f4").tobytes()
        arrays = logits, piece.outlier.astype("<f4").tobytes()
        self._database.execute(
            "INSERT INTO pieces VALUES (?, ?, ?, ?)", (self._unfinished[name], piece.first, *arrays)
        )
        if piece.embeddings is not None and len(piece.logits):
            heard = piece.embeddings * piece.has_sound[:, None]
            self.put_embedded(Embedded.of(name, piece.first, heard))

    def put_embedded(self, piece: Embedded) -> None:
        self._database.execute(
            "INSERT INTO embeddings VALUES (?, ?, ?, ?)",
            (
                self._unfinished[piece.name],
                piece.first,
                piece.scales.tobytes(),
                piece.codes.tobytes(),
            ),
        )

    def embeddings(self, names: Iterable[str]) -> Iterator[Embedded]:
        query = f"SELECT first, scales, codes {_EMBEDDED} ORDER BY first"
        for name in names:
            for row in self._database.execute(query, self._keys(name)):
                yield _embedded(name, *row)

    def embedded_at(self, name: str, window: int) -> Embedded | None:
        """The last piece that starts at or before the window."""
        query = f"SELECT first, scales, codes {_EMBEDDED} AND first <= ? ORDER BY first DESC"
        row = self._database.execute(f"{query} LIMIT 1", (*self._keys(name), window)).fetchone()
        return _embedded(name, *row) if row else None

    def embedded_names(self) -> set[str]:
        embedded = "EXISTS (SELECT 1 FROM embeddings WHERE file = id)"
        query = f"SELECT name FROM files WHERE id IN ({_OWN_IDS}) AND {embedded}"
        return {os.fsdecode(name) for (name,) in self._database.execute(query, self._keys("")[1:])}

    def embedded_firsts(self, name: str) -> list[int]:
        query = f"SELECT first {_EMBEDDED} ORDER BY first"
        return [first for (first,) in self._database.execute(query, self._keys(name))]

    def has_embeddings(self) -> bool:
        query = f"SELECT 1 FROM embeddings WHERE file IN ({_OWN_IDS})"
        return bool(self._database.execute(query, self._keys("")[1:]).fetchone())

    def forget_embeddings(self) -> None:
        self._database.execute(
            f"DELETE FROM embeddings WHERE file IN ({_OWN_IDS})", self._keys("")[1:]
        )

    def finish(self, name: str, identity: Identity, facts: FileFacts) -> None:
        number = self._unfinished.pop(name)
        self._database.execute(
            "DELETE FROM files WHERE name = ? AND windowing IN (?, ?) AND id != ?",
            (os.fsencode(name), self._whole, self._whole + SPARSE, number),
        )
        self._database.execute(
            "UPDATE files SET stamp = ?, content = ?, sample_rate = ?, length = ?, damage = ? "
            "WHERE id = ?",
            (*identity, facts.sample_rate, facts.length, facts.damage, number),
        )
        if time.monotonic() > self._committed_at + COMMIT_INTERVAL_S:
            self.commit()

    def forget(self, names: Iterable[str]) -> None:
        self._database.executemany("DELETE FROM files WHERE name = ?", _rows(names))

    def origins(self, basis: str) -> dict[str, Origin]:
        """Empty unless they were stored under that name."""
        rows = self._database.execute("SELECT facts FROM origins WHERE basis = ?", (basis,))
        return {
            name: Origin(time_from_text(*start), site, note)
            for (facts,) in rows
            for name, start, site, note in json.loads(facts)
        }

    def set_origins(self, basis: str, origins: Mapping[str, Origin]) -> None:
        facts = [(name, time_as_text(each.start), *each[1:]) for name, each in origins.items()]
        self._database.execute("DELETE FROM origins")
        self._database.execute("INSERT INTO origins VALUES (?, ?)", (basis, json.dumps(facts)))
        self.commit()

    def listed(self) -> set[str]:
        return {os.fsdecode(name) for (name,) in self._database.execute("SELECT name FROM listed")}

    def set_listed(self, names: Iterable[str]) -> None:
        self._database.execute("DELETE FROM listed")
        self._database.executemany("INSERT INTO listed VALUES (?)", _rows(names))

    def commit(self) -> None:
        self._database.commit()
        self._committed_at = time.monotonic()


_USABLE = "name = ? AND windowing IN (?, ?) AND classifier = ? AND length IS NOT NULL"
_OWN_IDS = "SELECT id FROM files WHERE windowing IN (?, ?) AND classifier = ?"
_EMBEDDED = f"FROM embeddings WHERE file = (SELECT id FROM files WHERE {_USABLE})"


def _embedded(name: str, first: int, scales: bytes, codes: bytes) -> Embedded:
    own = np.frombuffer(scales, "<f4")
    return Embedded(name, first, own, np.frombuffer(codes, np.int8).reshape(len(own), -1))


def _rows(names: Iterable[str]) -> list[tuple[bytes]]:
    return [(os.fsencode(name),) for name in names]


def stored_input(results: Path) -> Path:
    """The recordings that a results folder is about."""
    if row := _peek(results, "SELECT path FROM input"):
        return Path(os.fsdecode(row[0]))
    raise InputError(
        f"{results.absolute()} holds no results that can be read. "
        "Check results=, or name the recordings with input=."
    )


def stored_state(results: Path) -> tuple[int, int] | None:
    """It changes when a recording is scored."""
    return _peek(results, "SELECT count(*), max(id) FROM files WHERE length > 0")


def _peek(results: Path, query: str) -> Any:
    """One row, without waiting for the folder's lock. None if there is none to be had."""
    with suppress(sqlite3.DatabaseError), closing(read_only(results / SCORES_NAME)) as database:
        return database.execute(query).fetchone()
    return None


def read_only(path: Path) -> sqlite3.Connection:
    return sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True, autocommit=False)


@contextmanager
def open_store(
    results: Path, info: ModelInfo, windowing: str, sparse: bool
) -> Iterator[ScoreStore]:
    """Keeps other processes out of `results` meanwhile."""
    path = results / SCORES_NAME
    with (
        exclusive(results / ".lock", f"writing {results}"),
        closing(sqlite3.connect(path)) as database,
    ):
        try:
            database.execute("PRAGMA foreign_keys = ON")
            # For a new store. Embeddings are read almost twice as fast as in pages of 4 kB.
            database.execute("PRAGMA page_size = 16384")
            _bring_to_format(database, path)
            database.execute(EMBEDDINGS)
            database.execute(ORIGINS)
            database.execute("DELETE FROM files WHERE length IS NULL")
            # Format 1 named only the whole model.
            database.execute(
                "UPDATE files SET classifier = ? WHERE classifier IS NULL AND weights = ?",
                (info.classifier_digest, info.weights_digest),
            )
            store = ScoreStore(database, info, windowing, sparse)
            try:
                yield store
            finally:
                store.commit()
        except sqlite3.DatabaseError as error:
            remedy = "Restore it from a copy, or move it away, and the recordings are scored again."
            raise database_error(path, error, remedy) from error


def _bring_to_format(database: sqlite3.Connection, path: Path) -> None:
    (version,) = database.execute("PRAGMA user_version").fetchone()
    tables = {name for (name,) in database.execute("SELECT name FROM sqlite_master")}
    expected = {"input", "scores"} if version < FORMAT_VERSION else {"input"}
    if tables and not expected <= tables:
        raise InputError(f"birdnd did not write {path}. Move it, or set another results=.")
    if version > FORMAT_VERSION:
        raise InputError(f"{path} is from a newer birdnd. Upgrade, or set another results=.")
    if version == FORMAT_VERSION:
        return
    # One transaction, so that a kill leaves the former format whole.
    with database:
        database.execute("BEGIN")
        for statement in SCHEMA:
            database.execute(statement)
        if "scores" in tables:
            _migrate_format_1(database, path.parent)
        database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")


def _migrate_format_1(database: sqlite3.Connection, results: Path) -> None:
    outputs = database.execute("SELECT name, digest FROM outputs")
    adopt(results, [(os.fsdecode(name), digest) for name, digest in outputs], series=True)
    database.execute("INSERT INTO listed SELECT DISTINCT name FROM scores WHERE length > 0")
    database.execute(
        "INSERT INTO files SELECT rowid, name, windowing, NULL, weights, stamp, NULL, sample_rate, "
        "length, damage FROM scores"
    )
    for number, species, groups in database.execute(
        "SELECT rowid, species, groups FROM scores"
    ).fetchall():
        windows = -(-PIECE_SCORES // species)
        with (
            database.blobopen("scores", "logits", number, readonly=True) as logits,
            database.blobopen("scores", "outlier", number, readonly=True) as outlier,
        ):
            for first in range(0, max(len(logits) // (4 * species), 1), windows):
                arrays = logits.read(4 * species * windows), outlier.read(4 * groups * windows)
                database.execute("INSERT INTO pieces VALUES (?, ?, ?, ?)", (number, first, *arrays))
        database.execute("DELETE FROM scores WHERE rowid = ?", (number,))
    database.execute("DROP TABLE scores")
    database.execute("DROP TABLE outputs")
