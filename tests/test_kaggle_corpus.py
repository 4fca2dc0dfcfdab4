import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from birdnd.corpus.training_table import read_kaggle_corpus
from birdnd.errors import InputError
from tests.support import noise, read_csv, write_audio

CLEAN = """filename,primary_label,secondary_labels
NA/a.ogg,NA,"['0123', 'Great Tit']"
0123/b.ogg,0123,[]
Great Tit/c.ogg,Great Tit,['Mönch']
Mönch/d.ogg,Mönch,['']
"""
LABELS = {
    "NA/a.ogg": ("NA", "0123", "Great Tit"),
    "0123/b.ogg": ("0123",),
    "Great Tit/c.ogg": ("Great Tit", "Mönch"),
    "Mönch/d.ogg": ("Mönch",),
}


@pytest.fixture
def read(tmp_path):
    def read(text, files=LABELS, folder="train_audio", split_by="recording", encoding="utf-8"):
        for name in files:
            (tmp_path / folder / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / folder / name).touch()
        (tmp_path / "train.csv").write_bytes(text.encode(encoding))
        return read_kaggle_corpus(tmp_path / "train.csv", split_by)

    return read


def labels_of(listing):
    return {clip.name: clip.species for clip in listing.clips}


def test_2020_layout(read):
    text = """ebird_code,filename,primary_label,secondary_labels,recordist
aldfly,1.mp3,Empidonax alnorum_Alder Flycatcher,"[""Buteo swainsoni_Swainson's Hawk"", 'X y_Z']",A
swahaw,2.mp3,Buteo swainsoni_Swainson's Hawk,['Empidonax alnorum_Alder Flycatcher'],B
"""
    listing = read(text, ["aldfly/1.mp3", "swahaw/2.mp3"], split_by="recordist")
    assert [clip.species for clip in listing.clips] == [("aldfly", "swahaw"), ("swahaw", "aldfly")]
    assert [clip.unit for clip in listing.clips] == ["A", "B"]
    assert "X y_Z" in listing.notes[0]


def test_2021_layout(read):
    text = "primary_label,secondary_labels,author,filename\na,['b'],X,1.ogg\nb,[],Y,2.ogg\n"
    listing = read(text, ["a/1.ogg", "b/2.ogg"], "train_short_audio", split_by="recordist")
    assert labels_of(listing) == {"a/1.ogg": ("a", "b"), "b/2.ogg": ("b",)}


@given(
    separator=st.sampled_from(",;\t"),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    order=st.permutations(range(3)),
    spell=st.sampled_from([str.upper, str.title, lambda name: name.replace("_", " ")]),
    form=st.sampled_from(["NFC", "NFD"]),
    bom=st.sampled_from(["", "\ufeff"]),
    blank=st.integers(0, 5),
)
def test_a_table_as_spreadsheets_save_it(read, separator, newline, order, spell, form, bom, blank):
    rows = [[spell(name) for name in ("filename", "primary_label", "secondary_labels")]]
    rows += [[f" {name}", f"{all[0]} ", f'"{list(all[1:])}"'] for name, all in LABELS.items()]
    rows.insert(blank, ["", "", ""])
    text = newline.join(separator.join(row[index] for index in order) for row in rows)
    assert labels_of(read(bom + unicodedata.normalize(form, text))) == LABELS


@pytest.mark.parametrize("cell", ["0123; Great Tit", "[0123, Great Tit]", "0123|Great Tit"])
def test_secondary_labels_typed_by_hand(read, cell):
    assert labels_of(read(CLEAN.replace("['0123', 'Great Tit']", cell))) == LABELS


def test_paths_from_another_system(read):
    files = [unicodedata.normalize("NFD", name) for name in LABELS]
    assert labels_of(read(CLEAN.replace("/", "\\").replace("a.ogg", "A.OGG"), files)) == LABELS


def test_no_secondary_column(read):
    assert labels_of(read("filename,primary_label\nNA/a.ogg,NA")) == {"NA/a.ogg": ("NA",)}


def test_missing_repeated_and_unknown_are_counted(read):
    listing = read(CLEAN + "0123/b.ogg,NA,['owl']\nNA/gone.ogg,NA,[]\n")
    assert labels_of(listing) == LABELS | {"0123/b.ogg": ("0123", "NA")}
    assert listing.missing == ["NA/gone.ogg"]
    assert "repeat a file: 1" in listing.notes[0] and "1 (owl)" in listing.notes[1]


@pytest.mark.parametrize(
    ("text", "encoding", "message"),
    [
        ("My birds\n\n" + CLEAN + ",x,[]", "utf-8", "line 8: filename is empty"),
        (CLEAN, "cp1252", "not UTF-8"),
        (CLEAN, "utf-16", "not UTF-8"),
        ("filename,primary_label\nx.ogg,", "utf-8", "no sure label"),
        ("", "utf-8", "is empty"),
        ("filename,primary_label\nx.ogg,a", "utf-8", "None of the 1 files"),
    ],
)
def test_a_bad_table_is_refused_with_the_cause(read, text, encoding, message):
    with pytest.raises(InputError, match=message) as raised:
        read(text, encoding=encoding)
    assert "train.csv" in str(raised.value)


def test_one_species_in_several_spellings_is_learned_as_one(birdnd):
    for number, label in enumerate(["Great Tit", "Great Tit", "great_tit", "Wren", "wren+"]):
        write_audio(f"data/{label}/{number}.wav", noise(1, seed=number))
    assert "great_tit as Great Tit" in birdnd("prepare").err
    assert list(read_csv("outputs/default/species.csv").species) == ["Great Tit", "Wren", "wren+"]
