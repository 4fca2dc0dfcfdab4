"""Tables of sites, and what was found at each on which day."""

import shutil
import zlib
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from birdnd.errors import InputError
from birdnd.formats.site_tables import read_sites
from tests import small_birdnet, tone_birdnet
from tests.recorders import hiss, marker, wav
from tests.support import noise, read_csv, write_audio
from tests.tone_birdnet import BLACKBIRD, RATE, ROBIN, TIT, calls

HISTORY = "predict.formats=history"


@pytest.fixture
def model(monkeypatch):
    """For the fixture `predict`."""
    small_birdnet.publish(monkeypatch)
    tone_birdnet.install()
    return "birdnet"


def record(name, *heard):
    """No two windows are the very same sound, which `review` would take for one."""
    own = noise(3 * len(heard), RATE, seed=zlib.crc32(name.encode())) / 100
    return write_audio(f"cards/{name}.wav", calls(*heard) + own, RATE)


def history():
    return pd.read_csv("found/history.csv", index_col=["site", "date", "species"])


def detected(species):
    """For each site, its days as one word, with - for NA."""
    own = history().xs(species, level="species").detected
    return {
        site: "".join("-" if pd.isna(each) else str(int(each)) for each in days)
        for site, days in own.groupby("site")
    }


def sites(*rows):
    Path("sites.csv").write_text("\n".join(rows), encoding="utf-8")
    return Path("sites.csv")


def test_what_was_not_recorded_is_never_absent(predict):
    record("fen/20240601_050000", TIT, None)
    record("fen/20240602_235957", None, TIT)
    record("wood/20240601_050000", None)
    write_audio("cards/wood/20240601_235957.wav", np.pad(calls(None), (0, 3 * RATE)), RATE)
    Path("cards/wood/20240604_050000.wav").write_text("no audio")
    record("wood/undated", ROBIN)
    predict(HISTORY, status=3)
    assert detected(TIT) == {"fen": "101-", "wood": "0---"}
    assert detected(ROBIN) == {"fen": "000-", "wood": "0---"}
    minutes = history().xs(TIT, level="species").recorded_minutes
    assert minutes.tolist() == [0.1, 0.05, 0.05, 0, 0.1, 0, 0, 0]
    assert "1 recording without a date" in predict.said.out and "Silent" in predict.said.out
    listed = read_csv("found/species_by_site.csv")
    assert listed[["site", "species", "days", "last_date"]].values.tolist() == [
        ["fen", TIT, "2", "2024-06-03"],
        ["wood", ROBIN, "0", "NA"],
    ]


def test_a_recorder_that_lost_its_clock_leaves_the_survey_whole(predict):
    for name in ("a/20000101", "a/20000102", "a/20000103", "b/20240601"):
        record(f"{name}_050000", TIT)
    predict(HISTORY)
    assert detected(TIT) == {"a": "111-", "b": "---1"}
    assert "start 2000-01-01, 2024-06-01" in predict.said.out


def test_the_verdicts_are_remembered_and_a_later_nocall_stands(predict, birdnd):
    record("20240601_050000", TIT)
    found, _ = predict(HISTORY)
    for species, verdict, expected in ((TIT, "right", "1"), (ROBIN, "nocall", "0")):
        found.assign(species=species, verdict=verdict).to_csv("verdicts.csv")
        birdnd(
            "review", "labels=verdicts.csv", "input=cards", "model=birdnet", "review.folder=mine"
        )
        predict(*["review.folder=mine"] * (verdict == "right"))
        assert detected(TIT) == {"cards": expected}
    Path("mine").rename("moved")
    predict(status=2)
    assert "mine, which is not there" in predict.said.err


def test_a_triggered_recorder_listened_while_it_stored_nothing(predict):
    wav("cards/20240601_050000T.wav", np.concatenate([marker(1875), 0 * hiss(256)]))
    predict(HISTORY, f"predict.species={TIT}")
    assert detected(TIT) == {"cards": "0"} and history().recorded_minutes.item() == 1


@pytest.mark.parametrize("seed", range(3))
def test_the_history_is_that_of_the_planted_calls_at_any_overlap(predict, seed):
    rng, planted, seconds = np.random.default_rng(seed), set(), {}
    for site, day in zip(rng.choice(["a", "b"], 5), rng.permutation(5).tolist(), strict=True):
        start = datetime(2024, 2, 27, 23, 59, 48) + timedelta(days=day)
        heard = [[TIT, ROBIN, None][each] for each in rng.integers(3, size=7)]
        # Nothing just after midnight, which an overlapping window would hear the day before.
        heard[4] = None
        record(f"{site}/{start:%Y%m%d_%H%M%S}", *heard)
        for number, species in enumerate(heard):
            when = str((start + timedelta(seconds=3 * number)).date())
            seconds[site, when] = seconds.get((site, when), 0) + 3
            planted |= {(site, when, species)} if species else set()
    predict(HISTORY, f"predict.overlap_s={1.5 * (seed % 2)}")
    table = history()
    assert set(table.index[table.detected == 1]) == planted
    recorded = table.dropna(subset="detected").xs(TIT, level="species").recorded_minutes
    assert recorded.to_dict() == pytest.approx({k: s / 60 for k, s in seconds.items()}, abs=0.03)


