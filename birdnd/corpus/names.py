"""Common and scientific names, where the corpus has them."""

import re
from collections.abc import Collection
from pathlib import Path

from birdnd.formats.tables import Table, read_table
from birdnd.values import SpeciesName

NAME_TABLES = ("species.csv", "taxonomy.csv")
CODE_COLUMNS = ("ebird_code", "primary_label", "species_code", "species", "label")
SCIENTIFIC_COLUMNS = ("scientific_name", "sci_name")
# BirdNET's labels, such as "Parus major_Great Tit".
BOTH_NAMES = re.compile(r"([A-Z][a-z]+(?: [a-z-]+)+)_([^_]+)")


def names_in_table(table: Table, label_column: str | None = None) -> dict[str, SpeciesName]:
    codes = table.optional(*filter(None, [label_column]), *CODE_COLUMNS)
    # In 2020's table, the column called species holds the common name.
    common = table.optional("common_name", *(["species"] if table.find("ebird_code") else []))
    pairs = zip(common, table.optional(*SCIENTIFIC_COLUMNS), strict=True)
    return {code: SpeciesName(*pair) for code, pair in zip(codes, pairs, strict=True) if any(pair)}


def find_names(root: Path, species: Collection[str]) -> dict[str, SpeciesName]:
    """Names from the labels themselves, and from a table of them under `root`."""
    matches = filter(None, map(BOTH_NAMES.fullmatch, species))
    names = {match[0]: SpeciesName(match[2], match[1]) for match in matches}
    for path in (root / name for name in NAME_TABLES):
        if path.is_file():
            table = read_table(path, *CODE_COLUMNS, "common_name", *SCIENTIFIC_COLUMNS)
            names |= names_in_table(table)
    return names
