"""What each of the served pages shows."""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import PurePosixPath
from typing import Any, NamedTuple
from urllib.parse import urlencode

import numpy as np

from birdnd.audio.excerpts import Place
from birdnd.decision.precision import plain_between
from birdnd.decision.probabilities import Estimate, Reliability
from birdnd.errors import InputError
from birdnd.formats.detections import time_after
from birdnd.formats.verdicts import RIGHT
from birdnd.report.media import Media, ticks_of
from birdnd.report.page import Card, rendered, when_and_where
from birdnd.results.learning import LEAST_EXAMPLES
from birdnd.results.matches import MATCHES_NAME
from birdnd.serving.changes import changes
from birdnd.serving.indexed import Index, Window
from birdnd.serving.lists import COLUMNS, PAGE_SIZE, Filter, listed, reliability_of
from birdnd.serving.marking import Stretch
from birdnd.serving.survey import Survey

# Of a species' table of scores.
MOST_ROWS = 10


class _Shown(NamedTuple):
    """`window` is what the page's script needs to mark it."""

    card: Card
    media: dict[Place, Media]
    window: dict[str, Any]
    like: str


class _ScoreRow(NamedTuple):
    score: float
    chance: Estimate
    kept: float
    precision: Estimate


def _page(survey: Survey, template: str, **content: Any) -> bytes:
    has_matches = (survey.path / MATCHES_NAME).is_file()
    common = {
        "title": survey.source.resolve().name,
        "has_matches": has_matches,
        "has_former": survey.former.is_file(),
        "home": "./",
    }
    return rendered(template, names=survey.names, **common, **content)


def overview(survey: Survey) -> bytes:
    with survey.index() as index:
        marked = index.verdict_counts()
        counts = {label: each.detections for label, each in index.species.items()}
        labels = sorted({*counts, *marked}, key=lambda label: (-counts.get(label, 0), label))
        query = (
            f"SELECT DISTINCT species, site FROM checked WHERE verdict = '{RIGHT}' ORDER BY site"
        )
        confirmed: dict[str, list[str]] = {}
        for label, site in index.database.execute(query):
            confirmed.setdefault(label, []).append(site)
        return _page(
            survey,
            "overview",
            index=index,
            labels=labels,
            counts=counts,
            marked=marked,
            confirmed=confirmed,
            is_behind=survey.are_tables_behind,
            results=survey.path.absolute(),
            verdicts=survey.settings.review.folder.absolute(),
            notes=survey.notes,
        )


def detections(survey: Survey, chosen: Filter) -> bytes:
    with survey.index() as index:
        windows, total = listed(index, chosen)
        return _cards(survey, index, "detections", chosen, windows, total, {}, picked=chosen.order)


def matches(survey: Survey, chosen: Filter, example: Stretch | None) -> bytes:
    """Those of the last `search`, or those that are like a window."""
    with survey.index() as index:
        label = chosen.species and survey.label_for(chosen.species, index)
        if example:
            found, shown = survey.more_like(example, index, label), example.source(index).shown
            examples = [f"{shown} at {example.start_ms / 1000:g} s"]
        else:
            found, examples = survey.matches(index, label)
        return _cards(
            survey,
            index,
            "matches",
            chosen.model_copy(update={"species": label, "show": "all", "order": "best"}),
            found[PAGE_SIZE * chosen.page :][:PAGE_SIZE],
            len(found),
            dict(example or {}),
            picked="search",
            examples=examples,
            guess="" if example or len(examples) != 1 else PurePosixPath(examples[0]).stem,
        )


def _cards(
    survey: Survey,
    index: Index,
    template: str,
    chosen: Filter,
    windows: Sequence[Window],
    total: int,
    hidden: dict[str, Any],
    **content: Any,
) -> bytes:
    def link(page: int) -> str:
        own = chosen.model_copy(update={"page": page}).model_dump(exclude_defaults=True)
        return f"?{urlencode(own | hidden)}"

    has_more = PAGE_SIZE * (chosen.page + 1) < total
    return _page(
        survey,
        template,
        chosen=chosen,
        hidden=hidden,
        index=index,
        total=total,
        first=PAGE_SIZE * chosen.page + 1,
        shown=[_shown(survey, index, each, chosen.around_s) for each in windows],
        earlier=chosen.page and link(chosen.page - 1),
        later=link(chosen.page) if chosen.shrinks else has_more and link(chosen.page + 1),
        known=sorted({*survey.names.values(), *(index.verdict_counts().keys() - survey.names)}),
        **content,
    )


