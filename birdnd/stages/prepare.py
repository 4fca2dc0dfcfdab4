"""`prepare`: check the corpus, fill the mel cache, and record the split and groups."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from birdnd.arrays import Flags, Integers
from birdnd.config import Job
from birdnd.corpus.clips import Listing
from birdnd.corpus.dataset import (
    NEGATIVE_CLIP,
    NOCALL_CLIP,
    NOISE_CLIP,
    UNLABELLED_CLIP,
    Dataset,
    build_dataset,
)
from birdnd.corpus.sources import list_sources
from birdnd.errors import InputError, some_of
from birdnd.experiment.record import RECORD_NAME, check_fits, recorded_aliases, write_record
from birdnd.experiment.staleness import corpus_stamp
from birdnd.formats.kaggle import spell
from birdnd.formats.tables import write_table
from birdnd.ownership import publishing, require_own
from birdnd.settings import GROUP_NAMES, NOCALL, Settings
from birdnd.storage import digest
from birdnd.terminal import say, show_table, warn, warn_of_files

MOST_SPECIES_SHOWN = 40
RECORDED = ("split.csv", "species.csv", RECORD_NAME)
NO_VERDICT = (NEGATIVE_CLIP, UNLABELLED_CLIP)


@dataclass(frozen=True)
class Prepared:
    dataset: Dataset
    listing: str
    corpus_stamp: str
    every_file_whole: bool


def main(jobs: Sequence[Job]) -> bool:
    require_one_split(jobs)
    whole = True
    for job in jobs:
        settings = job.settings()
        prepared = prepare(settings)
        record(settings, prepared)
        species = species_table(prepared.dataset)
        if len(species) <= MOST_SPECIES_SHOWN:
            show_table("Species", list(species.columns), species.itertuples(index=False))
        say(f"Species and groups are in {settings.out / 'species.csv'}")
        whole &= prepared.every_file_whole
    return whole


def require_one_split(jobs: Sequence[Job]) -> None:
    for key in jobs[0].swept:
        if key == "data.root" or key.startswith("split."):
            raise InputError(
                f"An experiment has one corpus and one split, so {key} cannot be swept here. "
                "Use `run -m`, which gives each job an experiment of its own."
            )


def prepare_each(each: Sequence[Settings], before_decoding: Callable[[], None]) -> list[Prepared]:
    """The corpus of each job of a sweep, loaded once where jobs share it."""
    keys = [(job.data, job.split, job.mel, job.cache) for job in each]
    once = cache(before_decoding)
    loaded = {key: prepare(job, once) for key, job in dict(zip(keys, each, strict=True)).items()}
    for key, job in zip(keys, each, strict=True):
        check_fits(job, loaded[key].listing)
    return [loaded[key] for key in keys]


def prepare(settings: Settings, before_decoding: Callable[[], None] = lambda: None) -> Prepared:
    """Load the corpus and say what is wrong with it, before any training."""
    require_own(settings.out, RECORDED)
    stamp, sources = corpus_stamp(settings), list_sources(settings)
    listing, name = sources.listing, listing_name(sources.listing)
    check_fits(settings, name)
    before_decoding()
    settings.out.mkdir(parents=True, exist_ok=True)
    for note in listing.notes:
        warn(note)
    if share := settings.data.label_noise:
        warn(
            f"data.label_noise will {settings.data.label_noise_kind} {share:.0%} of the training "
            "labels on purpose. Set it to 0 for a model that is to be used."
        )
    if listing.missing:
        warn(
            f"Listed in a table but not found, and left out: {len(listing.missing)} "
            f"({some_of(listing.missing)}). Add the files, or remove their rows."
        )
    dataset, problems = build_dataset(settings, sources)
    warn_of_files("Replace or remove these recordings, which cannot be read whole", problems)
    _describe(dataset, settings)
    dataset = _as_known_to_runs(dataset, settings.out)
    return Prepared(dataset, name, stamp, not problems and not listing.missing)


def listing_name(listing: Listing) -> str:
    labelled = (clip for clip in listing.clips if clip.species or clip.selections)
    return digest(sorted((clip.name, clip.species, clip.selections or ()) for clip in labelled))


def _as_known_to_runs(dataset: Dataset, out: Path) -> Dataset:
    """Under the names of format 1, if the experiment has runs from then on these recordings."""
    configs = b"".join(path.read_bytes() for path in out.glob("runs/*/config.json"))
    known = {new: old for new, old in dataset.format_1_names.items() if old.encode() in configs}
    known |= recorded_aliases(out)
    unlabelled = dataset.unlabelled_name
    return replace(
        dataset,
        name=known.get(dataset.name, dataset.name),
        unlabelled_name=unlabelled and known.get(unlabelled, unlabelled),
        format_1_names=known,
    )


def record(settings: Settings, prepared: Prepared) -> None:
    dataset = prepared.dataset
    split = {
        "file": [clip.name for clip in dataset.clips],
        "start_s": [dataset.start_s(clip) for clip in range(len(dataset.clips))],
        "birds": [
            " ".join(map(spell, clip.species)) or ("" if primary in NO_VERDICT else NOCALL)
            for clip, primary in zip(dataset.clips, dataset.primary, strict=True)
        ],
        "fold": dataset.fold,
    }
    if settings.data.label_noise:
        split["taught"] = [
            " ".join(spell(dataset.species[each]) for each in row if each >= 0)
            for row in dataset.taught
        ]
    with publishing(settings.out) as staging:
        write_table(staging / "split.csv", pd.DataFrame(split), text=["file"])
        write_table(staging / "species.csv", species_table(dataset), text=["species"])
        write_record(staging, settings, prepared.listing, dataset.names, dataset.format_1_names)


def species_table(dataset: Dataset) -> pd.DataFrame:
    def count(clips: Flags) -> Integers:
        labels = dataset.labels[clips]
        return np.bincount(labels[labels >= 0], minlength=len(dataset.species))

    return pd.DataFrame(
        {
            "species": dataset.species,
            "group": [GROUP_NAMES[group] for group in dataset.group_of],
            "training": count(~dataset.held_out),
            "validation": count(dataset.validated),
        }
    )


def _describe(dataset: Dataset, settings: Settings) -> None:
    birds = dataset.primary >= 0
    hours = dataset.frame_count[birds].sum() * dataset.mel.frame_s / 3600
    say(
        f"{len(dataset.species)} species in {birds.sum()} clips ({hours:.2f} hours, "
        f"{(birds & dataset.validated).sum()} validated); "
        f"{(dataset.primary == NOCALL_CLIP).sum()} nocall, "
        f"{(dataset.primary == NOISE_CLIP).sum()} noise and "
        f"{(dataset.primary == UNLABELLED_CLIP).sum()} unlabelled clips"
    )
    say(f"The species are {some_of(dataset.species, MOST_SPECIES_SHOWN)}")
    table = species_table(dataset)
    if unchecked := list(table.species[table.validation == 0]):
        unit = (
            "recordings" if settings.split.by == "recording" else f"values of {settings.split.by}"
        )
        warn(f"Too few {unit} to validate {len(unchecked)} species: {some_of(unchecked)}.")
    nocall = dataset.primary == NOCALL_CLIP
    if nocall.any() and not (nocall & dataset.validated).any():
        warn(
            "Too few nocall recordings to hold one out, so thresholds are tuned without. Add more."
        )
    if settings.split.strangers and settings.split.strangers * len(dataset.species) < 1:
        warn("split.strangers is less than one species, so none is hidden.")
    if empty := sorted(set(GROUP_NAMES[: settings.split.groups]) - set(table.group)):
        warn(f"Too few species to fill group {', '.join(empty)}, which gets no detector.")
