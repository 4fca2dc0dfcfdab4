"""Labelled stretches of recordings, whichever tool they came from."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from birdnd.arrays import Flags, Floats
from birdnd.values import NOCALL

# Folder names and labels that mean nocall, in any letter case.
NOCALL_LABELS = frozenset({NOCALL, "noise", "background", "other", "silence"})
# Something was heard, and nobody is sure what: no label, or one such as "wren?".
UNKNOWN_LABEL = re.compile(r"|(unknown|unidentified)( ?\(.*)?|\?.*|.*\?(?!\w).*", re.IGNORECASE)
# Follows a separator that does not stand in brackets, as that of "wren (song, faint)" does.
OUTSIDE_BRACKETS = r"(?![^(\[]*[)\]])"
# A window holds a selection if it has half of it, or this much.
ENOUGH_OVERLAP_S = 0.5
# The unsure label of a piece of a selection that is too short to hold its species.
SLIVER = "?sliver"


class Selection(NamedTuple):
    """`file` is the recording as the table names it. It and `channel` are optional."""

    start_s: float
    end_s: float
    label: str
    file: str = ""
    channel: int = 0


def is_species(label: str) -> bool:
    return label.casefold() not in NOCALL_LABELS and not UNKNOWN_LABEL.fullmatch(label)


def labels_in(cell: str, known: Collection[str] = ()) -> list[str]:
    """The labels of a cell such as "wren, robin".

    A name may itself hold "and" or a slash, so those count only between `known` labels.
    """
    labels = []
    for part in filter(None, map(str.strip, re.split(f"[,;]{OUTSIDE_BRACKETS}", cell))):
        both = re.split(r"\s*[+&]\s*| and ", part)
        either = re.split(r"\s*/\s*| or ", part)
        if len(either) > 1 and all(name in known for name in either):
            labels.append(f"{part}?")
        else:
            labels += both if all(name and name in known for name in both) else [part]
    return list(dict.fromkeys(labels)) or [""]


def in_pieces(selection: Selection, spans: Sequence[tuple[float, float]]) -> list[Selection]:
    """The selection at each of these times, as when a recorder's quiet has cut it up."""
    longest_s = max((end_s - start_s for start_s, end_s in spans), default=0)
    return [
        selection._replace(
            start_s=start_s,
            end_s=end_s,
            label=selection.label if _is_enough(end_s - start_s, longest_s) else SLIVER,
        )
        for start_s, end_s in spans
    ]


def _is_enough(part_s: float, whole_s: float) -> bool:
    return part_s >= min(whole_s / 2, ENOUGH_OVERLAP_S) - 1e-9


@dataclass(frozen=True)
class WindowLabels:
    """`usable` leaves out windows about which the annotation says nothing certain."""

    species: list[set[str]]
    usable: Flags


def label_windows(
    selections: Sequence[Selection], starts: Floats, ends: Floats, complete: bool
) -> WindowLabels:
    """The labels of windows in time order. `complete` makes those without a selection nocall."""
    species: list[set[str]] = [set() for _ in starts]
    is_nocall = np.full(len(starts), complete)
    doubtful = np.zeros(len(starts), bool)
    for start_s, end_s, label, *_ in selections:
        first = int(ends.searchsorted(start_s, "right"))
        last = int(starts.searchsorted(end_s, "left" if end_s > start_s else "right"))
        for window in range(first, last):
            shared = min(ends[window], end_s) - max(starts[window], start_s)
            holds = _is_enough(shared, end_s - start_s)
            if label.casefold() in NOCALL_LABELS:
                is_nocall[window] |= holds
            elif holds and not UNKNOWN_LABEL.fullmatch(label):
                species[window].add(label)
            else:
                doubtful[window] = True
    has_species = np.array([bool(names) for names in species], bool)
    return WindowLabels(species, has_species | (is_nocall & ~doubtful))


def past_the_end(selections: Sequence[Selection], duration_s: float) -> str:
    """Says so if the recording seems cut, or its table seems to belong to another."""
    late = sum(each.start_s > duration_s for each in selections)
    return f"it ends at {duration_s:.1f} s, before {late} of its selections" if late else ""
