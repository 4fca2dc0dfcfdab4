"""The windows of a results folder that are most like some examples."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from birdnd.arrays import Floats
from birdnd.errors import InputError
from birdnd.figures import figure
from birdnd.formats.detections import CsvWriter, open_text, seconds
from birdnd.results.embeddings import Background, best_matches, unit
from birdnd.results.folder import ResultsFolder

MATCHES_NAME = "matches.csv"
# Enough to tell what is usual, taken evenly from up to this many recordings.
SAMPLE_FILES, SAMPLE_WINDOWS_EACH = 100, 50


def write_matches(
    path: Path, results: ResultsFolder, examples: Mapping[str, Floats], count: int
) -> int:
    """`examples` has the embeddings of each one's call, by its name. Returns the rows written."""
    background, names = _background(results), list(examples)
    queries = [background.departures(unit(each)).mean(axis=0) for each in examples.values()]
    stored = results.store.embeddings(results.paths)
    matches = best_matches(stored, background, unit(np.array(queries)), count)
    grid = results.model.info.encoder.grid
    with open_text(path) as file:
        table = CsvWriter(file, ("file", "start_s", "end_s", "similarity", "like", "time", "site"))
        for match in matches:
            recording = results.recording(match.name, results.facts(match.name))
            start_ms, end_ms = map(int, grid.spans_ms(np.array(match.window * results.hop_frames)))
            table.row(
                *(match.name, seconds(start_ms), seconds(min(end_ms, recording.duration_ms))),
                *(float(figure(match.similarity, ".4f")), names[match.query]),
                *(recording.clock(start_ms), recording.site),
            )
    return len(matches)


def _background(results: ResultsFolder) -> Background:
    names = results.store.embedded_among(results.paths)
    step = -(-len(names) // SAMPLE_FILES) or 1
    each = SAMPLE_WINDOWS_EACH * SAMPLE_FILES // max(len(names[::step]), 1)
    sample = []
    for name in names[::step]:
        windows = results.facts(name).duration_ms / 1000 / results.hop_s
        for piece in results.store.embeddings([name]):
            rows = np.flatnonzero(piece.scales)[:: max(int(windows // each), 1)]
            sample += list(piece.codes[rows] * piece.scales[rows, None])
    if not sample:
        raise InputError(
            f"The recordings in {results.source} are silent or unreadable. Check input=."
        )
    return Background(np.array(sample))
