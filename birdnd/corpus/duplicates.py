"""Finding the files of a corpus that are the same sound, or were cut from the same."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from birdnd.audio.fingerprint import Sound, Sounds
from birdnd.corpus.cache import Entry, FrameCache
from birdnd.corpus.clips import Clip


class Copies:
    """Numbers sounds so that copies share a number, whatever their name, level or encoding."""

    def __init__(
        self, clips: Sequence[Clip], entries: Mapping[Path, Entry], cache: FrameCache
    ) -> None:
        self._own = {clip.path: entries[clip.path].sound for clip in clips}
        found = cache.sounds({clip.source for clip in clips if clip.source})
        self._sources: dict[Path, Sound] = {}
        for clip in clips:
            source = found[clip.source] if clip.source else Sound("")
            # The recording may be gone, or another card may be in its place.
            if clip.source_hash not in ("", source.content):
                source = Sound(clip.source_hash)
            if source.content:
                self._sources[clip.path] = source
        every = self._distinct(clips)
        firsts = Sounds.of(every).first_copies().tolist()
        self._number = {each.content: str(first) for each, first in zip(every, firsts, strict=True)}

    def own(self, clip: Clip) -> str:
        return self._number[self._own[clip.path].content]

    def origin(self, clip: Clip) -> str:
        """That of the recording which an excerpt was cut from, and otherwise its own."""
        return self._number[self._sources.get(clip.path, self._own[clip.path]).content]

    def sounds(self, clips: Sequence[Clip]) -> Sounds:
        return Sounds.of(self._distinct(clips))

    def _distinct(self, clips: Sequence[Clip]) -> list[Sound]:
        sources = [self._sources[clip.path] for clip in clips if clip.path in self._sources]
        every = [*sources, *(self._own[clip.path] for clip in clips)]
        return sorted({each.content: each for each in every}.values())
