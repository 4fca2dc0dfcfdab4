"""The text of `--help`."""

from typing import NamedTuple


class Command(NamedTuple):
    summary: str
    examples: tuple[str, ...]
    keys: tuple[str, ...]
    # For a command that has none of an experiment's keys: its arguments, and the end of its help.
    arguments: str = "[key=value ...] [-m]"
    notes: tuple[str, ...] = ()


KEYS = {
    "data.root=data": "the corpus",
    "data.noise=DIR": "background sound to mix in",
    "data.nocall=DIR": "recordings known to hold no target species",
    "data.unlabelled=DIR": "field recordings without labels",
    "data.reviewed=DIR": "windows from `birdnd review`, to learn from too",
    "data.label_noise=0": "the share of training labels to spoil, for studies",
    "data.label_column=NAME": "the column of your tables that holds the species",
    "data.complete=false": "true if unselected audio in annotated recordings is nocall",
    "split.by=recording": "or a column, such as recordist or site, to keep on one side",
    "split.fold=all": "or 0: hold one fold out, and train in under half the time",
    "out=outputs/default": "the experiment's folder",
    "backbone=mobilenetv4": "or birdnet, which is more accurate; or any timm CNN's name",
    "teacher=birdnet": "the CNN learns from BirdNET too, and predicts without it",
    "loss=ce": "or lq, lsoft, mae, rce, focal, nce, nfl, nmae, nrce, apl, anl, nnpu",
    "train.steps=N": "length of training; by default from the corpus's size",
    "group=A": "train only this group's detector",
    "detector=oe": "or arcface, per_species, loudness, supervised",
    "detector.trunk=shared": "or own, for a CNN per detector",
    "gate.rule=auto": "or none, routed, all, any, soft",
    "tune.nocall_share=0.55": "the share of nocall windows to tune a submission for",
    "tune.field_nocall_share=0.95": "the same for field audio",
    "tune.objective=row_f1": "or accuracy or fixed (0.5), for the detectors' cutoffs",
    "model=FILE": "by default model.safetensors under out; birdnet needs no training",
    "models=A,B": "the experiments to put together",
    "input=PATH": "a recording, or a folder tree of them",
    "results=DIR": "where detections go; by default under out",
    "like=PATH": "an example of the call, or a folder of them",
    "search.start_s=0": "where the call begins in the example",
    "search.end_s=SECONDS": "where it ends",
    "search.matches=100": "how many windows to list",
    "sites=TABLE": "each folder's site, latitude, longitude and time zone",
    "predict.formats=LIST": "any of history,raven,audacity,kaleidoscope,birdnet,parquet; or none",
    "predict.timezone=ZONE": "local time, such as Europe/Paris or UTC-7",
    "predict.time_from=header": "or name, where the two give different times",
    "predict.tuned_for=field": "or submission, for more birds and more false calls",
    "predict.overlap_s=0": "seconds that neighbouring windows share",
    "predict.species=FILE": "report only these; or names with commas between",
    "predict.latitude=DEGREES": "with model=birdnet, report only the birds expected there",
    "predict.longitude=DEGREES": "the same; south and west are negative",
    "predict.non_birds=false": "true also reports BirdNET's frogs, insects, people and engines",
    "predict.threshold=P": "one threshold in place of the tuned ones",
    "predict.thresholds=FILE": "a table with the columns species and threshold",
    "predict.merge=false": "true joins neighbouring windows into events",
    "predict.embeddings=false": "true prepares for searching and for retraining in serve",
    "predict.removed=false": "true lists the calls that the gate removed",
    "submission.format=NAME": "labels, pairs or scores; by default as sample_submission.csv",
    "labels=PATH": "answers, annotations or verdicts",
    "report.clips=N": "clips to hear in the report, for each species or kind of error",
    "review.precision=0.9": "the share of calls that should be right",
    "review.folder=DIR": "for thresholds and windows; by default review under out",
    "serve.port=0": "by default, any free port",
    "export.path=FILE": "by default export/model.onnx under out",
    "+experiment=NAME": "a ready recipe: reference_lq, reference_lsoft, sweep_q, sweep_beta",
    "seed=0": "the seed of training",
    "device=auto": "or cpu, cuda, cuda:N, mps",
}
_DATA = ("data.", "split.", "out")
_TRAINING = ("backbone", "teacher", "loss", "train.", "detector", "+experiment", "seed", "device")
COMMANDS = {
    "demo": Command("Run the whole pipeline on synthetic birds", ("demo",), ("out", "seed")),
    "download": Command(
        "Install BirdNET, from its makers or from a copy of its files",
        ("download birdnet", "download birdnet input=birdnet_files", "download birdnet3"),
        (),
        "birdnet|birdnet3 [input=FOLDER]",
        (
            "birdnet is BirdNET 2.4, and birdnet3 is the preview of BirdNET+ V3.0.",
            "input= takes a folder that holds the model's files, or the makers' zip.",
            "Models go to your cache folder, or where the environment variable BIRDND_HOME says.",
            "Their licence is CC BY-NC-SA 4.0, which allows no commercial use.",
        ),
    ),
    "prepare": Command(
        "Check the corpus and decode its recordings", ("prepare data.root=my_birds",), _DATA
    ),
    "train": Command(
        "Train the classifier, or the nocall detectors",
        (
            "train classifier data.root=my_birds",
            "train detector group=A",
            "train detector detector=arcface",
            "train detector +experiment=sweep_q",
            "train detector -m group=A,B,C loss=lq loss.q=0.1,0.3",
        ),
        (*_DATA, *_TRAINING, "group"),
    ),
    "tune": Command(
        "Search thresholds on validation and write the model file",
        ("tune", "tune gate.rule=routed tune.nocall_share=0.9"),
        ("out", "detector=", "gate.", "tune.", "model="),
    ),
    "predict": Command(
        "Write the detections in field recordings, or a Kaggle submission",
        (
            "predict input=cards model=birdnet predict.latitude=52.3 predict.longitude=0.3",
            "predict input=cards predict.formats=raven",
            "predict --submission",
        ),
        (
            "input",
            "results",
            "sites",
            "out",
            "model=",
            "gate.",
            "predict.",
            "report.",
            "submission.",
            "device",
        ),
    ),
    "search": Command(
        "Find the windows that sound most like an example",
        (
            "search input=cards like=wren.wav model=birdnet",
            "search input=cards like=cards/dawn.wav search.start_s=61 search.end_s=64",
        ),
        ("input", "like", "search.", "results", "sites", "out", "model=", "device"),
    ),
    "serve": Command(
        "Check the detections in your browser, retrain, and write the survey's tables",
        (
            "serve input=cards",
            "serve results=outputs/default/results/cards",
            "serve input=cards like=wren.wav model=birdnet",
        ),
        ("input", "results", "like", "sites", "out", "model=", "review.", "serve."),
    ),
    "evaluate": Command(
        "Score the model against labels",
        ("evaluate", "evaluate gate.rule=none", "evaluate input=annotated data.complete=true"),
        (
            "data.root",
            "data.complete",
            "data.label_column",
            "input",
            "out",
            "model=",
            "labels",
            "gate.",
            "device",
        ),
    ),
    "run": Command(
        "Train, tune, and then predict and evaluate where there is a test set",
        ("run data.root=my_birds", "run classifier.loss=ce detector.loss=lq", "run -m seed=0,1,2"),
        (*_DATA, *_TRAINING, "gate.", "tune."),
    ),
    "ensemble": Command(
        "Tune and write one model from the classifiers of several experiments",
        ("ensemble models=outputs/a,outputs/b", "ensemble models=outputs/a,outputs/b out=both"),
        ("models", "out", "gate.", "tune."),
    ),
    "compare": Command(
        "Tabulate and plot an experiment's runs and gates side by side",
        ("compare", "compare -m tune.objective=fixed,row_f1 gate.rule=routed,all"),
        ("out", "gate.", "tune.", "labels", "device"),
    ),
    "audit": Command(
        "Rank training recordings by how likely their label is wrong",
        ("audit data.root=my_birds",),
        (*_DATA, "train.", "report.", "device"),
    ),
    "review": Command(
        "Turn the verdicts saved from a report into thresholds and training windows",
        (
            "review labels=verdicts.csv",
            "review labels=verdicts.csv review.precision=0.95",
            "review",
        ),
        ("labels", "input", "review.", "out", "model="),
    ),
    "info": Command(
        "Say what a model file is, with a methods paragraph to paste",
        ("info", "info model=birds.safetensors", "info model=birdnet"),
        ("out", "model="),
    ),
    "export": Command(
        "Write the model as ONNX that runs without birdnd",
        ("export", "export export.path=birds.onnx"),
        ("out", "model=", "gate.rule", "export."),
    ),
    "bundle": Command(
        "Write one file that runs birdnd without a network, as in a Kaggle notebook",
        ("bundle", "bundle out=for_kaggle"),
        ("out",),
    ),
}


def help_text(name: str | None) -> str:
    """Help for one command, or for the program."""
    if name in COMMANDS:
        command = COMMANDS[name]
        lines = [f"usage: birdnd {name} {command.arguments}", "", f"{command.summary}."]
    else:
        trained = ("run data.root=my_birds", "predict input=cards")
        command = Command("", ("demo", "predict input=cards model=birdnet", *trained), ("",))
        lines = ["usage: birdnd COMMAND [key=value ...] [-m]", "", "Commands:"]
        lines += [f"  {each:<10}{about.summary}" for each, about in COMMANDS.items()]
    lines += ["", "Examples:", *(f"  birdnd {example}" for example in command.examples)]
    if command.notes:
        return "\n".join([*lines, "", *command.notes])
    lines += ["", "Main keys (docs/configuration.md has them all):"]
    lines += [f"  {key:<30}{about}" for key, about in KEYS.items() if key.startswith(command.keys)]
    lines += ["", "-m runs every combination of comma-separated values, and ends with a table."]
    lines += [
        "--config-dir DIR adds your own config files, and --version says which birdnd this is."
    ]
    return "\n".join(lines)
