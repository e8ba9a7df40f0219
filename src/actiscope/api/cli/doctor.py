"""This module runs `actiscope doctor`, which reports what is installed and which routes work.

`examine` tries each route for real, and `SystemSetup` suggests a remedy for one that fails.
"""

import contextlib
import os
import platform
import sys
import textwrap
import uuid
from collections.abc import Mapping, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from actiscope.api.cli.kernel_check import check_kernel
from actiscope.core.form import form_of
from actiscope.core.stats import TensorInfo
from actiscope.core.text import size_text
from actiscope.core.view import Pane, Screen
from actiscope.render.child_process import ChildError
from actiscope.render.jobs import Failure, Inventory, ListAdapters, PaneJob, RenderJob, known_values
from actiscope.render.routes import START_TIMEOUT, RendererProcess, Route, RouteError, SelfTests
from actiscope.run import cuda_driver
from actiscope.run.cuda_driver import CudaError, Gpu
from actiscope.run.ring import HostRing

_CONTAINER_FILES = ("/.dockerenv", "/run/.containerenv", "/.singularity.d")
_CAPABILITIES = "NVIDIA_DRIVER_CAPABILITIES"
_VENDOR_FILE = "/usr/share/glvnd/egl_vendor.d/10_nvidia.json"
_OTHER_ROUTES = "The other routes draw the same picture."

_PACKAGES = (
    *("actiscope", "torch", "numpy", "cuda-bindings", "wgpu", "pygfx"),
    *("ipykernel", "ipywidgets", "anywidget", "jupyter_rfb", "jupyterlab"),
)
_RING_BYTES = 12 * 10**6
_LABEL_WIDTH, _PAGE_WIDTH = 14, 100


class SystemSetup(NamedTuple):
    """Suggests what would make a route work, from the GPUs and libraries that were found."""

    gpus: Sequence[str]  # their names
    libraries: Mapping[str, bool]

    def for_interop(self) -> str:
        if not self.gpus:
            passed_in = " A container needs `--gpus all`." if _in_container() else ""
            return (
                f"This route needs Linux, an NVIDIA GPU and its driver.{passed_in} {_OTHER_ROUTES}"
            )
        if _in_wsl():
            return f"WSL2 cannot share memory between CUDA and OpenGL. {_OTHER_ROUTES}"
        return self._for_opengl() or (
            "No usual cause was found. The GPU's compute mode must allow a second process, and "
            f"its driver must offer EGL. {_OTHER_ROUTES}"
        )

    def for_gpu(self) -> str:
        if _in_wsl():
            return "WSL2 reaches the GPU through Mesa's d3d12 driver: install libegl1 and Mesa."
        return self._for_opengl() or f"Drawing in hardware needs a graphics driver. {_OTHER_ROUTES}"

    def _for_opengl(self) -> str | None:
        if any("MIG" in name.split() for name in self.gpus):
            return (
                f"A MIG instance has no OpenGL or Vulkan, which need a whole GPU. {_OTHER_ROUTES}"
            )
        steps = []
        if sys.platform == "linux" and self.libraries.get("libEGL.so.1") is False:
            steps.append(
                "libEGL is missing. Run `apt-get install libegl1`, or install your system's "
                "equivalent."
            )
        if self.gpus and self.libraries.get("libEGL_nvidia.so.0") is False:
            steps.append(
                f"The container lacks the graphics capability: start it with `-e {_CAPABILITIES}="
                "compute,utility,graphics`."
                if _in_container()
                else "The driver was installed without OpenGL: add its libnvidia-gl package."
            )
        elif self.gpus and not steps and not _has_vendor_file():
            steps.append(f"EGL does not know of NVIDIA's library: {_VENDOR_FILE} is missing.")
        return " ".join(steps) or None


def _in_container() -> bool:
    return _CAPABILITIES in os.environ or any(Path(each).exists() for each in _CONTAINER_FILES)


def _in_wsl() -> bool:
    return "microsoft" in platform.release().lower()


def _has_vendor_file() -> bool:
    return "__EGL_VENDOR_LIBRARY_FILENAMES" in os.environ or Path(_VENDOR_FILE).exists()


