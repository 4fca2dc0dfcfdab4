"""WAV files laid out as recorders write them."""

import struct
from pathlib import Path

import numpy as np


def chunk(name, body):
    return name + struct.pack("<I", len(body)) + body + bytes(len(body) % 2)


def hiss(samples, seed=0):
    """16-bit samples, none of them zero."""
    return np.random.default_rng(seed).normal(0, 300, samples).astype("<i2") | 1


def wav(name, samples=None, rate=8000, before=b"", after=b""):
    samples = hiss(rate) if samples is None else samples
    form = chunk(b"fmt ", struct.pack("<HHIIHH", 1, 1, rate, 2 * rate, 2, 16))
    body = b"WAVE" + form + before + chunk(b"data", samples.tobytes()) + after
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(chunk(b"RIFF", body))
    return path


def moth(when="05:00:00 01/05/2024 (UTC)", more="", size=384):
    comment = f"Recorded at {when} by AudioMoth 24F319055FDF2F5B at medium gain.{more}"
    return chunk(b"LIST", b"INFO" + chunk(b"ICMT", comment.encode().ljust(size, b"\0")))


def guano(*lines):
    return chunk(b"guan", "\n".join(["GUANO|Version: 1.0", *lines]).encode())


def wamd(number, value):
    return chunk(
        b"wamd", struct.pack("<HIH", 0, 2, 1) + struct.pack("<HI", number, len(value)) + value
    )


def marker(blocks):
    """What a triggered AudioMoth stores for that many quiet blocks of 256 samples."""
    return np.array([1 if blocks >> bit & 1 else -1 for bit in range(32)] + [0] * 224, "<i2")
