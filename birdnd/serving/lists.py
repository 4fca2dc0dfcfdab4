"""Choosing which detections to show: by the user's filter, or by what is best checked next."""

from datetime import date
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from birdnd.decision.probabilities import MOST_VERDICTS, Reliability
from birdnd.errors import InputError
from birdnd.formats.verdicts import RIGHT, UNSURE, WRONG
from birdnd.report.clocks import UNDATED
from birdnd.serving.indexed import Index, Window
from birdnd.storage import digest
from birdnd.values import Frozen, Share

PAGE_SIZE = 24
COLUMNS = "species, recording, start_ms, end_ms"
# The square of a number modulo a prime is random enough, and SQLite has no seeded generator.
_MIXED = "((recording + start_ms * 48271 + :salt) % 2147483647)"
LOT = f"{_MIXED} * {_MIXED} % 2147483647"
ORDERS = {
    "best": "score DESC",
    "place": "site, day, (SELECT start || shown FROM recordings WHERE id = recording), start_ms",
    "days": "species, site, day",
    # It ranks as the distance between the logits does.
    "teach": "abs(score - :threshold) / (score + :threshold - 2 * score * :threshold + 1e-12)",
    "sample": LOT,
}
VERDICTS = (RIGHT, WRONG, UNSURE)
SUGGESTIONS = ("days", "teach", "sample")


class Filter(Frozen):
    """As the page's form gives it. `around_s` of sound are played before and after a window."""

    species: str = ""
    site: str = ""
    first: date | None = None
    last: date | None = None
    least: Share | None = None
    most: Share | None = None
    show: Literal["all", "unchecked", "right", "wrong", "unsure", "new"] = "all"
    order: Literal["best", "place", "days", "teach", "sample"] = "best"
    page: Annotated[int, Field(ge=0, le=10**6)] = 0
    around_s: Annotated[int, Field(ge=0, le=15)] = 2

    @property
    def shrinks(self) -> bool:
        """Whether a window leaves the list once it is marked."""
        return self.show == "unchecked" or self.order in SUGGESTIONS


def listed(index: Index, chosen: Filter) -> tuple[list[Window], int]:
    """One page of windows, and how many there are in all."""
    if chosen.order in ("teach", "sample") and not chosen.species:
        raise InputError("That list is for one species at a time. Choose a species.")
    if chosen.order == "sample":
        chosen = Filter(species=chosen.species, order="sample", page=chosen.page)
    if chosen.shrinks and chosen.show in VERDICTS:
        raise InputError("That order suggests unmarked windows. For marked ones, choose another.")
    values = _values(index, chosen)
    table = "detections"
    if chosen.order == "teach":
        table = "(SELECT * FROM detections UNION ALL SELECT * FROM misses)"
    if chosen.show in VERDICTS:
        # Not every window with a verdict is a detection.
        scores = f"SELECT {COLUMNS}, score FROM detections"
        table = f"checked LEFT JOIN ({scores}) USING ({COLUMNS})"
    elif chosen.shrinks:
        table += f" LEFT JOIN (SELECT {COLUMNS}, verdict FROM checked) USING ({COLUMNS})"
    rows = f"FROM {table} WHERE {' AND '.join(_conditions(chosen))}"
    if chosen.order == "days":
        # SQLite takes the other columns from the row with the greatest score.
        best = (
            f"SELECT {COLUMNS}, site, day, max(score) AS score {rows} GROUP BY species, site, day"
        )
        index.database.execute(f"CREATE TEMP TABLE best AS {best}", values)
        confirmed = f"SELECT species, site, day FROM checked WHERE verdict = '{RIGHT}'"
        rows = f"FROM best WHERE (species, site, day) NOT IN ({confirmed})"
    (total,) = index.database.execute(f"SELECT count(*) {rows}", values).fetchone()
    query = f"SELECT {COLUMNS}, score {rows} ORDER BY {ORDERS[chosen.order]}, {COLUMNS}"
    page = f"LIMIT {PAGE_SIZE} OFFSET {PAGE_SIZE * chosen.page}"
    return [Window(*row) for row in index.database.execute(f"{query} {page}", values)], total


def _conditions(chosen: Filter) -> list[str]:
    wanted = {
        "species = :species": chosen.species,
        "site = :site": chosen.site,
        "day >= :first": chosen.first,
        f"day <= :last AND day != {UNDATED}": chosen.last,
        "score >= :least": chosen.least is not None,
        "score <= :most": chosen.most is not None,
        "verdict IS NULL": chosen.shrinks,
        "verdict = :show": chosen.show in VERDICTS,
        f"({COLUMNS}) IN (SELECT {COLUMNS} FROM gained)": chosen.show == "new",
    }
    return ["true", *(condition for condition, is_set in wanted.items() if is_set)]


def _values(index: Index, chosen: Filter) -> dict[str, Any]:
    own = index.species.get(chosen.species)
    days = {name: day.toordinal() for name, day in chosen if isinstance(day, date)}
    # Each retraining gets a sample of its own, since it has learned the former one.
    salt = int(digest([chosen.species, own and own.scorer]), 16)
    return dict(chosen) | days | {"salt": salt, "threshold": own.threshold if own else 0.5}


def reliability_of(index: Index, species: str) -> tuple[Reliability | None, int]:
    """From the random sample as far as it is marked without a gap, and the size of that.

    Other verdicts are on windows that somebody chose. An unsure one counts as wrong.
    """
    rows = f"detections LEFT JOIN checked USING ({COLUMNS}) WHERE species = :species"
    query = f"SELECT score, verdict FROM {rows} ORDER BY {LOT}, {COLUMNS} LIMIT {MOST_VERDICTS}"
    drawn = index.database.execute(query, _values(index, Filter(species=species))).fetchall()
    count = [*(verdict for _, verdict in drawn), None].index(None)
    if not count:
        return None, 0
    every = index.database.execute("SELECT score FROM detections WHERE species = ?", (species,))
    population = np.fromiter((score for (score,) in every), np.float64)
    scores, verdicts = zip(*drawn[:count], strict=True)
    return Reliability(population, np.array(scores), np.array(verdicts) == RIGHT), count
