"""Reading just enough of a recording to recognise it again."""

from pathlib import Path

import numpy as np

from birdnd.audio.damage import UnreadableAudio
from birdnd.audio.decode import AudioStream
from birdnd.audio.fingerprint import MOST_FRAMES, Sound, fingerprint
from birdnd.encoders.protocol import Encoder
from birdnd.storage import content_hash


def read_sound(path: Path, encoder: Encoder, channel: int | None) -> Sound:
    stream, blocks = AudioStream(path, channel), []
    try:
        samples = stream.blocks()
        for block in encoder.frames(stream, samples):
            blocks.append(encoder.spectrogram(block))
            if sum(map(len, blocks)) >= MOST_FRAMES:
                break
        # The rest is only counted.
        for _ in samples:
            pass
    except UnreadableAudio:
        return Sound(content_hash(path))
    duration_s = stream.length / stream.sample_rate
    return Sound(content_hash(path), duration_s, fingerprint(np.concatenate(blocks)))
