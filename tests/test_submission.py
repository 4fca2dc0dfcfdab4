import json
import shutil
from pathlib import Path
from urllib.parse import unquote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from birdnd.formats.kaggle import spell
from tests.support import noise, read_csv, songs, write_audio

ROOT = Path("kaggle")


@pytest.fixture
def submit(birdnd, model):
    """Write tables beside 15 seconds of riser, noise and hooter, and return the submission."""

    def submit(audio, *keys, status=0, **tables):
        ROOT.mkdir(exist_ok=True)
        if audio:
            write_audio(ROOT / audio, songs("riser", None, "hooter"))
        for name, text in tables.items():
            (ROOT / f"{name}.csv").write_text(text)
        birdnd(
            "predict", "--submission", f"model={model}", f"data.root={ROOT}", *keys, status=status
        )
        return read_csv("outputs/default/submission.csv")

    return submit


def test_2020_rows_and_whole_recordings(submit):
    test = "site,row_id,seconds,audio_id\ns1,c,15.0,007\ns1,a,5.0,007\ns1,b,10.0,007\ns3,all,,007\n"
    assert submit("test_audio/007.mp3", test=test).to_numpy().tolist() == [
        ["c", "hooter"],
        ["a", "riser"],
        ["b", "nocall"],
        ["all", "hooter riser"],
    ]


@pytest.mark.parametrize(
    "tables", [{}, {"test": "row_id,site,seconds,audio_id\n20_SSW_5,SSW,5,20"}]
)
def test_2021_rows(submit, tables):
    found = submit("test_soundscapes/20_SSW_20170805.ogg", **tables)
    assert found.iloc[0].to_dict() == {"row_id": "20_SSW_5", "birds": "riser"}
    assert len(found) == (1 if tables else 3)


def test_2022_pairs(submit):
    rows = [f"s_1_{bird}_{end},s_1,{bird},{end}" for bird in ("riser", "dodo") for end in (5, 10)]
    test = "\n".join(["row_id,file_id,bird,end_time", *rows])
    found = submit(
        "test_soundscapes/s_1.ogg", test=test, sample_submission="row_id,target\nx,False"
    )
    assert list(found.row_id) == [row.split(",")[0] for row in rows]
    assert list(found.target) == ["True", "False", "False", "False"]


def test_2023_scores_follow_the_sample_by_name(submit):
    found = submit(
        "test_soundscapes/s_1.ogg", sample_submission="row_id,riser,0123,hooter\nx,0,0,0"
    )
    assert list(found) == ["row_id", "riser", "0123", "hooter"]
    scores = found.set_index("row_id").astype(float)
    assert list(scores.index) == ["s_1_5", "s_1_10", "s_1_15"]
    assert (scores.riser.idxmax(), scores.hooter.idxmax()) == ("s_1_5", "s_1_15")
    assert scores["0123"].max() == 0


def test_an_empty_test_folder_gets_the_samples_rows(submit):
    (ROOT / "test_soundscapes").mkdir(parents=True)
    found = submit(None, sample_submission="row_id,riser\nx_5,0.5\n")
    assert found.to_numpy().tolist() == [["x_5", "0.5"]]


def test_rows_without_audio_are_kept_and_reported(submit):
    test = "row_id,seconds,audio_id\na,5,x\nlate,60,x\ngone,5,y\n"
    found = submit("test_audio/x.wav", test=test, status=3)
    assert list(found.birds) == ["riser", "nocall", "nocall"]


@pytest.mark.parametrize(
    "answers",
    [
        "row_id,birds\nx_5,riser\nx_10,piper\nx_15,hooter",
        "row_id,target\nx_riser_5,True\nx_piper_5,False\nx_piper_10,TRUE\nx_hooter_15,1",
        "row_id,piper,riser,hooter\nx_15,0,0,1\nx_5,0,1.0,0\nx_10,1,0,0",
    ],
)
def test_every_format_of_answers_gives_the_same_metrics(birdnd, submit, model, answers):
    submit("test_audio/x.wav", solution=answers)
    birdnd("evaluate", f"model={model}", f"data.root={ROOT}")
    metrics = json.loads(Path("outputs/default/metrics.json").read_text())
    assert (metrics["rows"], metrics["row_f1"]) == (3, pytest.approx(2 / 3))


def test_rows_without_audio_do_not_count_as_right(birdnd, submit, model):
    test = "row_id,seconds,audio_id\na,5,x\nlate,20,x\ngone,5,y\n"
    submit(
        "test_audio/x.wav",
        test=test,
        solution="row_id,birds\na,piper\nlate,nocall\ngone,nocall",
        status=3,
    )
    birdnd("evaluate", f"model={model}", f"data.root={ROOT}", status=3)
    metrics = json.loads(Path("outputs/default/metrics.json").read_text())
    assert (metrics["rows"], metrics["rows_left_out"], metrics["row_f1"]) == (1, 2, 0)


def test_the_sample_decides_about_a_short_tail_and_an_unreadable_file(submit):
    write_audio(ROOT / "test_soundscapes/a.wav", noise(10.4))
    (ROOT / "test_soundscapes/b.wav").touch()
    sample = "row_id,riser\na_5,0\na_10,0\nb_5,0\nb_10,0"
    assert list(submit(None, sample_submission=sample, status=3).row_id) == [
        "a_5",
        "a_10",
        "b_5",
        "b_10",
    ]


def test_answers_for_another_test_set_are_refused(birdnd, experiment):
    Path("other.csv").write_text("row_id,birds\nelsewhere_5,riser\n")
    assert "elsewhere_5" in birdnd("evaluate", "labels=other.csv", status=2).err


def test_a_model_file_alone_gives_the_experiments_submission(birdnd, trained, corpus):
    copy = Path(shutil.copy(trained / "model.safetensors", "copy.safetensors"))
    birdnd(
        "predict", "--submission", f"model={copy}", f"data.root={corpus}", "submission.path=s.csv"
    )
    assert Path("s.csv").read_bytes() == (trained / "submission.csv").read_bytes()
    assert copy.read_bytes() == (trained / "model.safetensors").read_bytes()


@given(st.text(min_size=1))
def test_any_label_has_a_reversible_spelling_that_fits_a_cell(label):
    spelled = spell(label)
    assert unquote(spelled) == label and spelled.split() == [spelled] and spelled[0] not in "=+-@"
