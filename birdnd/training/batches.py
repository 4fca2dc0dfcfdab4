"""Training batches for the classifier and the detectors.

All choices that labels depend on are made on the host, so no step waits for the device.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from birdnd.arrays import Flags, Integers
from birdnd.audio.mel import POWER_FLOOR
from birdnd.corpus.dataset import NEGATIVE_CLIP, NOCALL_CLIP, NOISE_CLIP, UNLABELLED_CLIP
from birdnd.devices import upload
from birdnd.nocall.methods import Scope, is_normal
from birdnd.settings import Recipe
from birdnd.training import augment
from birdnd.training.frames import FrameStore
from birdnd.training.sampling import Pool, StartSampler


class Batch(NamedTuple):
    """targets: 1 for present, 0 for absent and NaN for unknown, [window, output].

    In the windows marked `unlisted`, a 0 only says that nobody has listed the bird.
    """

    inputs: Tensor
    targets: Tensor
    unlisted: Tensor


BatchSource = Callable[[np.random.Generator], Batch]


class Scene(NamedTuple):
    """Windows, their species [window, species], and whether each may hold others too."""

    power: Tensor
    truth: NDArray[np.bool_ | np.floating]
    unlisted: Flags


# Real nocall recordings are worth more than noise, so they raise the share of nocall windows.
REAL_NOCALL_SHARE = 0.17
# Of the windows of noise alone. The rest are synthetic.
RECORDED_NOISE_SHARE = 0.8
MOST_NEGATIVE_SHARE = 0.15
# Of a detector's outliers, where no species is one.
NOCALL_OUTLIER_SHARE = 0.8
UNLABELLED_SHARE = 0.25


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
        self.unlabelled = self.pool((primary == UNLABELLED_CLIP) & recipe.uses_unlabelled)

    def pool(self, wanted: Flags) -> Pool:
        clips = np.flatnonzero(wanted & ~self.dataset.held_out)
        return Pool(self.dataset, clips, self.train.balance)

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
    ) -> Scene:
        """A window per clip, then windows of real nocall, then windows of noise alone."""
        # The clips come in random order, so those that get a partner can be the first.
        mixed = (
            partners.draw(rng.binomial(len(clips), self.augment.mix), rng)
            if partners
            else clips[:0]
        )
        unlisted = np.arange(len(clips) + real_count + noise_count) < len(clips)
        clips = np.concatenate([clips, self.nocall.draw(real_count, rng)])
        sounds = self._sounds(np.concatenate([clips, mixed]), rng)
        power = torch.cat([sounds[: len(clips)], sounds.new_zeros(noise_count, *sounds.shape[1:])])
        gain_db = augment.uniform(sounds[len(clips) :], -self.augment.gain_db, self.augment.gain_db)
        power[: len(mixed)] += sounds[len(clips) :] * augment.from_db(gain_db)

        truth = np.pad(self.dataset.truth(clips, taught=True), [(0, noise_count), (0, 0)])
        truth[: len(mixed)] |= self.dataset.truth(mixed, taught=True)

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
        return Scene(augment.low_pass(power, self.augment.low_pass), truth, unlisted)

    def field(self, count: int, rng: np.random.Generator) -> Scene:
        """Windows of unlabelled audio."""
        return self.compose(self.unlabelled.draw(count, rng), None, rng)

    def batch(self, scenes: Sequence[Scene]) -> Batch:
        powers, truths, unlisted = zip(*scenes, strict=True)
        return Batch(
            torch.cat(powers) if len(powers) > 1 else powers[0],
            upload(np.concatenate(truths, dtype=np.float32), self.device),
            upload(np.concatenate(unlisted), self.device),
        )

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

    field_count = int(size * UNLABELLED_SHARE) if scenes.unlabelled else 0

    def batch(rng: np.random.Generator) -> Batch:
        count = size - field_count
        clips = negatives.draw(min(rng.binomial(count, negative_share), count - 1), rng)
        parts = [scenes.draw(count - len(clips), scenes.birds, rng)]
        if len(clips):
            more = scenes.compose(clips, scenes.birds, rng)
            ruled_out = [np.isin(dataset.species, dataset.clips[clip].absent) for clip in clips]
            known = np.where(np.logical_or(more.truth, ruled_out), more.truth, np.nan)
            parts.append(Scene(more.power, known, ~more.unlisted))
        if field_count:
            parts.append(scenes.field(field_count, rng))
        return scenes.batch(parts)

    return batch


def detector_batches(scenes: Scenes, scope: Scope) -> BatchSource:
    """Half normal (any species of the scope), half outliers (other species, and nocall).

    Unlabelled audio, if it is used, is half of the outliers. Targets are 1 for normal.
    """
    dataset, size = scenes.dataset, scenes.train.batch_size
    in_scope = np.isin(dataset.taught, scope).sum(axis=1) > 0
    normals = scenes.pool(in_scope)
    outliers = scenes.pool(~in_scope & (dataset.primary >= 0))
    normal_count = size // 2 if normals else 0
    field_count = (size - normal_count) // 2 if scenes.unlabelled else 0

    def batch(rng: np.random.Generator) -> Batch:
        parts = [scenes.draw(size - normal_count - field_count, outliers, rng)]
        if normal_count:
            parts.append(scenes.compose(normals.draw(normal_count, rng), scenes.birds, rng))
        if field_count:
            # The prior then speaks of the field audio alone.
            parts = [part._replace(unlisted=np.zeros_like(part.unlisted)) for part in parts]
            parts.append(scenes.field(field_count, rng))
        return scenes.batch(
            [part._replace(truth=is_normal(part.truth > 0, [scope])) for part in parts]
        )

    return batch


def single_bird_batches(scenes: Scenes) -> BatchSource:
    """One recording in each window, and no nocall, for a softmax over species."""

    def batch(rng: np.random.Generator) -> Batch:
        clips = scenes.birds.draw(scenes.train.batch_size, rng)
        return scenes.batch([scenes.compose(clips, None, rng)])

    return batch
