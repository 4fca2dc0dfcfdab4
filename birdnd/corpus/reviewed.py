"""Reviewed windows, kept as audio and verdicts, for new thresholds and the next training."""

import hashlib
import io
from collections.abc import Collection
from functools import cache, lru_cache
from pathlib import Path

import pandas as pd
import soundfile

from birdnd.audio.damage import UnreadableAudio
from birdnd.audio.excerpts import read_excerpt
from birdnd.corpus.clips import Clip, Listing
from birdnd.errors import InputError, some_of
from birdnd.formats.detections import WINDOWS_NAME
from birdnd.formats.tables import write_table
from birdnd.formats.text import normal_text
from birdnd.formats.verdicts import RIGHT, UNKNOWN_SOUND, UNSURE, WINDOW, read_verdicts
from birdnd.storage import content_hash, sound_stamp, write_bytes
from birdnd.values import NOCALL

# `file` is the window's own audio, blank where it could not be read, and `input` its recording.
COLUMNS = ["file", "species", "verdict", "score", "input", "start_s", "end_s"]
COLUMNS += [
    "source_hash",
    "folder",
    "channel",
    "threshold",
    "model",
    "model_file",
    "gate",
    "picked",
]
SOUND = ["file", "species"]


def read_windows(folder: Path) -> pd.DataFrame:
    if not (folder / WINDOWS_NAME).exists():
        return pd.DataFrame(columns=COLUMNS)
    return _read(folder / WINDOWS_NAME, content_hash(folder / WINDOWS_NAME)).copy()


@lru_cache(maxsize=1)
def _read(path: Path, _content: str) -> pd.DataFrame:
    """`serve` asks for it with every page and verdict."""
    return read_verdicts(path, blank_files=True)


def heard_on(windows: pd.DataFrame, channel: int | None) -> pd.Series[bool]:
    """All but the verdicts on another single channel, which holds another sound."""
    return windows.channel.isna() | (windows.channel == channel) | (channel is None)


def sure(windows: pd.DataFrame) -> pd.DataFrame:
    """An unsure verdict says only that the window has been heard."""
    return windows[windows.verdict != UNSURE]


def distinct(windows: pd.DataFrame) -> pd.DataFrame:
    """With each sound once, wherever it was found."""
    return windows[(windows.file == "") | ~windows.duplicated(SOUND, keep="last")]


def write_windows(folder: Path, windows: pd.DataFrame) -> None:
    text = ["species", "input", "folder", "model", "model_file", "gate", "picked"]
    table = windows[COLUMNS].astype({"channel": "Int64"})
    write_table(folder / WINDOWS_NAME, table, text, float_format="%s")


def add_windows(
    folder: Path, verdicts: pd.DataFrame, channel: int | None, stored: pd.DataFrame
) -> tuple[pd.DataFrame, dict[str, str]]:
    """Store the verdicts' audio. Returns them after the `stored` ones, and why any has no audio.

    A window is named by its sound, since file names repeat from card to card.
    """
    earlier = [stored] if len(stored) else []
    kept = {
        key: (str(row.file), str(row.source_hash))
        for table in earlier
        for key, row in zip(_detections(table), table.itertuples(), strict=True)
        if row.file
    }
    problems, rows, hash_of = {}, [], cache(content_hash)
    verdicts = verdicts.assign(channel=channel or verdicts.channel.where(verdicts.channel >= 1))
    for _, own in verdicts.groupby([*WINDOW, "sound", "channel"], dropna=False):
        first = own.iloc[0]
        source = as_stored(Path(first.input, first.file))
        own = own.assign(folder=first.input, input=normal_text(str(source)))
        # A report saves its earlier verdicts again, even when another card is in the reader.
        audio = next((kept[key] for key in _detections(own) if key in kept), ("", ""))
        try:
            if not (audio[0] and first.sound == UNKNOWN_SOUND):
                # The page knows the hash, which would take it long to work out for each verdict.
                audio = (
                    _keep_audio(folder, source, first),
                    (first.picked and first.source_hash) or hash_of(source),
                )
        except UnreadableAudio as error:
            if not audio[0]:
                problems[str(source)] = str(error)
        rows.append(own.assign(file=audio[0], source_hash=audio[1]))
    joined = pd.concat([*earlier, pd.concat(rows).sort_index()], ignore_index=True)
    # A report saves its earlier verdicts again, which must not undo a correction in the page.
    in_turn = joined.sort_values(
        "picked", key=lambda own: own != "", kind="stable", ignore_index=True
    )
    return _latest(in_turn), problems


