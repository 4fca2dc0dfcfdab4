"""Time birdnd beside its peers, in one run, on an idle machine.

    python scripts/benchmark.py MODEL RECORDINGS --corpus CORPUS \\
        --peer 'other=other-tool --audio {audio} --out {out}' \\
        --training-peer 'other=other-tool train --table {table} --out {out}'

MODEL is a model file, or birdnet once `birdnd download birdnet` has installed it. `--cases hour`
times only an hour of WAV. RECORDINGS is any field audio, which is repeated to the lengths needed.
A training peer's last line of output is JSON with `clips_per_second`, of 5 s each.
For a GPU, see gpu_check.py.
"""

import argparse
import json
import os
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
import soundfile
import soxr
from av.audio.frame import AudioFrame

from birdnd.arrays import Floats
from birdnd.audio.decode import AudioStream
from birdnd.audio.files import require_audio
from birdnd.audio.workers import in_parallel

API = "import sys, birdnd; birdnd.Model(sys.argv[1], device=sys.argv[3]).detections(sys.argv[2])"
# A peer gets at most this much of an input, and its time is scaled up.
MOST_PEER_HOURS = 4


class Case(NamedTuple):
    title: str
    files: int = 6
    minutes: int = 10
    rate: int = 48_000
    suffix: str = "wav"
    through_api: bool = False

    @property
    def hours(self) -> float:
        return self.files * self.minutes / 60


CASES = {
    "hour": Case("1 h of 48 kHz WAV"),
    "four": Case("4 h of 48 kHz WAV", files=24),
    "mp3": Case("1 h of 44.1 kHz MP3", rate=44_100, suffix="mp3"),
    "flac": Case("1 h of 48 kHz FLAC", suffix="flac"),
    "ogg": Case("1 h of 32 kHz Ogg", rate=32_000, suffix="ogg"),
    "low": Case("1 h of 22.05 kHz WAV", rate=22_050),
    "high": Case("1 h of 96 kHz WAV", rate=96_000),
    "long": Case("1 h in one file", files=1, minutes=60),
    "api": Case("1 h through the Python API", through_api=True),
    "many": Case("2,000 files of 1 minute", files=2000, minutes=1),
    "season": Case("100 h of 48 kHz WAV", files=600),
}


