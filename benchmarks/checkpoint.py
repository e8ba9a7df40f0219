"""How soon a checkpoint is listed, measured and refused. Each run is a process of its own."""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import safetensors.torch
import torch

from actiscope import inspect
from tests.checkpoint.test_refusals import PAST_A_LIMIT

ROUNDS = 3
WRITERS = {"torch.save": torch.save, "safetensors": safetensors.torch.save_file}
# Prints the seconds of the work, and the most private memory that it added.
HARNESS = """import json, sys, threading, time, psutil
path = sys.argv[1]
{imports}
def private():
    memory = psutil.Process().memory_info()
    return memory.rss - memory.shared
def watch():
    while True:
        seen.append(private())
        time.sleep(0.02)
seen = [private()]
threading.Thread(target=watch, daemon=True).start()
start = time.perf_counter()
{work}
print(json.dumps([time.perf_counter() - start, max(*seen, private()) - seen[0]]))"""
OURS = "from actiscope import inspect"
BY_HAND = """state = torch.load(path) if "torch" in path else safetensors.torch.load_file(path)
[[float(f()) for f in (t.mean, t.std, t.min, t.max, t.norm)] for t in state.values()]"""
RUNS = {
    "listed": (OURS, "str(inspect(path, stats=False))"),
    "measured": (OURS, "str(inspect(path))"),
    "by hand": ("import torch, safetensors.torch", BY_HAND),
}


def _run(path, *names):
    """The median seconds and the most bytes of each, taking turns."""
    results = {name: [] for name in names}
    for _ in range(ROUNDS):
        for name, found in results.items():
            code = HARNESS.format(imports=RUNS[name][0], work=RUNS[name][1])
            done = subprocess.run(
                [sys.executable, "-c", code, path], capture_output=True, check=True
            )
            found.append(json.loads(done.stdout))
    return [
        (statistics.median(each[0] for each in found), max(each[1] for each in found))
        for found in results.values()
    ]


def _language_model(dtype):
    """4 GB, in the shapes of a Llama."""
    width, mlp = 2048, 5632
    block = {f"self_attn.{each}_proj": (width, width) for each in "qkvo"}
    block |= {"mlp.gate_proj": (mlp, width), "mlp.up_proj": (mlp, width)}
    block |= {"mlp.down_proj": (width, mlp), "input_layernorm": (width,)}
    block |= {"post_attention_layernorm": (width,)}
    shapes = {"embed_tokens": (32_000, width), "norm": (width,)}
    for layer in range(76 // dtype.itemsize):
        shapes |= {f"layers.{layer}.{name}": shape for name, shape in block.items()}
    return {f"{name}.weight": (torch.randn(shape) / 50).to(dtype) for name, shape in shapes.items()}


def _large(folder):
    for dtype in (torch.float32, torch.bfloat16):
        state = _language_model(dtype)
        for name, write in WRITERS.items():
            write(state, path := folder / name)
            (listed, _), (ours, held), (theirs, loaded) = _run(path, *RUNS)
            title = f"{path.stat().st_size / 1e9:.1f} GB, {name}, {str(dtype)[6:]}"
            yield (
                title,
                f"listed in {listed:.2f} s; statistics in {ours:.1f} s and {held / 1e6:.0f} MB; "
                f"by hand {theirs:.1f} s and {loaded / 1e6:,.0f} MB: {theirs / ours:.1f}×",
            )
            path.unlink()


def _many(folder):
    for name, write in WRITERS.items():
        times = []
        for tensors in (5000, 50_000):
            state = {f"layers.{n // 50}.{n % 50}.weight": torch.randn(8, 8) for n in range(tensors)}
            write(state, path := folder / name)
            times += [seconds for seconds, _ in _run(path, "measured")]
        result = f"{times[0]:.2f} s and {times[1]:.1f} s: {times[1] / times[0]:.1f}×"
        yield f"5,000 and 50,000 small tensors, {name}", result


def _refusals(folder):
    times = {}
    for case, write in PAST_A_LIMIT.items():
        write(path := folder / "refused")
        start = time.perf_counter()
        try:
            inspect(path)
        except ValueError:
            times[case] = time.perf_counter() - start
    slowest = max(times, key=times.get)
    result = f"{len(times)} refused, the slowest ({slowest}) in {times[slowest]:.2f} s"
    yield f"{len(PAST_A_LIMIT)} files past a limit", result


def measure(_server):
    with tempfile.TemporaryDirectory() as folder:
        for part in (_large, _many, _refusals):
            yield from part(Path(folder))
