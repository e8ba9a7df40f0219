"""Checking every tensor of a pass for NaN and Inf."""

import functools
import math
import weakref
from collections.abc import Callable, Collection, Container, Iterable, Mapping, Sequence
from types import FrameType
from typing import Any, NamedTuple

from torch import Tensor

from actiscope.capture.catalogue import Catalogue, Node
from actiscope.capture.courier import Courier
from actiscope.capture.finite import Cleared, is_plain_float, looks_finite
from actiscope.capture.parcel import Parcel
from actiscope.capture.signs import (
    count_flaws,
    flaw_of,
    flaw_on_host,
)
from actiscope.capture.sink import Sink, Tap
from actiscope.capture.tensors import FLOATS, MAX_DEPTH, readable
from actiscope.capture.torch_internals import (
    keywords_of,
    parameters_of,
    running_backward,
    undisturbed,
)
from actiscope.capture.weights import own_parameters
from actiscope.core.findings import Batch
from actiscope.core.moment import Moment
from actiscope.core.names import GRAD, INPUT, INPUT_GRAD, OUTPUT, USUAL_KINDS, is_weight_gradient
from actiscope.core.signs import Flaw
from actiscope.health.casebook import Case
from actiscope.health.origin import Mark, Origin

Then = Callable[[Flaw], None]

_LEAST_SCALE = 1.0  # a GradScaler that has come down to this is not meeting overflow


class Post(NamedTuple):
    """What all of a scope's NonFiniteSinks share."""

    catalogue: Catalogue
    courier: Courier
    origin: Origin
    found: Callable[[Case, Tensor | None], None]  # with the tensor that shows it, if that is here
    was_finite: Callable[[], None]  # a forward pass
    backwards: dict[str, int]  # by entry, the last after which its parameters were checked


class NonFiniteSink(Sink):
    """On the CPU it knows at once. From a GPU the news comes later, in the same order."""

    weights = False

    def __init__(
        self,
        post: Post,
        moment: Moment,
        sample_axis: int,
        cleared: Cleared,
        *,
        trains: bool,
        is_guard: bool,
    ) -> None:
        self._post, self._moment, self._sample_axis = post, moment, sample_axis
        self.gradients = self._wants_batch = self._is_guard = is_guard
        self._cleared, self._trains = cleared, trains
        self._has_entered = self._has_checked_parameters = False
        self._backward = -1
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
        self._has_entered = True
        if self._wants_batch:
            self._wants_batch = False
            keywords = keywords_of(frame) if frame else {}
            self._batch = Batch(*undisturbed(_copied, (args, keywords), MAX_DEPTH + 1))
        if call is not None and frame is not None:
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
        self._backward = running_backward()
        if scale is None:
            return

        def pack(parcel: Parcel) -> None:
            value = parcel.fetch(scale)
            parcel.then(lambda: setattr(self, "_scale", value().item()))

        undisturbed(self._post.courier.send, scale, pack, None)

    def end_backward(self, *, has_optimizer: bool) -> None:
        """The parameters' gradients too, before clipping can spread a NaN to them all."""
        post, entry, marks = self._post, self._moment.entry, None
        self._has_checked_parameters = True
        if post.backwards.get(entry) != self._backward and (
            node := post.catalogue.names.get(entry)
        ):
            post.backwards[entry] = self._backward
            marks = undisturbed(self._check_parameters, post.catalogue.inside(node), None)
        post.courier.then(functools.partial(self._conclude_backward, marks))

    def before_update(self, owned: Container[int]) -> None:
        """For a backward that no hook has heard. Another thread may be writing other gradients."""
        if not self._has_checked_parameters:
            marks = undisturbed(self._check_parameters, self._post.catalogue, owned)
            self._post.courier.then(functools.partial(self._conclude_backward, marks))

    def _check_parameters(self, nodes: Iterable[Node], only: Container[int] | None) -> list[Mark]:
        marks: list[Mark] = []
        for node in nodes:
            module = node.module()
            for name, each in parameters_of(module).items() if module is not None else ():
                if each is None or (only is not None and id(each) not in only):
                    continue
                if not each.is_leaf or (gradient := each.grad) is None:
                    continue
                if not (is_plain_float(gradient) and looks_finite(gradient)):
                    self._check(gradient, functools.partial(_mark, marks, node.name, name))
        return marks

    def _check_value(self, tap: Tap, kind: str, value: Tensor) -> None:
        if self._cleared.check(value) or self._post.origin.is_muted(tap.name):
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
                self._check(parameter, functools.partial(_mark, self._marks, tap.call, name))

    def _check_gradient(self, users: list[tuple[Tap, str]], value: Tensor) -> None:
        def note(flaw: Flaw) -> None:
            if not self._has_tripped:
                self._has_tripped, self._first_gradient = True, (users, flaw)

        if (flawed := self._check(value, note)) is not None:
            self._shown["", GRAD] = flawed.clone()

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
        if not self._has_entered:  # it only stands in for a compiled pass
            return
        case = self._post.origin.forward(self._moment, marks, self._batch, trains=self._trains)
        if case is None:
            self._post.was_finite()
        self._report(case)

    def _conclude_backward(self, of_parameters: list[Mark] | None) -> None:
        first, self._first_gradient, origin = self._first_gradient, None, self._post.origin
        may_be_skipped = self._scale is not None and self._scale > _LEAST_SCALE
        if may_be_skipped and (first or of_parameters):
            return
        if first is not None:
            marks = [Mark(tap.name, tap.call, kind, first[1]) for tap, kind in first[0]]
            self._report(origin.backward(self._moment, marks, self._batch))
        elif of_parameters is not None and not (self._has_tripped and not of_parameters):
            saw = self._has_entered
            self._report(
                origin.parameters(self._moment, of_parameters, self._batch, saw_outputs=saw)
            )

    def _report(self, case: Case | None) -> None:
        shown, self._shown = self._shown, {}
        if case is not None:
            is_gradient = case.tensor in (GRAD, INPUT_GRAD)
            self._post.found(
                case, shown.get(("", GRAD) if is_gradient else (case.tap, case.tensor))
            )


def _mark(marks: list[Mark], tap: str, name: str, flaw: Flaw) -> None:
    marks.append(Mark(tap, tap, name, flaw))


def _copied(value: Any, depth: int) -> Any:
    if isinstance(value, Tensor):
        return value if isinstance(readable(value), str) else value.detach().clone()
    if depth and type(value) in (tuple, list):
        return type(value)(_copied(each, depth - 1) for each in value)
    if depth and isinstance(value, Mapping):
        return {key: _copied(each, depth - 1) for key, each in value.items()}
    return value
