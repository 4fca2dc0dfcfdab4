"""Carrying planned runs to their results."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext

import torch

from birdnd.devices import is_out_of_memory
from birdnd.errors import InputError, counted
from birdnd.figures import duration
from birdnd.locks import exclusive
from birdnd.runs.finished import Run, Timing, total_seconds
from birdnd.runs.run_files import keep_backbone
from birdnd.storage import PARTIAL_SUFFIX, write_json
from birdnd.terminal import progress_bar, say
from birdnd.training import distributed
from birdnd.training.checkpoint import save_network
from birdnd.training.estimate import expected_seconds
from birdnd.training.fine_tuning import all_learned_from
from birdnd.training.learner import Learner
from birdnd.training.listening import Listening
from birdnd.training.loop import require_finite
from birdnd.training.outcome import gather_folds, result_of, validate
from birdnd.training.planning import PlannedRun


@contextmanager
def training(runs: Iterable[PlannedRun]) -> Iterator[Callable[[PlannedRun], Run]]:
    """Say what is to be trained, and yield the function that completes each run under one bar."""
    distinct = list({run.folder: run for run in runs}.values())
    to_do = [run for run in distinct if not run.folder.result.exists()]
    with _memory_errors():
        seconds = dict(zip((run.folder for run in to_do), expected_seconds(to_do), strict=True))
        listening = {
            each: Listening(each, [run for run in to_do if run.embeddings is each])
            for each in dict.fromkeys(run.embeddings for run in to_do)
            if each
        }
    total_s = sum(seconds.values()) + sum(each.seconds for each in listening.values())
    _announce(to_do, len(distinct) - len(to_do), total_s)
    if windows := sum(each.count for each in listening.values()):
        say(f"The backbone first hears {counted(windows, 'window')}, which are kept for next time.")
    with progress_bar("Training", total_s) as advance:

        def complete(run: PlannedRun) -> Run:
            left = seconds.pop(run.folder, 0)
            step_s = left / (run.config.train.steps or 1)

            def on_step() -> None:
                nonlocal left
                left -= step_s
                advance(step_s)

            with _memory_errors():
                if run.embeddings in listening:
                    listening.pop(run.embeddings).listen(advance)
                finished = _complete(run, on_step)
            advance(left)
            return finished

        yield complete


def _announce(to_do: Sequence[PlannedRun], done: int, seconds: float) -> None:
    if done:
        say(f"{counted(done, 'network')} {'is' if done == 1 else 'are'} already trained.")
    if not to_do:
        return
    kinds = Counter("nocall detector" if run.config.detector else "classifier" for run in to_do)
    devices = " and ".join(sorted({"CPU" if run.device.type == "cpu" else "GPU" for run in to_do}))
    networks = " and ".join(counted(count, kind) for kind, count in kinds.items())
    say(f"Training {networks} on the {devices}. That will take {duration(seconds)}.")
    if any(run.config.fold is not None for run in to_do):
        say("Most of these are for validation: each is tested on recordings that it leaves out.")
    if any(run.folder.checkpoint.exists() for run in to_do):
        say("Resuming where the last training stopped.")
    else:
        say("You can stop at any time with Ctrl+C. The same command then goes on from there.")


@contextmanager
def _memory_errors() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        raise InputError("The device ran out of memory. Lower train.batch_size.") from error


def _complete(run: PlannedRun, on_step: Callable[[], None]) -> Run:
    """Train, resume, or simply find it."""
    folder, is_main = run.folder, distributed.is_main()
    lock = folder.path.parents[1] / "locks" / run.name
    with exclusive(lock, f"training {run.name}") if is_main else nullcontext():
        if not distributed.as_main_sees(folder.result.exists()):
            _train(run, on_step)
        distributed.wait()
        if is_main:
            for leftover in [folder.checkpoint, *folder.path.glob(f".*{PARTIAL_SUFFIX}")]:
                leftover.unlink(missing_ok=True)
            # Also for a run that was trained already, since format 1 lacks it.
            if run.config.is_final_classifier:
                all_learned_from(run.dataset, run.config.backbone).write(folder.learned_from)
            if run.embeddings and run.config.fold is None:
                keep_backbone(folder, run.embeddings.backbone.digest, run.embeddings.backbone.graph)
    return Run.read(folder)


def _train(run: PlannedRun, on_step: Callable[[], None]) -> None:
    folder, config = run.folder, run.config
    members = [Run.beside(folder, name) for name in config.members]
    parent = Run.beside(folder, config.parent) if config.parent else None
    write_json(folder.config, config.model_dump(mode="json"))
    learner = Learner(run, parent)
    spent = [learner.learn(members, on_step), *(each.timing().training_s for each in members)]
    if not distributed.is_main():
        return
    require_finite(torch.tensor([learner.ensemble_offset, *learner.fold_offsets]), learner.title)
    validation, out_of_fold = (
        gather_folds(folder, members) if members else validate(folder, learner, parent)
    )
    timing = Timing(training_s=total_seconds(spent), per_hour_s=learner.seconds_per_hour())
    write_json(folder.timing, timing.model_dump())
    save_network(folder.weights, learner.network, learner.graph())
    write_json(folder.result, result_of(folder, learner, validation, out_of_fold).model_dump())
