"""Score settings by cross-validation on a corpus of short clips, without its test set.

    python scripts/crossval.py provence provence/nocall_audio data.noise=noise refit.distil=0

Each third of the clips is scored in turn by a model of the rest, beside nocall clips that this
model has not heard. With --site, it trains on the other nocall clips. With --long, the clips are
first scattered through minutes of nocall, and labelled by the minute.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import soundfile
import soxr

from birdnd import cli
from birdnd.arrays import Floats
from birdnd.audio.decode import AudioStream
from birdnd.audio.files import require_audio
from birdnd.config.resolving import settings_for
from birdnd.corpus.clips import Clip
from birdnd.corpus.splits import assign_folds
from birdnd.corpus.training_table import read_kaggle_corpus, training_table
from birdnd.evaluation.answers import against_answers
from birdnd.experiment.model_choice import open_model
from birdnd.formats.kaggle import ROW_S, read_answers, read_test_set
from birdnd.inference.rows import answer_test_set
from birdnd.metrics import row_f1, summarise, weighted_auc

SPLITS = 3
NOCALL_SHARE = 0.55
RATE = 32_000
SLOTS = 12
# A recordist aims at the bird, so most of the rest is 12 dB down.
LOUD_EVERY, FAINT = 4, 0.25
# A recording is its clips, one after another.
Recording = list[Clip]


def sound_of(clip: Clip, samples: int | None) -> Floats:
    stream = AudioStream(clip.path)
    sound = soxr.resample(np.concatenate(list(stream.blocks())), stream.sample_rate, RATE)
    return 0.02 * np.resize(sound, samples or len(sound)) / sound.std()


def write(path: Path, recording: Recording) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    samples = ROW_S * RATE if len(recording) > 1 else None
    sound = np.concatenate(
        [
            sound_of(clip, samples) * (1 if clip.species or slot % LOUD_EVERY == 0 else FAINT)
            for slot, clip in enumerate(recording)
        ]
    )
    soundfile.write(path, sound, RATE, subtype="FLOAT")


def scatter(birds: list[Clip], nocall: list[Clip], rng: np.random.Generator) -> list[Recording]:
    """A bout of two or three windows for each clip, and one window of another."""
    recordings = []
    for clip in birds:
        slots = [nocall[each] for each in rng.integers(len(nocall), size=SLOTS)]
        slots[rng.integers(SLOTS)] = birds[rng.integers(len(birds))]
        count = rng.integers(2, 4)
        first = rng.integers(SLOTS - count + 1)
        slots[first : first + count] = [clip] * count
        recordings.append(slots)
    return recordings


def birds_in(recording: Recording) -> list[str]:
    return list(dict.fromkeys(name for clip in recording for name in clip.species))


def write_split(root: Path, sides: dict[str, list[Clip]], long: bool) -> None:
    rng = np.random.default_rng(0)
    train = [[clip] for clip in sides["train"]]
    test = [[clip] for clip in sides["test"] + sides["test_nocall"]]
    if long:
        train = scatter(sides["train"], sides["train_nocall"], rng)
        test = scatter(sides["test"], sides["test_nocall"], rng)
    for number, clip in enumerate(sides["train_nocall"]):
        write(root / "nocall" / f"{number}.wav", [clip])
    rows = []
    for number, recording in enumerate(test):
        write(root / "test_audio" / f"{number}.wav", recording)
        spans = [(ROW_S * slot, [clip]) for slot, clip in enumerate(recording, 1)]
        for end, clips in spans + [("", recording)] * long:
            rows.append((f"{number}_{end}", end, number, " ".join(birds_in(clips)) or "nocall"))
    table = pd.DataFrame(rows, columns=["row_id", "seconds", "audio_id", "birds"])
    table.drop(columns="birds").to_csv(root / "test.csv", index=False)
    table[["row_id", "birds"]].to_csv(root / "solution.csv", index=False)
    labels = []
    for number, (own, recording) in enumerate(zip(sides["train"], train, strict=True)):
        write(root / "train_audio" / f"{number}.wav", recording)
        primary, *secondary = birds_in([own, *recording])
        labels.append((f"{number}.wav", primary, str(secondary)))
    columns = ["filename", "primary_label", "secondary_labels"]
    pd.DataFrame(labels, columns=columns).to_csv(root / "train.csv", index=False)


def sides_of(
    birds: list[Clip], nocall: list[Clip], split: int, heard: bool
) -> dict[str, list[Clip]]:
    strata = np.unique([clip.species[0] for clip in birds], return_inverse=True)[1]
    folds = assign_folds(strata, np.arange(len(birds)), SPLITS, seed=1)
    unheard = nocall[split::SPLITS] if heard else nocall
    return {
        "train": [clip for clip, fold in zip(birds, folds, strict=True) if fold != split],
        "test": [clip for clip, fold in zip(birds, folds, strict=True) if fold == split],
        "train_nocall": [clip for clip in nocall if clip not in unheard],
        "test_nocall": unheard,
    }


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("corpus", type=Path, help="in a Kaggle layout")
    parser.add_argument("nocall", type=Path)
    parser.add_argument("keys", nargs="*", help="key=value")
    parser.add_argument("--site", action="store_true")
    parser.add_argument("--long", action="store_true")
    parser.add_argument("--gate", action="store_true", help="train detectors too")
    parser.add_argument("--splits", type=int, default=SPLITS, help="stop after this many")
    parser.add_argument("--out", type=Path, default=Path("outputs/crossval"))
    options = parser.parse_intermixed_args()
    table = training_table(options.corpus)
    assert table
    birds = read_kaggle_corpus(table, "recording").clips
    nocall = [Clip(path, path.name) for path in require_audio(options.nocall, "nocall")]
    setting = "long" if options.long else "site" if options.site else "strict"

    parts = []
    for split in range(options.splits):
        folder = options.out / f"{setting}{split}"
        root = folder / "corpus"
        if not (root / "train.csv").exists():
            write_split(root, sides_of(birds, nocall, split, setting != "strict"), options.long)
        keys = [f"data.root={root}", f"out={folder / 'out'}", f"cache={options.out / 'cache'}"]
        keys += [f"data.nocall={root / 'nocall'}"] * options.site + options.keys
        if status := cli.main((["run"] if options.gate else ["train", "classifier"]) + keys):
            return status
        settings = settings_for(*keys, *["gate.rule=none"] * (not options.gate))
        scored = answer_test_set(settings, *open_model(settings, "submission"), read_test_set(root))
        found = against_answers(scored, read_answers(root / "solution.csv"))
        is_whole = np.isinf([row.end_s for row in scored.rows])
        parts.append((found.truth, found.calls, found.scores, is_whole))

    truth, calls, scores, whole = map(np.concatenate, zip(*parts, strict=True))
    f1, has_bird = row_f1(truth, calls), truth.any(axis=1)
    metrics = summarise(truth[~whole], calls[~whole], scores[~whole])
    figures = {
        "row F1": (1 - NOCALL_SHARE) * f1[has_bird & ~whole].mean()
        + NOCALL_SHARE * f1[~has_bird].mean(),
        "macro AUC": metrics["macro_auc"],
        "cmAP": metrics["cmap"],
        "nocall AUC": weighted_auc(has_bird, scores.max(axis=1), 1.0 * ~whole),
    } | ({"whole-recording F1": f1[whole].mean()} if options.long else {})
    print(f"\n{setting}: " + ", ".join(f"{name} {value:.3f}" for name, value in figures.items()))
    return 0


if __name__ == "__main__":
    sys.exit(main())
