"""Storing each verdict in the review folder as it is made."""

import threading
from typing import Annotated, Literal

import numpy as np
import pandas as pd
from pydantic import Field

from birdnd.corpus.reviewed import add_windows, heard_on, read_windows, write_windows
from birdnd.decision.rule import Decision
from birdnd.errors import InputError
from birdnd.formats.detections import WINDOWS_NAME
from birdnd.formats.text import normal_text
from birdnd.formats.verdicts import LONGEST_S, WRONG
from birdnd.ownership import publishing
from birdnd.serving.indexed import Index, Source
from birdnd.settings import Settings
from birdnd.values import NOCALL, Frozen

Whole = Annotated[int, Field(ge=0, lt=2**63)]
_ONE_AT_A_TIME = threading.Lock()


class Stretch(Frozen):
    recording: Whole
    start_ms: Whole
    end_ms: Whole

    def source(self, index: Index, longest_s: float = LONGEST_S) -> Source:
        source = index.source(self.recording)
        if (
            not self.start_ms
            < self.end_ms
            <= min(source.duration_ms, self.start_ms + 1000 * longest_s)
        ):
            raise InputError(f"{source.shown} has no such window. Reload the page.")
        return source


class Mark(Stretch):
    """`verdicts` are by species, and a blank one is taken back.

    `picked` names the list that the window was in, as one of that `species`.
    """

    verdicts: Annotated[
        dict[str, Literal["right", "wrong", "unsure", ""]], Field(min_length=1, max_length=50)
    ]
    species: str
    picked: Literal["sample", "best", "place", "days", "teach", "search"]


def store(mark: Mark, index: Index, settings: Settings, decision: Decision) -> None:
    """The table is read and replaced under the folder's lock, so no other tab's verdict is lost."""
    source, folder, channel = mark.source(index), settings.review.folder, settings.predict.channel
    source.require_unchanged()
    place = {"start_s": mark.start_ms / 1000, "end_s": mark.end_ms / 1000}

    def row(species: str, verdict: str) -> dict[str, object]:
        score, own = index.score(species, source.id, mark.start_ms), index.species.get(species)
        return (
            {"input": normal_text(str(index.base)), "file": source.shown, **place}
            | {"sound": source.stamp, "source_hash": source.content, "channel": np.nan}
            | {"species": species, "verdict": verdict, "score": score or 0.0}
            | {"threshold": own.threshold if own else np.nan, "gate": decision.rule}
            | {"model": own.scorer if own and score else "", "model_file": settings.model_origin}
            | {"picked": mark.picked if species == mark.species else "named"}
        )

    with _ONE_AT_A_TIME, publishing(folder) as staging:
        windows = read_windows(folder)
        verdicts: dict[str, str] = {**mark.verdicts}
        key = windows.source_hash.where(windows.source_hash != "", windows.input)
        is_here = key.isin([source.content, source.listed]) & heard_on(windows, channel)
        is_here &= (windows.start_s == place["start_s"]) & (windows.end_s == place["end_s"])
        if (nocall := is_here & (windows.verdict == NOCALL)).any():
            if set(verdicts.values()) == {WRONG}:
                verdicts = {e: WRONG for e in verdicts if e not in set(windows.species[nocall])}
            else:
                # It goes, but what it said of the other species stays.
                verdicts = index.verdicts_on(source.id, mark.start_ms, mark.end_ms) | verdicts
        windows = windows[~(is_here & windows.species.isin(verdicts))]
        if fresh := [row(*each) for each in verdicts.items() if each[1]]:
            windows, _ = add_windows(folder, pd.DataFrame(fresh), channel, windows)
        if len(windows):
            write_windows(staging, windows)
        else:
            (folder / WINDOWS_NAME).unlink(missing_ok=True)
