"""This module matches the names and shapes in a state dict against the rules for model families.

`rules` loads the entries in rules/, whose fields docs/development.md lists. `WeightNames` indexes
a state dict, and `match` tests it against one rule and lists the weights the rule does not explain.

A pattern is the end of a name without its `.weight`, with `#` for any number: `layers.#.mlp.fc1`.
A masked name is a name with each number replaced by `#`.
"""

import functools
import itertools
import math
import operator
import re
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from importlib import resources
from typing import Any, NamedTuple

from actiscope.core.form import Shape

_NUMBER = re.compile(r"[0-9]+")
# Other names for a weight: under weight norm or spectral norm, and in BERT's first files.
_WEIGHTS = (".weight", ".weight_v", ".weight_orig", ".parametrizations.weight.original1")
_OLD_NORMS = {"LayerNorm.gamma": "LayerNorm", "LayerNorm.beta": "LayerNorm.bias"}
# The shape of a packed weight does not give its layer's size.
_PACKED = (".qweight", ".weight_packed")
# PEFT moves a layer that it adapts or retrains into a module of its own.
_WRAPPER = re.compile(r"\.(?:base_layer|original_module|modules_to_save\.default)(?=\.[a-z])")
# Tensors that accompany a weight in any architecture: statistics, caches, scales and adapters.
_COMPANION = re.compile(
    r"\.(?:running_mean|running_var|num_batches_tracked|weight_[a-z_]{1,12}|parametrizations"
    r"|inv_freq|position_ids|masked_bias|scales|qzeros|g_idx|SCB|input_scale|_extra_state"
    r"|total_ops|total_params|lora_[A-Za-z_]{1,20})(?:\.|$)|\.weight\."
)


# An entry adds to these fields of its bases, and replaces any other.
_ADDED = ("each", "has", "beside", "may", "parts", "lacks", "when")
_NOT_INHERITED = ("title", "members", "lookalikes", "like")
_BRACES = re.compile(r"\{([^{}]*)\}")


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


class NamedShape(NamedTuple):
    """A named shape is one weight's key, normalised name and shape."""

    key: str  # as in the file
    name: str  # without `.weight`, and with a leading dot, so that every word follows a dot
    shape: Shape


def masked(name: str) -> str:
    return _NUMBER.sub("#", name)


def last_word(name: str) -> str:
    return name.rpartition(".")[2]


def size_of(weights: list[NamedShape]) -> int:
    return sum(math.prod(each.shape) for each in weights)


class WeightNames:
    """Indexes a state dict's weights, so that they can be looked up by pattern.

    `kinds` holds the weights by masked name, in the order of the file.
    """

    def __init__(self, shapes: Mapping[str, Shape]) -> None:
        self.kinds: dict[str, list[NamedShape]] = {}
        for key, shape in shapes.items():
            module = key.removesuffix(".running_mean")
            if module != key and f"{module}.weight" not in shapes:  # a norm that learns nothing
                weight: NamedShape | None = NamedShape(key, f".{module}", tuple(shape))
            else:
                weight = _as_weight(key, () if f"{key}.absmax" in shapes else tuple(shape))
            if weight:
                self.kinds.setdefault(masked(weight.name), []).append(weight)
        self._by_last_word: dict[str, list[str]] = {}
        for kind in self.kinds:
            self._by_last_word.setdefault(last_word(kind), []).append(kind)
        self._prefixes: dict[str, str | None] = {}

    def prefix_of(self, pattern: str) -> str | None:
        """Returns the shortest masked prefix, with its dots, that precedes `pattern` in a name."""
        ending = f".{masked(pattern)}"
        if ending not in self._prefixes:
            kind = min(self._ending_in(ending), key=len, default=None)
            self._prefixes[ending] = kind and kind[: len(kind) - len(ending) + 1]
        return self._prefixes[ending]

    def at(self, prefix: str, pattern: str) -> NamedShape | None:
        """Returns the first weight whose whole name is `prefix` followed by `pattern`."""
        return next(self._numbered_as(pattern, prefix + masked(pattern)), None)

    def find(self, pattern: str, prefix: str = ".") -> Iterator[NamedShape]:
        """Yields the weights under `prefix` whose names end in `pattern`."""
        for kind in self._ending_in(f".{masked(pattern)}"):
            if kind.startswith(prefix):
                yield from self._numbered_as(pattern, kind)

    def blocks(self, prefix: str, pattern: str) -> set[tuple[str, ...]]:
        """Returns the numbers that the `#`s of `pattern` take, in the names that begin with it."""
        start = f"{prefix}{masked(pattern)}."
        skipped, taken = prefix.count("#"), masked(pattern).count("#")
        return {
            tuple(_NUMBER.findall(each.name)[skipped : skipped + taken])
            for kind, weights in self.kinds.items()
            if f"{kind}.".startswith(start)
            for each in weights
        }

    def _ending_in(self, ending: str) -> Iterator[str]:
        kinds = self._by_last_word.get(last_word(ending), ())
        return (kind for kind in kinds if kind.endswith(ending))

    def _numbered_as(self, pattern: str, kind: str) -> Iterator[NamedShape]:
        """Yields the weights of `kind` that have the numbers that `pattern` spells out.

        `fc1` and `fc2` have the same masked name, so only the number tells them apart.
        """
        wanted = _numbers_in(pattern)
        for weight in self.kinds.get(kind, ()):
            numbers = _NUMBER.findall(weight.name)[::-1] if wanted else []
            if all(numbers[place : place + 1] == [number] for place, number in wanted):
                yield weight


