"""Telling which layout a corpus has, and listing all the audio that the settings point at."""

from dataclasses import dataclass
from pathlib import Path

from birdnd.audio.files import find_files, require_audio
from birdnd.corpus.annotated import annotation_files, read_annotations
from birdnd.corpus.clips import Clip, Listing, check_species_count
from birdnd.corpus.folders import read_folder_corpus
from birdnd.corpus.kaggle import AUDIO_FOLDERS, TABLE_NAMES, read_kaggle_corpus, training_table
from birdnd.corpus.names import find_names
from birdnd.corpus.reviewed import read_reviewed
from birdnd.errors import InputError
from birdnd.formats.kaggle import TEST_FOLDERS
from birdnd.formats.text import normal_text
from birdnd.settings import Settings
from birdnd.terminal import say


@dataclass(frozen=True)
class Sources:
    """Listed, but not yet decoded."""

    listing: Listing
    noise: list[Clip]
    unlabelled: list[Clip]


def list_sources(settings: Settings) -> Sources:
    data = settings.data
    table = training_table(data.root) if data.layout in ("auto", "kaggle") else None
    listing = read_kaggle_corpus(table, settings.split.by) if table else _without_table(settings)
    species = {name for clip in listing.clips for name in clip.species}
    species |= {each.label for clip in listing.clips for each in clip.selections or ()}
    check_species_count(species, data.root)
    listing.names |= find_names(data.root, species)
    if data.reviewed:
        reviewed = read_reviewed(data.reviewed, species)
        listing.clips += reviewed.clips
        listing.notes += reviewed.notes
    listing.clips += _clips_in(data.nocall, "data.nocall")
    noise = _clips_in(data.noise, "data.noise")
    return Sources(listing, noise, _clips_in(data.unlabelled, "data.unlabelled"))


def _without_table(settings: Settings) -> Listing:
    data = settings.data
    root = next(
        (data.root / name for name in AUDIO_FOLDERS if (data.root / name).is_dir()), data.root
    )
    recordings = _own_files(root, find_files(root), settings) if root.is_dir() else []
    if not recordings or data.layout == "kaggle":
        raise InputError(
            f"No corpus in {data.root.absolute()}: it needs {' or '.join(TABLE_NAMES)}, "
            "a folder of recordings per species, or annotated recordings. "
            "Set data.root= to your corpus, or try `birdnd demo`."
        )
    readers = (
        {}
        if data.layout == "folders"
        else annotation_files(data.root, named=data.layout == "annotations")
    )
    tables = {path: readers[path] for path in _own_files(data.root, list(readers), settings)}
    annotations = read_annotations(tables, recordings, data.channel)
    in_folders = any(path.parent != root for path in recordings)
    is_annotated = any(annotations.selections.values()) or bool(annotations.missing)
    if data.layout == "auto" and is_annotated and in_folders:
        if 2 * len(annotations.selections) < len(recordings):
            raise InputError(
                f"Only {len(annotations.selections)} of the {len(recordings)} recordings in {root} "
                "have annotations. Say where the labels are: data.layout=annotations, or "
                "data.layout=folders if the folders are named after species."
            )
    elif not is_annotated and (data.layout == "annotations" or not in_folders):
        raise InputError(
            f"The recordings in {root.absolute()} have no labels. Add {TABLE_NAMES[0]}, sort them "
            "into a folder per species, or put Raven or Audacity annotations beside them. "
            "Tables with a model's scores count only with data.layout=annotations."
        )
    by_site = is_annotated and settings.split.by == "site"
    if settings.split.by != "recording" and not by_site:
        raise InputError(
            f"split.by={settings.split.by} needs a training table with that column. "
            "Use split.by=recording, or split.by=site for annotations in a folder per site."
        )
    if not is_annotated:
        return read_folder_corpus(root, recordings)
    say(f"Taking the labels from {len(tables)} annotation files")
    listing = Listing(notes=annotations.notes, missing=annotations.missing)
    for path, selections in annotations.selections.items():
        name = normal_text(path.relative_to(root).as_posix())
        site = name.partition("/")[0] if by_site else ""
        listing.clips.append(Clip(path, name, unit=site, selections=tuple(selections)))
    return listing


def _own_files(root: Path, files: list[Path], settings: Settings) -> list[Path]:
    """Leave out folders inside the corpus that have another job, such as birdnd's results."""
    data, base = settings.data, root.resolve()
    others = [
        data.noise,
        data.nocall,
        data.unlabelled,
        data.reviewed,
        settings.out,
        *(root / name for name in TEST_FOLDERS),
    ]
    resolved = [folder.resolve() for folder in others if folder]
    inside = [root / folder.relative_to(base) for folder in resolved if base in folder.parents]
    return [path for path in files if not any(map(path.is_relative_to, inside))]


def _clips_in(folder: Path | None, key: str) -> list[Clip]:
    if folder is None:
        return []
    return [
        Clip(path, f"{key}/{path.relative_to(folder).as_posix()}")
        for path in require_audio(folder, key)
    ]
