"""This module measures the outputs of one forward pass, as rows of a `StatsTable`.

`OutputRows` fills the rows in the hooks, and `PassLayout` says which tap each row belongs to. The
rules judge them later, on the analysis thread.
"""

import functools
import math
import sys
import weakref
from collections.abc import Callable, Mapping, Sequence
from types import FrameType
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from actiscope.capture import kernels
from actiscope.capture import torch_internals as internals
from actiscope.capture.analysis import Measurement
from actiscope.capture.context import CaptureContext, PassState
from actiscope.capture.copies import keep_evidence
from actiscope.capture.details import (
    ChannelAxes,
    FunctionalActivations,
    locate_failure,
    sample_of,
    take_details,
)
from actiscope.capture.modules import ModuleNode, own_parameters
from actiscope.capture.padding import Padding
from actiscope.capture.table import RowFormat
from actiscope.capture.tensors import FLOATS, dtype_name, readable, tensors_in
from actiscope.capture.torch_internals import changes_to, function_modes, without_function_modes
from actiscope.core import rows
from actiscope.core.findings import NONFINITE
from actiscope.core.names import MAX_CALLS, OUTPUT
from actiscope.core.rows import Floats, merge_rows
from actiscope.diagnose.measurements import Details, FailureContext, ForwardStats, ModalLayer
from actiscope.run.taps import Tap

_BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm)
_DROPOUTS = (nn.Dropout, nn.Dropout1d, nn.Dropout2d, nn.Dropout3d, nn.AlphaDropout)
_INTEGERS, _MOST_TOKENS = (torch.int64, torch.int32, torch.uint8), 1 << 22
_POOLED = f"#{MAX_CALLS + 1}+"


class PassLayout:
    """Lists the outputs of a pass, with their shapes and rows. Most passes reuse the last one."""

    def __init__(
        self, outputs: list[Any], inputs: list[int], formats: Mapping[int, RowFormat]
    ) -> None:
        """`outputs` has a tap, a row's number, a shape and a dtype for each output, end to end."""
        self.outputs, self.inputs, self.formats = outputs, inputs, formats

    @functools.cached_property
    def columns(self) -> tuple[list[Tap], list[int], list[tuple[int, ...]], list[str]]:
        taps, numbers, shapes, dtypes = (self.outputs[start::4] for start in range(4))
        return taps, numbers, shapes, list(map(dtype_name, dtypes))

    @functools.cached_property
    def selections(self) -> tuple[Any, Any]:
        """The indices that select the outputs' rows from the table, and the inputs' rows."""
        return _selection(self.columns[1]), _selection(self.inputs)

    def device_and_note(self, row: int) -> tuple[str, str | None]:
        return self.formats[row][1:] if row in self.formats else ("cpu", None)


