"""Every recording's mel frames in one memory-mapped file, decoded once.

Frames are only ever appended, and an SQLite index says which belong to whom. Its write lock
orders processes that share the cache, and frames that it does not list yet are overwritten.
"""

import hashlib
import os
import shutil
import sqlite3
import time
from collections.abc import Collection, Sequence
from contextlib import closing
from dataclasses import astuple, dataclass, replace
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO

import numpy as np
from numpy.typing import NDArray

from birdnd.audio.activity import ACTIVITY_FRAMES, slot_activity
from birdnd.audio.decode import STOPPED_EARLY, AudioStream, UnreadableAudio
from birdnd.audio.mel import LogMel, mel_blocks
from birdnd.audio.workers import in_parallel
from birdnd.errors import InputError, database_error
from birdnd.settings import MelSettings
from birdnd.storage import COMMIT_INTERVAL_S, digest, file_stamp
from birdnd.terminal import progress_bar

# Raise this when the same settings would give other frames.
CACHE_VERSION = 2
LOCK_TIMEOUT_S = 600
INDEX_NAME = "index.sqlite"
SPOOL_BYTES = 8 << 20


@dataclass(frozen=True)
class Entry:
    """Where a recording's frames lie. `content` is equal for files that sound the same."""

    first_frame: int
    frame_count: int
    duration_s: float
    content: str
    damage: str
    activity_bytes: bytes

    @property
    def activity(self) -> NDArray[np.float16]:
        return np.frombuffer(self.activity_bytes, np.float16)


_Decoded = tuple[Entry, IO[bytes]]


class MelCache:
    def __init__(self, root: Path, mel: MelSettings, channel: int | None = None) -> None:
        self.mel = mel
        self.channel = channel
        self._whole: Collection[Path] = ()
        identity = [CACHE_VERSION, channel, mel.model_dump(exclude={"window_frames"})]
        self.folder = root / digest(identity)
        self._frames_path = self.folder / "frames.f16"
        self._frame_bytes = mel.bands * np.dtype(np.float16).itemsize

    def frames(self) -> LogMel:
        """All frames, [frame, band]."""
        count = self._frames_path.stat().st_size // self._frame_bytes
        mapped = np.memmap(self._frames_path, np.float16, "r", shape=(count, self.mel.bands))
        return np.asarray(mapped)

    def fill(
        self, paths: Sequence[Path], whole: Collection[Path] = ()
    ) -> tuple[dict[Path, Entry], dict[Path, str]]:
        """Decode what is new or changed. Return the entries, and why other files have none.

        No channel is picked from those in `whole`.
        """
        self._whole = whole
        self.folder.mkdir(parents=True, exist_ok=True)
        self._frames_path.touch()
        try:
            return self._fill(paths)
        except sqlite3.DatabaseError as error:
            raise database_error(self.folder / INDEX_NAME, error, self.folder) from error

    def _fill(self, paths: Sequence[Path]) -> tuple[dict[Path, Entry], dict[Path, str]]:
        with closing(sqlite3.connect(self.folder / INDEX_NAME, timeout=LOCK_TIMEOUT_S)) as index:
            index.execute(
                "CREATE TABLE IF NOT EXISTS entries (key BLOB PRIMARY KEY, first_frame, "
                "frame_count, duration_s, content, damage, activity)"
            )
            index.execute("CREATE INDEX IF NOT EXISTS by_position ON entries (first_frame)")
            if self._end(index) * self._frame_bytes > self._frames_path.stat().st_size:
                raise InputError(f"The mel cache {self.folder} is damaged. Delete that folder.")
            keys = {path: _key(path) for path in paths}
            found = {path: _lookup(index, key) for path, key in keys.items()}
            # Reading may have stopped for a passing reason, such as a loose cable.
            entries = {
                path: e for path, e in found.items() if e and not e.damage.startswith(STOPPED_EARLY)
            }
            failures: dict[Path, str] = {}
            wanted = [path for path in keys if path not in entries]
            decoded: dict[Path, _Decoded] = {}
            committed_at = time.monotonic()
            with progress_bar("Decoding", len(wanted)) as advance:
                for count, (path, outcome) in enumerate(in_parallel(self._decode, wanted), 1):
                    if isinstance(outcome, str):
                        failures[path] = outcome
                    else:
                        decoded[path] = outcome
                    advance()
                    if count == len(wanted) or time.monotonic() > committed_at + COMMIT_INTERVAL_S:
                        entries |= self._append(index, keys, decoded)
                        decoded, committed_at = {}, time.monotonic()
        return entries, failures

    def _decode(self, path: Path) -> list[tuple[Path, _Decoded | str]]:
        stream = AudioStream(path, None if path in self._whole else self.channel)
        # Closed by `_append`. Long recordings spill to disk, so memory does not grow with them.
        spool = SpooledTemporaryFile(SPOOL_BYTES, dir=str(self.folder))  # noqa: SIM115
        try:
            for block in mel_blocks(stream, self.mel):
                spool.write(block.data)
        except UnreadableAudio as error:
            return [(path, str(error))]
        frame_count = spool.tell() // self._frame_bytes
        spool.seek(0)
        content, activity = hashlib.sha256(), b""
        while chunk := bytearray(spool.read(ACTIVITY_FRAMES * self._frame_bytes)):
            content.update(chunk)
            activity += slot_activity(
                np.frombuffer(chunk, np.float16).reshape(-1, self.mel.bands)
            ).tobytes()
        spool.seek(0)
        duration_s = stream.length / stream.sample_rate
        entry = Entry(0, frame_count, duration_s, content.hexdigest()[:16], stream.damage, activity)
        return [(path, (entry, spool))]

    def _append(
        self,
        index: sqlite3.Connection,
        keys: dict[Path, bytes],
        decoded: dict[Path, _Decoded],
    ) -> dict[Path, Entry]:
        entries = {}
        with index, self._frames_path.open("r+b") as file:
            index.execute("BEGIN IMMEDIATE")
            file.seek(self._end(index) * self._frame_bytes)
            for path, (entry, frames) in decoded.items():
                stored = _lookup(index, keys[path])
                if stored is None or stored.content != entry.content:
                    stored = replace(entry, first_frame=file.tell() // self._frame_bytes)
                    shutil.copyfileobj(frames, file)
                    row = (keys[path], *astuple(stored))
                    index.execute("REPLACE INTO entries VALUES (?, ?, ?, ?, ?, ?, ?)", row)
                entries[path] = stored
                frames.close()
            file.flush()
            os.fsync(file.fileno())
        return entries

    @staticmethod
    def _end(index: sqlite3.Connection) -> int:
        query = "SELECT first_frame + frame_count FROM entries ORDER BY first_frame DESC LIMIT 1"
        return (index.execute(query).fetchone() or [0])[0]


def _key(path: Path) -> bytes:
    return os.fsencode(f"{os.path.realpath(path)}:{file_stamp(path)}")


def _lookup(index: sqlite3.Connection, key: bytes) -> Entry | None:
    row = index.execute("SELECT * FROM entries WHERE key = ?", (key,)).fetchone()
    return Entry(*row[1:]) if row else None
