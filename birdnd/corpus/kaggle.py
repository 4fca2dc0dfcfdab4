"""Reading a training table in any year's Kaggle layout."""

import re
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path, PurePosixPath

from birdnd.audio.files import find_files
from birdnd.corpus.clips import Clip, Listing, check_species_count
from birdnd.corpus.names import names_in_table
from birdnd.errors import InputError, some_of
from birdnd.formats.tables import Table, read_table
from birdnd.formats.text import normal_text
from birdnd.settings import NOCALL

TABLE_NAMES = ("train.csv", "train_metadata.csv")
AUDIO_FOLDERS = ("train_audio", "train_short_audio")
QUOTED = re.compile(r"""'((?:[^'\\]|\\.)*)'|"((?:[^"\\]|\\.)*)"|[‘“]([^‘“”,]*)[’”]""")  # noqa: RUF001


def training_table(root: Path) -> Path | None:
    return next((root / name for name in TABLE_NAMES if (root / name).is_file()), None)


def read_kaggle_corpus(path: Path, split_by: str) -> Listing:
    table = read_table(path, "filename", "primary_label", "ebird_code", "secondary_labels")
    primaries = table.column("ebird_code", "primary_label")
    check_species_count(set(primaries), path)
    filenames = table.column("filename")
    units = _units(table, split_by)
    # 2020 lists secondary species by their long names, which its primary_label column also has.
    codes = dict(zip(table.optional("primary_label"), primaries, strict=True))
    codes |= {code: code for code in primaries}
    audio = _AudioIndex(path)

    listing = Listing(names=names_in_table(table))
    clips: dict[Path, Clip] = {}
    outside: Counter[str] = Counter()
    repeats = 0
    for filename, primary, cell, unit in zip(
        filenames, primaries, table.optional("secondary_labels"), units, strict=True
    ):
        file = audio.find(filename, primary)
        if file is None:
            listing.missing.append(filename)
            continue
        secondaries = [cell] if cell in codes and cell else _split_labels(cell, codes)
        outside.update(label for label in secondaries if label not in codes)
        labels = [primary, *(codes[label] for label in secondaries if label in codes)]
        repeats += file in clips
        clip = clips.get(file) or Clip(file, audio.name(file), unit=unit)
        merged = dict.fromkeys(label for label in (*clip.species, *labels) if label != NOCALL)
        clips[file] = replace(clip, species=tuple(merged))

    if not clips:
        raise InputError(
            f"None of the {len(filenames)} files that {path} lists is in {audio.folder}. "
            "Put each at train_audio/<filename> or train_audio/<label>/<filename>."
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
        for part in re.split(r"[,;|]", cell.strip("[]")):
            words = part.split()
            spaced = part.strip() not in codes and any(word in codes for word in words)
            labels += words if spaced else [part.strip()]
    return [label for label in labels if label]


class _AudioIndex:
    """The audio beside a table, found despite slashes and letter case from another system."""

    def __init__(self, table: Path) -> None:
        folders = (table.parent / name for name in AUDIO_FOLDERS)
        self.folder = next((folder for folder in folders if folder.is_dir()), table.parent)
        self._exact = {self.name(path): path for path in find_files(self.folder)}
        self._folded: dict[str, list[Path]] = defaultdict(list)
        for name, path in self._exact.items():
            self._folded[name.casefold()].append(path)

    def name(self, path: Path) -> str:
        return normal_text(path.relative_to(self.folder).as_posix())

    def find(self, filename: str, label: str) -> Path | None:
        typed = PurePosixPath(filename.replace("\\", "/")).as_posix()
        names = (f"{label}/{typed}", typed, typed.removeprefix(f"{self.folder.name}/"))
        for name in names:
            if name in self._exact:
                return self._exact[name]
        for name in names:
            if len(alike := self._folded.get(name.casefold(), [])) == 1:
                return alike[0]
        return None