class OutputRows:
    """Measures the outputs of one pass, in the order that they are returned."""

    padding: Padding | None = None
    samples: "_SampledDetails | None" = None
    has_pooled_calls = _has_failed = False
    token_row: int | None = None
    # The tensor that was measured last: a weak reference, its version, address and row.
    _last: tuple[weakref.ref[Tensor], int, int, int] | None = None
    _contexts: dict[int, Callable[[Floats], FailureContext]] | None = None

    def __init__(self, context: CaptureContext, state: PassState, measurement: Measurement) -> None:
        self._context, self._state, self._measurement = context, state, measurement
        self._table, self._nodes = measurement.table, context.module_index.names
        self._outputs: list[Any] = []  # in the format of `PassLayout.outputs`
        self._inputs: list[int] = []
        self.counts: dict[str, int] = {}  # of each module's calls
        if state.is_sampled:
            self.samples = _SampledDetails()
            state.output_nodes = self.samples.functions.outputs

    def add_inputs(self, arguments: Sequence[object]) -> None:
        """Measure the model's own inputs. Integers, such as token ids, have a row apart."""
        is_one = len(arguments) == 1 and isinstance(arguments[0], Tensor)
        found: Sequence[Any] = arguments if is_one else [each for _, each in tensors_in(arguments)]
        with without_function_modes():
            for value in found:
                if value.dtype in FLOATS and type(row := self._table.add(value)) is int:
                    self._inputs.append(row)
                    if value.requires_grad:
                        self._state.input_needs_gradient = True
            has_tokens = bool(found) and found[0].dtype in _INTEGERS
        if has_tokens and self._state.trains:
            internals.without_modes(self._add_tokens, found[0])
        if self.samples is not None and found:
            internals.without_modes(self._sample_input, self.samples, found[0])

    def add_fast(self, tap: Tap, args: Sequence[object], output: Tensor) -> bool:
        """Measure an output by the fast path, if it is from a module's first call.

        It returns False, having done nothing, for any other output. This runs for every layer at
        every step, between operations that have emptied the caches, so each line here counts.
        """
        table, counts = self._table, self.counts
        if function_modes() or tap.origin in counts:
            return False
        if not output.is_cpu or kernels.cpu_reduce is None:
            counts[tap.origin] = 1
            self._add(tap, self._nodes.get(tap.origin), args, output, sys._getframe(3))
            return True
        if type(row := table.add(output)) is not int:
            return False
        counts[tap.origin] = 1
        if table.last_nonfinite & rows.FAILED:
            node, frame = self._nodes.get(tap.origin), sys._getframe(3)
            internals.without_modes(self._prepare_for_failure, tap, node, args, output, frame, row)
        shape = table.formats[row].shape if row in table.formats else output.shape
        self._outputs += tap, row, shape, output.dtype
        return True

    def add(
        self,
        tap: Tap,
        node: ModuleNode | None,
        args: Sequence[object],
        output: Tensor,
        frame: FrameType | None,
    ) -> None:
        """Measure any output."""
        with without_function_modes():
            self._add(tap, node, args, output, frame)

    def layout(self, before: PassLayout | None) -> PassLayout:
        """Return the pass's layout, which is `before` if nothing has changed."""
        outputs, self._outputs, self._last = self._outputs, [], None
        if before is not None and before.outputs == outputs and before.inputs == self._inputs:
            formats = self._table.formats
            if not (formats or before.formats) or before.formats == formats:
                return before
        return PassLayout(outputs, self._inputs, self._table.formats)

    @property
    def has_more(self) -> bool:
        """Whether `complete` has anything to add."""
        more = self.samples or self.padding or self._contexts or self.has_pooled_calls
        return bool(more) or self.token_row is not None

    def complete(self, stats: ForwardStats, numbers: list[int], table: Floats) -> list[int]:
        """Add to `stats` what was taken besides the rows. This runs on the analysis thread.

        `numbers` has the row of each output. Returns those that are left once the calls after a
        module's `MAX_CALLS`th have been merged.
        """
        stats.is_padded = self.padding is not None and self.padding.values is not None
        if self.token_row is not None:
            stats.token_row = table[self.token_row]
        if self._contexts and stats.rows[:, rows.NAN :].any():
            stats.contexts = {position: each(table) for position, each in self._contexts.items()}
        if (samples := self.samples) is not None:
            stats.details = {position: each() for position, each in samples.details.items()}
            stats.input_values = samples.input_values() if samples.input_values else None
            stats.followed_by = samples.functions.followed_by
            stats.tokens_first = samples.tokens_first
            stats.modal_layers = [
                layer._replace(
                    has_bad_statistics=isinstance(row, int) and any(table[row, rows.NAN :])
                )
                for layer, row in samples.modal_layers
            ]
        return _pool_late_calls(stats, numbers) if self.has_pooled_calls else numbers

    def sample(self, tap: Tap, node: ModuleNode | None, output: Tensor) -> None:
        """Take the details of the output that has just been added."""
        if (samples := self.samples) is None or not self._outputs or self._outputs[-4] is not tap:
            return
        if not tap.name.endswith(_POOLED):
            internals.without_modes(self._sample, samples, tap, node, output)

    def _add(
        self,
        tap: Tap,
        node: ModuleNode | None,
        args: Sequence[object],
        output: Tensor,
        frame: FrameType | None,
    ) -> None:
        table = self._table
        if node is not None and node.passes_on and (last := self._last) and self._is_last(output):
            row, address = last[3], last[2]  # a block's output is often its last layer's
        else:
            if isinstance(added := table.add(output), str):
                self._context.coverage.unreadable.add(tap.origin)
                return
            row, address = added, table.last_address
            is_pending = table.is_on_device and not table.is_on_host(row)
            if is_pending and not self._context.options.guard:
                self._note_inputs(node, args, output)
            elif is_pending or table.last_nonfinite & rows.FAILED:
                internals.without_modes(
                    self._prepare_for_failure, tap, node, args, output, frame, row
                )
            if node is not self._state.key and not output.is_inference():
                self._last = weakref.ref(output), internals.version_of(output), address, row
        shape = output.shape if address or row not in table.formats else table.formats[row].shape
        self._outputs += tap, row, shape, output.dtype

    def _is_last(self, tensor: Tensor, changes: int = 0) -> bool:
        """Whether `tensor` is the one measured last, with `changes` in-place changes since."""
        if (
            self._last is None
            or (last := self._last[0]()) is None
            or type(tensor) is not type(last)
        ):
            return False
        _, version, address, _ = self._last
        if last is not tensor and not (
            address
            and internals.base_of(tensor) is internals.base_of(last)
            and (tensor.numel(), tensor.dtype) == (last.numel(), last.dtype)
            and tensor.is_contiguous()
        ):
            return False
        is_moved = address and tensor.data_ptr() != address
        return not is_moved and changes_to(tensor) == version + changes

    def _prepare_for_failure(
        self,
        tap: Tap,
        node: ModuleNode | None,
        args: Sequence[object],
        output: Tensor,
        frame: FrameType | None,
        row: int,
    ) -> None:
        """Take what will show whether a NaN began in this layer, while its inputs still exist.

        On the CPU this is done only for a pass's first NaN. On a GPU it is not known yet whether
        there is one, so it is done for every layer, and only under guard.
        """
        context, table = self._context, self._table
        if self._has_failed or context.data.finding_log.is_muted(NONFINITE, tap.name):
            return
        is_known = self._has_failed = table.is_on_host(row)
        given = [*args, *internals.keywords_of(frame).values()] if frame else args
        inputs = self._input_rows(given, output, may_read=True) if node is not None else []
        module = node.module() if node is not None and is_known else None
        weights = (
            {name: table.add(each) for name, each in own_parameters(module).items()}
            if module
            else {}
        )
        locate, found = None, readable(output)
        if not isinstance(found, str) and found.tensor.dtype in FLOATS:
            locate = locate_failure(found.tensor, context.masks.sample_axis, table)
            if is_known:
                keep_evidence(
                    context, self._state, self._measurement, [(tap.name, OUTPUT)], output, locate()
                )
        self._add_context(inputs, weights, locate, node is not None)

    def _note_inputs(self, node: ModuleNode | None, args: Sequence[object], output: Tensor) -> None:
        """Note which rows are the inputs of a layer on a GPU, in case its output has NaN."""
        inputs = self._input_rows(args, output, may_read=False) if node is not None else []
        self._add_context(inputs, {}, None, node is not None)

    def _input_rows(
        self, given: Sequence[object], output: Tensor, *, may_read: bool
    ) -> list[int | str]:
        """Return the row of each float input, or "" for an input that has not been measured."""
        is_one = len(given) == 1 and type(given[0]) is Tensor
        found: Sequence[Any] = given if is_one else [each for _, each in tensors_in(given)]
        inputs: list[int | str] = []
        for each in found:
            if each.dtype not in FLOATS:
                continue
            # What an in-place layer has overwritten is known only if it was measured before.
            if self._last is not None and self._is_last(each, changes=each is output):
                inputs.append(self._last[3])
            else:
                inputs.append(self._table.add(each) if may_read and each is not output else "")
        return inputs

    def _add_context(
        self,
        inputs: Sequence[int | str],
        weights: dict[str, int | str],
        locate: Callable[[], Any] | None,
        is_whole: bool,
    ) -> None:
        """Keep the arguments of `_failure_context` for the output that is being added."""
        self._contexts = self._contexts or {}
        self._contexts[len(self._outputs) // 4] = functools.partial(
            _failure_context, inputs, weights, locate, is_whole
        )

    def _add_tokens(self, ids: Tensor) -> None:
        """Measure token ids, so that a loss spike can be put down to an unusual batch."""
        if not isinstance(found := readable(ids), str) and found.tensor.numel() <= _MOST_TOKENS:
            row = self._table.add(found.tensor.float())
            self.token_row = row if isinstance(row, int) else None

    def _sample_input(self, samples: "_SampledDetails", value: Tensor) -> None:
        if not isinstance(found := readable(value), str):
            tensor = found.tensor
            if tensor.dtype in FLOATS or not (tensor.is_floating_point() or tensor.is_complex()):
                sample = sample_of(tensor, self._context.masks.sample_axis)
                samples.input_values = self._table.fetch(sample)

    def _sample(
        self, samples: "_SampledDetails", tap: Tap, node: ModuleNode | None, output: Tensor
    ) -> None:
        position, masks = len(self._outputs) // 4 - 1, self._context.masks
        if isinstance(found := readable(output), str) or found.tensor.dtype not in FLOATS:
            return
        if node is not None and node.children:
            samples.functions.search_before(output)
        samples.functions.add_output(tap.name, output)
        module = node.module() if node else None
        if isinstance(module, _BATCH_NORMS) and module.running_var is not None:
            layer = ModalLayer(tap.name, True, module.training, module.momentum)
            samples.modal_layers.append((layer, self._table.add(module.running_var)))
        elif module is not None and (dropped := _dropout_of(module)) and tap.name == tap.origin:
            samples.modal_layers.append(
                (ModalLayer(tap.name, False, module.training, dropped=dropped), "")
            )
        if isinstance(module, nn.RNNBase | nn.MultiheadAttention) and not module.batch_first:
            samples.tokens_first.add(tap.name)
        tensor, real = found.tensor, None
        axis = samples.axes.of(node, tap, tuple(tensor.shape))
        is_repeat = position and self._outputs[-7:-5] == self._outputs[-3:-1]
        if is_repeat and position - 1 in samples.details:
            samples.details[position] = samples.details[position - 1]
            return
        if axis is not None and self.padding is not None and masks.covers(tap.name):
            real = self.padding.spread_over(tensor, axis, masks.sample_axis)
        samples.details[position] = take_details(tensor, axis, real, masks.sample_axis, self._table)


