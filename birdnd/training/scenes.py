"""Augmented windows of birds, nocall and noise, with what is in them.

All choices that labels depend on are made on the host, so no step waits for the device.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from birdnd.arrays import Flags, Floats, Integers
from birdnd.audio.mel import POWER_FLOOR
from birdnd.corpus.dataset import NOCALL_CLIP, NOISE_CLIP, UNLABELLED_CLIP, Dataset
from birdnd.devices import upload
from birdnd.settings import Recipe
from birdnd.training import augment
from birdnd.training.frames import FrameStore
from birdnd.training.sampling import Pool, StartSampler


class Scene(NamedTuple):
    """Windows, their targets [window, species], and whether each may hold other birds too."""

    power: Tensor
    targets: Floats
    unlisted: Flags


@dataclass(frozen=True)
class Hints:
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


def default_pieces(dataset: Dataset) -> int:
    """In a long recording, one piece too often lacks the bird that it is labelled with."""
    windows = np.median(dataset.frame_count[dataset.primary >= 0]) / dataset.mel.window_frames
    return BAG_PIECES if windows > BAG_WINDOWS else 1


class Scenes:
    """Augmented windows from the clips on the training side of the split."""

    def __init__(self, store: FrameStore, recipe: Recipe, hints: Hints | None = None) -> None:
        self.hints = hints or Hints()
        self.store, self.dataset, self.device = store, store.dataset, store.device
        self.augment, self.train = recipe.augment, recipe.train
        self.piece_frames = self.train.crop_frames(self.dataset.mel)
        self.pieces = self.train.pieces or default_pieces(self.dataset)
        self.frames = self.piece_frames * self.pieces
        self.starts = StartSampler(self.dataset, self.piece_frames, self.hints.slot_weights)
        primary = self.dataset.primary
        self.birds = self.pool(primary >= 0)
        self.nocall = self.pool(primary == NOCALL_CLIP)
        self.backgrounds = self.pool((primary == NOISE_CLIP) | (primary == NOCALL_CLIP))
        uses_unlabelled = recipe.uses_unlabelled or bool(self.hints.pseudo_labels)
        self.unlabelled = self.pool((primary == UNLABELLED_CLIP) & uses_unlabelled)
        # Any other species is learned from its secondary labels or not at all.
        firsts = self.dataset.taught[self.birds.clips, 0]
        self._has_own_clips = np.isin(np.arange(len(self.dataset.species)), firsts)

    def pool(self, wanted: Flags) -> Pool:
        clips = np.flatnonzero(wanted & ~self.dataset.held_out)
        weights = np.array([self.hints.clip_weights.get(clip, 1.0) for clip in clips.tolist()])
        return Pool(self.dataset, clips, self.train.balance, weights)

    def draw(self, count: int, birds: Pool, rng: np.random.Generator) -> Scene:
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
        partners: Pool | None,
        rng: np.random.Generator,
        real_count: int = 0,
        noise_count: int = 0,
        starts: Integers | None = None,
    ) -> Scene:
        """A window per clip, then windows of real nocall, then windows of noise alone.

        `starts` fixes where the windows lie, and is for clips alone.
        """
        # The clips come in random order, so those that get a partner can be the first.
        mixed = (
            partners.draw(rng.binomial(len(clips), self.augment.mix), rng)
            if partners
            else clips[:0]
        )
        unlisted = np.arange(len(clips) + real_count + noise_count) < len(clips)
        clips = np.concatenate([clips, self.nocall.draw(real_count, rng)])
        sounds = self._sounds(np.concatenate([clips, mixed]), rng, starts)
        power = torch.cat([sounds[: len(clips)], sounds.new_zeros(noise_count, *sounds.shape[1:])])
        gain_db = augment.uniform(sounds[len(clips) :], -self.augment.gain_db, self.augment.gain_db)
        power[: len(mixed)] += sounds[len(clips) :] * augment.from_db(gain_db)

        targets = np.pad(self.targets(clips), [(0, noise_count), (0, 0)])
        both = np.stack([targets[: len(mixed)], self.targets(mixed)])
        targets[: len(mixed)] = np.where((both == 1).any(axis=0), 1, both.max(axis=0))

        empty = np.arange(len(power)) >= len(clips)
        if self.augment.other_background:
            # A species must not be known by the hiss of the places where it was recorded.
            rows = np.flatnonzero(rng.random(len(power)) < self.augment.other_background)
            steady = self.store.steady_power(self.birds.draw(len(rows), rng))
            noise = augment.unit_level(steady * augment.white_noise(power[: len(rows)]))
            self._add_noise(power, rows, noise, OTHER_BACKGROUND_SNR_DB)
        if len(self.backgrounds):
            chance = np.where(empty, RECORDED_NOISE_SHARE, self.augment.background)
            rows = np.flatnonzero(rng.random(len(power)) < chance)
            self._add_noise(power, rows, self._sounds(self.backgrounds.draw(len(rows), rng), rng))
            empty[rows] = False
        rows = np.flatnonzero(empty | (rng.random(len(power)) < self.augment.coloured_noise))
        self._add_noise(power, rows, augment.coloured_noise(power[: len(rows)]))
        power = augment.mask(
            power.add_(POWER_FLOOR), self.augment.mask_frames, self.augment.mask_bands
        )
        dulled = upload(np.flatnonzero(rng.random(len(power)) < self.augment.low_pass), self.device)
        power[dulled] = augment.low_pass(power[dulled])
        return Scene(power, targets, unlisted)

    def targets(self, clips: Integers) -> Floats:
        """[clip, species], with NaN where a window of the clip may or may not hold the species."""
        dataset = self.dataset
        targets = dataset.truth(clips, taught=True).astype(np.float32)
        if self.train.mask_secondary:
            secondary = (targets > 0) & self._has_own_clips
            secondary[np.arange(len(clips)), dataset.taught[clips, 0]] = False
            is_long = dataset.frame_count[clips] > LONG_WINDOWS * dataset.mel.window_frames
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
        """One window of each clip at unit level: stretched, shifted and at a distance."""
        speeds = 1 + self.augment.stretch * rng.uniform(-1, 1, (len(clips), 1))
        piece, position = np.divmod(np.arange(self.frames), self.piece_frames)
        if starts is None:
            # Pieces from all over a recording are likelier to hold its bird than one stretch is.
            each = self.starts.draw(clips.repeat(self.pieces), rng)
            offsets = each.reshape(-1, self.pieces)[:, piece] + position * speeds
        else:
            offsets = starts[:, None] + np.arange(self.frames) * speeds
        power = self.store.power(clips, np.zeros_like(clips), offsets.astype(np.intp))
        if self.augment.denoise:
            is_bird = self.dataset.primary[clips] >= 0
            rows = np.flatnonzero(is_bird & (rng.random(len(clips)) < self.augment.denoise))
            chosen = upload(rows, self.device)
            power[chosen] = augment.denoise(power[chosen], self.store.steady_power(clips[rows]))
        most = self.augment.shift_bands
        shifts = upload(rng.integers(-most, most + 1, len(clips)), self.device)
        power = augment.shift_bands(power, shifts)
        # Some recordings are already distant, so a few are brought nearer.
        distance_db = self.augment.distance_db
        return augment.unit_level(augment.tilt(power, -distance_db, distance_db / 4))

    def _add_noise(
        self,
        power: Tensor,
        rows: Integers,
        noise: Tensor,
        range_db: tuple[float, float] | None = None,
    ) -> None:
        snr_db = augment.uniform(noise, *(range_db or self.augment.snr_db))
        power.index_add_(0, upload(rows, self.device), noise * augment.from_db(-snr_db))
