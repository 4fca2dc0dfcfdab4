"""From a command's words to the method of `Experiment` that does it."""

import os
from collections.abc import Sequence

from birdnd.commands.usage import COMMANDS, help_text
from birdnd.config.arguments import split_arguments
from birdnd.errors import InputError, suggestion

DISTRIBUTED = ("train_classifier", "train_detector", "run")
LAUNCHED = (*DISTRIBUTED, "predict")


def dispatch(arguments: Sequence[str]) -> bool:
    """Returns whether every recording could be read whole."""
    split = split_arguments(arguments)
    flags = {word for word in split.words if word.startswith("-")}
    words = [word for word in split.words if word not in flags]
    name = words.pop(0) if words else None
    if "--version" in flags:
        from birdnd.versions import installed_version

        print(f"birdnd {installed_version()}")
        return True
    if name is None or flags & {"-h", "--help"}:
        print(help_text(name))
        return True
    verb = _verb(name, words, flags)
    if verb not in LAUNCHED and any(word.startswith("hydra/launcher") for word in words):
        raise InputError("Only train, run and predict input= use a launcher. Drop hydra/launcher.")
    if "TORCHELASTIC_RUN_ID" in os.environ and verb not in DISTRIBUTED:
        raise InputError("torchrun is for train and run. Split a prediction with predict.jobs=.")

    # Imported late, so that help and mistakes are answered at once.
    if verb == "download":
        from birdnd.commands.download import download

        download(words)
        return True
    from birdnd.experiment.experiment import Experiment

    if verb == "demo":
        from birdnd.commands.demo import demo

        return demo([*split.options, *words])
    experiment = Experiment(*split.options, *words)
    getattr(experiment, verb)()
    return experiment.every_file_whole


def _verb(name: str, words: list[str], flags: set[str]) -> str:
    """Takes what is to be trained off the `words`."""
    if name not in COMMANDS:
        raise InputError(
            f"There is no command '{name}'.{suggestion(name, COMMANDS)} "
            f"Choose from {', '.join(COMMANDS)}."
        )
    if unknown := flags - ({"--submission"} if name == "predict" else set()):
        raise InputError(
            f"{name} has no option {min(unknown)}. "
            f"Settings are given as key=value: see `birdnd {name} --help`."
        )
    if name != "train":
        return "submit" if flags else name
    if not words or words[0] not in ("classifier", "detector"):
        raise InputError("Say what to train: `train classifier` or `train detector`.")
    return f"train_{words.pop(0)}"