class _SampledDetails:
    """Holds what a sampled pass collects besides its rows of statistics."""

    def __init__(self) -> None:
        self.details: dict[int, Callable[[], Details]] = {}
        self.input_values: Callable[[], NDArray[Any]] | None = None
        self.axes, self.functions = ChannelAxes(), FunctionalActivations()
        self.tokens_first: set[str] = set()
        self.modal_layers: list[tuple[ModalLayer, int | str]] = []  # with a running variance's row


def _dropout_of(module: nn.Module) -> float:
    """Return the share of values that a module drops in train mode."""
    if isinstance(module, nn.RNNBase | nn.MultiheadAttention):
        return module.dropout if getattr(module, "num_layers", 2) > 1 else 0
    return module.p if isinstance(module, _DROPOUTS) else 0


def _selection(numbers: list[int]) -> slice | NDArray[np.intp]:
    """Return an index for these rows: a slice if they are consecutive, which copies nothing."""
    first = numbers[0] if numbers else 0
    is_run = numbers == list(range(first, first + len(numbers)))
    return slice(first, first + len(numbers)) if is_run else np.array(numbers, np.intp)


def _failure_context(
    inputs: Sequence[int | str],
    weights: dict[str, int | str],
    locate: Callable[[], Any] | None,
    is_whole: bool,
    table: Floats,
) -> FailureContext:
    """Work out from the table whether a failing layer's inputs and weights were finite.

    `inputs` and `weights` have a row's number for each tensor, or a string if it was not measured.
    """
    known = [each for each in inputs if isinstance(each, int)]
    is_finite: bool | None = not table[known, rows.NAN : rows.NEGATIVE_INF].any()
    if is_finite and not (is_whole and len(known) == len(inputs)):
        is_finite = None
    bad = (
        name
        for name, row in weights.items()
        if isinstance(row, int) and any(table[row, rows.NAN :])
    )
    is_masked = bool(table[known, rows.NEGATIVE_INF].any())
    return FailureContext(is_finite, next(bad, None), locate() if locate else None, is_masked)


