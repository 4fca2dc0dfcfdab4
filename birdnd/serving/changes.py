"""What a retraining changed, from the index before it and after it."""

from collections import Counter
from pathlib import Path
from typing import NamedTuple

from birdnd.formats.verdicts import RIGHT, WRONG
from birdnd.serving.indexed import Index
from birdnd.serving.lists import COLUMNS


class Change(NamedTuple):
    """`days` count each site apart. The last two are a part and its whole: of the windows that
    were marked right or wrong, those that are called now."""

    species: str
    before: int
    after: int
    gained: int
    lost: int
    days_before: int
    days_after: int
    right: tuple[int, int]
    wrong: tuple[int, int]


def attach_former(index: Index, former: Path) -> None:
    """Adds the view `gained`. Without a `former` index, it is empty."""
    schema = "main"
    if former.is_file():
        index.database.execute(f"ATTACH ? AS {(schema := 'former')}", (str(former),))
    alike = " AND ".join(f"old.{each} = now.{each}" for each in COLUMNS.split(", "))
    index.database.execute(
        "CREATE TEMP VIEW gained AS SELECT * FROM main.detections AS now "
        f"WHERE NOT EXISTS (SELECT 1 FROM {schema}.detections AS old WHERE {alike})"
    )


def changes(index: Index) -> list[Change]:
    """Of each retrained species, once the former index is attached."""

    def count(rows: str, species: str, what: str = "1") -> int:
        query = f"SELECT count(*) FROM (SELECT {what} FROM {rows} WHERE species = ?)"
        return index.database.execute(query, (species,)).fetchone()[0]

    marked, found = index.verdict_counts(), []
    called = f"SELECT species, verdict FROM checked JOIN main.detections USING ({COLUMNS})"
    still = Counter(index.database.execute(called))
    for species in index.retrained:
        both = "former.detections", "main.detections"
        before, after = (count(each, species) for each in both)
        days = (count(each, species, "DISTINCT site, day") for each in both)
        gained = count("gained", species)
        right, wrong = ((still[species, each], marked[species][each]) for each in (RIGHT, WRONG))
        lost = before + gained - after
        found.append(
            Change(species, before, after, gained, lost, next(days), next(days), right, wrong)
        )
    return found
