import json
import shutil
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pytest
import requests
import soundfile
from PIL import Image

from birdnd.audio.decode import AudioStream
from birdnd.audio.excerpts import MP3_RATE
from birdnd.corpus.reviewed import read_reviewed
from birdnd.results.history import History
from birdnd.serving import lists
from tests import small_birdnet, tone_birdnet
from tests.support import decode, read_csv, rewrite_decisions, songs, write_audio
from tests.tone_birdnet import BLACKBIRD, RATE, ROBIN, TIT
from tests.visiting import (
    GATE,
    NIGHTJAR,
    Visitor,
    history_in,
    plant,
    planted_at,
    planted_history,
    sound_of,
)

RESULTS, VERDICTS = (
    Path("outputs/default/results/cards"),
    Path("outputs/default/review/windows.csv"),
)
KEYS = "input=cards", "model=birdnet"


@pytest.fixture
def visiting(serve, monkeypatch):
    """As a decorator, it runs the function at once, with a visitor of the planted survey."""
    small_birdnet.publish(monkeypatch)
    tone_birdnet.install()
    plant()

    def with_keys(*keys):
        return lambda visit: serve(lambda server: visit(Visitor(server)), *(keys or KEYS))

    return with_keys


def heard(cards):
    return [planted_at(each["file"], each["start_s"]) for each in cards]


def called(species):
    found = read_csv(RESULTS / "detections.csv")
    return [planted_at(*row) for row in found[found.species == species][["file", "start_s"]].values]


def test_detections_are_filtered_by_species_site_date_and_score(visiting, monkeypatch):
    @visiting()
    def _(page):
        table = read_csv(RESULTS / "detections.csv").astype({"score": float, "start_s": float})
        middle = (table.score.min() + table.score.max()) / 2
        for query, expected in [
            ({}, table),
            ({"species": BLACKBIRD, "site": ""}, table[table.species == BLACKBIRD]),
            ({"site": "wood"}, table[table.site == "wood"]),
            ({"first": "2024-05-02", "last": "2024-05-02"}, table[table.time.str[9] == "2"]),
            ({"least": middle}, table[table.score >= middle]),
            ({"most": middle}, table[table.score <= middle]),
        ]:
            found = [(each["file"], each["start_s"]) for each in page.cards(**query)]
            scores = expected.set_index(["file", "start_s"]).score
            assert len(set(found)) == len(scores) > 0 and scores[found].is_monotonic_decreasing
        whole = page.cards(order="place")
        assert [each["start_s"] for each in whole] == list(table.start_s)
        monkeypatch.setattr(lists, "PAGE_SIZE", 4)
        assert page.cards(order="place", page=1) == whole[4:8]
        assert "first: Input should be a valid date" in page.read("detections?first=May", 400)
        assert "Choose a species" in page.read("detections?order=teach", 400)


