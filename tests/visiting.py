"""A survey with planted calls, and a visitor of its served pages who needs no browser."""

import html
import json
import re
from urllib.parse import urljoin, urlsplit

import numpy as np

from tests.support import noise, read_csv, tone, write_audio
from tests.tone_birdnet import BLACKBIRD, ENGINE, HERTZ, RATE, TIT, WARBLER

# BirdNET has no such bird, and takes the squeak of a gate for a tit.
NIGHTJAR, GATE = "Nightjar", "gate"
SOUNDS = {
    TIT: {TIT: 1},
    BLACKBIRD: {BLACKBIRD: 1},
    NIGHTJAR: {ENGINE: 1},
    GATE: {TIT: 1, WARBLER: 0.2},
}
PLANTED = {
    "fen/20240501_050000.wav": [TIT, None, NIGHTJAR, None, NIGHTJAR, TIT],
    "fen/20240502_050000.wav": [GATE, NIGHTJAR, None, GATE, None, None],
    "fen/20240503_050000.wav": [None, None, BLACKBIRD, GATE, NIGHTJAR, None],
    "wood/20240501_050000.wav": [None, GATE, None, None, GATE, None],
    "wood/20240503_050000.wav": [TIT, NIGHTJAR, None, NIGHTJAR, TIT, GATE],
}


def sound_of(*names, seed=0):
    parts = [
        sum(level * tone(3, RATE, HERTZ[pitch]) for pitch, level in SOUNDS[name].items())
        if name
        else np.zeros(3 * RATE)
        for name in names
    ]
    return np.concatenate(parts) + noise(3 * len(names), RATE, seed) / 4


def plant():
    for seed, (name, sounds) in enumerate(PLANTED.items()):
        write_audio(f"cards/{name}", sound_of(*sounds, seed=seed), RATE)
    write_audio("nightjar.wav", sound_of(NIGHTJAR, seed=99), RATE)


def planted_at(file, start_s):
    return PLANTED[file][round(float(start_s) / 3)]


def history_in(results):
    table = read_csv(f"{results}/history.csv")
    return {(row.site, row.date[-2:], row.species): row.detected for row in table.itertuples()}


def planted_history():
    days = {(name.split("/")[0], name[-13:-11]): sounds for name, sounds in PLANTED.items()}
    return {
        (site, day, bird): str(int(bird in days[site, day])) if (site, day) in days else "NA"
        for site in ("fen", "wood")
        for day in ("01", "02", "03")
        for bird in (TIT, BLACKBIRD, NIGHTJAR)
    }


class Visitor:
    def __init__(self, server):
        self.client, self.home = server.app.test_client(), urlsplit(server.address).path

    def ask(self, address, status=200, method="GET", **options):
        answer = self.client.open(
            urljoin(self.home, address), method=method, follow_redirects=method == "POST", **options
        )
        assert answer.status_code == status, answer.text[-600:]
        return answer

    def read(self, address, status=200, method="GET", **options):
        """The page's words."""
        page = self.ask(address, status, method, **options).text.partition("<main>")[2]
        words = re.sub(r"<[^>]*>", "", page.partition("</main>")[0])
        return " ".join(html.unescape(words).split())

    def press(self, action, status=200, **fields):
        return self.read(action, status, "POST", data=fields)

    def cards(self, address="detections", **query):
        page = self.ask(address, query_string=query or None).text
        found = re.findall(r'data-file="(.*?)".*?data-window=\'(.*?)\'', page, re.DOTALL)
        cards = [{"file": html.unescape(file)} | json.loads(window) for file, window in found]
        return [each | {"start_s": each["place"]["start_ms"] / 1000} for each in cards]

    def mark(self, card, verdicts, picked="best", status=200):
        verdicts = {card["species"]: verdicts} if isinstance(verdicts, str) else verdicts
        body = card["place"] | {"verdicts": verdicts, "species": card["species"], "picked": picked}
        return self.ask("verdicts", status, "POST", json=body)

    def mark_truly(self, cards, picked="best"):
        for each in cards:
            is_right = planted_at(each["file"], each["start_s"]) == each["species"]
            self.mark(each, "right" if is_right else "wrong", picked)
