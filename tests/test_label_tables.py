"""Corpora whose labels are written as people and R packages write them."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from birdnd.corpus import matching
from birdnd.corpus.annotated import read_annotations
from birdnd.corpus.label_files import annotation_files
from birdnd.corpus.sources import list_sources
from birdnd.errors import InputError
from birdnd.formats.audacity import read_audacity
from birdnd.formats.raven import HEADER
from birdnd.formats.species_lists import listed_species
from tests.support import SMALL_MEL, noise, read_csv, settings_of, songs, write_audio

ROOT = Path("birds")
TIMES = "Selection|View|Channel|Begin Time (s)|End Time (s)"


def write(name, text):
    (ROOT / name).parent.mkdir(parents=True, exist_ok=True)
    (ROOT / name).write_text(text)


def audio(*names, seconds=1):
    for name in names:
        write_audio(ROOT / name, np.zeros(seconds * 1000), 1000)


def raven(stem, columns, *rows):
    """Rows are cells between bars, from the begin time on."""
    lines = [f"{TIMES}|{columns}", *(f"{n}|Spectrogram 1|1|{r}" for n, r in enumerate(rows, 1))]
    write(f"{stem}.Table.1.selections.txt", "\n".join(lines).replace("|", "\t"))


def annotate(stem, columns, *rows):
    audio(f"{stem}.wav")
    raven(stem, columns, *(f"{n}|{n + 1}|{row}" for n, row in enumerate(rows)))


def listing(*keys):
    return list_sources(settings_of(f"data.root={ROOT}", *keys)).listing


def spans(*keys):
    return {clip.name: [each[:3] for each in clip.selections] for clip in listing(*keys).clips}


def labels(*keys):
    return [label for own in spans(*keys).values() for *_, label in own]


def species(*keys):
    return {clip.name: clip.species for clip in listing(*keys).clips}


def notes(*keys):
    return " ".join(listing(*keys).notes)


@pytest.mark.parametrize(
    ("columns", "rows", "column"),
    [
        ("Species|Annotation", ["wren|song", "owl|call", "|call"], "Species"),
        ("Annotation|Common Name", ["song|wren", "call|owl", "alarm call|"], "Common Name"),
        ("Vogel|Notes|Peak Freq (Hz)|Annotation", ["wren|far|1.5|", "owl||2|", "|x|3|"], "Vogel"),
        (
            "Annotation|Call Type|Who",
            ["wren|song|Al", "owl|alarm call|Al", "|call|Al"],
            "Annotation",
        ),
        ("Common Name|Species Code", ["Wren|wren", "Owl|owl", "|"], "Species Code"),
        ("Species|Confidence", ["wren|high", "owl|low", "|low"], "Species"),
        ("Species|Score", ["wren|3", "owl|1", "|"], "Species"),
        ("Bird species heard|Mood", ["wren|a", "owl|", "|"], "Bird species heard"),
        ("Annotation|Notes|Clip", ["wren|a|1.wav", "owl|b|2.wav", "|c|3.wav"], "Annotation"),
    ],
)
def test_the_label_column_is_found_and_printed(capsys, columns, rows, column):
    annotate("a", columns, *rows[:2])
    annotate("b", columns, *rows)
    assert labels() == ["wren", "owl", "wren", "owl", ""]
    assert f"2 annotation files, column {column}\n" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("columns", "rows"),
    [
        ("Vogel|Laut", ["wren|Gesang", "owl|Ruf"]),
        ("Vogel|Annotation", ["wren|song", "owl|call"]),
        ("Vogel|Annotation", ["wren|Gesang", "owl|Ruf"]),
        ("Annotation|Common Name", ["wren|Robin", "owl|Robin"]),
        ("Species Code|Species", ["wren|passerine", "owl|passerine"]),
        ("Vogel|Species", ["wren|", "owl|"]),
        ("Annotation|Species", ["wren|juvenile", "owl|"]),
        ("Vogel|Other species", ["wren|jay", "owl|"]),
        ("Vogel|Other species", ["wren|jay", "owl|tit"]),
        ("Sound type|Who", ["wren|JS", "owl|JS"]),
        ("Vocalization Type|Tags", ["wren|faint", "owl|"]),
        ("Sound type|Annotation", ["wren|faint", "owl|faint"]),
    ],
)
def test_a_doubtful_label_column_is_asked_for(columns, rows):
    annotate("a", columns, *rows)
    with pytest.raises(InputError, match=r"Which column .*'wren', 'owl'.* 'data.label_column="):
        listing()
    assert labels(f"data.label_column={columns.partition('|')[0].upper()}") == ["wren", "owl"]
    with pytest.raises(InputError, match=r"no labels in a column Bird. Set .* one of Selection"):
        listing("data.label_column=Bird")


def test_another_column_counts_in_some_tables_only_if_it_has_the_same_labels():
    annotate("a", "Species", "wren", "owl")
    annotate("b", "Annotation", "owl", "jay")
    annotate("c", "Species|Annotation", "|song")
    assert labels() == ["wren", "owl", "owl", "jay", ""]
    annotate("c", "Annotation", "faint")
    with pytest.raises(InputError, match=r"data.label_column=Species,Annotation"):
        listing()
    assert labels("data.label_column=Species,Annotation") == ["wren", "owl", "owl", "jay", "faint"]


def test_birdnds_own_table_is_read_by_its_annotation_even_after_a_correction():
    audio("a.wav")
    row = "1|Spectrogram 1|1|0|5|0|9|owl|0.9000|a.wav|0|Wren|Troglodytes troglodytes"
    write("a.txt", f"{'|'.join(HEADER)}\n{row}".replace("|", "\t"))
    assert labels("data.layout=annotations") == ["owl"]


def test_a_blank_table_counts_as_unlabelled():
    annotate("a", "Species", "wren")
    annotate("b", "Species", "", "")
    assert labels() == ["wren", "", ""] and "sure label, not used: 2" in notes()


def test_joint_labels_hold_both_species_and_unsure_ones_none(birdnd):
    cells = ["wren", "robin", "wren, robin", "wren?", "Owls?", "wren + robin", "wren/robin"]
    for stem in "ab":
        write_audio(ROOT / f"{stem}.wav", noise(35, seed=ord(stem)))
        raven(stem, "Species", *(f"{5 * n + 1}|{5 * n + 2}|{c}" for n, c in enumerate(cells)))
    said = birdnd("prepare", f"data.root={ROOT}", "data.complete=true", *SMALL_MEL)
    split = read_csv("outputs/default/split.csv").query("file == 'a.wav'")
    assert dict(zip(split.start_s, split.birds, strict=True)) == {
        "0": "wren",
        "5": "robin",
        "10": "robin wren",
        "25": "robin wren",
    }
    assert "Owls?" in said.err


def test_joint_and_unsure_labels_in_folders_and_in_a_training_table():
    audio("wren/1.wav", "wren?/2.wav", "wren, owl/3.wav", "owl, jay?/4.wav", "unknown/5.wav")
    assert species() == {
        "wren/1.wav": ("wren",),
        "wren, owl/3.wav": ("wren", "owl"),
        "owl, jay?/4.wav": ("owl",),
    }
    audio(*(f"{n}.flac" for n in range(5)))
    write("train.csv", "filename;primary_label\n0;wren\n1;wren?\n2;wren, owl\n3;Tit, Blue\n4;")
    assert species() == {"0.flac": ("wren",), "2.flac": ("wren", "owl"), "3.flac": ("Tit, Blue",)}
    assert "sure label, not used: 2" in notes()


@given(st.integers(0, 40_000_000), st.sampled_from(".,"))
def test_clock_times_are_the_same_as_seconds(milliseconds, point):
    minutes, rest = divmod(milliseconds, 60_000)
    seconds = f"{rest // 1000:02}{point}{rest % 1000:03}"
    audio("a.wav")
    raven("a", "Species", f"{minutes}:{seconds}|{minutes // 60}:{minutes % 60:02}:{seconds}|wren")
    assert spans()["a.wav"][0][:2] == pytest.approx((milliseconds / 1000,) * 2, abs=1e-9)


def test_a_table_follows_its_converted_audio():
    audio("north/a.flac", "south/a.wav")
    raven("north/a", "Begin File|Species", "1|2|a.wav|wren")
    raven("south/a", "Begin File|Species", "1|2|a.wav|owl")
    assert spans() == {"north/a.flac": [(1, 2, "wren")], "south/a.wav": [(1, 2, "owl")]}


@pytest.mark.parametrize(
    "text",
    [
        f"{TIMES}|Begin File|channel|Species|File Offset\n1|v|1|1|2|a.wav|1|wren|1\n"
        "2|v||13|14|b.wav|1|owl|3",
        '"","sound.files","selec","start","end","Art","sel.comment"\n'
        '"1","a.wav",1,1,2,"wren",NA\n"2","b.wav",1,3,4,"owl","far"',
        '"Begin.Time..s." "End.Time..s." "Begin.File" "File.Offset..s." "Species"\n'
        '"1" 1 2 "a.wav" 1 "wren"\n"2" 13 14 "b.wav" 3 "owl"',
        "Survey\nbegin_time_s,end_time_s,Tape,file_offset_s,species\n1,2,a.wav,1,wren\n"
        "13,14,b.wav,3,owl",
        "file;start;end;label\na;0:01;0:02;wren\nb;3,0;4,0;owl",
    ],
)
def test_columns_as_r_and_people_name_them(text):
    audio("a.wav", "b.wav")
    write("all.csv", text.replace("|", "\t"))
    assert spans() == {"a.wav": [(1, 2, "wren")], "b.wav": [(3, 4, "owl")]}


def test_na_is_a_blank_only_where_r_wrote_it():
    annotate("a", "Species", "NA")
    audio("b.wav")
    write("r.csv", "sound.files,selec,start,end,species\nb.wav,1,1,2,NA\nb.wav,2,3,4,owl")
    assert labels() == ["NA", "", "owl"]


@pytest.mark.parametrize(
    ("table", "rows", "expected"),
    [
        ("a", ["21|22|b.wav"], {"b.wav": 11}),
        ("a", ["1|2|a.wav", "12|13|b.wav", "45|46|c.wav"], {"a.wav": 1, "b.wav": 2, "c.wav": 5}),
        ("all", ["1|2|a.wav", "35|36|b.wav"], {"a.wav": 1, "b.wav": 25}),
        ("all", ["1|2|a.wav", "3|4|b.wav"], {"a.wav": 1, "b.wav": 3}),
        ("b", ["21|22|b.wav"], {"b.wav": 21}),
        # Either count of time fits; b may have lain between; a may have come first.
        ("all", ["1|2|a.wav", "21|22|b.wav"], None),
        ("a", ["41|42|c.wav"], None),
        ("all", ["11|12|b.wav", "61|62|c.wav"], None),
    ],
)
def test_a_sequence_without_offsets_is_placed_or_refused(table, rows, expected):
    for name, seconds in {"a.wav": 10, "b.wav": 30, "c.wav": 40}.items():
        audio(name, seconds=seconds)
    raven(table, "Begin File|Species", *(f"{row}|wren" for row in rows))
    if expected:
        assert spans() == {name: [(at, at + 1, "wren")] for name, at in expected.items()}
    else:
        with pytest.raises(InputError, match="File Offset"):
            listing()


@pytest.mark.parametrize("title", ["", "sep={s}\n", "Survey{s}{s}\nYear{s}2024{s}\n\n" * 4])
@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("header", ["", "start{s}end{s}label\n"])
def test_audacity_labels_saved_by_a_spreadsheet(title, separator, header):
    audio("a.wav")
    rows = '1.5{s}2{s}wren\n\\{s}100{s}900\n"3,5"{s}0:04{s}"owl, jay"\n5{s}5{s}\n'
    write("a.csv", (title + header + rows).format(s=separator))
    assert spans() == {"a.wav": [(1.5, 2, "wren"), (3.5, 4, "owl"), (3.5, 4, "jay"), (5, 5, "")]}


@pytest.mark.parametrize("text", ["Title\n1,5,2,5,wren", "Title\nl.5\t2\twren\n3\t4\towl"])
def test_a_doubtful_audacity_line_is_not_taken_for_a_title(text):
    write("a.txt", text)
    with pytest.raises(InputError, match="line 2"):
        read_audacity(ROOT / "a.txt")


def test_a_titled_table_of_detections_is_named_and_not_used():
    annotate("a", "Species", "wren")
    write("a.txt", "Run 3\nBegin Time (s)\tEnd Time (s)\tSpecies\tConfidence\n1\t2\towl\t0.91")
    assert labels() == ["wren"] and "detections, not used: 1 (birds/a.txt)" in notes()


def test_a_byte_of_another_encoding_is_found_by_its_line():
    annotate("a", "Species|Notes", "wren|", "wren|@")
    path = ROOT / "a.Table.1.selections.txt"
    path.write_bytes(path.read_bytes().replace(b"@", b"\xe9"))
    with pytest.raises(InputError, match=r"selections.txt, line 3: .* not UTF-8"):
        listing()


def test_logs_and_species_lists_are_neither_labels_nor_reported():
    audio("wren/1.wav", "owl/2.wav")
    write("wren/1.csv", "minute,celsius,volts\n1,12.5,4.1\n2,12.5,4.1")
    write("visits.csv", "site,start,end\nwood,05:00,07:00")
    write("wanted.csv", "species\nwren")
    write("README.txt", "Begin at the gate.\n1, 2, 3 go\nwalk\nnorth\nthen east")
    assert species() == {"owl/2.wav": ("owl",), "wren/1.wav": ("wren",)} and not notes()


def test_a_table_that_cannot_label_one_folder_is_reported():
    audio("songs/xc0.wav", "songs/xc1.wav")
    write("metadata.csv", "file_id,english_cname\n0,wren\n1,owl")
    assert "metadata.csv" in notes() and "songs, is taken as the only species" in notes()


@pytest.mark.parametrize("folder", ["", "songs/"])
def test_a_table_of_any_name_labels_recordings_that_are_not_sorted(folder):
    audio(f"{folder}0.flac", f"{folder}1.flac")
    write("metadata.csv", "Export\nFile Name,Common Name,Country\n0.mp3,wren,UK\n1.mp3,owl,Peru")
    assert species() == {f"{folder}0.flac": ("wren",), f"{folder}1.flac": ("owl",)}


def test_a_table_that_contradicts_the_folders_is_asked_about():
    audio("a/0.wav", "a/1.wav", "b/2.wav")
    write("list.csv", "file,species\n0.wav,wren\n1.wav,wren\n2.wav,owl")
    assert list(species().values()) == [("a",), ("a",), ("b",)] and "list.csv" in notes()
    write("list.csv", "file,species\n0.wav,wren\n1.wav,owl\n2.wav,owl")
    with pytest.raises(InputError, match=r"data.label_column=species.*data.layout=folders"):
        listing()
    assert list(species("data.label_column=species").values()) == [("wren",), ("owl",), ("owl",)]


def test_a_list_of_where_clips_were_cut_does_not_replace_their_folders():
    audio("wren/0.wav", "owl/1.wav")
    write("cuts.csv", "file,start,end,species\n0.wav,60,61,wren\n1.wav,90,91,owl")
    with pytest.raises(InputError, match=r"data.layout=folders"):
        listing()


def test_a_missing_file_is_not_replaced_by_another_species_namesake():
    audio("owl/1.wav")
    write("train.csv", "filename,primary_label\n1.wav,wren\n1.wav,owl")
    assert species() == {"owl/1.wav": ("owl",)} and listing().missing == ["1.wav"]


@pytest.mark.parametrize("has_table", [True, False])
def test_labels_beside_a_corpus_are_never_passed_over_in_silence(has_table):
    audio("train_audio/wren/1.wav", "train_audio/owl/2.wav", "train_soundscapes/s.wav")
    write("train_soundscapes_labels.csv", "filename,start,end,primary_label\ns.wav,0,5,frog")
    write("more.xlsx", "")
    if has_table:
        write("train.csv", "filename,primary_label\n1.wav,wren\n2.wav,owl")
        raven("train_audio/wren/1", "Species", "0|1|jay")
    assert set(species().values()) - {()} == {("wren",), ("owl",)}
    fate = "count as nocall: frog" if has_table else "labels.csv are not trained on"
    assert fate in notes() and "more.xlsx" in notes()
    assert ("1.Table.1.selections.txt" in notes()) == has_table


@pytest.mark.parametrize("out", [ROOT, ROOT / "out"])
def test_birdnds_own_files_inside_a_corpus_are_not_part_of_it(birdnd, out):
    for number, name in enumerate(["wren", "owl"] * 2):
        write_audio(ROOT / f"{name}/{number}.wav", noise(5, seed=number))
    before = species()
    birdnd("prepare", f"data.root={ROOT}", f"out={out}", *SMALL_MEL)
    own = out.relative_to(ROOT)
    audio(own / "review/audio/0123456789ab.wav")
    write(own / "review/windows.csv", "file,species,verdict\naudio/0123456789ab.wav,owl,right")
    write(own / ".birdnd/0.txt", "1\t2\tjay")
    for results in (own / "results/cards", own):
        write(results / "scores.sqlite", "")
        write(results / "files.csv", "file,status\n0.wav,ok")
        write(results / "audacity/wren/0.wav.labels.txt", "1\t2\tjay")
    for keys in ([f"out={out}"], []):
        assert species(*keys) == before and not notes(*keys)


def test_a_name_in_another_encoding_works_for_a_file_and_is_refused_for_a_species(birdnd):
    for number, name in enumerate(["wren/1.wav", "owl/2.wav"]):
        write_audio(ROOT / name, noise(5, seed=number))
    try:
        shutil.move(ROOT / "owl/2.wav", ROOT / os.fsdecode(b"owl/\xe9.wav"))
    except OSError, UnicodeError:
        pytest.skip("This file system takes only UTF-8 names")
    birdnd("prepare", f"data.root={ROOT}", *SMALL_MEL)
    assert list(read_csv("outputs/default/split.csv").birds) == ["owl", "wren"]
    shutil.move(ROOT / "owl", ROOT / os.fsdecode(b"M\xf6nch"))
    said = birdnd("prepare", f"data.root={ROOT}", status=2).err
    assert "nch is not UTF-8" in said and "Rename" in said


def test_matching_namesakes_takes_work_in_step_with_their_number(monkeypatch):
    looked_at, folders_of = [], matching._folders_of
    monkeypatch.setattr(matching, "_folders_of", lambda p: looked_at.append(p) or folders_of(p))
    recordings = [Path(f"audio/site{number}/x.wav") for number in range(200)]
    index = matching.RecordingIndex(recordings)
    tables = [Path(f"tables/site{number}/x.txt") for number in range(200)]
    assert [index.beside(table) for table in tables] == recordings
    assert len(looked_at) < 5 * len(recordings)


def test_evaluation_takes_the_named_column_and_both_species_of_a_cell(birdnd, model):
    write_audio(ROOT / "a.wav", songs("riser", "hooter", "piper"))
    raven("a", "Laut|Vogel", "1|4|x|riser", "6|9|y|hooter, piper", "11|14|z|piper?")
    keys = ("evaluate", f"model={model}", f"input={ROOT}", "results=found")
    assert "data.label_column" in birdnd(*keys, status=2).err
    assert "column Vogel" in birdnd(*keys, "data.label_column=Vogel").out
    rows = read_csv("found/metrics_by_species.csv").set_index("species").rows
    assert list(rows[["riser", "hooter", "piper"]]) == ["1", "1", "1"]


def test_species_with_their_kind_of_sound_are_not_passed_over_for_a_plot():
    annotate("a", "Bird|Plot", "wren song|P1", "robin call|P1")
    with pytest.raises(InputError, match=r"'data.label_column=Bird'"):
        listing()


@pytest.mark.parametrize(
    ("table", "text"),
    [
        ("labels.csv", "file,start,end,species\nA/{}x.wav,1,2,wren"),
        ("labels.csv", "file,start,end,species\nD:\\cards\\A\\{}x.wav,1,2,wren"),
        ("tables/x.csv", "file,start,end,species\nA/{}x.wav,1,2,wren"),
        ("A/{}x.txt", "1\t2\twren"),
        ("tables/A/{}x.txt", "1\t2\twren"),
    ],
)
@pytest.mark.parametrize("inner", ["", "Data/"])
@pytest.mark.parametrize("sites", ["B", "BC"])
def test_a_sites_labels_never_go_to_another_sites_namesake(table, text, inner, sites):
    audio(f"A/{inner}y.wav", *(f"{site}/{inner}x.wav" for site in sites))
    write(f"A/{inner}y.txt", "3\t4\towl")
    write(table.format(inner), text.format(inner))
    assert spans("data.layout=annotations") == {f"A/{inner}y.wav": [(3, 4, "owl")]}
    assert len(listing("data.layout=annotations").missing) == 1


def matched(labels, *recordings):
    found = read_annotations(
        annotation_files(ROOT / labels, True), [ROOT / r for r in recordings], None
    )
    return [each.label for own in found.selections.values() for each in own]


@pytest.mark.parametrize("start", ["", "{}/"])
def test_labels_of_a_site_outside_the_input_stay_there(start):
    audio("A/x.wav")
    audio("B/x.wav", seconds=2)
    write("labels.csv", f"file,start,end,species\n{start.format(ROOT.absolute())}A/x.wav,0,1,wren")
    assert matched("labels.csv", "B/x.wav") == [] and matched("labels.csv", "A/x.wav") == ["wren"]


def test_tables_kept_apart_or_made_before_a_copy_still_match():
    audio("cards/x.wav", "copy/x.wav", "converted/x.flac", "downloads/tune.wav")
    write("downloads/x.txt", "0\t1\towl")
    assert matched("downloads", "cards/x.wav") == ["owl"]
    raven("tables/x", "Begin Path|Species", f"0|1|{ROOT.absolute() / 'cards/x.wav'}|wren")
    assert matched("tables", "copy/x.wav") == matched("tables", "converted/x.flac") == ["wren"]


def test_a_second_annotators_table_counts_too():
    audio("s/a.wav")
    write("s/a.txt", "1\t2\twren")
    raven("observer2/a", "Species", "3|4|owl")
    assert sorted(labels()) == ["owl", "wren"] and not listing().missing


@pytest.mark.parametrize(
    ("columns", "times"),
    [
        ("IN FILE,OFFSET,DURATION,MANUAL ID", "11,1.5"),
        ("file,start,duration,species", "11,1.5"),
        ("filename,t_min,t_max,species", "11,12.5"),
        ("file,start_secs,end_secs,species", "11,12.5"),
        ("file,start_ms,end_ms,species", "11000,12500"),
        ("file,from (s),to (s),species", "11,12.5"),
        ("file,from,to,species", "0:11,0:12.5"),
        ("file,onset,offset,duration,species", "11,12.5,1.5"),
        ("file,Start time,End time,start_s,end_s,species", "05:00,06:00,11,12.5"),
    ],
)
def test_time_columns_under_their_plain_names(columns, times):
    audio("a.wav")
    write("labels.csv", f"From:,05:00,To:,06:00\n{columns}\na.wav,{times},wren")
    assert spans() == {"a.wav": [(11, 12.5, "wren")]}


@pytest.mark.parametrize(
    ("columns", "rows", "message"),
    [
        ("time", ["0:01"], "times, under time"),
        ("start_min,end_min", ["1,2"], "under start_min, end_min"),
        ("Anfang,Ende", ["1,2", "3,4"], "under Anfang, Ende"),
        ("Start time,duration", ["05:00,60"], "time of day"),
        ("Start time,End time,start,end", ["05:00,06:00,11,12"], "under Start time and start"),
    ],
)
def test_times_that_are_not_understood_are_not_passed_over(columns, rows, message):
    audio("a.wav")
    write("labels.csv", f"file,species,{columns}\n" + "\n".join(f"a.wav,wren,{r}" for r in rows))
    with pytest.raises(InputError, match=message):
        listing()


def test_a_list_of_recordings_may_have_their_date_time_and_length():
    audio("a.wav")
    write(
        "list.csv", "file,species,date,time,duration,latitude\na.wav,wren,2024-05-01,05:00,1,51.5"
    )
    assert species() == {"a.wav": ("wren",)}


def test_a_training_table_says_that_its_times_are_not_used():
    audio("a.wav")
    write("train.csv", "file,start,end,species\na.wav,1,2,wren")
    assert "times in birds/train.csv are not used" in notes()
    assert spans("data.layout=annotations") == {"a.wav": [(1, 2, "wren")]}


@pytest.mark.parametrize("column", ["file", "filename"])
def test_a_blank_species_is_nocall_only_in_kaggles_table(column):
    audio("a.wav")
    write("x.csv", f"{column},start,end,species\na.wav,0,1,wren\na.wav,5,6,")
    assert matched("x.csv", "a.wav") == ["wren", ""]
    write("x.csv", "filename,start,end,primary_label\na.wav,0,1,wren\na.wav,5,6,")
    assert matched("x.csv", "a.wav") == ["wren", "nocall"]


def test_remarks_in_brackets_are_not_species():
    audio("wren (song, faint)/1.wav", "owl? (far)/2.wav")
    assert list(species().values()) == [("wren (song, faint)",)]
    annotate("a", "Species", "wren (song, faint), owl", "wren? (faint)")
    assert labels("data.layout=annotations") == ["wren (song, faint)", "owl", "wren? (faint)"]
    assert "sure label, not used: 1 (wren? (faint))" in notes("data.layout=annotations")


def test_a_fourth_cell_of_audacity_labels_is_not_taken_for_a_species():
    audio("a.wav")
    write("a.csv", "1.5,2.5,wren, owl")
    assert labels() == ["wren", "owl"]
    write("a.csv", "1.5,2.5,wren,faint")
    with pytest.raises(InputError, match=r"line 1: 'faint' .* start,end,species,note"):
        listing()
    write("a.csv", "start,end,species,note\n1.5,2.5,wren,faint")
    assert labels() == ["wren"]


@pytest.mark.parametrize("column", ["Clip", "File"])
@pytest.mark.parametrize(
    "names", [("1.wav", "2.wav"), ("tape.wav", "tape.wav"), ("b.wav", "b.wav")]
)
def test_a_persons_column_of_audio_names_does_not_move_a_raven_table(column, names):
    audio("b.wav")
    annotate("a", f"Species|{column}", f"wren|{names[0]}", f"owl|{names[1]}")
    assert spans() == {"a.wav": [(0, 1, "wren"), (1, 2, "owl")]}


@pytest.mark.parametrize("stem", ["2024-05-01-birdnet-06_15_00", "birdnet_trial"])
def test_hand_labels_may_have_birdnet_from_their_recordings_name(stem):
    audio(f"{stem}.wav")
    write(f"{stem}.txt", "1\t2\twren")
    write(f"{stem}.BirdNET.results.txt", "1\t2\towl")
    assert labels() == ["wren"]


@pytest.mark.parametrize(
    "text",
    [
        "Species:,forest birds\nspecies,note\nwren,x",
        "Species:;forest birds\nnote;species\nx;wren",
        "Species,forest birds\nspecies,note\nwren,x",
        "Species:,Note:\nwren,label",
    ],
)
def test_a_species_lists_title_is_not_its_header(text):
    write("list.csv", text)
    assert listed_species(str(ROOT / "list.csv")) == ["wren"]
