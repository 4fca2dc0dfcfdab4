"""Placing the selections of a Raven table that names its recordings but gives no offsets.

Raven counts time along all the files that were opened together. Tables joined in R count it in
each file. The recordings' lengths tell which, or else the table is refused.
"""

from collections.abc import Sequence
from contextlib import suppress
from itertools import accumulate
from pathlib import Path

import soundfile

from birdnd.audio.files import recordings_in
from birdnd.corpus.matching import RecordingIndex
from birdnd.errors import InputError
from birdnd.formats.annotations import Selection

# Raven rounds its times.
SLACK_S = 0.001


def within_recordings(
    table: Path, selections: Sequence[Selection], listed: Sequence[str], index: RecordingIndex
) -> list[Selection]:
    """With times from each recording's own start. `listed` are the joined files, if known."""
    in_time = sorted(selections, key=lambda each: (each.start_s, each.end_s, not each.label))
    path_of = {name: index.named(name, table) for name in dict.fromkeys(s.file for s in in_time)}
    first = None
    with suppress(InputError):
        # Raven names a table after the first of its files.
        first = index.beside(table)
    if first and first.stem in {path.stem for path in path_of.values() if path}:
        first = next(path for path in path_of.values() if path and path.stem == first.stem)
    order = [index.named(name, table) for name in listed] or list(
        dict.fromkeys([*filter(None, [first]), *path_of.values()])
    )
    if (len(order) == 1 and order[0]) or (len(path_of) == 1 and not any(path_of.values())):
        return list(selections)

    refusal = InputError(
        f"{table} spans several recordings but does not say where in each a selection lies. "
        "Add the measurement File Offset in Raven, and save the table again."
    )
    paths = [path for path in order if path]
    if len(paths) < len(order) or not set(path_of.values()) <= set(paths):
        raise refusal
    try:
        # The length in the header, since that is the one that Raven went by.
        lengths = {path: _header_length_s(path) for path in paths}
    except (soundfile.SoundFileError, OSError) as error:
        raise refusal from error
    begins = dict(zip(paths, accumulate(lengths.values(), initial=0.0), strict=False))
    begin_s = {name: begins[path] for name, path in path_of.items() if path}
    length_s = {name: lengths[path] for name, path in path_of.items() if path}

    fits_each = all(each.start_s < length_s[each.file] for each in selections)
    may_run_on = all(each.end_s > begin_s[each.file] - SLACK_S for each in selections)
    fits_joined = may_run_on and all(
        each.start_s < begin_s[each.file] + length_s[each.file] for each in selections
    )
    if fits_each and not may_run_on:
        return list(selections)
    is_named = bool(listed or first)
    if fits_joined and (is_named or not fits_each) and (listed or _has_no_gap(paths, is_named)):
        return [
            each._replace(
                start_s=max(each.start_s - begin_s[each.file], 0),
                end_s=max(each.end_s - begin_s[each.file], 0),
            )
            for each in selections
        ]
    raise refusal


def _header_length_s(path: Path) -> float:
    with path.open("rb") as file:
        return soundfile.info(file).duration


def _has_no_gap(paths: Sequence[Path], first_is_known: bool) -> bool:
    """Whether no file without selections can have been opened before or between these."""
    folder = paths[0].parent
    stems = sorted({path.stem for path in recordings_in(folder)})
    start = stems.index(paths[0].stem) if first_is_known and paths[0].stem in stems else 0
    are_consecutive = stems[start : start + len(paths)] == [path.stem for path in paths]
    return are_consecutive and all(path.parent == folder for path in paths)
