"""The vocabulary of taps: kinds, phases, turns, and help with misspelt names."""

import difflib
import itertools
from collections.abc import Container, Iterable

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
STILL = ""  # of a tensor at hand, which belongs to no pass

# A turn is a pass's place within its step. Later passes than this share the last turn, so that
# accumulating over 64 batches does not keep 64 copies of every layer.
MAX_TURNS = 4


def gradient_of(parameter: str) -> str:
    return parameter + _OF_PARAMETER


def title_of(kind: str) -> str:
    return {GRAD: "gradient", INPUT_GRAD: "input's gradient", WEIGHT: "weights"}.get(kind, kind)


def is_weight_gradient(kind: str) -> bool:
    return kind.endswith(_OF_PARAMETER)


def is_gradient(kind: str) -> bool:
    return kind in (GRAD, INPUT_GRAD) or kind.endswith(_OF_PARAMETER)


def free_name(name: str, taken: Container[str]) -> str:
    """`name`, else "name (2)", and so on."""
    others = (f"{name} ({number})" for number in itertools.count(2))
    return next(each for each in itertools.chain([name], others) if each not in taken)


def nearest(name: str, known: Iterable[str]) -> str:
    """A sentence naming what `name` was probably meant to be."""
    names = list(known)
    if not names:
        return "There are none yet."
    parts = [each for each in names if each.endswith(f".{name}")]
    close = difflib.get_close_matches(name, names, n=5, cutoff=0.3)
    best = list(dict.fromkeys(parts + close))[:5] or names[:5]
    return f"Nearest: {', '.join(map(repr, best))}."
