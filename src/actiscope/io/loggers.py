"""This module writes metrics, and histograms of activations and weights, to TensorBoard.

None of it needs a scope. `scope_writer` is what writes a scope's statistics.
"""

import contextlib
import logging
import math
import operator
import weakref
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self

from torch import Tensor, nn

from actiscope.capture.every_call import NO_HOOKS_REASON, EveryCall, Layers, check_model
from actiscope.capture.tensors import as_scalar, readable, readable_weight, tensors_in
from actiscope.capture.torch_internals import without_modes
from actiscope.core.names import nearest
from actiscope.io.histogram import Histogram, Totals, totals_of
from actiscope.io.scope_writer import Writer, checked_writer

_DEEPEST = 16

_UNCALLED = f"no call of it was seen; {NO_HOOKS_REASON}."

_log = logging.getLogger("actiscope")
_nonfinite_weights: weakref.WeakKeyDictionary[Writer, set[str]] = weakref.WeakKeyDictionary()


class MetricsWriter:
    """Averages each metric over an epoch, and writes the means to TensorBoard.

    Each metric has `max_len` slots, one for each step. `set_step` says which slot is filled next,
    modulo `max_len`; a sample replaces the one in its slot. Until it is called, each of a tag's
    samples takes the next slot.
    """

    def __init__(
        self, tb_writer: Writer, max_len: int, scalar_tags: Iterable[str] | None = None
    ) -> None:
        self._writer = checked_writer(tb_writer, "add_scalar")
        self._length = operator.index(max_len)
        if self._length < 1:
            raise ValueError(f"max_len must be a number of samples, at least 1, not {max_len!r}.")
        self._slots: dict[str, dict[int, Tensor | float]] = {}
        self._added: dict[str, int] = {}
        self._step: int | None = None
        for tag in [scalar_tags] if isinstance(scalar_tags, str) else scalar_tags or ():
            self.add_scalar(tag)

    def add_scalar(self, tag: str) -> None:
        """Declare one more metric."""
        if not isinstance(tag, str):
            raise TypeError(f"A tag must be a string, not {tag!r}.")
        self._slots.setdefault(tag, {})

    def set_step(self, step: int) -> None:
        """Put the next samples in the slot `step % max_len`."""
        if operator.index(step) < 0:
            raise ValueError(f"The step must be 0 or more, not {step}.")
        self._step = operator.index(step)

    def add_sample(self, tag: str, value: Tensor | float) -> None:
        """Add a value. A tensor stays on its device until read, so a GPU is not waited for."""
        slots, number = self._slots_of(tag), as_scalar(tag, value, "add_sample()")
        added = self._added[tag] = self._added.get(tag, -1) + 1
        slot = (added if self._step is None else self._step) % self._length
        slots[slot] = number.clone() if isinstance(number, Tensor) else number

    def get(self, tag: str) -> float:
        """Return the mean of a tag's samples. It is NaN if any is NaN, or if there are none."""
        slots = self._slots_of(tag)
        slots.update(read := {slot: float(value) for slot, value in slots.items()})
        return sum(read.values()) / len(read) if read else math.nan

    def write(self, global_step: int) -> None:
        """Write the mean of each tag that has samples. The samples stay until `clear`."""
        for tag, slots in self._slots.items():
            if slots:
                self._writer.add_scalar(tag, self.get(tag), global_step)

    def clear(self) -> None:
        """Forget the samples and the step, but not the tags."""
        self._slots, self._added, self._step = {tag: {} for tag in self._slots}, {}, None

    def _slots_of(self, tag: str) -> dict[int, Tensor | float]:
        if tag not in self._slots:
            hint = nearest(str(tag), self._slots)
            raise KeyError(f"There is no tag {tag!r}; add_scalar(tag) declares one. {hint}")
        return self._slots[tag]


def log_metrics_dict(
    metrics_dict: Mapping[Any, Any], writer: Writer, global_step: int, prefix: str = ""
) -> None:
    """Write each number as `{prefix}/{key}`, and those of a nested dict below its key.

    A prefix that ends in a separator, such as "val_", gets no slash.
    """
    checked_writer(writer, "add_scalar")
    if not isinstance(metrics_dict, Mapping) or not isinstance(prefix, str):
        given = f"{type(metrics_dict).__name__} and a {type(prefix).__name__}"
        raise TypeError(f"The metrics must be a dict and the prefix a string, not a {given}.")
    start = prefix if prefix[-1:] in "/_-.: " else f"{prefix}/"
    for tag, value in list(_flattened(metrics_dict, start, _DEEPEST)):
        writer.add_scalar(tag, value, global_step)


