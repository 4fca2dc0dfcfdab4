"""`demo`: the whole pipeline on synthetic birds, with nothing to download."""

from collections.abc import Sequence

from birdnd.config import Job
from birdnd.corpus.kaggle import training_table
from birdnd.corpus.synthetic import write_synthetic_corpus
from birdnd.errors import InputError
from birdnd.inference.commands import command
from birdnd.ownership import publishing
from birdnd.stages import run
from birdnd.terminal import say

DEFAULTS = {
    "out": "outputs/demo",
    "data.root": "${out}/corpus",
    "data.noise": "${out}/corpus/noise",
    "cache": "${out}/cache",
    "backbone.pretrained": "false",
    "mel.bands": "64",
    "split.fold": "0",
    "train.steps": "300",
    "detector.train.steps": "60",
}


def main(jobs: Sequence[Job]) -> bool:
    if "data.root" in jobs[0].overrides:
        raise InputError("The demo makes its own corpus. Use `birdnd run data.root=...` for yours.")
    jobs = [Job({**DEFAULTS, **job.overrides}, job.swept) for job in jobs]
    root = jobs[0].settings().data.root
    if training_table(root) is None:
        say(f"Writing synthetic birds to {root}")
        with publishing(root) as staging:
            write_synthetic_corpus(staging)
    whole = run.main(jobs)
    out = jobs[0].settings().out
    if len(jobs) == 1:
        say(f"Open {out / 'report.html'} to see and hear how the model did. Then try:")
        say("  " + command("predict", f"out={out}", f"input={root / 'test_audio'}"))
    say("Next, with your own recordings: birdnd run data.root=FOLDER")
    return whole
