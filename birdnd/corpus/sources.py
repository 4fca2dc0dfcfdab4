"""Telling which layout a corpus has, and listing all the audio that the settings point at."""

from dataclasses import dataclass
from pathlib import Path

from birdnd.audio.files import find_files, require_audio
from birdnd.corpus.annotated import HOW_TO_ANNOTATE, Annotations, read_annotations
from birdnd.corpus.clips import Clip, Listing, check_species_count
from birdnd.corpus.folders import read_folder_corpus
from birdnd.corpus.label_files import Kind, annotation_files, unused_notes, without_own_files
from birdnd.corpus.labelled_soundscapes import read_soundscapes
from birdnd.corpus.metadata_tables import metadata_table
from birdnd.corpus.names import NAME_TABLES, find_names
from birdnd.corpus.reviewed import read_reviewed
from birdnd.corpus.spellings import merge_spellings
from birdnd.corpus.training_table import (
    TABLE_NAMES,
    audio_folder,
    read_kaggle_corpus,
    training_table,
)
from birdnd.errors import InputError, some_of
from birdnd.formats.annotations import is_species
from birdnd.formats.kaggle import ROW_S, SAMPLE_NAME, TEST_FOLDERS
from birdnd.formats.soundscapes import SOUNDSCAPE_LABELS
from birdnd.formats.text import encodable, normal_text
from birdnd.settings import Settings
from birdnd.terminal import say

# Beside the corpus, these have another job than labelling it.
OTHER_TABLES = ("test.csv", "solution.csv", SAMPLE_NAME, *NAME_TABLES)
HOW_TO_LIST = (
    f"To label recordings by a table, save it as {TABLE_NAMES[0]} with the columns filename and "
    "primary_label."
)


@dataclass(frozen=True)
class Sources:
    """Listed, but not yet decoded."""

    listing: Listing
    noise: list[Clip]
    unlabelled: list[Clip]


def list_sources(settings: Settings) -> Sources:
    data = settings.data
    table = training_table(data.root) if data.layout in ("auto", "kaggle") else None
    files = _label_files(settings)
    listing = _from_table(table, files, settings) if table else _without_table(files, settings)
    merge_spellings(listing)
    species = {name for clip in listing.clips for name in clip.species}
    labels = {each.label for clip in listing.clips for each in clip.selections or ()}
    species |= set(filter(is_species, labels))
    check_species_count(species, data.root)
    listing.names |= find_names(data.root, species)
    if data.reviewed:
        reviewed = read_reviewed(data.reviewed, species)
        listing.clips += reviewed.clips
        listing.notes += reviewed.notes
    listing.clips += _clips_in(data.nocall, "data.nocall")
    noise = _clips_in(data.noise, "data.noise")
    return Sources(listing, noise, _clips_in(data.unlabelled, "data.unlabelled"))


def _label_files(settings: Settings) -> dict[Path, Kind]:
    data = settings.data
    if not data.root.is_dir():
        return {}
    kinds = annotation_files(data.root, data.layout == "annotations", data.label_column)
    return {
        path: kinds[path]
        for path in _of_the_corpus(data.root, list(kinds), settings)
        if path.parent != data.root or path.name not in OTHER_TABLES
    }


def _from_table(table: Path, files: dict[Path, Kind], settings: Settings) -> Listing:
    listing = read_kaggle_corpus(table, settings.split.by, settings.data.label_column)
    others = {path: kind for path, kind in files.items() if path != table}
    # A label for a row does not say which of several shorter windows holds its bird.
    if settings.data.soundscapes and settings.encoder.grid.window_s == ROW_S:
        field = read_soundscapes(settings.data, {s for clip in listing.clips for s in clip.species})
        listing.clips += field.clips
        listing.notes += field.notes
        listing.missing += field.missing
        if field.clips:
            others = {
                path: kind for path, kind in others.items() if path.name not in SOUNDSCAPE_LABELS
            }
    remedy = f"All labels come from {table}. To use annotations, set data.layout=annotations."
    listing.notes += unused_notes(others, remedy)
    return listing


