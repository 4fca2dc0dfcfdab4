"""Reading a corpus that has a folder per species, as BirdNET's training data does."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from birdnd.corpus.clips import Clip, Listing
from birdnd.corpus.label_files import not_used
from birdnd.errors import InputError, some_of
from birdnd.formats.annotations import OUTSIDE_BRACKETS, UNKNOWN_LABEL, is_species
from birdnd.formats.text import normal_text

SPLIT_FOLDERS = frozenset({"train", "val", "valid", "validation", "test"})


def read_folder_corpus(root: Path, recordings: Sequence[Path]) -> Listing:
    listing = Listing()
    loose, unsure = [], []
    for path in recordings:
        name = normal_text(path.relative_to(root).as_posix())
        folder, slash, _ = name.partition("/")
        parts = re.split(f",{OUTSIDE_BRACKETS}", folder)
        labels = [label.strip() for label in parts if label.strip(" -")]
        if not slash or not labels:
            loose.append(name)
            continue
        _require_text(path.relative_to(root).parts[0], root)
        absent = tuple(label[1:].strip() for label in labels if label.startswith("-"))
        species = tuple(
            dict.fromkeys(each for each in labels if not each.startswith("-") and is_species(each))
        )
        if not species and any(map(UNKNOWN_LABEL.fullmatch, labels)):
            unsure.append(name)
            continue
        # Beside a species or a nocall label, all other species count as absent anyway.
        only_negative = len(absent) == len(labels)
        listing.clips.append(Clip(path, name, species, absent=absent if only_negative else ()))
    if loose:
        listing.notes.append(not_used("Recordings outside any species' folder", loose))
    if unsure:
        listing.notes.append(not_used("Recordings without a sure label", unsure))
    known = {name for clip in listing.clips for name in clip.species}
    if "train" in known and known <= SPLIT_FOLDERS:
        raise InputError(
            f"{root} is already split, and birdnd makes its own split. "
            f"Set data.root={root / 'train'}."
        )
    if unknown := sorted({name for clip in listing.clips for name in clip.absent} - known):
        listing.notes.append(f"No folder holds {some_of(unknown)}, so its negatives are not used.")
    return listing


def _require_text(folder: str, root: Path) -> None:
    try:
        folder.encode()
    except UnicodeEncodeError as error:
        shown = os.fsencode(folder).decode(errors="replace")
        raise InputError(
            f"The name of the folder {root / shown} is not UTF-8 text, so it cannot name a "
            "species. Rename the folder, typing its accents again."
        ) from error
