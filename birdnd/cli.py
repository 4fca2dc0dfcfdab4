"""The command line: split the arguments, call the stage, turn errors into messages."""

import importlib
import os
import sys
from collections.abc import Sequence

from birdnd.errors import InputError, file_error, suggestion, without_controls
from birdnd.usage import COMMANDS, help_text

DONE, BAD_INPUT, UNREADABLE_FILES, INTERRUPTED = 0, 2, 3, 130
SWEEP_FLAGS = {"-m", "--multirun"}
TRAINING = ("train_classifier", "train_detector", "run")
LAUNCHABLE = (*TRAINING, "predict")


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status."""
    try:
        return _dispatch(list(sys.argv[1:] if arguments is None else arguments))
    except InputError as error:
        message = str(error)
    except OSError as error:
        message = file_error(error)
    except KeyboardInterrupt:
        print("birdnd: interrupted. The same command goes on where it stopped.", file=sys.stderr)
        return INTERRUPTED
    print(f"birdnd: {without_controls(message)}", file=sys.stderr)
    return BAD_INPUT


def _dispatch(arguments: list[str]) -> int:
    flags = {argument for argument in arguments if argument.startswith("-")}
    words = [argument for argument in arguments if argument not in flags]
    name = words.pop(0) if words else None
    if "--version" in flags:
        from importlib.metadata import version

        print(f"birdnd {version('birdnd')}")
        return DONE
    if name is None or flags & {"-h", "--help"}:
        print(help_text(name))
        return DONE
    if name not in COMMANDS:
        raise InputError(
            f"There is no command '{name}'.{suggestion(name, COMMANDS)} "
            f"Choose from {', '.join(COMMANDS)}."
        )
    if unknown := flags - SWEEP_FLAGS - ({"--submission"} if name == "predict" else set()):
        raise InputError(
            f"{name} has no option {min(unknown)}. "
            f"Settings are given as key=value: see `birdnd {name} --help`."
        )
    if name == "train":
        if not words or words[0] not in ("classifier", "detector"):
            raise InputError("Say what to train: `train classifier` or `train detector group=A`.")
        name = f"train_{words.pop(0)}"
    elif "--submission" in flags:
        if any(word.startswith("input=") for word in words):
            raise InputError("--submission answers the test set under data.root=, so drop input=.")
        name = "submit"

    # Imported late, so that help and mistakes are answered without loading torch.
    from birdnd.config import PART_VARIABLE, Job, parse_jobs, parts_of

    launcher = [word for word in words if word.lstrip("+").startswith(("hydra.", "hydra/"))]
    jobs = parse_jobs([word for word in words if word not in launcher], bool(flags & SWEEP_FLAGS))
    parts = list(parts_of(jobs)) if launcher and name == "predict" else jobs
    if launcher and (part := os.environ.get(PART_VARIABLE)):
        jobs = [parts[int(part)]]
    elif launcher:
        if name not in LAUNCHABLE:
            raise InputError(
                f"Only train, run and predict input= use a launcher. Drop {launcher[0]}."
            )
        from birdnd.launcher import launch

        # The jobs do the heavy work. What follows finds it done, and puts it together.
        launch(arguments, len(parts), launcher, jobs[0].settings().out)
        # This may be a login node, without the jobs' GPU.
        jobs = [
            Job({**job.overrides, "device": "auto"}, job.swept)
            if job.settings().device.startswith("cuda")
            else job
            for job in jobs
        ]
    if "TORCHELASTIC_RUN_ID" in os.environ and name not in TRAINING:
        raise InputError("torchrun is for train and run. Split a prediction with predict.jobs=.")
    every_file_whole = importlib.import_module(f"birdnd.stages.{name}").main(jobs)
    return DONE if every_file_whole else UNREADABLE_FILES
