"""The encoder protocol is all that the rest of birdnd needs."""

import json
import re
from collections import Counter
from pathlib import Path

import numpy as np
import torch
from torch import nn

import birdnd as api
from birdnd.audio.windows import WindowGrid
from birdnd.encoders.choice import HasEncoder
from birdnd.encoders.on_device import EncoderNetwork
from birdnd.encoders.protocol import EncoderCode
from birdnd.versions import Stage
from tests.support import TINY, songs, write_audio

PACKAGE = Path(api.__file__).parent
RATE, WIDTH, FRAMES = 32_000, 1000, 160


class Spectra(EncoderNetwork):
    width = 32

    def __init__(self):
        super().__init__()
        time = torch.arange(WIDTH) / RATE
        angles = 2 * torch.pi * time[:, None] * torch.linspace(500, 7000, 64)
        self.register_buffer(
            "waves",
            torch.cat([angles.sin(), angles.cos()], dim=1) * torch.hann_window(WIDTH)[:, None],
        )
        self.layer = nn.Linear(64, self.width)

    def forward(self, signal):
        squares = (signal @ self.waves) ** 2
        power = squares[..., :64] + squares[..., 64:] + 1e-9
        relative = (power / power.mean(dim=(1, 2), keepdim=True)).amax(dim=1, keepdim=True)
        return self.layer(relative.log1p()).relu()


class Waves:
    """Acoustics in which only level and noise are real."""

    def signal(self, frames):
        return frames.float()

    def is_empty(self, frames):
        return frames.float().abs().amax(dim=(1, 2)) == 0

    def from_db(self, decibels):
        return 10 ** (decibels / 20)

    def background(self, frames):
        return np.ones(WIDTH)

    def at_distance(self, signal, *_):
        return signal / (signal.square().mean(dim=(1, 2), keepdim=True).sqrt() + 1e-9)

    def coloured_noise(self, like, *_):
        return torch.randn_like(like)

    def unchanged(self, signal, *_):
        return signal

    steady_noise = coloured_noise
    backwards = denoise = shift_bands = reverberant = mask = low_pass = unchanged


class Waveform:
    """Its frames are the samples themselves."""

    grid = WindowGrid(RATE, WIDTH, FRAMES)
    frame_width, bands, range_hz = WIDTH, 250, (500, 7000)
    code = EncoderCode(*(Stage(f"waveform {each}", (), {}) for each in range(3)))

    def piece_length(self, share):
        return round(share * FRAMES)

    def identity(self):
        return {"kind": "waveform"}

    def frames(self, stream, blocks=None, device="cpu"):
        samples = np.concatenate(list(blocks or stream.blocks()))
        yield np.resize(samples, (-(-len(samples) // WIDTH), WIDTH)).astype(np.float16)

    def spectrogram(self, frames):
        return np.log(np.abs(np.fft.rfft(frames)[:, : self.bands]) ** 2 + 1e-12).astype(np.float16)

    def is_silent(self, windows):
        return ~windows.any(axis=(1, 2))

    def describe(self, backbone):
        return "Audio was scored as waveforms."

    def check_cost(self, *_):
        pass

    check_backbone = licence = check_cost

    def network(self, backbone, frames):
        return Spectra()

    def acoustics(self):
        return Waves()


def test_another_encoder_trains_tunes_and_predicts(birdnd, data, monkeypatch):
    waveform = Waveform()
    monkeypatch.setattr(HasEncoder, "trainable", property(lambda _: waveform))
    monkeypatch.setattr("birdnd.encoders.mel.front_end.analysis_at", None)
    keys = (
        "train.crop=1",
        "train.lr=0.03",
        "train.steps=60",
        "detector.train.steps=2",
        "split.groups=1",
    )
    birdnd("run", *TINY, *keys)
    assert json.loads(Path("outputs/default/metrics.json").read_text())["macro_auc"] > 0.8
    write_audio("cards/a.wav", songs("hooter", "ticker"))
    assert list(api.Model("outputs/default/model.safetensors").scores("cards").idxmax(axis=1)) == [
        "hooter",
        "ticker",
    ]
    birdnd("predict", "input=cards", "predict.formats=raven", "predict.threshold=0")
    assert (
        "\t500.0\t7000.0\t"
        in Path("outputs/default/results/cards/combined.selections.txt").read_text()
    )


def test_nothing_outside_the_encoders_speaks_of_mel():
    others = (path for path in PACKAGE.rglob("*.py") if "encoders" not in path.parts)
    assert [
        path for path in others if re.search(r"(?i)(?<![a-z])mel", path.read_text("utf-8"))
    ] == []


def test_no_two_modules_share_a_name():
    names = Counter(path.stem for path in PACKAGE.rglob("[a-z]*.py"))
    assert [name for name, count in names.items() if count > 1] == []
