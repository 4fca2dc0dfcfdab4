import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from birdnd import Model
from birdnd.runtime import open_session
from tests.support import read_csv, songs, write_audio

NOTEBOOK = Path(__file__).parents[1] / "scripts" / "kaggle_notebook.py"


@pytest.mark.parametrize("rule", ["none", "routed", "all", "any", "soft"])
def test_an_export_agrees_with_predict(birdnd, model, rule):
    birdnd("export", f"model={model}", f"gate.rule={rule}", "export.path=m.onnx")
    about, loaded = json.loads(Path("m.json").read_text()), Model(model, gate=rule)
    windows = songs("riser", None, "hooter", "piper", None).reshape(-1, about["window_samples"])
    windows[4] = 0.25
    scores, calls = open_session("m.onnx").run(None, {"audio": windows.astype(np.float32)})
    labels = np.array([each["label"] for each in about["species"]])
    assert [each["threshold"] for each in about["species"]] == list(loaded.thresholds)
    for window, own_scores, own_calls in zip(windows, scores, calls, strict=True):
        np.testing.assert_allclose(
            own_scores, loaded.scores(window, about["sample_rate"]).iloc[0], atol=2e-3
        )
        assert list(labels[own_calls]) == list(
            loaded.detections(window, about["sample_rate"]).species
        )
    assert calls.any() or rule == "any"


def test_the_notebook_recipe_agrees_with_predict_and_needs_no_birdnd(birdnd, model, corpus):
    shutil.copytree(corpus / "test_audio", "contest/test_soundscapes")
    write_audio("contest/test_soundscapes/short.wav", songs("riser", None, "piper")[:-100])
    columns = "row_id,warbler,riser,unknown,hooter"
    Path("contest/sample_submission.csv").write_text(f"{columns}\nx_5,0,0,0,0\n")
    birdnd("export", f"model={model}", "export.path=m.onnx")
    birdnd(
        "predict", "--submission", f"model={model}", "data.root=contest", "submission.path=own.csv"
    )
    code = (
        "import runpy, sys; sys.modules.update(birdnd=None, torch=None); "
        f"runpy.run_path({str(NOTEBOOK)!r}, run_name='__main__')"
    )
    subprocess.run([sys.executable, "-c", code, "m.onnx", "contest", "out.csv"], check=True)
    found, expected = (read_csv(name, index_col=0).astype(float) for name in ("out.csv", "own.csv"))
    assert found.index.equals(expected.index) and found.columns.equals(expected.columns)
    np.testing.assert_allclose(found, expected, atol=0.03)