def field_sound(folder: Path, seconds: int) -> Floats:
    """At 48 kHz, with a share from each recording."""
    paths, parts = require_audio(folder, "RECORDINGS"), []
    for path in paths:
        stream = AudioStream(path)
        sound = np.concatenate(list(stream.blocks()))[: seconds * stream.sample_rate // len(paths)]
        parts.append(soxr.resample(sound, stream.sample_rate, 48_000))
    return np.resize(np.concatenate(parts), seconds * 48_000).clip(-1, 1)


def write_case(folder: Path, case: Case, sound: Floats, files: int) -> None:
    """One file, and copies of it. Links would count once."""
    folder.mkdir()
    first = folder / f"0.{case.suffix}"
    samples = np.resize(soxr.resample(sound, 48_000, case.rate), case.minutes * 60 * case.rate)
    if case.suffix == "mp3":
        with av.open(first, "w") as container:
            # With a bit reservoir, PyAV 19's encoder overruns its buffer at this rate.
            stream = container.add_stream("mp3", case.rate, {"reservoir": "0"}, layout="mono")
            stream.cctx.bit_rate = 128_000
            frame = AudioFrame.from_ndarray(samples[None], "fltp", "mono")
            frame.rate = case.rate
            container.mux([*stream.encode(frame), *stream.encode()])
    else:
        with soundfile.SoundFile(first, "w", case.rate, 1) as file:
            # The Vorbis encoder overflows its stack on long blocks.
            for second in samples.reshape(-1, case.rate):
                file.write(second)
    for number in range(1, files):
        shutil.copy(first, first.with_stem(str(number)))
    # Or the first command to save its results would wait for these to reach the disk.
    os.sync()


def timed(command: list[str]) -> float:
    began = time.monotonic()
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{shlex.join(command)} failed:\n{done.stderr[-2000:]}")
    return time.monotonic() - began


def filled(command: str, **places: Path) -> list[str]:
    return [word.format(**places) for word in shlex.split(command)]


def decoding_s(folder: Path) -> float:
    """Decoding alone, on all cores, without any start-up."""
    began = time.monotonic()
    for _ in in_parallel(
        lambda path: [sum(map(len, AudioStream(path).blocks()))], list(folder.iterdir())
    ):
        pass
    return time.monotonic() - began


def predicting_s(model: Path | str, cards: Path, device: str, through_api: bool = False) -> float:
    with tempfile.TemporaryDirectory() as results:
        keys = {"model": model, "input": cards, "results": results, "device": device}
        words = ["-m", "birdnd", "predict", *(f"{key}={value}" for key, value in keys.items())]
        if through_api:
            words = ["-c", API, str(model), str(cards), device]
        return timed([sys.executable, *words])


def time_prediction(options: argparse.Namespace, work: Path) -> None:
    peers = dict(each.split("=", 1) for each in options.peer)
    sound = field_sound(options.recordings, 600)
    print(
        "| Input | birdnd, s | Times real time | Decoding alone, s | Peers, s | Speed-up |\n"
        + "|---" * 6
        + "|"
    )
    for case in (CASES[name] for name in options.cases):
        cards, fewer = work / "cards", work / "fewer"
        write_case(cards, case, sound, case.files)
        repeats = options.repeats if case.hours <= MOST_PEER_HOURS else 1
        own = [
            predicting_s(options.model, cards, options.device, case.through_api)
            for _ in range(repeats)
        ]
        share = min(MOST_PEER_HOURS / case.hours, 1)
        fewer.mkdir()
        for path in sorted(cards.iterdir())[: round(share * case.files)]:
            os.link(path, fewer / path.name)
        others = {
            name: timed(filled(command, audio=fewer, out=work / "peer.csv")) / share
            for name, command in peers.items()
        }
        seconds, fastest = statistics.median(own), min(others, key=others.__getitem__, default="")
        cells = [
            case.title,
            f"{seconds:.2f}",
            f"{case.hours * 3600 / seconds:,.0f}",
            f"{decoding_s(cards):.2f}",
        ]
        cells += [
            ", ".join(
                f"{name} {value:.1f}{' (scaled)' * (share < 1)}" for name, value in others.items()
            )
        ]
        cells += [f"{others[fastest] / seconds:.1f}" if others else ""]
        print(f"| {' | '.join(cells)} |", flush=True)
        for folder in (cards, fewer):
            shutil.rmtree(folder)


def time_training(options: argparse.Namespace, work: Path) -> None:
    from training_speed import training_speeds

    speeds = training_speeds(options.corpus, options.device, work, options.keys)
    for name, command in (each.split("=", 1) for each in options.training_peer):
        words = filled(command, table=options.corpus / "train.csv", out=work / name)
        said = subprocess.run(words, capture_output=True, text=True, check=True).stdout
        speeds[name] = json.loads(said.splitlines()[-1])["clips_per_second"]
    print("\n| Training | Windows a second | birdnd's share or speed-up |\n|---|---|---|")
    for name, speed in speeds.items():
        print(f"| {name} | {speed:,.1f} | {speeds['birdnd'] / speed:.2f} |")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("model", type=Path)
    parser.add_argument("recordings", type=Path)
    parser.add_argument("keys", nargs="*", help="key=value, for training")
    parser.add_argument("--corpus", type=Path, help="also time training on this Kaggle corpus")
    parser.add_argument("--peer", action="append", default=[], metavar="NAME=COMMAND")
    parser.add_argument("--training-peer", action="append", default=[], metavar="NAME=COMMAND")
    parser.add_argument("--cases", nargs="*", choices=CASES, default=list(CASES)[:-1])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_intermixed_args()
    with tempfile.TemporaryDirectory() as work:
        if options.cases:
            time_prediction(options, Path(work))
        if options.corpus:
            time_training(options, Path(work))


if __name__ == "__main__":
    main()
