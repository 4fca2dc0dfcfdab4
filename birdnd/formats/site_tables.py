"""The user's table of sites: which recordings were made where, and in which time zone."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import tzinfo
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, NamedTuple

from birdnd.audio.metadata import parse_timezone
from birdnd.errors import InputError, counted, some_of
from birdnd.formats.text import normal_text, unescape_formula

if TYPE_CHECKING:
    import pandas as pd

    from birdnd.formats.tables import Table

PATH, SITE = ("path", "folder", "file"), ("site", "site_name", "site_id")
LATITUDE, LONGITUDE, ZONE = (
    ("latitude", "lat"),
    ("longitude", "lon", "long"),
    ("timezone", "tz", "zone"),
)


class Site(NamedTuple):
    name: str
    latitude: float | None
    longitude: float | None
    zone: tzinfo | None


@dataclass(frozen=True)
class SiteTable:
    """`by_path` is by folder, file or pattern, as the table has them."""

    path: Path
    by_path: dict[str, Site]

    def of_recordings(self, names: Iterable[str], base: Path) -> dict[str, Site]:
        """By their `names` below the input folder `base`. The narrowest row that fits counts."""
        patterns = sorted((each for each in self.by_path if "*" in each), key=len, reverse=True)
        bases = ["", *(f"{_spelled(each.as_posix())}/" for each in (base, base.absolute()))]

        def rows_for(name: str) -> Iterator[str]:
            path = PurePosixPath(normal_text(name))
            for part in map(str, (path, *path.parents)):
                spellings = [_spelled(start + part) for start in bases]
                yield from (each for each in spellings if each in self.by_path)
                yield from (
                    row for row in patterns if any(_fits(each, row) for each in spellings[:2])
                )
                if part == str(path):
                    yield from (row for row in patterns if row != "*" and _fits(path.name, row))

        rows = {name: next(rows_for(name), None) for name in names}
        if strays := [name for name, row in rows.items() if row is None]:
            raise InputError(
                f"{self.path} gives no site for {counted(len(strays), 'recording')}: "
                f"{some_of(strays, 3)}. Add a row with their folder in the column path."
            )
        return {name: self.by_path[row] for name, row in rows.items() if row}


def _fits(name: str, pattern: str) -> bool:
    # Names hold brackets too.
    return PurePosixPath(name).full_match(pattern.replace("[", "[[]"))


def _spelled(path: str) -> str:
    return str(PurePosixPath(normal_text(path).replace("\\", "/")))


def read_sites(path: Path) -> SiteTable:
    # Imported late, so that a plain prediction does not wait for pandas.
    from birdnd.formats.tables import read_table

    if not path.is_file():
        raise InputError(
            f"There is no table of sites {path.absolute()}. "
            "Name it with sites=, or add sites=null to go without."
        )
    table = read_table(path, *PATH, *SITE, *LATITUDE, *LONGITUDE, *ZONE)
    names = table.column(*SITE).map(unescape_formula)
    if names.empty:
        raise InputError(f"{path} lists no sites. Add a row for each.")
    is_respelt = names.groupby(names.str.casefold()).transform("first") != names
    table.refuse(is_respelt, str(names.name), "stands above in other capitals. Spell it alike")
    paths = table.optional(*PATH).map(unescape_formula)
    paths = paths.where(paths != "", names).map(_spelled)
    is_disputed = names.groupby(paths).transform("first") != names
    table.refuse(is_disputed, str(names.name), "has the path of another site. Correct one of them")
    north, east = _degrees(table, LATITUDE, 90), _degrees(table, LONGITUDE, 180)
    zones = [
        parse_timezone(text or None, f"{path}, line {line}: {text!r}")
        for line, text in _given(table, ZONE).items()
    ]
    sites: dict[str, Site] = {}
    for line, row in zip(
        names.index, map(Site, names, north, east, zones, strict=True), strict=True
    ):
        if (row.latitude is None) != (row.longitude is None):
            raise InputError(f"{path}, line {line}: give both the latitude and the longitude.")
        # A site of several rows needs its facts only once.
        facts = [{*pair} - {None} for pair in zip(row, sites.get(row.name, row), strict=True)]
        if any(len(each) > 1 for each in facts):
            raise InputError(
                f"{path}, line {line}: an earlier row gives {row.name} another place or time "
                "zone. Correct one of them, or name the two sites differently."
            )
        sites[row.name] = Site._make(each.pop() if each else None for each in facts)
    return SiteTable(path, {own: sites[name] for own, name in zip(paths, names, strict=True)})


def _given(table: Table, column: tuple[str, ...]) -> pd.Series[str]:
    """R writes NA for a blank."""
    return table.optional(*column).replace("NA", "")


def _degrees(table: Table, column: tuple[str, ...], most: float) -> list[float | None]:
    text = _given(table, column)
    degrees = text.str.replace("\N{MINUS SIGN}", "-").str.replace(",", ".").str.removesuffix("°")
    values = degrees.where(degrees.str.fullmatch(r"[+-]?\d+(\.\d+)?([eE][+-]?\d+)?")).astype(float)
    table.refuse(
        (text != "") & ~(values.abs() <= most),
        str(text.name),
        f"is not in decimal degrees from -{most} to {most}. South and west are negative",
    )
    return [None if math.isnan(each) else each for each in values]
