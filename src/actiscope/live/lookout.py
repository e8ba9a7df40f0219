"""Checking every tensor of a pass for NaN and Inf."""

import functools
import math
import weakref
from collections.abc import Callable, Collection, Mapping, Sequence
from types import FrameType
from typing import Any, NamedTuple

from torch import Tensor
from torch.optim import Optimizer

from actiscope.capture.catalogue import Catalogue
from actiscope.capture.courier import Courier
from actiscope.capture.finite import Cleared, is_known_finite, looks_finite
from actiscope.capture.parcel import Parcel
from actiscope.capture.signs import (
    count_flaws,
    flaw_of,
    flaw_on_host,
)
from actiscope.capture.sink import Sink, Tap
from actiscope.capture.tensors import FLOATS, MAX_DEPTH, readable
from actiscope.capture.torch_internals import keywords_of, undisturbed
from actiscope.capture.weights import own_parameters
from actiscope.core.findings import Batch
from actiscope.core.moment import Moment
from actiscope.core.names import GRAD, INPUT, INPUT_GRAD, OUTPUT, USUAL_KINDS, is_weight_gradient
from actiscope.core.signs import Flaw
from actiscope.health.casebook import Case
from actiscope.health.origin import Mark, Origin

Then = Callable[[Flaw], None]


class Post(NamedTuple):
    """What all of a scope's lookouts share."""

    catalogue: Catalogue
    courier: Courier
    origin: Origin
    found: Callable[
        [Case, Tensor | None], None
    ]  # with the tensor that shows it, if that is at hand


