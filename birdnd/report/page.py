"""Filling the report's templates. A written page is one file that needs no network."""

import math
from collections.abc import Sequence
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import numpy as np

from birdnd.arrays import Floats
from birdnd.audio.excerpts import Place
from birdnd.errors import counted, some_of
from birdnd.figures import figure, length
from birdnd.storage import write_bytes

# Charts are drawn in a box of this size, and stretched to fit.
WIDTH, HEIGHT = 1000, 100


class Card(NamedTuple):
    """A window to show, with what the model and the labels say of it, and any other `note`."""

    place: Place
    species: str
    score: float
    labels: tuple[str, ...] = ()
    note: str = ""


@cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"figure": _figure, "clock": _clock, "bars": _bars, "line": _line}
    environment.filters |= {"counted": counted, "audio_length": length, "some_of": some_of}
    return environment


def rendered(template: str, **content: Any) -> bytes:
    page = _templates().get_template(f"{template}.html").render(content)
    # A file name from another system may not be valid Unicode.
    return page.encode(errors="backslashreplace")


def write_page(path: Path, template: str, **content: Any) -> None:
    write_bytes(path, rendered(template, **content))


def when_and_where(time: datetime | None, site: str) -> str:
    return ", ".join(filter(None, (f"{time:%Y-%m-%d %H:%M:%S}" if time else "", site)))


def _figure(value: float | None, spec: str = ".2f") -> str:
    return "n/a" if value is None or math.isnan(value) else figure(value, spec)


def _clock(seconds: float) -> str:
    minutes, rest = divmod(int(seconds), 60)
    return (
        f"{minutes // 60}:{minutes % 60:02}:{rest:02}" if minutes >= 60 else f"{minutes}:{rest:02}"
    )


def _bars(values: Sequence[float] | Floats) -> str:
    """An SVG path of bars side by side, the tallest filling the box. None is too low to see."""
    top, step = max(values, default=0), WIDTH / max(len(values), 1)
    return "".join(
        f"M{position * step:.0f} {HEIGHT}v-{height}h{0.88 * step:.0f}v{height}z"
        for position, value in enumerate(values)
        if value and (height := max(round(HEIGHT * value / top), 4))
    )


def _line(values: Floats) -> str:
    """The points of an SVG polyline, with 0 at the bottom and the greatest value at the top."""
    across, up = np.linspace(0, WIDTH, len(values)), HEIGHT * (1 - values / (values.max() or 1))
    return " ".join(f"{x:.0f},{y:.1f}" for x, y in zip(across, up, strict=True))
