"""Finding a user's species among those of a published model."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from birdnd.pretrained.known_species import SpeciesMatcher, match_species
from birdnd.values import SpeciesName

KNOWN = [
    SpeciesName(*each.split(" / "))
    for each in (
        "Great Tit / Parus major",
        "Gray Heron / Ardea cinerea",
        "Rüppell's Warbler / Curruca ruppeli",
        "Common Firecrest / Regulus ignicapilla",
        "Sardinian Warbler / Curruca melanocephala",
        "Western Subalpine Warbler / Curruca iberiae",
        "Eastern Bonelli's Warbler / Phylloscopus orientalis",
        "Western Bonelli's Warbler / Phylloscopus bonelli",
        "Oriental Magpie / Pica serica",
        "Oriental Magpie-Robin / Copsychus saularis",
        "Golden-olive Woodpecker / Colaptes rubiginosus",
        "European Stonechat / Saxicola rubicola",
        "Eurasian Crag-Martin / Ptyonoprogne rupestris",
        "European Robin / Erithacus rubecula",
        "American Robin / Turdus migratorius",
    )
]


def found(label, names=None):
    position = match_species([label], names or {}, KNOWN).get(label)
    return None if position is None else KNOWN[position].common


@pytest.mark.parametrize(
    ("label", "expected"),
    [
        ("grey heron", "Gray Heron"),
        ("ruppells_warbler", "Rüppell's Warbler"),
        ("Parus major_Kohlmeise", "Great Tit"),
        ("Parus major newtoni_British Great Tit", "Great Tit"),
        ("Regulus ignicapillus", "Common Firecrest"),
        ("Sylvia melanocephala", "Sardinian Warbler"),
        ("Oriental Magpie Robin", "Oriental Magpie-Robin"),
        ("Great Tit alarm", None),
        ("Subalpine Warbler", None),
        ("Robin", None),
    ],
)
def test_a_label_is_found_by_itself(label, expected):
    assert found(label) == expected


@pytest.mark.parametrize(
    ("common", "scientific", "expected"),
    [
        ("Kohlmeise", "Parus major newtoni", "Great Tit"),
        ("Great Tit", "", "Great Tit"),
        ("Mediterranean Warbler", "Sylvia melanocephala", "Sardinian Warbler"),
        ("Crag Martin", "Hirundo rupestris", "Eurasian Crag-Martin"),
        ("Subalpine Warbler", "Sylvia cantillans", "Western Subalpine Warbler"),
        # Each of these resembles a known species, and is another or could be either of two.
        ("Oriental Reed Warbler", "Acrocephalus orientalis", None),
        ("Olive Woodpecker", "Chloropicus griseocephalus", None),
        ("African Stonechat", "Saxicola torquatus", None),
        ("Bonelli's Warbler", "Phylloscopus sp", None),
    ],
)
def test_a_code_is_found_by_the_names_in_its_table(common, scientific, expected):
    assert found("code", {"code": SpeciesName(common, scientific)}) == expected


@given(
    st.permutations(KNOWN),
    st.sampled_from([str, str.lower, str.upper, lambda name: name.replace("-", " ")]),
    st.sampled_from(["{0}", "{1}", "{1}_{0}"]),
)
def test_each_species_finds_itself_and_without_it_nothing(known, spell, form):
    label = spell(form.format(*known[0]))
    assert match_species([label], {}, known) == {label: 0}
    assert match_species([label], {}, known[1:]) == {}
    assert match_species(["code"], {"code": known[0]}, known[1:]) == {}


def test_a_short_name_has_namesakes():
    alike = SpeciesMatcher(KNOWN).namesakes("robin")
    assert [KNOWN[each].common for each in alike] == ["European Robin", "American Robin"]
