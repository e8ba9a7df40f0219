"""What a scope's history, log, mask and mute ask of its monitor, with their arguments checked."""

from collections.abc import Mapping

from torch import Tensor

from actiscope.api import checks
from actiscope.capture.scalars import as_scalar
from actiscope.capture.torch_internals import never_compiled
from actiscope.core.findings import KINDS, Finding
from actiscope.core.names import OUTPUT, USUAL_KINDS, is_weight_gradient, nearest
from actiscope.core.view import Pane
from actiscope.health.series import Series
from actiscope.live.source import LiveSource

_MOST_SCALARS = 64


def series_of(source: checks.RunSource, name: str, kind: str | None, phase: str | None) -> Series:
    known = source.monitor.history
    if kind is None and isinstance(name, str) and name in known.scalars:
        return known.scalars[name]
    kind, name = kind or OUTPUT, source.plain(name)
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
    return series


@never_compiled
def log(source: LiveSource, given: Mapping[str, object]) -> None:
    known = source.monitor.history.scalars
    if len(known.keys() | given.keys()) > _MOST_SCALARS:
        raise ValueError(f"log() takes at most {_MOST_SCALARS} names in one run.")
    scalars = {name: as_scalar(name, value, "log()") for name, value in given.items()}
    source.watcher.barrier.run(source.sampler.clinic.log, source.watcher.steps.last, scalars)


def checked_mask(mask: object) -> Tensor | None:
    if mask is None or (isinstance(mask, Tensor) and mask.dim() == 2):
        return mask
    what = (
        f"of shape {list(mask.shape)}" if isinstance(mask, Tensor) else f"a {type(mask).__name__}"
    )
    raise ValueError(f"A mask is a tensor of batch × tokens, with 0 for padding; this is {what}.")


def mute(source: checks.RunSource, kind: str | Finding | None, tap: str | None) -> None:
    if isinstance(kind, Finding):
        tap, kind = kind.tap, kind.kind
    elif kind is not None and kind not in KINDS:
        raise ValueError(f"There is no kind of finding named {kind!r}. {nearest(str(kind), KINDS)}")
    elif tap is not None:
        checks.check_address(source, tap := source.plain(tap), OUTPUT, None)
    source.monitor.book.mute(kind, tap)
    source.changed()
