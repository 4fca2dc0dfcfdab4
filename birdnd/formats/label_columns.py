"""Choosing the column that holds the species, once for all the tables of a corpus."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

from birdnd.audio.files import is_audio_name
from birdnd.errors import InputError, some_of
from birdnd.formats.annotations import is_species
from birdnd.formats.headers import header_key
from birdnd.formats.raven import HEADER
from birdnd.formats.tables import Table

# Of two columns that say the same, the earlier is taken.
SPECIES_NAMES = (
    *("ebird_code", "primary_label", "Species", "Species Code", "Species eBird Code"),
    *("Common Name", "Scientific Name", "english_cname", "English Name", "Latin Name"),
    *("Species Name", "Alpha Code", "Taxon", "sp", "spp", "birds", "Manual ID"),
)
# These hold whatever their author wanted to note, which is mostly the species.
GENERAL_NAMES = ("Annotation", "Annotations", "Label", "Labels", "Class", "Tag", "Tags")
LABEL_NAMES = (*SPECIES_NAMES, *GENERAL_NAMES)
_SPECIES_KEYS = [header_key(name) for name in SPECIES_NAMES]
_LABEL_KEYS = [header_key(name) for name in LABEL_NAMES]
# What Raven, warbleR and recorders fill in, by `header_key`.
MEASUREMENT = re.compile(
    r"(selection|selec|view|channel|start|end|path|soundfiles?|(begin|end|start|delta)"
    r"(time|file|path|date|clock|hour|sample).*|.*(file|filename|filepath|offset|hz|hzms))?"
)
# What people note beside the species.
OTHER_FIELD = re.compile(
    r"note|comment|remark|quality|confiden|certain|score|rating|type|behavio|sex|^age$|stage|"
    r"observer|annotator|analyst|review|verif|valid|check|initials|author|recordist|recorder|"
    r"site|locat|station|habitat|weather|date|time|distance|overlap|individual|count|background"
)
KIND_OF_SOUND = re.compile(
    r"(\w+ )?((sub)?songs?|calls?|alarm|drum(ming)?|flight|contact|begging|duet)", re.IGNORECASE
)
NUMBER = re.compile(r"[-+\d.,:/%eE ]*|NA")


@dataclass
class _Column:
    """The columns of one name, in the tables that have something in it."""

    name: str
    cells: dict[Path, list[str]] = field(default_factory=dict)

    @property
    def key(self) -> str:
        return header_key(self.name)

    def values(self, paths: Iterable[Path] | None = None) -> list[str]:
        return [cell for path in paths or self.cells for cell in self.cells.get(path, ()) if cell]

    def names_species(self) -> bool:
        is_like = bool(re.search("species|taxon", self.key)) and not OTHER_FIELD.search(self.key)
        return self.key in _SPECIES_KEYS or (is_like and self._has_words())

    def is_known(self) -> bool:
        return self.key in _LABEL_KEYS or self.names_species()

    def may_hold_labels(self, paths: Iterable[Path] | None = None) -> bool:
        """False for numbers, remarks, and kinds of sound such as song and call."""
        if self.names_species():
            return True
        values = self.values(paths)
        if 2 * sum(bool(KIND_OF_SOUND.fullmatch(value)) for value in values) > len(values):
            return False
        return self.is_known() or (self._has_words() and not OTHER_FIELD.search(self.key))

    def _has_words(self) -> bool:
        return not all(map(NUMBER.fullmatch, chain.from_iterable(self.cells.values())))

    def is_text(self) -> bool:
        return self.is_known() or (self._has_words() and not all(map(is_audio_name, self.values())))


def choose_label_columns(
    tables: Sequence[Table], wanted: str | None, must_exist: bool = True
) -> dict[Path, str]:
    """Each table's label column, by its name there. A table without labels is left out.

    `wanted` is `data.label_column`. Unless it `must_exist`, tables without it choose their own.
    """
    tables = [table for table in tables if len(table.cells)]
    if wanted and tables:
        if chosen := _as_named(tables, wanted):
            return chosen
        if must_exist:
            names = list(dict.fromkeys(name for each in tables for name in each.cells if name))
            raise InputError(
                f"{_first_of([table.path for table in tables])} has no labels in a column "
                f"{wanted}. Set data.label_column= to one of {some_of(list(map(str, names)), 40)}."
            )
    columns = _filled_columns(tables)
    if not columns:
        return {}
    best = _best(columns)
    if not best.is_known() and any(table.find("Species") for table in tables):
        # Its author meant to put the species there, and has not yet.
        raise _which_column_error([best])
    if best.key not in _SPECIES_KEYS and (
        richer := [column for column in columns if _looks_more_like_labels(column, best)]
    ):
        raise _which_column_error([*richer, best])
    chosen = {}
    labels = set(filter(is_species, best.values()))
    likely = [column for column in columns if column.may_hold_labels()]
    for table in tables:
        column = (
            best if table.path in best.cells else _equivalent_column(table, best, labels, likely)
        )
        if column:
            chosen[table.path] = str(table.find(column.name))
    return chosen


def is_one_to_one(rows: Iterable[tuple[str | None, str]]) -> bool:
    """Whether two columns say the same in other words, in the rows where both are filled."""
    pairs = {pair for pair in rows if all(pair)}
    return 0 < len(pairs) == len({left for left, _ in pairs}) == len({right for _, right in pairs})


def _as_named(tables: Sequence[Table], wanted: str) -> dict[Path, str]:
    chosen = {}
    for table in tables:
        names = filter(None, map(table.find, (wanted, *filter(header_key, wanted.split(",")))))
        if name := next((name for name in names if (table.cells[name] != "").any()), None):
            chosen[table.path] = name
    return chosen


def _filled_columns(tables: Sequence[Table]) -> list[_Column]:
    columns: dict[str, _Column] = {}
    for table in tables:
        # In birdnd's own tables, the other names only spell out the label.
        spelled_out = ("Common Name", "Scientific Name") if set(HEADER) <= set(table.cells) else ()
        for name, cells in table.columns():
            key = header_key(name)
            if any(cells) and name not in spelled_out and not MEASUREMENT.fullmatch(key):
                if key in columns and table.path in columns[key].cells:
                    key = f"{name} "
                columns.setdefault(key, _Column(name)).cells[table.path] = cells
    return [column for column in columns.values() if column.is_text()]


def _best(columns: Sequence[_Column]) -> _Column:
    likely = [column for column in columns if column.may_hold_labels()]
    known = [column for column in columns if column.is_known()]
    if not any(column.is_known() for column in likely):
        # Kinds of sound are labels too, in a study of one species.
        choices = known + likely
        if len(choices) != 1:
            raise _which_column_error(choices or columns)
        return choices[0]

    def rank(column: _Column) -> tuple[int, ...]:
        is_usual = column.key in _LABEL_KEYS
        place = _LABEL_KEYS.index(column.key) if is_usual else 0
        return column.names_species(), is_usual, len(column.values()), -place

    best = max(likely, key=rank)
    if rivals := [column for column in likely if column is not best and _is_rival(column, best)]:
        raise _which_column_error([best, *rivals])
    return best


def _is_rival(other: _Column, best: _Column) -> bool:
    """Whether someone who filled in both columns may have meant the other."""
    shared = [path for path in best.cells if path in other.cells]
    if not shared or all(other.cells[path] == best.cells[path] for path in shared):
        return False
    count, best_count = len(other.values(shared)), len(best.values())
    if other.names_species():
        rows = (zip(best.cells[path], other.cells[path], strict=True) for path in shared)
        return 2 * count > best_count and not is_one_to_one(chain.from_iterable(rows))
    if other.is_known():
        return count > best_count if best.key == "species" else 2 * count > best_count
    return not best.names_species() and 2 * count > best_count and len(set(other.values())) > 1


def _looks_more_like_labels(other: _Column, best: _Column) -> bool:
    """Whether a column that was passed over has more the look of labels than the one chosen."""
    shared = [path for path in best.cells if path in other.cells]
    if all(other.cells[path] == best.cells[path] for path in shared):
        return False
    values, best_values = other.values(shared), best.values()
    if 2 * sum(map(_is_only_a_sound, values)) > len(values):
        return False
    fuller, more_varied = len(values) - len(best_values), len(set(values)) - len(set(best_values))
    # A "Sound type" may well be the species.
    is_other_field = bool(OTHER_FIELD.search(other.key.replace("type", "")))
    if best.key == "annotation":
        # Raven offers this column for the label, so remarks beside it raise no doubt.
        return more_varied > 0 and not is_other_field
    return fuller > 0 or more_varied > 0 or (fuller == more_varied == 0 and not is_other_field)


def _is_only_a_sound(value: str) -> bool:
    """True for "alarm call", but not for "wren song"."""
    return all(map(KIND_OF_SOUND.fullmatch, value.split()))


def _equivalent_column(
    table: Table, best: _Column, labels: set[str], likely: Sequence[_Column]
) -> _Column | None:
    """The column in which a table has the same labels as the others have in `best`."""
    own = [
        each for each in likely if table.path in each.cells and each.may_hold_labels([table.path])
    ]
    alike = [column for column in own if not labels.isdisjoint(column.cells[table.path])]
    if len(alike) == 1:
        return alike[0]
    if doubtful := [each for each in own if each.is_known() or not table.find(best.name)]:
        raise InputError(
            f"{next(iter(best.cells))} has its labels under {best.name}, but {table.path} has "
            f"none there, and has {_shown(doubtful[0], [table.path])}. If both hold species, set "
            f"'data.label_column={best.name},{doubtful[0].name}'. Otherwise name the one that does."
        )
    return None


def _which_column_error(columns: Sequence[_Column]) -> InputError:
    paths = list(dict.fromkeys(path for column in columns for path in column.cells))
    return InputError(
        f"Which column of {_first_of(paths)} holds the species? There is "
        f"{some_of([_shown(column) for column in columns])}. "
        f"Name it, as in 'data.label_column={columns[0].name}'."
    )


def _shown(column: _Column, paths: Sequence[Path] | None = None) -> str:
    examples = [repr(value[:30]) for value in dict.fromkeys(column.values(paths))]
    return f"{column.name} ({some_of(examples, 3)})"


def _first_of(paths: Sequence[Path]) -> str:
    return f"{paths[0]} (one of {len(paths)} tables)" if len(paths) > 1 else str(paths[0])
