"""The user's own numbers, for TensorBoard."""

import math
import operator
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from torch import Tensor

from actiscope.capture.scalars import as_scalar
from actiscope.core.names import nearest
from actiscope.outputs.writers import Writer, checked_writer

_DEEPEST = 16


class MetricsWriter:
    """The mean of each metric over an epoch. Each has `max_len` slots, one for each step.

    `set_step` says which slot is filled next, counting round; a sample replaces the one in its
    slot. Until it is called, each of a tag's samples takes the next slot.
    """

    def __init__(
        self, tb_writer: Writer, max_len: int, scalar_tags: Iterable[str] | None = None
    ) -> None:
        self._writer = checked_writer(tb_writer, "add_scalar")
        self._length = operator.index(max_len)
        if self._length < 1:
            raise ValueError(f"max_len is a number of samples, from 1 up, not {max_len!r}.")
        self._slots: dict[str, dict[int, Tensor | float]] = {}
        self._added: dict[str, int] = {}
        self._step: int | None = None
        for tag in [scalar_tags] if isinstance(scalar_tags, str) else scalar_tags or ():
            self.add_scalar(tag)

    def add_scalar(self, tag: str) -> None:
        """Declare one more metric."""
        if not isinstance(tag, str):
            raise TypeError(f"A tag is a string, not {tag!r}.")
        self._slots.setdefault(tag, {})

    def set_step(self, step: int) -> None:
        if operator.index(step) < 0:
            raise ValueError(f"A step counts from 0, and this is {step}.")
        self._step = operator.index(step)

    def add_sample(self, tag: str, value: Tensor | float) -> None:
        """A tensor stays on its device until it is read, so a GPU is not waited for."""
        slots, number = self._slots_of(tag), as_scalar(tag, value, "add_sample()")
        added = self._added[tag] = self._added.get(tag, -1) + 1
        slot = (added if self._step is None else self._step) % self._length
        slots[slot] = number.clone() if isinstance(number, Tensor) else number

    def get(self, tag: str) -> float:
        """The mean of its samples. It is NaN if any of them is, or if there are none."""
        slots = self._slots_of(tag)
        slots.update(read := {slot: float(value) for slot, value in slots.items()})
        return sum(read.values()) / len(read) if read else math.nan

    def write(self, global_step: int) -> None:
        """Each mean, under its tag, unless the tag has no samples. They stay until `clear`."""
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
        raise TypeError(f"The metrics are a dict and the prefix is a string, not a {given}.")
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
