"""A teacher's embeddings of the corpus: from a file of them, or from an ONNX model."""

import zipfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np

from birdnd.arrays import Floats, Integers
from birdnd.audio.decode import AudioStream
from birdnd.corpus.dataset import Dataset
from birdnd.encoders.waveform.samples import resampled
from birdnd.errors import InputError, some_of
from birdnd.formats.text import normal_text
from birdnd.pretrained.installing import installed
from birdnd.runtime import Session, open_session
from birdnd.settings import TeacherSettings
from birdnd.storage import digest, file_digest, replacing
from birdnd.terminal import progress_bar, say

FILE_LAYOUT = "the arrays X [window, width], files and start (in seconds), and no Python objects"


class TeacherWindows(NamedTuple):
    """Windows by clip and start frame, with their vectors less the mean of them all.

    A published teacher also has `scores` [window, species], which are NaN for a species that it
    does not know, and the `digest` of the graph that gave them.
    """

    clip: Integers
    start: Integers
    vectors: Floats
    scores: Floats | None = None
    digest: str | None = None


def check_teacher(teacher: TeacherSettings) -> None:
    if teacher.name and teacher.file:
        raise InputError(f"There can be one teacher. Drop teacher={teacher.name} or teacher.file=.")
    if teacher.name:
        installed(teacher.name)
    if teacher.file is None:
        return
    if not teacher.file.is_file() or teacher.file.suffix.lower() not in (".npz", ".onnx"):
        raise InputError(f"{teacher.file} is not an .npz or .onnx file. Check teacher.file=.")
    if teacher.file.suffix.lower() == ".onnx":
        _OnnxTeacher(teacher.file, teacher)


def teacher_embeddings(
    teacher: TeacherSettings, dataset: Dataset, cache: Path, channel: int | None
) -> TeacherWindows:
    assert teacher.file
    path = teacher.file
    recordings = list(dict.fromkeys(clip.path for clip in dataset.clips))
    if path.suffix.lower() == ".onnx":
        places = [str(each.absolute()) for each in recordings]
        identity = [
            file_digest(path),
            teacher.sample_rate,
            teacher.output,
            channel,
            places,
            dataset.identity.name,
            dataset.identity.unlabelled_name,
        ]
        path = cache / "teacher" / f"{digest(identity)}.npz"
        if not path.is_file():
            _OnnxTeacher(teacher.file, teacher).embed(recordings, channel, path)
    vectors, files, starts_s = _read(path)
    owners = _match(files, recordings, path)
    clip_at = {(clip.path, clip.window): index for index, clip in enumerate(dataset.clips)}
    found = []
    for row, (file, start_s) in enumerate(zip(files, starts_s, strict=True)):
        frame = round(start_s / dataset.grid.frame_s)
        window, inside = divmod(frame, dataset.grid.window_frames)
        for owner in owners.get(file, ()):
            clip, start = clip_at.get((owner, None)), frame
            if clip is None:
                clip, start = clip_at.get((owner, window)), inside
            if clip is not None and 0 <= start < dataset.audio.frame_count[clip]:
                found.append((row, clip, start))
    if not found:
        raise InputError(
            f"No window of {path} lies in a recording of the corpus: it has {some_of(files, 2)}. "
            "Embed the recordings that are trained on."
        )
    rows, clips, starts = np.array(found).T
    say(f"The teacher has {len(rows)} windows in {len(set(clips))} of {len(dataset.clips)} clips")
    return TeacherWindows(clips, starts, vectors[rows] - vectors[rows].mean(axis=0))


def _read(path: Path) -> tuple[Floats, list[str], Floats]:
    refusal = InputError(f"{path} is not a file of embeddings. Save it with {FILE_LAYOUT}.")
    try:
        with np.load(path, allow_pickle=False) as arrays:
            vectors, starts_s = arrays["X"].astype(np.float32), arrays["start"].astype(np.float64)
            files = arrays["file" if "file" in arrays else "files"].astype(str)
    except (KeyError, ValueError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise refusal from error
    if vectors.ndim != 2 or not files.shape == starts_s.shape == vectors.shape[:1]:
        raise refusal
    if not (np.isfinite(vectors).all() and np.isfinite(starts_s).all()):
        raise InputError(f"{path} holds NaN or infinite values. Remove those windows.")
    return vectors, files.tolist(), starts_s


def _match(files: Sequence[str], recordings: Sequence[Path], source: Path) -> dict[str, list[Path]]:
    """Each file's recording, if it has one: their paths end alike, in more than a bare name."""

    def endings(path: str) -> list[tuple[str, ...]]:
        parts = PurePosixPath(normal_text(path).replace("\\", "/")).parts
        return [parts[first:] for first in range(len(parts))]

    by_ending = defaultdict(list)
    for recording in recordings:
        for ending in endings(str(recording.absolute())):
            by_ending[ending].append(recording)
    # A name alone counts only where the file gives no folder that could disagree.
    owners = {
        file: next(filter(None, map(by_ending.get, endings(file)[:-1] or endings(file))), [])
        for file in set(files)
    }
    if unclear := sorted(file for file, paths in owners.items() if len(paths) > 1):
        raise InputError(
            f"{source} names {some_of(unclear, 3)}, which several recordings could be. "
            "Add more of their folders."
        )
    return owners


class _OnnxTeacher:
    """A model from samples [window, sample] to embeddings [window, width]."""

    def __init__(self, path: Path, settings: TeacherSettings) -> None:
        try:
            self.session: Session = open_session(str(path))
        except Exception as error:
            # ONNX Runtime's errors share no base class.
            raise InputError(
                f"{path} is not an ONNX model that runs here. Export it again."
            ) from error
        inputs = self.session.get_inputs()
        outputs = [each.name for each in self.session.get_outputs()]
        shape = inputs[0].shape if len(inputs) == 1 and inputs[0].type == "tensor(float)" else []
        if len(shape) != 2 or not isinstance(shape[1], int):
            raise InputError(
                f"{path} must take one input of float samples, [window, sample], "
                "with a fixed window length. Export it so."
            )
        if not settings.sample_rate:
            raise InputError(
                f"Give the sample rate that {path} expects, with teacher.sample_rate=."
            )
        self.output = settings.output or outputs[0]
        if self.output not in outputs or (len(outputs) > 1 and not settings.output):
            raise InputError(
                f"Name the output of {path} that is its embedding with teacher.output=: "
                f"{some_of(outputs)}."
            )
        self.input, self.size, self.rate = inputs[0].name, shape[1], settings.sample_rate

    def embed(self, recordings: Sequence[Path], channel: int | None, path: Path) -> None:
        rows = []
        with progress_bar("Asking the teacher", len(recordings)) as advance:
            for recording in recordings:
                for number, window in enumerate(self._windows(AudioStream(recording, channel))):
                    (vector,) = self.session.run([self.output], {self.input: window[None]})
                    start_s = number * self.size / self.rate
                    rows.append((vector.ravel(), str(recording.absolute()), start_s))
                advance()
        vectors, files, starts = zip(*rows, strict=True)
        with replacing(path) as temporary, temporary.open("wb") as file:
            np.savez(file, X=vectors, files=files, start=starts)

    def _windows(self, stream: AudioStream) -> Iterator[Floats]:
        """A recording shorter than a window is repeated to fill it, and other tails are left."""
        pending, whole = np.empty(0, np.float32), 0
        for block in resampled(stream, self.rate):
            pending = np.concatenate([pending, block])
            while len(pending) >= self.size:
                yield pending[: self.size]
                pending, whole = pending[self.size :], whole + 1
        if not whole:
            yield np.resize(pending, self.size)
