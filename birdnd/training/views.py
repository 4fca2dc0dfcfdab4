"""Training on a frozen backbone: each clip is mixed and noised a few times, and heard once so.

Such a *view* is stored with the clips that went into it. Every network of every fold then draws
from the same views, less those that hold a clip which it must not hear.
"""

import copy
import math
from collections.abc import Sequence
from functools import cache, partial

import numpy as np
from torch import Tensor

from birdnd.arrays import Floats, Integers
from birdnd.audio.activity import SLOT_FRAMES
from birdnd.corpus.dataset import NO_CLIP, ClipKind
from birdnd.decision.rule import probability
from birdnd.devices import upload
from birdnd.settings import Recipe
from birdnd.storage import digest
from birdnd.training.augmentation import Augmentation
from birdnd.training.embedding import Wanted
from birdnd.training.frames import FrameStore
from birdnd.training.mixer import Mixer, Mixture, SamplingHints
from birdnd.training.out_of_fold import places_to_score
from birdnd.training.sampling import ClipSampler, slot_weights
from birdnd.training.schedule import WINDOWS_THAT_COUNT

# Views of birds, per square root of the corpus's size in windows.
VIEWS_PER_ROOT = 250
LEAST_VIEWS, MOST_VIEWS = 2, 200
# Of the birds' views.
NOISE_SHARE, NOCALL_SHARE, UNLABELLED_SHARE = 0.08, 0.25, 0.25


class ViewPlan:
    """The views of a corpus. They depend neither on the folds, nor on any reviewed windows."""

    def __init__(
        self, store: FrameStore, recipe: Recipe, extra: Sequence[Augmentation], seed: int
    ) -> None:
        self.store, self.recipe, self.extra = store, recipe, extra
        self.dataset = dataset = store.dataset.holding_out(None)
        is_reviewed = np.array([clip.is_excerpt for clip in dataset.clips])
        self.is_lasting = ~is_reviewed & (dataset.kind != ClipKind.UNLABELLED)
        self.lasting = np.flatnonzero(self.is_lasting)
        self._name = digest(
            [
                [dataset.audio.content[clip] for clip in self.lasting],
                dataset.kind[self.lasting].tolist(),
                [
                    [each for each in row if each >= 0]
                    for row in dataset.training_labels[self.lasting].tolist()
                ],
                recipe.augment.model_dump(mode="json"),
                [recipe.train.crop, recipe.train.balance, seed],
            ]
        )

    def to_choose_by(self) -> tuple[Integers, Integers]:
        """The windows of long recordings, where the backbone can tell which hold their bird."""
        dataset, embeddings = self.dataset, self.store.embeddings
        assert embeddings
        is_known = np.isin(dataset.training_labels[:, 0], list(embeddings.backbone.known))
        is_long = dataset.audio.frame_count >= 2 * dataset.grid.window_frames
        return places_to_score(dataset, is_known & is_long)

    def wanted(self, uses_unlabelled: bool) -> tuple[Integers, Wanted]:
        """Each view's clip, in order, with those of noise alone last."""
        counts, mixer = self._counts(uses_unlabelled), cache(self._mixer)
        clips = np.append(np.arange(len(self.dataset.clips)), NO_CLIP)
        contents = [*self.dataset.audio.content, "noise"]
        labels = [*self.dataset.training_labels[:, 0].tolist(), -1]

        def make(clip: int, number: int, rng: np.random.Generator) -> tuple[Tensor, list[int]]:
            return self._view(mixer(), clip, number, rng)

        return clips.repeat(counts), [
            (f"{self._name} {content} {label} {number}", partial(make, clip, number))
            for clip, content, label, count in zip(
                clips.tolist(), contents, labels, counts, strict=True
            )
            for number in range(count)
        ]

    def _counts(self, uses_unlabelled: bool) -> Integers:
        dataset = self.dataset
        windows = np.maximum(dataset.audio.frame_count / dataset.grid.window_frames, 1)
        sizes, primary = windows.clip(max=WINDOWS_THAT_COUNT), dataset.training_labels[:, 0]
        birds = dataset.is_bird & self.is_lasting
        total = VIEWS_PER_ROOT * math.sqrt(sizes[birds].sum())
        clips_of = np.bincount(primary[birds], minlength=len(dataset.species)).clip(min=1)
        weights = sizes * clips_of[primary].astype(float) ** -self.recipe.train.balance
        counts = total * weights / max(weights[birds].sum(), 1e-9)
        for kind, share in (ClipKind.NOCALL, NOCALL_SHARE), (ClipKind.UNLABELLED, UNLABELLED_SHARE):
            own = dataset.kind == kind
            counts[own] = share * total * windows[own] / max(windows[own].sum(), 1)
        # There may be many, and they should be learned within seconds.
        counts[~self.is_lasting & (dataset.kind != ClipKind.UNLABELLED)] = 2 * LEAST_VIEWS
        counts = counts.clip(LEAST_VIEWS, MOST_VIEWS)
        counts[dataset.kind == ClipKind.NOISE] = 0
        counts[dataset.kind == ClipKind.UNLABELLED] *= uses_unlabelled
        return np.append(counts, max(NOISE_SHARE * total, LEAST_VIEWS)).round().astype(np.intp)

    def _mixer(self) -> Mixer:
        dataset, store = self.dataset, copy.copy(self.store)
        store.dataset = dataset
        assert store.embeddings
        clips, starts = self.to_choose_by()
        known, favoured = list(store.embeddings.backbone.known), {}
        for clip in np.unique(clips).tolist():
            own = starts[clips == clip]
            column = known.index(dataset.training_labels[clip, 0]) - len(known)
            logits = store.inputs(np.full_like(own, clip), own)[..., column].amax(dim=1)
            scores = probability(logits.cpu().numpy())
            favoured[clip] = slot_weights(dataset, clip, own.tolist(), scores / scores.max())
        mixer = Mixer(store, self.recipe, SamplingHints(slot_weights=favoured), self.extra)
        mixer.birds = mixer.pool(dataset.is_bird & self.is_lasting)
        mixer.backgrounds = mixer.pool(
            np.isin(np.arange(len(dataset.clips)), mixer.backgrounds.clips) & self.is_lasting
        )
        return mixer

    def _view(
        self, mixer: Mixer, clip: int, number: int, rng: np.random.Generator
    ) -> tuple[Tensor, list[int]]:
        """The first view has no other clip in it, so that every network can use one."""
        clips = np.array([] if clip == NO_CLIP else [clip], np.intp)
        starts = mixer.starts.draw(clips, rng)
        if clip != NO_CLIP and not number:
            signal = mixer.store.signal(clips, starts, np.arange(mixer.frames))
            return signal, [int(starts[0]), NO_CLIP, NO_CLIP]
        if not number:
            mixer = copy.copy(mixer)
            mixer.backgrounds = mixer.pool(np.zeros_like(self.is_lasting))
        is_alone = clip == NO_CLIP or self.dataset.kind[clip] == ClipKind.NOCALL
        partners = None if is_alone else mixer.birds
        mixture = mixer.compose(clips, partners, rng, 0, 1 - len(clips), starts)
        added = np.where(mixture.added[0] >= 0, self.lasting.searchsorted(mixture.added[0]), -1)
        return mixture.signal, [int(starts.sum()), *added.tolist()]


