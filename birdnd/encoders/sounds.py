"""Reading just enough of a recording to recognise it again."""

from pathlib import Path

import numpy as np

from birdnd.arrays import Floats
from birdnd.audio.damage import UnreadableAudio
from birdnd.audio.decode import ArrayStream, AudioStream
from birdnd.audio.fingerprint import LENGTH_TOLERANCE_S, MOST_FRAMES, Sound, fingerprint
from birdnd.encoders.protocol import Encoder
from birdnd.storage import content_hash


def read_sound(
    path: Path, encoder: Encoder, channel: int | None, lengths_s: Floats | None = None
) -> Sound:
    """Where only recordings of some `lengths_s` matter, any other is known by its bytes alone."""
    stream, start, unheard = AudioStream(path, channel), [], Sound(content_hash(path))
    longest_s = np.inf if lengths_s is None else lengths_s.max(initial=0) + LENGTH_TOLERANCE_S
    duration_s = 0.0
    try:
        for block in stream.blocks():
            if duration_s < (MOST_FRAMES + 1) * encoder.grid.frame_s:
                start.append(block)
            if (duration_s := stream.length / stream.sample_rate) > longest_s:
                return unheard
    except UnreadableAudio:
        return unheard
    if lengths_s is not None and not (np.abs(lengths_s - duration_s) <= LENGTH_TOLERANCE_S).any():
        return unheard
    frames = encoder.frames(ArrayStream(np.concatenate(start), stream.sample_rate))
    spectrogram = np.concatenate(list(map(encoder.spectrogram, frames)))
    return Sound(unheard.content, duration_s, fingerprint(spectrogram))
