"""A corpus made ready for training: decoded, labelled by number, split and grouped."""

from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from birdnd.arrays import Flags, Integers
from birdnd.audio.fingerprint import Sounds
from birdnd.audio.windows import Frames, WindowGrid
from birdnd.corpus.clips import Clip
from birdnd.corpus.splits import ALWAYS_TRAIN
from birdnd.encoders.protocol import Encoder
from birdnd.settings import SplitSettings
from birdnd.values import SpeciesName

NO_CLIP = -1


class ClipKind(IntEnum):
    UNLABELLED = 0
    # It is known to lack some species, and may hold the others.
    NEGATIVE = 1
    NOISE = 2
    NOCALL = 3
    BIRD = 4


@dataclass(frozen=True)
class CorpusIdentity:
    """`name` changes with anything that makes runs incomparable, which unlabelled clips do not.

    `format_1_names` has what both names were in that format.
    """

    name: str
    unlabelled_name: str | None
    format_1_names: dict[str, str]
    sounds: Sounds


@dataclass(frozen=True, eq=False)
class ClipAudio:
    """Where in `frames` each clip lies, and how active each of its slots is.

    A clip's `content` names its sound, wherever its file lies.
    """

    encoder: Encoder
    frames: Frames
    first_frame: Integers
    frame_count: Integers
    activity: list[NDArray[np.float16]]
    content: list[str]


@dataclass(frozen=True)
class Split:
    """`sound` is equal for clips of one file or of its copies, and `recording` for excerpts too.

    Without a `validation_fold` nothing is held out, and each fold is validated in its turn.
    `hidden` are the species that this turn never learns.
    """

    settings: SplitSettings
    sound: Integers
    recording: Integers
    fold: Integers
    validation_fold: int | None
    hidden: Flags


@dataclass(frozen=True)
class Dataset:
    """Arrays run over clips, except `group_of`, which runs over species.

    `labels` are [clip, slot], with the primary species first, and padded with -1.
    `training_labels` are the same after `data.label_noise`. Where detectors have an encoder of
    another kind, `audio` is theirs, and `classifier_audio` is what validation is planned on.
    """

    identity: CorpusIdentity
    species: tuple[str, ...]
    names: dict[str, SpeciesName]
    group_of: Integers
    clips: list[Clip]
    kind: Integers
    labels: Integers
    training_labels: Integers
    split: Split
    audio: ClipAudio
    classifier_audio: ClipAudio | None = None

    @property
    def grid(self) -> WindowGrid:
        return self.audio.encoder.grid

    @cached_property
    def is_soundscape(self) -> Flags:
        return np.array([clip.is_soundscape for clip in self.clips])

    @cached_property
    def is_bird(self) -> Flags:
        return self.kind == ClipKind.BIRD

    @property
    def is_labelled(self) -> Flags:
        """Whether the labels speak of every species: birds and nocall."""
        return self.is_bird | (self.kind == ClipKind.NOCALL)

    @property
    def in_validation_fold(self) -> Flags:
        return self.split.fold == self.split.validation_fold

    @cached_property
    def held_out(self) -> Flags:
        """The clips of the validation fold, and all those with a hidden species."""
        hidden = np.flatnonzero(self.split.hidden)
        return self.in_validation_fold | np.isin(self.labels, hidden).any(axis=1)

    @property
    def ever_held_out(self) -> Flags:
        split = self.split
        return split.fold != ALWAYS_TRAIN if split.validation_fold is None else self.held_out

    def holding_out(self, fold: int | None, hidden: Flags | None = None) -> Dataset:
        hidden = np.zeros(len(self.species), bool) if hidden is None else hidden
        return replace(self, split=replace(self.split, validation_fold=fold, hidden=hidden))

    def fold_turns(self) -> list[Dataset]:
        """This dataset with each fold held out that has a bird, or else with the first."""
        split = self.split
        folds = np.unique(split.fold[self.is_bird & (split.fold != ALWAYS_TRAIN)]).tolist() or [0]
        order = np.random.default_rng(split.settings.seed).permutation(len(self.species))
        count = int(split.settings.strangers * len(order))
        turns = []
        for fold in folds:
            hiding = self.holding_out(fold, np.roll(order, -fold * count).argsort() < count)
            has_birds_left = self.is_bird[~hiding.held_out].any()
            turns.append(hiding if has_birds_left else self.holding_out(fold))
        return turns

    def start_s(self, clip: int, frame: int = 0) -> float:
        """Where in its recording a frame of a clip lies."""
        return (self.clips[clip].window or 0) * self.grid.window_s + frame * self.grid.frame_s

    def truth(self, clips: Integers, for_training: bool = False) -> Flags:
        """[clip, species]. The padding of the labels lands in a spare column."""
        truth = np.zeros((len(clips), len(self.species) + 1), bool)
        labels = self.training_labels if for_training else self.labels
        np.put_along_axis(truth, labels[clips], True, axis=1)
        return truth[:, :-1]

    def hours(self, clips: Flags) -> float:
        return float(self.audio.frame_count[clips].sum() * self.grid.frame_s / 3600)

    def clip_counts(self, clips: Flags) -> Integers:
        """How many of those clips hold each species."""
        labels = self.labels[clips]
        return np.bincount(labels[labels >= 0], minlength=len(self.species))


def strata(kind: Integers, primary: Integers) -> Integers:
    """A number for each kind of clip without a bird, and for each primary species."""
    return kind + (primary + 1) * (kind == ClipKind.BIRD)
