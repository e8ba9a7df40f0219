"""This module lists a run's taps, and says what each one has to show."""

import enum
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from actiscope.core.names import (
    ATTENTION,
    GRAD,
    INPUT,
    INPUT_GRAD,
    OUTPUT,
    USUAL_KINDS,
    PassInfo,
    gradient_of,
    nearest,
)


class Preset(NamedTuple):
    """The display settings that the user's code has given for a tap."""

    gamma: float | None = None  # a VisualizationHook's; it then has colours of its own
    sample_rate: int | None = None


class Activation(enum.Enum):
    """An activation function that can stop passing gradients. Its value is its name in findings."""

    RELU = "ReLU"
    GELU = "GELU"
    SILU = "SiLU"  # and Mish, whose tail is the same
    SIGMOID = "sigmoid"
    TANH = "tanh"


class Tap(NamedTuple):
    """A tap is one output of one call of a module, or one marked tensor.

    It holds the name under which that is shown, and what is known from the module alone.
    """

    name: str
    origin: str  # the module or mark, under whose name its parameters are found
    call: str  # the call, under whose name its input is found
    parameters: tuple[str, ...] = ()
    preset: Preset | None = None
    activation: Activation | None = None  # set if the module is an activation function


class Branch(NamedTuple):
    """A branch is one module's row in the layer tree."""

    name: str
    parent: int  # the parent's position in the tree, or -1
    kind: str  # the module's class
    is_trainable: bool


class TapIndex:
    """Lists a run's taps by name. The capture or a replica fills it, and any thread may read it."""

    def __init__(self, sample_rate: int | None = None) -> None:
        """`sample_rate` applies to the taps that have none of their own."""
        self._sample_rate = sample_rate
        self.ran: dict[str, Tap] = {}  # in the order that they first did
        self.uncalled: dict[str, Tap] = {}  # worth listing, though some pass did not call them
        self.modules: dict[str, Tap] = {}  # every watched module, whether or not it has run
        self.attention_layers: Collection[str] = ()
        # Only the capture of a live model fills in the next three.
        self.hidden: defaultdict[str, dict[str, str]] = defaultdict(dict)  # why, by phase and tap
        self.reached: defaultdict[str, set[str]] = defaultdict(set)  # each entry's taps
        # Modules, within a pass that had them, and whether that was in a reentrant checkpoint.
        self.ran_without_gradients: dict[str, bool] = {}
        self._revision = 0
        self._listing: tuple[object, list[str]] = (None, [])

    @property
    def listing(self) -> list[str]:
        """The names to choose from. It is the same list object until they change."""
        version = (len(self.ran), len(self.uncalled), self._revision)
        if version != self._listing[0]:
            self._listing = (version, list({**self.ran, **self.uncalled} or self.modules))
        return self._listing[1]

    @property
    def names(self) -> list[str]:
        """Every name that may be asked for, whether or not it has run."""
        return list({**self.ran, **self.uncalled, **self.modules})

    def get(self, name: str) -> Tap | None:
        return self.ran.get(name) or self.modules.get(name) or self.uncalled.get(name)

    def why_missing(self, name: str) -> str | None:
        """Return an error message if there is no tap of this name."""
        if self.get(name) is not None:
            return None
        return f"There is no tap named {name!r}. {nearest(name, self.names)}"

    def origin_of(self, name: str) -> str:
        return tap.origin if (tap := self.ran.get(name)) else name

    def home(self, name: str, kind: str) -> str:
        """Return the tap that a kind is stored under: `lstm[1]` has the input of `lstm`."""
        if kind in (OUTPUT, GRAD) or (tap := self.ran.get(name)) is None:
            return name
        return tap.call if kind in (INPUT, INPUT_GRAD, ATTENTION) else tap.origin

    def kinds(self, name: str) -> list[str]:
        attention = [ATTENTION] if self.origin_of(name) in self.attention_layers else []
        return [*USUAL_KINDS, *attention, *self.parameter_kinds(name)]

    def parameter_kinds(self, name: str) -> list[str]:
        """Return the names of a tap's parameters, each followed by that of its gradient."""
        parameters = tap.parameters if (tap := self.get(name)) else ()
        return [kind for each in parameters for kind in (each, gradient_of(each))]

    def preset(self, name: str | None) -> Preset:
        own = ((tap := self.get(name or "")) and tap.preset) or Preset()
        return own._replace(sample_rate=own.sample_rate or self._sample_rate)

    def set_modules(self, modules: Sequence[Tap], attention_layers: Collection[str]) -> None:
        self.modules, self.attention_layers = {tap.name: tap for tap in modules}, attention_layers
        self._revision += 1

    def replace(self, ran: Sequence[Tap], uncalled: Sequence[Tap] = ()) -> None:
        self.ran = {tap.name: tap for tap in ran}
        self.uncalled = {tap.name: tap for tap in uncalled}
        self._revision += 1

    def note_run(self, pass_info: PassInfo, names: Collection[str]) -> None:
        """Note that these taps have been seen in a pass."""
        self.reached[pass_info.entry].update(names)
        if hidden := self.hidden.get(pass_info.phase):
            for name in names:
                hidden.pop(name, None)

    def forget(self, origins: Collection[str]) -> set[str]:
        """Forget the taps of these modules, and return their names."""
        names = {tap.name for tap in list(self.ran.values()) if tap.origin in origins}
        names.update(origins)
        for name in names:
            self.ran.pop(name, None)
            self.uncalled.pop(name, None)
            for reasons in list(self.hidden.values()):
                reasons.pop(name, None)
        for reached in list(self.reached.values()):
            reached -= names
        self._revision += 1
        return names
