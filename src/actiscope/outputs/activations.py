"""Histograms of activations and of weights, for TensorBoard."""

import contextlib
import logging
import weakref
from typing import Self

from torch import nn

from actiscope.capture.every_call import UNHEARD, EveryCall, Layers, check_model
from actiscope.capture.tensors import readable, readable_weight, tensors_in
from actiscope.capture.torch_internals import undisturbed
from actiscope.outputs.histogram import Histogram, Totals, totals_of
from actiscope.outputs.writers import Writer, checked_writer

_UNCALLED = f"no call of it was seen; {UNHEARD}."

_log = logging.getLogger("actiscope")
_flawed_weights: weakref.WeakKeyDictionary[Writer, set[str]] = weakref.WeakKeyDictionary()


class ActivationsLogger:
    """Histograms of all that some layers return between two flushes, in constant memory.

    It sees nothing until `enable()`, or outside a `with` block. `layers` are modules or their
    names, which may be globs. Of an output with several tensors, the first counts.
    """

    def __init__(self, model: nn.Module, writer: Writer, layers: Layers) -> None:
        self._writer = checked_writer(writer, "add_histogram_raw", "add_scalar")
        self._calls = EveryCall(model, layers, self._take)
        self._histograms: dict[str, Histogram] = {}
        self._spoilt: set[str] = set()
        self._flawed_tags: set[str] = set()
        self._unreadable: dict[str, str] = {}  # why
        self._flushed_phases: set[str] = set()
        self._has_listened = False

    def enable(self) -> None:
        self._calls.attach()
        self._has_listened = True

    def disable(self) -> None:
        """Remove the hooks. What has been seen stays for the next flush."""
        self._calls.detach()

    def flush(self, global_step: int, phase: str = "train") -> None:
        """Write `Activations/{layer}/{phase}` for each layer that has been seen, and start anew.

        NaN and Inf are left out, and counted under the same tag and `/nonfinite`.
        """
        seen = self._histograms.keys() - self._unreadable.keys()
        for layer, histogram in list(self._histograms.items()):
            if layer not in self._spoilt:
                tag, found = f"Activations/{layer}/{phase}", undisturbed(histogram.totals)
                _write(self._writer, tag, *found, global_step, self._flawed_tags)
        self.clear()
        if self._has_listened and phase not in self._flushed_phases:
            self._flushed_phases.add(phase)
            self._warn_of([each for each in self._calls.names if each not in seen], phase)

    def clear(self) -> None:
        """Forget what has been seen since the last flush."""
        self._histograms, self._spoilt = {}, set()

    def __enter__(self) -> Self:
        self.enable()
        return self

    def __exit__(self, *_: object) -> None:
        self.disable()

    def _warn_of(self, unseen: list[str], phase: str) -> None:
        if unseen:
            reason = self._unreadable.get(unseen[0], _UNCALLED)
            more = f" The same goes for {len(unseen) - 1:,} more." if unseen[1:] else ""
            _log.warning(
                "actiscope: there is no histogram of %r yet in %r: %s%s",
                unseen[0],
                phase,
                reason,
                more,
            )

    def _take(self, layer: str, output: object) -> None:
        tensors, histograms = tensors_in(output, 1), self._histograms
        histogram = histograms.get(layer) or histograms.setdefault(layer, Histogram())
        try:
            if tensors and histogram.add_plain(tensors[0][1]):
                return
            found = readable(tensors[0][1]) if tensors else "It returned no tensor."
            if not isinstance(found, str):
                histogram.add(found.tensor)
                self._unreadable.pop(layer, None)
            elif histogram.is_empty:
                self._unreadable[layer] = found[0].lower() + found[1:]
        except BaseException:
            self._spoilt.add(layer)  # its figures may no longer be of the same values
            raise


def log_weights(model: nn.Module, writer: Writer, global_step: int) -> None:
    """Write a histogram of each parameter that can be read, as `Weights/{name}`.

    NaN and Inf are left out, and counted under the same tag and `/nonfinite`.
    """
    checked_writer(writer, "add_histogram_raw", "add_scalar")
    check_model(model)
    flawed_tags: set[str] = set()
    with contextlib.suppress(TypeError):  # a writer that cannot be hashed, or weakly referred to
        flawed_tags = _flawed_weights.setdefault(writer, flawed_tags)
    for name, parameter in model.named_parameters():
        if not isinstance(found := undisturbed(readable_weight, parameter), str):
            totals, flawed = undisturbed(totals_of, found.tensor)
            _write(writer, f"Weights/{name}", totals, flawed, global_step, flawed_tags)


def _write(
    writer: Writer, tag: str, totals: Totals | None, flawed: int, step: int, flawed_tags: set[str]
) -> None:
    """A count of NaN and Inf that has once been written goes on, so that it comes back to 0."""
    if totals is not None:
        writer.add_histogram_raw(tag, **totals._asdict(), global_step=step)
    if flawed or tag in flawed_tags:
        flawed_tags.add(tag)
        writer.add_scalar(f"{tag}/nonfinite", flawed, step)
