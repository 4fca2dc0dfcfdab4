"""A quick sign of whether a corpus may have changed, for commands that do not read it."""

from birdnd.audio.files import AUDIO_SUFFIXES, find_files
from birdnd.settings import Settings
from birdnd.storage import digest, file_stamp

TABLE_SUFFIXES = frozenset({".csv", ".tsv", ".txt"})


def corpus_stamp(settings: Settings) -> str:
    """From the names of its recordings, and the state of its tables."""
    data = settings.data
    return digest(
        [
            [
                path.name,
                path.parent.name,
                path.suffix.lower() in TABLE_SUFFIXES and file_stamp(path),
            ]
            for folder in filter(None, (data.root, data.reviewed))
            for path in find_files(folder, AUDIO_SUFFIXES | TABLE_SUFFIXES)
        ]
    )
