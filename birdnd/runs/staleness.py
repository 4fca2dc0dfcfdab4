"""A quick sign of whether a corpus may have changed, for commands that do not read it."""

from pathlib import Path
from typing import TYPE_CHECKING

from birdnd.audio.files import AUDIO_SUFFIXES, find_files
from birdnd.storage import digest, file_stamp

if TYPE_CHECKING:
    from birdnd.corpus.clips import Listing

TABLE_SUFFIXES = frozenset({".csv", ".tsv", ".txt"})


def corpus_stamp(root: Path, reviewed: Path | None) -> str:
    """From the names of its recordings, and the state of its tables."""
    return digest(
        [
            [
                path.name,
                path.parent.name,
                path.suffix.lower() in TABLE_SUFFIXES and file_stamp(path),
            ]
            for folder in filter(None, (root, reviewed))
            for path in find_files(folder, AUDIO_SUFFIXES | TABLE_SUFFIXES)
        ]
    )


def listing_name(listing: Listing) -> str:
    labelled = (clip for clip in listing.clips if clip.species or clip.selections)
    return digest(sorted((clip.name, clip.species, clip.selections or ()) for clip in labelled))
