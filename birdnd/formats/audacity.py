"""Audacity label tracks."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import TextIO

from birdnd.errors import InputError
from birdnd.formats.annotations import Selection
from birdnd.formats.detections import Detection, seconds
from birdnd.formats.text import from_inert, inert, one_line, read_lines

_TIME = r'[ "]*(-?\d+(?:[.,]\d*)?(?:[eE][+-]?\d+)?)[ "]*'
LABEL_LINE = re.compile(rf"{_TIME}\t{_TIME}(?:\t([^\t]*).*)?")


def write_audacity(file: TextIO, detections: Sequence[Detection]) -> None:
    for each in detections:
        label = inert(one_line(each.species))
        file.write(f"{seconds(each.start_ms)}\t{seconds(each.end_ms)}\t{label}\n")


def read_audacity(path: Path) -> list[Selection]:
    selections = []
    for number, line in enumerate((line.rstrip("\r\n") for line in read_lines(path)), 1):
        # A line that starts with a backslash holds the frequencies of the label above it.
        if not line.strip() or line.lstrip('"').startswith("\\"):
            continue
        match = LABEL_LINE.fullmatch(line)
        times = [float(text.replace(",", ".")) for text in match.groups()[:2]] if match else []
        if not match or times[0] > times[1]:
            raise InputError(
                f"{path}, line {number}: '{line[:60]}' is not a start, an end and a label with "
                "tabs between them. Correct it, or export the labels from Audacity again."
            )
        selections.append(
            Selection(max(times[0], 0), max(times[1], 0), from_inert((match[3] or "").strip(' "')))
        )
    return selections
