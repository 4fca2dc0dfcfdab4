import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

from hatchling.builders.wheel import WheelBuilder

from tests.support import SMALL_MEL

REPOSITORY = Path(__file__).parents[1]


def test_the_demo_runs_from_a_wheel_in_any_folder(tmp_path):
    (wheel,) = WheelBuilder(str(REPOSITORY)).build(directory=str(tmp_path), versions=["standard"])
    zipfile.ZipFile(wheel).extractall("site")
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site"), "HF_HUB_OFFLINE": "1"}
    where = [sys.executable, "-c", "import birdnd; print(birdnd.__file__)"]
    assert subprocess.check_output(where, env=environment, text=True).startswith(str(tmp_path))
    demo = [sys.executable, "-m", "birdnd", "demo", "train.steps=3", "detector.train.steps=2"]
    demo += [*SMALL_MEL, "backbone=test_resnet"]
    subprocess.run(demo, env=environment, check=True)
    assert json.loads(Path("outputs/demo/metrics.json").read_text())["rows"] == 67