def examine() -> dict[str, Any]:
    """Try every route and the kernel, and return the report as JSON data."""
    versions = {"python": platform.python_version(), **{n: _version(n) for n in _PACKAGES}}
    gpus, versions["CUDA driver"], no_gpus = _find_gpus()
    with contextlib.closing(HostRing(_RING_BYTES)) as ring:
        self_tests = SelfTests(ring)
        try:
            inventory = self_tests.ask_new_process(ListAdapters(), "listing adapters")
        except RouteError:
            inventory = Inventory([], {})  # the routes' own tests will give the cause
        assert isinstance(inventory, Inventory)
        setup = SystemSetup([gpu.name for gpu in gpus], inventory.libraries)
        routes = {
            "interop": _try_interop(self_tests, gpus, no_gpus, setup),
            "gpu": _try_gpu(self_tests, gpus, setup),
            "cpu": _try_cpu(ring),
        }
    devices = [
        {"index": c.index, "name": c.name, "uuid": _uuid(c), "bytes": c.total_bytes} for c in gpus
    ]
    adapters = [dict(zip(("name", "backend", "type"), a, strict=True)) for a in inventory.adapters]
    return {
        "system": platform.platform(),
        "versions": versions,
        "devices": devices,
        "adapters": adapters,
        "routes": routes,
        "input_while_busy": _result(*check_kernel()),
    }


def as_text(report: dict[str, Any]) -> str:
    versions = (f"{name} {value or 'missing'}" for name, value in report["versions"].items())
    devices = [
        f"cuda:{each['index']} {each['name']}, {size_text(each['bytes'])}, {each['uuid']}"
        for each in report["devices"]
    ]
    adapters = [f"{a['backend']}: {a['name']} ({a['type']})" for a in report["adapters"]]
    sections = {
        "System": [report["system"]],
        # A no-break space keeps each name with its version.
        "Versions": [", ".join(each.replace(" ", "\xa0") for each in versions)],
        "CUDA devices": devices or ["none"],
        "Adapters": adapters or ["none"],
        **{f"{name} route": _verdict(result) for name, result in report["routes"].items()},
        "Busy kernel": _verdict(report["input_while_busy"]),
    }
    rows = []
    for label, paragraphs in sections.items():
        lines = [
            line.replace("\xa0", " ")
            for paragraph in paragraphs
            for line in textwrap.wrap(paragraph, _PAGE_WIDTH - _LABEL_WIDTH, break_on_hyphens=False)
        ]
        rows += [f"{'' if at else label:{_LABEL_WIDTH}} {line}" for at, line in enumerate(lines)]
    return "\n".join(rows)


def _verdict(result: dict[str, Any]) -> list[str]:
    return [f"{'yes' if result['works'] else 'no'}: {result['reason']}", result["remedy"] or ""]


def _result(works: bool, reason: str, remedy: str | None = None) -> dict[str, Any]:
    return {"works": works, "reason": reason, "remedy": remedy}


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def _uuid(gpu: Gpu) -> str:
    return f"GPU-{uuid.UUID(bytes=gpu.uuid)}"


def _find_gpus() -> tuple[list[Gpu], str | None, str]:
    """Return the GPUs, the driver's version, and the reason to give if there are no GPUs."""
    try:
        gpus = cuda_driver.gpus()
        major, rest = divmod(cuda_driver.call("cuDriverGetVersion"), 1000)
        return gpus, f"{major}.{rest // 10}", "there is no NVIDIA GPU"
    except CudaError as error:
        return [], None, str(error)


def _try_interop(
    self_tests: SelfTests, gpus: list[Gpu], no_gpus: str, setup: SystemSetup
) -> dict[str, Any]:
    if not gpus:
        return _result(False, no_gpus, setup.for_interop())
    try:
        with contextlib.closing(self_tests.interop(gpus)) as process:
            return _result(True, process.route.reason)
    except RouteError as error:
        return _result(False, str(error), setup.for_interop())


def _try_gpu(self_tests: SelfTests, gpus: list[Gpu], setup: SystemSetup) -> dict[str, Any]:
    try:
        return _result(True, self_tests.gpu(gpus, any_adapter=False).route.reason)
    except RouteError as error:
        objection = str(error)
    try:
        name = self_tests.gpu(gpus, any_adapter=True).route.reason
    except RouteError as error:
        return _result(False, str(error), setup.for_gpu())
    return _result(True, f'{name}, but "auto" does not choose it: {objection}', setup.for_gpu())


def _try_cpu(ring: HostRing) -> dict[str, Any]:
    values, lease = known_values(0, (20, 30)), ring.claim()
    assert lease is not None
    form = form_of(values.shape, batched=False)
    block = lease.allocate(form.whole.shape, values.dtype)
    np.copyto(np.asarray(block.array), values)
    assert block.place is not None
    info = TensorInfo(values.shape, "float32", "cpu", 0, 0, "train")
    pane = PaneJob(Pane(), info, None, form, form.whole, block.place, None)
    try:
        with contextlib.closing(RendererProcess(Route("cpu", ""), ring.handle)) as process:
            answer = process.ask(RenderJob((pane,), Screen(), "fast"), START_TIMEOUT)
    except (ChildError, OSError) as error:
        answer = Failure(f"the renderer {error}")
    if isinstance(answer, Failure):
        return _result(False, answer.message, "Install actiscope again, with its dependencies.")
    return _result(True, "NumPy drew a picture")
