"""What importing costs, in fresh processes that take turns."""

import statistics
import subprocess
import sys

ROUNDS = 9
TIMED = "import time; {before}; t = time.perf_counter(); {code}; print(time.perf_counter() - t)"


def seconds(code, before="pass"):
    program = TIMED.format(before=before, code=code)
    return float(subprocess.check_output([sys.executable, "-c", program]))


def measure(_server):
    rounds = [
        (
            seconds("import torch"),
            seconds("import actiscope"),
            seconds("actiscope.watch", before="import actiscope, torch"),
        )
        for _ in range(ROUNDS)
    ]
    torch, bare, first_use = map(statistics.median, zip(*rounds, strict=True))
    yield "`import torch`", f"{1000 * torch:.0f} ms"
    for name, own in (("`import actiscope`", bare), ("The first use of `watch`", first_use)):
        yield f"{name}, over `import torch`", f"{own / torch:.2g} ({1000 * own:.1f} ms)"
