"""Every recording's frames in one memory-mapped file, decoded once.

Frames are appended, and an SQLite index says which belong to what content. Its write lock orders
processes that share the cache, and frames that it does not list yet are overwritten. Pruning
writes a new file, so a process that has mapped the old one goes on undisturbed.
"""

import hashlib
import os
import shutil
import sqlite3
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import astuple, dataclass, replace
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from birdnd.audio.activity import ACTIVITY_FRAMES, slot_activity
from birdnd.audio.damage import STOPPED_EARLY, UnreadableAudio
from birdnd.audio.decode import AudioStream
from birdnd.audio.fingerprint import Sound, fingerprint
from birdnd.audio.windows import Frames
from birdnd.audio.workers import in_parallel
from birdnd.encoders.protocol import Encoder
from birdnd.encoders.sounds import read_sound
from birdnd.errors import InputError, database_error
from birdnd.storage import COMMIT_INTERVAL_S, content_hash, digest, file_stamp
from birdnd.terminal import progress_bar

# Raise this when a decoder would give other samples, or the index changes.
CACHE_VERSION = 4
LOCK_TIMEOUT_S = 600
INDEX_NAME = "index.sqlite"
SPOOL_BYTES = 8 << 20
LARGEST = float(np.finfo(np.float16).max)
# The share of the frames that may belong to recordings that have since changed or been deleted.
MOST_UNUSED = 0.25
SCHEMA = """
CREATE TABLE IF NOT EXISTS entries (
    key TEXT PRIMARY KEY, first_frame, frame_count, content, duration_s, fingerprint,
    frames_digest, damage, activity
);
CREATE INDEX IF NOT EXISTS by_position ON entries (first_frame);
CREATE TABLE IF NOT EXISTS files (path BLOB PRIMARY KEY, stamp, content);
CREATE TABLE IF NOT EXISTS sounds (path BLOB PRIMARY KEY, stamp, content, duration_s, fingerprint);
"""


@dataclass(frozen=True)
class Entry:
    """Where a recording's frames lie. `content` is the hash of its file's bytes.

    Format 1 named a corpus by each `frames_digest`, which differs from processor to processor.
    """

    first_frame: int
    frame_count: int
    content: str
    duration_s: float
    fingerprint: bytes
    frames_digest: str
    damage: str
    activity_bytes: bytes

    @property
    def sound(self) -> Sound:
        return Sound(self.content, self.duration_s, self.fingerprint)

    @property
    def activity(self) -> NDArray[np.float16]:
        return np.frombuffer(self.activity_bytes, np.float16)


class _Read(NamedTuple):
    """A file's content. It comes with its frames unless the cache had those already."""

    stamp: str
    content: str
    entry: Entry | None = None
    frames: IO[bytes] | None = None


