"""All that the rest of birdnd knows of an encoder.

Its front end turns samples into frames in NumPy, and its network turns windows of frames into
features in torch. Prediction on a CPU needs only the front end, and the network's stored graph.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, Self

from pydantic import Field

from birdnd.arrays import Flags
from birdnd.audio.decode import AudioStream
from birdnd.audio.ffmpeg import Samples
from birdnd.audio.levels import Spectrogram
from birdnd.audio.windows import Frames, WindowGrid
from birdnd.values import Frozen, Location, SampleRate, is_none
from birdnd.versions import Stage

if TYPE_CHECKING:
    from torch import nn

    from birdnd.encoders.on_device import Acoustics, EncoderNetwork


class BackboneSettings(Frozen):
    """The last three describe the `file` of backbone=onnx."""

    name: str
    pretrained: bool
    file: Location | None
    sample_rate: SampleRate | None = Field(default=None, exclude_if=is_none)
    window_s: float | None = Field(default=None, ge=0.5, le=60, exclude_if=is_none)
    output: str | None = Field(default=None, exclude_if=is_none)

    def as_keys(self) -> dict[str, str]:
        """Those that choose a frozen backbone again."""
        own = self.model_dump(exclude={"pretrained"}, exclude_none=True)
        return {f"backbone.{name}": str(value) for name, value in own.items()}

    @classmethod
    def bare(cls, name: str) -> Self:
        """For a network that is about to get stored weights."""
        return cls(name=name, pretrained=False, file=None)


class EncoderCode(NamedTuple):
    front_end: Stage
    network: Stage
    acoustics: Stage


class Encoder(Protocol):
    @property
    def grid(self) -> WindowGrid: ...

    @property
    def frame_width(self) -> int: ...

    def piece_length(self, share: float) -> int:
        """In frames: the nearest to that share of a window that its network can take."""

    @property
    def bands(self) -> int:
        """Of its `spectrogram`. Shifts in pitch are counted in these."""

    @property
    def range_hz(self) -> tuple[float, float]: ...

    @property
    def code(self) -> EncoderCode: ...

    def identity(self) -> dict[str, Any]:
        """Its settings as plain data. Caches, runs and stored scores are named by this."""

    def frames(
        self, stream: AudioStream, blocks: Iterator[Samples] | None = None, device: str = "cpu"
    ) -> Iterator[Frames]:
        """A recording's frames, a block at a time.

        `blocks` are the stream's own, for a caller that also keeps the samples.
        An encoder may do its arithmetic on the `device`.
        """

    def spectrogram(self, frames: Frames) -> Spectrogram:
        """For pictures, for finding where a recording is active, and for recognising copies."""

    def is_silent(self, windows: Frames) -> Flags:
        """Which windows are too quiet to hold a bird."""

    def describe(self, backbone: str) -> str:
        """Its front end and network, as a sentence for a paper's methods."""

    def check_backbone(self, backbone: BackboneSettings) -> None:
        """Refuse what can be found wrong without a download."""

    def licence(self, backbone: str) -> str | None:
        """Of that backbone's published weights."""

    def acoustics(self) -> Acoustics: ...

    def exported_front_end(self) -> nn.Module:
        """`frames` and `is_silent` for ONNX: samples [window, sample] in, and both of those out."""


class TrainableEncoder(Encoder, Protocol):
    """One whose network is trained along with its head. Any other is a fixed graph."""

    def check_cost(self) -> None:
        """Refuse new settings that no computer could afford."""

    def network(self, backbone: BackboneSettings, frames: int) -> EncoderNetwork:
        """With the weights that training starts from, for pieces of that many frames."""
