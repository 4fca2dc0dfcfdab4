"""Streaming recordings through an engine, with decoding and the network overlapped."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from birdnd.arrays import Floats
from birdnd.audio.damage import UnreadableAudio
from birdnd.audio.decode import ArrayStream, AudioStream
from birdnd.audio.tap import SampleTap
from birdnd.audio.windows import Frames
from birdnd.audio.workers import in_parallel
from birdnd.inference.engine import Engine, Scored
from birdnd.inference.panel import Panel
from birdnd.inference.scores import PIECE_SCORES, FileScores

# Short files would otherwise have the threads wake each other for every window.
DECODED_AHEAD, WINDOWS_AT_ONCE = 64, 8
# Samples take ten times the memory of the CNN's frames.
SAMPLES_AHEAD = 4

# Some windows of a file with their samples, if those are needed. None marks the file's end.
_Decoded = tuple[AudioStream, Frames | None, list[ArrayStream]]


@dataclass
class _Batch:
    """Windows from any number of files, and the files that end within it."""

    windows: list[Frames] = field(default_factory=list)
    excerpts: list[ArrayStream] = field(default_factory=list)
    owners: list[AudioStream] = field(default_factory=list)
    ended: list[AudioStream] = field(default_factory=list)


def score_files(
    engine: Engine | Panel, streams: Sequence[AudioStream], hop_frames: int, embed: bool = False
) -> Iterator[FileScores]:
    """Yield each file's scores, whole, as it is finished."""
    held: dict[Path, list[FileScores]] = defaultdict(list)
    for piece in score_pieces(engine, streams, hop_frames, embed):
        held[piece.path].append(piece)
        if piece.is_last:
            pieces = held.pop(piece.path)
            names = ["logits", "outlier"] + ["embeddings"] * embed
            arrays: dict[str, Any] = {
                name: np.concatenate([getattr(each, name) for each in pieces]) for name in names
            }
            yield replace(piece, first=0, **arrays)


def score_pieces(
    engine: Engine | Panel, streams: Sequence[AudioStream], hop_frames: int, embed: bool = False
) -> Iterator[FileScores]:
    """A file's pieces come in order, between those of others. Only the last has all its facts."""

    encoder, (species, groups) = engine.encoder, engine.columns

    def decode(stream: AudioStream) -> Iterator[_Decoded]:
        tap = SampleTap(stream) if engine.needs_samples else None
        grid = encoder.grid
        frames = encoder.frames(stream, tap.blocks() if tap else None, engine.device)
        starts_s = (number * hop_frames * grid.frame_s for number in count())
        try:
            for windows in grid.windows(frames, hop_frames):
                for first in range(0, len(windows), WINDOWS_AT_ONCE):
                    some = windows[first : first + WINDOWS_AT_ONCE]
                    yield (
                        stream,
                        some,
                        [tap.excerpt(next(starts_s), grid.window_s) for _ in some if tap],
                    )
        except UnreadableAudio as error:
            stream.damage = str(error)
        yield stream, None, []

    rows: dict[Path, list[tuple[Floats, ...]]] = defaultdict(list)
    done: Counter[Path] = Counter()

    def piece(stream: AudioStream, is_last: bool) -> FileScores:
        own, first = rows.pop(stream.path, []), done.pop(stream.path, 0)
        if not is_last:
            done[stream.path] = first + len(own)
        return FileScores(
            path=stream.path,
            sample_rate=stream.sample_rate,
            length=stream.length,
            damage=stream.damage,
            logits=_stacked([each[0] for each in own], species),
            outlier=_stacked([each[1] for each in own], groups),
            embeddings=np.array([each[2] for each in own]) if embed else None,
            first=first,
            is_last=is_last,
        )

    ahead = SAMPLES_AHEAD if engine.holds_samples else DECODED_AHEAD
    batches = _batched(in_parallel(decode, streams, ahead), engine.batch_size)
    for batch, scored in _scored(engine, batches, embed):
        numbers = species
        if scored and scored.embeddings is not None:
            numbers = max(numbers, scored.embeddings.shape[1])
        for row, stream in enumerate(batch.owners):
            if len(rows[stream.path]) * numbers >= PIECE_SCORES:
                yield piece(stream, is_last=False)
            rows[stream.path].append(tuple(each[row] for each in scored or () if each is not None))
        for stream in batch.ended:
            yield piece(stream, is_last=True)


def _stacked(rows: list[Floats], width: int) -> Floats:
    return np.array(rows, np.float32).reshape(-1, width)


def _batched(pieces: Iterable[_Decoded], size: int) -> Iterator[_Batch]:
    batch = _Batch()
    for stream, windows, excerpts in pieces:
        if windows is None:
            batch.ended.append(stream)
            continue
        for position, window in enumerate(windows):
            if len(batch.windows) == size:
                yield batch
                batch = _Batch()
            batch.windows.append(window)
            batch.excerpts += excerpts[position : position + 1]
            batch.owners.append(stream)
    yield batch


def _scored(
    engine: Engine | Panel, batches: Iterable[_Batch], embed: bool
) -> Iterator[tuple[_Batch, Scored | None]]:
    def score(batch: _Batch) -> tuple[_Batch, Scored | None]:
        if not batch.windows:
            return batch, None
        return batch, engine.score(np.stack(batch.windows), embed, batch.excerpts)

    workers = engine.workers
    running: deque[Future[tuple[_Batch, Scored | None]]] = deque()
    with ThreadPoolExecutor(workers) as pool:
        for batch in batches:
            running.append(pool.submit(score, batch))
            if len(running) > workers:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
