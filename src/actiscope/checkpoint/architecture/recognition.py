"""This module works out a model's architecture: its family, sizes, and likely input and output.

`recognise` picks the best of the family rules that fit the weights, reads the sizes from their
shapes, and detects LoRA adapters. A config.json overrules the choice. Since it may hold any JSON,
a value of the wrong type counts as absent.
"""

import collections
import itertools
import re
import string
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from actiscope.checkpoint.architecture.matching import (
    Match,
    NamedShape,
    WeightNames,
    base_rule,
    last_word,
    masked,
    match,
    rules,
    size_of,
)
from actiscope.core.form import Shape

UNKNOWN = "unknown"
Figures = dict[str, int | list[int]]


_MODEL_SIZES = ("width", "vocabulary", "patch_size", "channels", "positions", "heads")
_BLOCK_SIZES = ("mlp_width", "kv_width", "experts")
_CLASSIFIERS = frozenset(("classifier", "head", "heads", "fc", "linear", "last_linear", "score"))
_IMAGE_CHANNELS = (1, 3)

# Either matrix of a LoRA pair, as PEFT, kohya and diffusers' first adapters name it.
_LORA_MATRIX = re.compile(r"[._]lora[._](A|B|down|up)(?:\.|$)")
_INPUT_SIDES = "q_proj:1 query:1 q_lin:1 to_q:1 qkv:1 qkv_proj:1 query_key_value:1 c_attn:1 q:1"

_NAME = re.compile(r"[A-Za-z][\w./-]{0,99}", re.ASCII)
_CLASS_ENDING = re.compile(r"(Transformer[123]D|Transformer)?(Model)?$")
_LARGEST = 1 << 40
_MOST_STAGES = 64
_SPELLINGS = {
    "depth": "encoder_layers num_encoder_layers num_hidden_layers n_layer n_layers num_layers",
    "decoder_depth": "decoder_layers num_decoder_layers",
    "width": "hidden_size d_model n_embd dim emb_dim num_features",
    "vocabulary": "vocab_size",
    "mlp_width": "intermediate_size d_ff encoder_ffn_dim ffn_dim n_inner",
    "experts": "num_local_experts num_experts n_routed_experts",
    "patch_size": "patch_size",
    "channels": "num_channels in_channels num_mel_bins",
    "positions": "max_position_embeddings n_positions max_target_positions",
    "heads": "num_attention_heads encoder_attention_heads n_head n_heads num_heads",
}

_MOST_KINDS = 2000  # distinct masked names; each costs time, and the largest family has a tenth
# With more unexplained layers than this, the family is only one part of some other model.
_MOST_UNEXPLAINED = 6
_MOST_UNEXPLAINED_SHARE = 0.1
_LOWER_CONFIDENCE = {"high": "medium", "medium": "low", "low": "low"}
# These sizes mean the same in shapes and in configs, so a difference is worth reporting.
_COMPARED = ("depth", "decoder_depth", "width", "vocabulary", "experts", "classes", "stages")
_LONGEST_KEY = 120


@dataclass(frozen=True, slots=True)
class Architecture:
    """An architecture gives a model's recognised family and sizes, with the evidence for them."""

    family: str = UNKNOWN
    members: tuple[str, ...] = ()  # the families that the weights cannot tell apart, if several
    title: str = "Unknown"
    confidence: str = "none"  # or "low", "medium", "high"
    evidence: tuple[str, ...] = ()
    config: Figures = field(default_factory=dict)
    input: str | None = None
    output: str | None = None
    residual: bool = False  # whether the repeated blocks have skip connections


def figures_of_match(fit: Match) -> Figures:
    """Returns the sizes, such as depth and width, that the matched weights' shapes give."""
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
    found |= {key: fit.size(rule.text(key)) for key in _MODEL_SIZES}
    if fit.blocks.count("#") == 1:  # with stages, no one size holds for all blocks
        found |= {key: fit.size(rule.text(key), in_blocks=True) for key in _BLOCK_SIZES}
    elif found["depth"]:
        found["stages"] = _stages(names.blocks(fit.prefix, fit.blocks))
    if rule.fields.get("classes", True) and (classes := _classes(fit)) != found["vocabulary"]:
        found["classes"] = classes
    return {key: value for key, value in found.items() if value}


def ends_of(fit: Match, figures: Figures) -> tuple[str | None, str | None]:
    """Returns descriptions of a matched model's likely input and output."""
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


