"""Bringing an input's stored scores up to date, for `predict input=` and `evaluate input=`."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from birdnd.audio.decode import STOPPED_EARLY
from birdnd.errors import InputError
from birdnd.inference.detections import Verdicts
from birdnd.inference.outputs import OWN_SUFFIXES, own_output
from birdnd.inference.publish import keep_aside
from birdnd.inference.scores import FileScores
from birdnd.inference.store import ScoreStore, open_store
from birdnd.models.model_file import Model, ModelInfo
from birdnd.nocall.decision import Decision, detectors_needed
from birdnd.settings import MelSettings, Settings
from birdnd.storage import digest, file_stamp
from birdnd.terminal import progress_bar, say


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
    info = model.info
    base = source if source.is_dir() else source.parent
    paths = {path.relative_to(base).as_posix(): path.absolute() for path in recordings}
    hop_frames = _hop_frames(settings.predict.overlap_s, info.mel)
    windowing = digest([info.mel.model_dump(), hop_frames, settings.predict.channel])
    results = results_folder(settings, source)
    with open_store(results, info.weights_digest, windowing) as store:
        stored = store.stamps()
        stamps = {name: file_stamp(base / name) for name in paths.keys() | stored.keys()}
        gone = {name for name, stamp in stored.items() if stamps[name] != stamp}
        _claim(store, results, source.resolve(), mostly_known=2 * len(gone) < len(stored))
        if gone:
            # Perhaps another card is in the reader, and these results cannot be made again.
            outputs = {name for name, _ in store.outputs() if "/" not in name}
            outputs |= {own_output(name, kind) for name in gone for kind in OWN_SUFFIXES}
            keep_aside(
                results, outputs, f"Recordings gone or changed: {len(gone)}. The former results"
            )
            store.forget(gone)
        wanted = {
            path: name
            for name, path in paths.items()
            if _is_lacking(store.get(name, path), info, decision)
        }
        say(f"Scoring {len(wanted)} of {len(paths)} recordings")
        if wanted:
            # Imported late, so that changing a threshold does not wait for torch.
            from birdnd.devices import choose_device
            from birdnd.inference.engine import Engine
            from birdnd.inference.scoring import score_files

            engine = Engine(model, decision, choose_device(settings.device))
            with progress_bar("Predicting", len(wanted)) as advance:
                for file in score_files(engine, list(wanted), hop_frames, settings.predict.channel):
                    name = wanted[file.path]
                    store.put(name, stamps[name], file)
                    advance()
            store.commit()
        yield ScoredInput(results, store, paths, info, decision, hop_frames)


def _claim(store: ScoreStore, results: Path, source: Path, mostly_known: bool) -> None:
    owner = store.input()
    was_moved = owner is not None and mostly_known and not owner.exists()
    if owner not in (None, source) and not was_moved:
        raise InputError(
            f"{results} holds the results for {owner}, not for {source}. "
            "Give this input a folder of its own with results=."
        )
    store.set_input(source)


def _hop_frames(overlap_s: float, mel: MelSettings) -> int:
    hop_frames = mel.window_frames - round(overlap_s / mel.frame_s)
    if hop_frames < 1:
        raise InputError(f"predict.overlap_s must be below the window's {mel.window_s:g} seconds.")
    return hop_frames


def _is_lacking(file: FileScores | None, info: ModelInfo, decision: Decision) -> bool:
    """Also if a failure may have passed, or a new threshold needs a detector that was skipped."""
    if not file or not file.length or file.damage.startswith(STOPPED_EARLY):
        return True
    skipped = np.isnan(file.outlier) & info.watched.any(axis=0)
    needed = skipped.any() and detectors_needed(file.logits, np.array(info.group_of), decision)
    return bool((skipped & needed).any())
