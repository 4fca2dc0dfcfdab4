"""Telling the recordings that a model has learned from, on which its scores flatter it."""

from collections.abc import Iterable
from pathlib import Path

from birdnd.audio.fingerprint import Sounds, read_sound
from birdnd.audio.workers import in_parallel
from birdnd.models.model_file import Model


def trained_on(model: Model, paths: Iterable[Path], channel: int | None = None) -> set[Path]:
    """Judged by their sound. A model of format 1 does not know, and names none."""
    known = model.learned_from
    if known is None:
        return set()
    sounds = dict(
        in_parallel(lambda path: [(path, read_sound(path, model.info.mel, channel))], [*set(paths)])
    )
    firsts = Sounds.joined([known, Sounds.of(list(sounds.values()))]).first_copies()
    count = len(known.content)
    return {path for path, first in zip(sounds, firsts[count:], strict=True) if first < count}