@functools.cache
def _numbers_in(pattern: str) -> list[tuple[int, str]]:
    """Returns each number that `pattern` spells out, with its position counted from the end."""
    found = re.findall(r"[0-9]+|#", pattern)[::-1]
    return [(place, number) for place, number in enumerate(found) if number != "#"]


def _as_weight(key: str, shape: Shape) -> NamedShape | None:
    """Returns a weight with its name normalised, or None for a tensor that no rule considers."""
    name = _WRAPPER.sub("", f".{key}")
    for ending in _WEIGHTS + _PACKED:
        if name.endswith(ending):
            name, shape = name.removesuffix(ending), () if ending in _PACKED else shape
            break
    for old, new in _OLD_NORMS.items():
        if name.endswith(old):
            name = name.removesuffix(old) + new
    return None if _COMPANION.search(name) else NamedShape(key, name or ".weight", shape)


def expanded(text: str) -> list[str]:
    """Splits `text` into patterns, expanding braces: `a.{b,c} d` gives `a.b`, `a.c` and `d`."""
    patterns: list[str] = []
    for word in text.split():
        choices = [part.split(",") for part in _BRACES.split(word)]
        patterns += map("".join, itertools.product(*choices))
    return patterns


class FamilyRule:
    """A family rule describes one way in which a model family names its weights.

    Fields are parsed on demand, since most rules are rejected on their `anchors` alone.
    """

    def __init__(self, name: str, title: str, fields: dict[str, Any]) -> None:
        self.family = name.partition("/")[0]
        self.title = title
        self.fields = fields
        others = self.text("members").split()
        self.members = (self.family, *others) if others else ()

    def text(self, field: str) -> str:
        return str(self.fields.get(field, ""))

    def patterns(self, field: str) -> list[str]:
        return expanded(self.text(field))

    @property
    def conditions(self) -> list[str]:
        return list(self.fields.get("when", ()))

    @functools.cached_property
    def anchors(self) -> list[tuple[str, str]]:
        """Each spelling of `blocks`, with a pattern inside a block that reveals the prefix."""
        first = expanded(self.text("each").split()[0])[0]
        spellings = itertools.product(self.text("blocks").split("|"), first.split("|"))
        return [(blocks, f"{blocks}.{name}") for blocks, name in spellings]

    @functools.cached_property
    def words(self) -> frozenset[str]:
        """All the words that the family's masked names may consist of."""
        fields = ("blocks", "each", "has", "beside", "may", "parts")
        text = " ".join(pattern for field in fields for pattern in self.patterns(field))
        return frozenset(re.split(r"[ .|]", masked(text))) | {"#", "bias"}

    @functools.cached_property
    def demands(self) -> int:
        """How many requirements the rule has. Of two that fit equally, the one with more wins."""
        fields = ("each", "has", "beside", "under")
        return sum(len(self.patterns(field)) for field in fields) + len(self.conditions)


