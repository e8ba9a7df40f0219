"""What is installed, and which routes work. Every result comes from trying the real thing."""

import contextlib
import platform
import textwrap
import uuid
from importlib import metadata
from typing import Any

import numpy as np

from actiscope.cli import remedies
from actiscope.cli.kernel_check import check_kernel
from actiscope.core.form import form_of
from actiscope.core.stats import Identity
from actiscope.core.text import size_text
from actiscope.core.view import Pane, Screen
from actiscope.render.jobs import Failure, Inventory, Job, PaneJob
from actiscope.render.known_values import known_values
from actiscope.ring import driver
from actiscope.ring.driver import Card, CudaError
from actiscope.ring.host import HostRing
from actiscope.viewer.child import ChildError
from actiscope.viewer.renderer_process import START_TIMEOUT, RendererProcess, Route
from actiscope.viewer.trials import RouteError, Trials

_PACKAGES = (
    *("actiscope", "torch", "numpy", "cuda-bindings", "wgpu", "pygfx"),
    *("ipykernel", "ipywidgets", "anywidget", "jupyter_rfb", "jupyterlab"),
)
_RING_BYTES = 12 * 10**6
_LABEL_WIDTH, _PAGE_WIDTH = 14, 100


def examine() -> dict[str, Any]:
    versions = {"python": platform.python_version(), **{n: _version(n) for n in _PACKAGES}}
    cards, versions["CUDA driver"], no_cards = _find_cards()
    with contextlib.closing(HostRing(_RING_BYTES)) as ring:
        trials = Trials(ring)
        try:
            inventory: Inventory = trials.ask_new_process(("inventory",), "listing adapters")
        except RouteError:
            inventory = Inventory([], {})  # the routes' own tests will give the cause
        setting = remedies.Setting([card.name for card in cards], inventory.libraries)
        routes = {
            "interop": _try_interop(trials, cards, no_cards, setting),
            "gpu": _try_gpu(trials, cards, setting),
            "cpu": _try_cpu(ring),
        }
    devices = [
        {"index": c.index, "name": c.name, "uuid": _uuid(c), "bytes": c.total_bytes} for c in cards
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


def _uuid(card: Card) -> str:
    return f"GPU-{uuid.UUID(bytes=card.uuid)}"


def _find_cards() -> tuple[list[Card], str | None, str]:
    """They, the driver's version, and the reason if there are none."""
    try:
        cards = driver.cards()
        major, rest = divmod(driver.call("cuDriverGetVersion"), 1000)
        return cards, f"{major}.{rest // 10}", "there is no NVIDIA GPU"
    except CudaError as error:
        return [], None, str(error)


def _try_interop(
    trials: Trials, cards: list[Card], no_cards: str, setting: remedies.Setting
) -> dict[str, Any]:
    if not cards:
        return _result(False, no_cards, setting.for_interop())
    try:
        with contextlib.closing(trials.interop(cards)) as process:
            return _result(True, process.route.reason)
    except RouteError as error:
        return _result(False, str(error), setting.for_interop())


def _try_gpu(trials: Trials, cards: list[Card], setting: remedies.Setting) -> dict[str, Any]:
    try:
        return _result(True, trials.gpu(cards, any_adapter=False).route.reason)
    except RouteError as error:
        objection = str(error)
    try:
        name = trials.gpu(cards, any_adapter=True).route.reason
    except RouteError as error:
        return _result(False, str(error), setting.for_gpu())
    return _result(True, f'{name}, but "auto" passes it over: {objection}', setting.for_gpu())


def _try_cpu(ring: HostRing) -> dict[str, Any]:
    values, lease = known_values(0, (20, 30)), ring.claim()
    assert lease is not None
    form = form_of(values.shape, batched=False)
    block = lease.allocate(form.whole.shape, values.dtype)
    np.copyto(np.asarray(block.array), values)
    assert block.place is not None
    identity = Identity(values.shape, "float32", "cpu", 0, 0, "train")
    pane = PaneJob(Pane(), identity, None, form, form.whole, block.place, None)
    try:
        with contextlib.closing(RendererProcess(Route("cpu", ""), ring.handle)) as process:
            answer = process.ask(Job((pane,), Screen(), "fast"), START_TIMEOUT)
    except (ChildError, OSError) as error:
        answer = Failure(f"the renderer {error}")
    if isinstance(answer, Failure):
        return _result(False, answer.message, "Install actiscope again, with its dependencies.")
    return _result(True, "NumPy drew a picture")