def _keep_audio(folder: Path, source: Path, verdict: pd.Series) -> str:
    channel = None if pd.isna(verdict.channel) else int(verdict.channel)
    excerpt = read_excerpt(source, verdict.start_s, verdict.end_s, channel)
    if verdict.sound not in ("", UNKNOWN_SOUND, sound_stamp(source)):
        raise UnreadableAudio("it is not the recording that was reviewed")
    name = f"audio/{hashlib.sha256(excerpt.samples.tobytes()).hexdigest()[:12]}.wav"
    sound = io.BytesIO()
    soundfile.write(sound, excerpt.samples, excerpt.sample_rate, "FLOAT", format="WAV")
    write_bytes(folder / name, sound.getvalue())
    return name


def _detections(windows: pd.DataFrame, anywhere: bool = False) -> list[tuple[object, ...]]:
    """What tells detections apart without their audio: the score stands for the sound."""
    places = [Path(each).name if anywhere else each for each in windows.input]
    facts = (windows.start_s, windows.end_s, windows.species, windows.score.round(8))
    return list(zip(places, *facts, strict=True))


def _latest(windows: pd.DataFrame) -> pd.DataFrame:
    """A later verdict replaces an earlier one, and one with audio replaces one without."""
    has_audio = windows.file != ""
    heard, unheard = windows[has_audio], windows[~has_audio]
    found = set(_detections(heard, anywhere=True))
    unheard = unheard.loc[[each not in found for each in _detections(unheard, anywhere=True)]]
    last = list(dict(zip(_detections(unheard), unheard.index, strict=True)).values())
    # The same sound may lie in two places, and the history needs a verdict for each.
    heard = heard.assign(verdict=heard.groupby(SOUND).verdict.transform("last"))
    heard = heard[(heard.source_hash != "") | ~heard.duplicated(SOUND, keep="last")]
    heard = heard.drop_duplicates([*SOUND, "source_hash", "start_s"], keep="last")
    return pd.concat([heard, unheard.loc[last]]).sort_index(ignore_index=True)


def as_stored(path: Path) -> Path:
    """Tables are read in one Unicode form, and a disk may hold the name in another."""
    if path.exists() or path == path.parent:
        return path
    folder = as_stored(path.parent)
    names = folder.iterdir() if folder.is_dir() else ()
    return next((each for each in names if normal_text(each.name) == path.name), path)


def read_reviewed(folder: Path, known: Collection[str]) -> Listing:
    """A window with a right call has that species. One with only wrong ones rules those out."""
    if not (folder / WINDOWS_NAME).is_file():
        raise InputError(
            f"{folder.absolute()} has no {WINDOWS_NAME}. "
            "Set data.reviewed= to a folder that `birdnd review` wrote."
        )
    listing, verdicts = Listing(), distinct(sure(read_windows(folder)))
    if unknown := sorted(set(verdicts.species) - set(known)):
        listing.notes.append(
            f"Verdicts on species outside the corpus are not used: {some_of(unknown)}."
        )
    if lacking := (verdicts.file == "").sum():
        listing.notes.append(f"Verdicts that `review` found no audio for are not used: {lacking}.")
    for file, own in verdicts[verdicts.file != ""].groupby("file"):
        is_nocall = (own.verdict == NOCALL).any()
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
                source=as_stored(Path(own.input.iloc[0])),
                source_hash=own.source_hash.max(),
            )
            listing.clips.append(clip)
    return listing