def _flattened(metrics: Mapping[Any, Any], start: str, depth: int) -> Iterator[tuple[str, float]]:
    if not depth:
        raise ValueError(f"The metrics are nested more than {_DEEPEST} deep.")
    for key, value in metrics.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{start}{key}/", depth - 1)
        else:
            yield f"{start}{key}", float(as_scalar(f"{start}{key}", value, "log_metrics_dict()"))


class ActivationsLogger:
    """Writes histograms of all that some layers return between two flushes, in constant memory.

    It records only after `enable()`, or inside a `with` block. `layers` are modules or their names,
    which may be globs. Of an output with several tensors, the first counts.
    """

    def __init__(self, model: nn.Module, writer: Writer, layers: Layers) -> None:
        self._writer = checked_writer(writer, "add_histogram_raw", "add_scalar")
        self._calls = EveryCall(model, layers, self._take)
        self._histograms: dict[str, Histogram] = {}
        self._inconsistent: set[str] = set()
        self._nonfinite_tags: set[str] = set()
        self._unreadable: dict[str, str] = {}  # for each layer, why its output cannot be read
        self._flushed_phases: set[str] = set()
        self._was_enabled = False

    def enable(self) -> None:
        """Start recording. A `with` block calls this at its start, and `disable` at its end."""
        self._calls.attach()
        self._was_enabled = True

    def disable(self) -> None:
        """Remove the hooks. What has been seen stays for the next flush."""
        self._calls.detach()

    def flush(self, global_step: int, phase: str = "train") -> None:
        """Write `Activations/{layer}/{phase}` for each layer that has been seen, and start anew.

        NaN and Inf are left out, and counted under the same tag and `/nonfinite`.
        """
        seen = self._histograms.keys() - self._unreadable.keys()
        for layer, histogram in list(self._histograms.items()):
            if layer not in self._inconsistent:
                tag, found = f"Activations/{layer}/{phase}", without_modes(histogram.totals)
                _write(self._writer, tag, *found, global_step, self._nonfinite_tags)
        self.clear()
        if self._was_enabled and phase not in self._flushed_phases:
            self._flushed_phases.add(phase)
            self._warn_of([each for each in self._calls.names if each not in seen], phase)

    def clear(self) -> None:
        """Forget what has been seen since the last flush."""
        self._histograms, self._inconsistent = {}, set()

    def __enter__(self) -> Self:
        self.enable()
        return self

    def __exit__(self, *_: object) -> None:
        self.disable()

    def _warn_of(self, unseen: list[str], phase: str) -> None:
        if unseen:
            reason = self._unreadable.get(unseen[0], _UNCALLED)
            more = f" The same goes for {len(unseen) - 1:,} more." if unseen[1:] else ""
            text = f"there is no histogram of {unseen[0]!r} yet in {phase!r}: {reason}{more}"
            _log.warning("actiscope: %s", text)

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
            self._inconsistent.add(layer)  # its counts and sums may no longer agree
            raise


def log_weights(model: nn.Module, writer: Writer, global_step: int) -> None:
    """Write a histogram of each parameter that can be read, as `Weights/{name}`.

    NaN and Inf are left out, and counted under the same tag and `/nonfinite`.
    """
    checked_writer(writer, "add_histogram_raw", "add_scalar")
    check_model(model)
    nonfinite_tags: set[str] = set()
    with contextlib.suppress(TypeError):  # a writer that cannot be hashed, or weakly referred to
        nonfinite_tags = _nonfinite_weights.setdefault(writer, nonfinite_tags)
    for name, parameter in model.named_parameters():
        if not isinstance(found := without_modes(readable_weight, parameter), str):
            totals, nonfinite = without_modes(totals_of, found.tensor)
            _write(writer, f"Weights/{name}", totals, nonfinite, global_step, nonfinite_tags)


def _write(
    writer: Writer,
    tag: str,
    totals: Totals | None,
    nonfinite: int,
    step: int,
    nonfinite_tags: set[str],
) -> None:
    """Write a histogram and its count of NaN and Inf.

    The count is written from the first time that it is not 0, so that its chart can return to 0.
    """
    if totals is not None:
        writer.add_histogram_raw(tag, **totals._asdict(), global_step=step)
    if nonfinite or tag in nonfinite_tags:
        nonfinite_tags.add(tag)
        writer.add_scalar(f"{tag}/nonfinite", nonfinite, step)
