import sqlite3
from contextlib import closing
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import birdnd as api
from birdnd.inference import examples, scoring
from birdnd.results.embeddings import Background, Embedded, best_matches, unit
from tests import small_birdnet, tone_birdnet
from tests.support import SAMPLE_RATE, noise, read_csv, songs, write_audio
from tests.tone_birdnet import BLACKBIRD, RATE, ROBIN, TIT, calls


@pytest.fixture
def search(birdnd, model):
    def call(*keys, status=0):
        own = "input=cards", "like=like.wav", "results=found", f"model={model}"
        call.said = birdnd("search", *own, *keys, status=status)
        return [] if status == 2 else list(read_csv("found/matches.csv").itertuples(index=False))

    write_audio("cards/a.wav", songs(None, "hooter", "riser", None, "piper", "ticker"))
    write_audio("cards/b.wav", songs("ticker", None, None, "riser", "hooter", seed=1))
    write_audio("like.wav", songs("riser", seed=2))
    return call


def places(matches):
    return {(each.file, float(each.start_s)) for each in matches}


RISERS, HOOTERS = {("a.wav", 10), ("b.wav", 15)}, {("a.wav", 5), ("b.wav", 20)}


def test_the_call_is_found_within_a_long_example_or_in_the_stretch_given(search):
    write_audio("like.wav", np.concatenate([noise(23) / 50, songs("riser", seed=2), noise(9) / 50]))
    assert places(search()[:2]) == RISERS
    write_audio("like.wav", songs("riser", "hooter", "riser", seed=2))
    assert places(search("search.start_s=5", "search.end_s=10", "search.matches=2")) == HOOTERS
    assert "no recording is scored again" in search.said.out


def test_each_match_names_the_example_that_it_is_like(search):
    for bird in ("riser", "hooter"):
        write_audio(f"some/={bird}.wav", songs(bird, seed=3))
    found = search("like=some", "search.matches=4")
    assert places(each for each in found if each.like == "'=hooter.wav") == HOOTERS
    assert places(found) == RISERS | HOOTERS


def test_embeddings_are_kept_up_with_the_scores_until_they_are_dropped(
    search, predict, monkeypatch
):
    def stored():
        with closing(sqlite3.connect("found/scores.sqlite")) as database:
            return database.execute("SELECT count(DISTINCT file) FROM embeddings").fetchone()[0]

    monkeypatch.setattr(scoring, "PIECE_SCORES", 1)
    plain = predict()[0]
    assert stored() == 0
    for job in range(2):
        predict("predict.embeddings=true", "predict.jobs=2", f"predict.job={job}")
    assert predict("predict.embeddings=true")[0].equals(plain) and "up to date" in predict.said.out
    write_audio("cards/c.wav", np.concatenate([np.zeros(10 * SAMPLE_RATE), songs("riser", seed=4)]))
    predict()
    Path("cards/a.wav").unlink()
    found = search()
    assert "up to date" in search.said.out and stored() == 3
    assert len(found) == 6 and places(found[:2]) == {("b.wav", 15), ("c.wav", 10)}
    predict("predict.embeddings=false")
    assert stored() == 0 and Path("found/matches.csv").is_file()


def test_birdnet_searches_from_python(monkeypatch):
    small_birdnet.publish(monkeypatch)
    tone_birdnet.install()
    write_audio("cards/fen/20240601_050000.wav", calls(TIT, None, ROBIN, BLACKBIRD, None), RATE)
    write_audio("robin.flac", calls(ROBIN, seconds=1), RATE)
    table = read_csv(api.Experiment("model=birdnet").search("input=cards", "like=robin.flac"))
    assert list(table.loc[0, ["end_s", "time", "site"]]) == [
        "9.000",
        "2024-06-01T05:00:06.000",
        "fen",
    ]


def test_a_search_keeps_what_the_folders_other_outputs_need(birdnd, search, predict, monkeypatch):
    small_birdnet.publish(monkeypatch)
    tone_birdnet.install()
    birdnet = "predict", "input=cards", "results=found", "model=birdnet"
    predict()
    birdnd(*birdnet, "predict.formats=parquet")
    search("model=birdnet")
    assert "up to date" in birdnd(*birdnet).out
    predict()
    assert "up to date" in predict.said.out


def test_what_cannot_be_searched_is_named(search, monkeypatch):
    def refusal(*keys):
        search(*keys, status=2)
        return search.said.err

    assert "like=CLIP" in refusal("like=null")
    assert "must lie after" in refusal("search.start_s=3", "search.end_s=2")
    assert "like.wav cannot serve as an example" in refusal("search.start_s=60")
    assert "for one example" in refusal("like=cards", "search.end_s=2")
    write_audio("hush.wav", np.zeros(SAMPLE_RATE))
    assert "hush.wav is silent" in refusal("like=hush.wav")
    assert "silent or unreadable" in refusal("input=hush.wav", "results=other")
    Path("cards/c.wav").write_text("no audio")
    assert places(search(status=3)[:2]) == RISERS and "c.wav: failed" in search.said.err
    monkeypatch.setattr(examples, "LONGEST_S", 2)
    assert "Say where the call is" in refusal()


@given(st.integers(0, 99), st.integers(1, 300), st.integers(1, 40))
def test_the_quick_search_is_the_plain_one_however_the_windows_are_stored(seed, piece, count):
    rng = np.random.default_rng(seed)
    embeddings = rng.gamma(0.5, rng.random(32), (300, 32)).astype(np.float32)
    background, queries = Background.of(unit(embeddings)), unit(rng.normal(size=(2, 32)))
    stored = (Embedded.of("a", n, embeddings[n : n + piece]) for n in range(0, 300, piece))
    with patch("birdnd.results.embeddings.BATCH_WINDOWS", 50):
        found = best_matches(stored, background, queries, count)
    plain = (background.departures(unit(embeddings)) @ queries.T).max(axis=1)
    similarities = [each.similarity for each in found]
    np.testing.assert_allclose(similarities, np.sort(plain)[::-1][:count], atol=0.03)
    np.testing.assert_allclose(similarities, plain[[each.window for each in found]], atol=0.03)
