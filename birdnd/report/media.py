"""Windows of audio as spectrograms that play, held in the page itself."""

import base64
import io
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from PIL import Image

from birdnd.audio.damage import UnreadableAudio
from birdnd.audio.decode import ArrayStream
from birdnd.audio.excerpts import Place, as_mp3, read_excerpt
from birdnd.audio.workers import core_count
from birdnd.encoders.protocol import Encoder

# From silence to the loudest call.
SHADES = np.array([(13, 20, 33), (23, 68, 92), (38, 140, 131), (188, 214, 112), (255, 252, 224)])
PALETTE = np.column_stack(
    [np.interp(np.arange(256), np.linspace(0, 255, len(SHADES)), part) for part in SHADES.T]
).astype(np.uint8)
# In nats: 13 dB at least, so that plain noise is not blown up to look like something.
LEAST_CONTRAST = 3.0


class Media(NamedTuple):
    """The addresses of a stretch's picture and sound, which may reach beyond a card's window.

    Each of the `ticks` is a frequency in kHz and its height from 0 to 1.
    """

    picture: str
    sound: str
    ticks: list[tuple[float, float]]
    start_s: float
    end_s: float


def media_of(places: Sequence[Place], encoder: Encoder, channel: int | None) -> dict[Place, Media]:
    """A place whose recording can no longer be read has none."""

    def make(place: Place) -> Media | None:
        try:
            excerpt = read_excerpt(place.path, place.start_s, place.end_s, channel, exact=False)
        except UnreadableAudio:
            return None
        # A short recording does not fill its window.
        end_s = min(place.start_s + len(excerpt.samples) / excerpt.sample_rate, place.end_s)
        picture = _uri("image/jpeg", picture_of(excerpt, encoder))
        return Media(picture, _uri("audio/mpeg", as_mp3(excerpt)), ticks, place.start_s, end_s)

    ticks = ticks_of(encoder)
    distinct = list(dict.fromkeys(places))
    with ThreadPoolExecutor(core_count()) as pool:
        made = zip(distinct, pool.map(make, distinct), strict=True)
        return {place: media for place, media in made if media}


def ticks_of(encoder: Encoder) -> list[tuple[float, float]]:
    """Bands are evenly spaced in pitch, as people hear it. The top ones leave room for a label."""
    kilohertz = 2.0 ** np.arange(-4, 9)
    low, high, *pitches = np.log1p(np.array([*encoder.range_hz, *(1000 * kilohertz)]) / 700)
    heights = (np.array(pitches) - low) / (high - low)
    shown = (heights > 0.15) & (heights < 0.93)
    return list(zip(kilohertz[shown].tolist(), heights[shown].tolist(), strict=True))[-4:]


def picture_of(excerpt: ArrayStream, encoder: Encoder) -> bytes:
    """Its spectrogram as a JPEG."""
    frames = encoder.spectrogram(np.concatenate(list(encoder.frames(excerpt)))).astype(np.float32)
    # With most of each band's own level removed, wind and hiss do not hide the calls.
    frames -= 0.8 * np.maximum(frames.mean(axis=0), frames.max() - 16)
    low = np.median(frames[::4])
    high = np.quantile(frames.max(axis=1), 0.95)
    shade = ((frames - low) / max(float(high - low), LEAST_CONTRAST)).clip(0, 1)
    encoded = io.BytesIO()
    Image.fromarray(PALETTE[(255 * shade.T[::-1]).astype(np.uint8)]).save(
        encoded, "JPEG", quality=60
    )
    return encoded.getvalue()


def _uri(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"
