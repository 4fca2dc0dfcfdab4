"""The species that a user wants reported."""

from pathlib import Path

from birdnd.errors import InputError
from birdnd.formats.headers import SEPARATOR_LINE, find_header, header_key
from birdnd.formats.text import read_lines, unescape_formula

SPECIES_COLUMNS = ("species", "primary_label", "scientific_name", "common_name")


def listed_species(value: str) -> list[str]:
    """Names from a table, from a file with one on each line, or typed with commas between."""
    path = Path(value).expanduser()
    if path.suffix.lower() not in (".txt", ".csv", ".tsv") and ("," in value or not path.is_file()):
        return [name.strip(" '\"") for name in value.strip("[]").split(",")]
    lines = read_lines(path)
    if find_header(lines, SPECIES_COLUMNS):
        # Imported late, so that a plain prediction does not wait for pandas.
        from birdnd.formats.tables import read_table

        cells = read_table(path, *SPECIES_COLUMNS).column(*SPECIES_COLUMNS)
        # A title that is the column's very name leaves the header among the rows.
        names = [cell for cell in cells if header_key(cell) != header_key(str(cells.name))]
    else:
        names = [
            line.strip(' \t\r\n,;"')
            for line in lines
            if not line.startswith("#") and not SEPARATOR_LINE.fullmatch(line)
        ]
    if not any(names):
        raise InputError(f"{path} lists no species. Add some, or leave out predict.species=.")
    return [unescape_formula(name) for name in names if name]
