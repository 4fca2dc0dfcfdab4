"""Bringing an input's stored scores up to date, for `predict input=` and `evaluate input=`."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from birdnd.audio.decode import STOPPED_EARLY
from birdnd.errors import InputError
from birdnd.inference.detections import Verdicts
from birdnd.inference.publish import keep_aside
from birdnd.inference.scores import FileScores
from birdnd.inference.store import ScoreStore, open_store
from birdnd.models.model_file import ModelInfo
from birdnd.nocall.decision import Decision, detectors_needed
from birdnd.settings import GROUP_NAMES, MelSettings, Settings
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
            yield (
                name,
                Verdicts(self.store.get(name, path), self.info, self.decision, self.hop_frames),
            )


def results_folder(settings: Settings, source: Path) -> Path:
    return settings.results or settings.out / "results" / (source.resolve().name or "root")


@contextmanager
def scored_input(
    settings: Settings, source: Path, recordings: list[Path], info: ModelInfo, decision: Decision
) -> Iterator[ScoredInput]:
    """Score those of the recordings under `source` that are new, changed or lacking."""
    base = source if source.is_dir() else source.parent
    paths = {path.relative_to(base).as_posix(): path.absolute() for path in recordings}
    hop_frames = _hop_frames(settings.predict.overlap_s, info.mel)
    scorer = digest(
        [info.weights_digest, info.mel.model_dump(), hop_frames, settings.predict.channel]
    )
    results = results_folder(settings, source)
    with open_store(results, source) as store:
        stored = store.states()
        stamps = {name: file_stamp(path) for name, path in paths.items()}
        if stored and not any(
            file_stamp(base / name) == stamp for name, (stamp, _) in stored.items()
        ):
            # Another card in the same reader, most likely.
            outputs = {name for name, _ in store.outputs()}
            keep_aside(results, outputs, f"Every recording in {source} is new. The former results")
            store.forget_scores()
        wanted = {
            path: name
            for name, path in paths.items()
            if stored.get(name) != (stamps[name], scorer)
            or _is_lacking(store.get(name, path), info, decision)
        }
        say(f"Scoring {len(wanted)} of {len(paths)} recordings")
        if wanted:
            # Imported late, so that changing a threshold does not wait for torch.
            from birdnd.devices import choose_device
            from birdnd.inference.engine import Engine
            from birdnd.inference.scoring import score_files

            engine = Engine(settings.model, info, decision, choose_device(settings.device))
            with progress_bar("Predicting", len(wanted)) as advance:
                for file in score_files(engine, list(wanted), hop_frames, settings.predict.channel):
                    name = wanted[file.path]
                    store.put(name, stamps[name], scorer, file)
                    advance()
            store.commit()
        yield ScoredInput(results, store, paths, info, decision, hop_frames)


def _hop_frames(overlap_s: float, mel: MelSettings) -> int:
    hop_frames = mel.window_frames - round(overlap_s / mel.frame_s)
    if hop_frames < 1:
        raise InputError(f"predict.overlap_s must be below the window's {mel.window_s:g} seconds.")
    return hop_frames


def _is_lacking(file: FileScores, info: ModelInfo, decision: Decision) -> bool:
    """Whether a failure may have passed, or a new threshold needs a detector that was skipped."""
    if not file.length or file.damage.startswith(STOPPED_EARLY):
        return True
    present = [name in info.parts for name in GROUP_NAMES[: len(decision.cutoffs)]]
    skipped = np.isnan(file.outlier) & present
    needed = skipped.any() and detectors_needed(file.logits, np.array(info.group_of), decision)
    return bool((skipped & needed).any())
