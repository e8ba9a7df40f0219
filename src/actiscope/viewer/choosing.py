"""Which route to take: by name, or under "auto" the first that works and has room."""

import contextlib
from collections.abc import Mapping, Sequence

from actiscope.core.names import nearest
from actiscope.core.source import Placement
from actiscope.core.text import size_text
from actiscope.ring import driver
from actiscope.ring.driver import Card, CudaError
from actiscope.ring.host import HostRing
from actiscope.ring.slots import SLOTS
from actiscope.viewer.renderer_process import RendererProcess, Route
from actiscope.viewer.trials import RouteError, Trials

_CHOICES = ("auto", "interop", "gpu", "cpu")
# What a renderer may take of a GPU, apart from its buffers. A CUDA context alone is up to 620 MB.
_PROCESS_BYTES = {"interop": 10**9, "gpu": 300 * 10**6}
_BUFFER_SLOTS = {"interop": SLOTS + 3, "gpu": 1}
# Shares of each GPU that must stay free for training: to take up a route, and to keep it.
_HEADROOM, _LEAST_HEADROOM = 0.1, 0.05
_UNSETTLED = "waiting for a whole training step, to see how much GPU memory is spare"


def check_choice(choice: object, origin: str) -> None:
    if choice not in _CHOICES:
        raise ValueError(f"{origin} cannot be {choice!r}. {nearest(str(choice), _CHOICES)}")


def by_name(name: str, placement: Placement, trials: Trials) -> RendererProcess:
    """For "interop" or "gpu". It asks for no headroom, and takes any adapter."""
    try:
        if name == "gpu":
            cards = []
            with contextlib.suppress(CudaError):  # it needs no CUDA
                cards = _cards_of(placement)
            return trials.gpu(cards, any_adapter=True)
        if not (cards := _cards_of(placement)):
            raise RouteError("the model is on no NVIDIA GPU; move it there before watch()")
        return trials.interop(cards)
    except (RouteError, CudaError) as error:
        raise RuntimeError(
            f"The {name!r} route cannot work here: {error}. "
            "`actiscope doctor` gives the remedy; or use renderer='auto'."
        ) from None


def best(
    placement: Placement, barred: Mapping[str, str], trials: Trials, host: HostRing
) -> RendererProcess:
    """Started, unless it is `cpu`. `barred` has the routes that failed in use, and how."""
    reasons = list(filter(None, barred.values()))
    if placement.cards and not placement.settled and not barred:
        return RendererProcess(Route("cpu", _UNSETTLED), host.handle)
    for name in ("interop", "gpu") if placement.cards else ("gpu",):
        if name in barred:
            continue
        try:
            cards = _cards_of(placement)
            _require_headroom(name, cards, host.slot_bytes)
            chosen = (
                trials.interop(cards) if name == "interop" else trials.gpu(cards, any_adapter=False)
            )
            trials.warm_up(chosen)
        except (RouteError, CudaError, OSError) as error:
            reasons.append(f"no {name} route: {error}")
        else:
            chosen.route = chosen.route._replace(reason="; ".join([chosen.route.reason, *reasons]))
            return chosen
    return RendererProcess(Route("cpu", "; ".join(reasons)), host.handle)


def shortage(placement: Placement) -> str | None:
    """Why a renderer should give its GPU memory back to training, if it should."""
    try:
        for card in _cards_of(placement):
            if (free := card.free_bytes()) < card.total_bytes * _LEAST_HEADROOM:
                return f"gave its memory back when {card} had only {size_text(free)} free"
    except CudaError as error:
        return f"failed: {error}"
    return None


def _cards_of(placement: Placement) -> list[Card]:
    return [driver.cards()[index] for index in placement.cards]


def _require_headroom(name: str, cards: Sequence[Card], slot_bytes: int) -> None:
    """On all of them, since only starting OpenGL shows which one it is on."""
    taken = _PROCESS_BYTES[name] + _BUFFER_SLOTS[name] * slot_bytes
    for card in cards:
        needed = taken + int(card.total_bytes * _HEADROOM)
        if (free := card.free_bytes()) < needed:
            raise RouteError(f"{card} had {size_text(free)} free, and it needs {size_text(needed)}")
