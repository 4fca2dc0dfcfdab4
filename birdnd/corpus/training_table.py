"""Reading a training table in any year's Kaggle layout."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path, PurePosixPath

from birdnd.audio.files import find_files, is_audio_name, without_audio_suffix
from birdnd.corpus.clips import Clip, Listing, check_species_count
from birdnd.corpus.label_files import not_used
from birdnd.corpus.names import names_in_table
from birdnd.errors import InputError, some_of
from birdnd.formats.annotations import OUTSIDE_BRACKETS, UNKNOWN_LABEL, labels_in
from birdnd.formats.label_columns import LABEL_NAMES, choose_label_columns
from birdnd.formats.selection_tables import FILES
from birdnd.formats.tables import Table, read_table
from birdnd.formats.text import normal_text
from birdnd.formats.time_columns import has_spans
from birdnd.terminal import say
from birdnd.values import NOCALL

TABLE_NAMES = ("train.csv", "train_metadata.csv")
AUDIO_FOLDERS = ("train_audio", "train_short_audio")
KAGGLE_LABELS = ("ebird_code", "primary_label")
QUOTED = re.compile(r"""'((?:[^'\\]|\\.)*)'|"((?:[^"\\]|\\.)*)"|[‘“]([^‘“”,]*)[’”]""")  # noqa: RUF001


def training_table(root: Path) -> Path | None:
    return next((root / name for name in TABLE_NAMES if (root / name).is_file()), None)


def audio_folder(root: Path) -> Path:
    return next((root / name for name in AUDIO_FOLDERS if (root / name).is_dir()), root)


def read_kaggle_corpus(path: Path, split_by: str, label_column: str | None = None) -> Listing:
    table = read_training_table(path, label_column)
    if table.cells.empty:
        raise InputError(f"{path} has no rows. List each recording in it, with its species.")
    column = None if label_column else table.find(*KAGGLE_LABELS)
    if not column:
        chosen = choose_label_columns([table], label_column)
        column = chosen.get(path) or str(table.column(*KAGGLE_LABELS).name)
        say(f"Taking the labels from {path}, column {column}")
    primaries = table.column(column, blanks=True)
    check_species_count(set(primaries), path)
    filenames = file_column(table)
    units = _units(table, split_by)
    labels_of = _labels_by_cell(set(primaries))
    # 2020 lists secondary species by their long names, which its primary_label column also has.
    codes = {
        name: labels_of[cell][0]
        for name, cell in zip(table.optional("primary_label"), primaries, strict=True)
        if name and len(labels_of[cell]) == 1
    }
    codes |= {label: label for labels in labels_of.values() for label in labels}
    audio = AudioIndex(path, set(codes.values()))

    listing = Listing(names=names_in_table(table, column))
    clips: dict[Path, Clip] = {}
    outside: Counter[str] = Counter()
    repeats, unsure = 0, []
    for filename, primary, cell, unit in zip(
        filenames, primaries, table.optional("secondary_labels"), units, strict=True
    ):
        if not labels_of[primary]:
            unsure.append(filename)
            continue
        file = audio.find(filename, primary)
        if file is None:
            listing.missing.append(filename)
            continue
        secondaries = [cell] if cell in codes and cell else _split_labels(cell, codes)
        outside.update(label for label in secondaries if label not in codes)
        labels = [*labels_of[primary], *(codes[label] for label in secondaries if label in codes)]
        repeats += file in clips
        clip = clips.get(file) or Clip(file, audio.name(file), unit=unit)
        merged = dict.fromkeys(
            label for label in (*clip.species, *labels) if label.casefold() != NOCALL
        )
        clips[file] = replace(clip, species=tuple(merged))

    if unsure and len(unsure) == len(filenames):
        raise InputError(f"{path} has no sure label under {column}. Fill that column in.")
    if not clips:
        raise InputError(
            f"None of the {len(filenames)} files that {path} lists is in "
            f"{audio.folder.absolute()}. "
            "Put each at train_audio/<filename> or train_audio/<label>/<filename>."
        )
    if unsure:
        listing.notes.append(not_used(f"Rows of {path} without a sure label", unsure))
    if whole := sorted(label for label in set(codes.values()) if len(labels_in(label)) > 1):
        listing.notes.append(
            f"These labels each count as one species: {some_of(list(map(repr, whole)))}. "
            "Put a recording's other species under secondary_labels."
        )
    if has_spans(list(table.cells.columns)):
        listing.notes.append(
            f"The start and end times in {path} are not used: each row labels a whole recording. "
            "To label only those stretches, set data.layout=annotations."
        )
    if repeats:
        listing.notes.append(f"Rows of {path} that repeat a file: {repeats}. Labels were merged.")
    if outside:
        listing.notes.append(
            f"Secondary labels that are no recording's primary label: {outside.total()} "
            f"({some_of(sorted(outside))}). They are not learned."
        )
    listing.clips = list(clips.values())
    return listing


