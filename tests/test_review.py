import json
import shlex
import unicodedata
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from birdnd.corpus.reviewed import read_reviewed
from birdnd.models.model_file import read_model, write_model
from birdnd.storage import content_hash, sound_stamp
from tests.support import QUICK, decode, noise, read_csv, songs, write_audio

HEADER = "file,start_s,end_s,species,score,verdict\n"
BIRDS = ["riser", None, "riser", "hooter", "riser", "riser", None, "riser", "riser"]
FOLDER = Path("outputs/default/review")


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
    assert list(kept.verdict) == ["right", "wrong", "right", "right"]
    assert kept.file.nunique() == 4 and kept.file[3] == ""


def rows(species, verdicts, first=0, top=0.99, step=0.01):
    """A verdict for each letter, on seconds of a.wav from `first`, with falling scores."""
    return "".join(
        f"a.wav,{first + n},{first + n + 1},{species},{top - n * step:.9f},{each}\n"
        for n, each in enumerate(verdicts)
    )


@pytest.fixture
def minute():
    return write_audio("cards/a.wav", noise(60))


def thresholds(folder=FOLDER):
    return pd.read_csv(folder / "thresholds.csv", index_col="species")


def printed(text):
    """The commands in a message, without their first word."""
    return [shlex.split(line)[1:] for line in text.splitlines() if line.startswith("  birdnd ")]


@pytest.mark.parametrize("has_audio", [True, False])
def test_all_verdicts_in_the_folder_count(birdnd, minute, has_audio):
    status = 0 if has_audio else 3
    if not has_audio:
        minute.unlink()
    review(birdnd, rows("=riser", "rrrwwrww"), status=status)
    for _ in range(2):
        review(birdnd, rows("=riser", "rrr", first=10, top=0.985), status=status)
        (row,) = thresholds().itertuples()
        assert (row.Index, row.reviewed, row.above, row.right) == ("'=riser", 11, 6, 6)
        assert 0.96 < row.threshold < 0.965


def test_verdicts_whose_recordings_are_found_again_count_once(birdnd, minute):
    Path("cards").rename("moved")
    Path("cards").mkdir()
    review(birdnd, rows("riser", "rrrrrw"), status=3)
    birdnd("review", "labels=v.csv", "input=moved")
    assert thresholds().reviewed.riser == 6 and all(read_csv(FOLDER / "windows.csv").file)
    Path("moved/a.wav").unlink()
    birdnd("review", "labels=v.csv", "input=moved")
    assert thresholds().reviewed.riser == 6 and all(read_csv(FOLDER / "windows.csv").file)


def test_a_precision_is_claimed_only_where_the_verdicts_show_it(birdnd, minute):
    said = review(birdnd, rows("riser", "r" * 20 + "www") + rows("hooter", "rr")).out
    assert "90%" not in said and "review at least 15 more" in said and "at least 33 more" in said
    assert thresholds().more_needed.to_dict() == {"riser": 15}
    said = review(birdnd, rows("riser", "r" * 15, first=30, top=0.985)).out
    row = thresholds().loc["riser"]
    assert "90% shown" in said and (row.above, row.precision_at_least) == (35, 0.901)
    assert 0.79 < row.threshold < 0.8


@pytest.mark.parametrize("verdicts", ["r" + "w" * 19, "w" * 20])
def test_no_threshold_rests_on_one_clip_or_silences_its_species(birdnd, minute, verdicts):
    said = review(birdnd, rows("riser", verdicts))
    assert "not reached" in said.out and "No threshold reaches 90%" in said.err
    assert thresholds().threshold.riser == 0.945


def test_a_threshold_near_1_is_written_and_shown_in_full(birdnd, minute):
    said = review(birdnd, rows("riser", "rrrrrww", top=0.99999999, step=1e-8)).out
    threshold = read_csv(FOLDER / "thresholds.csv").threshold[0]
    assert 0.99999994 < float(threshold) < 0.99999995 and f" {threshold} " in said
    birdnd("review")
    assert read_csv(FOLDER / "thresholds.csv").threshold[0] == threshold


def test_a_persons_own_rows_stay_in_the_table(birdnd, minute):
    review(birdnd, rows("riser", "rrrrrw"))
    with (FOLDER / "thresholds.csv").open("a") as file:
        file.write("hooter,0.25\n")
    review(birdnd, rows("piper", "rrrrrrw"))
    assert thresholds().threshold.to_dict() == {"piper": 0.935, "riser": 0.945, "hooter": 0.25}


