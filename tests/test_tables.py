from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from birdnd.corpus.names import find_names
from birdnd.errors import InputError
from birdnd.formats.kaggle import read_answers, read_test_set, species_columns
from birdnd.formats.soundscapes import read_soundscape_labels
from birdnd.formats.species_lists import listed_species
from birdnd.formats.tables import read_table, write_table
from birdnd.formats.verdicts import read_verdicts

TITLES = [
    "sep={s}\n",
    '"sep={s}"\n',
    "Survey of 2024\n",
    "Survey{s}{s}{s}\n{s}{s}{s}\n",
    "sep={s}\nWood, marsh; heath, and moor, in May, by file and species\n\n",
    "Exported{s}2024-05-01\nObserver{s}Site{s}Weather{s}Wind{s}Rain{s}Cloud{s}Notes\n",
    'Species\n# a 5" dish\n"Dawn\n',
    '"Survey\nof 2024"{s}\n',
]


def write(text, name="t.csv"):
    Path(name).write_bytes(text.encode())
    return Path(name)


def rows_of_test(_):
    Path("test_audio").mkdir(exist_ok=True)
    Path("test_audio/x.wav").touch()
    return [(row.row_id, row.end_s) for row in read_test_set(Path()).rows]


READERS = {
    "species.csv": (
        "primary_label,common_name\nw,Wren",
        lambda _: find_names(Path(), []),
        {"w": ("Wren", "")},
    ),
    "test.csv": ("row_id,seconds,audio_id\na,5,x", rows_of_test, [("a", 5)]),
    "sample_submission.csv": (
        "row_id,wren,0123\na,0,0",
        lambda _: species_columns(read_test_set(Path()).sample),
        ["wren", "0123"],
    ),
    "solution.csv": ("row_id,birds\na,wren", lambda p: read_answers(p).present, {"a": ["wren"]}),
    "soundscapes.csv": (
        "filename,start,end,primary_label\nx,0:05,00:01:10,wren",
        read_soundscape_labels,
        [(5, 70, "wren", "x", 0)],
    ),
    "list.csv": ("species,count\nwren,1", lambda path: listed_species(str(path)), ["wren"]),
    "thresholds.csv": (
        "species,threshold\nwren,0.5",
        lambda path: read_table(path).cells.to_dict("list"),
        {"species": ["wren"], "threshold": ["0.5"]},
    ),
    "verdicts.csv": (
        "file,start_s,end_s,species,score,verdict\nx.wav,0,5,wren,0.5,right",
        lambda path: list(read_verdicts(path).species),
        ["wren"],
    ),
}


@pytest.mark.parametrize("name", READERS)
def test_a_title_or_a_sep_line_changes_nothing(name):
    text, read, expected = READERS[name]
    for title in TITLES:
        for separator in ",;\t":
            path = write(title.format(s=separator) + text.replace(",", separator), name)
            assert read(path) == expected, title


@given(st.sampled_from(TITLES), st.sampled_from(["\n", "\r\n", "\r"]), st.integers(0, 3))
def test_messages_count_every_line_of_the_file(title, newline, breaks):
    note = '"' + "so\n" * breaks + '"'
    above = f"{title.format(s=',')}species,threshold,note\nwren,0.5,{note}\n\n"
    table = read_table(write(f"{above}owl,high,\n".replace("\n", newline)))
    with pytest.raises(InputError, match=f"line {len(above.splitlines()) + 1}: threshold 'high'"):
        table.numbers("threshold")


@pytest.mark.parametrize(
    "text",
    [
        "species,rank\nwren,species\nspecies,rank\nowl,species",
        "species,rank\nwren,species,,\nowl,species,",
        ",,\n,species,rank\n,wren,species\n,owl,species",
        '"species" "rank"\n"1" "wren" "species"\n"2" "owl" "species"',
        "species\trank\n1\twren\tspecies\n2\towl\tspecies",
        "species,rank,\nwren,species,\nowl,species,\nTotal,2,",
        "sep=:\nspecies:rank\nwren:species\nowl:species",
    ],
)
def test_joined_padded_and_r_tables(text):
    cells = read_table(write(text)).cells
    assert cells.to_dict("list") == {"species": ["wren", "owl"], "rank": ["species"] * 2}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"species,score\r\nwren,1\r\nm\xf6nch,1\r\n", "line 3: .* not UTF-8"),
        ("species,score".encode("utf-16-le"), "line 1: .* not UTF-8"),
        (b"Title\nspecies,score\nwren,0,5", "line 3 has 3 cells"),
        (b'species,score,note\nwren,1,"\nowl,1,\njay,1,"\n', "line 2: a quotation mark"),
        (b'species,score,note\nwren,1,\nowl,1,"far', "line 3: a quotation mark"),
        (b'species,score\nwren,12.5\nowl,"1,250"', "line 3: .* thousands"),
        (b'species,score\nwren,5\nowl,"1,250"', "line 3: .* thousands"),
        (b"species;score;other\nwren;1.250;0,5", "line 2: .* thousands"),
        (b"Title\nname,value\nwren,1", "no column score: its header holds 'name', 'value'"),
    ],
)
def test_a_doubtful_table_is_refused_with_its_line(content, message):
    Path("t.csv").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_table(Path("t.csv")).numbers("score")


@given(st.lists(st.text('a,"\r\n', max_size=4).map("x{}y".format), min_size=1))
def test_written_text_reads_back(names):
    write_table(Path("t.csv"), pd.DataFrame({"file": names} | dict.fromkeys("abcd", 0.5)), ["file"])
    assert list(pd.read_csv("t.csv").file) == names
    assert list(read_table(Path("t.csv")).column("file")) == names


@pytest.mark.parametrize("rows", ["5;0,5\n1,250;1", "5;1\n1.250;1", "5,000;1\n1,250;1"])
def test_three_decimals_are_a_fraction_where_nothing_says_otherwise(rows):
    assert list(read_table(write(f"start_s;score\n{rows}")).numbers("start_s")) == [5, 1.25]


def test_answers_typed_with_commas():
    assert read_answers(write('row_id,birds\na,"wren, owl"')).present == {"a": ["wren", "owl"]}


def test_a_plain_species_list_may_have_a_sep_line_and_comments():
    assert listed_species(str(write("sep=,\n# May\nwren\r\nGreat Tit,\n"))) == ["wren", "Great Tit"]


@pytest.mark.parametrize("read", [read_answers, read_soundscape_labels])
def test_verdicts_given_as_answers_point_to_review(read):
    with pytest.raises(InputError, match="birdnd review"):
        read(write(READERS["verdicts.csv"][0]))
