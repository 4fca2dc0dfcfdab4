"""A corpus made ready for training: decoded, labelled by number, split and grouped."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from birdnd.arrays import Flags, Integers
from birdnd.audio.fingerprint import Sounds
from birdnd.audio.mel import LogMel
from birdnd.corpus.cache import MelCache
from birdnd.corpus.clips import Clip
from birdnd.corpus.cutting import cut, sample_windows
from birdnd.corpus.duplicates import Copies
from birdnd.corpus.label_noise import spoil_labels
from birdnd.corpus.sources import Sources
from birdnd.corpus.splits import ALWAYS_TRAIN, assign_folds, assign_groups, link_units
from birdnd.errors import InputError
from birdnd.formats.annotations import past_the_end
from birdnd.settings import MelSettings, Settings, SpeciesName
from birdnd.storage import digest

# Values of `Dataset.primary` for clips without a species.
NOCALL_CLIP, NOISE_CLIP, NEGATIVE_CLIP, UNLABELLED_CLIP = -1, -2, -3, -4
# About 28 hours. No training would hear more of them.
MOST_UNLABELLED_WINDOWS = 20_000


@dataclass(frozen=True)
class Dataset:
    """Arrays run over clips, except `group_of` and `hidden`, which run over species.

    `name` changes with anything that makes runs incomparable, which unlabelled clips do not:
    `unlabelled_name` is for those. `format_1_names` has what both were called in that format.
    `sound` is equal for clips of one file or of its copies, and `recording` also for excerpts of
    those. `learned_from` describes them all. Training sees the labels in `taught`, which
    `data.label_noise` may have spoiled.

    Without a `validation_fold` nothing is held out, and each fold is validated in its turn.
    """

    name: str
    unlabelled_name: str | None
    format_1_names: dict[str, str]
    mel: MelSettings
    species: tuple[str, ...]
    names: dict[str, SpeciesName]
    group_of: Integers
    groups: int
    clips: list[Clip]
    primary: Integers
    labels: Integers
    taught: Integers
    sound: Integers
    recording: Integers
    learned_from: Sounds
    fold: Integers
    validation_fold: int | None
    hidden: Flags
    strangers: float
    seed: int
    first_frame: Integers
    frame_count: Integers
    activity: list[NDArray[np.float16]]
    frames: LogMel

    @cached_property
    def held_out(self) -> Flags:
        """The clips of the validation fold, and all those with a `hidden` species."""
        return (self.fold == self.validation_fold) | np.isin(
            self.labels, np.flatnonzero(self.hidden)
        ).any(axis=1)

    @property
    def validated(self) -> Flags:
        return self.fold != ALWAYS_TRAIN if self.validation_fold is None else self.held_out

    def fold_turns(self) -> list["Dataset"]:
        """This dataset with each fold held out that has a bird, or else with the first."""
        folds = np.unique(self.fold[(self.primary >= 0) & (self.fold >= 0)]).tolist() or [0]
        order = np.random.default_rng(self.seed).permutation(len(self.species))
        count = int(self.strangers * len(order))
        turns = []
        for fold in folds:
            turn = replace(self, validation_fold=fold)
            hiding = replace(turn, hidden=np.roll(order, -fold * count).argsort() < count)
            has_birds_left = (self.primary[~hiding.held_out] >= 0).any()
            turns.append(hiding if has_birds_left else turn)
        return turns

    def start_s(self, clip: int, frame: int = 0) -> float:
        """Where in its recording a frame of a clip lies."""
        return (self.clips[clip].window or 0) * self.mel.window_s + frame * self.mel.frame_s

    def truth(self, clips: Integers, taught: bool = False) -> Flags:
        """[clip, species]. `labels` pads each clip's species with -1, which lands in a spare."""
        truth = np.zeros((len(clips), len(self.species) + 1), bool)
        np.put_along_axis(truth, (self.taught if taught else self.labels)[clips], True, axis=1)
        return truth[:, :-1]


def build_dataset(settings: Settings, sources: Sources) -> tuple[Dataset, dict[Path, str]]:
    """Fill the cache and split. Also returns what is wrong with each file that is not whole."""
    cache = MelCache(settings.cache, settings.mel, settings.data.channel)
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
            for piece in cut(
                clip, entries[clip.path], settings.mel, settings.data.complete, frequency
            )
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
    unlabelled = sample_windows(
        unlabelled, settings.mel, MOST_UNLABELLED_WINDOWS, settings.split.seed
    )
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
    labels = np.full((len(clips), max(len(clip.species) for clip in clips)), NOCALL_CLIP, np.intp)
    for row, clip in zip(labels, clips, strict=True):
        row[: len(clip.species)] = [number[name] for name in clip.species]
    primary = labels[:, 0].copy()
    primary[[bool(clip.absent) for clip in clips]] = NEGATIVE_CLIP
    primary[len(labelled) :] = NOISE_CLIP
    primary[splittable:] = UNLABELLED_CLIP

    # Copies of one recording under several names must not straddle the split either.
    sound = link_units([copies.own(clip) for clip in clips])
    origins = [copies.origin(clip) for clip in clips[:splittable]]
    recording = link_units(list(map(str, sound)), origins + [""] * len(unlabelled))
    data, split = settings.data, settings.split
    units = link_units(list(map(str, recording)), [clip.unit for clip in clips])
    # Each kind is split by itself, so that adding noise does not move the birds.
    kind = pd.Series(primary.clip(max=0)).groupby(units).transform("max").to_numpy()
    fold = np.full_like(primary, ALWAYS_TRAIN)
    for part in (kind == each for each in set(kind) - {UNLABELLED_CLIP}):
        fold[part] = assign_folds(
            primary[part] - NEGATIVE_CLIP, units[part], split.folds, split.seed
        )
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
            settings.mel.model_dump(),
        ]
        return digest(identity), digest(contents[splittable:])

    # From the files' bytes, since their frames differ in the last bit from processor to processor.
    own = [entries[clip.path] for clip in clips]
    present = names([(each.content, each.frame_count, data.channel) for each in own])
    former = names([each.frames_digest for each in own])
    dataset = Dataset(
        name=present[0],
        unlabelled_name=present[1] if unlabelled else None,
        format_1_names=dict(zip(present, former, strict=True)),
        mel=settings.mel,
        species=species,
        names={label: name for label, name in sources.listing.names.items() if label in number},
        group_of=group_of,
        groups=split.groups,
        clips=clips,
        primary=primary,
        labels=labels,
        taught=spoil_labels(
            labels, len(species), data.label_noise, data.label_noise_kind, split.seed
        ),
        sound=sound,
        recording=recording,
        learned_from=copies.sounds(clips[:splittable]),
        fold=fold,
        validation_fold=None if split.fold == "all" else split.fold,
        hidden=np.zeros(len(species), bool),
        strangers=split.strangers,
        seed=split.seed,
        first_frame=np.array([piece.first_frame for piece in pieces]),
        frame_count=np.array([piece.frame_count for piece in pieces]),
        activity=[piece.activity for piece in pieces],
        frames=cache.frames(),
    )
    return dataset, problems