@functools.cache
def entries() -> dict[str, dict[str, Any]]:
    """Returns the entries of all the TOML files in rules/, by name."""
    found: dict[str, dict[str, Any]] = {}
    for file in sorted((resources.files(__package__) / "rules").iterdir(), key=str):
        if file.name.endswith(".toml"):
            found |= tomllib.loads(file.read_text("utf-8"))
    return found


def base_rule(name: str = "_any") -> FamilyRule:
    """Returns an untitled rule with the fields of the entry `name`, on top of the defaults."""
    return FamilyRule(name, "", _inherited("_any") | _inherited(name))


@functools.cache
def rules() -> list[FamilyRule]:
    return [
        FamilyRule(name, entries()[name.partition("/")[0]]["title"], base_rule(name).fields)
        for name in entries()
        if not name.startswith("_")
    ]


@functools.cache
def _inherited(name: str) -> dict[str, Any]:
    """Returns an entry's fields, merged with those of the bases that its `like` names."""
    own = entries()[name]
    fields: dict[str, Any] = {}
    for base in own.get("like", "").split():
        _extend(fields, {k: v for k, v in _inherited(base).items() if k not in _NOT_INHERITED})
    _extend(fields, own)
    return fields


def _extend(fields: dict[str, Any], more: dict[str, Any]) -> None:
    for key, value in more.items():
        if key in _ADDED and key in fields:
            fields[key] = fields[key] + value if key == "when" else f"{fields[key]} {value}"
        else:
            fields[key] = value


@dataclass(slots=True)
class Match:
    """A match records where a rule fits a state dict, and which weights it leaves unexplained."""

    names: WeightNames
    rule: FamilyRule
    prefix: str = "."  # masked, like `.model.`
    blocks: str = ""
    found: list[NamedShape] = field(default_factory=list)  # one for each name that the rule needs
    heads: list[NamedShape] = field(default_factory=list)
    unexplained: list[NamedShape] = field(default_factory=list)  # not in the family or a head
    is_altered: bool = False  # whether one of `unexplained` is within the family's own modules

    def size(self, sources: str, *, in_blocks: bool = False) -> int | None:
        """Returns the largest length for the first `pattern:axis` in `sources` that is present.

        Weights inside the repeated blocks are searched first, and alone if `in_blocks` is true.
        """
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


def match(names: WeightNames, rule: FamilyRule) -> Match | None:
    for blocks, anchor in rule.anchors:
        if (prefix := names.prefix_of(anchor)) is not None:
            fit = Match(names, rule, prefix, blocks)
            if _has_names(fit) and all(_holds(fit, each) for each in rule.conditions):
                _classify_unexplained(fit)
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
    """Whether a rule's `when` condition, such as `attn.c_attn:0 == 3 * ln_1:0`, is true."""
    left, comparison, right = _COMPARISON.split(condition)
    if (size := fit.size(left)) is None:
        return False
    if comparison == "in":
        return str(size) in right.split()
    factor, _, right = right.rpartition(" * ")
    other = int(right) if right.isdigit() else fit.size(right)
    return other is not None and bool(_OPERATORS[comparison](size, int(factor or 1) * other))


def _classify_unexplained(fit: Match) -> None:
    """Sorts the weights that the rule does not explain into `fit.heads` and `fit.unexplained`."""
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
            fit.unexplained += weights
            # A bare parameter, such as an extra token, alters the family; an added layer does not.
            is_table = len(words) == shared + 1 and not weights[0].key.endswith("weight")
            fit.is_altered |= is_within and (
                first in known or (is_table and len(weights[0].shape) > 1)
            )
    if len(fit.heads) > _MOST_IN_HEADS:
        fit.unexplained += fit.heads
        fit.heads = []
