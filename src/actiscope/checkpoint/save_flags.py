"""This module finds the ways in which a checkpoint can open and still be of no use.

Each comes from how the checkpoint was saved, where `flags` judges the values of one tensor.
"""

import math
import re
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

from actiscope.checkpoint.flags import Flag
from actiscope.checkpoint.model import Model, split
from actiscope.checkpoint.sections import MODEL
from actiscope.checkpoint.statistics import WeightStats
from actiscope.core.findings import NONFINITE, NOTE, WARNING
from actiscope.core.text import list_text

NO_WEIGHTS, FLAT_WEIGHTS, BLANK_ADAPTER = "no_weights", "flat_weights", "blank_adapter"
CONFIG_MISMATCH = "config_mismatch"

_MATRICES = re.compile(
    r"(^|\.)(_?flat_param\w*|(\w+_proj|embed_tokens|lm_head|wte|word_embeddings|lora_[AB])\.weight)$"
)
_EMBEDDINGS = re.compile(r"(^|\.)(embed_tokens|wte|word_embeddings|embed_in)\.weight$")
_SCORES = re.compile(r"loss|acc|score|metric|ppl|perplexity", re.IGNORECASE)
_SETTINGS = re.compile(r"args|opts?|options|cfg|config.*|h(yper_)?param\w*|settings")
_MOST_SCORES = 5

Measures = Mapping[Hashable, WeightStats]
Found = Iterator[tuple[str, str]]  # a kind and a message


def flags_of_save(
    models: Sequence[Model], metadata: Mapping[str, Any], measures: Measures, *, is_file: bool
) -> Iterator[Flag]:
    """Yields the findings about how a checkpoint was saved.

    A model in memory may rightly be sharded or new, so there they are only notes.
    """
    level = WARNING if is_file else NOTE
    if not any(each.entries for each in models):
        yield Flag(NO_WEIGHTS, level, None, None, "The checkpoint holds no tensors.")
    for model in (each for each in models if each.role == MODEL):
        for rule in (_absent_values, _flat, _blank_adapter, _against_config):
            for kind, message in rule(model, measures):
                yield Flag(kind, level, model.name, None, message)
    for name, value in list(_nonfinite_scores(metadata, ""))[:_MOST_SCORES]:
        message = (
            f"Its {name} is {'NaN' if math.isnan(value) else 'Inf'}, so the run may have diverged."
        )
        yield Flag(NONFINITE, WARNING, None, None, message)


def _absent_values(model: Model, _measures: Measures) -> Found:
    weights = [e for e in model.distinct() if e.is_parameter and "weight" in split(e.name)[1]]
    if empty := [each.name for each in weights if each.stored.shape == (0,)]:
        advice = "ZeRO-3 and FSDP leave such tensors unless the weights are gathered for saving."
        yield NO_WEIGHTS, f"Weights with no elements: {list_text(empty, 1)}. {advice}"
    if meta := [each.name for each in weights if "meta" in (each.stored.unreadable or "")]:
        advice = "They were on the meta device, as offloaded or unloaded weights are."
        yield NO_WEIGHTS, f"Weights with no values: {list_text(meta, 1)}. {advice}"


def _flat(model: Model, _measures: Measures) -> Found:
    vectors = (e for e in model.distinct() if len(e.stored.shape) == 1 and e.stored.size)
    if flat := [each.name for each in vectors if _MATRICES.search(each.name)]:
        advice = "They are probably one rank's shards. Save FSDP's full state dict."
        yield (
            FLAT_WEIGHTS,
            f"Matrices that were saved with one axis: {list_text(flat, 1)}. {advice}",
        )


def _blank_adapter(model: Model, measures: Measures) -> Found:
    stored = [e.stored for e in model.distinct() if re.search(r"lora_(B|up)\b", e.name)]
    found = [(each.size, measures.get(each.identity)) for each in stored]
    if found and all(size and each and each.statistics.zeros == size for size, each in found):
        message = "Every LoRA B matrix is all zeros, so the adapter changes nothing."
        yield BLANK_ADAPTER, f"{message} It was saved before it had been trained."


def _against_config(model: Model, measures: Measures) -> Found:
    """Yields what would make transformers load other weights than were trained."""
    config, entries = model.config, model.entries
    if not isinstance(names := config.get("architectures"), list) or not entries:
        return
    if wrapped := [name for name in entries if ".base_layer." in name]:
        advice = "from_pretrained would skip them. Call merge_and_unload() before saving."
        yield CONFIG_MISMATCH, f"Weights still have PEFT's names: {list_text(wrapped, 1)}. {advice}"
    stored = [each.stored for each in entries.values()]
    is_plain = all(re.fullmatch(r"b?float(16|32|64)", each.dtype) for each in stored)
    if config.get("quantization_config") and is_plain:
        yield CONFIG_MISMATCH, "config.json has a quantization_config, but no weight is quantized."
    embeddings = [each for name, each in entries.items() if _EMBEDDINGS.search(name)]
    head, is_tied = entries.get("lm_head.weight"), config.get("tie_word_embeddings")
    if len(embeddings) != 1 or not any("ForCausalLM" in str(each) for each in names):
        return
    if is_tied is True and head is not None:
        first, second = (measures.get(each.stored.identity) for each in (head, embeddings[0]))
        if first and second and not math.isclose(first.l2, second.l2, rel_tol=1e-6):
            message = "config.json ties lm_head to the embedding, but their values differ."
            if head.stored.dtype == embeddings[0].stored.dtype:
                yield CONFIG_MISMATCH, f"{message} Set tie_word_embeddings to false."


def _nonfinite_scores(node: Any, name: str) -> Iterator[tuple[str, float]]:
    """Yields each loss or score that is NaN, and each loss but the best that is Inf."""
    last = name.rpartition("/")[2].lower()
    if isinstance(node, dict) and not _SETTINGS.fullmatch(last):
        for key, each in node.items():
            yield from _nonfinite_scores(each, f"{name}/{key}" if name else key)
    elif isinstance(node, list) and node and "loss" in last:
        yield from _nonfinite_scores(node[-1], name)  # the latest of a history
    elif isinstance(node, float) and _SCORES.search(last):
        is_limit = re.search(r"best|min|max|low|prev|thresh", name, re.IGNORECASE)
        if math.isnan(node) or (math.isinf(node) and last.endswith("loss") and not is_limit):
            yield name, node
