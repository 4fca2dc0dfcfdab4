import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from birdnd.corpus.cache import FrameCache
from birdnd.errors import InputError
from tests.support import SMALL_MEL, mel_of, noise, settings_of, write_audio


@pytest.fixture
def paths(tmp_path):
    return [write_audio(tmp_path / f"{n}.wav", noise(1 + n, seed=n)) for n in range(8)]


@pytest.fixture
def cache(tmp_path):
    return FrameCache(tmp_path / "cache", settings_of(*SMALL_MEL).mel)


def assert_fresh(cache, entries):
    for path, entry in entries.items():
        stored = cache.frames()[entry.first_frame :][: entry.frame_count]
        assert (stored == mel_of(path, cache.encoder)).all()


def test_cached_frames_match_fresh_ones_and_are_decoded_once(cache, paths, monkeypatch):
    entries, _ = cache.fill(paths)
    assert_fresh(cache, entries)
    monkeypatch.setattr(FrameCache, "_decode", None)
    assert cache.fill(paths) == (entries, {})


def test_a_changed_recording_or_setting_is_decoded_again(cache, paths, tmp_path):
    cache.fill(paths)
    write_audio(paths[0], noise(1, seed=99))
    assert_fresh(cache, cache.fill(paths)[0])
    other = FrameCache(tmp_path / "cache", cache.encoder.model_copy(update={"min_hz": 500.0}))
    assert_fresh(other, other.fill(paths)[0])


def test_frames_left_by_a_killed_writer_are_not_used(cache, paths):
    cache.fill(paths[:3])
    with (cache.folder / "frames.f16").open("ab") as file:
        file.write(b"\xff" * 1001)
    assert_fresh(cache, cache.fill(paths)[0])


def test_two_writers_share_a_cache(cache, paths):
    with ThreadPoolExecutor() as pool:
        outcomes = list(pool.map(cache.fill, [paths, paths[::-1], paths[2:]]))
    for entries, _ in outcomes:
        assert_fresh(cache, entries)
    assert len(cache.frames()) == sum(entry.frame_count for entry in outcomes[0][0].values())


def test_a_cut_cache_is_refused(cache, paths):
    cache.fill(paths)
    os.truncate(cache.folder / "frames.f16", 640)
    with pytest.raises(InputError, match="Delete that folder"):
        cache.fill(paths)
