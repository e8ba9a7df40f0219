"""Checking the arguments of a scope's history, log, mask and mute."""

import numbers
from collections.abc import Mapping

import numpy as np
from torch import Tensor

from actiscope.api import checks
from actiscope.capture.tensors import readable
from actiscope.capture.torch_internals import never_compiled, undisturbed
from actiscope.core.findings import KINDS, Finding
from actiscope.core.names import OUTPUT, USUAL_KINDS, is_weight_gradient, nearest
from actiscope.core.view import Pane
from actiscope.health.history import Table
from actiscope.live.source import LiveSource

_MOST_SCALARS = 64


def history(source: LiveSource, name: str, kind: str | None, phase: str | None) -> Table:
    known = source.monitor.history
    if kind is None and isinstance(name, str) and name in known.scalars:
        return known.table(known.scalars[name])
    kind = kind or OUTPUT
    checks.check_address(source, name, kind, None)
    checks.check_phase(source, phase)
    if kind != OUTPUT and (kind in USUAL_KINDS or is_weight_gradient(kind)):
        raise ValueError(
            f"There is a history of outputs and of parameters, not of {kind!r}. "
            "Each has the RMS of its gradient as the column grad_rms."
        )
    phase = source.resolve(Pane(name, kind, phase)).phase or ""
    if kind == OUTPUT:
        series = known.taps.get(phase, {}).get(name)
    else:
        series = known.parameters.get((phase, source.origin_of(name), kind))
    if series is None:
        raise LookupError(
            f"No survey has yet found floating-point values in the {kind} of {name!r}."
        )
    return known.table(series)


@never_compiled
def log(source: LiveSource, given: Mapping[str, object]) -> None:
    known = source.monitor.history.scalars
    if len(known.keys() | given.keys()) > _MOST_SCALARS:
        raise ValueError(f"log() takes at most {_MOST_SCALARS} names in one run.")
    scalars = {name: _scalar(name, value) for name, value in given.items()}
    source.watcher.guard.run(source.sampler.clinic.log, source.watcher.steps.last, scalars)


def _scalar(name: str, value: object) -> Tensor | float:
    if isinstance(value, Tensor):
        found = undisturbed(readable, value)
        if isinstance(found, str):
            raise ValueError(f"{name} cannot be logged. {found}")
        value = found.tensor
        if value.numel() == 1 and not value.is_complex():
            return value
    elif isinstance(value, np.ndarray | np.generic):
        if value.size == 1 and value.dtype.kind in "biuf":
            return float(value.item())
    elif isinstance(value, numbers.Real):
        return float(value)
    else:
        raise TypeError(f"log() takes numbers, and {name} is a {type(value).__name__}.")
    raise ValueError(
        f"log() takes one real number, and {name} is {list(value.shape)} {value.dtype}."
    )


def checked_mask(mask: object) -> Tensor | None:
    if mask is None or (isinstance(mask, Tensor) and mask.dim() == 2):
        return mask
    what = (
        f"of shape {list(mask.shape)}" if isinstance(mask, Tensor) else f"a {type(mask).__name__}"
    )
    raise ValueError(f"A mask is a tensor of batch × tokens, with 0 for padding; this is {what}.")


def mute(source: LiveSource, kind: str | Finding | None, tap: str | None) -> None:
    if isinstance(kind, Finding):
        tap, kind = kind.tap, kind.kind
    elif kind is not None and kind not in KINDS:
        raise ValueError(f"There is no kind of finding named {kind!r}. {nearest(str(kind), KINDS)}")
    elif tap is not None:
        checks.check_address(source, tap, OUTPUT, None)
    source.monitor.book.mute(kind, tap)
    source.sampler.changed()
