"""The order in which layers probably run, where a file has lost it or never had it."""

import functools
import re
from collections.abc import Iterable

_NUMBERS = re.compile(r"(\d{1,9})")
# From first to last, among the parts of one module. Those in one line go by their numbers.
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
        r"(?!)",  # any other
        r"decoder|up(_blocks|s)?|output_blocks",
        r"o(ut)?(_proj|_lin)?|to_out|c_proj|down_proj|wo|output|downsample",
        r"(final_|conv_)?(layer_?)?norm(alization|_f|_out)?|ln_(f|post|final)",
        r"pooler|conv_out",
        r"(lm_)?heads?|classifier|cls|fc|proj_out",
    )
]
_OTHER = next(n for n, each in enumerate(_STAGES) if each.pattern == "(?!)")


def likely_order(names: Iterable[str], *, is_in_order: bool) -> list[str]:
    """Of one module's parts. The order of `__init__`, if saved, stands unless all are known."""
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
