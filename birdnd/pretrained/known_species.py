"""Finding a corpus's species among those that a published model knows."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from birdnd.values import SpeciesName

# An epithet's ending follows the gender of its genus.
GENDER = re.compile(r"(us|um|a|is|e)$")


def match_species(
    labels: Sequence[str], names: Mapping[str, SpeciesName], known: Sequence[SpeciesName]
) -> dict[str, int]:
    """The position in `known` of each label that is clearly one of them."""
    matcher = SpeciesMatcher(known)
    return {label: each for label in labels if (each := matcher.find(label, names)) is not None}


class SpeciesMatcher:
    def __init__(self, known: Sequence[SpeciesName]) -> None:
        self._by_key: dict[tuple[str, ...], set[int]] = defaultdict(set)
        for position, name in enumerate(known):
            for key in _keys(name):
                self._by_key[key].add(position)
            self._by_key["part of", *_words(name.common)[1:]].add(position)

    def find(self, label: str, names: Mapping[str, SpeciesName]) -> int | None:
        scientific, _, common = label.partition("_")
        # BirdNET's own folders are named like "Parus major_Great Tit".
        pair = SpeciesName(common, scientific) if " " in scientific else SpeciesName("", "")
        # In a bare label, words after a species' name are more likely a call type than a race.
        keys = [*_keys(names.get(label, pair)), *_keys(pair), ("name", "".join(_words(label)))]
        # Splitting a species gives names like Western Subalpine Warbler. A common name alone is
        # not enough for this: the Sand Martin is no Pale Sand Martin, but a Bank Swallow.
        if (own := names.get(label, pair)).scientific and len(_words(own.common)) > 1:
            keys.append(("part of", *_words(own.common)))
        return next((min(found) for key in keys if len(found := self._by_key[key]) == 1), None)


def _keys(name: SpeciesName) -> Iterator[tuple[str, ...]]:
    """What it may be known by, the surest first."""
    common, scientific = _words(name.common), _words(name.scientific)[:2]
    yield from (("name", "".join(words)) for words in (scientific, common) if words)
    if len(scientific) == 2:
        epithet = GENDER.sub("", scientific[1])
        yield "genus", scientific[0], epithet
        # A species that moves to another genus keeps its epithet, and stays a warbler or a tit.
        if common:
            yield "kind", common[-1], epithet


def _words(name: str) -> list[str]:
    plain = unicodedata.normalize("NFKD", name.casefold()).replace("grey", "gray")
    return re.findall(r"[^\W_]+", re.sub(r"['\u2019\u0300-\u036f]", "", plain))
