import unicodedata
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from birdnd.nocall.precision import Cut, cut_for_precision
from birdnd.storage import sound_stamp
from tests.support import decode, read_csv, songs, write_audio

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
    assert "gone.wav" in said
    kept = read_csv(FOLDER / "windows.csv")
    assert list(kept.verdict) == ["right", "wrong", "right"] and kept.file.nunique() == 3


def test_thresholds_rise_only_on_evidence_and_those_of_other_species_stay(birdnd):
    write_audio("cards/a.wav", songs("riser", "riser", None))

    def rows(species, *verdicts):
        return "".join(
            f"a.wav,{5 * n},{5 * n + 5},{species},{0.9 - n / 10},{each}\n"
            for n, each in enumerate(verdicts)
        )

    review(birdnd, rows("riser", "r", "r", "w"))
    review(
        birdnd, rows("=piper", "r", "w", "w") + rows("hooter", "r", "r", "r") + rows("ticker", "w")
    )
    review(birdnd, rows("faller", "w", "w", "w"))
    table = read_csv(FOLDER / "thresholds.csv")
    assert list(table.species) == ["riser", "'=piper", "faller"]
    assert list(table.threshold.astype(float)) == pytest.approx([0.75, 0.85, 1])


def test_a_window_comes_from_the_channel_and_the_card_that_were_reviewed(birdnd, data):
    name = unicodedata.normalize("NFD", "cards/Forêt/a.wav")
    path = write_audio(name, np.column_stack([songs("hooter"), songs("riser")]))
    header = HEADER.replace("\n", ",channel,sound\n")
    Path("v.csv").write_text(f"{header}Forêt/a.wav,0,5,riser,0.9,right,2,{sound_stamp(path)}\n")
    birdnd("review", "labels=v.csv", "input=cards")
    (window,) = (FOLDER / "audio").iterdir()
    np.testing.assert_allclose(decode(window)[0], songs("riser"), atol=1e-4)
    said = birdnd("prepare", f"data.reviewed={FOLDER}", "data.channel=2", status=3).out
    assert "1 species in 1 clips" in said
    write_audio(name, np.column_stack([songs("piper"), songs("piper")]))
    assert "not the recording" in birdnd("review", "labels=v.csv", "input=cards", status=3).err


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
