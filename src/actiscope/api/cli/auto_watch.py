"""This module finds the model that a script trains and watches it, for `actiscope run`."""

import functools
import gc
import os
import sys
import weakref
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

if TYPE_CHECKING:
    from actiscope.api.scope import Scope

_MOST_FAILED_SEARCHES = 10  # each search goes through all of Python's objects


class _AutoWatch:
    """Looks for the trained model when an optimizer is created, or else at first backward.

    It does so by patching `Optimizer.__init__` and `torch.autograd.backward`.
    """

    def __init__(self) -> None:
        # A weak reference, so that the scope is freed with its model.
        self._scope: Callable[[], Scope | None] = lambda: None
        self._models: weakref.WeakValueDictionary[str, nn.Module] = weakref.WeakValueDictionary()
        self._failed_searches, self._titles = 0, set[str]()
        self._backward = torch.autograd.backward
        self._patched_backward = _followed_by(self._backward, self._after_backward)

    def install(self) -> None:
        optimizer: Any = torch.optim.Optimizer
        optimizer.__init__ = _followed_by(optimizer.__init__, self._after_optimizer)
        torch.autograd.backward = self._patched_backward

    def _after_optimizer(self, optimizer: torch.optim.Optimizer, *_: object) -> None:
        groups = (group["params"] for group in optimizer.param_groups)
        trained = {id(each) for group in groups for each in group if isinstance(each, nn.Parameter)}
        if trained := trained - _watched_parameters():
            self._search(lambda parameter: id(parameter) in trained)

    def _after_backward(self, *_: object) -> None:
        if not _watched_parameters():
            self._search(lambda parameter: parameter.is_leaf and parameter.grad is not None)
        self._restore_backward()

    def _restore_backward(self) -> None:
        if torch.autograd.backward is self._patched_backward:
            torch.autograd.backward = self._backward

    def _search(self, is_trained: Callable[[Tensor], bool]) -> None:
        if self._failed_searches >= _MOST_FAILED_SEARCHES:
            return
        if not (found := _outermost(is_trained)):
            self._failed_searches += 1
            if self._failed_searches == _MOST_FAILED_SEARCHES:
                _say(
                    "the trained parameters belong to no nn.Module, so the search for a model "
                    "has stopped"
                )
            return
        from actiscope.api.watch import watch

        self._restore_backward()
        # Models that get their optimizers before any has run, as a GAN's do, share a scope.
        if (earlier := self._scope()) is None or earlier.taps:
            self._models.clear()
        else:
            earlier.close()
        inside = {id(each) for model in found for each in model.modules()}
        models = [*(each for each in self._models.values() if id(each) not in inside), *found]
        self._models = weakref.WeakValueDictionary(named := _by_name(models))
        scope = watch(named if len(named) > 1 else models[0], show=False)
        self._scope = weakref.ref(scope)
        if (title := scope._source.data.title) not in self._titles:
            self._titles.add(title)
            _say(f"watching {title}; `actiscope attach {os.getpid()}` shows it")


def install() -> None:
    _AutoWatch().install()


def _followed_by(original: Callable[..., Any], callback: Callable[..., None]) -> Callable[..., Any]:
    """Wrap `original` to call `callback` after it. The callback's errors are only printed."""

    @functools.wraps(original)
    def both(*args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        if not torch.compiler.is_compiling():
            try:
                callback(*args)
            except Exception as error:
                _say(f"training goes on, but it is not watched: {error!r}")
        return result

    return both


def _watched_parameters() -> set[int]:
    """Return the ids of all watched parameters, also by the script's own `watch` call."""
    watcher = sys.modules.get("actiscope.capture.watcher")
    roots = (
        root() for each in getattr(watcher, "watchers", ()) for root in each.module_index.roots
    )
    return {id(each) for root in roots if root is not None for each in root.parameters()}


def _outermost(is_trained: Callable[[Tensor], bool]) -> list[nn.Module]:
    """Return the top-level modules needed to cover the trained parameters, largest first."""
    from actiscope.capture.torch_internals import is_built

    # By type, since isinstance would ask a proxy or a lazy import for its __class__.
    modules = [each for each in gc.get_objects() if issubclass(type(each), nn.Module)]
    modules = [each for each in modules if is_built(each)]
    inner = {id(child) for each in modules for child in each.children()}
    held = [
        (each, {id(parameter) for parameter in each.parameters() if is_trained(parameter)})
        for each in modules
        if id(each) not in inner
    ]
    chosen, covered = [], set[int]()
    for module, own in sorted(held, key=lambda each: -len(each[1])):
        if own - covered:
            chosen.append(module)
            covered |= own
    return chosen


def _by_name(models: Iterable[nn.Module]) -> dict[str, nn.Module]:
    """Name each model after the script's variable for it, or else after its class."""
    from actiscope.capture.torch_internals import frames_above
    from actiscope.core.names import free_name

    frames = [each for each in frames_above() if each.f_globals.get("__name__") == "__main__"]
    variables = {id(value): name for each in frames for name, value in list(each.f_locals.items())}
    named: dict[str, nn.Module] = {}
    for model in models:
        named[free_name(variables.get(id(model)) or type(model).__name__, named)] = model
    return named


def _say(text: str) -> None:
    from actiscope.capture.job import own_rank
    from actiscope.core.text import printable

    if not own_rank():
        print(printable(f"actiscope: {text}"), file=sys.stderr)
