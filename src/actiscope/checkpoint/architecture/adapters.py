"""LoRA: pairs of thin matrices, named after the layers that they change."""

import collections
import re
from collections.abc import Mapping
from typing import NamedTuple

from actiscope.checkpoint.architecture.dimensions import figures_of
from actiscope.checkpoint.architecture.matching import Match
from actiscope.checkpoint.architecture.names import Names, Shape, blurred
from actiscope.checkpoint.architecture.result import Figures
from actiscope.checkpoint.architecture.rulebook import base_rule

# PEFT's names, kohya's, and those of diffusers' first adapters.
_HALF = re.compile(r"[._]lora[._](A|B|down|up)(?:\.|$)")
_INPUT_SIDES = "q_proj:1 query:1 q_lin:1 to_q:1 qkv:1 qkv_proj:1 query_key_value:1 c_attn:1 q:1"


class Adapter(NamedTuple):
    rank: int  # the commonest, where layers differ
    example: str
    layers: dict[str, Shape]  # the shapes of the layers that it changes
    is_alone: bool  # whether the file lacks those layers


def find_adapter(shapes: Mapping[str, Shape]) -> Adapter | None:
    downs: dict[str, tuple[str, Shape]] = {}
    ups: dict[str, Shape] = {}
    for key, shape in shapes.items():
        if "lora" in key and len(shape) > 1 and (half := _HALF.search(key)):
            if half[1] in ("A", "down"):
                downs[key[: half.start()]] = key, shape
            else:
                ups[key[: half.start()]] = shape
    pairs = {layer: down for layer, down in downs.items() if layer in ups}
    if not pairs:
        return None
    ((rank, _),) = collections.Counter(shape[0] for _, shape in pairs.values()).most_common(1)
    layers = {layer: (ups[layer][0], *shape[1:]) for layer, (_, shape) in pairs.items()}
    bases = (".weight", ".base_layer.weight", ".base_layer.qweight")
    is_alone = not any(layer + base in shapes for layer in layers for base in bases)
    return Adapter(rank, next(iter(pairs.values()))[0], layers, is_alone)


def figures_of_base(adapter: Adapter) -> Figures:
    """Only where it changes one stack of blocks, since stacks differ in their sizes."""
    names = Names(adapter.layers)
    stacks = {
        blurred(name).partition(".#.")[0] for name in adapter.layers if ".#." in blurred(name)
    }
    if len(stacks) != 1:
        return {}
    rule = base_rule()
    rule.fields["width"] = f"{_INPUT_SIDES} {rule.text('width')}"
    fit = Match(names, rule, blocks=f"{stacks.pop()}.#")
    figures = figures_of(fit)
    # An adapter of only the upper blocks does not show how many there are.
    if {numbers[-1] for numbers in names.blocks(".", fit.blocks)} != {
        str(number) for number in range(len(names.blocks(".", fit.blocks)))
    }:
        figures.pop("depth", None)
    return figures
