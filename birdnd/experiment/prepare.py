"""Check the corpus, fill the cache, and record the split and groups."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

import pandas as pd

from birdnd.corpus.building import build_dataset
from birdnd.corpus.clips import Listing
from birdnd.corpus.dataset import ClipKind, CorpusIdentity, Dataset
from birdnd.corpus.sources import Sources, list_sources
from birdnd.encoders.protocol import Encoder, TrainableEncoder
from birdnd.encoders.waveform.frozen import WaveformEncoder
from birdnd.errors import InputError, counted, some_of
from birdnd.experiment.jobs import Done, Jobs
from birdnd.figures import length
from birdnd.formats.kaggle import spell
from birdnd.formats.tables import write_table
from birdnd.hints import command, key
from birdnd.ownership import publishing, require_own
from birdnd.runs.record import RECORD_NAME, check_fits, read_record, write_record
from birdnd.runs.staleness import corpus_stamp, listing_name
from birdnd.settings import Recipe, Settings
from birdnd.terminal import say, show_table, warn, warn_of_files
from birdnd.values import GROUP_NAMES, NOCALL

MOST_SPECIES_SHOWN = 40
RECORDED = ("split.csv", "species.csv", RECORD_NAME)


@dataclass(frozen=True)
class Prepared:
    """A job with its corpus."""

    settings: Settings
    dataset: Dataset
    listing: str
    corpus_stamp: str
    every_file_whole: bool


def prepare(jobs: Jobs) -> Done[pd.DataFrame]:
    require_one_split(jobs)
    corpora, tables = load_corpora(jobs), []
    for prepared in corpora:
        record(prepared)
        tables.append(species := species_table(prepared.dataset))
        if len(species) <= MOST_SPECIES_SHOWN:
            header = ("species", "group", "clips to train on", "clips to test on")
            show_table("Species", header, species.itertuples(index=False))
        say(f"Species and groups are in {prepared.settings.out / 'species.csv'}")
    last = jobs[-1]
    keys = {"out": last.out, **(last.classifier.backbone.as_keys() if last.waveform else {})}
    say(f"Next, train a model:\n  {command('run', *(key(*each) for each in keys.items()))}")
    return Done(tables, all(each.every_file_whole for each in corpora))


def require_one_split(jobs: Jobs) -> None:
    for name in (name for job in jobs for name in job.swept):
        if name == "data.root" or name.startswith("split."):
            raise InputError(
                f"An experiment has one corpus and one split, so {name} cannot be swept here. "
                "Use `run -m`, which gives each job an experiment of its own."
            )


def load_corpora(jobs: Jobs, backbones: Iterable[tuple[Encoder, Recipe]] = ()) -> list[Prepared]:
    """The corpus of each job, loaded once where jobs share it.

    Whatever is quick to check comes before the decoding, and so do the `backbones`.
    """
    keys = [(job.data, job.split, job.encoder, job.cache) for job in jobs]
    sharing = dict(zip(keys, jobs, strict=True))
    stamps = {k: corpus_stamp(job.data.root, job.data.reviewed) for k, job in sharing.items()}
    sources = {k: list_sources(job) for k, job in sharing.items()}
    for k, job in zip(keys, jobs, strict=True):
        require_own(job.out, RECORDED)
        check_fits(job, listing_name(sources[k].listing))
    for k, job in sharing.items():
        _say_what_was_found(sources[k].listing, job)
    # On a training window, which is smaller than a whole one.
    shapes = {(each, own.backbone, own.train.crop_frames(each)) for each, own in backbones}
    for encoder, backbone, frames in shapes:
        if not WaveformEncoder.of(backbone):
            # Imported late, so that `prepare` does not wait for torch.
            from birdnd.training.fine_tuning import starting_body

            starting_body(cast(TrainableEncoder, encoder), backbone, frames)
    loaded = {k: _load(job, sources[k], stamps[k]) for k, job in sharing.items()}
    return [replace(loaded[k], settings=job) for k, job in zip(keys, jobs, strict=True)]


def _say_what_was_found(listing: Listing, settings: Settings) -> None:
    clips = (each for each in listing.clips if not each.name.startswith("data."))
    say(f"Found {counted(len({each.path for each in clips}), 'recording')} in {settings.data.root}")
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


def _load(settings: Settings, sources: Sources, stamp: str) -> Prepared:
    settings.out.mkdir(parents=True, exist_ok=True)
    dataset, problems = build_dataset(settings, sources)
    warn_of_files("Replace or remove these recordings, which cannot be read whole", problems)
    _describe(dataset)
    dataset = replace(dataset, identity=_as_known_to_runs(dataset.identity, settings.out))
    whole = not problems and not sources.listing.missing
    return Prepared(settings, dataset, listing_name(sources.listing), stamp, whole)


def _as_known_to_runs(identity: CorpusIdentity, out: Path) -> CorpusIdentity:
    """Under the names of format 1, if the experiment has runs from then on these recordings."""
    configs = b"".join(path.read_bytes() for path in out.glob("runs/*/config.json"))
    known = {new: old for new, old in identity.format_1_names.items() if old.encode() in configs}
    known |= read_record(out).aliases
    name = known.get(identity.name, identity.name)
    unlabelled = known.get(identity.unlabelled_name or "", identity.unlabelled_name)
    return replace(identity, name=name, unlabelled_name=unlabelled, format_1_names=known)


def record(prepared: Prepared) -> None:
    settings, dataset = prepared.settings, prepared.dataset
    split = {
        "file": [clip.name for clip in dataset.clips],
        "start_s": [dataset.start_s(clip) for clip in range(len(dataset.clips))],
        "birds": [
            " ".join(map(spell, clip.species))
            or NOCALL * (kind in (ClipKind.NOCALL, ClipKind.NOISE))
            for clip, kind in zip(dataset.clips, dataset.kind, strict=True)
        ],
        "fold": dataset.split.fold,
    }
    if settings.data.label_noise:
        split["taught"] = [
            " ".join(spell(dataset.species[each]) for each in row if each >= 0)
            for row in dataset.training_labels
        ]
    with publishing(settings.out) as staging:
        write_table(staging / "split.csv", pd.DataFrame(split), text=["file"])
        write_table(staging / "species.csv", species_table(dataset), text=["species"])
        aliases = dataset.identity.format_1_names
        write_record(staging, settings, prepared.listing, dataset.names, aliases)


def species_table(dataset: Dataset) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "species": dataset.species,
            "group": [GROUP_NAMES[group] for group in dataset.group_of],
            "training": dataset.clip_counts(~dataset.held_out),
            "validation": dataset.clip_counts(dataset.ever_held_out),
        }
    )


def _describe(dataset: Dataset) -> None:
    birds, split, table = dataset.is_bird, dataset.split.settings, species_table(dataset)
    say(
        f"They hold {counted(len(dataset.species), 'species')} in "
        f"{counted(int(birds.sum()), 'clip')}, {length(3600 * dataset.hours(birds))} in all: "
        f"{some_of(dataset.species, MOST_SPECIES_SHOWN)}"
    )
    kinds = (ClipKind.NOCALL, ClipKind.NOISE, ClipKind.UNLABELLED)
    counts = {kind.name.lower(): (dataset.kind == kind).sum() for kind in kinds}
    if others := [counted(count, f"{name} clip") for name, count in counts.items() if count]:
        say(f"Without a species: {', '.join(others)}")
    if unchecked := list(table.species[table.validation == 0]):
        unit = "recordings" if split.by == "recording" else f"values of {split.by}"
        warn(f"Too few {unit} to validate {len(unchecked)} species: {some_of(unchecked)}.")
    if counts["nocall"] and not dataset.ever_held_out[dataset.kind == ClipKind.NOCALL].any():
        warn(
            "Too few nocall recordings to hold one out, so thresholds are tuned without. Add more."
        )
    if split.strangers and split.strangers * len(dataset.species) < 1:
        warn("split.strangers is less than one species, so none is hidden.")
    if empty := sorted(set(GROUP_NAMES[: split.groups]) - set(table.group)):
        warn(f"Too few species to fill group {', '.join(empty)}, which gets no detector.")
