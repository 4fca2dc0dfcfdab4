"""A frozen backbone's features of any window that training can describe."""

import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor

from birdnd.arrays import Floats
from birdnd.corpus.cache import LARGEST
from birdnd.corpus.dataset import Dataset
from birdnd.corpus.embedding_cache import Embedded, EmbeddingCache
from birdnd.devices import seed_torch
from birdnd.encoders.protocol import BackboneSettings
from birdnd.encoders.waveform.frozen import WaveformEncoder
from birdnd.encoders.waveform.graphs import FrozenBackbone, frozen_backbone
from birdnd.encoders.waveform.running import Embedder
from birdnd.settings import Settings
from birdnd.storage import COMMIT_INTERVAL_S, digest
from birdnd.versions import TRAINING, VIEWS

# Makes one window's signal [1, frame, width], and a note to keep with its features.
Maker = Callable[[np.random.Generator], tuple[Tensor, list[int]]]
# Windows by a key that has all that they depend on.
Wanted = Sequence[tuple[str, Maker]]


class Embeddings:
    """Each window has a seed of its own, so its features are the same whatever was cached."""

    def __init__(
        self,
        backbone: FrozenBackbone,
        encoder: WaveformEncoder,
        cache: Path,
        made_by: str,
        device: torch.device,
    ) -> None:
        self.backbone, self.encoder, self.device = backbone, encoder, device
        name = digest([backbone.digest, encoder.identity(), made_by])
        self._cache = EmbeddingCache(cache / "embeddings" / f"{name}.sqlite")
        self._known: dict[str, Embedded] = {}

    @cached_property
    def _embedder(self) -> Embedder:
        return Embedder(self.backbone.graph(), self.encoder, str(self.device))

    @property
    def width(self) -> int:
        """Of the embedding, once any window is known."""
        return next(iter(self._known.values())).features.shape[1] - len(self.backbone.known)

    def lacking(self, wanted: Wanted) -> dict[str, Maker]:
        if unread := [key for key, _ in wanted if key not in self._known]:
            self._known |= self._cache.read(unread)
        return {key: make for key, make in wanted if key not in self._known}

    def of(self, wanted: Wanted) -> list[Embedded]:
        self.make(self.lacking(wanted))
        return [self._known[key] for key, _ in wanted]

    def features(self, wanted: Wanted) -> Tensor:
        """[window, piece, feature], in half precision."""
        return torch.from_numpy(np.stack([each.features for each in self.of(wanted)]))

    def make(self, makers: Mapping[str, Maker], advance: Callable[[], None] = lambda: None) -> None:
        unsaved: dict[str, Embedded] = {}
        saved_at = time.monotonic()
        for count, (key, embedded) in enumerate(self._embedded(makers), 1):
            self._known[key] = unsaved[key] = embedded
            advance()
            if count == len(makers) or time.monotonic() > saved_at + COMMIT_INTERVAL_S:
                self._cache.write(unsaved)
                unsaved, saved_at = {}, time.monotonic()

    def _embedded(self, makers: Mapping[str, Maker]) -> Iterator[tuple[str, Embedded]]:
        """This thread makes the windows, since torch has one stream of random numbers."""
        if not makers:
            return
        embedder, keys = self._embedder, list(makers)
        running: deque[tuple[list[str], list[list[int]], Future[Floats]]] = deque()
        with _one_thread(), ThreadPoolExecutor(embedder.workers) as pool:
            for first in range(0, len(keys), embedder.batch_size):
                some = keys[first : first + embedder.batch_size]
                made = [_seeded(key, makers[key]) for key in some]
                windows = [signal[0].numpy() for signal, _ in made]
                running.append((some, [note for _, note in made], pool.submit(embedder, windows)))
                is_last = first + len(some) == len(keys)
                while len(running) > (0 if is_last else 2 * embedder.workers):
                    done, notes, future = running.popleft()
                    features = future.result().clip(-LARGEST, LARGEST).astype(np.float16)
                    yield from zip(done, map(Embedded, features, notes, strict=True), strict=True)


# The networks of one command would otherwise each load the backbone, and read the cache.
shared_embeddings = lru_cache(maxsize=2)(Embeddings)


def embeddings_for(
    backbone: BackboneSettings,
    encoder: WaveformEncoder,
    dataset: Dataset,
    settings: Settings,
    device: torch.device,
) -> Embeddings:
    frozen = frozen_backbone(backbone, encoder, dataset.species, dataset.names)
    stages = encoder.code.front_end, encoder.code.acoustics, TRAINING, VIEWS
    made_by = digest([settings.data.channel, *(stage.version() for stage in stages)])
    return shared_embeddings(frozen, encoder, settings.cache.absolute(), made_by, device)


def _seeded(key: str, make: Maker) -> tuple[Tensor, list[int]]:
    rng = np.random.default_rng(int(digest(key), 16))
    seed_torch(rng, torch.device("cpu"))
    return make(rng)


@contextmanager
def _one_thread() -> Iterator[None]:
    """The other cores are the backbone's. Random numbers go on afterwards as if unused."""
    with threadpool_limits(1), torch.random.fork_rng(devices=[]), torch.inference_mode():
        yield
