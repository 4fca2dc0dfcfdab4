"""Writing into folders that people use too, without replacing or removing a file of theirs.

A hidden ledger in each folder lists the files that birdnd wrote there, with their digests.
"""

import json
import os
import re
import shutil
from collections.abc import Collection, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from itertools import count
from pathlib import Path

from birdnd.errors import InputError, some_of
from birdnd.locks import exclusive
from birdnd.storage import file_digest, write_json
from birdnd.terminal import say, warn

HIDDEN, KEPT = ".birdnd", "kept"
HEAD_BYTES = 1 << 14
# Format 1 kept no ledger, so its outputs are known by their names and by how they begin.
FORMAT_1 = {
    r"experiment\.json": rb'\{\s+"listing": "\w{12}",\s+"paths"',
    r"current\.json": rb'\{\s+"classifier": "classifier-',
    r"split\.csv": rb"file,start_s,birds,fold(,taught)?\n",
    r"species\.csv": rb"species,group,training,validation\n",
    r"metrics\.json": rb'\{\s+"rows": \d+,\s+"rows_left_out"',
    r"metrics_by_species\.csv": rb"species,rows,calls,precision,recall,auc,average_precision\n",
    r"compare\.csv": rb"experiment,label_noise,classifier,detector,rule,tuning,",
    r"windows\.csv": rb"\W*file\W+species\W+verdict\W+score\W+input\W+start_s\W+end_s",
    r".*\.html": rb'<!doctype html>.*<p class="kind">birdnd ',
    r".*\.json": rb'\{\s+"sample_rate": \d+,\s+"window_samples"',
    r".*\.safetensors": rb'.{8}\{"__metadata__":\{"birdnd":',
}
# These say nothing of themselves, and are known by the file that was written with them.
FORMAT_1_COMPANIONS = {
    r"compare\.png": "compare.csv",
    r"thresholds\.csv": "windows.csv",
    r"audit\.csv": "audit.html",
    r"submission\.csv": "experiment.json",
    r"(.*)\.onnx": r"\1.json",
}
# People work in these, and nothing tells whether they have.
WORKED_IN = ("audit.csv", "thresholds.csv")


class Ledger:
    """For each file below `folder`, the digests that it has as birdnd wrote it.

    The files of a `series` are written together, and those that a later turn lacks are removed.
    """

    def __init__(self, folder: Path) -> None:
        self.folder, self._path = folder, folder / HIDDEN / "files.json"
        self.digests: dict[str, list[str]] = {}
        self.series: list[str] = []
        if not self._path.is_file():
            self.digests = dict(_written_with_format_1(folder))
        else:
            try:
                stored = json.loads(self._path.read_bytes())
                self.digests, self.series = dict(stored["digests"]), list(stored["series"])
            except (ValueError, KeyError, TypeError) as error:
                raise InputError(
                    f"{self._path} is damaged, so birdnd cannot tell its own files from yours. "
                    "Delete that file. birdnd then names any file that you need to move."
                ) from error

    def add(self, files: Iterable[tuple[str, str]], to_series: bool) -> None:
        series = set(self.series)
        for name, digest in files:
            self.digests.setdefault(name, []).append(digest)
            if to_series:
                series.add(name)
        self.series = sorted(series)
        self.save()

    def save(self) -> None:
        write_json(self._path, {"digests": self.digests, "series": self.series})

    def is_edited(self, name: str) -> bool:
        path = self.folder / name
        return (
            name in self.digests and path.is_file() and file_digest(path) not in self.digests[name]
        )

    def require_own(self, names: Iterable[str]) -> None:
        unlisted = [self.folder / name for name in sorted(names) if name not in self.digests]
        foreign = [str(p) for p in unlisted if os.path.lexists(p) and not _begins_as_format_1(p)]
        if foreign:
            raise InputError(
                f"birdnd did not write {some_of(foreign, 3)}, and will not replace it. Move or "
                "rename it, or send birdnd's output elsewhere, as with out= or results=."
            )


