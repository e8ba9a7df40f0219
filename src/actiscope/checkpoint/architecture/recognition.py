"""Names a model's family from the names and shapes of its weights."""

from collections.abc import Mapping
from typing import Any

from actiscope.checkpoint.architecture.result import Architecture


def recognise(
    shapes: Mapping[str, tuple[int, ...]], config: Mapping[str, Any] | None = None
) -> Architecture:
    for family, title, key in (("gpt2", "GPT-2", "attn.c_attn"), ("t5", "T5", "SelfAttention.q")):
        if any(key in name for name in shapes):
            return Architecture(family, (), title, "low", (f"Has {key}.",), residual=True)
    return Architecture()
