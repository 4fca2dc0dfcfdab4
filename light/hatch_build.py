"""The project's own metadata, with the packages for training moved to the extra `train`."""

import runpy
import tomllib
from pathlib import Path
from typing import Any

from hatchling.metadata.plugin.interface import MetadataHookInterface


class LightMetadata(MetadataHookInterface):
    def update(self, metadata: dict[str, Any]) -> None:
        root = Path(self.root).parent
        full = tomllib.loads((root / "pyproject.toml").read_text("utf-8"))["project"]
        is_light = runpy.run_path(str(root / "birdnd/installation.py"))["is_light"]
        metadata |= {key: full[key] for key in metadata["dynamic"]}
        metadata["dependencies"] = list(filter(is_light, full["dependencies"]))
        train = [each for each in full["dependencies"] if not is_light(each)]
        metadata["optional-dependencies"] = {"train": train}
