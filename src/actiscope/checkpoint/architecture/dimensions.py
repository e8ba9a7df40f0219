"""The configuration that the shapes give, and the likely input and output."""

import collections
import itertools
import re

from actiscope.checkpoint.architecture.matching import Match
from actiscope.checkpoint.architecture.names import Names, Weight, last_word
from actiscope.checkpoint.architecture.result import Figures

_OF_THE_MODEL = ("width", "vocabulary", "patch_size", "channels", "positions", "heads")
_OF_A_BLOCK = ("mlp_width", "kv_width", "experts")
_CLASSIFIERS = frozenset(("classifier", "head", "heads", "fc", "linear", "last_linear", "score"))
_IMAGE_CHANNELS = (1, 3)


def figures_of(fit: Match) -> Figures:
    rule, names = fit.rule, fit.names
    found: dict[str, int | list[int] | None] = {}
    for key, sources in (
        ("depth", str(rule.fields.get("depth", fit.blocks))),
        ("decoder_depth", rule.text("decoder_depth")),
    ):
        found[key] = sum(
            int(each) if each.isdigit() else len(names.blocks(fit.prefix, each))
            for each in sources.split()
        )
    found |= {key: fit.size(rule.text(key)) for key in _OF_THE_MODEL}
    if fit.blocks.count("#") == 1:  # with stages, no one size holds for all blocks
        found |= {key: fit.size(rule.text(key), in_blocks=True) for key in _OF_A_BLOCK}
    elif found["depth"]:
        found["stages"] = _stages(names.blocks(fit.prefix, fit.blocks))
    if rule.fields.get("classes", True) and (classes := _classes(fit)) != found["vocabulary"]:
        found["classes"] = classes
    return {key: value for key, value in found.items() if value}


def ends_of(fit: Match, figures: Figures) -> tuple[str | None, str | None]:
    taken, given = fit.rule.text("input"), fit.rule.text("output")
    channels, vocabulary = figures.get("channels"), figures.get("vocabulary")
    if taken == "tokens" and vocabulary:
        taken = f"tokens, vocabulary of {vocabulary:,}"
    elif taken and isinstance(channels, int) and " and " not in taken:
        taken = f"{taken}, {_counted(channels, 'channel')}"
    if isinstance(classes := figures.get("classes"), int):
        given = f"{classes:,} classes" if classes > 1 else "1 score"
    elif given.startswith("a vector per") and any(_scores_tokens(each) for each in fit.heads):
        given = "token scores"
    return taken or None, given or None


def ends_of_unknown(names: Names, order: list[str]) -> tuple[str | None, str | None]:
    """A file's order may be alphabetical, so a first or last layer must also look like one."""
    by_key = {each.key: each for weights in names.kinds.values() for each in weights}
    layers = [by_key[key] for key in order if key in by_key and len(by_key[key].shape) > 1]
    if not layers:
        return None, None
    first, last = layers[0], layers[-1]
    is_chain = len(layers) > 1 and all(
        len(a.shape) == len(b.shape) == 2 and a.shape[0] == b.shape[1]
        for a, b in itertools.pairwise(layers)
    )
    if is_chain and f"{first.key.removesuffix('weight')}bias" in by_key:
        return _counted(first.shape[1], "feature"), _counted(last.shape[0], "value")
    taken = given = None
    # A depthwise kernel has one channel too, but it follows a layer with as many as it has.
    if len(first.shape) == 4 and first.shape[1] in _IMAGE_CHANNELS and first.shape[0] > 4:
        is_fed = any(
            each.shape[0] == first.shape[0] and each.shape[2:] == (1, 1) for each in layers
        )
        if first.shape[1] > 1 or not is_fed:
            taken = f"image, {_counted(first.shape[1], 'channel')}"
    is_fed_on = any(each.shape[1] == last.shape[0] for each in layers)
    if len(last.shape) == 2 and last.key.endswith("weight") and len(layers) > 1 and not is_fed_on:
        has_bias = f"{last.key.removesuffix('weight')}bias" in by_key
        is_named = not _CLASSIFIERS.isdisjoint(last.name.split(".")[:3])
        if has_bias and (is_named or (taken and last.shape[0] < last.shape[1])):
            given = _counted(last.shape[0], "value")
    return taken, given


def _stages(blocks: set[tuple[str, ...]]) -> list[int]:
    counts = collections.Counter(numbers[0] for numbers in blocks)
    return [counts[stage] for stage in sorted(counts, key=lambda text: (len(text), text))]


def _classes(fit: Match) -> int | None:
    """Of a head's layers, the last is the one that feeds no other."""
    layers = [
        each
        for each in fit.heads
        if len(each.shape) > 1
        and set(each.shape[2:]) <= {1}
        and not _CLASSIFIERS.isdisjoint(each.name.split("."))
        and not _scores_tokens(each)
        and last_word(each.name) != "dense"  # transformers' name for a hidden layer
    ]
    ends = {
        each.shape[0]
        for each in layers
        if not any(other is not each and other.shape[1] == each.shape[0] for other in layers)
    }
    return ends.pop() if len(ends) == 1 else None


def _scores_tokens(weight: Weight) -> bool:
    return bool(re.search(r"\.(lm_head|predictions)(\.|$)", weight.name))


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
