import subprocess
import sys
from pathlib import Path


def test_killed_commands_end_as_unbroken_ones_do():
    script = Path(__file__).parents[1] / "scripts" / "kills.py"
    said = subprocess.check_output([sys.executable, script, "--kills", "2"], text=True)
    assert said.count("2 of 2 killed runs") == 2