class FrameCache:
    def __init__(self, root: Path, encoder: Encoder, channel: int | None = None) -> None:
        self.encoder = encoder
        self.channel = channel
        self._whole: Collection[Path] = ()
        self._cached: Collection[str] = ()
        # Frames are the same whatever windows are cut from them.
        settings = {k: v for k, v in encoder.identity().items() if k != "window_frames"}
        version = encoder.code.front_end.version()
        self.folder = root / digest([CACHE_VERSION, version, channel, settings])
        self._frame_bytes = encoder.frame_width * np.dtype(np.float16).itemsize
        self._mapped = np.empty((0, encoder.frame_width), np.float16)

    def frames(self) -> Frames:
        """All frames, [frame, width], as the entries of the last `fill` count them."""
        return self._mapped

    def fill(
        self, paths: Sequence[Path], whole: Collection[Path] = ()
    ) -> tuple[dict[Path, Entry], dict[Path, str]]:
        """Decode what is new or changed. Return the entries, and why other files have none.

        No channel is picked from those in `whole`.
        """
        self._whole = whole
        with self._index() as index:
            with _writing(index):
                self._map(index)
            rows = index.execute("SELECT key, damage FROM entries")
            # Reading may have stopped for a passing reason, such as a loose cable.
            self._cached = {key for key, damage in rows if not damage.startswith(STOPPED_EARLY)}
            contents = {path: _known_content(index, path) for path in paths}
            wanted = [p for p, each in contents.items() if self._key(p, each) not in self._cached]
            failures = self._decode_all(index, wanted, contents)
            if wanted:
                self._prune(index)
            with _writing(index):
                self._map(index)
                found = {p: _lookup(index, self._key(p, each)) for p, each in contents.items()}
        failures = {p: failures.get(p, "it changed as it was read") for p in found if not found[p]}
        return {path: entry for path, entry in found.items() if entry}, failures

    def sounds(self, paths: Collection[Path]) -> dict[Path, Sound]:
        """Of recordings that have to be recognised, and whose frames are not needed."""
        stamps = {path: file_stamp(path) for path in paths}
        query = "SELECT content, duration_s, fingerprint FROM sounds WHERE path = ? AND stamp = ?"
        with self._index() as index:
            rows = {p: index.execute(query, (_real(p), stamps[p])).fetchone() for p in paths}
            sounds = {path: Sound(*row) for path, row in rows.items() if row}
            for path, sound in in_parallel(
                lambda path: [(path, read_sound(path, self.encoder, self.channel))],
                [path for path in paths if path not in sounds],
            ):
                sounds[path] = sound
                with _writing(index):
                    row = (_real(path), stamps[path], *sound)
                    index.execute("REPLACE INTO sounds VALUES (?, ?, ?, ?, ?)", row)
        return sounds

    @contextmanager
    def _index(self) -> Iterator[sqlite3.Connection]:
        self.folder.mkdir(parents=True, exist_ok=True)
        path = self.folder / INDEX_NAME
        try:
            with closing(sqlite3.connect(path, timeout=LOCK_TIMEOUT_S)) as index:
                index.executescript(SCHEMA)
                yield index
        except sqlite3.DatabaseError as error:
            remedy = f"Delete {self.folder}, which is then made again from the recordings."
            raise database_error(path, error, remedy) from error
        except OSError as error:
            raise InputError(
                f"The cache {self.folder} cannot be written: {error.strerror}. "
                "Free some space on its disk, or put it elsewhere with cache=."
            ) from error

    def _key(self, path: Path, content: str) -> str:
        return f"{content} whole" if self.channel and path in self._whole else content

    def _frames_path(self, index: sqlite3.Connection) -> Path:
        (generation,) = index.execute("PRAGMA user_version").fetchone()
        return self.folder / f"frames{generation or ''}.f16"

    def _map(self, index: sqlite3.Connection) -> None:
        path, count = self._frames_path(index), _end(index)
        path.touch()
        if count * self._frame_bytes > path.stat().st_size:
            raise InputError(f"The cache {self.folder} is damaged. Delete that folder.")
        if count:
            shape = (count, self.encoder.frame_width)
            self._mapped = np.asarray(np.memmap(path, np.float16, "r", shape=shape))

    def _decode_all(
        self, index: sqlite3.Connection, paths: Sequence[Path], contents: dict[Path, str]
    ) -> dict[Path, str]:
        """Fills in `contents`, and returns why any file could not be read."""
        failures, read = {}, {}
        committed_at = time.monotonic()
        with progress_bar("Decoding", len(paths)) as advance:
            for count, (path, outcome) in enumerate(in_parallel(self._decode, paths), 1):
                if isinstance(outcome, str):
                    failures[path] = outcome
                else:
                    read[path], contents[path] = outcome, outcome.content
                advance()
                if count == len(paths) or time.monotonic() > committed_at + COMMIT_INTERVAL_S:
                    self._append(index, read)
                    read, committed_at = {}, time.monotonic()
        return failures

    def _decode(self, path: Path) -> list[tuple[Path, _Read | str]]:
        known = _Read(file_stamp(path), content_hash(path))
        if self._key(path, known.content) in self._cached:
            return [(path, known)]
        stream = AudioStream(path, None if path in self._whole else self.channel)
        # Closed by `_append`. Long recordings spill to disk, so memory does not grow with them.
        spool = SpooledTemporaryFile(SPOOL_BYTES, dir=str(self.folder))  # noqa: SIM115
        try:
            for block in self.encoder.frames(stream):
                spool.write(block.clip(-LARGEST, LARGEST).astype(np.float16).data)
        except UnreadableAudio as error:
            return [(path, str(error))]
        frame_count = spool.tell() // self._frame_bytes
        spool.seek(0)
        total, activity, start = hashlib.sha256(), b"", None
        while chunk := bytearray(spool.read(ACTIVITY_FRAMES * self._frame_bytes)):
            frames = np.frombuffer(chunk, np.float16).reshape(-1, self.encoder.frame_width)
            total.update(chunk)
            spectrogram = self.encoder.spectrogram(frames)
            activity += slot_activity(spectrogram).tobytes()
            start = fingerprint(spectrogram) if start is None else start
        spool.seek(0)
        sound = Sound(known.content, stream.length / stream.sample_rate, start or b"")
        entry = Entry(0, frame_count, *sound, total.hexdigest()[:16], stream.damage, activity)
        return [(path, known._replace(entry=entry, frames=spool))]

    def _append(self, index: sqlite3.Connection, read: dict[Path, _Read]) -> None:
        with _writing(index), self._frames_path(index).open("r+b") as file:
            file.seek(_end(index) * self._frame_bytes)
            for path, (stamp, content, entry, frames) in read.items():
                index.execute("REPLACE INTO files VALUES (?, ?, ?)", (_real(path), stamp, content))
                if not (entry and frames):
                    continue
                stored = _lookup(index, self._key(path, content))
                if stored is None or stored.damage.startswith(STOPPED_EARLY):
                    placed = replace(entry, first_frame=file.tell() // self._frame_bytes)
                    shutil.copyfileobj(frames, file)
                    row = (self._key(path, content), *astuple(placed))
                    index.execute("REPLACE INTO entries VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", row)
                frames.close()
            file.flush()
            os.fsync(file.fileno())

    def _prune(self, index: sqlite3.Connection) -> None:
        with _writing(index):
            paths = [path for (path,) in index.execute("SELECT path FROM files")]
            index.executemany(
                "DELETE FROM files WHERE path = ?", ((path,) for path in paths if _is_deleted(path))
            )
            used = index.execute(
                "SELECT key, first_frame, frame_count FROM entries "
                "WHERE content IN (SELECT content FROM files) ORDER BY first_frame"
            ).fetchall()
            if sum(count for *_, count in used) >= (1 - MOST_UNUSED) * _end(index):
                return
            self._map(index)
            index.execute("DELETE FROM entries WHERE content NOT IN (SELECT content FROM files)")
            (generation,) = index.execute("PRAGMA user_version").fetchone()
            index.execute(f"PRAGMA user_version = {generation + 1}")
            with self._frames_path(index).open("wb") as file:
                for key, first, count in used:
                    moved = file.tell() // self._frame_bytes
                    index.execute("UPDATE entries SET first_frame = ? WHERE key = ?", (moved, key))
                    file.write(self._mapped[first : first + count].data)
                file.flush()
                os.fsync(file.fileno())
        with _writing(index):
            self._map(index)
            for path in set(self.folder.glob("frames*.f16")) - {self._frames_path(index)}:
                # Windows keeps a file that another process has mapped, until a later pruning.
                with suppress(PermissionError):
                    path.unlink()


@contextmanager
def _writing(index: sqlite3.Connection) -> Iterator[None]:
    with index:
        index.execute("BEGIN IMMEDIATE")
        yield


def _end(index: sqlite3.Connection) -> int:
    query = "SELECT first_frame + frame_count FROM entries ORDER BY first_frame DESC LIMIT 1"
    return (index.execute(query).fetchone() or [0])[0]


def _real(path: Path) -> bytes:
    return os.fsencode(os.path.realpath(path))


def _is_deleted(stored: bytes) -> bool:
    """Not if its folder is gone too, which may be on a disk that is only unplugged."""
    path = Path(os.fsdecode(stored))
    return not os.path.lexists(path) and os.path.lexists(path.parent)


def _known_content(index: sqlite3.Connection, path: Path) -> str:
    query = "SELECT content FROM files WHERE path = ? AND stamp = ?"
    return (index.execute(query, (_real(path), file_stamp(path))).fetchone() or [""])[0]


def _lookup(index: sqlite3.Connection, key: str) -> Entry | None:
    row = index.execute("SELECT * FROM entries WHERE key = ?", (key,)).fetchone()
    return Entry(*row[1:]) if row else None
