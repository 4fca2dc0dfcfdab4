"""Time searching, serving and retraining on a season's stored scores, which are generated (Linux).

python scripts/season.py birdnet
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import requests
import soundfile
from scaling import measure, write_noise

# Hours, and the files that they lie in.
SEASONS = ((100, 100), (1000, 1000), (100, 6000))
SITES, DAYS, COMMON_SPECIES, DETECTIONS_AN_HOUR = 10, 100, 60, 1000
MARKED_SPECIES, VERDICTS_EACH = 5, 20
RATE, DISTINCT_PIECES = 2000, 20


def write_recordings(cards: Path, files: int, seconds: int) -> None:
    """After five seconds of noise each is silent, and takes no room on the disk."""
    rng, gap = np.random.default_rng(0), timedelta(days=DAYS) / (files // SITES)
    for number in range(files):
        start = datetime(2024, 4, 1, 5) + number // SITES * gap
        path = cards / f"site{number % SITES}" / f"{start:%Y%m%d_%H%M%S}.wav"
        path.parent.mkdir(parents=True, exist_ok=True)
        with soundfile.SoundFile(path, "w", RATE, 1) as file:
            file.write(rng.integers(-3000, 3000, 5 * RATE, np.int16))
            file.truncate(seconds * RATE)


def write_store(keys: list[str], cards: Path, seconds: int) -> None:
    # Imported late and in a process apart, since a child's peak memory starts from its parent's.
    from birdnd.api import Model
    from birdnd.audio.files import require_audio
    from birdnd.config.resolving import settings_for
    from birdnd.decision.rule import looked_for
    from birdnd.experiment.model_choice import open_model
    from birdnd.inference.scores import PIECE_SCORES, FileScores
    from birdnd.results.reopening import reopened
    from birdnd.results.store import Identity
    from birdnd.storage import content_hash, file_stamp

    settings, recordings = settings_for(*keys), require_audio(cards, "input")
    model, decision = open_model(settings)
    results, info = reopened(settings, cards, recordings, model, decision), model.info
    width = Model(settings.model_origin).embeddings(np.ones(RATE), RATE).shape[1]
    windows, rng = round(seconds / results.hop_s), np.random.default_rng(0)
    size = min(-(-PIECE_SCORES // max(width, len(info.species))), windows)
    common = np.flatnonzero(looked_for(decision))[:COMMON_SPECIES]
    sounds, pieces = rng.random((len(common), width), np.float32) ** 4, []
    for _ in range(DISTINCT_PIECES):
        calls = rng.random((size, len(common))) < DETECTIONS_AN_HOUR * results.hop_s / 3600 / len(
            common
        )
        logits = np.full((size, len(info.species)), -9, np.float32)
        margins = rng.exponential(2, calls.shape) * (2 * calls - 1)
        logits[:, common] = np.array(decision.thresholds)[common] + margins
        embeddings = rng.random((size, width), np.float32) + calls @ sounds
        pieces.append((logits, np.full((size, info.groups), -9, np.float32), embeddings))
    with results.opened():
        for name, path in results.paths.items():
            for first in range(0, windows, size):
                arrays = (each[: windows - first] for each in pieces[rng.integers(len(pieces))])
                piece = FileScores(path, RATE, RATE * seconds, "", *arrays, first=first)
                results.store.put(name, piece)
            results.store.finish(name, Identity(file_stamp(path), content_hash(path)), piece)


def time_serving(keys: list[str]) -> dict[str, str]:
    began, cells = time.monotonic(), {}
    command = [sys.executable, "-m", "birdnd", "serve", *keys]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = server.stdout.readline().split()[-1]

            def timed(
                title: str, address_end: str, ask: Callable = requests.get, **options: object
            ) -> str:
                asked = time.monotonic()
                answer = ask(address + address_end, **options)
                answer.raise_for_status()
                cells[title] = f"{time.monotonic() - asked:.2f} s"
                return answer.text

            overview = timed("The overview", "")
            cells["`serve`, from its start to the overview"] = f"{time.monotonic() - began:.1f} s"
            cells["Detections"] = re.search(r"made ([\d,]+)", overview)[1]
            for query in re.findall(r'href="species\?(.*?)"', overview)[:MARKED_SPECIES]:
                page = timed("One species' random sample", f"detections?order=sample&{query}")
                cards = map(json.loads, re.findall("data-window='(.*?)'", page)[:VERDICTS_EACH])
                for number, card in enumerate(cards):
                    verdicts = {card["species"]: "right" if number % 3 else "wrong"}
                    body = card["place"] | {
                        "verdicts": verdicts,
                        "picked": "sample",
                        "species": card["species"],
                    }
                    timed("A verdict", "verdicts", requests.post, json=body)
            timed("The best of all detections", "detections")
            timed("Each day's best, of all species", "detections?order=days")
            timed("A species' fitted probabilities", f"species?{query}")
            timed("More like this", "like", params=card["place"])
            timed("Retraining, with rescoring", "retrain", requests.post)
            status = Path(f"/proc/{server.pid}/status").read_text()
            cells["The server's peak memory"] = (
                f"{int(re.search(r'VmHWM:\s*(\d+)', status)[1]) / 1024:.0f} MiB"
            )
        finally:
            server.kill()
    return cells


def time_season(model: str, work: Path, hours: int, files: int) -> dict[str, str]:
    keys, seconds = [f"model={model}", f"input={work}/cards", f"out={work}"], 3600 * hours // files
    if not work.exists():
        write_noise(work / "example", 1, 10, 48_000)
        write_recordings(work / "cards", files, seconds)
        with ProcessPoolExecutor(1) as apart:
            apart.submit(write_store, keys, work / "cards", seconds).result()
    searches = sorted(measure(["search", *keys, f"like={work}/example"]) for _ in range(3))
    cells = {
        "Stored": f"{(work / 'results/cards/scores.sqlite').stat().st_size / 1e6:,.0f} MB",
        "`search`": "{:.1f} s, {:.0f} MiB".format(*searches[1]),
    }
    measure(["predict", *keys])
    cells |= time_serving(keys)
    rescoring = "{:.1f} s, {:.0f} MiB".format(*measure(["predict", *keys]))
    return cells | {"`predict` with the retrained head": rescoring}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--keep", type=Path, help="a folder that keeps the seasons for next time")
    options, columns = parser.parse_args(), []
    for hours, files in SEASONS:
        with tempfile.TemporaryDirectory() as name:
            work = (options.keep or Path(name)).absolute() / f"{hours}-{files}"
            columns.append(time_season(options.model, work, hours, files))
    print("| |", *(f"{hours:,} h in {files:,} files |" for hours, files in SEASONS))
    print("|---" * (len(SEASONS) + 1) + "|")
    for title in columns[0]:
        print(f"| {title} |", *(f"{each[title]} |" for each in columns))


if __name__ == "__main__":
    main()
