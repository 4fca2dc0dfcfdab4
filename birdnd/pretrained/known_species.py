"""Finding a corpus's species among those that a published model knows."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from birdnd.values import SpeciesName

# An epithet's ending follows the gender of its genus.
GENDER = re.compile(r"(us|um|a|is|e)$")
TRINOMIAL = re.compile(r"[A-Z][a-z]+ [a-z]+ [a-z]+")
# The first words of a common name in which checklists differ, or which a split adds.
QUALIFIERS = frozenset(
    {"common", "greater", "northern", "southern", "eastern", "western"}
    | {"eurasian", "european", "american", "african", "asian", "australian"}
)
# Genera of familiar birds that have been split, so that checklists use either name.
SPLIT_GENERA = {
    "accipiter": ("astur", "tachyspiza"),
    "ammodramus": ("ammospiza", "centronyx"),
    "anas": ("mareca", "spatula"),
    "caprimulgus": ("antrostomus",),
    "carduelis": ("acanthis", "chloris", "linaria", "spinus"),
    "carpodacus": ("haemorhous",),
    "charadrius": ("anarhynchus", "thinornis"),
    "corvus": ("coloeus",),
    "dendrocopos": ("dendrocoptes", "dryobates", "leuconotopicus", "picoides"),
    "hippolais": ("iduna",),
    "larus": ("chroicocephalus", "hydrocoloeus", "ichthyaetus", "leucophaeus"),
    "parus": ("baeolophus", "cyanistes", "lophophanes", "periparus", "poecile"),
    "porzana": ("zapornia",),
    "setophaga": ("dendroica", "parula"),
    "sterna": ("gelochelidon", "hydroprogne", "onychoprion", "sternula", "thalasseus"),
    "sylvia": ("curruca",),
    "vermivora": ("leiothlypis", "oreothlypis"),
}
WIDER_GENUS = {part: whole for whole, parts in SPLIT_GENERA.items() for part in parts}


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
            for key in (*_keys(name), ("unqualified", _unqualified(name.common))):
                self._by_key[key].add(position)

    def find(self, label: str, names: Mapping[str, SpeciesName]) -> int | None:
        scientific, _, common = label.partition("_")
        # BirdNET's own folders are named like "Parus major_Great Tit". A label of more words is
        # more likely a call type or a longer common name than a race, so it must match whole.
        is_pair = len(_words(scientific)) == 2 or (common and TRINOMIAL.fullmatch(scientific))
        pair = SpeciesName(common, scientific) if is_pair else SpeciesName("", "")
        own = names.get(label, pair)
        keys = [*_keys(own), *_keys(pair), ("name", "".join(_words(label)))]
        # Splitting a species gives names like Western Subalpine Warbler. A common name alone is
        # not enough for this, since the scientific one might have led to another species.
        if own.scientific and len(words := _words(own.common)) > 1:
            keys.append(("unqualified", "".join(words)))
        return next((min(found) for key in keys if len(found := self._by_key[key]) == 1), None)

    def namesakes(self, common: str) -> list[int]:
        """Those that someone may mean by it, such as the European and the American Robin."""
        return sorted(self._by_key["unqualified", _unqualified(common)])


def _keys(name: SpeciesName) -> Iterator[tuple[str, ...]]:
    """What it may be known by, the surest first."""
    common, scientific = _words(name.common), _words(name.scientific)[:2]
    yield from (("name", "".join(words)) for words in (scientific, common) if words)
    if len(scientific) == 2:
        epithet = GENDER.sub("", scientific[1])
        yield "genus", WIDER_GENUS.get(scientific[0], scientific[0]), epithet
        # A species that moves to another genus keeps its epithet. That alone is too common: of
        # BirdNET's own species, one in fifty shares it with another warbler, tanager or the like.
        if common:
            yield "moved", _unqualified(name.common), epithet


def _unqualified(common: str) -> str:
    words = _words(common)
    return "".join(words[1:] if words[1:] and words[0] in QUALIFIERS else words)


def _words(name: str) -> list[str]:
    plain = unicodedata.normalize("NFKD", name.casefold()).replace("grey", "gray")
    return re.findall(r"[^\W_]+", re.sub(r"['\u2019\u0300-\u036f]", "", plain))
