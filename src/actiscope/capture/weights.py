"""A module's parameters, and the gradients that are waiting to be read from them."""

from collections.abc import Container

from torch import Tensor, nn

from actiscope.capture.catalogue import Node
from actiscope.capture.sink import Sink, Tap
from actiscope.capture.torch_internals import children_of, parameters_of
from actiscope.core.names import ACTIVATION_KINDS, gradient_of

_HOLDERS = (nn.ParameterList, nn.ParameterDict)
UNREACHED = "Its .grad was None: backward did not reach it."


def holders_in(module: nn.Module) -> dict[str, nn.Module]:
    """The children that are there only to hold parameters, and are never called."""
    return {
        name: child
        for name, child in children_of(module).items()
        if isinstance(child, _HOLDERS)
        or name == "parametrizations"
        or (name == "out_proj" and isinstance(module, nn.MultiheadAttention))
    }


def own_parameters(module: nn.Module) -> dict[str, Tensor]:
    """By kind, with those of its holders."""
    found = {}
    for name, value in parameters_of(module).items():
        if value is not None:
            found[f"{name} (parameter)" if name in ACTIVATION_KINDS else name] = value
    if children_of(module):
        for name, holder in holders_in(module).items():
            found.update(holder.named_parameters(prefix=name))
    return found


class WeightGradients:
    """One pass's, to be read from `.grad`."""

    def __init__(self, sink: Sink) -> None:
        self.sink = sink
        self.served: set[object] = set()  # the optimizers that have had theirs read
        self._due: list[tuple[Node, Tap, list[str]]] = []

    def __bool__(self) -> bool:
        return bool(self._due)

    def expect(self, node: Node, tap: Tap) -> list[str]:
        """Returns the kinds that are wanted."""
        names = [name for name in tap.parameters if self.sink.wants(tap, gradient_of(name))]
        if names:
            self._due.append((node, tap, names))
        return list(map(gradient_of, names))

    def announce(self, updated: Container[int]) -> bool:
        """Tell the sink which of them are about to change. Returns whether any are."""
        changing = [
            (tap, name, parameter)
            for node, tap, names in self._due
            if (module := node.module()) is not None
            for name, parameter in own_parameters(module).items()
            if name in names and id(parameter) in updated and parameter.requires_grad
        ]
        if changing:
            self.sink.will_update(changing)
        return bool(changing)

    def read(self, updated: Container[int] | None, others_own: Container[int] = ()) -> None:
        """Those of an optimizer's parameters, by id, for good; or all, until an update comes.

        One that is frozen is left to its own optimizer: a GAN may freeze half of itself at a time.
        """
        later = []
        for node, tap, names in self._due:
            module = node.module()
            parameters = {} if module is None else own_parameters(module)
            others = []
            for name in filter(parameters.__contains__, names):
                parameter = parameters[name]
                is_frozen = not parameter.requires_grad and id(parameter) not in others_own
                if updated is None or id(parameter) in updated or is_frozen:
                    self.sink.take((tap,), gradient_of(name), _gradient(parameter))
                else:
                    others.append(name)
            if others or updated is None:
                later.append((node, tap, others or names))
        self._due = later


def _gradient(parameter: Tensor) -> Tensor | str:
    if not parameter.requires_grad:
        return "It is frozen: its requires_grad is False."
    if not parameter.is_leaf:
        return "It is computed from other tensors, which get the gradient."
    gradient = parameter.grad
    return UNREACHED if gradient is None else gradient
