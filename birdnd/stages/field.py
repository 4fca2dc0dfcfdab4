"""Bringing an input's stored scores up to date, for `predict input=` and `evaluate input=`."""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from birdnd.audio.decode import STOPPED_EARLY, AudioStream
from birdnd.audio.files import folder_of, named_recordings
from birdnd.errors import InputError
from birdnd.inference.detections import Verdicts
from birdnd.inference.engine import Engine
from birdnd.inference.outputs import OWN_SUFFIXES, own_output
from birdnd.inference.publish import keep_aside
from birdnd.inference.scores import FileScores
from birdnd.inference.scoring import score_files
from birdnd.inference.store import ScoreStore, open_store
from birdnd.models.model_file import Model, ModelInfo
from birdnd.nocall.decision import Decision, detectors_needed
from birdnd.settings import Settings
from birdnd.storage import digest, file_stamp
from birdnd.terminal import progress_bar, say

JOBS = ".jobs"


@dataclass(frozen=True)
class ScoredInput:
    results: Path
    store: ScoreStore
    paths: dict[str, Path]
    info: ModelInfo
    decision: Decision
    hop_frames: int

    def verdicts(self) -> Iterator[tuple[str, Verdicts]]:
        for name, path in self.paths.items():
            file = self.store.get(name, path)
            assert file
            yield name, Verdicts(file, self.info, self.decision, self.hop_frames)


def results_folder(settings: Settings, source: Path) -> Path:
    return settings.results or settings.out / "results" / (source.resolve().name or "root")


@contextmanager
def scored_input(
    settings: Settings, source: Path, recordings: list[Path], model: Model, decision: Decision
) -> Iterator[ScoredInput]:
    """Score those of the recordings under `source` that are new, changed or lacking."""
    task = _Task(settings, source, recordings, model, decision)
    with task.open(task.results) as store:
        task.take_stock(store)
        for folder in sorted((task.results / JOBS).glob("*")):
            task.merge(folder, store)
        task.score(task.lacking(store, task.paths), store)
        yield ScoredInput(task.results, store, task.paths, model.info, decision, task.hop_frames)


def score_share(
    settings: Settings, source: Path, recordings: list[Path], model: Model, decision: Decision
) -> None:
    """Score the recordings of `predict.job` into a store of its own, to be merged later."""
    task, choices = _Task(settings, source, recordings, model, decision), settings.predict
    with task.open(task.results) as store:
        task.take_stock(store)
        share = task.lacking(store, list(task.paths)[choices.job :: choices.jobs])
    with task.open(task.results / JOBS / str(choices.job)) as store:
        stored = store.stamps()
        store.forget(name for name in share if stored.get(name) != task.stamps[name])
        task.score(task.lacking(store, share), store)


class _Task:
    def __init__(
        self,
        settings: Settings,
        source: Path,
        recordings: list[Path],
        model: Model,
        decision: Decision,
    ) -> None:
        self.settings, self.source, self.model, self.decision = settings, source, model, decision
        self.base = folder_of(source)
        self.paths = named_recordings(source, recordings)
        self.hop_frames = model.info.mel.hop_frames(settings.predict.overlap_s)
        self.results = results_folder(settings, source)
        self.stamps: dict[str, str] = {}

    def open(self, folder: Path) -> AbstractContextManager[ScoreStore]:
        info = self.model.info
        windowing = digest([info.mel.model_dump(), self.hop_frames, self.settings.predict.channel])
        return open_store(folder, info.weights_digest, windowing)

    def take_stock(self, store: ScoreStore) -> None:
        """Check that the results are this input's, and drop the scores of what has changed."""
        stored = store.stamps()
        self.stamps = {
            name: file_stamp(self.base / name) for name in self.paths.keys() | stored.keys()
        }
        gone = {name for name, stamp in stored.items() if self.stamps[name] != stamp}
        _claim(store, self.results, self.source.resolve(), mostly_known=2 * len(gone) < len(stored))
        if gone:
            # Perhaps another card is in the reader, and these results cannot be made again.
            outputs = {name for name, _ in store.outputs() if "/" not in name}
            outputs |= {own_output(name, kind) for name in gone for kind in OWN_SUFFIXES}
            keep_aside(
                self.results,
                outputs,
                f"Recordings gone or changed: {len(gone)}. The former results",
            )
            store.forget(gone)

    def merge(self, folder: Path, store: ScoreStore) -> None:
        """A job's scores by other weights or windows are left for the command that wants them."""
        all_taken = True
        with self.open(folder) as share:
            for name, stamp in share.stamps().items():
                file = share.get(name, self.base / name)
                all_taken &= file is not None
                if file and file_stamp(file.path) == stamp:
                    store.put(name, stamp, file)
            store.commit()
        if all_taken:
            shutil.rmtree(folder)

    def lacking(self, store: ScoreStore, names: Iterable[str]) -> list[str]:
        files = ((name, store.get(name, self.paths[name])) for name in names)
        return [name for name, file in files if _is_lacking(file, self.model.info, self.decision)]

    def score(self, names: list[str], store: ScoreStore) -> None:
        say(f"Scoring {len(names)} of {len(self.paths)} recordings")
        if not names:
            return
        choices = self.settings.predict
        engine = Engine(self.model, self.decision, self.settings.device, choices.engine)
        name_of = {self.paths[name]: name for name in names}
        streams = [AudioStream(path, choices.channel) for path in name_of]
        with progress_bar("Predicting", len(names)) as advance:
            for file in score_files(engine, streams, self.hop_frames):
                store.put(name_of[file.path], self.stamps[name_of[file.path]], file)
                advance()
        store.commit()


def _claim(store: ScoreStore, results: Path, source: Path, mostly_known: bool) -> None:
    owner = store.input()
    was_moved = owner is not None and mostly_known and not owner.exists()
    if owner not in (None, source) and not was_moved:
        raise InputError(
            f"{results} holds the results for {owner}, not for {source}. "
            "Give this input a folder of its own with results=."
        )
    store.set_input(source)


def _is_lacking(file: FileScores | None, info: ModelInfo, decision: Decision) -> bool:
    """Also if a failure may have passed, or a new threshold needs a detector that was skipped."""
    if not file or not file.length or file.damage.startswith(STOPPED_EARLY):
        return True
    skipped = np.isnan(file.outlier) & info.watched.any(axis=0)
    needed = skipped.any() and detectors_needed(file.logits, np.array(info.group_of), decision)
    return bool((skipped & needed).any())
