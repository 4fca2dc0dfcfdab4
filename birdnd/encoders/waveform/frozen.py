"""A waveform model as an `Encoder`. What needs torch or ONNX is imported late."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import Field, model_validator

from birdnd.arrays import Flags
from birdnd.audio.decode import AudioStream
from birdnd.audio.ffmpeg import Samples
from birdnd.audio.levels import Spectrogram
from birdnd.audio.windows import Frames, WindowGrid
from birdnd.encoders.mel.front_end import analysis_at
from birdnd.encoders.mel.parameters import MelSettings
from birdnd.encoders.protocol import BackboneSettings, EncoderCode
from birdnd.encoders.waveform.samples import DITHER_SPAN, in_frames, resampled
from birdnd.errors import InputError
from birdnd.pretrained.catalogue import PUBLISHED
from birdnd.values import Count, Frozen, SampleRate
from birdnd.versions import Stage

if TYPE_CHECKING:
    from torch import nn

    from birdnd.encoders.on_device import Acoustics

OWN_FILE = "onnx"
FROZEN_BACKBONES = (*PUBLISHED, OWN_FILE)
# About as long as the CNN's, since activity is counted in frames.
FRAME_S, SHORTEST_FRAME_S, LONGEST_FRAME_S = 0.02, 0.004, 0.1
# A faint call is often found in only one of several pieces that hold it.
ROW_HOP = 1 / 6
PICTURE_HZ, PICTURE_BANDS = (100, 15_000), 128
CODE = EncoderCode(
    front_end=Stage("waveform", ("encoders.waveform.samples",), {"5545bbc30195": "1"}),
    network=Stage(
        "frozen heads", ("models.frozen_heads", "training.frozen_networks"), {"a4addb1fd501": "1"}
    ),
    acoustics=Stage("waveform acoustics", ("encoders.waveform.filters",), {"88bfee151fe3": "1"}),
)


class WaveformEncoder(Frozen):
    """The model hears `piece_frames` at once, and a longer window counts as its best piece.

    The `pieces` are spread evenly over the window. With `pads` a window past the end of a recording
    is filled with silence, as BirdNET's own programs do. Otherwise the sound is repeated, as it is
    in training.
    """

    sample_rate: SampleRate
    frame_samples: Annotated[Count, Field(le=2**16)]
    piece_frames: Annotated[Count, Field(le=2**14)]
    window_frames: Annotated[Count, Field(le=2**14)]
    pieces: Annotated[Count, Field(le=2**14)] = 1
    pads: bool = False

    bands: ClassVar[int] = PICTURE_BANDS
    code: ClassVar[EncoderCode] = CODE

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.window_frames < self.piece_frames:
            raise ValueError("a window must hold a piece")
        return self

    @classmethod
    def of(cls, backbone: BackboneSettings) -> Self | None:
        """None for a CNN."""
        own: dict[str, object] = {"file": backbone.file, "sample_rate": backbone.sample_rate}
        own |= {"window_s": backbone.window_s}
        if backbone.name == OWN_FILE:
            if lacking := [f"backbone.{key}=" for key, value in own.items() if not value]:
                raise InputError(f"backbone={OWN_FILE} also needs {' and '.join(lacking)}.")
            assert backbone.sample_rate and backbone.window_s
            return cls.hearing(backbone.sample_rate, backbone.window_s)
        own["output"] = backbone.output
        if backbone.name not in PUBLISHED:
            del own["file"]
        if unused := [key for key, value in own.items() if value]:
            raise InputError(
                f"backbone.{unused[0]} does not go with backbone={backbone.name}. "
                f"Drop it, or set backbone={OWN_FILE} for an ONNX model of your own."
            )
        published = PUBLISHED.get(backbone.name)
        return cls.hearing(published.sample_rate, published.window_s) if published else None

    @classmethod
    def hearing(cls, sample_rate: int, window_s: float, pads: bool = False) -> Self:
        samples = round(sample_rate * window_s)
        shortest, longest = (
            int(each * sample_rate) for each in (SHORTEST_FRAME_S, LONGEST_FRAME_S)
        )
        widths = [each for each in range(shortest, min(longest, 2**16)) if not samples % each]
        if not widths:
            raise InputError(
                f"backbone.window_s={window_s:g} is {samples} samples, which cannot be cut into "
                "equal frames. Check it and backbone.sample_rate."
            )
        width = min(widths, key=lambda each: abs(np.log(each / sample_rate / FRAME_S)))
        frames = dict.fromkeys(("piece_frames", "window_frames"), samples // width)
        return cls(sample_rate=sample_rate, frame_samples=width, pads=pads, **frames)

    def spanning(self, seconds: float, hop: float = ROW_HOP) -> Self:
        """The same model on longer windows, such as Kaggle's rows or the CNN's windows.

        Pieces start at most the share `hop` of their length apart.
        """
        frames = max(round(seconds / self.grid.frame_s), self.piece_frames)
        pieces = 1 + math.ceil(round((frames / self.piece_frames - 1) / hop, 6))
        return self.model_copy(update={"window_frames": frames, "pieces": pieces})

    @property
    def piece_starts(self) -> list[int]:
        """In frames."""
        last = self.window_frames - self.piece_frames
        return np.linspace(0, last, self.pieces).round().astype(int).tolist()

    @property
    def grid(self) -> WindowGrid:
        # BirdNET's own programs drop less than a third of a window. A short row needs its answer.
        least = self.piece_frames // 3 if self.pads and self.pieces == 1 else 0
        return WindowGrid(
            self.sample_rate, self.frame_samples, self.window_frames, self.pads, least
        )

    @property
    def frame_width(self) -> int:
        return self.frame_samples

    def piece_length(self, share: float) -> int:
        return self.piece_frames

    @property
    def piece_samples(self) -> int:
        return self.piece_frames * self.frame_samples

    @property
    def range_hz(self) -> tuple[float, float]:
        return PICTURE_HZ[0], min(PICTURE_HZ[1], self.sample_rate / 2)

    def identity(self) -> dict[str, Any]:
        # The pieces follow from the window, and frames are the same whatever either is.
        return self.model_dump(exclude={"pieces"})

    def frames(
        self, stream: AudioStream, blocks: Iterator[Samples] | None = None, device: str = "cpu"
    ) -> Iterator[Frames]:
        return in_frames(resampled(stream, self.sample_rate, blocks), self.frame_samples)

    def spectrogram(self, frames: Frames) -> Spectrogram:
        """On the CNN's scale, so that pictures and activity mean the same with every encoder."""
        size, (low, high) = 2 * self.frame_samples, self.range_hz
        settings = MelSettings.model_construct(
            sample_rate=self.sample_rate, fft_size=size, bands=self.bands, min_hz=low, max_hz=high
        )
        samples = np.pad(frames.astype(np.float32).ravel(), size // 4 + 1, "reflect")
        starts = np.arange(len(frames)) * self.frame_samples
        return analysis_at(settings, self.sample_rate).log_mel(samples, starts)

    def is_silent(self, windows: Frames) -> Flags:
        # One frame rules out nearly every window.
        faint = np.ptp(windows[:, 0], axis=1) < DITHER_SPAN
        faint[faint] = np.ptp(windows[faint], axis=(1, 2)) < DITHER_SPAN
        return faint

    def describe(self, backbone: str) -> str:
        title = PUBLISHED[backbone].title if backbone in PUBLISHED else "a pretrained model"
        return (
            f"Audio was scored in {self.grid.window_s:g} s windows at {self.sample_rate:,} Hz by "
            f"{title}, whose weights were left unchanged."
        )

    def check_backbone(self, backbone: BackboneSettings) -> None:
        from birdnd.encoders.waveform.graphs import check_source

        check_source(backbone, self)

    def licence(self, backbone: str) -> str | None:
        return PUBLISHED[backbone].licence if backbone in PUBLISHED else None

    def acoustics(self) -> Acoustics:
        from birdnd.encoders.waveform.filters import Waves

        return Waves(self.sample_rate)

    def exported_front_end(self) -> nn.Module:
        from birdnd.encoders.waveform.restated import Framing

        return Framing(self)
