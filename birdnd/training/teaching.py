"""Learning from a teacher: windows that it has heard, mixed and noised as all others are."""

import math
from dataclasses import replace

import numpy as np
import torch

from birdnd.arrays import Floats, Integers
from birdnd.corpus.building import as_heard_by
from birdnd.corpus.dataset import ClipKind, Dataset
from birdnd.corpus.teacher import TeacherWindows
from birdnd.decision.rule import probability
from birdnd.devices import upload
from birdnd.encoders.protocol import BackboneSettings
from birdnd.encoders.waveform.frozen import WaveformEncoder
from birdnd.errors import counted
from birdnd.models.frozen_heads import BACKBONE_EVEN
from birdnd.settings import Settings
from birdnd.terminal import progress_bar, say
from birdnd.training.batches import Batch, BatchSource, joined
from birdnd.training.embedding import embeddings_for
from birdnd.training.frames import FrameStore
from birdnd.training.mixer import Mixer, SamplingHints, union
from birdnd.training.out_of_fold import places_to_score
from birdnd.training.sampling import slot_weights

# Windows that follow the teacher, on top of the batch.
TEACHER_SHARE = 0.5
# Of those, where there is field audio. It is what the corpus cannot show.
FIELD_SHARE = 0.6
# The chance that one of them has another mixed in.
MIXED_SHARE = 0.3
# Targets are this much steeper than the teacher's logits.
STEEPNESS = 1.5


def ask_published(
    name: str, dataset: Dataset, settings: Settings, device: torch.device
) -> TeacherWindows:
    """Its embeddings of the most active windows, and its scores for the species that it knows."""
    backbone = BackboneSettings(name=name, pretrained=True, file=None)
    encoder = WaveformEncoder.of(backbone)
    assert encoder
    heard = as_heard_by(encoder, dataset, settings)
    embeddings = embeddings_for(backbone, encoder, dataset, settings, device)
    clips, starts = places_to_score(heard, dataset.kind != ClipKind.NOISE)
    wanted = FrameStore(heard, device, embeddings).wanted(clips, starts)
    known = list(embeddings.backbone.known)
    say(f"The teacher knows {len(known)} of your {counted(len(dataset.species), 'species')}.")
    with progress_bar("Asking the teacher", len(lacking := embeddings.lacking(wanted))) as advance:
        embeddings.make(lacking, advance)
    features = embeddings.features(wanted)[:, 0].numpy()
    vectors, logits = np.split(features, [embeddings.width], axis=1)
    scores = np.full((len(clips), len(dataset.species)), np.nan, np.float16)
    scores[:, known] = probability(STEEPNESS * (logits.astype(np.float32) - BACKBONE_EVEN))
    starts = (starts * encoder.grid.frame_s / dataset.grid.frame_s).astype(np.intp)
    centred = vectors - vectors.mean(axis=0, dtype=np.float32).astype(np.float16)
    return TeacherWindows(clips, starts, centred, scores, embeddings.backbone.digest)


def favouring_heard(
    hints: SamplingHints, teacher: TeacherWindows, dataset: Dataset
) -> SamplingHints:
    """In a long recording, prefer the windows in which the teacher hears its bird."""
    if teacher.scores is None:
        return hints
    favoured = dict(hints.slot_weights)
    for clip, first, count in zip(
        *np.unique(teacher.clip, return_index=True, return_counts=True), strict=True
    ):
        rows, label = slice(first, first + count), dataset.training_labels[clip, 0]
        scores = teacher.scores[rows, label].astype(np.float32)
        if label >= 0 and count > 2 and scores.max() > 0.5:
            starts = teacher.start[rows].tolist()
            favoured[int(clip)] = slot_weights(dataset, clip, starts, scores / scores.max())
    return replace(hints, slot_weights=favoured)


def with_teacher(batches: BatchSource, mixer: Mixer, teacher: TeacherWindows) -> BatchSource:
    dataset, count = mixer.dataset, math.ceil(mixer.train.batch_size * TEACHER_SHARE)
    usable = np.flatnonzero(~dataset.held_out[teacher.clip])
    if not len(usable):
        return batches
    is_field = ~dataset.is_bird[teacher.clip[usable]]
    in_own_sort = np.where(is_field, is_field.sum(), (~is_field).sum())
    cumulative = np.cumsum(np.where(is_field, FIELD_SHARE, 1 - FIELD_SHARE) / in_own_sort)

    def batch(rng: np.random.Generator) -> Batch:
        plain, mixed = batches(rng), rng.binomial(count, MIXED_SHARE * bool(mixer.augment.mix))
        rows = usable[cumulative.searchsorted(rng.random(count + mixed) * cumulative[-1])]
        more = mixer.at_places(teacher.clip[rows], teacher.start[rows], mixed, rng)
        targets, vectors = _targets(mixer, teacher, rows), teacher.vectors[rows].astype(np.float32)
        targets[:mixed] = union(targets[:mixed], targets[count:])
        vectors[:mixed] += vectors[count:]
        taught = joined([more._replace(targets=targets[:count], unlisted=np.zeros(count, bool))])
        return plain.followed_by(taught)._replace(embeddings=upload(vectors[:count], mixer.device))

    return batch


def _targets(mixer: Mixer, teacher: TeacherWindows, rows: Integers) -> Floats:
    """The teacher adds birds that nobody listed, and never overrules a label."""
    dataset, clips = mixer.dataset, teacher.clip[rows]
    if teacher.scores is None:
        return np.full((len(rows), len(dataset.species)), np.nan, np.float32)
    scores, labels = teacher.scores[rows].astype(np.float32), mixer.targets(clips)
    labels[dataset.kind[clips] == ClipKind.UNLABELLED] = np.nan
    # A soundscape's labels name every bird in it.
    is_ruled_out = (labels == 0) & (dataset.is_soundscape[clips] | ~dataset.is_bird[clips])[:, None]
    # Where it does not hear a listed bird, the window may lack it, or the teacher may be wrong.
    listed = np.where(scores > 0.5, 1, np.nan)
    taught = np.where(dataset.truth(clips, for_training=True), listed, scores)
    return np.where(np.isnan(scores) | is_ruled_out, labels, taught).astype(np.float32)
