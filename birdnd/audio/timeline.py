"""True time against stored time, in recordings that were triggered or slowed down."""

import math
import re
from array import array
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

import numpy as np
import soundfile

from birdnd.arrays import Floats
from birdnd.audio.container import Container, open_container
from birdnd.audio.damage import LONGEST_GAP_S
from birdnd.storage import file_stamp
from birdnd.values import MAX_SAMPLE_RATE

# A triggered AudioMoth stores a quiet stretch as a marker of this many samples. The first 32 are
# the stretch's length in such blocks, as bits of +1 and -1, lowest first. Zeros follow.
MARKER_SAMPLES, COUNT_BITS = 256, 32
MARKER_END = b"\xff\xff" + bytes(2 * (MARKER_SAMPLES - COUNT_BITS))
TRIGGERED_NAME = re.compile(r"\d{6}T(?![a-z\d])", re.IGNORECASE)
TRIGGERED_COMMENT = re.compile(r"threshold was (?!0\b[^.%])(?!0\.\D)|trigger", re.IGNORECASE)
SCAN_SAMPLES = 1 << 19
WAMD_TIME_EXPANSION = 0x0F
# Tables round their times to this, which may carry one across the edge of a marker.
ROUNDING_S = 0.001


@dataclass(frozen=True, eq=False)
class Timeline:
    """Maps between a recording's true time and the time that an audio editor shows.

    `stored` and `true` hold the first and the end sample of each marker in turn, and of the quiet
    that it stands for. `rate` is the true sample rate. It is true only if the two times differ.
    """

    rate: int = 1
    slowdown: float = 1
    stored: Floats = field(default_factory=lambda: np.empty(0))
    true: Floats = field(default_factory=lambda: np.empty(0))

    def __bool__(self) -> bool:
        return self.slowdown != 1 or len(self.stored) > 0

    def true_sample(self, stored_sample: float) -> float:
        return _mapped(stored_sample, self.stored, self.true)

    def stored_sample(self, true_sample: float) -> float:
        return _mapped(true_sample, self.true, self.stored)

    def true_s(self, stored_s: float) -> float:
        return self.true_sample(stored_s / self.slowdown * self.rate) / self.rate

    def stored_s(self, true_s: float) -> float:
        return self.stored_sample(true_s * self.rate) / self.rate * self.slowdown

    def sounding(self, stored_start_s: float, stored_end_s: float) -> list[tuple[float, float]]:
        """The true times of a stored stretch, without the quiet that its markers stand for."""
        start, end = self.true_s(stored_start_s), self.true_s(stored_end_s)
        quiet = self.true.reshape(-1, 2) / self.rate
        crossed = quiet[(quiet[:, 1] > start) & (quiet[:, 0] < end)]
        if not len(crossed):
            return [(start, end)]
        edges = [start, *crossed.ravel().tolist(), end]
        pieces = zip(edges[::2], edges[1::2], strict=True)
        return [(first, last) for first, last in pieces if last - first > ROUNDING_S]

    def stored_ms(self, true_ms: int) -> int:
        """Rounded down, so that it never passes the end of the file."""
        return math.floor(1000 * self.stored_s(true_ms / 1000) + 1e-4) if self else true_ms


def _mapped(sample: float, corners: Floats, targets: Floats) -> float:
    if not len(corners) or sample <= corners[0]:
        return sample
    return float(np.interp(sample, corners, targets) + max(sample - corners[-1], 0))


def read_timeline(path: Path) -> Timeline:
    """A file that cannot be read gets the plain one."""
    with suppress(OSError, soundfile.LibsndfileError), open_container(path) as container:
        has_metadata = container.guano.get("TE") or container.wamd or container.comment
        if container.layout and (has_metadata or TRIGGERED_NAME.search(path.stem)):
            with container.open_sound() as sound:
                return timeline_of(container, sound)
    return Timeline()


def timeline_of(container: Container, sound: soundfile.SoundFile) -> Timeline:
    rate = round(sound.samplerate * _slowdown(container, sound))
    slowdown = rate / sound.samplerate
    if not _may_be_triggered(container, sound):
        return Timeline(rate, slowdown)
    return Timeline(rate, slowdown, *_markers(container.path, file_stamp(container.path)))


def _slowdown(container: Container, sound: soundfile.SoundFile) -> float:
    def number(key: str) -> float:
        with suppress(ValueError):
            return float(container.guano.get(key, ""))
        return 0

    factor = number("TE") or int.from_bytes(container.wamd.get(WAMD_TIME_EXPANSION, b""), "little")
    if not 1 < factor <= MAX_SAMPLE_RATE / sound.samplerate:
        return 1
    # GUANO gives the true rate and length. Programs that restore the speed may leave TE as it was.
    stored_s = sound.frames / sound.samplerate
    length_is_slowed = math.isclose(number("Length") * factor, stored_s, rel_tol=0.05)
    return 1 if number("Samplerate") == sound.samplerate and not length_is_slowed else factor


def _may_be_triggered(container: Container, sound: soundfile.SoundFile) -> bool:
    """Spares other files the search. An AudioMoth that keeps everything records whole seconds."""
    if sound.subtype != "PCM_16" or sound.channels != 1:
        return False
    if TRIGGERED_NAME.search(container.path.stem):
        return True
    comment = container.comment
    is_audiomoth = "AudioMoth" in comment or "Recorded at" in comment
    return is_audiomoth and bool(
        TRIGGERED_COMMENT.search(comment) or sound.frames % sound.samplerate
    )


@lru_cache(maxsize=64)
def _markers(path: Path, stamp: str) -> tuple[Floats, Floats]:
    """They are sought at every sample, since firmware and editors align them differently."""
    stored, true = array("d"), array("d")
    content, origin, added = b"", 0, 0
    with (
        suppress(soundfile.LibsndfileError),
        open_container(path) as container,
        container.open_sound() as sound,
    ):
        while len(block := sound.read(SCAN_SAMPLES, dtype="int16")):
            carried = content[-2 * (MARKER_SAMPLES - 1) :]
            origin += (len(content) - len(carried)) // 2
            content = carried + block.tobytes()
            last_bit = 2 * (COUNT_BITS - 1)
            found = last_bit - 1
            while (found := content.find(MARKER_END, found + 1)) >= 0:
                bits = np.frombuffer(content, np.int16, COUNT_BITS, found - last_bit)
                quiet = MARKER_SAMPLES * sum(1 << int(bit) for bit in np.flatnonzero(bits == 1))
                is_marker = found % 2 == 0 and (np.abs(bits) == 1).all()
                if is_marker and 0 < quiet <= LONGEST_GAP_S * sound.samplerate:
                    first = origin + (found - last_bit) // 2
                    stored.extend((first, first + MARKER_SAMPLES))
                    true.extend((first + added, first + added + quiet))
                    added += quiet - MARKER_SAMPLES
    return np.array(stored), np.array(true)