def _shown(survey: Survey, index: Index, window: Window, around_s: int) -> _Shown:
    source, (start, end) = index.source(window.recording), window[2:4]
    own = {"recording": source.id, "start_ms": start, "end_ms": end}
    span = max(start - 1000 * around_s, 0), min(end + 1000 * around_s, source.duration_ms)
    heard = urlencode(own | {"start_ms": span[0], "end_ms": span[1]})
    place = Place(source.path, source.shown, start / 1000, end / 1000)
    ticks = ticks_of(survey.model.info.encoder)
    media = Media(f"picture?{heard}", f"sound?{heard}", ticks, span[0] / 1000, span[1] / 1000)
    note = when_and_where(time_after(source.start, start), source.site)
    return _Shown(
        Card(place, window.species, window.score, note=note),
        {place: media},
        {"place": own, "species": window.species}
        | verdicts_shown(survey, index, source.id, start, end),
        f"like?{urlencode(own | {'species': window.species, 'around_s': around_s})}",
    )


def verdicts_shown(
    survey: Survey, index: Index, recording: int, start_ms: int, end_ms: int
) -> dict[str, Any]:
    """A window's verdicts, and how to name their species."""
    verdicts = index.verdicts_on(recording, start_ms, end_ms)
    names = {each: survey.names.get(each, f"{each} (new to the model)") for each in verdicts}
    return {"verdicts": verdicts, "names": names}


def species(survey: Survey, label: str) -> bytes:
    wanted = survey.settings.review.precision
    with survey.index() as index:
        if label not in index.species:
            raise InputError(f"{label} has no detections here. Retrain to look for a new species.")
        fitted, sampled = reliability_of(index, label)
        heard = f"SELECT count(*) FROM checked JOIN detections USING ({COLUMNS}) WHERE species = ?"
        (right,) = index.database.execute(f"{heard} AND verdict = ?", (label, RIGHT)).fetchone()
        return _page(
            survey,
            "species",
            label=label,
            own=index.species[label],
            is_raised=label in index.raised,
            sampled=sampled,
            right=right,
            wanted=wanted,
            fit=fitted and _fit(fitted, wanted, index.species[label].threshold),
        )


def _fit(fitted: Reliability, wanted: float, in_force: float) -> dict[str, Any]:
    """A threshold is None where no score gives the precision."""
    floors, bands = fitted.floors.tolist(), fitted.lowest_band(wanted)
    kept = np.cumsum(fitted.shares[::-1])[::-1].tolist()
    # Just under each band, since a detection has to lie above its threshold.
    under = [plain_between(max(low, high - 1e-3), high) for low, high in pairwise(floors)]
    thresholds = [in_force, *under, None]
    rows = np.unique(np.linspace(0, len(floors) - 1, MOST_ROWS).round().astype(int)).tolist()
    return {
        "now": fitted.precision(0),
        "thresholds": [thresholds[int(each)] for each in bands],
        "is_enough": bands.high == 0,
        "kept": [*kept, 0][int(bands.high)],
        "more": fitted.more_needed(wanted),
        "rows": [
            _ScoreRow(floors[each], fitted.chance(each), kept[each], fitted.precision(each))
            for each in reversed(rows)
        ],
    }


def retraining(survey: Survey) -> bytes:
    with survey.index() as index:
        if not survey.former.is_file():
            raise InputError("Nothing has been retrained since the server started.")
        named = {label for label, counts in index.verdict_counts().items() if counts[RIGHT]}
        return _page(
            survey,
            "changes",
            changes=changes(index),
            least=LEAST_EXAMPLES,
            unlearned=sorted(named - {*survey.names, *index.retrained}),
        )