def test_verdicts_override_the_model_and_follow_the_sound(predict, birdnd):
    record("fen/20240601_050000", TIT, TIT)
    record("fen/20240602_050000", None, TIT, None)
    record("fen/20240603_050000", ROBIN)
    found, _ = predict(HISTORY)
    found.assign(verdict=["wrong", "right", "wrong", "nocall"]).to_csv("verdicts.csv")
    birdnd("review", "labels=verdicts.csv", "input=cards", "model=birdnet")
    Path("cards/fen").rename("cards/moor")
    predict()
    assert detected(TIT) == {"moor": "100"} and "4 verdicts" in predict.said.out
    assert history().xs(TIT, level="species").iloc[0][["confirmed", "detections"]].tolist() == [
        1,
        1,
    ]
    assert read_csv("found/species_by_site.csv").confirmed.tolist() == ["1"]

    record("moor/20240602_050000", None, TIT, None, None)
    predict()
    assert detected(TIT) == {"moor": "110"}
    predict(f"predict.species={ROBIN}")
    assert detected(TIT) == {"moor": "1--"} and detected(ROBIN) == {"moor": "000"}


def test_each_site_has_its_own_clock_and_birds_and_is_remembered(predict):
    record("card1/20240601_233000Z", TIT, BLACKBIRD)
    for name in ("card2/A_20240601_233000Z", "card2/B_20240601_233000Z"):
        shutil.copy("cards/card1/20240601_233000Z.wav", record(name, None))
    sites(
        "Path;Site;Lat;Lon;Time zone",
        "card1;=Fen;52,5;3;Europe/Paris",
        "cards\\card2\\;Cape;-33,9;18;UTC-2",
        "card2/B_*;=Fen;NA;NA;NA",
        "card3;Moor;55;1;",
    )
    _, files = predict(HISTORY, "sites=sites.csv")
    assert files.site.tolist() == ["'=Fen", "Cape", "'=Fen"]
    assert "your 2 places" in predict.said.out and "recorded at Moor" in predict.said.out
    for _ in range(2):
        assert detected(TIT) == {"'=Fen": "-1", "Cape": "--", "Moor": "--"}
        assert detected(BLACKBIRD) == {"'=Fen": "-1", "Cape": "1-", "Moor": "--"}
        predict()
    assert predict("sites=null")[1].site.tolist() == ["card1", "card2/A", "card2/B"]

    sites("path,site,lat,lon", "card1,Fen,52,3", "card2,Cape,,")
    predict("sites=sites.csv", status=2)
    assert "no latitude and longitude for Cape" in predict.said.err


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (["path,site", "b,Fen"], "no site for 1 recording: a/x.wav"),
        (["path,site", "a,Fen", "a/,Wood"], "line 3: site 'Wood' has the path of another"),
        (["path,site,tz", "a,Fen,UTC", "b,Fen,UTC+1"], "line 3: an earlier row gives Fen another"),
        (["path,site", "a,Fen", "b,FEN"], "line 3: site 'FEN' stands above in other capitals"),
        (["site,timezone", "a,Paris"], "line 2: 'Paris' is not a time zone"),
        (["site,lat,lon", "a,52,"], "line 2: give both"),
        (["site,lat,lon", "a,52 N,3"], "line 2: lat '52 N' is not in decimal degrees"),
        (["site,lat,lon", "a,152,3"], "from -90 to 90"),
        (["path,name", "a,Fen"], "no column site"),
        (["path,site"], "lists no sites"),
    ],
)
def test_a_doubtful_table_of_sites_is_refused(rows, message):
    with pytest.raises(InputError, match=message):
        read_sites(sites(*rows)).of_recordings(["a/x.wav"], Path("cards"))


def test_the_narrowest_row_gives_the_site():
    table = sites("path,site", "a,1", "a/b [2],2", "a/b [2]/*y.wav,3", "S4_*,4", "*,5", ",6")
    names = ["a/x.wav", "a/b [2]/x.wav", "a/b [2]/y.wav", "a/S4_1.wav", "ab/x.wav", "6/x.wav"]
    found = read_sites(table).of_recordings(names, Path("cards"))
    assert "".join(each.name for each in found.values()) == "123456"


def test_kaleidoscope_finds_each_detection_by_its_three_path_columns(predict):
    path = record("fen/night/a", None, TIT)
    predict("predict.formats=kaleidoscope")
    (row,) = read_csv("found/kaleidoscope.csv").to_dict("records")
    assert Path(row["INDIR"], row["FOLDER"], row["IN FILE"]).samefile(path)
    assert (row["OFFSET"], row["DURATION"], row["TOP1MATCH"]) == ("3.000", "3.000", TIT)
