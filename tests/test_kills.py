import subprocess
import sys
from pathlib import Path

from tests.support import SMALL_MEL


def test_killed_commands_end_as_unbroken_ones_do():
    script = Path(__file__).parents[1] / "scripts" / "kills.py"
    sizes = ["--kills=1", "--copies=2", "--recordings=4"]
    line = [sys.executable, script, *sizes, *SMALL_MEL, "split.folds=2"]
    assert subprocess.check_output(line, text=True).count("1 of 1 killed runs") == 2