def test_a_detection_plays_with_the_sound_around_it(visiting, tmp_path):
    @visiting()
    def _(page):
        text = page.ask(f"detections?species={BLACKBIRD}&around_s=5").text
        address = text.partition('data-sound="')[2].partition('"')[0].replace("&amp;", "&")
        (tmp_path / "heard.mp3").write_bytes(page.ask(address).data)
        loud = np.flatnonzero(np.abs(decode(tmp_path / "heard.mp3")[0]) > 0.3) / MP3_RATE
        assert (loud[0], loud[-1]) == pytest.approx((5, 13), abs=0.1)
        assert "left: 38.5%; right: 38.5%" in text and "kHz" in text and "0:14" in text
        (tmp_path / "seen.jpg").write_bytes(page.ask(address.replace("sound", "picture")).data)
        shades = np.array(Image.open(tmp_path / "seen.jpg").convert("L")).max(axis=0)
        assert shades[len(shades) // 2] > 200 > shades[10]
        write_audio("cards/fen/20240503_050000.wav", sound_of(*[TIT] * 6), RATE)
        assert "has changed since it was scored" in page.read(address, 400)


def test_only_its_own_address_is_answered_and_only_with_recordings(serve, visiting):
    def visit(server):
        page, (_, place, home, *_) = Visitor(server), urlsplit(server.address)
        assert place.startswith("127.0.0.1:") and len(home) > 30
        for address in ("/", "/detections", f"{home[:-2]}/", "/static/page.css"):
            assert home not in page.ask(address, 403).text
        page.ask("/verdicts", 403, "POST", json={})
        invitation = urlsplit(server.one_time_address).path
        for address in (home, invitation):
            assert home not in page.ask(address, 400, headers={"Host": "birds.example"}).text
        assert page.ask(invitation, 302).location == server.address
        assert page.ask(home).headers["Referrer-Policy"] == "no-referrer"
        page.ask(invitation, 403)
        for address in ("detections.csv", "cards/fen/20240501_050000.wav"):
            page.ask(address, 404)
        page.ask("sound?recording=nightjar.wav&start_ms=0&end_ms=1000", 400)
        page.ask("sound?recording=1&start_ms=0&end_ms=1000", 400)
        page.ask("retrain", 405)
        card = page.cards()[0]
        page.mark(card | {"place": card["place"] | {"end_ms": 99_000}}, "right", status=400)
        assert not VERDICTS.exists()

    serve(visit, *KEYS)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        said = serve(visit, *KEYS, f"serve.port={taken.getsockname()[1]}", status=2)
    assert "Drop serve.port=" in said.err


def test_verdicts_are_changed_taken_back_and_given_to_another_species(visiting, birdnd):
    @visiting()
    def _(page):
        first, second, third, *_ = page.cards(order="place")
        page.mark(first, "right")
        assert page.mark(first, "").json["verdicts"] == {} and not VERDICTS.exists()
        page.mark(first, "right")
        page.mark(first, "unsure")
        answer = page.mark(second, {TIT: "wrong", "erithacus RUBECULA": "right"}).json
        assert answer["verdicts"] == {TIT: "wrong", ROBIN: "right"}
        page.mark(third, {TIT: "wrong", " =Tawny <b>owl ": "right"})
        assert "new to the model" in str(page.mark(third, {"=tawny <b>OWL": "right"}).json)
        assert "Type the name" in page.mark(third, {"Nocall": "right"}, status=400).text
        assert [each["species"] for each in page.cards(show="right")] == ["=Tawny <b>owl", ROBIN]
        assert len(page.cards(show="unchecked")) == len(page.cards()) - 3
        assert "<b>owl" not in page.ask("./").text + page.ask("detections").text
        assert "not up to date" in page.read("./") and "are up to date" in page.press("tables")

    history = history_in(RESULTS)
    assert [history["fen", "01", each] for each in (TIT, ROBIN)] == ["1", "1"]
    assert [history["fen", day, "'=Tawny <b>owl"] for day in ("01", "02")] == ["NA", "1"]
    assert list(read_csv(RESULTS / "history.csv").query("species == @TIT").confirmed[:1]) == ["0"]
    clips = read_reviewed(VERDICTS.parent, [TIT, ROBIN]).clips
    assert sorted((each.species, each.absent) for each in clips) == [((), (TIT,)), ((ROBIN,), ())]
    said = birdnd("review", "model=birdnet")
    assert "no random sample" in said.err and "unsure" in VERDICTS.read_text()
    assert set(read_csv(VERDICTS.with_name("thresholds.csv")).above) == {"0"}


def test_the_same_sound_in_two_recordings_has_a_verdict_in_both(visiting):
    sound, _ = soundfile.read("cards/wood/20240501_050000.wav", dtype="int16")
    write_audio("cards/wood/20240502_050000.flac", sound, RATE)

    @visiting()
    def _(page):
        for card in page.cards(site="wood", last="2024-05-02"):
            page.mark(card, "wrong")
        page.press("tables")

    assert [history_in(RESULTS)["wood", day, TIT] for day in ("01", "02")] == ["0", "0"]


def test_each_days_best_detection_is_suggested_until_the_day_is_settled(visiting):
    @visiting()
    def said(page):
        assert "Left to check: 6 days" in page.read("detections?order=days")
        while cards := page.cards(order="days"):
            assert len({(each["file"], each["species"]) for each in cards}) == len(cards)
            page.mark_truly(cards, "days")
        assert heard(page.cards(show="unchecked")).count(TIT) == 2

    expected = {place: each for place, each in planted_history().items() if NIGHTJAR not in place}
    assert history_in(RESULTS) == expected and "Bringing the tables up to date" in said.out


def test_retraining_learns_a_new_species_and_a_mistake_without_decoding(
    visiting, birdnd, monkeypatch
):
    @visiting(*KEYS, "like=nightjar.wav", "predict.latitude=52", "predict.longitude=1")
    def _(page):
        assert "nothing to learn from" in page.press("retrain", 400)
        matches = page.cards("matches", species=NIGHTJAR)
        assert heard(matches[:6]) == [NIGHTJAR] * 6
        page.mark_truly(matches[:4] + matches[6:9], "search")
        gate = next(each for each in page.cards() if heard([each]) == [GATE])
        alike = page.cards("like", **gate["place"], species=TIT)
        assert heard(alike[:5]) == [GATE] * 5 and gate["place"] not in [e["place"] for e in alike]
        page.mark_truly([gate, *alike[:2], *alike[5:8]], "search")
        with monkeypatch.context() as patched:
            patched.setattr(AudioStream, "blocks", None)
            changed = page.press("retrain")
        assert "added 6 detections and removed 6" in changed and "went from 5 to 2" in changed
        assert heard(page.cards(show="new")) == [NIGHTJAR] * 6
        listed = page.cards(order="place")
        page.press("tables")
        assert page.cards(order="place") == listed and len(listed) == 11
        # Near misses are among what teaches most.
        assert GATE in heard(page.cards(order="teach", species=TIT))

    assert history_in(RESULTS) == planted_history()
    write_audio("cards/more.wav", sound_of(NIGHTJAR, GATE, TIT, seed=7), RATE)
    said = birdnd("predict", *KEYS, "predict.formats=raven,parquet", "predict.removed=true")
    assert f"Retrained on your verdicts: {TIT}, {NIGHTJAR}." in said.out
    found = read_csv(RESULTS / "detections.csv").query("file == 'more.wav'")
    assert list(found.species) == [NIGHTJAR, TIT]
    Path("cards/more.wav").unlink()
    assert (
        "needs the embeddings" in birdnd("predict", *KEYS, "predict.embeddings=false", status=2).err
    )
    assert "is not used" in birdnd("predict", *KEYS, "predict.smooth=0.1").err
    birdnd("predict", *KEYS, "predict.retrained=false")
    assert GATE in called(TIT) and not called(NIGHTJAR)
    birdnd("predict", *KEYS)
    assert GATE not in called(TIT)
    visiting()(lambda page: page.press("forget"))
    assert GATE in called(TIT) and not called(NIGHTJAR)
    (RESULTS / "retrained.safetensors").write_text("spoilt")
    assert "is damaged" in birdnd("predict", *KEYS, status=2).err


@pytest.mark.parametrize("rule", ["none", "soft", "any"])
def test_a_cnn_is_retrained_under_any_gate(serve, predict, rule):
    write_audio("cards/a.wav", songs("riser", "hooter", None, "riser", "hooter", "piper"))
    write_audio("cards/b.wav", np.concatenate([np.zeros(160_000), songs("riser", "piper", seed=1)]))
    Path("cards/c.wav").write_text("no audio")
    before, _ = predict("predict.embeddings=true", f"gate.rule={rule}", status=3)

    def visit(server):
        page = Visitor(server)
        for card in page.cards("matches", species="riser")[:3]:
            page.mark(card, {"riser": "wrong", "my bird": "right"})
        page.press("retrain")

    write_audio("like.wav", songs("riser", seed=2))
    serve(visit, "results=found", "like=like.wav")
    after = read_csv("found/detections.csv")
    assert json.loads(Path("found/settings.json").read_text())["gate"] == rule
    assert (
        after[after.species != "my bird"].values.tolist()
        == before[before.species != "riser"].values.tolist()
    )
    found = after[after.species == "my bird"]
    assert list(found.file + found.start_s) == ["a.wav0.000", "a.wav15.000", "b.wav5.000"]


def test_a_random_sample_gives_a_threshold_that_can_be_used_and_dropped(visiting):
    rng, truth = np.random.default_rng(0), {}
    shutil.rmtree("cards")
    levels = rng.uniform(0.75, 1.3, 120)
    sound = np.concatenate([level * sound_of(TIT, seed=n) for n, level in enumerate(levels)])
    write_audio("cards/a.wav", sound, RATE)

    @visiting()
    def _(page):
        scores = read_csv(RESULTS / "detections.csv").astype({"score": float, "start_s": float})
        truth.update(zip(scores.start_s, scores.score > scores.score.quantile(0.3), strict=True))
        for card in page.cards()[:3]:
            page.mark(card, "right")
        assert "To learn how many are right" in page.read(f"species?species={TIT}")
        for turn, count in enumerate((4, 24, 24)):
            for card in page.cards(order="sample", species=TIT, least=0.99)[:count]:
                page.mark(card, "right" if truth[card["start_s"]] else "wrong", "sample")
            if not turn:
                assert "90% yet" in page.read(f"species?species={TIT}")
        form = page.ask(f"species?species={TIT}").text
        safe = form.partition('name="threshold" value="')[2].partition('"')[0]
        assert "Go back" in page.press("threshold", species=TIT, threshold=safe)
        page.press("tables")
        kept = [truth[float(each)] for each in read_csv(RESULTS / "detections.csv").start_s]
        assert np.mean(kept) >= 0.9 and len(kept) > 0.5 * len(truth)
        page.press("threshold", species=TIT)
        assert "made 120 detections" in page.read("./")


def test_results_open_as_they_were_made_from_any_folder(visiting, birdnd, serve, monkeypatch):
    Path("birds.txt").write_text(TIT)
    made = "predict.species=birds.txt", "predict.timezone=Asia/Tokyo", "report.clips=0"
    birdnd("predict", *KEYS, *made, "out=own")
    results, written = (
        Path("own/results/cards").absolute(),
        read_csv("own/results/cards/detections.csv"),
    )
    assert "Wrote" not in visiting("out=own")(lambda page: None).out
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    assert "Say what to open" in serve(None, status=2).err
    assert "holds no results" in serve(None, "results=.", status=2).err

    @visiting(f"results={results}")
    def _(page):
        page.mark(card := page.cards()[0], "right")
        assert "predict.embeddings=true" in page.press("retrain", 400)
        assert "predict.embeddings=true" in page.read("like", 400, query_string=card["place"])
        page.press("tables")

    assert read_csv(results / "detections.csv").equals(written)
    assert len(read_csv(results.parents[1] / "review/windows.csv")) == 1
    (results / ".birdnd/detections.sqlite").write_text("spoilt")
    visiting(f"results={results}", "predict.embeddings=true")(lambda page: page.press("retrain"))


def test_a_page_is_not_answered_from_another_models_results(visiting, birdnd):
    @visiting()
    def _(page):
        card = page.cards()[0]
        birdnd("predict", *KEYS, "predict.smooth=0.2")
        assert "Another model" in page.mark(card, "right", status=400).text


def test_verdicts_from_two_servers_at_once_survive_a_kill(spawn, predict, model, serve):
    rewrite_decisions(model, "all.safetensors", thresholds=(-99.0,) * 6)
    write_audio("cards/a.wav", songs("riser", "hooter"))
    predict("model=all.safetensors")
    other, cards = spawn("serve", "results=found", stdout=subprocess.PIPE, text=True), []
    try:
        address = other.stdout.readline().split()[-1]

        def visit(server):
            def mark(number):
                if number % 2:
                    return Visitor(server).mark(cards[number], "right")
                body = cards[number]["place"] | {"picked": "best", "species": ""}
                body["verdicts"] = {cards[number]["species"]: "right"}
                return requests.post(f"{address}verdicts", json=body, timeout=60).raise_for_status()

            cards.extend(Visitor(server).cards())
            with ThreadPoolExecutor(4) as pool:
                list(pool.map(mark, range(len(cards))))

        serve(visit, "results=found")
    finally:
        other.send_signal(signal.SIGKILL)
        other.communicate()
    assert len(read_csv(VERDICTS)) == len(cards) == 12


def test_a_verdict_made_while_the_tables_are_written_is_not_left_out(visiting, monkeypatch):
    @visiting()
    def _(page):
        (card,), notes = page.cards(species=BLACKBIRD), History.notes
        with monkeypatch.context() as patched:
            patched.setattr(History, "notes", lambda own: page.mark(card, "wrong") and notes(own))
            assert "not up to date" in page.press("tables")

    assert history_in(RESULTS)["fen", "03", BLACKBIRD] == "0"


def test_the_page_follows_edited_lists_and_new_scores_but_no_stray_recording(visiting, birdnd):
    Path("birds.txt").write_text(TIT)
    birdnd("predict", *KEYS, "predict.species=birds.txt")
    Path("birds.txt").write_text(f"{TIT}\n{BLACKBIRD}")

    @visiting("input=cards", "review.folder=mine")
    def _(page):
        page.mark(*page.cards(species=BLACKBIRD), "unsure")

    write_audio("cards/new/20240501_050000.wav", sound_of(NIGHTJAR, seed=8), RATE)
    birdnd("search", *KEYS, "like=nightjar.wav")

    @visiting("input=cards")
    def _(page):
        assert "the 31 windows" in page.read("matches") and len(page.cards(show="unsure")) == 1
        assert "suggests unmarked" in page.read("detections?show=right&order=days", 400)
        shutil.rmtree("cards/wood")
        assert "come or gone: wood/" in page.press("tables", 400)


def test_each_channel_has_its_own_verdicts(visiting):
    shutil.rmtree("cards")
    write_audio("cards/20240501_050000.wav", np.column_stack([sound_of(TIT), sound_of(GATE)]), RATE)
    for channel, verdict in ((1, "right"), (2, "wrong")):

        @visiting(*KEYS, f"results={channel}", f"predict.channel={channel}")
        def _(page, verdict=verdict):
            page.mark(*page.cards(show="unchecked"), verdict)

    visiting("results=1")(lambda page: page.press("tables"))
    assert [list(history_in(each).values()) for each in "12"] == [["1"], ["0"]]


def test_the_page_corrects_a_reports_verdicts_and_keeps_the_rest(visiting, birdnd):
    shutil.rmtree("cards")
    write_audio("cards/20240501_050000.wav", sound_of(TIT, TIT, BLACKBIRD), RATE)
    birdnd("predict", *KEYS, "predict.threshold=0", f"predict.species={TIT},{BLACKBIRD}")
    rows = ["0,6,Great Tit,right", "6,9,Great Tit,nocall", "0,3,Eurasian Blackbird,right"]
    lines = [f"20240501_050000.wav,0.9,{row}" for row in rows]
    Path("v.csv").write_text("\n".join(["file,score,start_s,end_s,species,verdict", *lines]))
    birdnd("review", "labels=v.csv", *KEYS)

    @visiting("input=cards")
    def _(page):
        *tits, last = page.cards(species=TIT, order="place")
        for card in tits:
            page.mark(card, "wrong")
        assert page.mark(last, "wrong").json["verdicts"] == {TIT: "wrong", BLACKBIRD: "wrong"}
        assert page.mark(last, "").json["verdicts"] == {BLACKBIRD: "wrong"}
        page.mark(last, "wrong")
        for card in page.cards(species=BLACKBIRD):
            page.mark(card, "wrong")
        assert "heard them all, and marked 0" in page.read(f"species?species={BLACKBIRD}")

    birdnd("review", "labels=v.csv", *KEYS)
    visiting("input=cards")(lambda page: page.press("tables"))
    assert list(history_in(RESULTS).values()) == ["0", "0"]


def test_retraining_finds_a_bird_outside_its_range_and_learns_no_stray_name(visiting):
    write_audio("cards/fen/20240502_060000.wav", sound_of(BLACKBIRD, None, seed=8), RATE)
    write_audio("like.wav", sound_of(BLACKBIRD, seed=9), RATE)

    @visiting(*KEYS, "like=like.wav", "predict.latitude=52", "predict.longitude=-1")
    def _(page):
        assert page.cards(species=BLACKBIRD) == []
        page.mark(
            page.cards("matches", species=BLACKBIRD)[0], {BLACKBIRD: "right", "Rook": "right"}
        )
        assert "needs 3 right verdicts: Rook" in page.press("retrain")

    days = {
        bird: [own for place, own in history_in(RESULTS).items() if bird in place]
        for bird in (BLACKBIRD, "Rook")
    }
    assert days[BLACKBIRD] == ["0", "1", "1", "0", "NA", "0"] and set(days["Rook"]) == {"1", "NA"}


def test_no_other_model_stands_in_for_one_that_is_gone(serve, predict, model, experiment):
    write_audio("cards/a.wav", songs("riser"))
    shutil.copy(model, "mine.safetensors")
    predict("model=mine.safetensors")
    for path in (Path("mine.safetensors"), experiment / "model.safetensors"):
        path.unlink()
    assert "which is gone" in serve(None, "results=found", status=2).err
