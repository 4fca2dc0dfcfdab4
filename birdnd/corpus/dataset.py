"""A corpus made ready for training: decoded, labelled by number, split and grouped."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from birdnd.arrays import Flags, Integers
from birdnd.audio.files import require_audio
from birdnd.audio.mel import LogMel
from birdnd.corpus.cache import Entry, MelCache
from birdnd.corpus.clips import Clip, Listing
from birdnd.corpus.kaggle import TABLE_NAMES, read_kaggle_corpus, training_table
from birdnd.corpus.splits import assign_folds, assign_groups, link_units
from birdnd.errors import InputError
from birdnd.settings import MAX_SPECIES, MelSettings, Settings
from birdnd.storage import digest

# Values of `Dataset.primary` for clips without a species.
NOCALL_CLIP, NOISE_CLIP = -1, -2


@dataclass(frozen=True)
class Sources:
    """What the settings point at, listed but not yet decoded."""

    listing: Listing
    noise: list[Clip]


@dataclass(frozen=True)
class Dataset:
    """Arrays run over clips, except `group_of`, which runs over species.

    `name` changes with anything that makes runs incomparable. `recording` is equal for clips
    that were cut from the same sound.
    """

    name: str
    mel: MelSettings
    species: tuple[str, ...]
    group_of: Integers
    groups: int
    clips: list[Clip]
    primary: Integers
    labels: Integers
    recording: Integers
    fold: Integers
    validation_fold: int
    seed: int
    first_frame: Integers
    frame_count: Integers
    activity: list[NDArray[np.float16]]
    frames: LogMel

    @property
    def held_out(self) -> Flags:
        return self.fold == self.validation_fold

    def truth(self, clips: Integers) -> Flags:
        """[clip, species]. `labels` pads each clip's species with -1, which lands in a spare."""
        truth = np.zeros((len(clips), len(self.species) + 1), bool)
        np.put_along_axis(truth, self.labels[clips], True, axis=1)
        return truth[:, :-1]


def list_sources(settings: Settings) -> Sources:
    data = settings.data
    table = training_table(data.root)
    if table is None:
        raise InputError(
            f"No corpus in {data.root.absolute()}: it has no {' or '.join(TABLE_NAMES)}. "
            "Set data.root= to your corpus, or try `birdnd demo`."
        )
    listing = read_kaggle_corpus(table, settings.split.by)
    count = len({name for clip in listing.clips for name in clip.species})
    if count > MAX_SPECIES:
        raise InputError(
            f"{data.root} has {count} species, and the limit is {MAX_SPECIES}. "
            "Check that the label column holds species."
        )
    listing.clips += _unlabelled_clips(data.nocall, "data.nocall")
    return Sources(listing, _unlabelled_clips(data.noise, "data.noise"))


def _unlabelled_clips(folder: Path | None, key: str) -> list[Clip]:
    if folder is None:
        return []
    return [
        Clip(path, f"{key}/{path.relative_to(folder).as_posix()}")
        for path in require_audio(folder, key)
    ]


def build_dataset(settings: Settings, sources: Sources) -> tuple[Dataset, dict[Path, str]]:
    """Fill the cache and split. Also returns what is wrong with each file that is not whole."""
    cache = MelCache(settings.cache, settings.mel)
    entries, failures = cache.fill([clip.path for clip in sources.listing.clips + sources.noise])
    problems = {path: f"left out: {reason}" for path, reason in failures.items()}
    problems |= {path: f"used in part: {e.damage}" for path, e in entries.items() if e.damage}
    # Sorted, so that the order of a table's rows changes nothing.
    labelled, noise = (
        sorted((clip for clip in clips if clip.path in entries), key=lambda clip: clip.name)
        for clips in (sources.listing.clips, sources.noise)
    )
    clips = labelled + noise
    species = tuple(sorted({name for clip in clips for name in clip.species}))
    if not species:
        example = next((f" ({path} was {why})" for path, why in problems.items()), "")
        raise InputError(
            f"No readable recording in {settings.data.root} has a species{example}. "
            "Check its labels and audio."
        )

    number = {name: index for index, name in enumerate(species)}
    labels = np.full((len(clips), max(len(clip.species) for clip in clips)), NOCALL_CLIP, np.intp)
    for row, clip in zip(labels, clips, strict=True):
        row[: len(clip.species)] = [number[name] for name in clip.species]
    primary = labels[:, 0].copy()
    primary[len(labelled) :] = NOISE_CLIP

    cached: list[Entry] = [entries[clip.path] for clip in clips]
    # Copies of one recording under several names must not straddle the split either.
    contents = [entry.content for entry in cached]
    split = settings.split
    units = link_units(contents, [clip.unit for clip in clips])
    fold = assign_folds(primary - NOISE_CLIP, units, split.folds, split.seed)
    recordings = np.bincount(primary[primary >= 0], minlength=len(species))
    group_of = assign_groups(recordings, split.groups, split.seed)
    identity = [
        [(clip.name, clip.species) for clip in clips],
        contents,
        fold.tolist(),
        split.model_dump(),
        settings.mel.model_dump(),
    ]
    dataset = Dataset(
        name=digest(identity),
        mel=settings.mel,
        species=species,
        group_of=group_of,
        groups=split.groups,
        clips=clips,
        primary=primary,
        labels=labels,
        recording=link_units(contents),
        fold=fold,
        validation_fold=split.fold,
        seed=split.seed,
        first_frame=np.array([entry.first_frame for entry in cached]),
        frame_count=np.array([entry.frame_count for entry in cached]),
        activity=[entry.activity for entry in cached],
        frames=cache.frames(),
    )
    return dataset, problems
