"""This module rebuilds a model's layer tree from the names and shapes of its tensors.

`Model` holds the result. Where the file does not say, `use_of` guesses what each tensor is for,
`kind_of` guesses each layer's class, and `likely_order` guesses the order in which layers run.
"""

import functools
import itertools
import re
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from actiscope.checkpoint.architecture import Architecture, recognise
from actiscope.checkpoint.limits import MOST_LEVELS
from actiscope.checkpoint.packed import unpack
from actiscope.checkpoint.sections import MODEL, Section
from actiscope.checkpoint.stored import StoredTensor

WEIGHT, BIAS, NORM_SCALE, PARAMETER = "weight", "bias", "norm scale", "parameter"
STATISTIC, COUNTER, MASK, TABLE = "running statistic", "counter", "mask", "table"
QUANTIZATION, BUFFER = "quantization", "buffer"
BUFFER_USES = (STATISTIC, COUNTER, MASK, TABLE, QUANTIZATION, BUFFER)

_BUFFERS = {
    STATISTIC: r"running_\w+|moving_(mean|var\w*)|w_avg|weight_u|_[uv]|(pixel_)?(mean|std)",
    COUNTER: r"num_batches_tracked|n_averaged|num_updates|\w*_ptr|(global_)?step|version",
    MASK: r"masked_bias|(\w+_)?mask|tril|causal\w*",
    TABLE: r"\w*inv_freq|\w+_ids|\w+_(index|idxs|indices)|(cos|sin)_cached|freqs_cis|pe|"
    r"relative_coords_table|_float_tensor|final_logits_bias|mel_filters|window|noise_const|"
    r"resample_filter|\w*alphas_cumprod\w*|betas|posterior_\w+|anchors|anchor_grid",
    QUANTIZATION: r"[\w:]*zero_point|(weight|input|onnx::\w+)_scale\w*|qzeros|g_idx|SCB|\w*absmax|"
    r"\w+_scale_inv|\w*quant_map|bitsandbytes__\w+|(min|max)_val|\w+_enabled|eps",
}
_NORM = re.compile(r"norm|(?<![a-z])(ln|bn|gn)(?![a-z])", re.IGNORECASE)
_EMBEDDING = re.compile(r"emb|wte|wpe|shared|relative_attention_bias|tok(en)?s?$", re.IGNORECASE)
_WEIGHTS = ("weight", "kernel", "qweight", "weight_orig", "weight_v", "gamma")
_GATES = {1: "RNN", 3: "GRU", 4: "LSTM"}

_NUMBERS = re.compile(r"(\d{1,9})")
# Names of a module's children, in the order in which they usually run. Names that match the same
# pattern are sorted by the numbers in them.
_STAGES = [
    re.compile(each, re.IGNORECASE)
    for each in (
        r"shared|wte|(word|tok(en)?|patch)_?emb\w*|embed_tokens|emb(ed(dings?|der)?)?|stem|conv_?(in|stem)|"
        r"feature_(extractor|projection)|time_emb\w*",
        r"input_layernorm|ln_?1|layernorm_before|attn_ln|attention_norm|(layer_?)?norm1",
        r"in_proj|qkv|c_attn|(to_)?q(uery)?(_proj|_lin)?|self|SelfAttention",
        r"(to_)?k(ey)?(_proj|_lin)?",
        r"(to_)?v(alue)?(_proj|_lin)?",
        r"shortcut|convolution|(conv|bn)\d*",
        r"wpe|cls_token|\w*pos(ition)?s?(_emb\w*)?|token_type\w*",
        r"(self_)?attn1?|attention|mixer",
        r"self_attn_layer_norm",
        r"(encoder|cross)_?att\w*|attn2|EncDecAttention",
        r"post_attention_layernorm|ln_?2|layernorm_after|mlp_ln|ffn_norm|(layer_?)?norm2",
        r"c_fc|(gate|up)_proj|wi(_\d)?|intermediate|dense",
        r"mlp|ffn?|feed_forward|fc\d+",
        r"encoder|down(_blocks|s)?|input_blocks|features|backbone",
        r"h|blocks?|layers?\d*|stages?|mid(dle)?(_block)?|bottleneck",
        r"(?!)",  # the place of any name that no other pattern matches
        r"decoder|up(_blocks|s)?|output_blocks",
        r"o(ut)?(_proj|_lin)?|to_out|c_proj|down_proj|wo|output|downsample",
        r"(final_|conv_)?(layer_?)?norm(alization|_f|_out)?|ln_(f|post|final)",
        r"pooler|conv_out",
        r"(lm_)?heads?|classifier|cls|fc|proj_out",
    )
]
_OTHER = next(n for n, each in enumerate(_STAGES) if each.pattern == "(?!)")


