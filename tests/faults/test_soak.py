import subprocess
import sys
from pathlib import Path


def test_a_short_soak_ends_flat():
    """`make soak` is the long one. It has a process of its own, whose memory means something."""
    command = [sys.executable, "-m", "tests.faults.soak", "6000", "5", "15"]
    subprocess.run(command, cwd=Path(__file__).parents[2], check=True)
