"""The validation windows, which depend on the split alone, so that all runs are comparable."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from birdnd.arrays import Flags, Floats, Integers
from birdnd.audio.activity import SLOT_FRAMES, prominence_db, window_activity
from birdnd.corpus.dataset import NO_CLIP, ClipKind, Dataset
from birdnd.decision.validation import PITCH_SHIFTS, Kind, Validation
from birdnd.devices import seed_torch, upload
from birdnd.encoders.on_device import uniform
from birdnd.encoders.waveform.frozen import WaveformEncoder
from birdnd.formats.kaggle import spell
from birdnd.training.embedding import Wanted
from birdnd.training.frames import FrameStore
from birdnd.values import NOCALL

# Small corpora get more windows from each recording, and more versions of each window.
WANTED_WINDOWS = 1000
MOST_PER_RECORDING = 3
SYNTHETIC_NOISE_ROWS = 32
DISTANT_TILT_DB = (-12.0, 0.0)
DISTANT_SNR_DB = (0.0, 15.0)
# Nine in ten birds in field audio stand out less than this, and most close recordings more.
CLOSE_DB = 20.0
# How long an echo takes to fall by 60 dB, from open scrub to tall forest.
REVERBERATION_S = (0.5, 2.7)
# The sound that arrives straight, against the echo.
DIRECT_POWER = 0.5
BATCH_SIZE = 32
# As validation.csv has them.
KIND_NAMES = dict(
    zip(
        Kind,
        ("bird", "stranger", "noise", "nocall", "unheard", "soundscape", "soundscape"),
        strict=True,
    )
)


def plan_rows(dataset: Dataset, alone: bool = True) -> pd.DataFrame:
    """A row for each window: its clip, start frame, kind, version, and shift in pitch and time.

    Odd versions are made distant, and later ones are rotated in time. Those are only for
    a small fold that is validated `alone`. Rows with `faint_db` are all distant, and echo too.
    """
    rows: list[tuple[int, ...]] = []
    # A bird-trained backbone copes better with the real field than with this imitation of it.
    keeps_plain = isinstance((dataset.classifier_audio or dataset.audio).encoder, WaveformEncoder)
    shifts = [(round(shift * dataset.audio.encoder.bands), back) for shift, back in PITCH_SHIFTS]
    known = np.isin(dataset.labels, np.flatnonzero(~dataset.split.hidden)).sum(axis=1) > 0
    birds = _windows(dataset, known & dataset.in_validation_fold, MOST_PER_RECORDING)
    for number, (clip, start, faint_db) in enumerate(birds):
        is_shifted = number % math.ceil(len(birds) / WANTED_WINDOWS) == 0
        for version in range(4 if alone and len(birds) < WANTED_WINDOWS / 2 else 2):
            rows.append((clip, start, Kind.BIRD, version, 0, False, faint_db))
            if is_shifted:
                rows += [(clip, start, Kind.SYNTHETIC, version, *each, faint_db) for each in shifts]
    partly_learned = np.isin(dataset.split.recording, dataset.split.recording[~dataset.held_out])
    for kind, wanted, most in (
        (Kind.NOISE, dataset.kind == ClipKind.NOISE, WANTED_WINDOWS),
        (Kind.NOCALL, dataset.kind == ClipKind.NOCALL, WANTED_WINDOWS),
        (Kind.HIDDEN, dataset.is_bird & ~known & ~partly_learned, MOST_PER_RECORDING),
    ):
        for clip, start, faint_db in _windows(dataset, wanted, most):
            rows += [(clip, start, kind, version, 0, False, faint_db) for version in range(2)]
    soundscapes = np.flatnonzero(dataset.is_soundscape & dataset.in_validation_fold)
    for clip in soundscapes[known[soundscapes] | ~dataset.is_bird[soundscapes]].tolist():
        kind = Kind.SOUNDSCAPE_BIRD if known[clip] else Kind.SOUNDSCAPE_NOCALL
        rows.append((clip, 0, kind, 0, 0, False, 0))
    rows += [(NO_CLIP, 0, Kind.NOISE, 0, 0, False, 0)] * SYNTHETIC_NOISE_ROWS
    columns = ["clip", "start", "kind", "version", "shift", "backwards", "faint_db"]
    table = pd.DataFrame(rows, columns=columns, dtype=np.intp)
    return table.assign(faint_db=table.faint_db * (table.version % 2)) if keeps_plain else table


def _windows(dataset: Dataset, wanted: Flags, most: int) -> list[tuple[int, int, int]]:
    """The most active windows of the held-out clips, without overlap.

    Each has its clip, its start, and the decibels by which it must be made fainter: a close bird
    says little about what is found in the field, and a far one is faint enough.
    """
    clips = np.flatnonzero(wanted & dataset.held_out & ~dataset.is_soundscape)
    audio = dataset.classifier_audio or dataset.audio
    size = audio.encoder.grid.window_frames
    to_own_frames = audio.encoder.grid.frame_s / dataset.grid.frame_s
    windows = []
    for clip in clips.tolist():
        activity = window_activity(audio.activity[clip], size)
        starts = np.arange(len(activity)) * SLOT_FRAMES
        starts = starts.clip(max=max(audio.frame_count[clip] - size, 0))
        # A bird's label is only credible for windows nearly as active as its best.
        least = activity.max() / 2 if dataset.is_bird[clip] else 0
        for _ in range(np.clip(WANTED_WINDOWS // len(clips), 1, most)):
            best = activity.argmax()
            if activity[best] < least:
                break
            slots = audio.activity[clip][best : best + max(size // SLOT_FRAMES, 1)]
            is_close = dataset.is_bird[clip] and prominence_db(slots) > CLOSE_DB
            faint_db = round(dataset.split.settings.faint_db) if is_close else 0
            windows.append((clip, round(starts[best] * to_own_frames), faint_db))
            activity[np.abs(starts - starts[best]) < size] = -1
    return windows


def _signal(store: FrameStore, rows: Integers) -> Tensor:
    size, acoustics = store.dataset.grid.window_frames, store.acoustics
    clip, start, _, version, shift, backwards, faint_db = rows.T

    def where(chosen: Flags, one: Callable[[], Tensor], other: Tensor) -> Tensor:
        flags = upload(chosen, store.signal_device)[:, None, None]
        return torch.where(flags, one(), other) if chosen.any() else other

    offsets = (np.arange(size) + (version[:, None] // 2) * (size // 3)) % size
    plain = store.signal(clip, start, offsets)
    signal = where(backwards == 1, lambda: acoustics.backwards(plain), plain)
    signal = acoustics.shift_bands(signal, upload(shift.copy(), store.signal_device))
    is_distant = (version % 2 == 1) | (faint_db > 0)
    if not is_distant.any() and NO_CLIP not in clip:
        return signal
    signal = where(faint_db > 0, partial(_in_a_wood, store, signal), signal)
    noise = acoustics.coloured_noise(signal)
    distant = acoustics.at_distance(signal, *DISTANT_TILT_DB)
    fainter_db = upload(faint_db.copy(), store.signal_device)[:, None, None]
    distant += noise * acoustics.from_db(fainter_db - uniform(signal, *DISTANT_SNR_DB))
    return where(clip == NO_CLIP, lambda: noise, where(is_distant, lambda: distant, signal))


def _in_a_wood(store: FrameStore, signal: Tensor) -> Tensor:
    """Training adds no echo, so this is as new to a network as the field will be."""
    seconds = store.dataset.grid.frame_s * torch.arange(signal.shape[1], device=signal.device)
    decay = torch.pow(10, -6 * seconds[:, None] / uniform(signal, *REVERBERATION_S))
    return store.acoustics.reverberant(signal, decay / decay.sum(1, keepdim=True) / DIRECT_POWER)


def _batches(store: FrameStore, rows: pd.DataFrame) -> Iterator[Tensor]:
    if store.embeddings:
        features = store.embeddings.features(wanted_rows(store, rows))
        yield from (each.to(store.device).float() for each in features.split(8 * BATCH_SIZE))
        return
    for first in range(0, len(rows), BATCH_SIZE):
        rng = np.random.default_rng([store.dataset.split.settings.seed, first])
        seed_torch(rng, store.signal_device)
        yield _signal(store, rows.iloc[first : first + BATCH_SIZE].to_numpy())


def wanted_rows(store: FrameStore, rows: pd.DataFrame) -> Wanted:
    """A row's window is named by its sound, so it is the same in any fold."""
    table, content = rows.to_numpy(), store.dataset.audio.content
    noise_numbers = count()

    def key(clip: int, start: int, _: int, *changes: int) -> str:
        if clip == NO_CLIP:
            return f"noise {store.dataset.split.validation_fold} {next(noise_numbers)}"
        return f"{content[clip]} {start}" + f" {changes}" * any(changes)

    def make(position: int, _: object) -> tuple[Tensor, list[int]]:
        return _signal(store, table[position : position + 1]), []

    return [(key(*row), partial(make, position)) for position, row in enumerate(table.tolist())]


