"""Downloading a file, from where an earlier try stopped."""

import hashlib
from http import HTTPStatus
from pathlib import Path

import requests

from birdnd.pretrained.catalogue import Download
from birdnd.terminal import progress_bar

# To connect, and between one piece and the next.
TIMEOUT_S = (15.0, 60.0)
PIECE_BYTES = 1 << 16
UNFINISHED_SUFFIX = ".unfinished"
OTHER_FILE = "what arrived is not the file that its makers published"


class NotFetched(Exception):
    """The message is a clause that says why."""


def fetch(download: Download, folder: Path) -> None:
    """The file gets its name in the folder only once it is whole. The caller holds a lock."""
    path = folder / download.name
    if path.exists():
        return
    folder.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_name(path.name + UNFINISHED_SUFFIX)
    unfinished.touch()
    _complete(download, unfinished)
    if not _is_as_published(download, unfinished):
        unfinished.unlink()
        raise NotFetched(OTHER_FILE)
    unfinished.replace(path)


def _complete(download: Download, path: Path) -> None:
    """Tries again for as long as each try gets further."""
    while (held := path.stat().st_size) < download.size:
        reason = "the connection broke"
        try:
            _continue(download, path, held)
        except requests.RequestException as error:
            reason = _reason(error)
        if path.stat().st_size <= held:
            raise NotFetched(reason)


def _continue(download: Download, path: Path, held: int) -> None:
    # Sizes and ranges would count compressed bytes.
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={held}-"} if held else {})
    with requests.get(download.address, headers=headers, stream=True, timeout=TIMEOUT_S) as reply:
        reply.raise_for_status()
        start = held if reply.status_code == HTTPStatus.PARTIAL_CONTENT else 0
        expected = str(download.size - start)
        # A network's sign-in page must not take the place of what has arrived so far.
        if reply.headers.get("Content-Length", expected) != expected:
            raise NotFetched(OTHER_FILE)
        bar = progress_bar("Downloading", download.size - start)
        with path.open("ab" if start else "wb") as file, bar as advance:
            for piece in reply.iter_content(PIECE_BYTES):
                advance(file.write(piece))
                file.flush()
                if file.tell() > download.size:
                    return


def _reason(error: requests.RequestException) -> str:
    if isinstance(error, requests.HTTPError) and error.response is not None:
        return f"the server answered {error.response.status_code} {error.response.reason}"
    if isinstance(error, requests.exceptions.SSLError):
        return "the server's certificate could not be checked"
    if isinstance(error, requests.exceptions.ChunkedEncodingError):
        return "the connection broke"
    return "there is no connection, or the server does not answer"


def _is_as_published(download: Download, path: Path) -> bool:
    if path.stat().st_size != download.size:
        return False
    with path.open("rb") as file:
        return download.sha256 in (None, hashlib.file_digest(file, "sha256").hexdigest())
