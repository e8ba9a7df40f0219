"""Updates that run no optimizer hook: those inside torch.compile, and those written by hand.

Backward still reaches the parameters, and an update still raises their versions. A few of them
carry a hook until an optimizer is seen, which in most loops is after one step.
"""

from collections.abc import Callable

from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from actiscope.capture import torch_internals as internals
from actiscope.capture.catalogue import Catalogue, Node
from actiscope.capture.hook_barrier import HookBarrier, Payer
from actiscope.capture.steps import Counter, Steps


class SilentUpdates:
    """One root's. It keeps no reference to a parameter: even a weak one makes swapping it fail."""

    def __init__(
        self,
        catalogue: Catalogue,
        root: Node,
        steps: Steps,
        barrier: HookBarrier,
        read: Callable[[Counter], Payer | None],
    ) -> None:
        """`read` takes the weights and gradients that no pass has covered."""
        self._steps, self._barrier, self._read = steps, barrier, read
        self._counter = Counter.inferred(root, catalogue.inside(root))
        trainable = [
            (node, name)
            for node in catalogue.inside(root)
            for name, parameter in _parameters(node).items()
            if _can_be_hooked(parameter)
        ]
        # Three, in case the loss does not reach one.
        self._places = list({trainable[i] for i in (0, len(trainable) // 2, -1) if trainable})
        self._handles: list[RemovableHandle] = [
            each.register_post_accumulate_grad_hook(self._accumulated) for each in self._watched()
        ]
        self._versions: list[int] | None = None  # at the last backward, until an update is counted
        self._is_new_step = False
        self._awaited_backward = -1

    def close(self) -> None:
        for handle in self._handles:
            handle.remove()

    def look(self) -> None:
        if self._versions is not None and self._versions != self._current_versions():
            self._versions, self._is_new_step = None, True
            self._steps.count_update(self._counter)

    def _watched(self) -> list[Tensor]:
        found = (_parameters(node).get(name) for node, name in self._places)
        return [each for each in found if each is not None]

    def _current_versions(self) -> list[int]:
        return [internals.version_of(each) for each in self._watched() if not each.is_inference()]

    @internals.never_compiled
    def _accumulated(self, _parameter: Tensor) -> None:
        self._barrier.run(self._await_end)

    def _await_end(self) -> None:
        if self._awaited_backward != (running := internals.running_backward()):
            self._awaited_backward = running
            internals.after_backward(self._ended)

    @internals.never_compiled
    def _ended(self) -> None:
        self._barrier.run(self._finish)

    def _finish(self) -> Payer | None:
        self.look()
        self._versions = self._current_versions()
        is_new_step, self._is_new_step = self._is_new_step, False
        return self._read(self._counter) if is_new_step or not self._steps.has_trained else None


def _parameters(node: Node) -> dict[str, Tensor | None]:
    return (
        {} if (module := node.module()) is None else dict(internals.parameters_of(module).items())
    )


def _can_be_hooked(parameter: Tensor | None) -> bool:
    return type(parameter) is nn.Parameter and parameter.requires_grad and parameter.is_leaf
