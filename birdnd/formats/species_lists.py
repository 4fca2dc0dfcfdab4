"""The species that a user wants reported."""

import re
from pathlib import Path

from birdnd.errors import InputError
from birdnd.formats.text import from_inert, read_text

SPECIES_COLUMNS = ("species", "primary_label", "scientific_name", "common_name")


def listed_species(value: str) -> list[str]:
    """Names from a table, from a file with one on each line, or typed with commas between."""
    path = Path(value).expanduser()
    if path.suffix.lower() not in (".txt", ".csv", ".tsv") and ("," in value or not path.is_file()):
        return [name.strip(" '\"") for name in value.strip("[]").split(",")]
    names = [line.strip(' \t,;"') for line in read_text(path).strip().split("\n")]
    header = {
        cell.strip(' "').casefold().replace(" ", "_") for cell in re.split("[,;\t]", names[0])
    }
    if header.intersection(SPECIES_COLUMNS):
        # Imported late, so that a plain prediction does not wait for pandas.
        from birdnd.formats.tables import read_table

        names = list(read_table(path).column(*SPECIES_COLUMNS))
    if not any(names):
        raise InputError(f"{path} lists no species. Add some, or leave out predict.species=.")
    return [from_inert(name) for name in names if name]
