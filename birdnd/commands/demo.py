"""`demo`: the whole pipeline on synthetic birds, with nothing to download."""

from collections.abc import Sequence

from birdnd.corpus.synthetic import write_synthetic_corpus
from birdnd.corpus.training_table import training_table
from birdnd.errors import InputError
from birdnd.experiment.experiment import Experiment
from birdnd.hints import command, key
from birdnd.ownership import publishing
from birdnd.terminal import say


def demo(arguments: Sequence[str]) -> bool:
    if any(each.lstrip("+").startswith("data.root=") for each in arguments):
        raise InputError("The demo makes its own corpus. Use `birdnd run data.root=...` for yours.")
    experiment = Experiment("+demo=synthetic", *arguments)
    out, root = experiment.jobs[0].out, experiment.jobs[0].data.root
    if training_table(root) is None:
        say(f"Writing synthetic birds to {root}")
        with publishing(root) as staging:
            write_synthetic_corpus(staging)
    experiment.run()
    if len(experiment.jobs) == 1:
        line = command("predict", key("input", root / "test_audio"), key("out", out))
        say(f"The demo has field recordings to try that on:\n  {line}")
    say("To learn from your own recordings:\n  birdnd run data.root=FOLDER")
    return experiment.every_file_whole
