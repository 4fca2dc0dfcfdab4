"""Deciding whether a table of recordings, under any name, is the corpus's training table."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from birdnd.corpus.training_table import AudioIndex, file_column, read_training_table
from birdnd.errors import InputError, some_of
from birdnd.formats.label_columns import LABEL_NAMES, SPECIES_NAMES, is_one_to_one
from birdnd.formats.tables import Table
from birdnd.formats.time_columns import unread_times


def metadata_table(
    tables: Sequence[Path], root: Path, recordings: Sequence[Path], label_column: str | None
) -> Path | None:
    """The table that lists most of the recordings, unless their folders say the same."""
    folder_of = {
        path.absolute(): path.relative_to(root).parts[0] if path.parent != root else ""
        for path in recordings
    }
    folders = set(folder_of.values())
    found = []
    for path in tables:
        if not root.is_relative_to(path.parent) and path.parent.parent != root:
            continue
        try:
            table = read_training_table(path, label_column)
            names = file_column(table)
        except InputError:
            # Beside folders of species it is only reported as unused.
            if len(folders) > 1:
                continue
            raise
        audio = AudioIndex(path)
        files = [file and file.absolute() for file in (audio.find(name, "") for name in names)]
        if 2 * len(folder_of.keys() & set(files)) <= len(recordings):
            continue
        own = [folder_of.get(file) if file else None for file in files]
        is_chosen = label_column or folders == {""}
        if not is_chosen and _says_the_same(table, own):
            continue
        if times := unread_times(table, names):
            raise InputError(
                f"{path} seems to give times, under {some_of(times)}. If its rows are selections, "
                "give it the columns start and end, in seconds. If each row labels a whole "
                "recording, name the table train.csv."
            )
        if not is_chosen and (len(folders) > 1 or not table.find(*SPECIES_NAMES)):
            raise InputError(
                f"{path} labels the recordings otherwise than their folders do. To use the "
                f"table, name its column, as in 'data.label_column={table.find(*LABEL_NAMES)}'"
                ". If the folders are named after species, set data.layout=folders."
            )
        found.append(path)
    if len(found) > 1:
        raise InputError(
            f"Several tables list the recordings: {some_of(list(map(str, found)))}. "
            f"Save the one that is meant as {root / 'train.csv'}."
        )
    return next(iter(found), None)


def _says_the_same(table: Table, folders: Sequence[str | None]) -> bool:
    """Whether some label column has one value for each folder, and a different one."""
    for name in LABEL_NAMES:
        with suppress(InputError):
            if is_one_to_one(zip(folders, table.column(name, blanks=True), strict=True)):
                return True
    return False
