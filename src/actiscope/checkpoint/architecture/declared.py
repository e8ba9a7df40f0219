"""What a config.json says. It is anybody's JSON: a value of the wrong kind counts as absent."""

import re
import string
from collections.abc import Mapping
from typing import Any, NamedTuple

from actiscope.checkpoint.architecture.result import UNKNOWN, Figures
from actiscope.checkpoint.architecture.rulebook import rules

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


class Declared(NamedTuple):
    family: str
    source: str  # such as `model_type is "gpt2"`


def declared_family(config: Mapping[str, Any], likely: tuple[str, ...]) -> Declared | None:
    """`likely` holds what the shapes suggest: timm's names, like tf_mixnet_s, only contain it."""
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
        return Declared(family, f'{key} is "{name}"')
    return None


def declared_figures(config: Mapping[str, Any]) -> Figures:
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
    if classes := _classes(config):
        figures["classes"] = classes
    return figures


def declared_rank(config: Mapping[str, Any]) -> int:
    return _count(config.get("r")) if config.get("peft_type") == "LORA" else 0


def squashed(name: str) -> str:
    return re.sub(r"[^a-z0-9]", "", name.lower())


def _known() -> dict[str, str]:
    return {
        squashed(each): each
        for rule in rules()
        for each in (rule.family, *rule.members, *rule.text("lookalikes").split())
    }


def _begins_with(name: str, stem: str) -> bool:
    """resnet50 and vit_base do; vitamin_base does not begin with vit."""
    return bool(re.match("_?".join(stem) + "(?![a-z])", name))


def _add_diffusers(config: Mapping[str, Any], figures: Figures) -> None:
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


def _classes(config: Mapping[str, Any]) -> int:
    """transformers writes labels into the config of a model that has no classifier, too."""
    kinds, labels = config.get("architectures"), config.get("id2label")
    names = [each for each in kinds if isinstance(each, str)] if isinstance(kinds, list) else []
    if isinstance(labels, Mapping) and any("Classification" in each for each in names):
        return len(labels)
    return _count(config.get("num_classes")) if "architecture" in config else 0


def _count(value: object) -> int:
    return value if type(value) is int and 0 < value < _LARGEST else 0


def _counts(value: object) -> list[int]:
    if not isinstance(value, list | tuple) or len(value) > _MOST_STAGES:
        return []
    counts = [_count(each) for each in value]
    return counts if all(counts) else []
