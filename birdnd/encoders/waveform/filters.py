"""`Acoustics` for a waveform model, whose signal is the samples: [window, frame, sample].

Most changes are a gain for each frequency, applied to the spectrum of the whole window.
"""

import numpy as np
import soxr
import torch
from torch import Tensor
from torch.nn.functional import avg_pool1d, conv1d, interpolate

from birdnd.arrays import Floats
from birdnd.audio.windows import Frames
from birdnd.encoders.on_device import uniform
from birdnd.encoders.waveform.frozen import PICTURE_HZ
from birdnd.encoders.waveform.samples import DITHER_SPAN

# What one of the CNN's bands is in pitch, around 4 kHz.
BAND_RATIO = 1.026
# Under this, wind and traffic rule, so it does not count toward a window's level.
LEAST_BIRD_HZ = 400
TINY = 1e-20
# From the lowest band to the highest: brown noise falls, blue noise rises.
NOISE_TILT_DB = (-40.0, 0.0)
# As a share of the bands: just under 4 kHz.
LOWEST_CUT = 0.55
# Denoising halves what lies 6 dB above the steady noise, and takes off 15 dB at most.
STEADY_MARGIN, LEAST_GAIN = 4.0, 0.03
STEADY_FRAMES, STEADY_QUANTILE = 256, 0.3
# Loudness is judged in this many bands, over about a short call of 0.15 s.
LOUD_BANDS, LOUD_FRAMES = 32, 8


