"""What is done when an optimizer updates the model."""

import functools
from collections.abc import Callable, Iterable
from typing import Any, Protocol

from torch import nn
from torch.optim import Optimizer

from actiscope.capture import scalers
from actiscope.capture import torch_internals as internals
from actiscope.capture.catalogue import Catalogue, Node
from actiscope.capture.hook_barrier import HookBarrier, Payer
from actiscope.capture.hook_tables import GlobalHooks
from actiscope.capture.probe import Probe
from actiscope.capture.silent_updates import SilentUpdates
from actiscope.capture.sink import Sink
from actiscope.capture.steps import Counter, Steps, parameter_ids
from actiscope.capture.weights import WeightGradients
from actiscope.core.moment import Moment

_BEFORE, _AFTER = GlobalHooks(internals.BEFORE_UPDATES), GlobalHooks(internals.AFTER_UPDATES)
_MOST_WAITING = 4096  # kinds of pass, of a model that no optimizer ever updates


class Passes(Protocol):
    catalogue: Catalogue
    tick: Callable[[], None] | None

    probes: dict[str, Probe]

    def review(self) -> None: ...

    def updated(self, counter: Counter) -> None: ...

    def read_uncalled(self, moment: Moment, counter: Counter, since: int) -> Payer | None: ...


class Updates:
    """The weights' gradients are read here, when they are whole: accumulated, unscaled, clipped.

    That is before the update or as its closure returns, unless it has yet to unscale them.
    """

    def __init__(
        self, steps: Steps, barrier: HookBarrier, passes: Passes, before_update: Callable[..., None]
    ) -> None:
        self._steps, self._barrier, self._passes = steps, barrier, passes
        self._before_update = before_update
        # The latest survey and the latest focus of each entry.
        self._waiting: dict[tuple[Node | str, bool], WeightGradients] = {}
        self._changing: dict[Counter, list[Sink]] = {}  # those told of an update that is under way
        self._silent: dict[Node, SilentUpdates] = {}  # by root, until its optimizer is seen

    def start(self) -> None:
        catalogue = self._passes.catalogue
        self._silent = {
            root: SilentUpdates(catalogue, root, self._steps, self._barrier, self._read_silent)
            for root in catalogue
            if root.parent is None
        }
        scalers.listen(self)
        _BEFORE.add(self._before)
        _AFTER.add(self._after)

    def close(self) -> None:
        _BEFORE.remove(self._before)
        _AFTER.remove(self._after)
        scalers.stop_listening(self)
        self._waiting, self._changing = {}, {}
        self._drop_silent(list(self._silent))

    def count_silent(self) -> None:
        if self._silent:
            for silent in list(self._silent.values()):
                silent.look()

    def expect(self, entry: Node | str, gradients: WeightGradients) -> None:
        if gradients and len(self._waiting) < _MOST_WAITING:
            self._waiting[entry, gradients.sink.is_survey] = gradients

    @internals.never_compiled
    def _before(self, optimizer: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        replacement: list[object] = []
        counted: list[Counter] = []
        try:
            self._barrier.run(self._begin, optimizer, args, kwargs, replacement, counted)
        except BaseException:  # such as a breakpoint: there will be no update
            for counter in counted:
                counter.updates -= 1
            raise
        return tuple(replacement) or None

    @internals.never_compiled
    def _after(self, optimizer: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if _has_closure(args, kwargs) or internals.unscales_itself(optimizer):
            self._barrier.run(self._end, optimizer)
        if self._changing:
            self._barrier.run(self._measure, optimizer)
        if self._passes.probes:
            self._barrier.run(self._report, optimizer)

    def _measure(self, optimizer: Optimizer) -> Payer | None:
        counter = self._steps.counter_of(optimizer)
        sinks = self._changing.pop(counter, []) if counter else []
        for sink in sinks:
            sink.updated()
        return sinks[0] if sinks else None

    def _prepare(self, optimizer: Optimizer, counter: Counter) -> None:
        """The gradients are whole, and the weights are as they were."""
        surveys = [g for key, g in self._waiting.items() if key[1] and counter not in g.served]
        if surveys and counter not in self._changing:  # a closure may be called many times
            updated = parameter_ids(optimizer)
            self._changing[counter] = [each.sink for each in surveys if each.announce(updated)]
        is_scaled = internals.unscales_itself(optimizer)
        self._before_update(counter.parameters or (), is_scaled=is_scaled)

    def _closure_returned(self, optimizer: Optimizer, counter: Counter) -> Payer | None:
        self._prepare(optimizer, counter)
        return self._read_waiting(optimizer, counter)

    def _report(self, optimizer: Optimizer) -> None:
        if (counter := self._steps.counter_of(optimizer)) is not None:
            self._passes.updated(counter)

    def _begin(
        self,
        optimizer: Optimizer,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        replacement: list[object],
        counted: list[Counter],
    ) -> Payer | None:
        if self._steps.is_new(optimizer):  # perhaps for a new head
            self._passes.review()
        if (counter := self._steps.counter_of(optimizer)) is None:
            return None
        if self._silent:
            self._drop_silent(counter.roots)
        self._changing.pop(counter, None)
        has_closure, payer = _has_closure(args, kwargs), None
        # A closure's passes are yet to come, so those of the update before stand in for them.
        if (counter.updates or not has_closure) and (unseen := self._steps.begin_update(counter)):
            payer = self._passes.read_uncalled(unseen[0], counter, unseen[1])
        if has_closure:
            read = functools.partial(self._barrier.run, self._closure_returned, optimizer, counter)
            if len(args) > 1:
                replacement += (args[0], _Closure(args[1], read), *args[2:]), kwargs
            else:
                replacement += args, kwargs | {"closure": _Closure(kwargs["closure"], read)}
            return payer
        self._prepare(optimizer, counter)
        if internals.unscales_itself(optimizer):
            return payer
        counted.append(counter)
        return self._finish(optimizer, counter) or payer

    def _drop_silent(self, roots: Iterable[Node]) -> None:
        for root in roots:
            if (silent := self._silent.get(root)) is not None:
                silent.close()
                self._silent.pop(root, None)

    def _read_silent(self, counter: Counter) -> Payer | None:
        if (unseen := self._steps.begin_update(counter)) is None:
            return None
        payer = self._passes.read_uncalled(unseen[0], counter, unseen[1])
        for is_survey in (False, True):
            if (gradients := self._waiting.pop((counter.name, is_survey), None)) is not None:
                gradients.read(None)
                gradients.sink.flush()
        if (tick := self._passes.tick) is not None:
            tick()
        return payer

    def _end(self, optimizer: Optimizer) -> Payer | None:
        counter = self._steps.counter_of(optimizer)
        return None if counter is None else self._finish(optimizer, counter)

    def _finish(self, optimizer: Optimizer, counter: Counter) -> Payer | None:
        self._steps.count_update(counter)
        payer = self._read_waiting(optimizer, counter)
        if (tick := self._passes.tick) is not None:
            tick()
        return payer

    def _read_waiting(self, optimizer: Optimizer, counter: Counter) -> Payer | None:
        if not self._waiting:
            return None
        payer, updated, others_own = None, None, self._steps.owned_by_others(counter)
        for key, gradients in list(self._waiting.items()):
            if counter not in gradients.served:
                gradients.served.add(counter)
                updated = updated or parameter_ids(optimizer)
                gradients.read(updated, others_own)
                gradients.sink.flush()
                if payer is None or key[1]:  # a survey is most of the work
                    payer = gradients.sink
                if not gradients:
                    self._waiting.pop(key, None)
        return payer


class _Closure:
    """The user's, followed by a read: afterwards, the update may add momentum into `.grad`."""

    def __init__(self, closure: Callable[..., object], read: Callable[[], None]) -> None:
        self.__closure, self.__read = closure, read

    def __call__(self, *args: object, **kwargs: object) -> object:
        loss = self.__closure(*args, **kwargs)
        self.__read()
        return loss

    def __getattr__(self, name: str) -> object:
        return getattr(object.__getattribute__(self, "_Closure__closure"), name)


@internals.never_compiled
def _has_closure(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """`args` begins with the optimizer."""
    closure = args[1] if len(args) > 1 else kwargs.get("closure")
    return callable(closure) and not isinstance(closure, nn.Module)
