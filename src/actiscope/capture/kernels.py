"""This module loads the fused statistics kernels: numba's for the CPU and Triton's for GPUs.

If a kernel fails, plain torch operations do its work. They also do so on a GPU until the Triton
kernel has passed `kernel_test` in a child process.
"""

import contextlib
import functools
import hashlib
import importlib
import importlib.util
import os
import platform
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from types import ModuleType

import platformdirs
import torch
from torch import Tensor

from actiscope.core import processes

_TEST_TIMEOUT = 600.0
# The test's process takes about 0.5 GB of the GPU, and training may not have reached its peak.
_ROOM_FOR_TEST = 2 << 30
_TEST = "actiscope.capture.kernel_test"

# reduce_cpu.reduce, once it has been compiled.
cpu_reduce: Callable[..., int] | None = None
problem: str | None = None  # why a kernel cannot be used

_on_gpus: dict[int, ModuleType | None] = {}  # by device index; None until it has passed
_tested: set[int] = set()
_passed: set[int] = set()


@functools.cache
def load_for_cpu() -> None:
    """Load the CPU kernel from numba's cache or, the first time on a machine, compile it.

    Compiling beside training would save little time, since it holds the GIL. It would also repeat
    the user's warnings, because numba changes the process's warning filters as it goes.
    """
    global cpu_reduce
    try:
        kernel = importlib.import_module("actiscope.capture.reduce_cpu").reduce
        # With NUMBA_DISABLE_JIT it is still a Python function, which cannot read an address.
        if hasattr(kernel, "signatures"):
            # Calling the only overload directly skips numba's dispatch on the argument types.
            cpu_reduce = kernel.get_overload(kernel.signatures[0])
    except Exception as error:
        _give_up("the CPU", repr(error))


def for_gpu(tensor: Tensor) -> ModuleType | None:
    """Return `reduce_cuda`, if it has passed its test on this tensor's GPU."""
    if not tensor.is_cuda:
        return None
    if (ready := _on_gpus.get(index := tensor.get_device())) is not None:
        return ready
    if index not in _on_gpus:
        _on_gpus[index] = None
        if importlib.util.find_spec("triton") is None or is_interpreted():
            _tested.add(index)
        elif _test_passed_file(index).exists():
            _tested.add(index)
            _passed.add(index)
    if _on_gpus[index] is None and index in _passed:
        _passed.discard(index)
        try:
            _on_gpus[index] = importlib.import_module("actiscope.capture.reduce_cuda")
        except Exception as error:
            _give_up(f"cuda:{index}", repr(error))
    return _on_gpus[index]


def give_up_on_gpu(tensor: Tensor, error: Exception) -> None:
    """Stop using a kernel that could not be launched, as when Triton finds no C compiler."""
    _on_gpus[index := tensor.get_device()] = None
    _give_up(f"cuda:{index}", repr(error))


def is_interpreted() -> bool:
    """Whether Triton would interpret kernels in Python, which needs blocking copies to the host."""
    return os.environ.get("TRITON_INTERPRET", "").lower() in ("1", "true", "on", "yes", "y")


def test_on_gpus() -> None:
    """Start the test on each GPU that is in use and has room. Call this after a whole step."""
    for index in _on_gpus.keys() - _tested:
        if torch.cuda.mem_get_info(index)[0] >= _ROOM_FOR_TEST:
            _tested.add(index)
            name = "actiscope self-test"
            threading.Thread(target=run_test, args=(index,), name=name, daemon=True).start()


def why_plain_on_gpus() -> str | None:
    """Return a sentence on why a GPU in use has no fused kernel yet, if the user can change it."""
    if waiting := sorted(_on_gpus.keys() - _tested):
        command = f"python -m {_TEST} cuda:{waiting[0]}"
        return (
            f"The GPU has no room to test the fast kernel: run `{command}` once while it is idle."
        )
    if _on_gpus and importlib.util.find_spec("triton") is None:
        return "Installing Triton would make measuring several times cheaper."
    return None


def is_testing() -> bool:
    return any(each.name == "actiscope self-test" for each in threading.enumerate())


def run_test(index: int, device: str | None = None) -> None:
    """Run the kernel's test in a child process, and wait for the result."""
    command = [sys.executable, "-P", "-m", _TEST, device or f"cuda:{index}"]
    try:
        child = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=_TEST_TIMEOUT,
            **processes.DETACHED,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        _give_up(f"cuda:{index}", repr(error))
        return
    if child.returncode < 0:  # whatever it wrote last is not the reason
        name = signal.strsignal(-child.returncode)
        _give_up(f"cuda:{index}", f"its test was ended by signal {-child.returncode} ({name})")
    elif child.returncode:
        last_line = child.stderr.strip().rpartition("\n")[2][:200]
        _give_up(f"cuda:{index}", last_line or f"its test ended with status {child.returncode}")
    else:
        _passed.add(index)


def remember_success(index: int) -> None:
    """Note on disk that the test has passed, so that later runs need not repeat it."""
    with contextlib.suppress(OSError):
        (mark := _test_passed_file(index)).parent.mkdir(parents=True, exist_ok=True)
        mark.touch()


def _test_passed_file(index: int) -> Path:
    """Return the file that records a passed test, named by a hash of what the test depends on."""
    triton = importlib.util.find_spec("triton")
    installed = triton and triton.origin and (triton.origin, Path(triton.origin).stat().st_mtime)
    about = (installed, torch.__version__, torch.cuda.get_device_name(index), platform.node())
    source = Path(__file__).with_name("reduce_cuda.py").read_bytes()
    digest = hashlib.sha256(repr(about).encode() + source).hexdigest()[:32]
    return platformdirs.user_cache_path("actiscope") / f"kernel-passed-{digest}"


def _give_up(where: str, reason: str) -> None:
    global problem
    problem = f"Measuring is slower than usual, since the kernel for {where} failed: {reason}"
