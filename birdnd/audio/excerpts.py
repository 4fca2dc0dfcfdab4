"""Short stretches of recordings, to look at and listen to."""

import io
from pathlib import Path
from typing import NamedTuple

import numpy as np

from birdnd.audio.damage import UnreadableAudio
from birdnd.audio.decode import ArrayStream, AudioStream

# MP3 plays in every browser. At a higher rate, encoding takes eight times as long.
MP3_RATE, MP3_BITS_PER_S = 32_000, 48_000
# Without a cutoff of its own, the encoder would drop all above 11 kHz.
MP3_OPTIONS = {"compression_level": "9", "cutoff": "15500"}
PEAK = 0.7


def read_excerpt(
    path: Path, start_s: float, end_s: float, channel: int | None, exact: bool = True
) -> ArrayStream:
    """The samples that a whole decode has there. Raises UnreadableAudio.

    AAC and Opus give those only if decoded from the start. Without `exact` they are entered
    midway, which gives the same sound at the same time and is much faster.
    """
    stream = AudioStream(path, channel, start_s, exact)
    blocks = []
    for block in stream.blocks():
        blocks.append(block)
        if stream.length >= (end_s - start_s) * stream.sample_rate:
            break
    samples = np.concatenate(blocks)[: round((end_s - start_s) * stream.sample_rate)]
    if not len(samples):
        raise UnreadableAudio("it has no sound there")
    return ArrayStream(samples, stream.sample_rate)


def as_mp3(excerpt: ArrayStream) -> bytes:
    """Made loud enough to hear, since field recordings are often very quiet."""
    import av

    samples = excerpt.samples[:, 0] - excerpt.samples.mean()
    samples *= PEAK / (np.abs(samples).max() or 1)
    frame = av.AudioFrame.from_ndarray(samples[None], "fltp", "mono")
    frame.rate = excerpt.sample_rate
    encoded = io.BytesIO()
    with av.open(encoded, "w", format="mp3") as container:
        stream = container.add_stream("mp3", MP3_RATE, MP3_OPTIONS, layout="mono")
        assert isinstance(stream, av.AudioStream)
        stream.cctx.bit_rate = MP3_BITS_PER_S
        container.mux([*stream.encode(frame), *stream.encode()])
    return encoded.getvalue()


class Place(NamedTuple):
    """A stretch of the recording at `path`, which the user knows as `file`.

    It `has_voice` if the model heard a person speak in it or beside it.
    """

    path: Path
    file: str
    start_s: float
    end_s: float
    has_voice: bool = False
