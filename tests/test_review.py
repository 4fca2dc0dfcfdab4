from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from birdnd.nocall.precision import Cut, cut_for_precision
from tests.support import read_csv, songs, write_audio

HEADER = "file,start_s,end_s,species,score,verdict\n"
FOLDER = Path("outputs/default/review")


@given(st.integers(0, 9999), st.floats(0.3, 1))
def test_the_threshold_reaches_the_precision_and_no_lower_one_finds_more(seed, wanted):
    rng = np.random.default_rng(seed)
    scores = rng.integers(1, 20, 25) / 20
    right = rng.random(25) < scores
    cut = cut_for_precision(scores, right, wanted)
    passed = right[scores > cut.threshold]
    assert (len(passed), passed.sum()) == cut[1:] and cut.right >= wanted * cut.above - 1e-9
    enough = [right[scores >= each] for each in scores]
    assert cut.right == max([each.sum() for each in enough if each.mean() >= wanted], default=0)


def test_the_lower_bound_is_wilsons():
    assert Cut(0.5, 20, 18).lower_bound == pytest.approx(0.699, abs=1e-3)


def review(birdnd, rows, *keys, status=0):
    Path("v.csv").write_text(HEADER + rows)
    return birdnd("review", "labels=v.csv", "input=cards", *keys, status=status)


def test_reviews_add_up_and_a_later_verdict_wins(birdnd):
    write_audio("cards/a.wav", songs("riser", None))
    review(birdnd, "a.wav,0,5,riser,0.9,right\na.wav,5,10,riser,0.8,right\na.wav,5,10,piper,0.7,\n")
    review(birdnd, "a.wav,5,10,riser,0.8,No\n")
    write_audio("cards/a.wav", songs("hooter"))
    said = review(birdnd, "a.wav,0,5,hooter,0.9,1\ngone.wav,0,5,hooter,0.8,1\n", status=3).err
    assert "gone.wav" in said and "rough" in said
    kept = read_csv(FOLDER / "windows.csv")
    assert list(kept.verdict) == ["right", "wrong", "right"] and kept.file.nunique() == 3


@pytest.mark.parametrize(
    ("rows", "reason"),
    [
        ("a.wav,0,5,riser,0.9,maybe\n", "line 2: verdict 'maybe'"),
        ("a.wav,0,5,riser,0.9,\n", "no verdicts"),
        ("a.wav,0,5,riser,90,right\n", "from 0 to 1"),
        ("a.wav,5,5,riser,0.9,right\n", "after start_s"),
        ("a.wav,0,5,riser,0.9,right\na.wav,0,5,riser,0.9,wrong\n", "differs"),
    ],
)
def test_a_bad_table_of_verdicts_is_refused(birdnd, rows, reason):
    assert reason in review(birdnd, rows, status=2).err and not FOLDER.exists()
