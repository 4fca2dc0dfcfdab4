"""Training batches for the classifier and the detectors.

All choices that labels depend on are made on the host, so no step waits for the device.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from birdnd.arrays import Flags, Integers
from birdnd.audio.mel import POWER_FLOOR
from birdnd.corpus.dataset import NEGATIVE_CLIP, NOCALL_CLIP, NOISE_CLIP
from birdnd.devices import upload
from birdnd.settings import Recipe
from birdnd.training import augment
from birdnd.training.frames import FrameStore
from birdnd.training.sampling import Pool, StartSampler

# Inputs, and targets [window, output].
Batch = tuple[Tensor, Tensor]
BatchSource = Callable[[np.random.Generator], Batch]

# Real nocall recordings are worth more than noise, so they raise the share of nocall windows.
REAL_NOCALL_SHARE = 0.17
# Of the windows of noise alone. The rest are synthetic.
RECORDED_NOISE_SHARE = 0.8
MOST_NEGATIVE_SHARE = 0.15


class Scenes:
    """Augmented windows from the clips on the training side of the split."""

    def __init__(self, store: FrameStore, recipe: Recipe) -> None:
        self.store, self.dataset, self.device = store, store.dataset, store.device
        self.augment, self.train = recipe.augment, recipe.train
        self.frames = self.train.crop_frames(self.dataset.mel)
        self.starts = StartSampler(self.dataset, self.frames)
        primary = self.dataset.primary
        self.birds = self.pool(primary >= 0)
        self.nocall = self.pool(primary == NOCALL_CLIP)
        self.backgrounds = self.pool((primary == NOISE_CLIP) | (primary == NOCALL_CLIP))

    def pool(self, wanted: Flags) -> Pool:
        clips = np.flatnonzero(wanted & ~self.dataset.held_out)
        return Pool(self.dataset, clips, self.train.balance)

    def draw(self, count: int, birds: Pool, rng: np.random.Generator) -> tuple[Tensor, Flags]:
        """Windows of `birds`, some mixed and some nocall, with their species [window, species]."""
        noise_share = self.train.nocall_share if len(birds) else 1.0
        real_share = min(REAL_NOCALL_SHARE, 1 - noise_share) if len(self.nocall) else 0.0
        noise_count, real_count, _ = rng.multinomial(count, [noise_share, real_share, 0])
        clips = birds.draw(count - noise_count - real_count, rng)
        return self.compose(clips, birds, rng, real_count, noise_count)

    def compose(
        self,
        clips: Integers,
        partners: Pool,
        rng: np.random.Generator,
        real_count: int = 0,
        noise_count: int = 0,
    ) -> tuple[Tensor, Flags]:
        """A window per clip, then windows of real nocall, then windows of noise alone."""
        # The clips come in random order, so those that get a partner can be the first.
        mixed = partners.draw(rng.binomial(len(clips), self.augment.mix), rng)
        clips = np.concatenate([clips, self.nocall.draw(real_count, rng)])
        sounds = self._sounds(np.concatenate([clips, mixed]), rng)
        power = torch.cat([sounds[: len(clips)], sounds.new_zeros(noise_count, *sounds.shape[1:])])
        gain_db = augment.uniform(sounds[len(clips) :], -self.augment.gain_db, self.augment.gain_db)
        power[: len(mixed)] += sounds[len(clips) :] * augment.from_db(gain_db)

        truth = np.pad(self.dataset.truth(clips), [(0, noise_count), (0, 0)])
        truth[: len(mixed)] |= self.dataset.truth(mixed)

        empty = np.arange(len(power)) >= len(clips)
        if len(self.backgrounds):
            chance = np.where(empty, RECORDED_NOISE_SHARE, self.augment.background)
            rows = np.flatnonzero(rng.random(len(power)) < chance)
            self._add_noise(power, rows, self._sounds(self.backgrounds.draw(len(rows), rng), rng))
            empty[rows] = False
        rows = np.flatnonzero(empty | (rng.random(len(power)) < self.augment.coloured_noise))
        self._add_noise(power, rows, augment.coloured_noise(power[: len(rows)]))
        power = augment.mask(power + POWER_FLOOR, 1, self.augment.mask_frames)
        power = augment.mask(power, 2, self.augment.mask_bands)
        return augment.low_pass(power, self.augment.low_pass), truth

    def _sounds(self, clips: Integers, rng: np.random.Generator) -> Tensor:
        """One window of each clip at unit level: stretched, shifted and at a distance."""
        speeds = 1 + self.augment.stretch * rng.uniform(-1, 1, (len(clips), 1))
        offsets = (np.arange(self.frames) * speeds).astype(np.intp)
        power = self.store.power(clips, self.starts.draw(clips, rng), offsets)
        most = self.augment.shift_bands
        shifts = upload(rng.integers(-most, most + 1, len(clips)), self.device)
        power = augment.shift_bands(power, shifts)
        # Some recordings are already distant, so a few are brought nearer.
        distance_db = self.augment.distance_db
        return augment.unit_level(augment.tilt(power, -distance_db, distance_db / 4))

    def _add_noise(self, power: Tensor, rows: Integers, noise: Tensor) -> None:
        snr_db = augment.uniform(noise, *self.augment.snr_db)
        power.index_add_(0, upload(rows, self.device), noise * augment.from_db(-snr_db))


def classifier_batches(scenes: Scenes) -> BatchSource:
    """Targets are NaN where a clip that only rules some species out says nothing."""
    dataset, size = scenes.dataset, scenes.train.batch_size
    negatives = scenes.pool(dataset.primary == NEGATIVE_CLIP)
    negative_share = min(len(negatives) / len(scenes.birds), MOST_NEGATIVE_SHARE)

    def batch(rng: np.random.Generator) -> Batch:
        clips = negatives.draw(min(rng.binomial(size, negative_share), size - 1), rng)
        power, truth = scenes.draw(size - len(clips), scenes.birds, rng)
        targets = truth.astype(np.float32)
        if len(clips):
            more, mixed_in = scenes.compose(clips, scenes.birds, rng)
            ruled_out = [np.isin(dataset.species, dataset.clips[clip].absent) for clip in clips]
            known = np.where(mixed_in | np.array(ruled_out), mixed_in, np.nan)
            power, targets = torch.cat([power, more]), np.vstack([targets, known], dtype=np.float32)
        return power, upload(targets, scenes.device)

    return batch


def detector_batches(scenes: Scenes, group: int) -> BatchSource:
    """Half normal (any species of the group), half outliers (other species, and nocall)."""
    dataset = scenes.dataset
    in_group = ((dataset.group_of[dataset.labels] == group) & (dataset.labels >= 0)).any(axis=1)
    normals = scenes.pool(in_group)
    outliers = scenes.pool(~in_group & (dataset.primary >= 0))
    size = scenes.train.batch_size
    targets = (torch.arange(size, device=scenes.device) >= size // 2).float()[:, None]

    def batch(rng: np.random.Generator) -> Batch:
        normal, _ = scenes.compose(normals.draw(size // 2, rng), scenes.birds, rng)
        outlier, _ = scenes.draw(size - size // 2, outliers, rng)
        return torch.cat([normal, outlier]), targets

    return batch