def split(name: str) -> tuple[str, str]:
    """Splits a tensor's full name into its layer's path and its name within that layer."""
    layer, packed, own = name.partition("._packed_params.")
    if packed:
        return layer, {"0": "weight", "1": "bias"}.get(own.rpartition(".")[2], own)
    layer, _, own = name.rpartition(".")
    return layer, own


def use_of(
    own: str, tensor: StoredTensor, layer: Mapping[str, StoredTensor], is_buffer: bool | None
) -> str:
    """Returns what the tensor named `own` is for, such as WEIGHT, BIAS or MASK.

    `layer` holds its layer's tensors, by their names within the layer. `is_buffer` is None where
    the file does not say.
    """
    if is_buffer is not False and (use := _buffer_use(own, tensor, layer)):
        return use
    if is_buffer:
        return BUFFER
    if len(tensor.shape) == 1 and own in ("weight", "gamma", "scale", "g"):
        return NORM_SCALE
    if "bias" in own or own in ("beta", "b"):
        return BIAS
    return WEIGHT if len(tensor.shape) > 1 else PARAMETER


def _buffer_use(own: str, tensor: StoredTensor, layer: Mapping[str, StoredTensor]) -> str | None:
    if use := _use_by_name(own[:100]):
        return use
    if tensor.dtype == "bool" or (own == "bias" and _is_square_mask(tensor)):
        return MASK
    if own in ("scale", "scales") and layer.keys() & {"zero_point", "qweight"}:
        return QUANTIZATION
    if own == "weight_v" and "weight_u" in layer:  # spectral norm's power-iteration vector
        return STATISTIC
    return TABLE if tensor.dtype == "int64" else None


@functools.lru_cache(maxsize=4096)
def _use_by_name(own: str) -> str | None:
    return next((use for use, names in _BUFFERS.items() if re.fullmatch(names, own)), None)


def _is_square_mask(tensor: StoredTensor) -> bool:
    return (
        len(tensor.shape) == 4 and tensor.shape[:2] == (1, 1) and tensor.shape[2] == tensor.shape[3]
    )


