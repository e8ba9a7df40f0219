"""Steps, counted from the updates of the optimizers that own the model's parameters."""

import inspect
import weakref
from collections.abc import Iterable
from dataclasses import dataclass, field

from torch.optim import Optimizer

from actiscope.capture.catalogue import Catalogue, Node
from actiscope.capture.torch_internals import is_nested_update
from actiscope.core.moment import Moment
from actiscope.core.names import MAX_TURNS, TRAIN

_UPDATE = "\0update "  # which no module's name begins with


@dataclass(eq=False, slots=True)
class Counter:
    """One optimizer's."""

    may_nest: bool  # its step() overrides a working one
    size: int = -1  # how many parameters the optimizer had when `owns` was worked out
    owns: set[Node] = field(default_factory=set)
    roots: tuple[Node, ...] = ()  # of those
    name: str = ""
    updates: int = 0
    since: int = 0  # the first pass after its last update began
    parameters: set[int] | None = None  # their ids; None if there is no optimizer to be seen

    @classmethod
    def inferred(cls, root: Node, nodes: Iterable[Node]) -> "Counter":
        return cls(False, 0, set(nodes), (root,), _UPDATE + root.name)


class Steps:
    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue
        self._counters: weakref.WeakKeyDictionary[Optimizer, Counter] = weakref.WeakKeyDictionary()
        self._latest: Counter | None = None
        self._owners: dict[Node, Counter] = {}
        self._turns: dict[Node, tuple[int, int]] = {}
        self._trained: dict[Node, int] = {}  # each entry's latest pass with gradients
        self._passes = 0
        self.given: int | None = None
        self.last = Moment("", 0, 0, False, TRAIN, 0)  # the latest pass, of any thread

    def begin_pass(self, entry: Node, phase: str, trains: bool) -> Moment:
        # A frozen or parameterless module keeps time with the rest of the model.
        counter = self._owners.get(entry, self._latest)
        step = self.given if self.given is not None else counter.updates if counter else 0
        index, turn = self._passes, 0
        self._passes = index + 1
        if trains:
            self._trained[entry] = index
        if phase == TRAIN:
            last = self._turns.get(entry)
            if last is not None and last[0] == step:
                turn = min(last[1] + 1, MAX_TURNS - 1)
            self._turns[entry] = (step, turn)
        stepped = self.given is not None or self._latest is not None
        self.last = moment = Moment(entry.name, index, step, stepped, phase, turn)
        return moment

    @property
    def is_inferred(self) -> bool:
        """Whether the latest update ran no hook, so that each pass must look for the next."""
        return self._latest is not None and self._latest.parameters is None

    def has_optimizer(self, entry: Node) -> bool:
        return (counter := self._owners.get(entry)) is not None and counter.parameters is not None

    @property
    def has_trained(self) -> bool:
        """Whether any pass with gradients has been seen."""
        return bool(self._trained)

    def owned_by_others(self, counter: Counter) -> set[int]:
        others = (each for each in list(self._counters.values()) if each is not counter)
        return set().union(*(each.parameters or () for each in others))

    def optimizers(self) -> list[Optimizer]:
        """Those that have updated the model."""
        return [each for each, counter in list(self._counters.items()) if counter.owns]

    def is_new(self, optimizer: Optimizer) -> bool:
        return optimizer not in self._counters

    def counter_of(self, optimizer: Optimizer) -> Counter | None:
        """None if this update is not of the model, or is the inner part of another."""
        if (counter := self._counters.get(optimizer)) is None:
            classes = [each for each in type(optimizer).__mro__ if issubclass(each, Optimizer)]
            steps = len({inspect.unwrap(each.step) for each in classes})
            counter = self._counters[optimizer] = Counter(may_nest=steps > 2)
        if counter.may_nest and is_nested_update(optimizer):
            return None
        size = 0
        for group in optimizer.param_groups:
            size += len(group["params"])
        if size != counter.size:
            self._find_owned(counter, optimizer)
            counter.size = size
        return counter if counter.owns else None

    def begin_update(self, counter: Counter) -> tuple[Moment, int] | None:
        """If no training pass since its last has covered the model: a stand-in, and since when."""
        since, counter.since = counter.since, self._passes
        for root in counter.roots:
            if self._trained.get(root, -1) < since:
                break
        else:
            return None
        if since == self._passes:  # there must have been one
            counter.since = self._passes = since + 1
        step = counter.updates if self.given is None else self.given
        self.last = Moment(counter.name, self._passes - 1, step, True, TRAIN, 0)
        return self.last, since

    def covered_for(self, counter: Counter, since: int) -> set[Node]:
        """The entries that have trained since that pass, or that may be another thread's."""
        is_inferred = counter.parameters is None
        return {
            entry
            for entry, index in list(self._trained.items())
            if index >= since or is_inferred or entry not in counter.owns
        }

    def count_update(self, counter: Counter) -> None:
        counter.updates += 1
        if counter is not self._latest:
            self._latest = counter
            self._owners.update(dict.fromkeys(counter.owns, counter))

    def modules_changed(self) -> None:
        for counter in list(self._counters.values()):
            counter.size = -1
        nodes = set(self._catalogue)
        for table in (self._owners, self._turns, self._trained):
            for node in table.keys() - nodes:
                table.pop(node, None)

    def _find_owned(self, counter: Counter, optimizer: Optimizer) -> None:
        nodes, owned = list(self._catalogue), parameter_ids(optimizer)
        counter.parameters = owned
        # Hooks on their own are in some model that is not known, so any optimizer is theirs.
        if all(node.preset is not None for node in nodes):
            counter.owns = set(nodes)
        else:
            nodes = [
                node
                for node in nodes
                if (module := node.module()) is not None
                and any(id(each) in owned for each in module.parameters())
            ]
            counter.owns = set(nodes)
            counter.roots = tuple(node for node in nodes if node.parent is None)
            counter.name = _UPDATE + nodes[-1].name if nodes else ""
        if counter is self._latest:
            self._owners.update(dict.fromkeys(counter.owns, counter))


def parameter_ids(optimizer: Optimizer) -> set[int]:
    return {id(each) for group in optimizer.param_groups for each in group["params"]}
