"""Telling the recordings that a model has learned from, on which its scores flatter it."""

from collections.abc import Collection, Iterable
from functools import partial
from pathlib import Path

from birdnd.audio.fingerprint import Sounds
from birdnd.audio.workers import in_parallel
from birdnd.encoders.sounds import read_sound
from birdnd.errors import InputError, some_of
from birdnd.models.model_file import Model
from birdnd.terminal import warn


def trained_on(model: Model, paths: Iterable[Path], channel: int | None = None) -> set[Path]:
    """Judged by their sound. A model of format 1 does not know, and names none."""
    known = model.learned_from
    if known is None:
        return set()
    read = partial(
        read_sound, encoder=model.info.encoder, channel=channel, lengths_s=known.duration_s
    )
    sounds = dict(in_parallel(lambda path: [(path, read(path))], [*set(paths)]))
    firsts = Sounds.joined([known, Sounds.of(list(sounds.values()))]).first_copies()
    count = len(known.content)
    return {path for path, first in zip(sounds, firsts[count:], strict=True) if first < count}


def say_left_out(learned: Collection[Path], paths: Collection[Path]) -> None:
    """Tell the user which of the recordings are left out. Some must remain."""
    names = some_of(sorted(path.name for path in learned), 3)
    if learned and len(learned) == len(paths):
        raise InputError(
            f"The model was trained on all {len(learned)} of these recordings ({names}), or on "
            "copies or reviewed windows of them, so they would flatter it. "
            "Evaluate on other recordings."
        )
    if learned:
        warn(
            f"Left out, because the model was trained on them, or on copies or reviewed windows of "
            f"them: {len(learned)} of {len(paths)} recordings ({names})."
        )