def kind_of(path: str, layer: Mapping[str, StoredTensor]) -> str:
    """Returns the name of the module class that most likely had these tensors, or ""."""
    words = path.split(".")
    last = ".".join(words[-2:]) if words[-1].isdigit() else words[-1]
    if "running_mean" in layer:
        return "BatchNorm"
    if "in_proj_weight" in layer:
        return "MultiheadAttention"
    if (hidden := layer.get("weight_hh_l0") or layer.get("weight_hh")) and len(hidden.shape) == 2:
        return _GATES.get(hidden.shape[0] // (hidden.shape[1] or 1), "Recurrent")
    if (weight := next((layer[each] for each in _WEIGHTS if each in layer), None)) is None:
        return ""
    if (rank := len(weight.shape)) == 1:
        return "Norm" if "bias" in layer or "beta" in layer or _NORM.search(last) else "Scale"
    if rank == 2:
        return "Embedding" if _EMBEDDING.search(last) and "bias" not in layer else "Linear"
    if rank not in (3, 4, 5):
        return ""
    return detect_transposed_conv(f"Conv{rank - 2}d", weight, layer.get("bias"))


def detect_transposed_conv(
    kind: str, weight: StoredTensor | None, channels: StoredTensor | None
) -> str:
    """Returns `kind`, changed from Conv to ConvTranspose if the shapes show it to be transposed.

    `channels` has one value per output channel: the bias, or a tensor of the norm that follows.
    The weight alone does not show which of its axes is the output.
    """
    if not (weight and channels and re.fullmatch(r"Conv\dd", kind) and len(weight.shape) > 2):
        return kind
    is_transposed = channels.size == weight.shape[1] != weight.shape[0]
    return kind.replace("Conv", "ConvTranspose") if is_transposed else kind


def likely_order(names: Iterable[str], *, is_in_order: bool) -> list[str]:
    """Sorts the names of a module's children into the order in which they probably run.

    If the file kept the order of `__init__`, that order stands unless every name is recognised.
    """
    names = list(names)
    if is_in_order and any(_key(name)[0] == _OTHER for name in names):
        return names
    return sorted(names, key=_key)


@functools.lru_cache(maxsize=4096)
def _key(name: str) -> tuple[int, list[int], bool, str]:
    stage = next((n for n, each in enumerate(_STAGES) if each.fullmatch(name[:100])), _OTHER)
    stem = _NUMBERS.split(name)[0] if stage == _OTHER else ""
    numbers = [*stem.encode(errors="replace"), *map(int, _NUMBERS.findall(name))]
    return stage, numbers, name.startswith("bn"), name


class ModelTensor(NamedTuple):
    """A model tensor is a stored tensor with its name and its use, such as weight or mask.

    `tied_to` names the first tensor in the model that shares its memory, unless it is that first.
    """

    name: str
    stored: StoredTensor
    use: str
    tied_to: str | None

    @property
    def is_parameter(self) -> bool:
        return self.use not in BUFFER_USES


@dataclass(eq=False, slots=True)
class Layer:
    """A layer is one module in a model's tree: `parts` are its children, and `own` its tensors."""

    path: str
    kind: str = ""
    parts: dict[str, "Layer"] = field(default_factory=dict)
    own: dict[str, str] = field(default_factory=dict)  # each tensor's full name, by its last word

    def walk(self) -> Iterator["Layer"]:
        yield self
        for part in self.parts.values():
            yield from part.walk()


class Model:
    """Arranges one section of a checkpoint into a tree of layers, and counts its parameters.

    `entries` holds the tensors by name, in the order in which their layers probably run.
    """

    def __init__(self, section: Section, config: Mapping[str, Any] | None) -> None:
        self.name, self.role, self.prefixes = section.name, section.role, section.prefixes
        self._tensors = tensors = section.tensors
        self.graph, self._config = tensors.graph, tensors.config or config
        # The names of quantized weights of an unknown layout, with which nothing can be counted.
        self.packed = dict.fromkeys([] if self.graph else unpack(tensors, self._config))
        self.root = Layer("")
        for name in tensors:
            path, own = split(tensors.aliases.get(name, (name,))[0])
            if own in (layer := self._layer(path)).own:
                own = name
            layer.own[own] = name
        self.entries: dict[str, ModelTensor] = {}
        self._firsts: dict[Hashable, str] = {}
        self._settle(self.root)

    @property
    def config(self) -> Mapping[str, Any]:
        """The config.json that describes this model, or an empty one."""
        return self._config or {}

    def distinct(self) -> Iterator[ModelTensor]:
        """Yields the tensors, with only the first of each group of tied weights."""
        return (each for each in self.entries.values() if each.tied_to is None)

    @functools.cached_property
    def parameters(self) -> int:
        return sum(each.stored.size for each in self.distinct() if each.is_parameter)

    @property
    def buffers(self) -> int:
        return sum(each.stored.size for each in self.distinct()) - self.parameters

    @property
    def bytes_by_dtype(self) -> dict[str, int]:
        sizes: Counter[str] = Counter()
        for each in self.distinct():
            sizes[each.stored.dtype] += each.stored.nbytes
        return dict(sizes.most_common())

    @functools.cached_property
    def architecture(self) -> Architecture:
        if self.role != MODEL:
            return Architecture()
        if self.packed:
            return Architecture(evidence=("Its weights are packed, so their shapes are unknown.",))
        shapes = {}
        for name, entry in self.entries.items():
            alias, is_transposed = self._tensors.aliases.get(name, (name, False))
            if self.graph is None or entry.use != QUANTIZATION:
                key = ".".join(filter(None, split(alias)))
                shapes[key] = entry.stored.shape[:: -1 if is_transposed else 1]
        return recognise(shapes, self._config)

    def _layer(self, path: str) -> Layer:
        """Returns the layer at `path`, creating it and its parents if needed."""
        layer = self.root
        for word in path.split(".", MOST_LEVELS) if path else ():
            if word not in layer.parts:
                layer.parts[word] = Layer(word if layer is self.root else f"{layer.path}.{word}")
            layer = layer.parts[word]
        return layer

    def _settle(self, layer: Layer) -> None:
        """Sets the kind and order of `layer` and its descendants, and fills in `entries`."""
        tensors = self._tensors
        own = {word: tensors[name] for word, name in layer.own.items()}
        layer.kind = tensors.classes.get(layer.path) or kind_of(layer.path, own)
        if not tensors.is_in_order:
            layer.own = {
                key: layer.own[key] for key in sorted(own, key=lambda k: (k != "weight", k))
            }
        for word, name in layer.own.items():
            is_buffer = None if tensors.buffers is None else name in tensors.buffers
            if self.graph and own[word].size == 1 and word == name:  # an ONNX scalar constant
                is_buffer = True
            use = use_of(word, own[word], own, is_buffer)
            first = self._firsts.setdefault(own[word].identity, name)
            self.entries[name] = ModelTensor(name, own[word], use, None if first == name else first)
        if len(layer.parts) > 1:
            words = likely_order(layer.parts, is_in_order=tensors.is_in_order)
            layer.parts = {word: layer.parts[word] for word in words}
        for part in layer.parts.values():
            self._settle(part)
        for part, following in itertools.pairwise(layer.parts.values()):
            if part.path not in tensors.classes and "running_mean" in following.own:
                weight = tensors.get(part.own.get("weight", ""))
                part.kind = detect_transposed_conv(
                    part.kind, weight, tensors[following.own["running_mean"]]
                )
