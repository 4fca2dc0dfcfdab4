"""What a frozen backbone made of each window, kept so that it hears none twice."""

import json
import sqlite3
from collections.abc import Collection, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from birdnd.corpus.cache import LOCK_TIMEOUT_S
from birdnd.errors import database_error

SCHEMA = "CREATE TABLE IF NOT EXISTS windows (key TEXT PRIMARY KEY, pieces, features, note)"


class Embedded(NamedTuple):
    """Features [piece, feature], and numbers that say what the window was made from."""

    features: NDArray[np.float16]
    note: list[int]


class EmbeddingCache:
    def __init__(self, path: Path) -> None:
        self.path = path

    def read(self, keys: Collection[str]) -> dict[str, Embedded]:
        query = "SELECT * FROM windows WHERE key IN (SELECT value FROM json_each(?))"
        with self._opened() as database:
            return {
                key: Embedded(np.frombuffer(data, "<f2").reshape(pieces, -1), json.loads(note))
                for key, pieces, data, note in database.execute(query, (json.dumps(list(keys)),))
            }

    def write(self, windows: Mapping[str, Embedded]) -> None:
        rows = (
            (key, len(features), features.astype("<f2").tobytes(), json.dumps(note))
            for key, (features, note) in windows.items()
        )
        with self._opened() as database, database:
            database.executemany("INSERT OR IGNORE INTO windows VALUES (?, ?, ?, ?)", rows)

    @contextmanager
    def _opened(self) -> Iterator[sqlite3.Connection]:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with closing(sqlite3.connect(self.path, timeout=LOCK_TIMEOUT_S)) as database:
                database.execute(SCHEMA)
                yield database
        except sqlite3.DatabaseError as error:
            remedy = "Delete it, and it is made again from the recordings."
            raise database_error(self.path, error, remedy) from error
