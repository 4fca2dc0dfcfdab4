"""Learning a species as one, however people have typed its label."""

import re
from collections import Counter, defaultdict
from dataclasses import replace

from birdnd.corpus.clips import Clip, Listing
from birdnd.errors import some_of
from birdnd.formats.annotations import is_species


def merge_spellings(listing: Listing) -> None:
    """Labels that differ only in case, or in what parts their words, take the commonest form."""
    uses = Counter(label for clip in listing.clips for label in _labels(clip) if is_species(label))
    forms: dict[str, list[str]] = defaultdict(list)
    for label in sorted(uses, key=lambda label: (-uses[label], label)):
        forms[re.sub(r"(?<=\w)[\s_-]+(?=\w)", " ", label.casefold())].append(label)
    merged = {label: first for first, *others in forms.values() for label in others}
    if not merged:
        return

    def respelled(labels: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(merged.get(label, label) for label in labels))

    for index, clip in enumerate(listing.clips):
        selections = clip.selections and tuple(
            each._replace(label=merged.get(each.label, each.label)) for each in clip.selections
        )
        species, absent = respelled(clip.species), respelled(clip.absent)
        listing.clips[index] = replace(clip, species=species, absent=absent, selections=selections)
    listing.notes.append(
        "These labels differ only in spelling, and are learned as one species: "
        f"{some_of([f'{label} as {first}' for label, first in sorted(merged.items())])}."
    )


def _labels(clip: Clip) -> list[str]:
    return [*clip.species, *(each.label for each in clip.selections or ())]
