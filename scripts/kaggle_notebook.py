"""A Kaggle submission from `birdnd export`, on a CPU and offline, without birdnd or torch.

Paste this into a notebook and call `submit` with your paths, or run it:

    python kaggle_notebook.py model.onnx COMPETITION submission.csv

It is for the competitions from 2023 on, which want a score for each species and five seconds.
"""

import json
import os
import sys
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime
import pandas as pd
import soundfile


def submit(model: Path, competition: Path, submission: Path) -> None:
    about = json.loads(model.with_suffix(".json").read_bytes())
    rate, size = about["sample_rate"], about["window_samples"]
    if size != 5 * rate:
        raise SystemExit(
            f"{model} scores {size / rate:g} s at a time, and a row is 5 s. On a bird-trained "
            "backbone, export it with predict.tuned_for=submission."
        )
    session = onnxruntime.InferenceSession(model)
    table = pd.read_csv(competition / "sample_submission.csv", index_col="row_id")
    rows_each = table.index.str.rpartition("_").get_level_values(0).value_counts().min()
    scores = {}
    for path in sorted((competition / "test_soundscapes").glob("*")):
        if path.suffix.lower() not in (".ogg", ".wav", ".flac"):
            continue
        try:
            sound, own_rate = soundfile.read(path, dtype="float32", always_2d=True)
        except soundfile.LibsndfileError as error:
            print(f"{error} Its rows score 0.")
            sound, own_rate = np.zeros((0, 1), np.float32), rate
        if own_rate != rate:
            raise SystemExit(
                f"{path} is at {own_rate} Hz, and the model needs {rate}. Resample it."
            )
        # The sample shows how many rows a recording gets, whatever its own length.
        for number in range(max(rows_each, round(len(sound) / size))):
            window = np.resize(sound[number * size : (number + 1) * size].mean(axis=1), (1, size))
            row_id = f"{path.stem}_{(number + 1) * size // rate}"
            scores[row_id] = session.run(None, {"audio": window})[0][0]
    # The test folder stays empty until the notebook is scored.
    if scores:
        found = pd.DataFrame(scores, [each["label"] for each in about["species"]]).T
        table = found.reindex(columns=table.columns, fill_value=0).rename_axis("row_id")
    table.to_csv(submission)


if __name__ == "__main__" and "ipykernel" not in sys.modules:
    submit(*map(Path, sys.argv[1:]))
