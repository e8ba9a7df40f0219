"""The three reductions agree with float64 NumPy, and the Triton one is used only once tested."""

import importlib.util
import json
import math
import os
import subprocess
import sys
import types
from pathlib import Path

import pytest
import torch

from actiscope.capture import kernels, reduce_torch
from actiscope.capture.tensors import dtype_name
from actiscope.core import rows
from tests.capture.device_work import Work, count_launches, use_device, use_plain_reduction
from tests.capture.reductions import (
    FLOATS,
    LAYOUTS,
    cases,
    disagreements,
    measuring,
    other_cases,
)

CHECKOUT = Path(__file__).parents[2]
EACH_FLOAT = pytest.mark.parametrize("dtype", FLOATS, ids=dtype_name)
MOST = 300_000  # values, which the CPU takes in several chunks


def use_fused_reduction(monkeypatch):
    kernels.load_for_cpu()
    assert kernels.cpu_reduce is not None, kernels.problem


ROUTES = {"fused": use_fused_reduction, "plain": use_plain_reduction, "plain, device": use_device}


def sizes_given_to(monkeypatch, owner, name, size_of):
    """Return a list that gets the number of values in each call of a reduction."""
    sizes, reduce = [], getattr(owner, name)

    def noted(*args):
        sizes.append(size_of(*args))
        return reduce(*args)

    if reduce is not None:
        monkeypatch.setattr(owner, name, noted)
    return sizes


@EACH_FLOAT
@pytest.mark.parametrize("route", ROUTES)
def test_a_reduction_agrees_with_numpy(monkeypatch, route, dtype):
    ROUTES[route](monkeypatch)
    with measuring() as measure:
        fused = sizes_given_to(monkeypatch, kernels, "cpu_reduce", lambda _, size, *rest: size)
        plain = sizes_given_to(monkeypatch, reduce_torch, "reduce", torch.numel)
        used, unused = (fused, plain) if route == "fused" else (plain, fused)

        def measure_by_route(tensor):
            used.clear()
            stats = measure(tensor)
            assert (sum(used), unused) == (tensor.numel(), [])
            return stats

        assert disagreements(measure_by_route, cases(dtype, MOST)) == []


@pytest.mark.parametrize("route", ROUTES)
def test_other_dtypes_and_lazy_tensors_agree_with_numpy(monkeypatch, route):
    ROUTES[route](monkeypatch)
    with measuring() as measure:
        assert disagreements(measure, other_cases()) == []


def test_the_comparison_notices_a_reduction_by_raw_moments(monkeypatch):
    use_plain_reduction(monkeypatch)
    reduce = reduce_torch.reduce

    def naive(values):
        row = reduce(values)
        row[rows.STD] = (values.square().mean() - values.mean().square()).abs().sqrt()
        return row

    monkeypatch.setattr(reduce_torch, "reduce", naive)
    with measuring() as measure:
        wrong = disagreements(measure, cases(torch.float32, 5000, rounds=2))
    assert any(each.startswith("N(1000, 1)") for each in wrong)


# Memory


def largest_temporary(work, tensor):
    """Return the most values in any tensor that is made while this one is measured."""
    with measuring() as measure, work.recording():
        stats = measure(tensor)
    assert stats.nan == 1
    return work.largest


def logits(dtype, size):
    """The NaN makes actiscope look for its place too, which takes a copy of part of a sample."""
    values = torch.ones(size, dtype=dtype).view(8, 4, 8, -1)
    values[1, 2, 3, 4] = math.nan
    return values


@pytest.mark.parametrize("layout", ["contiguous", "channels last", "strided"])
@pytest.mark.parametrize("route", [*ROUTES, "fused, device"])
def test_no_temporary_is_as_large_as_the_tensor(monkeypatch, route, layout):
    work = ROUTES.get(route, use_device)(monkeypatch) or Work()
    if route == "fused, device":
        count_launches(monkeypatch, work)
    size = 1 << 24 if "device" in route else 1 << 20  # a device takes larger chunks
    tensor = LAYOUTS[layout](logits(torch.bfloat16, size))
    assert largest_temporary(work, tensor) <= tensor.numel() // 4


