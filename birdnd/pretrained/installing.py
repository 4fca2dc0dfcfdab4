"""Installing a published model once, for every later use."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from birdnd.errors import InputError, suggestion
from birdnd.locks import exclusive
from birdnd.pretrained.catalogue import PUBLISHED, Published
from birdnd.pretrained.home import GRAPH, LABELS, RANGES, Installed, ModelFolder, home
from birdnd.storage import PARTIAL_SUFFIX
from birdnd.terminal import say, warn

__all__ = ["Installed", "install", "installed"]


def installed(name: str, source: Path | None = None) -> Installed:
    """Installs on first use, from `source` if there is one and otherwise from the makers."""
    if source is not None:
        return install(name, source)
    _published(name)
    folder = ModelFolder(name)
    present, damaged = folder.check()
    if present and not damaged:
        return present
    with _alone(name, folder):
        # Another process may have been installing or mending it.
        present, damaged = folder.check()
        if damaged:
            raise InputError(
                f"{damaged[0]} is missing or damaged. `birdnd download {name}` mends it; "
                "add input=FOLDER to use a copy of the model's files on this computer."
            )
        return present or _install(name, folder, None, None)


def install(name: str, source: Path | None = None) -> Installed:
    """Also mends what is damaged, and adds a range model that is missing."""
    published = _published(name)
    folder = ModelFolder(name)
    present, _ = folder.check()
    if not _is_complete(present, published):
        with _alone(name, folder):
            present, _ = folder.check()
            if not _is_complete(present, published):
                return _install(name, folder, source, present)
    assert present
    say(f"{published.title} is already installed in {folder.path}")
    return present


def _published(name: str) -> Published:
    if name not in PUBLISHED:
        raise InputError(
            f"There is no model '{name}' to download.{suggestion(name, PUBLISHED)} "
            f"Choose from {', '.join(PUBLISHED)}."
        )
    return PUBLISHED[name]


def _is_complete(present: Installed | None, published: Published) -> bool:
    return present is not None and (present.ranges is not None or not published.has_ranges)


@contextmanager
def _alone(name: str, folder: ModelFolder) -> Iterator[None]:
    try:
        folder.path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"Models cannot be installed in {home()} ({error.strerror}). "
            "Set the environment variable BIRDND_HOME to a folder that you can write to."
        ) from error
    with exclusive(folder.path / "install.lock", f"installing {PUBLISHED[name].title}"):
        for left_by_a_kill in folder.path.glob(f".*{PARTIAL_SUFFIX}"):
            left_by_a_kill.unlink()
        yield


def _install(
    name: str, folder: ModelFolder, source: Path | None, present: Installed | None
) -> Installed:
    published, downloads = PUBLISHED[name], folder.path / "downloads"
    if source is None:
        _download(name, downloads)
    try:
        files = _converted(name, source or downloads, present)
    except InputError as error:
        if source is not None:
            raise
        shutil.rmtree(downloads)
        reason = "what arrived is damaged, or not what its makers published"
        raise _not_downloaded(name, reason) from error
    folder.store(files)
    shutil.rmtree(downloads, ignore_errors=True)
    result, _ = folder.check()
    assert result
    say(
        f"{published.title} is installed in {folder.path}\n"
        f"Its licence is {published.licence}: for non-commercial use only, with credit to its "
        "makers. The same holds for any model that you build on it."
    )
    if not _is_complete(result, published):
        warn(
            "It has no range model, so species cannot be chosen by place and season. To add one, "
            f"run `birdnd download {name}`, or give it a folder with meta-model.tflite as input=."
        )
    return result


def _converted(name: str, path: Path, present: Installed | None) -> dict[str, bytes]:
    """The files that are still needed, as far as the source has them."""
    # Imported late, as only the first use needs them.
    from birdnd.pretrained.local_copies import Source
    from birdnd.pretrained.preparing import network_from, ranges_from

    source, files = Source(path), {}
    if present:
        species = len(present.labels)
    else:
        files[GRAPH], labels = network_from(source, name)
        files[LABELS], species = json.dumps(labels).encode(), len(labels)
    if PUBLISHED[name].has_ranges and (ranges := ranges_from(source, species)):
        files[RANGES] = ranges
    return files


def _download(name: str, folder: Path) -> None:
    from birdnd.pretrained.fetching import NotFetched, fetch

    published = PUBLISHED[name]
    megabytes = sum(each.size for each in published.downloads) / 1e6
    say(f"Downloading {published.title} from its makers ({megabytes:.0f} MB). This is needed once.")
    try:
        for download in published.downloads:
            fetch(download, folder)
    except NotFetched as error:
        raise _not_downloaded(name, str(error)) from error


def _not_downloaded(name: str, reason: str) -> InputError:
    published = PUBLISHED[name]
    addresses = "".join(f"\n  {each.address}" for each in published.downloads)
    return InputError(
        f"{published.title} could not be downloaded: {reason}. Run the same command again, or "
        f"use another computer to save this in a folder:{addresses}\n"
        f"Then bring that folder here, and run:\n  birdnd download {name} input=FOLDER"
    )
