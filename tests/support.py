"""Small settings and generated sounds that many tests share."""

from dataclasses import replace
from functools import cache
from pathlib import Path

import av
import numpy as np
import pandas as pd
import soundfile

from birdnd.audio.decode import AudioStream
from birdnd.config.resolving import settings_for
from birdnd.corpus.building import build_dataset
from birdnd.corpus.sources import list_sources
from birdnd.corpus.synthetic import SAMPLE_RATE, TARGETS, scene
from birdnd.encoders.protocol import BackboneSettings
from birdnd.models.model_file import read_model, write_model
from birdnd.models.networks import classifier

SMALL_MEL = ["mel.bands=32", "mel.fft_size=2560", "mel.hop_size=2500", "mel.window_frames=64"]
TINY = [
    *SMALL_MEL,
    "split.folds=5",
    "split.fold=0",
    "backbone=test_resnet",
    "backbone.pretrained=false",
    "device=cpu",
    "train.batch_size=16",
    "train.precision=fp32",
]
QUICK = [*TINY, "train.steps=4"]


def settings_of(*overrides):
    return settings_for(*overrides)


def recipe_of(*overrides):
    return settings_of(*overrides).classifier


def altered(dataset, part, **changes):
    """With those changes to its audio or its split."""
    return replace(dataset, **{part: replace(getattr(dataset, part), **changes)})


def tiny_classifier(frames):
    body = settings_of(*TINY).encoder.network(BackboneSettings.bare("test_resnet"), frames)
    return classifier(body, 6)


def windows_of(stream, encoder, hop_frames):
    return encoder.grid.windows(encoder.frames(stream), hop_frames)


def dataset_of(root, *overrides):
    settings = settings_of(*TINY, f"data.root={root}", *overrides)
    return build_dataset(settings, list_sources(settings))[0]


def read_csv(path, **options):
    return pd.read_csv(path, dtype=str, keep_default_na=False, **options)


def runs_in(out, kind=""):
    return sorted((out / "runs").glob(f"{kind}*"))


def tone(seconds, rate=SAMPLE_RATE, hertz=3000):
    return 0.3 * np.sin(2 * np.pi * hertz * np.arange(round(seconds * rate)) / rate)


def noise(seconds, rate=SAMPLE_RATE, seed=0):
    return np.random.default_rng(seed).normal(0, 0.02, round(seconds * rate))


def songs(*names, seed=0):
    """Five seconds for each name: that synthetic bird, or noise for None."""
    return _songs(names, seed).copy()


@cache
def _songs(names, seed):
    rng = np.random.default_rng(seed)
    sound = np.concatenate(
        [scene([TARGETS[name]] * 2 if name else [], 5, 8, rng) for name in names]
    )
    return 0.5 * sound / np.abs(sound).max()


def write_audio(path, sound, rate=SAMPLE_RATE, **options):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    channels = 1 if sound.ndim == 1 else sound.shape[1]
    with soundfile.SoundFile(path, "w", rate, channels, **options) as file:
        # The Vorbis encoder overflows its stack on long blocks.
        for start in range(0, len(sound), 32_000):
            file.write(sound[start : start + 32_000])
    return path


def encode(path, sound, codec, rate=SAMPLE_RATE, layout="mono", **options):
    with av.open(str(path), "w", options=options) as container:
        stream = container.add_stream(codec, rate=rate, layout=layout)
        # PyAV 19's MP3 encoder overruns its buffer from 128,000 on.
        stream.cctx.bit_rate = 112_000 if codec == "mp3" else 128_000
        frame = av.AudioFrame.from_ndarray(sound[None].astype(np.float32), "fltp", "mono")
        frame.rate = rate
        container.mux([*stream.encode(frame), *stream.encode()])
    return path


def decode(path, channel=None):
    stream = AudioStream(path, channel)
    return np.concatenate(list(stream.blocks())), stream


def mel_of(path, mel):
    return np.concatenate(list(mel.frames(AudioStream(path))))


def rewrite_decisions(source, target, **changes):
    model = read_model(Path(source))
    decisions = {
        rule: each.model_copy(update=changes) for rule, each in model.info.decisions.items()
    }
    info = model.info.model_copy(
        update={"decisions": decisions, "field_decisions": None, "best_rule": "none"}
    )
    write_model(Path(target), replace(model, info=info))