class Lookout(Sink):
    """On the CPU it knows at once. From a GPU the news comes later, in the same order."""

    weights = False

    def __init__(
        self, post: Post, moment: Moment, sample_axis: int, cleared: Cleared, *, is_guard: bool
    ) -> None:
        self._post, self._moment, self._sample_axis = post, moment, sample_axis
        self.gradients = self._wants_batch = self._is_guard = is_guard
        self._cleared = cleared
        self.wants_only_flaws = is_guard
        self._batch: Batch | None = None
        self._marks: list[Mark] = []
        self._shown: dict[tuple[str, str], Tensor] = {}
        self._has_tripped = False  # what comes after that is only its effect
        self._gradient: weakref.ref[Tensor] | None = None  # the latest
        self._users: list[tuple[Tap, str]] = []  # of that
        self._first_gradient: tuple[list[tuple[Tap, str]], Flaw] | None = None
        self._scale: float | None = None

    def wants(self, tap: Tap, kind: str) -> bool:
        return self._is_guard and kind in USUAL_KINDS

    def entered(self, call: str | None, args: tuple[object, ...], frame: FrameType | None) -> None:
        if self._wants_batch:
            self._wants_batch = False
            keywords = keywords_of(frame) if frame else {}
            self._batch = Batch(*undisturbed(_copied, (args, keywords), MAX_DEPTH + 1))
        if call is not None and frame is not None and len(args) != 1:
            # take() is given only the first.
            for value in (*args[1:], *keywords_of(frame).values()):
                if isinstance(value, Tensor):
                    self.take((Tap(call, call, call),), INPUT, value)

    def take(self, taps: Sequence[Tap], kind: str, value: Tensor | str) -> None:
        if isinstance(value, str):
            return
        if kind in (GRAD, INPUT_GRAD):
            if self._gradient is not None and self._gradient() is value:
                self._users += [(tap, kind) for tap in taps]
                return
            self._gradient = None
            if not (self._has_tripped or undisturbed(self._cleared.check, value)):
                self._gradient, self._users = weakref.ref(value), [(tap, kind) for tap in taps]
                undisturbed(self._check_gradient, self._users, value)
        elif not (self._has_tripped or is_weight_gradient(kind)):
            undisturbed(self._check_value, taps[0], kind, value)

    def end_forward(self, due: Collection[tuple[str, str]]) -> None:
        self._post.courier.then(self._conclude_forward)

    def begin_backward(self, scale: Tensor | None, *, is_penalty: bool) -> None:
        if scale is None:
            return

        def pack(parcel: Parcel) -> None:
            value = parcel.fetch(scale)
            parcel.then(lambda: setattr(self, "_scale", value().item()))

        undisturbed(self._post.courier.send, scale, pack, None)

    def end_backward(self, *, has_optimizer: bool) -> None:
        self._post.courier.then(self._conclude_backward)

    def check_update(self, optimizer: Optimizer) -> None:
        marks: list[Mark] = []
        for group in optimizer.param_groups:
            for parameter in group["params"]:
                if (gradient := parameter.grad) is not None and not is_known_finite(gradient):
                    undisturbed(self._check_parameter, marks, id(parameter), gradient)

        def conclude() -> None:
            self._report(self._post.origin.update(self._moment, marks, self._batch))

        self._post.courier.then(conclude)

    def _check_value(self, tap: Tap, kind: str, value: Tensor) -> None:
        if self._cleared.check(value):
            return

        def note(flaw: Flaw) -> None:
            if self._has_tripped:
                return
            self._marks.append(Mark(tap.name, tap.call, kind, flaw))
            self._has_tripped = kind == OUTPUT and flaw.worst != "-Inf"

        may_be_mask = kind == OUTPUT and tap.name in self._post.origin.masks
        if (flawed := self._check(value, note, may_be_mask=may_be_mask)) is not None:
            if kind == OUTPUT:
                self._shown[tap.name, kind] = flawed.clone()
            if self._has_tripped:
                self._check_weights(tap)

    def _check_weights(self, tap: Tap) -> None:
        node = self._post.catalogue.names.get(tap.origin)
        if node is not None and (module := node.module()) is not None:
            for name, parameter in own_parameters(module).items():
                self._check(parameter, functools.partial(self._mark_weight, tap.call, name))

    def _mark_weight(self, call: str, name: str, flaw: Flaw) -> None:
        self._marks.append(Mark(call, call, name, flaw))

    def _check_gradient(self, users: list[tuple[Tap, str]], value: Tensor) -> None:
        def note(flaw: Flaw) -> None:
            if not self._has_tripped:
                self._has_tripped, self._first_gradient = True, (users, flaw)

        if (flawed := self._check(value, note)) is not None:
            self._shown["", GRAD] = flawed.clone()

    def _check_parameter(self, marks: list[Mark], identity: int, gradient: Tensor) -> None:
        def note(flaw: Flaw) -> None:
            marks.extend(
                Mark(node.name, node.name, name, flaw)
                for node in self._post.catalogue
                if (module := node.module()) is not None
                for name, each in own_parameters(module).items()
                if id(each) == identity
            )

        self._check(gradient, note)

    def _check(self, value: Tensor, then: Then, *, may_be_mask: bool = False) -> Tensor | None:
        """Returns the tensor, if it is known by now to have a flaw."""
        found, courier = readable(value), self._post.courier
        if isinstance(found, str) or (tensor := found.tensor).dtype not in FLOATS:
            return None
        axis = self._sample_axis if tensor.dim() == 3 else 0
        if courier.card_of(tensor) is None:
            if looks_finite(tensor) or (may_be_mask and tensor.max().item() < math.inf):
                return None
            if (flaw := flaw_on_host(tensor, axis)) is None:
                return None
            courier.then(lambda: then(flaw))
            return tensor
        size, dtype = tensor.numel(), tensor.dtype

        def pack(parcel: Parcel) -> None:
            counted = parcel.fetch(count_flaws(tensor, axis))
            parcel.then(lambda: then(f) if (f := flaw_of(counted(), size, dtype)) else None)

        courier.send(tensor, pack, None)
        return None

    def _conclude_forward(self) -> None:
        marks, self._marks = self._marks, []
        self._report(self._post.origin.forward(self._moment, marks, self._batch))

    def _conclude_backward(self) -> None:
        first, self._first_gradient, origin = self._first_gradient, None, self._post.origin
        if first is not None:
            marks = [Mark(tap.name, tap.call, kind, first[1]) for tap, kind in first[0]]
            self._report(origin.backward(self._moment, marks, self._batch, self._scale))
        elif not self._has_tripped:
            origin.backward_was_finite(self._moment)

    def _report(self, case: Case | None) -> None:
        shown, self._shown = self._shown, {}
        if case is not None:
            is_gradient = case.tensor in (GRAD, INPUT_GRAD)
            self._post.found(
                case, shown.get(("", GRAD) if is_gradient else (case.tap, case.tensor))
            )


def _copied(value: Any, depth: int) -> Any:
    if isinstance(value, Tensor):
        return value if isinstance(readable(value), str) else value.detach().clone()
    if depth and type(value) in (tuple, list):
        return type(value)(_copied(each, depth - 1) for each in value)
    if depth and isinstance(value, Mapping):
        return {key: _copied(each, depth - 1) for key, each in value.items()}
    return value