def _pool_late_calls(stats: ForwardStats, numbers: list[int]) -> list[int]:
    """Merge the rows of calls that share a tap, and return the row numbers that are left.

    A merged row takes the place of its first call that failed, so the order still tells the cause.
    """
    calls: dict[str, list[int]] = {}
    for position, tap in enumerate(stats.taps):
        calls.setdefault(tap.name, []).append(position)
    has_failed = stats.rows[:, rows.NAN] + stats.rows[:, rows.POSITIVE_INF] > 0
    runs = sorted((own[int(has_failed[own].argmax())], own) for own in calls.values())
    kept, lengths = [first for first, _ in runs], [len(own) for _, own in runs]
    starts = np.cumsum([0, *lengths[:-1]])
    stats.rows = merge_rows(stats.rows[[each for _, own in runs for each in own]], starts)
    stats.shapes = [
        stats.shapes[first] if len(own) == 1 else (sum(math.prod(stats.shapes[e]) for e in own),)
        for first, own in runs
    ]
    stats.taps, stats.dtypes = [stats.taps[e] for e in kept], [stats.dtypes[e] for e in kept]
    moved = {old: new for new, old in enumerate(kept)}
    stats.details = {moved[old]: each for old, each in stats.details.items() if old in moved}
    stats.contexts = {moved[old]: each for old, each in stats.contexts.items() if old in moved}
    return [numbers[each] for each in kept]
