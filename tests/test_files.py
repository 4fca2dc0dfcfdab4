import io
import os
from pathlib import Path

import pandas as pd
import pytest

from birdnd.audio.damage import UnreadableAudio
from birdnd.audio.files import find_files, named_recordings
from birdnd.audio.metadata import origins_of
from birdnd.formats import detections
from tests.recorders import wav
from tests.support import decode


def names(folder="cards"):
    return list(named_recordings(Path(folder), find_files(Path(folder))))


def test_links_in_circles_and_pipes_fail_once_each_and_the_rest_go_on():
    wav("cards/good.wav")
    wav("beside/other.wav")
    for link, target in {"self.wav": "self.wav", "loop": "loop", "up": ".."}.items():
        Path("cards", link).symlink_to(target)
    os.mkfifo("cards/pipe.wav")
    os.mkfifo("cards/data")
    assert names() == ["good.wav", "loop", "pipe.wav", "self.wav"]
    for name, reason in {"self.wav": "symbolic links", "pipe.wav": "a pipe or a device"}.items():
        assert origins_of({name: Path("cards", name)}, None, "header")[name] == (None, "", "")
        with pytest.raises(UnreadableAudio, match=reason):
            decode(Path("cards", name))


def test_an_unfinished_recording_without_a_suffix_is_read():
    wav("cards/day1/data")
    wav("cards/day2/REC0001")
    Path("cards/data").touch()
    Path("cards/README").write_text("RIFF is a format")
    assert names() == ["data", "day1/data", "day2/REC0001"]
    assert len(decode(Path("cards/day1/data"))[0]) == 8000


def test_links_to_one_recording_count_once_under_its_own_name():
    wav("cards/site/a.wav")
    wav("cards/site/copy.wav")
    wav("archive/b.wav")
    Path("cards/latest").symlink_to("site")
    Path("cards/best.wav").symlink_to("site/a.wav")
    Path("cards/site/hard.wav").hardlink_to("cards/site/a.wav")
    for name in ("one.wav", "two.wav"):
        Path("cards", name).symlink_to("../archive/b.wav")
    assert names() == ["one.wav", "site/a.wav", "site/copy.wav"]
    # Training reads a species from each path.
    assert len(find_files(Path("cards"))) == 9


def test_files_stay_apart_where_every_inode_is_zero(monkeypatch):
    for name in "ab":
        os.utime(wav(f"cards/{name}.wav"), ns=(0, 0))
    Path("cards/c.wav").symlink_to("a.wav")

    def stat(path, **options):
        found = os.stat(path, **options)  # noqa: PTH116
        return os.stat_result((found.st_mode, 0, 0, 2, *found[4:]))

    monkeypatch.setattr(Path, "stat", stat)
    assert names() == ["a.wav", "b.wav"]


@pytest.mark.parametrize("kind", ["FilesWriter", "DetectionsWriter", "BirdnetWriter"])
@pytest.mark.parametrize("name", ["a\rb.wav", "a\r\nb.wav", "a.wav\r"])
def test_a_line_break_in_a_name_does_not_split_its_row(kind, name):
    text = io.StringIO(newline="")
    recording = detections.Recording(Path(name), name, "ok", "", 8000, 8000, 1000, None, "x\ry")
    getattr(detections, kind)(text).add(recording, [detections.Detection(0, 9, "wren", 1, "", "")])
    table = pd.read_csv(io.StringIO(text.getvalue(), newline="")).rename(columns=str.lower)
    assert list(table.file) == [name]
    assert not text.getvalue().endswith("\r\n")
