"""From an example recording to the embeddings of its call."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import batched
from pathlib import Path

import numpy as np

from birdnd.arrays import Floats
from birdnd.audio.activity import SLOT_FRAMES, slot_activity, window_activity
from birdnd.audio.damage import UnreadableAudio
from birdnd.audio.decode import ArrayStream
from birdnd.audio.excerpts import read_excerpt
from birdnd.encoders.protocol import Encoder
from birdnd.errors import InputError
from birdnd.inference.engine import Engine

LONGEST_S = 600
MOST_WINDOWS = 5
# Under this, wind and traffic rule.
LEAST_BIRD_HZ = 400
# Against the example's own level.
NOISE_DB = -3.0


def read_example(path: Path, start_s: float, end_s: float | None) -> ArrayStream:
    limit_s = start_s + LONGEST_S + 1
    try:
        example = read_excerpt(path, start_s, min(end_s or limit_s, limit_s), None, exact=False)
    except UnreadableAudio as error:
        remedy = f"It must last beyond search.start_s={start_s:g}." if start_s else "Check like=."
        raise InputError(f"{path} cannot serve as an example: {error}. {remedy}") from error
    if len(example.samples) > LONGEST_S * example.sample_rate:
        raise InputError(
            f"An example may last {LONGEST_S // 60} minutes, and {path} is longer. "
            "Say where the call is, with search.start_s= and search.end_s=."
        )
    return example


def call_embeddings(engine: Engine, example: ArrayStream) -> Floats:
    """Of its most active windows, as they are and as they would sound in the field.

    Digital silence gives none.
    """
    encoder, rate = engine.info.encoder, example.sample_rate
    grid, rng = encoder.grid, np.random.default_rng(0)
    size, windows = round(grid.window_s * rate), []
    for start_s in _active_starts(encoder, example):
        clear = example.samples[round(start_s * rate) :, 0][:size]
        whole = np.pad(clear, (0, size - len(clear)))
        pair = [
            next(grid.windows(encoder.frames(ArrayStream(samples, rate)), grid.window_frames))[0]
            for samples in (clear, whole + _field_noise(whole, rate, rng))
        ]
        windows += [] if encoder.is_silent(pair[0][None])[0] else pair
    batches = map(np.stack, batched(windows, engine.batch_size, strict=False))
    with ThreadPoolExecutor(engine.workers) as pool:
        scored = list(pool.map(partial(engine.score, embed=True), batches))
    return np.array(
        [row for each in scored if each.embeddings is not None for row in each.embeddings]
    )


def _active_starts(encoder: Encoder, example: ArrayStream) -> list[float]:
    """In seconds. They overlap by half at most, and are at least half as active as the best."""
    grid, frames = encoder.grid, encoder.frames(ArrayStream(example.samples, example.sample_rate))
    slots = slot_activity(np.concatenate([encoder.spectrogram(block) for block in frames]))
    activity = window_activity(slots, grid.window_frames)
    starts, least = np.arange(len(activity)) * SLOT_FRAMES, activity.max() / 2
    chosen: list[int] = []
    while len(chosen) < MOST_WINDOWS and activity.max() >= least:
        # The middle one of equals, so that a short call lies whole in its window.
        best = starts[activity == activity.max()]
        near = best[best < best[0] + grid.window_frames]
        chosen.append(near[len(near) // 2])
        activity[np.abs(starts - chosen[-1]) < grid.window_frames / 2] = -1
    return [float(start * grid.frame_s) for start in chosen]


def _field_noise(samples: Floats, rate: int, rng: np.random.Generator) -> Floats:
    """Pink noise. An example is mostly close and clean, and the birds that are sought are not."""
    hz = np.fft.rfftfreq(len(samples), 1 / rate)
    noise = np.fft.rfft(rng.normal(size=len(samples))) / np.sqrt(hz.clip(min=LEAST_BIRD_HZ))
    own, added = (
        np.linalg.norm(each[hz >= LEAST_BIRD_HZ]) for each in (np.fft.rfft(samples), noise)
    )
    return np.fft.irfft(noise * own / added * 10 ** (NOISE_DB / 20), len(samples)).astype(
        np.float32
    )