def _written_with_format_1(folder: Path) -> Iterator[tuple[str, list[str]]]:
    for path in folder.iterdir() if folder.is_dir() else ():
        for pattern, companion in FORMAT_1_COMPANIONS.items():
            match = re.fullmatch(pattern, path.name)
            if match and _begins_as_format_1(folder / match.expand(companion)) and path.is_file():
                yield path.name, [] if path.name in WORKED_IN else [file_digest(path)]


def _begins_as_format_1(path: Path) -> bool:
    starts = [start for name, start in FORMAT_1.items() if re.fullmatch(name, path.name)]
    if not starts or not path.is_file():
        return False
    with path.open("rb") as file:
        head = file.read(HEAD_BYTES)
    return any(re.match(start, head, re.DOTALL) for start in starts)


def require_own(folder: Path, names: Iterable[str]) -> None:
    """Refuse, before the slow work, what `publishing` would refuse after it."""
    Ledger(folder).require_own(names)


def adopt(folder: Path, files: Iterable[tuple[str, str]], series: bool = False) -> None:
    """Count these names and digests as birdnd's own, on evidence from format 1."""
    with _locked(folder):
        Ledger(folder).add(files, series)


def _locked(folder: Path) -> AbstractContextManager[None]:
    (folder / HIDDEN).mkdir(parents=True, exist_ok=True)
    return exclusive(folder / HIDDEN / "lock", f"writing to {folder}")


@contextmanager
def publishing(folder: Path, series: bool = False) -> Iterator[Path]:
    """Yield a folder to write outputs to. They move to `folder` only once all are whole.

    People review tables in place, so a file that is not as birdnd wrote it is kept aside.
    """
    staging = folder / HIDDEN / "staging"
    with _locked(folder):
        shutil.rmtree(staging, ignore_errors=True)
        staging.mkdir()
        try:
            yield staging
            _move_in(staging, Ledger(folder), series)
        except OSError as error:
            # People know the file by the place that it was meant for.
            failed = Path(error.filename2 or error.filename or folder)
            inside = failed.is_relative_to(staging)
            error.filename = str(folder / failed.relative_to(staging) if inside else failed)
            raise
        finally:
            shutil.rmtree(staging, ignore_errors=True)


@contextmanager
def publishing_file(path: Path) -> Iterator[Path]:
    with publishing(path.parent) as staging:
        yield staging / path.name


def _move_in(staging: Path, ledger: Ledger, series: bool) -> None:
    folder = ledger.folder
    files = (path for path in staging.rglob("*") if path.is_file())
    fresh = {path.relative_to(staging).as_posix(): file_digest(path) for path in files}
    ledger.require_own(fresh)
    stale = set(ledger.series) - fresh.keys() if series else set()
    edited = set(filter(ledger.is_edited, fresh.keys() | stale))
    changed = [name for name in edited & fresh.keys() if file_digest(folder / name) != fresh[name]]
    keep_aside(folder, changed, "Outputs that may have been edited")
    # Both digests count as birdnd's until all has moved, so that a kill confuses nothing.
    ledger.add(fresh.items(), series)
    if removed := sorted((name for name in stale - edited if (folder / name).is_file()), key=len):
        say(f"Removing outputs that no longer apply: {some_of(removed, 3)}")
    for name in removed:
        (folder / name).unlink()
    for name in sorted(fresh):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (staging / name).replace(folder / name)
    gone = stale - edited
    # An edited file stays listed, to be kept aside if its output is ever asked for again.
    ledger.digests = {
        name: [fresh[name]] if name in fresh else digests
        for name, digests in ledger.digests.items()
        if name not in gone
    }
    ledger.series = sorted(set(ledger.series) - stale)
    ledger.save()


def keep_aside(folder: Path, names: Collection[str], what: str) -> None:
    present = [name for name in names if (folder / name).is_file()]
    if not present:
        return
    kept = next(path for number in count(1) if not (path := folder / KEPT / str(number)).exists())
    for name in present:
        (kept / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(folder / name, kept / name)
    warn(f"{what} are kept in {kept}")
