import json
import os
import subprocess
import sys
from pathlib import Path

import ipykernel
import pytest
import torch
from typer.testing import CliRunner

from actiscope.api.cli import doctor, kernel_check
from actiscope.api.cli.main import app
from actiscope.render import routes
from tests.support import renderers, require_backend

WHOLE = {"libEGL.so.1": True, "libEGL_nvidia.so.0": True}
NO_NVIDIA_GL = WHOLE | {"libEGL_nvidia.so.0": False}


def test_with_no_gpu_and_no_driver_it_says_what_is_missing(tmp_path):
    hidden = ("VK_DRIVER_FILES", "VK_ICD_FILENAMES", "__EGL_VENDOR_LIBRARY_FILENAMES")
    environment = dict.fromkeys(hidden, str(tmp_path / "none.json")) | {"CUDA_VISIBLE_DEVICES": ""}
    command = [Path(sys.executable).with_name("actiscope"), "doctor", "--json"]
    run = subprocess.run(command, env=os.environ | environment, capture_output=True, check=True)
    report = json.loads(run.stdout)
    assert (run.stderr, report["devices"], report["adapters"]) == (b"", [], [])
    assert report["versions"]["torch"] == torch.__version__
    assert report["versions"]["ipykernel"] == ipykernel.__version__
    interop, gpu, cpu = report["routes"].values()
    assert [interop["works"], gpu["works"], cpu["works"]] == [False, False, True]
    assert "an NVIDIA GPU and its driver" in interop["remedy"]
    assert gpu["reason"] == "no OpenGL adapter; no Vulkan adapter"
    assert report["input_while_busy"]["works"]


def test_with_a_gpu_it_runs_the_interop_self_test(standin, monkeypatch):
    require_backend("OpenGL")
    monkeypatch.setattr(routes, "_verdicts", {})
    result = CliRunner().invoke(app, ["doctor"])
    assert result.exit_code == 0
    assert "cuda:1 Stand-in GPU, 24 GB, GPU-b1b1b1b1-b1b1-" in result.output
    assert "CUDA driver 13.0" in result.output
    assert "interop route  yes: Stand-in GPU (cuda:0) on OpenGL\n" in result.output
    assert "does not choose it: OpenGL has only a software renderer" in " ".join(
        result.output.split()
    )
    assert renderers() == []


def test_ipykernel_6_takes_input_while_busy(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(sys.prefix, "ipykernel6")))
    older = "import ipykernel; assert ipykernel.version_info[0] == 6; "
    monkeypatch.setattr(kernel_check, "_CELL", older + kernel_check._CELL)
    assert kernel_check.check_kernel()[0]


def test_a_kernel_that_cannot_be_heard_is_found_out(monkeypatch):
    is_input_blocked = (
        "from actiscope.api.cli import kernel_check; kernel_check._LISTENING_TIME = 1; "
        "from actiscope.ui.notebook import inbox; inbox.Inbox.adopt = lambda *_: None; "
    )
    monkeypatch.setattr(kernel_check, "_CELL", is_input_blocked + kernel_check._CELL)
    assert kernel_check.check_kernel()[:2] == (
        False,
        "the widget's controls work only between cells",
    )


@pytest.mark.parametrize(
    ("card", "libraries", "release", "in_container", "remedy"),
    [
        ("NVIDIA A100", NO_NVIDIA_GL, "6.8.0", True, "CAPABILITIES=compute,utility,graphics"),
        ("NVIDIA A100", NO_NVIDIA_GL, "6.8.0", False, "libnvidia-gl"),
        ("NVIDIA A100", WHOLE | {"libEGL.so.1": False}, "6.8.0", True, "install libegl1"),
        ("NVIDIA A100", WHOLE, "6.8.0", True, "none.json is missing"),
        ("NVIDIA A100-SXM4-40GB MIG 1g.5gb", NO_NVIDIA_GL, "6.8.0", True, "A MIG instance"),
        ("NVIDIA RTX 4090", NO_NVIDIA_GL, "5.15.167.4-microsoft-standard-WSL2", False, "WSL2"),
    ],
)
def test_each_usual_cause_has_its_remedy(
    monkeypatch, card, libraries, release, in_container, remedy
):
    monkeypatch.setattr("platform.release", lambda: release)
    monkeypatch.setattr(doctor, "_in_container", lambda: in_container)
    monkeypatch.setattr(doctor, "_VENDOR_FILE", "/none.json")
    monkeypatch.delenv("__EGL_VENDOR_LIBRARY_FILENAMES", raising=False)
    setting = doctor.SystemSetup([card], libraries)
    assert remedy in setting.for_interop()
    assert remedy in setting.for_gpu()
