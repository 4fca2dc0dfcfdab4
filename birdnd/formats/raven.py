"""Writing Raven selection tables."""

from collections.abc import Sequence
from fractions import Fraction
from typing import TextIO

from birdnd.audio.timeline import read_timeline
from birdnd.figures import figure
from birdnd.formats.detections import Detection, Recording, seconds
from birdnd.formats.text import escape_formula, one_line

HEADER = (
    *("Selection", "View", "Channel", "Begin Time (s)", "End Time (s)"),
    *("Low Freq (Hz)", "High Freq (Hz)", "Annotation", "Score", "Begin Path", "File Offset (s)"),
    *("Common Name", "Scientific Name"),
)
# Beside a table of joined recordings, the file that lists them.
LIST_SUFFIX = ".files.txt"


class RavenWriter:
    """One table. Its times run on from each recording added to the next.

    Raven shows a triggered or slowed file as it is stored, so times and frequencies follow that.
    """

    def __init__(self, file: TextIO, range_hz: tuple[float, float], channel: int | None) -> None:
        self._file, self._range_hz, self._channel = file, range_hz, channel or 1
        self._count = 0
        self._elapsed_s = Fraction()
        file.write("\t".join(HEADER) + "\n")

    def add(self, recording: Recording, detections: Sequence[Detection]) -> None:
        if not recording.length:
            return
        timeline = read_timeline(recording.path)
        stored_rate = round(recording.sample_rate / timeline.slowdown)
        offset_ms = int(self._elapsed_s * 1000)
        # Raven refuses a selection that reaches above the file's Nyquist frequency.
        high_hz = min(self._range_hz[1] / timeline.slowdown, stored_rate // 2)
        low_hz = min(self._range_hz[0] / timeline.slowdown, high_hz / 2)
        for each in detections:
            self._count += 1
            start_ms, end_ms = timeline.stored_ms(each.start_ms), timeline.stored_ms(each.end_ms)
            cells = (
                *(self._count, "Spectrogram 1", self._channel),
                *(seconds(offset_ms + start_ms), seconds(offset_ms + end_ms)),
                *(f"{low_hz:.1f}", f"{high_hz:.1f}"),
                *(each.species, figure(each.score, ".4f"), recording.path, seconds(start_ms)),
                *(each.common_name, each.scientific_name),
            )
            self._file.write(
                "\t".join(escape_formula(one_line(str(cell))) for cell in cells) + "\n"
            )
        self._elapsed_s += Fraction(round(timeline.stored_sample(recording.length)), stored_rate)