def test_a_temporary_in_a_reduction_is_noticed(monkeypatch):
    use_plain_reduction(monkeypatch)
    for name in ("table", "device_rows"):
        monkeypatch.setattr(f"actiscope.capture.{name}.chunks_of", lambda tensor, size: [tensor])
    tensor = logits(torch.bfloat16, 1 << 20)
    assert largest_temporary(Work(), tensor) == tensor.numel()


# The Triton kernel


def triton_results(action, **variables):
    environment = {name: each for name, each in os.environ.items() if name != "TRITON_INTERPRET"}
    command = [sys.executable, "-W", "error::UserWarning", "-m", "tests.capture.triton_child"]
    child = subprocess.run(
        [*command, action],
        env=environment | variables,
        cwd=CHECKOUT,
        capture_output=True,
        text=True,
    )
    assert child.returncode == 0, child.stderr
    return json.loads(child.stdout.splitlines()[-1])


@pytest.fixture(scope="module")
def interpreted():
    return triton_results("interpret", TRITON_INTERPRET="1")


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    return triton_results("compile", TRITON_CACHE_DIR=str(tmp_path_factory.mktemp("triton")))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [*map(dtype_name, FLOATS), "others"])
def test_the_triton_kernel_agrees_with_numpy(interpreted, dtype):
    assert interpreted["wrong"][dtype] == []
    assert interpreted["unlaunched"] == []


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["float32", "float16", "bfloat16", "zeros", "masked"])
def test_the_triton_kernel_reads_each_value_once(interpreted, kind):
    assert interpreted["reads"][kind] == {"just its values": True, "most": 1}


@pytest.mark.slow
def test_the_triton_kernel_reads_again_around_a_nan(interpreted):
    assert interpreted["reads"]["NaN"]["just its values"]
    assert interpreted["reads"]["NaN"]["most"] > 1


@pytest.mark.slow
@pytest.mark.parametrize("target", ["sm_75", "sm_90"])
def test_every_launch_compiles_to_a_variant_that_the_self_test_runs(compiled, target):
    variants = compiled[target]
    assert {each["values"] for each in variants} == {"*fp64", "*fp32", "*fp16", "*bf16", None}
    assert {each["kernel"] for each in variants} == {"reduce_kernel", "merge_kernel"}
    for each in variants:
        assert (each["target"], each["is_binary"], each["is_self_tested"]) == (target, True, True)


@pytest.mark.slow
@pytest.mark.parametrize("target", ["sm_75", "sm_90"])
def test_the_compiled_kernel_has_what_the_interpreter_cannot_show(compiled, target):
    reductions = [each for each in compiled[target] if each["kernel"] == "reduce_kernel"]
    for each in reductions:
        assert each["loop_counters"] == ["i64"]  # for more than 2**31 values
        assert not each["flushes_subnormals"]
    vectorised = {each["values"] for each in reductions if each["is_vectorised"]}
    assert vectorised >= {"*fp32", "*fp16", "*bf16"}


# The self-test

ON_A_GPU = types.SimpleNamespace(is_cuda=True, get_device=lambda: 0)


@pytest.fixture
def untested_gpu(monkeypatch, tmp_path):
    """Give `kernels` a GPU on which it has met a tensor, and has never run the self-test."""
    for name, value in {"_on_gpus": {}, "_tested": set(), "_passed": set()}.items():
        monkeypatch.setattr(kernels, name, value)
    monkeypatch.setattr(kernels, "problem", None)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda index: "a GPU")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    # Imported now, or the rest of the suite would get an interpreted one.
    importlib.import_module("actiscope.capture.reduce_cuda")
    assert kernels.for_gpu(ON_A_GPU) is None


def run_self_test(monkeypatch, folder=None, program=None):
    """Run it under the interpreter, or else run `program` in its place."""
    if program is not None:
        (folder / "other_test.py").write_text(program)
        monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
        monkeypatch.setattr(kernels, "_TEST", "other_test")
    with monkeypatch.context() as own:
        own.setenv("TRITON_INTERPRET", "1")
        kernels.run_test(0, "cpu")


