"""The folder of an installed model, and whether its files are as they were written."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from birdnd.pretrained.catalogue import PUBLISHED
from birdnd.pretrained.non_birds import BIRDS, is_known_non_bird
from birdnd.storage import content_hash, digest, write_bytes, write_json
from birdnd.values import SpeciesName

# Count up when converting gives a graph with other results. Models then install afresh.
CONVERSION = 1
GRAPH, LABELS, RANGES = "network.onnx", "labels.json", "ranges.onnx"


@dataclass(frozen=True)
class Installed:
    # ONNX, from `audio` [window, sample] to `embedding` and `logits`.
    graph: Path
    # In the order of the logits.
    labels: tuple[SpeciesName, ...]
    digest: str
    # ONNX, from `place` [row, (latitude, longitude, week 1 to 48 or -1)] to `occurrence`.
    ranges: Path | None
    # The positions of the labels that are other animals, people or noise.
    non_birds: frozenset[int]


def home() -> Path:
    chosen = os.environ.get("BIRDND_HOME")
    if chosen:
        return Path(chosen).expanduser().absolute()
    return platformdirs.user_cache_path("birdnd", appauthor=False)


class ModelFolder:
    """A file counts only once the record lists it, and the record is written last."""

    def __init__(self, name: str) -> None:
        self.digest = digest([PUBLISHED[name].network_sha256, CONVERSION])
        self.path = home() / f"{name}-{self.digest}"
        self.record = self.path / "installed.json"

    def check(self) -> tuple[Installed | None, list[Path]]:
        """What can be used, and the files that are damaged."""
        if not self.record.exists():
            return None, []
        hashes = self._hashes()
        if not hashes.keys() >= {GRAPH, LABELS}:
            return None, [self.record]
        whole = {name for name, known in hashes.items() if content_hash(self.path / name) == known}
        damaged = [self.path / name for name in hashes if name not in whole]
        if not whole >= {GRAPH, LABELS}:
            return None, damaged
        rows = json.loads((self.path / LABELS).read_bytes())
        labels = tuple(SpeciesName(*row[:2]) for row in rows)
        # After its two names a row has its taxonomic class, where the makers give that.
        non_birds = frozenset(
            position
            for position, row in enumerate(rows)
            if row[2:] not in ([], [""], [BIRDS]) or is_known_non_bird(labels[position])
        )
        ranges = self.path / RANGES if RANGES in whole else None
        return Installed(self.path / GRAPH, labels, self.digest, ranges, non_birds), damaged

    def store(self, files: Mapping[str, bytes]) -> None:
        """Other files stay if they are whole."""
        hashes = {
            name: known
            for name, known in self._hashes().items()
            if name not in files and content_hash(self.path / name) == known
        }
        for name, content in files.items():
            write_bytes(self.path / name, content)
            hashes[name] = content_hash(self.path / name)
        write_json(self.record, hashes)

    def _hashes(self) -> dict[str, str]:
        try:
            hashes = json.loads(self.record.read_bytes())
        except FileNotFoundError, ValueError:
            return {}
        return hashes if isinstance(hashes, dict) else {}