def ends_of_unknown(names: WeightNames, order: list[str]) -> tuple[str | None, str | None]:
    """Guesses the input and output of a model of no known family from its first and last layers.

    A file's order may be alphabetical, so those layers must also look like a first and a last.
    """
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
    # A depthwise kernel also has one input channel, but a 1×1 convolution of its width feeds it.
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
    """Returns the number of blocks in each stage."""
    counts = collections.Counter(numbers[0] for numbers in blocks)
    return [counts[stage] for stage in sorted(counts, key=lambda text: (len(text), text))]


def _classes(fit: Match) -> int | None:
    """Returns the number of classes: the output size of the head layer that feeds no other."""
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


def _scores_tokens(weight: NamedShape) -> bool:
    return bool(re.search(r"\.(lm_head|predictions)(\.|$)", weight.name))


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


class Adapter(NamedTuple):
    """An adapter describes the LoRA weights in a state dict: a low-rank pair per adapted layer."""

    rank: int  # the most common rank, if layers differ
    example: str
    layers: dict[str, Shape]  # the shapes of the layers that it changes
    is_alone: bool  # whether the file lacks those layers


def find_adapter(shapes: Mapping[str, Shape]) -> Adapter | None:
    downs: dict[str, tuple[str, Shape]] = {}
    ups: dict[str, Shape] = {}
    for key, shape in shapes.items():
        if "lora" in key and len(shape) > 1 and (half := _LORA_MATRIX.search(key)):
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
    """Returns the base model's sizes, as far as the adapter's shapes show them.

    It gives none unless the adapter changes exactly one stack of blocks, as stacks differ in size.
    """
    names = WeightNames(adapter.layers)
    stacks = {name.partition(".#.")[0] for name in map(masked, adapter.layers) if ".#." in name}
    if len(stacks) != 1:
        return {}
    rule = base_rule()
    rule.fields["width"] = f"{_INPUT_SIDES} {rule.text('width')}"
    fit = Match(names, rule, blocks=f"{stacks.pop()}.#")
    figures = figures_of_match(fit)
    # An adapter of only the upper blocks does not show how many there are.
    blocks = names.blocks(".", fit.blocks)
    if {numbers[-1] for numbers in blocks} != set(map(str, range(len(blocks)))):
        figures.pop("depth", None)
    return figures


class DeclaredConfig(NamedTuple):
    """Holds the model family that a config.json declares, and the field that declares it."""

    family: str
    source: str  # such as `model_type is "gpt2"`


def declared_family(config: Mapping[str, Any], likely: tuple[str, ...]) -> DeclaredConfig | None:
    """Returns the family that `config` declares, if any.

    `likely` lists the families that the shapes suggest. It helps with timm's names, such as
    tf_mixnet_s, which only contain the family's name.
    """
    for key in ("model_type", "_class_name", "architecture"):
        name = config.get(key)
        if not isinstance(name, str) or not _NAME.fullmatch(name) or name == "timm_wrapper":
            continue
        family = name.lower()
        if key == "_class_name":
            stem = _CLASS_ENDING.sub("", name) or name
            family = _known().get(squashed(stem), stem.lower())
        elif key == "architecture":
            fitting = [each for each in likely if squashed(each) in squashed(name)]
            fitting += [each for stem, each in _known().items() if _begins_with(family, stem)]
            if not fitting and likely != (UNKNOWN,):  # it names a variant, such as cs3darknet_l
                return None
            family = max(fitting, key=len, default=family.partition("_")[0].rstrip(string.digits))
        return DeclaredConfig(family, f'{key} is "{name}"')
    return None