@pytest.mark.slow
@pytest.mark.usefixtures("untested_gpu")
def test_the_kernel_is_used_once_it_has_passed_its_self_test(monkeypatch):
    run_self_test(monkeypatch)
    assert kernels.problem is None
    assert kernels.for_gpu(ON_A_GPU).__name__ == "actiscope.capture.reduce_cuda"


def self_test_with(right, wrong):
    """Return a program that runs the real self-test on a kernel with a fault in its source."""
    source = Path(importlib.util.find_spec("actiscope.capture.reduce_cuda").origin).read_text()
    assert right in source
    return f"""{source.replace(right, wrong)}
import sys
from actiscope.capture import kernel_test
kernel_test.reduce_cuda = sys.modules[__name__]
kernel_test.main()
"""


@pytest.mark.slow
@pytest.mark.usefixtures("untested_gpu")
@pytest.mark.parametrize(
    ("right", "wrong", "reason"),
    [
        ("nans += (x != x)", "nans += 2 * (x != x)", "its nan of"),
        ("size = values.numel()", "raise OSError('no GPU\\nSome advice.')", "OSError: no GPU"),
    ],
    ids=["wrong count", "error"],
)
def test_a_faulty_kernel_is_not_used(monkeypatch, tmp_path, right, wrong, reason):
    run_self_test(monkeypatch, tmp_path, self_test_with(right, wrong))
    assert kernels.for_gpu(ON_A_GPU) is None
    assert f"cuda:0 failed: {reason}" in kernels.problem


@pytest.mark.slow
@pytest.mark.usefixtures("untested_gpu")
@pytest.mark.parametrize(
    ("program", "reason"),
    [
        ("os.write(2, b'a warning'); os.kill(os.getpid(), 9)", "ended by signal 9"),
        ("os._exit(3)", "ended with status 3"),
        ("os.write(2, b'not UTF-8: \\xff'); os._exit(1)", "not UTF-8"),
        ("time.sleep(600)", "TimeoutExpired"),
    ],
    ids=["killed", "silent", "garbled", "hung"],
)
def test_a_self_test_that_crashes_leaves_the_plain_reduction_in_use(
    monkeypatch, tmp_path, program, reason
):
    if "sleep" in program:
        monkeypatch.setattr(kernels, "_TEST_TIMEOUT", 0.2)
    run_self_test(monkeypatch, tmp_path, f"import os, time; {program}")
    assert reason in kernels.problem
    for_gpu = kernels.for_gpu
    use_device(monkeypatch)
    monkeypatch.setattr(kernels, "for_gpu", lambda tensor: for_gpu(ON_A_GPU))
    plain = sizes_given_to(monkeypatch, reduce_torch, "reduce", torch.numel)
    with measuring(problems=[kernels.problem]) as measure:
        assert disagreements(measure, [("normal", torch.randn(100))]) == []
    assert plain[-1] == 100


@pytest.mark.usefixtures("untested_gpu")
@pytest.mark.parametrize(
    ("change", "is_used"), [(None, True), ("another GPU", False), ("the interpreter", False)]
)
def test_a_pass_is_remembered_for_the_same_gpu(monkeypatch, change, is_used):
    kernels.remember_success(0)
    monkeypatch.setattr(kernels, "_on_gpus", {})  # as in a new process
    if change == "another GPU":
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda index: "another")
    if change == "the interpreter":
        monkeypatch.setenv("TRITON_INTERPRET", "1")
    assert (kernels.for_gpu(ON_A_GPU) is not None) == is_used


FIRST_USE = """
import warnings, torch, actiscope
model = torch.nn.Linear(4, 4)
scope = actiscope.watch(model)
for _ in range(1000):
    model(torch.ones(2, 4))
    warnings.warn("the user's own")
assert not scope.problems, scope.problems
"""


@pytest.mark.slow
def test_compiling_on_a_first_use_does_not_repeat_the_users_warnings(tmp_path):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-c", FIRST_USE]
    run = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    assert list(tmp_path.rglob("*.nbc"))
    assert run.stderr.count("UserWarning: the user's own") == 1
