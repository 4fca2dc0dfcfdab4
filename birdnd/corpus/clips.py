"""What a corpus reader returns."""

from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Clip:
    """A recording, or a stretch of one, with its labels.

    `species` has the primary label first, and is empty for nocall. `unit` names the
    recordist or site that must stay on one side of the split.
    """

    path: Path
    name: str
    species: tuple[str, ...] = ()
    unit: str = ""


@dataclass
class Listing:
    """Clips, and what the user should hear about them before training."""

    clips: list[Clip] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
