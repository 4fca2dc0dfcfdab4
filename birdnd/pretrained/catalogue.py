"""The published models that birdnd can install, and where their makers keep them."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Download:
    address: str
    size: int
    # None where the makers publish none.
    sha256: str | None = None

    @property
    def name(self) -> str:
        return self.address.rpartition("/")[2]


@dataclass(frozen=True)
class Published:
    title: str
    sample_rate: int
    window_s: float
    licence: str
    downloads: tuple[Download, ...]
    # The file that holds the network, which may be inside a download.
    network_size: int
    network_sha256: str
    # Of the scientific names in their order, where the list of species has no hash.
    species_digest: str | None = None
    # Whether a second model says where and when each species occurs.
    has_ranges: bool = False

    @property
    def window_samples(self) -> int:
        return round(self.sample_rate * self.window_s)


_V3 = "https://zenodo.org/records/20703646/files/BirdNET+_V3.0-preview3.1_Global_11K"
_V3_NETWORK_SIZE = 541_598_502
_V3_NETWORK_SHA256 = "999bb627e8954516d6a222eb76438b896fafc3791c2d10e72f02147ccd562c05"

PUBLISHED: dict[str, Published] = {
    "birdnet": Published(
        title="BirdNET 2.4",
        sample_rate=48_000,
        window_s=3.0,
        licence="CC BY-NC-SA 4.0",
        downloads=(
            Download(
                "https://zenodo.org/records/15050749/files/BirdNET_v2.4_tflite.zip", 76_822_925
            ),
        ),
        network_size=51_726_412,
        network_sha256="55f3e4055b1a13bfa9a2452731d0d34f6a02d6b775a334362665892794165e4c",
        species_digest="16c118136939",
        has_ranges=True,
    ),
    "birdnet3": Published(
        title="BirdNET+ V3.0 preview",
        sample_rate=32_000,
        window_s=3.0,
        licence="CC BY-NC-SA 4.0",
        downloads=(
            Download(
                f"{_V3}_Labels.csv",
                809_172,
                "8124b0ea2d187104c5e2cd95a0f937165647e20349c8fd34d4d5ef991821f8f0",
            ),
            Download(f"{_V3}_FP32.onnx", _V3_NETWORK_SIZE, _V3_NETWORK_SHA256),
        ),
        network_size=_V3_NETWORK_SIZE,
        network_sha256=_V3_NETWORK_SHA256,
    ),
}


def published_name(model: Path) -> str | None:
    """The published model that model= names, if it names no file."""
    return str(model) if str(model) in PUBLISHED else None


def model_place(typed: object) -> object:
    """A Path would drop the ./ that tells a file called birdnet from the published model."""
    is_file = isinstance(typed, str) and typed not in PUBLISHED and published_name(Path(typed))
    return Path(str(typed)).absolute() if is_file else typed
