"""Storing each verdict in the review folder as it is made."""

import threading
from typing import Annotated, Literal

import numpy as np
import pandas as pd
from pydantic import Field

from birdnd.corpus.reviewed import TABLE_NAME, add_windows, read_windows, write_windows
from birdnd.decision.rule import Decision
from birdnd.errors import InputError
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

    `picked` names the list that the window was in, unless that was the random sample.
    """

    verdicts: Annotated[
        dict[str, Literal["right", "wrong", "unsure", ""]], Field(min_length=1, max_length=50)
    ]
    picked: Literal["", "best", "place", "days", "teach", "search"]


def store(mark: Mark, index: Index, settings: Settings, decision: Decision) -> None:
    """The table is read and replaced under the folder's lock, so no other tab's verdict is lost."""
    source, folder = mark.source(index), settings.review.folder
    source.require_unchanged()
    span_s = mark.start_ms / 1000, mark.end_ms / 1000
    rows = []
    for species, verdict in mark.verdicts.items():
        score, own = index.score(species, source.id, mark.start_ms), index.species.get(species)
        is_sampled = not mark.picked and score is not None
        rows.append(
            {"input": normal_text(str(index.base)), "file": source.shown, "sound": source.stamp}
            | {"start_s": span_s[0], "end_s": span_s[1], "species": species, "verdict": verdict}
            | {"score": score or 0.0, "threshold": own.threshold if own else np.nan}
            | {"model": own.scorer if own and score else "", "model_file": settings.model_origin}
            | {"gate": decision.rule, "picked": "" if is_sampled else mark.picked or "named"}
            | {"channel": np.nan}
        )
    fresh = pd.DataFrame(rows)
    with _ONE_AT_A_TIME, publishing(folder) as staging:
        windows = read_windows(folder)
        is_here = (windows.source_hash.replace("", None).fillna(windows.input)).isin(
            [source.content, source.listed]
        )
        is_here &= (windows.start_s == span_s[0]) & (windows.end_s == span_s[1])
        if set(mark.verdicts.values()) != {WRONG}:
            windows.loc[is_here & (windows.verdict == NOCALL), "verdict"] = WRONG
        windows = windows[~(is_here & windows.species.isin(mark.verdicts))]
        if len(fresh := fresh[fresh.verdict != ""]):
            windows, _ = add_windows(folder, fresh, settings.predict.channel, windows)
        if len(windows):
            write_windows(staging, windows)
        else:
            (folder / TABLE_NAME).unlink(missing_ok=True)
