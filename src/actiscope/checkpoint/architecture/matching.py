"""Whether a state dict has what a rule asks for, and how much of it the rule leaves out."""

import operator
import re
from dataclasses import dataclass, field

from actiscope.checkpoint.architecture.names import Names, Weight, last_word
from actiscope.checkpoint.architecture.rulebook import Rule

# The modules that people put on top of any family.
_HEADS = frozenset(
    (
        *("classifier", "pre_classifier", "head", "heads", "head_dist", "fc", "linear"),
        *("last_linear", "score", "lm_head", "embed_out", "proj_out", "cls", "predictions"),
        *("qa_outputs", "pooler", "projector"),
    )
)
_MOST_IN_HEADS = 12  # layers; more make a model of their own
_COMPARISON = re.compile(r" (==|<|>|in) ")
_OPERATORS = {"==": operator.eq, "<": operator.lt, ">": operator.gt}


@dataclass(slots=True)
class Match:
    names: Names
    rule: Rule
    prefix: str = "."  # blurred, like `.model.`
    blocks: str = ""
    found: list[Weight] = field(default_factory=list)  # one for each name that the rule needs
    heads: list[Weight] = field(default_factory=list)
    strangers: list[Weight] = field(default_factory=list)  # neither the family's nor a head
    is_altered: bool = False  # whether a stranger is within the family's own modules

    def size(self, sources: str, *, in_blocks: bool = False) -> int | None:
        """The largest length of the first `name:axis` that is there. The blocks come first."""
        within = f"{self.prefix}{self.blocks}."
        for prefix in [within] if in_blocks else [within, self.prefix, "."]:
            for source in sources.split():
                pattern, _, axis = source.partition(":")
                if pattern.startswith("^"):
                    root = self.names.at(self.prefix, pattern[1:])
                    shapes = [root.shape] if root else []
                else:
                    shapes = [each.shape for each in self.names.find(pattern, prefix)]
                if axis == "rank":
                    lengths = [len(shape) for shape in shapes if shape]
                else:
                    lengths = [shape[int(axis)] for shape in shapes if len(shape) > int(axis)]
                if lengths:
                    return max(lengths)
        return None


def match(names: Names, rule: Rule) -> Match | None:
    for blocks, anchor in rule.anchors:
        if (prefix := names.prefix_of(anchor)) is not None:
            fit = Match(names, rule, prefix, blocks)
            if _has_names(fit) and all(_holds(fit, each) for each in rule.conditions):
                _sort_the_rest(fit)
                return fit
    return None


def _has_names(fit: Match) -> bool:
    names, rule, prefix = fit.names, fit.rule, fit.prefix
    if rule.text("under") not in ("", last_word(prefix[:-1])):
        return False
    for kind in ("each", "has", "beside"):
        for pattern in rule.patterns(kind):
            spellings = (
                names.at(prefix, f"{fit.blocks}.{each}")
                if kind == "each"
                else next(names.find(each, prefix if kind == "has" else "."), None)
                for each in pattern.split("|")
            )
            if (weight := next(filter(None, spellings), None)) is None:
                return False
            fit.found.append(weight)
    return not any(next(names.find(each, prefix), None) for each in rule.patterns("lacks"))


def _holds(fit: Match, condition: str) -> bool:
    left, comparison, right = _COMPARISON.split(condition)
    if (size := fit.size(left)) is None:
        return False
    if comparison == "in":
        return str(size) in right.split()
    factor, _, right = right.rpartition(" * ")
    other = int(right) if right.isdigit() else fit.size(right)
    return other is not None and bool(_OPERATORS[comparison](size, int(factor or 1) * other))


def _sort_the_rest(fit: Match) -> None:
    known, parts = fit.rule.words, fit.rule.patterns("parts")
    leading = fit.prefix.split(".")[1:-1]
    for kind, weights in fit.names.kinds.items():
        if last_word(kind) == "bias":  # goes with its weight
            continue
        words = kind.split(".")[1:]
        shared = 0
        while shared < min(len(leading), len(words) - 1) and words[shared] == leading[shared]:
            shared += 1
        is_within, first = shared == len(leading), words[shared]
        if first in _HEADS:
            fit.heads += weights
        elif first not in parts and not known.issuperset(words[shared:]):
            fit.strangers += weights
            # A bare table, such as one more token, is no layer that a user has added.
            is_table = len(words) == shared + 1 and not weights[0].key.endswith("weight")
            fit.is_altered |= is_within and (
                first in known or (is_table and len(weights[0].shape) > 1)
            )
    if len(fit.heads) > _MOST_IN_HEADS:
        fit.strangers += fit.heads
        fit.heads = []
