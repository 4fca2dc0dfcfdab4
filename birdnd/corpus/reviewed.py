"""Reviewed windows, kept as audio and verdicts, for the next training to learn from."""

import hashlib
import io
from collections.abc import Collection
from pathlib import Path

import pandas as pd
import soundfile

from birdnd.audio.decode import UnreadableAudio
from birdnd.audio.excerpts import read_excerpt
from birdnd.corpus.clips import Clip, Listing
from birdnd.errors import InputError, some_of
from birdnd.formats.tables import write_table
from birdnd.formats.text import normal_text
from birdnd.formats.verdicts import NO_SPECIES, RIGHT, WINDOW, read_verdicts
from birdnd.locks import exclusive
from birdnd.storage import sound_stamp, write_bytes

TABLE_NAME = "windows.csv"


def keep_windows(folder: Path, verdicts: pd.DataFrame, channel: int | None) -> dict[str, str]:
    """Add to those of earlier reviews. Returns why any recording could not be read.

    A window is named by its sound, since file names repeat from card to card.
    """
    problems, rows = {}, []
    for _, own in verdicts.groupby(WINDOW):
        first = own.iloc[0]
        source = _as_stored(Path(first.input, first.file))
        try:
            heard = channel or (int(first.channel) if first.channel >= 1 else None)
            excerpt = read_excerpt(source, first.start_s, first.end_s, heard)
        except UnreadableAudio as error:
            problems[str(source)] = str(error)
            continue
        if first.sound and first.sound != sound_stamp(source):
            problems[str(source)] = "it is not the recording that was reviewed"
            continue
        sound = io.BytesIO()
        soundfile.write(sound, excerpt.samples, excerpt.sample_rate, "FLOAT", format="WAV")
        name = f"audio/{hashlib.sha256(excerpt.samples.tobytes()).hexdigest()[:12]}.wav"
        write_bytes(folder / name, sound.getvalue())
        rows.append(own.assign(input=str(source), file=name))
    if rows:
        path = folder / TABLE_NAME
        with exclusive(folder / ".lock", f"writing {folder}"):
            table = pd.concat([read_verdicts(path), *rows] if path.exists() else rows)
            table = table.drop_duplicates(["file", "species"], keep="last")
            columns = ["file", "species", "verdict", "score", "input", "start_s", "end_s"]
            write_table(path, table[columns], text=["species", "input"], float_format="%.9g")
    return problems


def _as_stored(path: Path) -> Path:
    """Tables are read in one Unicode form, and a disk may hold the name in another."""
    if path.exists() or path == path.parent:
        return path
    folder = _as_stored(path.parent)
    names = folder.iterdir() if folder.is_dir() else ()
    return next((each for each in names if normal_text(each.name) == path.name), path)


def read_reviewed(folder: Path, known: Collection[str]) -> Listing:
    """A window with a right call has that species. One with only wrong ones rules those out."""
    if not (folder / TABLE_NAME).is_file():
        raise InputError(
            f"{folder.absolute()} has no {TABLE_NAME}. "
            "Set data.reviewed= to a folder that `birdnd review` wrote."
        )
    listing, verdicts = Listing(), read_verdicts(folder / TABLE_NAME)
    if unknown := sorted(set(verdicts.species) - set(known)):
        listing.notes.append(
            f"Verdicts on species outside the corpus are not used: {some_of(unknown)}."
        )
    for file, own in verdicts.groupby("file"):
        is_nocall = (own.verdict == NO_SPECIES).any()
        judged = own[own.species.isin(known)]
        species = tuple(judged.species[judged.verdict == RIGHT])
        absent = () if species or is_nocall else tuple(judged.species)
        if species or absent or is_nocall:
            # Windows of one recording stay on one side of the split.
            clip = Clip(
                folder / str(file),
                f"data.reviewed/{file}",
                species,
                own.input.iloc[0],
                absent,
                is_excerpt=True,
            )
            listing.clips.append(clip)
    return listing