def _without_table(files: dict[Path, Kind], settings: Settings) -> Listing:
    data = settings.data
    root = audio_folder(data.root)
    recordings = without_own_files(root, find_files(root)) if root.is_dir() else []
    recordings = _of_the_corpus(root, recordings, settings)
    if not recordings or data.layout == "kaggle":
        raise InputError(
            f"No corpus in {data.root.absolute()}: it needs {' or '.join(TABLE_NAMES)}, "
            "a folder of recordings per species, or annotated recordings. "
            "Set data.root= to your corpus, or try `birdnd demo`."
        )
    if data.layout == "folders":
        return _from_folders(root, recordings, files, settings)
    annotations = read_annotations(files, recordings, data.channel, data.label_column)
    annotations.separate_labels()
    if any(annotations.selections.values()) or annotations.missing:
        if data.layout == "auto":
            _refuse_species_folders(root, recordings, annotations, files)
        return _from_annotations(root, annotations, settings)
    if data.layout == "auto":
        tables = [path for path, kind in files.items() if kind is Kind.METADATA]
        if table := metadata_table(tables, root, recordings, data.label_column):
            return _from_table(table, files, settings)
        if any(path.parent != root for path in recordings):
            return _from_folders(root, recordings, annotations.unused, settings)
    problem = (
        f"The recordings in {root.absolute()} have no labels. Add {TABLE_NAMES[0]}, sort "
        "them into a folder per species, or put Raven or Audacity annotations beside them."
    )
    notes = unused_notes(annotations.unused, f"{HOW_TO_LIST} {HOW_TO_ANNOTATE}")
    raise InputError(" ".join([problem, *notes]))


def _refuse_species_folders(
    root: Path, recordings: list[Path], annotations: Annotations, files: dict[Path, Kind]
) -> None:
    """Ask, where the folders may be the labels and the annotations a by-product."""
    folders = {path.relative_to(root).parts[0] for path in recordings if path.parent != root}
    labels = {each.label for own in annotations.selections.values() for each in own}
    # Such a table may tell where each clip was cut from, in the times of a longer recording.
    only_lists = {Kind.RAVEN, Kind.AUDACITY}.isdisjoint(files.values())
    if folders and 2 * len(annotations.selections) < len(recordings):
        cause = (
            f"Only {len(annotations.selections)} of the {len(recordings)} recordings in {root} "
            "have annotations"
        )
    elif only_lists and not labels.isdisjoint(map(normal_text, folders)):
        cause = f"{root} has both folders of species and a table of selections"
    else:
        return
    raise InputError(
        f"{cause}. Say where the labels are: data.layout=annotations, or "
        "data.layout=folders if the folders are named after species."
    )


def _from_annotations(root: Path, annotations: Annotations, settings: Settings) -> Listing:
    _check_split(settings, "recording", "site")
    say(f"Taking the labels from {annotations.origin}")
    notes = annotations.notes + unused_notes(annotations.unused, HOW_TO_ANNOTATE)
    listing = Listing(notes=notes, missing=annotations.missing)
    for path, selections in annotations.selections.items():
        name = normal_text(path.relative_to(root).as_posix())
        site = name.partition("/")[0] if settings.split.by == "site" else ""
        listing.clips.append(Clip(path, name, unit=site, selections=tuple(selections)))
    return listing


def _from_folders(
    root: Path, recordings: list[Path], unused: dict[Path, Kind], settings: Settings
) -> Listing:
    _check_split(settings, "recording")
    listing = read_folder_corpus(root, recordings)
    if not listing.clips:
        raise InputError(
            f"The recordings in {root.absolute()} have no labels. Sort them into a folder per "
            f"species. {' '.join(listing.notes)}"
        )
    species = sorted({name for clip in listing.clips for name in clip.species})
    taken = (
        f"The one folder, {species[0]}, is taken as the only species."
        if len(species) == 1
        else f"The folders are taken as the species: {some_of(species, 3)}."
    )
    listing.notes += unused_notes(unused, f"{taken} {HOW_TO_LIST}")
    return listing


def _check_split(settings: Settings, *possible: str) -> None:
    if settings.split.by not in possible:
        raise InputError(
            f"split.by={settings.split.by} needs a training table with that column. "
            "Use split.by=recording, or split.by=site for annotations in a folder per site."
        )


def _of_the_corpus(root: Path, files: list[Path], settings: Settings) -> list[Path]:
    """Leave out folders inside the corpus that have another job, such as birdnd's results."""
    data, base = settings.data, root.resolve()
    others = [
        data.noise,
        data.nocall,
        data.unlabelled,
        data.reviewed,
        settings.out,
        *(root / name for name in TEST_FOLDERS),
        *(root / name for table, name in SOUNDSCAPE_LABELS.items() if (root / table).exists()),
    ]
    resolved = [folder.resolve() for folder in others if folder]
    inside = [root / folder.relative_to(base) for folder in resolved if base in folder.parents]
    return [path for path in files if not any(map(path.is_relative_to, inside))]


def _clips_in(folder: Path | None, key: str) -> list[Clip]:
    if folder is None:
        return []
    return [
        Clip(path, encodable(f"{key}/{path.relative_to(folder).as_posix()}"))
        for path in require_audio(folder, key)
    ]
