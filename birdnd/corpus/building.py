"""From listed recordings to a `Dataset`."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from birdnd.audio.activity import SLOT_FRAMES
from birdnd.corpus.cache import Entry, FrameCache
from birdnd.corpus.cutting import Piece, cut, sample_windows
from birdnd.corpus.dataset import ClipAudio, ClipKind, CorpusIdentity, Dataset, Split, strata
from birdnd.corpus.duplicates import Copies
from birdnd.corpus.label_noise import spoil_labels
from birdnd.corpus.sources import Sources
from birdnd.corpus.splits import ALWAYS_TRAIN, assign_folds, assign_groups, link_units
from birdnd.encoders.protocol import Encoder
from birdnd.errors import InputError
from birdnd.formats.annotations import past_the_end
from birdnd.settings import Settings
from birdnd.storage import digest

# About 28 hours. No training would use more of them.
MOST_UNLABELLED_WINDOWS = 20_000


def build_dataset(settings: Settings, sources: Sources) -> tuple[Dataset, dict[Path, str]]:
    """Fill the cache and split. Also returns what is wrong with each file that is not whole."""
    cache = FrameCache(settings.cache, settings.encoder, settings.data.channel)
    data, split, grid = settings.data, settings.split, settings.encoder.grid
    lists = (sources.listing.clips, sources.noise, sources.unlabelled)
    entries, failures = cache.fill(
        [clip.path for listed in lists for clip in listed],
        whole={clip.path for clip in sources.listing.clips if clip.is_excerpt},
    )
    problems = {path: f"left out: {reason}" for path, reason in failures.items()}
    problems |= {path: f"used in part: {e.damage}" for path, e in entries.items() if e.damage}
    frequency = Counter(
        each.label for clip in sources.listing.clips for each in clip.selections or ()
    )
    # Sorted, so that the order of a table's rows changes nothing.
    labelled, noise, unlabelled = (
        [
            piece
            for clip in sorted(listed, key=lambda clip: clip.name)
            if clip.path in entries
            for piece in cut(clip, entries[clip.path], grid, settings.data.complete, frequency)
        ]
        for listed in lists
    )
    for clip in sources.listing.clips:
        if (
            clip.selections
            and clip.path in entries
            and (late := past_the_end(clip.selections, entries[clip.path].duration_s))
        ):
            problems[clip.path] = f"used in part: {late}"
    # A field folder may hold copies of the corpus, and held-out clips must not come in that way.
    copies = Copies([piece.clip for piece in labelled + noise + unlabelled], entries, cache)
    known = {of(piece.clip) for piece in labelled + noise for of in (copies.own, copies.origin)}
    unlabelled = [piece for piece in unlabelled if copies.own(piece.clip) not in known]
    unlabelled = sample_windows(unlabelled, grid, MOST_UNLABELLED_WINDOWS, settings.split.seed)
    pieces = labelled + noise + unlabelled
    splittable = len(labelled) + len(noise)
    clips = [piece.clip for piece in pieces]
    species = tuple(sorted({name for clip in clips for name in clip.species}))
    if not species:
        example = next((f" ({path} was {why})" for path, why in problems.items()), "")
        raise InputError(
            f"No readable recording in {settings.data.root} has a species{example}. "
            "Check its labels and audio."
        )

    # To rule out every species is to be nocall.
    clips = [
        replace(clip, absent=()) if clip.absent and set(clip.absent) >= set(species) else clip
        for clip in clips
    ]
    number = {name: index for index, name in enumerate(species)}
    labels = np.full((len(clips), max(len(clip.species) for clip in clips)), -1, np.intp)
    for row, clip in zip(labels, clips, strict=True):
        row[: len(clip.species)] = [number[name] for name in clip.species]
    primary = labels[:, 0]
    kind = np.where(primary >= 0, ClipKind.BIRD, ClipKind.NOCALL)
    kind[[bool(clip.absent) for clip in clips]] = ClipKind.NEGATIVE
    kind[len(labelled) :] = ClipKind.NOISE
    kind[splittable:] = ClipKind.UNLABELLED

    # Copies of one recording under several names must not straddle the split either.
    sound = link_units([copies.own(clip) for clip in clips])
    origins = [copies.origin(clip) for clip in clips[:splittable]]
    recording = link_units(list(map(str, sound)), origins + [""] * len(unlabelled))
    units = link_units(list(map(str, recording)), [clip.unit for clip in clips])
    # Each kind is split by itself, so that adding noise does not move the birds.
    kind_of_unit = np.zeros_like(kind)
    np.maximum.at(kind_of_unit, units, kind)
    fold = np.full_like(primary, ALWAYS_TRAIN)
    for each in set(kind_of_unit) - {ClipKind.UNLABELLED}:
        part = kind_of_unit[units] == each
        fold[part] = assign_folds(strata(kind, primary)[part], units[part], split.folds, split.seed)
    recordings = np.bincount(primary[primary >= 0], minlength=len(species))
    group_of = assign_groups(recordings, split.groups, split.seed)

    def names(contents: Sequence[object]) -> tuple[str, str]:
        identity = [
            [(clip.name, clip.window, clip.species, clip.absent) for clip in clips[:splittable]],
            [clip.selections for clip in sources.listing.clips if clip.selections],
            contents[:splittable],
            fold[:splittable].tolist(),
            data.label_noise and [data.label_noise, data.label_noise_kind],
            split.model_dump(),
            settings.encoder.identity(),
        ]
        return digest(identity), digest(contents[splittable:])

    # From the files' bytes, since their frames differ in the last bit from processor to processor.
    own = [entries[clip.path] for clip in clips]
    present = names([(each.content, each.frame_count, data.channel) for each in own])
    former = names([each.frames_digest for each in own])
    dataset = Dataset(
        identity=CorpusIdentity(
            name=present[0],
            unlabelled_name=present[1] if unlabelled else None,
            format_1_names=dict(zip(present, former, strict=True)),
            sounds=copies.sounds(clips[:splittable]),
        ),
        species=species,
        names={label: name for label, name in sources.listing.names.items() if label in number},
        group_of=group_of,
        clips=clips,
        kind=kind,
        labels=labels,
        training_labels=spoil_labels(
            labels, len(species), data.label_noise, data.label_noise_kind, split.seed
        ),
        split=Split(
            split,
            sound,
            recording,
            fold,
            None if split.fold == "all" else split.fold,
            np.zeros(len(species), bool),
        ),
        audio=_audio(cache, entries, pieces),
    )
    return dataset, problems


def as_heard_by(encoder: Encoder, dataset: Dataset, settings: Settings) -> Dataset:
    """The same clips and split, in the frames of another encoder."""
    cache, clips = FrameCache(settings.cache, encoder, settings.data.channel), dataset.clips
    entries, failures = cache.fill(
        [clip.path for clip in clips], whole={clip.path for clip in clips if clip.is_excerpt}
    )
    for path, reason in failures.items():
        raise InputError(f"{path} cannot be read a second time: {reason}. Run this again.")
    ratio, pieces = dataset.grid.frame_s / encoder.grid.frame_s, []
    for number, clip in enumerate(clips):
        entry, activity = entries[clip.path], dataset.audio.activity[number]
        first = min(round(dataset.start_s(number) / encoder.grid.frame_s), entry.frame_count - 1)
        count = min(math.ceil(dataset.audio.frame_count[number] * ratio), entry.frame_count - first)
        slots = (np.arange(math.ceil(count / SLOT_FRAMES)) + 0.5) / ratio
        own = activity.take(slots.astype(np.intp), mode="clip")
        pieces.append(Piece(clip, entry.first_frame + first, count, own))
    return replace(dataset, audio=_audio(cache, entries, pieces), classifier_audio=dataset.audio)


def _audio(cache: FrameCache, entries: Mapping[Path, Entry], pieces: Sequence[Piece]) -> ClipAudio:
    owners = [entries[piece.clip.path] for piece in pieces]
    return ClipAudio(
        encoder=cache.encoder,
        frames=cache.frames(),
        first_frame=np.array([piece.first_frame for piece in pieces]),
        frame_count=np.array([piece.frame_count for piece in pieces]),
        activity=[piece.activity for piece in pieces],
        content=[
            f"{entry.content} {piece.first_frame - entry.first_frame} {piece.frame_count}"
            for piece, entry in zip(pieces, owners, strict=True)
        ],
    )
