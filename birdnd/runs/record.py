"""What an experiment remembers, so that later commands need only `out=`."""

import os
from pathlib import Path
from typing import Any

from pydantic import Field

from birdnd.encoders.choice import FORMAT_1_ENCODER, KEYED_SECTIONS
from birdnd.errors import InputError
from birdnd.settings import Settings
from birdnd.storage import write_json
from birdnd.values import Frozen, SpeciesName, flattened

RECORD_NAME = "experiment.json"
RECORDED_SECTIONS = ("split", *KEYED_SECTIONS, "data", "cache")
# A record that lacks one of these means what format 1 did, and not the present default.
FORMAT_1_KEYS = {"split.faint_db": 0, "data.soundscapes": False} | FORMAT_1_ENCODER


class Record(Frozen):
    """`aliases` has the names by which runs of format 1 know the corpus."""

    listing: str
    paths: dict[str, tuple[str, str]]
    keys: dict[str, Any]
    names: dict[str, SpeciesName]
    aliases: dict[str, str] = Field(default_factory=dict)


def read_record(out: Path) -> Record:
    """Empty if the experiment is new."""
    if not (path := out / RECORD_NAME).is_file():
        return Record(listing="", paths={}, keys={}, names={})
    return Record.read(path, damaged_record(path))


def damaged_record(path: Path) -> InputError:
    return InputError(
        f"{path} is damaged, or is not birdnd's. Move it away and run your first training command "
        "again, which finds the networks that are already trained. Or choose another out=."
    )


def recorded_keys(out: Path) -> dict[str, Any]:
    """The corpus, split, encoder and cache keys of the experiment; none if it is new."""
    record = read_record(out)
    paths = {}
    for key, (relative, absolute) in record.paths.items():
        # The experiment may have moved with its project, or alone.
        moved_along = os.path.normpath(out.resolve() / relative)
        paths[key] = moved_along if Path(moved_along).exists() else absolute
    unwritten = FORMAT_1_KEYS if record.keys else {}
    # Nothing else is taken from a file that may have come from someone else.
    keys = (unwritten | record.keys | paths).items()
    return {key: value for key, value in keys if key.partition(".")[0] in RECORDED_SECTIONS}


def check_fits(settings: Settings, listing: str) -> None:
    """Refuse a corpus or split that would make the experiment's runs incomparable.

    `listing` names the corpus by its files and labels, so a corpus that has moved still fits.
    """
    out, recorded = settings.out, recorded_keys(settings.out)
    if not recorded:
        return
    same_place = Path(recorded["data.root"]).resolve() == settings.data.root.resolve()
    if not same_place and listing != read_record(out).listing:
        raise InputError(
            f"{out} is an experiment on the corpus {recorded['data.root']}, not on "
            f"{settings.data.root}. Give the new corpus a folder of its own with out=."
        )
    for name, value in settings.split:
        if recorded.get(f"split.{name}", value) != value and any((out / "runs").glob("*")):
            raise InputError(
                f"The runs in {out} use split.{name}={recorded[f'split.{name}']}. "
                "Give another split a folder of its own with out=."
            )


def write_record(
    folder: Path,
    settings: Settings,
    listing: str,
    names: dict[str, SpeciesName],
    aliases: dict[str, str],
) -> None:
    keys = dict(flattened(settings.model_dump(include=set(RECORDED_SECTIONS))))
    paths = {
        key: _portable(keys.pop(key), settings.out)
        for key in list(keys)
        if isinstance(keys[key], Path)
    }
    record = {"listing": listing, "paths": paths, "keys": keys, "names": names}
    write_json(folder / RECORD_NAME, record | {"aliases": aliases})


def _portable(path: Path, out: Path) -> tuple[str, str]:
    """The path from `out`, if both lie in the working folder, and the absolute one."""
    path, out = path.resolve(), out.resolve()
    inside = all(each.is_relative_to(Path.cwd()) for each in (path, out))
    return os.path.relpath(path, out) if inside else str(path), str(path)
