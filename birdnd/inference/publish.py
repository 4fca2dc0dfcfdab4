"""Replacing a results folder's outputs without losing what cannot be made again."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from birdnd.errors import some_of
from birdnd.inference.store import ScoreStore
from birdnd.storage import file_digest
from birdnd.terminal import say, warn

STAGING, KEPT = ".staging", "kept"


@contextmanager
def publishing(results: Path, store: ScoreStore) -> Iterator[Path]:
    """Yield a folder to write outputs to. They replace the former ones only once all are whole.

    People review Raven tables in place, so a file that is not as birdnd wrote it is kept aside.
    """
    staging = results / STAGING
    shutil.rmtree(staging, ignore_errors=True)
    staging.mkdir()
    try:
        yield staging
        files = (path for path in staging.rglob("*") if path.is_file())
        fresh = {path.relative_to(staging).as_posix(): file_digest(path) for path in files}
        former = store.outputs()
        ours = former | set(fresh.items())
        store.set_outputs(ours)
        names = {name for name, _ in ours if (results / name).is_file()}
        edited = {name for name in names if (name, file_digest(results / name)) not in ours}
        keep_aside(results, edited & fresh.keys(), "Outputs that were edited")
        if stale := sorted(names - edited - fresh.keys(), key=len):
            say(f"Removing outputs that no longer apply: {some_of(stale, 3)}")
        for name in stale:
            (results / name).unlink()
        for name in fresh:
            (results / name).parent.mkdir(parents=True, exist_ok=True)
            (staging / name).replace(results / name)
        store.set_outputs(set(fresh.items()))
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def keep_aside(results: Path, names: set[str], what: str) -> None:
    present = [name for name in names if (results / name).is_file()]
    if not present:
        return
    folder = next(
        path for number in count(1) if not (path := results / KEPT / str(number)).exists()
    )
    for name in present:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(results / name, folder / name)
    warn(f"{what} are kept in {folder}")
