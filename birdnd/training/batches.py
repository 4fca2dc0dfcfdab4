"""Training batches for the classifier and the detectors."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from birdnd.corpus.dataset import ClipKind
from birdnd.decision.scopes import Scope, is_normal
from birdnd.devices import upload
from birdnd.training.mixer import Mixer, Mixture


class Batch(NamedTuple):
    """targets: 1 for present, 0 for absent and NaN for unknown, [window, output].

    In the windows marked `unlisted`, a 0 only says that nobody has listed the bird. A teacher's
    `embeddings` are those of the last windows.
    """

    inputs: Tensor
    targets: Tensor
    unlisted: Tensor
    embeddings: Tensor | None = None

    def share(self, number: int, count: int) -> Batch:
        """One of `count` smaller batches, each with the same kinds of window in the same order."""
        return Batch._make(each if each is None else each[number::count] for each in self)

    def followed_by(self, other: Batch) -> Batch:
        """The windows of both, without any embeddings."""
        return Batch(*map(torch.cat, zip(self[:3], other[:3], strict=True)))


BatchSource = Callable[[np.random.Generator], Batch]


MOST_NEGATIVE_SHARE = 0.15
UNLABELLED_SHARE = 0.25


def joined(parts: Sequence[Mixture]) -> Batch:
    signals, targets, unlisted, _ = zip(*parts, strict=True)
    device = signals[0].device
    return Batch(
        torch.cat(signals) if len(signals) > 1 else signals[0],
        upload(np.concatenate(targets, dtype=np.float32), device),
        upload(np.concatenate(unlisted), device),
    )


def classifier_batches(mixer: Mixer, pseudo_share: float = 0) -> BatchSource:
    """Birds and nocall, clips that only rule some species out, and unlabelled audio if used."""
    dataset, size = mixer.dataset, mixer.train.batch_size
    negatives = mixer.pool(dataset.kind == ClipKind.NEGATIVE)
    negative_share = min(len(negatives) / len(mixer.birds), MOST_NEGATIVE_SHARE)
    field_count = int(size * (pseudo_share or UNLABELLED_SHARE)) if mixer.unlabelled else 0

    def batch(rng: np.random.Generator) -> Batch:
        count = size - field_count
        clips = negatives.draw(min(rng.binomial(count, negative_share), count - 1), rng)
        parts = [mixer.draw(count - len(clips), mixer.birds, rng)]
        if len(clips):
            more = mixer.compose(clips, mixer.birds, rng)
            parts.append(more._replace(unlisted=np.zeros_like(more.unlisted)))
        if field_count:
            partners = mixer.birds if pseudo_share else None
            parts.append(mixer.compose(mixer.unlabelled.draw(field_count, rng), partners, rng))
        return joined(parts)

    return batch


def in_halves(first: BatchSource, second: BatchSource) -> BatchSource:
    """A batch of each, one after the other."""

    def batch(rng: np.random.Generator) -> Batch:
        return first(rng).followed_by(second(rng))

    return batch


def detector_batches(mixer: Mixer, scope: Scope) -> BatchSource:
    """Half normal (any species of the scope), half outliers (other species, and nocall).

    Unlabelled audio, if it is used, is half of the outliers. Targets are 1 for normal.
    """
    dataset, size = mixer.dataset, mixer.train.batch_size
    in_scope = np.isin(dataset.training_labels, scope).sum(axis=1) > 0
    normals = mixer.pool(in_scope)
    outliers = mixer.pool(~in_scope & dataset.is_bird)
    normal_count = size // 2 if normals else 0
    field_count = (size - normal_count) // 2 if mixer.unlabelled else 0

    def batch(rng: np.random.Generator) -> Batch:
        parts = [mixer.draw(size - normal_count - field_count, outliers, rng)]
        if normal_count:
            parts.append(mixer.compose(normals.draw(normal_count, rng), mixer.birds, rng))
        if field_count:
            # The prior then speaks of the field audio alone.
            parts = [part._replace(unlisted=np.zeros_like(part.unlisted)) for part in parts]
            parts.append(mixer.compose(mixer.unlabelled.draw(field_count, rng), None, rng))
        # As in the pools, a species that may be there counts.
        return joined(
            [part._replace(targets=1.0 * is_normal(part.targets != 0, [scope])) for part in parts]
        )

    return batch


def scoped_batches(mixer: Mixer, scopes: Sequence[Scope]) -> BatchSource:
    """A classifier's batches, with a target for each scope. It is unknown where a species' is."""
    batches, species = classifier_batches(mixer), range(len(mixer.dataset.species))
    members = upload(
        np.float32(1) * np.array([np.isin(species, each) for each in scopes]), mixer.device
    ).T

    def batch(rng: np.random.Generator) -> Batch:
        plain = batches(rng)
        present = (plain.targets.nan_to_num() @ members).clamp(max=1)
        unknown = (plain.targets.isnan().float() @ members > 0) & (present < 1)
        return plain._replace(targets=present.masked_fill(unknown, torch.nan))

    return batch


def single_bird_batches(mixer: Mixer) -> BatchSource:
    """One recording in each window, and no nocall, for a softmax over species."""

    def batch(rng: np.random.Generator) -> Batch:
        clips = mixer.birds.draw(mixer.train.batch_size, rng)
        return joined([mixer.compose(clips, None, rng)])

    return batch