def declared_figures(config: Mapping[str, Any]) -> Figures:
    """Returns the sizes, such as depth and width, that `config` states."""
    if isinstance(text := config.get("text_config"), Mapping):
        config = text
    figures: Figures = {}
    for figure, keys in _SPELLINGS.items():
        if value := next(filter(None, (_count(config.get(key)) for key in keys.split())), 0):
            figures[figure] = value
    if widths := _counts(config.get("hidden_sizes")):
        figures["width"] = widths[-1]
    if stages := _counts(config.get("depths")):
        figures |= {"stages": stages, "depth": sum(stages)}
        if config.get("model_type") == "resnet":
            layers = 2 if config.get("layer_type") == "basic" else 3
            figures["depth"] = layers * sum(stages) + 2
    if "_class_name" in config:
        _add_diffusers(config, figures)
    elif not config.get("kv_lora_rank") and (shared := _count(config.get("num_key_value_heads"))):
        heads, width = _count(figures.get("heads")), _count(figures.get("width"))
        if each := _count(config.get("head_dim")) or (heads and width // heads):
            figures["kv_width"] = shared * each
    if classes := _declared_classes(config):
        figures["classes"] = classes
    return figures


def declared_rank(config: Mapping[str, Any]) -> int:
    return _count(config.get("r")) if config.get("peft_type") == "LORA" else 0


def squashed(name: str) -> str:
    return re.sub(r"[^a-z0-9]", "", name.lower())


def _known() -> dict[str, str]:
    """Returns every family name in the rules, keyed by its `squashed` form."""
    return {
        squashed(each): each
        for rule in rules()
        for each in (rule.family, *rule.members, *rule.text("lookalikes").split())
    }


def _begins_with(name: str, stem: str) -> bool:
    """Whether `name` begins with the word `stem`: vit_base begins with vit, vitamin_base not."""
    return bool(re.match("_?".join(stem) + "(?![a-z])", name))


def _add_diffusers(config: Mapping[str, Any], figures: Figures) -> None:
    """Corrects `figures` in place for the conventions of a diffusers config."""
    if levels := _counts(config.get("block_out_channels")):
        # A U-Net's counts of heads and layers are those of each level.
        for figure in ("heads", "depth"):
            figures.pop(figure, None)
        if isinstance(name := config.get("_class_name"), str) and "UNet" in name:
            figures["width"] = levels[0]
        return
    if width := _count(figures.get("heads")) * _count(config.get("attention_head_dim")):
        figures.setdefault("width", width)
    if depth := _count(figures.get("depth")):
        figures["depth"] = depth + _count(config.get("num_single_layers"))


def _declared_classes(config: Mapping[str, Any]) -> int:
    """Returns the number of classes that `config` states, or 0.

    transformers writes labels even for a model with no classifier, so the class name is checked.
    """
    kinds, labels = config.get("architectures"), config.get("id2label")
    names = [each for each in kinds if isinstance(each, str)] if isinstance(kinds, list) else []
    if isinstance(labels, Mapping) and any("Classification" in each for each in names):
        return len(labels)
    return _count(config.get("num_classes")) if "architecture" in config else 0


def _count(value: object) -> int:
    """Returns `value` if it is a plausible positive integer, and otherwise 0."""
    return value if type(value) is int and 0 < value < _LARGEST else 0


def _counts(value: object) -> list[int]:
    if not isinstance(value, list | tuple) or len(value) > _MOST_STAGES:
        return []
    counts = [_count(each) for each in value]
    return counts if all(counts) else []


def recognise(shapes: Mapping[str, Shape], config: Mapping[str, Any] | None = None) -> Architecture:
    """Identifies the architecture of one model.

    `shapes` gives the shape of each tensor in its state dict; `config` is its config.json, if any.
    """
    config = config if isinstance(config, Mapping) else {}
    adapter = find_adapter(shapes)
    if adapter and adapter.is_alone:
        evidence = (f"Holds low-rank pairs such as {_short(adapter.example)}, and no base model.",)
        found = Architecture("lora", (), "LoRA adapter", "high", evidence, figures_of_base(adapter))
    else:
        names = WeightNames(shapes)
        found, fit = _from_shapes(names, list(shapes))
        if claim := declared_family(config, found.members or (found.family,)):
            found = _overruled(found, fit, claim, config)
    return _with_rank(found, adapter, config) if adapter else found


def _from_shapes(names: WeightNames, order: list[str]) -> tuple[Architecture, Match]:
    candidates = rules() if len(names.kinds) <= _MOST_KINDS else []
    fits = [fit for rule in candidates if (fit := match(names, rule))]
    total = sum(map(size_of, names.kinds.values())) or 1
    if not (whole := [fit for fit in fits if _is_whole(fit, total)]):
        return _unknown(names, order, fits, total), Match(names, base_rule())
    best = min(whole, key=_rank)
    rule, figures = best.rule, figures_of_match(best)
    equals = [fit.rule for fit in whole if _rank(fit) == _rank(best)]
    members = tuple(dict.fromkeys(n for each in equals for n in each.members or [each.family]))
    confidence = rule.text("confidence") or "high"
    evidence = [f"Has {_listed(best.found)}."]
    if sizes := "; ".join(e.replace("^", "") for e in rule.conditions if ":rank" not in e):
        evidence.append(f"Its shapes fit, where name:n is the length of axis n: {sizes}.")
    if best.unexplained:
        confidence = _LOWER_CONFIDENCE[confidence]
        evidence.append(f"Also has {_listed(best.unexplained)}, which {rule.title} does not.")
    else:
        evidence.append(f"Every weight belongs to {rule.title} or to a common output head.")
    if lookalikes := rule.patterns("lookalikes"):
        confidence = "medium" if confidence == "high" else confidence
        evidence.append(f"Rarer models can have the same weights: {', '.join(lookalikes)}.")
    found = Architecture(
        *(rule.family, (), rule.title, confidence, tuple(evidence), figures),
        *ends_of(best, figures),
        residual=rule.fields["residual"],
    )
    if len(members) > 1:
        evidence.append(f"The weights alone cannot tell {', '.join(members)} apart.")
        family, title = f"{rule.family}-like", f"{rule.title}-like"
        found = replace(found, family=family, title=title, members=members, evidence=(*evidence,))
    return found, best


def _is_whole(fit: Match, total: int) -> bool:
    """Whether the match explains the whole model, apart from a few small added layers."""
    is_few = len(fit.unexplained) <= _MOST_UNEXPLAINED
    return (
        is_few
        and not fit.is_altered
        and size_of(fit.unexplained) <= _MOST_UNEXPLAINED_SHARE * total
    )


def _rank(fit: Match) -> tuple[int, int]:
    """Returns a sort key that is lowest for the best match."""
    return len(fit.unexplained), -fit.rule.demands


def _unknown(names: WeightNames, order: list[str], fits: list[Match], total: int) -> Architecture:
    evidence = "No known model family has these weight names."
    if telling := [fit for fit in fits if not fit.rule.text("confidence")]:
        nearest = min(telling, key=_rank)
        share = size_of(nearest.unexplained) / total
        evidence = (
            f"Has names of {nearest.rule.title}, but also {_listed(nearest.unexplained)}: "
            f"{share:.0%} of the weights."
        )
    taken, given = ends_of_unknown(names, order)
    bare = Match(names, base_rule())
    figures = {"vocabulary": size} if (size := bare.size(bare.rule.text("vocabulary"))) else {}
    if size and not taken:
        taken = f"tokens, vocabulary of {size:,}"
    return Architecture(evidence=(evidence,), config={**figures}, input=taken, output=given)


def _overruled(
    found: Architecture, fit: Match, claim: DeclaredConfig, config: Mapping[str, Any]
) -> Architecture:
    """Returns the architecture that the config declares, less confident if the shapes disagree."""
    stated = declared_figures(config)
    evidence = [f"The config's {claim.source}."]
    own = next((rule for rule in rules() if rule.family == claim.family), None)
    agrees = claim.family in (found.family, *found.members, *fit.rule.patterns("lookalikes"))
    figures = found.config | stated
    if agrees:
        confidence = "high"
        evidence.append(found.evidence[0])
    elif found.family == UNKNOWN:
        confidence = "medium"
        evidence.append("The shapes neither confirm nor contradict it.")
    else:
        confidence = "low"
        evidence += [f"The shapes disagree: they look like {found.title}.", found.evidence[0]]
    for key in _COMPARED:
        if key in stated and found.config.get(key, stated[key]) != stated[key]:
            confidence = "medium" if confidence == "high" else confidence
            evidence.append(
                f"The shapes disagree: {key} is {found.config[key]}, not {stated[key]}."
            )
    if found.family == UNKNOWN and own is None:
        ends, residual = (found.input, found.output), False
    else:
        rule = own if own and not agrees else fit.rule
        ends, residual = ends_of(replace(fit, rule=rule), figures), rule.fields["residual"]
    title = own.title if own else claim.family.replace("_", " ").capitalize()
    return Architecture(
        claim.family, (), title, confidence, tuple(evidence), figures, *ends, residual
    )


def _with_rank(found: Architecture, adapter: Adapter, config: Mapping[str, Any]) -> Architecture:
    rank, evidence = adapter.rank, found.evidence
    if not adapter.is_alone:
        evidence += (f"Carries a LoRA adapter, such as {_short(adapter.example)}.",)
    if (stated := declared_rank(config)) and stated != rank:
        evidence += (f"The config's rank is {stated}; the shapes disagree, with {rank}.",)
    return replace(found, evidence=evidence, config=found.config | {"lora_rank": stated or rank})


def _listed(weights: list[NamedShape]) -> str:
    """Lists the last three keys and counts the rest, as a rule's own names follow its bases'."""
    keys = list(dict.fromkeys(each.key for each in weights))
    shown = ", ".join(_short(key) for key in keys[-3:])
    return f"{shown} and {len(keys) - 3:,} more" if len(keys) > 3 else shown


def _short(key: str) -> str:
    return key if len(key) <= _LONGEST_KEY else f"…{key[-_LONGEST_KEY:]}"