def read_training_table(path: Path, label_column: str | None) -> Table:
    expected = (*FILES, *LABEL_NAMES, "secondary_labels", *filter(None, [label_column]))
    return read_table(path, *expected)


def file_column(table: Table) -> list[str]:
    """Under one of the usual names, or else the first column that is all names of recordings."""
    holding_audio = (
        str(name) for name, cells in table.cells.items() if all(map(is_audio_name, cells))
    )
    return list(table.column(table.find("filename", *FILES) or next(holding_audio, "filename")))


def _labels_by_cell(cells: Collection[str]) -> dict[str, list[str]]:
    """The sure labels of each cell. "Tit, Blue" is one name, unless a part is a label elsewhere."""
    found = {}
    for cell in cells:
        labels = labels_in(cell, cells)
        if len(labels) > 1 and not any(label.rstrip("?") in cells for label in labels):
            labels = [cell]
        found[cell] = [label for label in labels if not UNKNOWN_LABEL.fullmatch(label)]
    return found


def _units(table: Table, split_by: str) -> list[str]:
    if split_by == "recording":
        return [""] * len(table.cells)
    aliases = {"recordist": ("author",), "site": ("location",)}.get(split_by, ())
    if not table.find(split_by, *aliases):
        raise InputError(
            f"{table.path} has no column {split_by}. "
            f"Set split.by to recording or to one of {some_of(list(table.cells.columns), 40)}."
        )
    return list(table.optional(split_by, *aliases))


def _split_labels(cell: str, codes: dict[str, str]) -> list[str]:
    """Labels from a Python list, or from a list as someone would type it."""
    if cell.startswith("[") and (quoted := QUOTED.findall(cell)):
        labels = [re.sub(r"\\(.)", r"\1", "".join(groups)).strip() for groups in quoted]
    else:
        labels = []
        for part in re.split(f"[,;|]{OUTSIDE_BRACKETS}", cell.strip("[]")):
            words = part.split()
            spaced = part.strip() not in codes and any(word in codes for word in words)
            labels += words if spaced else [part.strip()]
    return [label for label in labels if label]


class AudioIndex:
    """The audio beside a table, found despite another system's spelling or a converted format."""

    def __init__(self, table: Path, labels: Collection[str] = ()) -> None:
        self.folder = audio_folder(table.parent)
        self._labels = labels
        self._exact = {self.name(path): path for path in find_files(self.folder)}
        self._folded: dict[str, list[Path]] = defaultdict(list)
        self._by_stem: dict[str, list[Path]] = defaultdict(list)
        for name, path in self._exact.items():
            self._folded[name.casefold()].append(path)
            self._by_stem[_bare(name)].append(path)
            if "/" in name:
                self._by_stem[f"*/{_bare(name).rpartition('/')[2]}"].append(path)

    def name(self, path: Path) -> str:
        return normal_text(path.relative_to(self.folder).as_posix())

    def find(self, filename: str, label: str) -> Path | None:
        typed = PurePosixPath(filename.replace("\\", "/")).as_posix()
        names = (f"{label}/{typed}", typed, typed.removeprefix(f"{self.folder.name}/"))
        for name in names:
            if name in self._exact:
                return self._exact[name]
        for alike in (
            *(self._folded.get(name.casefold(), []) for name in names),
            *(self._by_stem.get(_bare(name), []) for name in names),
        ):
            if len(alike) == 1:
                return alike[0]
        # A name without a folder may lie in any, except in that of another species.
        alike = self._by_stem.get(f"*/{_bare(typed)}", [])
        if len(alike) == 1 and self.name(alike[0]).partition("/")[0] not in self._labels:
            return alike[0]
        return None


def _bare(name: str) -> str:
    return without_audio_suffix(name).casefold()