class Waves:
    def __init__(self, sample_rate: int) -> None:
        self.sample_rate = sample_rate
        self._scales: dict[int, tuple[Tensor, Tensor]] = {}

    def _scale(self, spectrum: Tensor) -> tuple[Tensor, Tensor]:
        """Each bin's height on a spectrogram, from 0 to 1, and whether it counts for the level."""
        if (bins := spectrum.shape[-1]) not in self._scales:
            hz = np.linspace(0, self.sample_rate / 2, bins, dtype=np.float32)
            low, high = np.log1p(np.array(PICTURE_HZ) / 700).tolist()
            height = ((np.log1p(hz / 700) - low) / (high - low)).clip(0, 1)
            counts = (hz >= min(LEAST_BIRD_HZ, hz[-1] / 8)) & (hz <= PICTURE_HZ[1])
            with torch.inference_mode(False):
                self._scales[bins] = torch.tensor(height), torch.tensor(counts).float()
        return self._scales[bins]

    def _at_unit_level(self, spectrum: Tensor, like: Tensor) -> Tensor:
        """From a spectrum [window, 1, bin]."""
        power = (_power(spectrum) * self._scale(spectrum)[1]).sum(dim=2, keepdim=True)
        return _samples(spectrum * (2 * power + TINY).rsqrt(), like)

    def signal(self, frames: Tensor) -> Tensor:
        return frames.to(torch.float32, copy=True)

    def backwards(self, signal: Tensor) -> Tensor:
        return signal.flip(1, 2)

    def is_empty(self, frames: Tensor) -> Tensor:
        return frames.amax(dim=(1, 2)) - frames.amin(dim=(1, 2)) < DITHER_SPAN

    def rise_db(self, signal: Tensor) -> Tensor:
        """By a convolution, since ONNX has no quick Fourier transform."""
        size = 2 * LOUD_BANDS
        waves = np.fft.rfft(np.diag(np.hanning(size)))[:, 1:]
        kernels = torch.tensor(np.hstack([waves.real, waves.imag]).T[:, None], dtype=torch.float32)
        squares = conv1d(signal.flatten(1)[:, None], kernels, stride=size) ** 2
        span = max(LOUD_FRAMES * int(signal.shape[2]) // size, 1)
        power = avg_pool1d(squares[:, :LOUD_BANDS] + squares[:, LOUD_BANDS:], span)
        decibels = 10 * torch.log10(power / (power.mean(dim=(1, 2), keepdim=True) + TINY) + 0.01)
        return (decibels.amax(dim=2) - decibels.mean(dim=2)).amax(dim=1, keepdim=True)

    def from_db(self, decibels: Tensor) -> Tensor:
        return torch.pow(10, decibels / 20)

    def background(self, frames: Frames) -> Floats:
        """The power in each bin of a frame's spectrum, when that bin is quiet."""
        some = torch.tensor(frames[:: -(-len(frames) // STEADY_FRAMES)]).float()
        power = _power(_rfft(some * torch.hann_window(some.shape[1]).sqrt())).numpy()
        # The power of noise in one bin is exponentially distributed.
        quiet = np.sort(power, axis=0)[int(STEADY_QUANTILE * len(some))]
        return quiet / -np.log1p(-STEADY_QUANTILE)

    def denoise(self, signal: Tensor, steady: Tensor) -> Tensor:
        """On the frames, and on frames that lie halfway between. Their windows add up to 1."""
        if not len(signal):
            return signal
        size = signal.shape[2]
        window, quieter = torch.hann_window(size).sqrt(), torch.zeros_like(signal)
        for shift in 0, size // 2:
            spectra = _rfft(_rolled(signal, shift) * window)
            # Smoothed over time, or single bins of the noise would survive as chirps.
            power = _power(spectra)
            power = (power + power.roll(1, 1) + power.roll(-1, 1)) / 3 + TINY
            gain = (1 / (1 + (STEADY_MARGIN * steady / power).square())).clamp(min=LEAST_GAIN)
            quieter += _rolled(_irfft(spectra * gain.sqrt(), size) * window, -shift)
        return quieter

    def _white(self, like: Tensor) -> Tensor:
        return torch.randn(len(like), 1, like[:1].numel() // 2 + 1, dtype=torch.complex64)

    def steady_noise(self, like: Tensor, steady: Tensor) -> Tensor:
        if not len(like):
            return like
        white = self._white(like)
        return self._at_unit_level(white * interpolate(steady.sqrt(), white.shape[2]), like)

    def coloured_noise(self, like: Tensor) -> Tensor:
        return self._tilted(self._white(like), like, *NOISE_TILT_DB) if len(like) else like

    def _tilted(self, spectrum: Tensor, like: Tensor, low_db: float, high_db: float) -> Tensor:
        decibels = uniform(like, low_db, high_db) * self._scale(spectrum)[0]
        return self._at_unit_level(spectrum * (decibels * (np.log(10) / 20)).exp(), like)

    def at_distance(self, signal: Tensor, low_db: float, high_db: float) -> Tensor:
        return self._tilted(_spectrum(signal), signal, low_db, high_db) if len(signal) else signal

    def reverberant(self, signal: Tensor, echo: Tensor) -> Tensor:
        """Countless reflections add up to noise that dies away."""
        response = torch.randn_like(signal) * (echo / signal.shape[2]).sqrt()
        gain = _spectrum(response) * signal[0].numel()
        return signal + _samples(_spectrum(signal) * gain, signal)

    def shift_bands(self, signal: Tensor, shifts: Tensor) -> Tensor:
        """By playing it faster or slower, around the middle of the window."""
        shifted = signal.clone() if shifts.any() else signal
        for row, shift in zip(shifted.flatten(1).numpy(), shifts.tolist(), strict=True):
            if shift:
                played = soxr.resample(row, BAND_RATIO**shift, 1, "LQ")
                row[:] = np.resize(played[max(len(played) - len(row), 0) // 2 :], len(row))
        return shifted

    def mask(self, signal: Tensor, widest_frames: float, widest_bands: float) -> Tensor:
        """By 30 dB, since no recording has stretches of nothing at all."""
        if widest_frames:
            position = torch.linspace(0, 1, signal[:1].numel())
            signal = signal * _span_gain(signal, position, widest_frames).reshape(signal.shape)
        if widest_bands:
            spectrum = _spectrum(signal)
            gain = _span_gain(signal, self._scale(spectrum)[0], widest_bands)
            signal = _samples(spectrum * gain, signal)
        return signal

    def low_pass(self, signal: Tensor) -> Tensor:
        """Remove the top bands, as a low sample rate does, unless most of the sound is there."""
        if not len(signal):
            return signal
        spectrum = _spectrum(signal)
        height, counts = self._scale(spectrum)
        above, power = height > uniform(signal, LOWEST_CUT, 1), _power(spectrum) * counts
        survives = (power * above).sum(dim=2, keepdim=True) < power.sum(dim=2, keepdim=True) / 4
        return _samples(spectrum.masked_fill(above & survives, 0), signal)


def _rfft(samples: Tensor) -> Tensor:
    """NumPy's, since torch plans each transform anew, which takes longer than doing it."""
    return torch.from_numpy(np.fft.rfft(samples.numpy(), norm="forward"))


def _irfft(spectrum: Tensor, size: int) -> Tensor:
    # Any other norm makes NumPy transform in 64 bits.
    return torch.from_numpy(np.fft.irfft(spectrum.numpy(), size)) * size


def _spectrum(signal: Tensor) -> Tensor:
    return _rfft(signal.flatten(1)[:, None])


def _samples(spectrum: Tensor, like: Tensor) -> Tensor:
    return _irfft(spectrum, like[0].numel()).reshape(like.shape)


def _rolled(signal: Tensor, samples: int) -> Tensor:
    return signal.flatten(1).roll(samples, 1).reshape(signal.shape)


def _power(spectrum: Tensor) -> Tensor:
    return spectrum.real.square() + spectrum.imag.square()


def _span_gain(like: Tensor, position: Tensor, widest: float) -> Tensor:
    width = uniform(like, 0, widest)
    start = uniform(like, 0, 1) * (1 - width)
    return torch.where((position < start) | (position >= start + width), 1, LEAST_GAIN)
