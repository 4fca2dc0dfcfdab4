"""Augmented windows of birds, nocall and noise, with what is in them.

All choices that labels depend on are made on the host, so no step waits for the device.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from birdnd.arrays import Flags, Floats, Integers
from birdnd.audio.activity import prominence_db
from birdnd.corpus.dataset import NO_CLIP, ClipKind, Dataset
from birdnd.devices import upload
from birdnd.encoders.on_device import uniform
from birdnd.settings import Recipe
from birdnd.training.augmentation import Augmentation
from birdnd.training.frames import FrameStore
from birdnd.training.sampling import ClipSampler, StartSampler


class Mixture(NamedTuple):
    """Windows, their targets [window, species], and whether each may hold other birds too.

    `added` [window, 2] has the clip that was mixed in, and the one in the background, if any.
    """

    signal: Tensor
    targets: Floats
    unlisted: Flags
    added: Integers


@dataclass(frozen=True)
class SamplingHints:
    """What earlier networks have found out, by clip: which to draw, where, and what is in them."""

    clip_weights: Mapping[int, float] = field(default_factory=dict)
    slot_weights: Mapping[int, Floats] = field(default_factory=dict)
    pseudo_labels: Mapping[int, Floats] = field(default_factory=dict)


# Real nocall recordings are worth more than noise, so they raise the share of nocall windows.
REAL_NOCALL_SHARE = 0.17
# Of the windows of noise alone. The rest are synthetic.
RECORDED_NOISE_SHARE = 0.8
# Of a detector's outliers, where no species is one.
NOCALL_OUTLIER_SHARE = 0.8
# In a recording of more windows than this, a secondary species is mostly elsewhere.
LONG_WINDOWS = 2
BAG_WINDOWS, BAG_PIECES = 4, 3
OTHER_BACKGROUND_SNR_DB = (-8.0, 10.0)
# Few birds in field audio stand out further than this, and most close recordings do.
CLOSE_DB = 15.0


def default_pieces(dataset: Dataset) -> int:
    """In a long recording, one piece too often lacks the bird that it is labelled with."""
    windows = np.median(dataset.audio.frame_count[dataset.is_bird]) / dataset.grid.window_frames
    return BAG_PIECES if windows > BAG_WINDOWS else 1


def union(first: Floats, second: Floats) -> Floats:
    """The targets of two sounds together. A species is unknown if it is so in one, and not sure."""
    return np.where((first == 1) | (second == 1), 1, np.maximum(first, second))


class Mixer:
    """Augmented windows from the clips on the training side of the split."""

    def __init__(
        self,
        store: FrameStore,
        recipe: Recipe,
        hints: SamplingHints | None = None,
        extra: Sequence[Augmentation] = (),
        uses_unlabelled: bool = False,
    ) -> None:
        self.hints, self.extra, self.acoustics = hints or SamplingHints(), extra, store.acoustics
        self.store, self.dataset, self.device = store, store.dataset, store.signal_device
        self.augment, self.train = recipe.augment, recipe.train
        self.piece_frames = self.train.crop_frames(self.dataset.audio.encoder)
        self.pieces = self.train.pieces or default_pieces(self.dataset)
        self.frames = self.piece_frames * self.pieces
        self.starts = StartSampler(self.dataset, self.piece_frames, self.hints.slot_weights)
        beyond_db = np.array(list(map(prominence_db, self.dataset.audio.activity))) - CLOSE_DB
        self._fainter_db = beyond_db.clip(0, self.augment.faint_db * self.dataset.is_bird).astype(
            np.float32
        )
        kind = self.dataset.kind
        self.birds = self.pool(self.dataset.is_bird)
        self.nocall = self.pool(kind == ClipKind.NOCALL)
        self.backgrounds = self.pool(np.isin(kind, [ClipKind.NOISE, ClipKind.NOCALL]))
        uses_unlabelled |= bool(self.hints.pseudo_labels)
        self.unlabelled = self.pool((kind == ClipKind.UNLABELLED) & uses_unlabelled)
        # Any other species is learned from its secondary labels or not at all.
        firsts = self.dataset.training_labels[self.birds.clips, 0]
        self._has_own_clips = np.isin(np.arange(len(self.dataset.species)), firsts)

    def pool(self, wanted: Flags) -> ClipSampler:
        clips = np.flatnonzero(wanted & ~self.dataset.held_out)
        weights = np.array([self.hints.clip_weights.get(clip, 1.0) for clip in clips.tolist()])
        return ClipSampler(self.dataset, clips, self.train.balance, weights)

    def draw(self, count: int, birds: ClipSampler, rng: np.random.Generator) -> Mixture:
        """Windows of `birds`, some mixed and some nocall."""
        real_share = REAL_NOCALL_SHARE if len(birds) else NOCALL_OUTLIER_SHARE
        real_share *= bool(len(self.nocall))
        noise_share = self.train.nocall_share if len(birds) else 1 - real_share
        noise_count, real_count, _ = rng.multinomial(count, [noise_share, real_share, 0])
        clips = birds.draw(count - noise_count - real_count, rng)
        return self.compose(clips, birds, rng, real_count, noise_count)

    def compose(
        self,
        clips: Integers,
        partners: ClipSampler | None,
        rng: np.random.Generator,
        real_count: int = 0,
        noise_count: int = 0,
        starts: Integers | None = None,
    ) -> Mixture:
        """A window per clip, then windows of real nocall, then windows of noise alone.

        `starts` fixes where the windows of `clips` lie, and does not go with `real_count`.
        """
        # The clips come in random order, so those that get a partner can be the first.
        mixed = (
            partners.draw(rng.binomial(len(clips), self.augment.mix), rng)
            if partners
            else clips[:0]
        )
        unlisted = np.arange(len(clips) + real_count + noise_count) < len(clips)
        clips = np.concatenate([clips, self.nocall.draw(real_count, rng)])
        if starts is not None and len(mixed):
            starts = np.append(starts, self.starts.draw(mixed, rng))
        return self._layered(clips, mixed, starts, unlisted, rng)

    def at_places(
        self, clips: Integers, starts: Integers, mixed: int, rng: np.random.Generator
    ) -> Mixture:
        """Windows from those starts. The last `mixed` go into as many of the first."""
        own, partners = np.split(clips, [len(clips) - mixed])
        return self._layered(own, partners, starts, np.ones(len(own), bool), rng)

    def _layered(
        self,
        clips: Integers,
        mixed: Integers,
        starts: Integers | None,
        unlisted: Flags,
        rng: np.random.Generator,
    ) -> Mixture:
        """A window for each of `unlisted`. Those beyond the `clips` are noise alone."""
        noise_count = len(unlisted) - len(clips)
        sounds = self._sounds(np.concatenate([clips, mixed]), rng, starts)
        signal = torch.cat([sounds[: len(clips)], sounds.new_zeros(noise_count, *sounds.shape[1:])])
        gain_db = uniform(sounds[len(clips) :], -self.augment.gain_db, self.augment.gain_db)
        signal[: len(mixed)] += sounds[len(clips) :] * self.acoustics.from_db(gain_db)

        added = np.full((len(signal), 2), NO_CLIP)
        added[: len(mixed), 0] = mixed
        targets = self.mixed_targets(clips, added[: len(clips), 0], noise_count)

        empty = np.arange(len(signal)) >= len(clips)
        if self.augment.other_background:
            # A species must not be known by the hiss of the places where it was recorded.
            rows = np.flatnonzero(rng.random(len(signal)) < self.augment.other_background)
            steady = self.store.steady_noise(self.birds.draw(len(rows), rng))
            noise = self.acoustics.steady_noise(signal[: len(rows)], steady)
            self._add_noise(signal, rows, noise, OTHER_BACKGROUND_SNR_DB)
        if len(self.backgrounds):
            chance = np.where(empty, RECORDED_NOISE_SHARE, self.augment.background)
            rows = np.flatnonzero(rng.random(len(signal)) < chance)
            added[rows, 1] = self.backgrounds.draw(len(rows), rng)
            self._add_noise(signal, rows, self._sounds(added[rows, 1], rng))
            empty[rows] = False
        rows = np.flatnonzero(empty | (rng.random(len(signal)) < self.augment.coloured_noise))
        self._add_noise(signal, rows, self.acoustics.coloured_noise(signal[: len(rows)]))
        for augmentation in self.extra:
            signal = augmentation.checked(signal, rng)
        signal = self.acoustics.mask(signal, self.augment.mask_frames, self.augment.mask_bands)
        dulled = upload(
            np.flatnonzero(rng.random(len(signal)) < self.augment.low_pass), self.device
        )
        signal[dulled] = self.acoustics.low_pass(signal[dulled])
        return Mixture(signal, targets, unlisted, added)

    def alone(self, clips: Integers, rng: np.random.Generator) -> Tensor:
        """A piece of each clip, with no other bird mixed in."""
        return self.store.signal(clips, self.starts.draw(clips, rng), np.arange(self.piece_frames))

    def mixed_targets(self, clips: Integers, partners: Integers, noise_count: int) -> Floats:
        """For each clip with its partner, if it has one, and then for the windows of noise."""
        targets, rows = self.targets(clips), np.flatnonzero(partners != NO_CLIP)
        targets[rows] = union(targets[rows], self.targets(partners[rows]))
        return np.vstack([targets, np.zeros((noise_count, targets.shape[1]), np.float32)])

    def targets(self, clips: Integers) -> Floats:
        """[clip, species], with NaN where a window of the clip may or may not hold the species."""
        dataset = self.dataset
        targets = dataset.truth(clips, for_training=True).astype(np.float32)
        if self.train.mask_secondary:
            secondary = (targets > 0) & self._has_own_clips
            secondary[np.arange(len(clips)), dataset.training_labels[clips, 0]] = False
            is_long = dataset.audio.frame_count[clips] > LONG_WINDOWS * dataset.grid.window_frames
            targets[secondary & is_long[:, None]] = np.nan
        for row, clip in enumerate(clips.tolist()):
            if absent := dataset.clips[clip].absent:
                targets[row] = np.where(np.isin(dataset.species, absent), 0, np.nan)
            elif clip in self.hints.pseudo_labels:
                targets[row] = self.hints.pseudo_labels[clip]
        return targets

    def _sounds(
        self, clips: Integers, rng: np.random.Generator, starts: Integers | None = None
    ) -> Tensor:
        """One window of each clip at unit level, or less if it is close: stretched and distant."""
        speeds = 1 + self.augment.stretch * rng.uniform(-1, 1, (len(clips), 1))
        piece, position = np.divmod(np.arange(self.frames), self.piece_frames)
        if starts is None:
            # Pieces from all over a recording are likelier to hold its bird than one stretch is.
            each = self.starts.draw(clips.repeat(self.pieces), rng)
            offsets = each.reshape(-1, self.pieces)[:, piece] + position * speeds
        else:
            offsets = starts[:, None] + position * speeds
        signal = self.store.signal(clips, np.zeros_like(clips), offsets.astype(np.intp))
        if self.augment.denoise:
            is_bird = self.dataset.is_bird[clips]
            rows = np.flatnonzero(is_bird & (rng.random(len(clips)) < self.augment.denoise))
            chosen = upload(rows, self.device)
            signal[chosen] = self.acoustics.denoise(
                signal[chosen], self.store.steady_noise(clips[rows])
            )
        most = self.augment.shift_bands
        shifts = upload(rng.integers(-most, most + 1, len(clips)), self.device)
        signal = self.acoustics.shift_bands(signal, shifts)
        # Some recordings are already distant, so a few are brought nearer.
        distance_db = self.augment.distance_db
        signal = self.acoustics.at_distance(signal, -distance_db, distance_db / 4)
        fainter_db = upload(self._fainter_db[clips, None, None], self.device)
        return signal.mul_(self.acoustics.from_db(-fainter_db))

    def _add_noise(
        self,
        signal: Tensor,
        rows: Integers,
        noise: Tensor,
        range_db: tuple[float, float] | None = None,
    ) -> None:
        snr_db = uniform(noise, *(range_db or self.augment.snr_db))
        # MPS fails on no rows.
        if len(rows):
            signal.index_add_(0, upload(rows, self.device), noise * self.acoustics.from_db(-snr_db))