def test_a_table_of_the_users_is_not_replaced(birdnd, minute):
    FOLDER.mkdir(parents=True)
    (FOLDER / "thresholds.csv").write_text("species,threshold\nriser,0.5\n")
    assert "did not write" in review(birdnd, rows("riser", "rrrrrw"), status=2).err
    assert thresholds().threshold.riser == 0.5


def test_without_a_model_the_scores_of_two_are_not_mixed(birdnd, minute):
    for name, first in [("mold", 0), ("mnew", 10)]:
        table = HEADER + rows("riser", "rrrrrw", first)
        Path("v.csv").write_text(table.replace("\n", f",{name}\n").replace(name, "model", 1))
        said = birdnd("review", "labels=v.csv", "input=cards").err
    row = thresholds().loc["riser"]
    assert (row.model, row.reviewed, row.above) == ("mnew", 12, 5) and "another model" in said


def test_a_reviewed_window_names_its_recording(birdnd, minute):
    review(birdnd, rows("riser", "r") + "gone.wav,0,5,riser,0.5,r\n", status=3)
    (clip,) = read_reviewed(FOLDER, ["riser"]).clips
    assert (clip.source, clip.source_hash) == (minute.absolute(), content_hash(minute))


def test_an_unstamped_verdict_saved_again_keeps_the_sound_that_it_was_given(birdnd, minute):
    review(birdnd, rows("riser", "r"))
    write_audio(minute, noise(60, seed=1))
    Path("v.csv").write_text(HEADER.replace("\n", ",sound\n") + rows("riser", ["r,unknown"]))
    birdnd("review", "labels=v.csv", "input=cards")
    assert len(read_csv(FOLDER / "windows.csv")) == len(list((FOLDER / "audio").iterdir())) == 1


def test_a_window_comes_from_the_channel_and_the_card_that_were_reviewed(birdnd, data):
    name = unicodedata.normalize("NFD", "cards/Forêt/a.wav")
    path = write_audio(name, np.column_stack([songs("hooter"), songs("riser")]))
    header = HEADER.replace("\n", ",channel,sound\n")
    Path("v.csv").write_text(f"{header}Forêt/a.wav,0,5,riser,0.9,right,2,{sound_stamp(path)}\n")
    birdnd("review", "labels=v.csv", "input=cards")
    (window,) = (FOLDER / "audio").iterdir()
    np.testing.assert_allclose(decode(window)[0], songs("riser"), atol=1e-4)
    said = birdnd("prepare", f"data.reviewed={FOLDER}", "data.channel=2", status=3).out
    assert "1 species in 1 clip," in said
    write_audio(name, np.column_stack([songs("piper"), songs("piper")]))
    said = birdnd("review", "labels=v.csv", "input=cards", "review.folder=new", status=3).err
    assert "not the recording" in said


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


def judged(detections, **columns):
    """Save verdicts on what was found in `birds`: right where the bird sings."""
    truth = [BIRDS[round(float(start) / 5)] for start in detections.start_s]
    verdicts = np.where(detections.species == truth, "right", "wrong")
    detections.assign(verdict=verdicts, **columns).to_csv("v.csv", index=False)


@pytest.fixture
def birds():
    write_audio("cards/a.wav", songs(*BIRDS, seed=5))


def test_thresholds_of_another_model_are_refused_with_a_command_that_renews_them(
    birdnd, predict, birds, data, model
):
    birdnd("train", "classifier", *QUICK, "out=first", "seed=1")
    look = (
        "predict",
        "input=cards",
        "results=found",
        "predict.threshold=0",
        "predict.species=riser",
    )
    birdnd(*look, "out=first", "report.clips=0")
    judged(read_csv("found/detections.csv"))
    birdnd("review", "labels=v.csv", "input=cards", "out=first", "review.precision=0.8")
    folder = Path("first/review")
    former = thresholds(folder).loc["riser"]

    limits = f"predict.thresholds={folder / 'thresholds.csv'}"
    said = birdnd("predict", "input=cards", f"model={model}", limits, status=2).err
    (renew,) = printed(said)
    birdnd(*renew)
    row = thresholds(folder).loc["riser"]
    assert row.model != former.model and (row.reviewed, row.wanted) == (len(BIRDS), 0.8)
    found, _ = predict(limits, "predict.species=riser", "report.clips=0")
    assert len(found) == row.above == row.right == BIRDS.count("riser")