class ViewMixer(Mixer):
    """Its windows are the features of stored views."""

    def __init__(
        self, plan: ViewPlan, hints: SamplingHints | None, uses_unlabelled: bool = False
    ) -> None:
        super().__init__(plan.store, plan.recipe, hints, (), uses_unlabelled)
        assert self.store.embeddings
        self.device = self.store.device
        self.clips, wanted = plan.wanted(bool(self.unlabelled))
        views = self.store.embeddings.of(wanted)
        self.features = upload(np.stack([each.features for each in views]), self.device)
        notes = np.array([each.note for each in views])
        self._added = np.append(plan.lasting, NO_CLIP)[notes[:, 1:]]
        is_barred = np.append(self.dataset.held_out, False)
        self._weights = 1.0 * ~is_barred[self._added].any(axis=1)
        self.is_usable = (self._weights > 0) & ~is_barred[self.clips]
        self.is_plain = (np.diff(self.clips, prepend=NO_CLIP) != 0) & (self.clips != NO_CLIP)
        # The views of noise alone count as those of one more clip.
        self._owners = self.clips % len(is_barred)
        for view in np.flatnonzero(np.isin(self.clips, list(self.hints.slot_weights))):
            slots = self.hints.slot_weights[self.clips[view]]
            middle = (notes[view, 0] + self.frames // 2) // SLOT_FRAMES
            self._weights[view] *= slots[min(middle, len(slots) - 1)]
        self._cumulative = cache(self._cumulative_weights)

    def unmixed(self) -> ViewMixer:
        """One that gives the clips as they were recorded, and noise."""
        other = copy.copy(self)
        other._weights = self._weights * (self.is_plain | (self.clips == NO_CLIP))
        other._cumulative = cache(other._cumulative_weights)
        return other

    def _cumulative_weights(self, partners: ClipSampler | None) -> Floats:
        """Clip i's views run from i to i + 1, so one search serves a batch."""
        allowed = np.append(partners.clips if partners else [], NO_CLIP)
        weights = self._weights * np.isin(self._added[:, 0], allowed)
        totals = np.bincount(self._owners, weights)
        within = weights.cumsum() - (totals.cumsum() - totals)[self._owners]
        return self._owners + (within / totals[self._owners]).round(9)

    def compose(
        self,
        clips: Integers,
        partners: ClipSampler | None,
        rng: np.random.Generator,
        real_count: int = 0,
        noise_count: int = 0,
        starts: Integers | None = None,
    ) -> Mixture:
        unlisted = np.arange(len(clips) + real_count + noise_count) < len(clips)
        clips = np.concatenate([clips, self.nocall.draw(real_count, rng)])
        owners = np.append(clips, np.full(noise_count, len(self.dataset.clips)))
        views = self._cumulative(partners).searchsorted(owners + rng.random(len(owners)), "right")
        targets = self.mixed_targets(clips, self._added[views[: len(clips)], 0], noise_count)
        features = self.features[upload(views, self.device)].float()
        return Mixture(features, targets, unlisted, self._added[views])

    def alone(self, clips: Integers, rng: np.random.Generator) -> Tensor:
        return self.compose(clips, None, rng).signal
