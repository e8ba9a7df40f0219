"""What each tensor is for, and what sort of layer it belongs to, from names and shapes."""

import functools
import re
from collections.abc import Mapping

from actiscope.checkpoint.stored import Stored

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
    r"\w*quant_map|bitsandbytes__\w+|(min|max)_val|\w+_enabled|eps",
}
_NORM = re.compile(r"norm|(?<![a-z])(ln|bn|gn)(?![a-z])", re.IGNORECASE)
_EMBEDDING = re.compile(r"emb|wte|wpe|shared|relative_attention_bias|tok(en)?s?$", re.IGNORECASE)
_WEIGHTS = ("weight", "kernel", "qweight", "weight_orig", "weight_v", "gamma")
_GATES = {1: "RNN", 3: "GRU", 4: "LSTM"}


def split(name: str) -> tuple[str, str]:
    """Into its layer and its own name."""
    layer, packed, own = name.partition("._packed_params.")
    if packed:
        return layer, {"0": "weight", "1": "bias"}.get(own.rpartition(".")[2], own)
    layer, _, own = name.rpartition(".")
    return layer, own


def use_of(own: str, tensor: Stored, layer: Mapping[str, Stored], is_buffer: bool | None) -> str:
    """`layer` is by own names. `is_buffer` is None where the file does not say."""
    if is_buffer is not False and (use := _buffer_use(own, tensor, layer)):
        return use
    if is_buffer:
        return BUFFER
    if len(tensor.shape) == 1 and own in ("weight", "gamma", "scale", "g"):
        return NORM_SCALE
    if "bias" in own or own in ("beta", "b"):
        return BIAS
    return WEIGHT if len(tensor.shape) > 1 else PARAMETER


def _buffer_use(own: str, tensor: Stored, layer: Mapping[str, Stored]) -> str | None:
    if use := _use_by_name(own[:100]):
        return use
    if tensor.dtype == "bool" or (own == "bias" and _is_square_mask(tensor)):
        return MASK
    if own in ("scale", "scales") and layer.keys() & {"zero_point", "qweight"}:
        return QUANTIZATION
    if own == "weight_v" and "weight_u" in layer:  # spectral norm's
        return STATISTIC
    return TABLE if tensor.dtype == "int64" else None


@functools.lru_cache(maxsize=4096)
def _use_by_name(own: str) -> str | None:
    return next((use for use, names in _BUFFERS.items() if re.fullmatch(names, own)), None)


def _is_square_mask(tensor: Stored) -> bool:
    return (
        len(tensor.shape) == 4 and tensor.shape[:2] == (1, 1) and tensor.shape[2] == tensor.shape[3]
    )


def kind_of(path: str, layer: Mapping[str, Stored]) -> str:
    """The class that most likely had these tensors."""
    last = (
        ".".join(path.split(".")[-2:])
        if path.rpartition(".")[2].isdigit()
        else path.rpartition(".")[2]
    )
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
    return kind_before(f"Conv{rank - 2}d", weight, layer.get("bias"))


def kind_before(kind: str, weight: Stored | None, channels: Stored | None) -> str:
    """Only a bias, or the norm that follows, shows that a convolution is transposed."""
    if not (weight and channels and re.fullmatch(r"Conv\dd", kind) and len(weight.shape) > 2):
        return kind
    is_transposed = channels.size == weight.shape[1] != weight.shape[0]
    return kind.replace("Conv", "ConvTranspose") if is_transposed else kind
