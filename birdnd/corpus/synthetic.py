"""A small corpus of synthetic birds in the Kaggle layout, for the demo and the tests."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import soundfile
from numpy.typing import NDArray

from birdnd.formats.kaggle import ROW_S
from birdnd.formats.tables import write_table
from birdnd.values import NOCALL

SAMPLE_RATE = 32_000
Sound = NDArray[np.float64]


@dataclass(frozen=True)
class Voice:
    """A song of equal notes, each gliding by `glide` octaves with a vibrato of `trill_hz`."""

    pitch_hz: float
    glide: float
    trill_hz: float
    note_s: float
    notes: int

    def sing(self, rng: np.random.Generator) -> Sound:
        time = np.arange(int(self.note_s * rng.uniform(0.9, 1.1) * SAMPLE_RATE)) / SAMPLE_RATE
        along = time / time[-1]
        octaves = self.glide * (along - 0.5) + 0.1 * np.sin(2 * np.pi * self.trill_hz * time)
        hertz = self.pitch_hz * rng.uniform(0.96, 1.04) * 2**octaves
        note = np.sin(2 * np.pi * hertz.cumsum() / SAMPLE_RATE) * np.sin(np.pi * along)
        return np.tile(np.pad(note, (0, len(note) // 2)), self.notes)


TARGETS = {
    "riser": Voice(2000, 0.9, 0, 0.30, 3),
    "faller": Voice(4200, -0.9, 0, 0.25, 4),
    "warbler": Voice(3000, 0, 11, 0.80, 1),
    "hooter": Voice(600, -0.1, 0, 0.45, 2),
    "ticker": Voice(6500, 0.2, 0, 0.06, 12),
    "piper": Voice(1200, 0.1, 0, 0.14, 7),
}
# These sing only in the test set, where they are nocall.
OTHER_BIRDS = (Voice(900, 1.2, 6, 0.6, 1), Voice(9500, -0.2, 0, 0.5, 2), Voice(5200, 0, 0, 1.1, 1))


def _noise(seconds: float, rng: np.random.Generator) -> Sound:
    """Coloured noise that swells and fades like wind, at unit power."""
    length = int(seconds * SAMPLE_RATE)
    # An FFT of an arbitrary length takes many times as long.
    padded = -(-length // 4000) * 4000
    hertz = np.fft.rfftfreq(padded, 1 / SAMPLE_RATE)
    spectrum = np.fft.rfft(rng.normal(size=length), padded) * (hertz + 200) ** -rng.uniform(0, 0.8)
    swell = 1 + 0.5 * np.sin(np.linspace(0, seconds * rng.uniform(0.5, 3), length))
    noise = np.fft.irfft(spectrum)[:length] * swell
    return noise / noise.std()


def scene(voices: list[Voice], seconds: float, level: float, rng: np.random.Generator) -> Sound:
    sound = _noise(seconds, rng)
    for voice in voices:
        song = voice.sing(rng) * level * rng.uniform(0.6, 1.4)
        start = rng.integers(len(sound) - len(song))
        sound[start : start + len(song)] += song
    return sound


def _save(path: Path, sound: Sound) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, sound * 0.5 / np.abs(sound).max(), SAMPLE_RATE)


def write_synthetic_corpus(
    root: Path, recordings_each: int = 20, test_files: int = 12, seed: int = 0
) -> None:
    """Write clean, close training audio and a fainter test set that is half nocall."""
    rng = np.random.default_rng(seed)
    names = list(TARGETS)
    training = []
    for name in names:
        for number in range(recordings_each):
            others = [other for other in names if other != name]
            secondary = [str(rng.choice(others))] if rng.random() < 0.15 else []
            voices = [TARGETS[each] for each in (name, name, *secondary)]
            filename = f"{name}/{name}{number:03}.wav"
            _save(root / "train_audio" / filename, scene(voices, rng.uniform(4, 9), 8, rng))
            training.append((filename, name, str(secondary), f"recordist{number % 7}"))
    for number in range(recordings_each // 2):
        _save(root / "noise" / f"wind{number:03}.wav", _noise(ROW_S, rng))

    rows, answers = [], []
    for number in range(test_files):
        audio_id = f"field{number:03}"
        heard = [sorted(rng.choice(names, rng.choice([0, 0, 0, 1, 1, 2]), False)) for _ in range(6)]
        scenes = []
        for birds in heard:
            foreign = [OTHER_BIRDS[rng.integers(len(OTHER_BIRDS))]] if rng.random() < 0.4 else []
            scenes.append(scene([TARGETS[bird] for bird in birds] + foreign, ROW_S, 3, rng))
        _save(root / "test_audio" / f"{audio_id}.wav", np.concatenate(scenes))
        if number == 0:
            rows.append(("site_3", f"site_3_{audio_id}", "", audio_id))
            answers.append(sorted({bird for birds in heard for bird in birds}))
        else:
            ends = range(ROW_S, ROW_S * len(heard) + 1, ROW_S)
            rows += [("site_1", f"site_1_{audio_id}_{end}", str(end), audio_id) for end in ends]
            answers += heard

    test = pd.DataFrame(rows, columns=["site", "row_id", "seconds", "audio_id"])
    write_table(root / "test.csv", test)
    solution = test[["row_id"]].assign(birds=[" ".join(birds) or NOCALL for birds in answers])
    write_table(root / "solution.csv", solution)
    # Last, so that a corpus with this table is whole.
    columns = ["filename", "primary_label", "secondary_labels", "recordist"]
    write_table(root / "train.csv", pd.DataFrame(training, columns=columns))
