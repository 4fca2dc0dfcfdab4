"""The windows of a results folder that are most like some examples."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from birdnd.arrays import Floats
from birdnd.figures import figure
from birdnd.formats.detections import CsvWriter, open_text, seconds
from birdnd.results.embeddings import Match, best_matches, unit
from birdnd.results.folder import ResultsFolder
from birdnd.results.usual import background_of, usual_windows

MATCHES_NAME = "matches.csv"
USUAL_WINDOWS = 5000


def most_alike(results: ResultsFolder, examples: Iterable[Floats], count: int) -> list[Match]:
    """Each example is the embeddings of one call."""
    background = background_of(usual_windows(results, USUAL_WINDOWS))
    queries = [background.departures(unit(each)).mean(axis=0) for each in examples]
    stored = results.store.embeddings(results.paths)
    return best_matches(stored, background, unit(np.array(queries)), count)


def write_matches(
    path: Path, results: ResultsFolder, examples: Mapping[str, Floats], count: int
) -> int:
    """`examples` has the embeddings of each one's call, by its name. Returns the rows written."""
    matches, names = most_alike(results, examples.values(), count), list(examples)
    with open_text(path) as file:
        table = CsvWriter(file, ("file", "start_s", "end_s", "similarity", "like", "time", "site"))
        for match in matches:
            recording = results.recording(match.name, results.facts(match.name))
            start_ms, end_ms = results.span_ms(match.name, match.window)
            table.row(
                *(match.name, seconds(start_ms), seconds(end_ms)),
                *(float(figure(match.similarity, ".4f")), names[match.query]),
                *(recording.clock(start_ms), recording.site),
            )
    return len(matches)
