"""The mel CNN as an `Encoder`. What needs torch is imported late."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

from birdnd.arrays import Flags
from birdnd.audio.decode import AudioStream
from birdnd.audio.ffmpeg import Samples
from birdnd.audio.levels import Spectrogram
from birdnd.audio.windows import Frames, WindowGrid
from birdnd.encoders.mel.front_end import analysis_at, mel_blocks
from birdnd.encoders.mel.parameters import LEAST_FRAMES, MelSettings
from birdnd.encoders.mel.silence import is_dither
from birdnd.encoders.protocol import BackboneSettings, EncoderCode
from birdnd.errors import InputError
from birdnd.versions import Stage

if TYPE_CHECKING:
    from torch import nn

    from birdnd.encoders.on_device import Acoustics, EncoderNetwork

# Beyond these, the frames of an hour or the filters of one frame fill a computer's memory.
MOST_FRAMES_PER_S, LONGEST_FFT_S = 2000, 0.25
CODE = EncoderCode(
    front_end=Stage(
        "mel", ("encoders.mel.front_end", "audio.levels", "audio.windows"), {"27cb0d2bd605": "1"}
    ),
    network=Stage("networks", ("encoders.mel.cnn",), {"eaaffebb19a6": "1"}),
    acoustics=Stage("acoustics", ("encoders.mel.acoustics",), {"b9dd691b8c46": "1"}),
)


class MelEncoder(MelSettings):
    code: ClassVar[EncoderCode] = CODE

    @property
    def grid(self) -> WindowGrid:
        return WindowGrid(self.sample_rate, self.hop_size, self.window_frames)

    @property
    def frame_width(self) -> int:
        return self.bands

    @property
    def range_hz(self) -> tuple[float, float]:
        return self.min_hz, self.max_hz

    def piece_length(self, share: float) -> int:
        return max(round(share * self.window_frames), LEAST_FRAMES)

    def identity(self) -> dict[str, Any]:
        # Whitening is part of the network, and leaves the frames alone.
        return self.model_dump(exclude={"whiten"})

    def check_cost(self) -> None:
        if (frames_per_s := 1 / self.grid.frame_s) > MOST_FRAMES_PER_S:
            raise InputError(
                f"mel.hop_size={self.hop_size} gives {frames_per_s:.0f} frames a second, and the "
                f"limit is {MOST_FRAMES_PER_S}. Raise it."
            )
        if (fft_s := self.fft_size / self.sample_rate) > LONGEST_FFT_S:
            raise InputError(
                f"mel.fft_size={self.fft_size} lasts {fft_s:g} s at "
                f"mel.sample_rate={self.sample_rate}, and the limit is {LONGEST_FFT_S} s. Lower it."
            )

    def frames(
        self, stream: AudioStream, blocks: Iterator[Samples] | None = None, device: str = "cpu"
    ) -> Iterator[Frames]:
        if not device.startswith("cuda"):
            return mel_blocks(stream, partial(analysis_at, self), blocks)
        from birdnd.encoders.mel.on_gpu import gpu_analysis_at

        return mel_blocks(stream, partial(gpu_analysis_at, self, device=device), blocks)

    def spectrogram(self, frames: Frames) -> Spectrogram:
        return frames

    def is_silent(self, windows: Frames) -> Flags:
        return is_dither(windows, self)

    def describe(self, backbone: str) -> str:
        return (
            f"Audio was scored in {self.grid.window_s:g} s windows, as log mel spectrograms of "
            f"{self.bands} bands from {self.min_hz:,.0f} to {self.max_hz:,.0f} Hz, by a "
            f"convolutional neural network ({backbone}, from the timm library)."
        )

    def check_backbone(self, backbone: BackboneSettings) -> None:
        from birdnd.encoders.mel.backbone import check_backbone

        check_backbone(backbone)

    def licence(self, backbone: str) -> str | None:
        from birdnd.encoders.mel.backbone import published_licence

        return published_licence(backbone)

    def network(self, backbone: BackboneSettings, frames: int) -> EncoderNetwork:
        from birdnd.encoders.mel.backbone import starting_trunk
        from birdnd.encoders.mel.cnn import MelCnn

        return MelCnn(starting_trunk(backbone), self.bands, frames, self.whiten)

    def acoustics(self) -> Acoustics:
        from birdnd.encoders.mel import acoustics

        return acoustics

    def exported_front_end(self) -> nn.Module:
        from birdnd.encoders.mel.exported import FrontEnd

        return FrontEnd(self)