def test_a_species_that_format_1_set_to_1_can_be_reviewed_again(birdnd, predict, birds, model):
    write_audio(FOLDER / "audio/a.wav", songs(None), subtype="FLOAT")
    (FOLDER / "windows.csv").write_text(
        "file,species,verdict,score,input,start_s,end_s\n"
        "audio/a.wav,riser,wrong,0.9,cards/a.wav,5,10\n"
    )
    (FOLDER / "thresholds.csv").write_text(
        "species,threshold,reviewed,above,right,precision_at_least\nriser,1,3,0,0,\n"
    )
    keys = f"predict.thresholds={FOLDER / 'thresholds.csv'}", "report.clips=0"
    assert (
        "for another model"
        in birdnd("predict", "input=cards", f"model={model}", *keys, status=2).err
    )
    # A model of format 1 does not know its recordings, and may be the one that was reviewed.
    write_model(Path("old.safetensors"), replace(read_model(model), learned_from=None))
    assert "riser" not in set(predict(*keys, "model=old.safetensors")[0].species)
    assert "do not say which model" in predict.said.err
    assert "a threshold of 1: riser" in Path("found/report.html").read_text()
    birdnd("review", f"model={model}")
    assert (predict(*keys)[0].species == "riser").sum() == BIRDS.count("riser")
    assert "which model" not in predict.said.err


def test_a_species_may_be_typed_in_any_case_and_an_unknown_one_is_named(birdnd, birds, model):
    verdicts = "a.wav,0,5,Riser,0.9,r\na.wav,10,15,riser,0.9,r\na.wav,0,5,dodo,0.9,r\n"
    assert "(dodo)" in review(birdnd, verdicts, f"model={model}").err
    assert thresholds().right.to_dict() == {"riser": 2}


def test_windows_that_the_model_learned_from_support_no_claim(birdnd, predict, birds, data):
    found, _ = predict("predict.threshold=0", "predict.species=riser", "report.clips=0")
    judged(found)
    birdnd("review", "labels=v.csv", "input=cards")
    assert thresholds().right.riser == BIRDS.count("riser")
    birdnd("train", "classifier", *QUICK, "split.fold=all", f"data.reviewed={FOLDER}")
    said = birdnd("review")
    row = thresholds().loc["riser"]
    assert (row.reviewed, row.above, row.more_needed) == (len(BIRDS), 0, 35)
    assert row.threshold < 1 and "learned from their recordings" in said.err


def test_windows_of_a_training_recording_support_no_claim(birdnd, data, model):
    recording = min((data / "train_audio/riser").iterdir())
    Path("v.csv").write_text(f"{HEADER}{recording.name},1,4,riser,0.9,right\n")
    said = birdnd("review", "labels=v.csv", f"input={recording.parent}", f"model={model}")
    assert thresholds().above.riser == 0 and "learned from their recordings" in said.err


def test_review_takes_the_model_and_gate_that_made_the_report(birdnd, predict, birds, model):
    found, _ = predict("gate.rule=soft", "predict.threshold=0.01", "report.clips=0")
    info = read_model(model).info
    scorer = info.scorer(info.decisions["soft"])
    judged(found, model=scorer, model_file=model, gate="soft", input=Path("cards").absolute())
    (words,) = printed(birdnd("review", "labels=v.csv").out)
    assert set(thresholds().model) == {scorer} and f"model={model}" in words
    birdnd(*words, "report.clips=0")


def test_the_printed_commands_work_as_they_stand_and_keep_the_recipe(birdnd, data):
    out, cards = "it's my exp", Path("cards $1, ${x}")
    write_audio(cards / "a.wav", songs(*BIRDS[:3]))
    birdnd("run", *QUICK, f"out={out}", "train.lr=0.002")
    (before,) = Path(out).glob("runs/classifier-*/config.json")
    Path("v.csv").write_text(
        f'{HEADER[:-1]},input\na.wav,0,5,riser,0.9,right,"{cards.absolute()}"\n'
    )
    predicting, training = printed(birdnd("review", "labels=v.csv", f"out={out}").out)
    birdnd(*predicting)
    assert list(read_csv(Path(out, "results", cards, "files.csv")).file) == ["a.wav"]
    birdnd(*training)
    (after,) = set(Path(out).glob("runs/classifier-*/config.json")) - {before}
    old, new = (json.loads(each.read_text()) for each in (before, after))
    assert [name for name in old if old[name] != new[name]] == ["dataset"]