def score_rows(
    network: Callable[[Tensor], Tensor], store: FrameStore, rows: pd.DataFrame
) -> Tensor:
    """What `network` makes of each row's window."""
    with torch.inference_mode():
        return torch.cat([network(inputs) for inputs in _batches(store, rows)])


def validation_of(logits: Floats, dataset: Dataset, rows: pd.DataFrame) -> Validation:
    clip: Integers = rows["clip"].to_numpy()
    kind = rows["kind"].to_numpy()
    return Validation(
        logits=logits,
        source=dataset.truth(clip) & (clip != NO_CLIP)[:, None] & ~dataset.split.hidden,
        kind=kind,
        recording=np.where(
            clip == NO_CLIP, -1 - np.arange(len(clip)), dataset.split.recording[clip]
        ),
        fold=np.full(len(clip), dataset.split.validation_fold),
    )


def describe_rows(dataset: Dataset, rows: pd.DataFrame) -> pd.DataFrame:
    """The same rows for people to read."""
    described = [
        (
            "" if clip == NO_CLIP else dataset.clips[clip].name,
            0 if clip == NO_CLIP else dataset.start_s(clip, start),
            dataset.split.validation_fold,
            KIND_NAMES[Kind(kind)],
            version,
            " ".join(map(spell, dataset.clips[clip].species))
            if kind in (Kind.BIRD, Kind.SOUNDSCAPE_BIRD)
            else NOCALL,
        )
        for clip, start, kind, version, *_ in rows.to_numpy().tolist()
    ]
    return pd.DataFrame(described, columns=["file", "start_s", "fold", "kind", "version", "birds"])
