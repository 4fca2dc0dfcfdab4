"""What a corpus reader returns."""

from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from birdnd.errors import InputError
from birdnd.formats.annotations import Selection
from birdnd.values import MAX_SPECIES, SpeciesName


@dataclass(frozen=True)
class Clip:
    """A recording, or a window of one, with its labels.

    `species` has the primary label first, and is empty for nocall. A clip with `absent` species
    says nothing about the others. `unit` names the recordist or site that must stay on one side
    of the split. A recording with `selections` is cut into windows once its length is known.
    """

    path: Path
    name: str
    species: tuple[str, ...] = ()
    unit: str = ""
    absent: tuple[str, ...] = ()
    selections: tuple[Selection, ...] | None = None
    window: int | None = None
    # Field audio beside a corpus of close recordings, which validation takes as it is.
    is_soundscape: bool = False
    # Its channel has been chosen already.
    is_excerpt: bool = False
    # The recording that an excerpt was cut from, and the hash that its bytes then had, if known.
    source: Path | None = None
    source_hash: str = ""


@dataclass
class Listing:
    """Clips, and what the user should hear about them before training."""

    clips: list[Clip] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    names: dict[str, SpeciesName] = field(default_factory=dict)


def check_species_count(species: Collection[str], source: Path) -> None:
    if len(species) > MAX_SPECIES:
        raise InputError(
            f"{source} has {len(species)} species, and the limit is {MAX_SPECIES}. "
            "Check that the labels are species."
        )
