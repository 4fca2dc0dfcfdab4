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
    session = onnxruntime.InferenceSession(model)
    table = pd.read_csv(competition / "sample_submission.csv", index_col="row_id")
    scores = {}
    for path in sorted((competition / "test_soundscapes").glob("*")):
        if path.suffix.lower() not in (".ogg", ".wav", ".flac"):
            continue
        sound, own_rate = soundfile.read(path, dtype="float32", always_2d=True)
        if own_rate != rate:
            raise SystemExit(
                f"{path} is at {own_rate} Hz, and the model needs {rate}. Resample it."
            )
        for start in range(0, max(len(sound) - size, 0) + 1, size):
            window = np.resize(sound[start : start + size].mean(axis=1), (1, size))
            scores[f"{path.stem}_{(start + size) // rate}"] = session.run(None, {"audio": window})[
                0
            ][0]
    # The test folder stays empty until the notebook is scored.
    if scores:
        found = pd.DataFrame(scores, [each["label"] for each in about["species"]]).T
        table = found.reindex(columns=table.columns, fill_value=0).rename_axis("row_id")
    table.to_csv(submission)


if __name__ == "__main__" and "ipykernel" not in sys.modules:
    submit(*map(Path, sys.argv[1:]))
