"""This module defines the names that identify a tensor: its tap, kind, phase and turn.

It also suggests corrections for misspelt names, and has `PassInfo`, which identifies a pass.
"""

import difflib
import itertools
import re
from collections.abc import Container, Iterable, Sequence
from typing import NamedTuple

OUTPUT = "output"
INPUT = "input"
GRAD = "grad"
INPUT_GRAD = "input_grad"
ATTENTION = "attention"
USUAL_KINDS = (OUTPUT, INPUT, GRAD, INPUT_GRAD)
# Any other kind is the name of one of the module's own parameters, or that and ".grad".
ACTIVATION_KINDS = (*USUAL_KINDS, ATTENTION)
WEIGHT = "weight"
_OF_PARAMETER = ".grad"

TRAIN = "train"
EVAL = "eval"
STILL = ""  # the phase of a standalone tensor, which belongs to no pass

# A turn is a pass's place within its step. Later passes than this share the last turn, so that
# accumulating over 64 batches does not keep 64 copies of every layer.
MAX_TURNS = 4

# Later calls of one module in one pass share a tap, since a recurrent cell may be called thousands
# of times.
MAX_CALLS = 64
# The prefix of `PassInfo.entry` for a pass that no hook saw, as under torch.compile. No module's
# name starts with it.
UNSEEN_PASS = "\0update "


def gradient_of(parameter: str) -> str:
    return parameter + _OF_PARAMETER


def call_name(module: str, number: int) -> str:
    """Return the name of a module's nth call in a pass: `name`, `name#2`, up to `name#65+`."""
    if number > MAX_CALLS:
        return f"{module}#{MAX_CALLS + 1}+"
    return module if number == 1 else f"{module}#{number}"


def call_number(tap: str) -> int:
    return int(found[1]) if (found := re.search(r"#(\d+)", tap)) else 1


def without_number(call: str) -> str:
    return re.sub(r"#\d+\+?$", "", call)


def module_in(tap: str) -> str:
    """Return the module's name from a tap's: `lstm` from `lstm#2[1]`."""
    return re.split(r"[#[]", tap, maxsplit=1)[0]


def is_under(tap: str, module: str) -> bool:
    """Whether the tap belongs to that module or to one of its submodules."""
    return tap == module or tap.startswith((f"{module}.", f"{module}#", f"{module}["))


def title_of(kind: str) -> str:
    """Return a kind's label, such as "input", "input gradient" or "bias gradient"."""
    if is_weight_gradient(kind):
        return f"{kind.removesuffix(_OF_PARAMETER)} gradient"
    return {GRAD: "output gradient", INPUT_GRAD: "input gradient"}.get(kind, kind)


def is_weight_gradient(kind: str) -> bool:
    return kind.endswith(_OF_PARAMETER)


def is_gradient(kind: str) -> bool:
    return kind in (GRAD, INPUT_GRAD) or kind.endswith(_OF_PARAMETER)


def kind_among(kind: str, parameters: Sequence[str]) -> str:
    """Return the equivalent of `kind` for a layer that has these parameters.

    A user who is viewing weights then sees weights in every layer, whatever each one calls them.
    """
    if kind in ACTIVATION_KINDS or kind in parameters:
        return kind
    name = WEIGHT if WEIGHT in parameters or not parameters else parameters[0]
    return gradient_of(name) if is_weight_gradient(kind) else name


def first_layer(taps: Iterable[str]) -> str | None:
    # A parametrization runs before its layer does, but what it returns is a weight.
    return min(taps, key=lambda tap: "parametrizations." in tap, default=None)


def free_name(name: str, taken: Container[str]) -> str:
    """Return the first of `name`, "name (2)", "name (3)" and so on that is not taken."""
    others = (f"{name} ({number})" for number in itertools.count(2))
    return next(each for each in itertools.chain([name], others) if each not in taken)


def nearest(name: str, known: Iterable[str]) -> str:
    """Return a sentence that lists the known names closest to a misspelt `name`."""
    names = list(known)
    if not names:
        return "There are none yet."
    parts = [each for each in names if each.endswith(f".{name}")]
    close = difflib.get_close_matches(name, names, n=5, cutoff=0.3)
    best = list(dict.fromkeys(parts + close))[:5] or names[:5]
    return f"Nearest: {', '.join(map(repr, best))}."


def in_phase(time: str, phase: str) -> str:
    """Append the phase to a time such as "step 3", unless the phase is training."""
    return time if phase == TRAIN else f"{time} ({phase})"


class PassInfo(NamedTuple):
    """Identifies one forward pass: which module was called, and when in the run."""

    entry: str  # the outermost module of the call
    pass_index: int
    step: int
    stepped: bool  # whether `step` comes from an optimizer or from set_step
    phase: str
    turn: int

    @property
    def model(self) -> str:
        """The tap of the module that was called, even if no hook saw the pass."""
        return self.entry.removeprefix(UNSEEN_PASS)

    @property
    def time(self) -> int:
        """The step, or the pass index in a run that has no steps yet."""
        return self.step if self.stepped else self.pass_index
