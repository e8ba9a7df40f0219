"""Every architecture that transformers, timm, diffusers and torchvision build by default.

Each is built on the meta device, and only its names, shapes and true configuration are kept.
"""

import contextlib
import functools
import importlib
import json
import logging
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import torch

from tests.twins.zoo import timm, transformers

# The first of these that a model type has is built, beside the bare model.
HEADS = (
    "SEQ_TO_SEQ_CAUSAL_LM",
    "SPEECH_SEQ_2_SEQ",
    "IMAGE_TEXT_TO_TEXT",
    "MASKED_LM",
    "CAUSAL_LM",
    "IMAGE_CLASSIFICATION",
    "CTC",
    "OBJECT_DETECTION",
    "SEMANTIC_SEGMENTATION",
    "DEPTH_ESTIMATION",
    "AUDIO_CLASSIFICATION",
    "VIDEO_CLASSIFICATION",
    "TEXT_TO_WAVEFORM",
    "PRETRAINING",
)


class Sample(NamedTuple):
    library: str
    name: str
    truth: str  # the library's own name for the family
    forms: dict[str, dict[str, tuple[int, ...]]]  # state dicts: bare, with a head, as saved
    config: dict


def shapes_of(state):
    return {name: tuple(each.shape) for name, each in state.items() if torch.is_tensor(each)}


@contextlib.contextmanager
def _on_meta():
    """Offline, since some default configurations name a backbone to download."""
    offline = mock.patch("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    # Drawing from a truncated normal is most of the time of a build, even with no data.
    no_draws = mock.patch("timm.layers.weight_init._trunc_normal_", lambda tensor, *_: tensor)
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), offline, no_draws, torch.device("meta"):
            yield
    finally:
        logging.disable(logging.NOTSET)


def from_transformers(kind, **sizes):
    from transformers.core_model_loading import revert_weight_conversion
    from transformers.models.auto import modeling_auto

    tables = [getattr(modeling_auto, f"MODEL_FOR_{head}_MAPPING_NAMES") for head in HEADS]
    headed = next((table[kind] for table in tables if kind in table), None)
    classes = {"bare": modeling_auto.MODEL_MAPPING_NAMES.get(kind), "head": headed}
    forms = {}
    with _on_meta():
        config = transformers.AutoConfig.for_model(kind, **sizes)
        for form, names in classes.items():
            # Some heads want a figure that the defaults lack.
            with contextlib.suppress(ValueError, TypeError):
                name = names if isinstance(names, str) else names[0]
                model = getattr(transformers, name)._from_config(config)
                forms[form] = shapes_of(model.state_dict())
        # save_pretrained drops tied weights, and goes back to the names of the published files.
        state = model.state_dict()
        for name in model.all_tied_weights_keys:
            state.pop(name, None)
        forms["saved"] = shapes_of(revert_weight_conversion(model, state))
    known = json.loads(config.to_json_string(use_diff=False))
    for name in ("num_hidden_layers", "hidden_size", "vocab_size"):
        with contextlib.suppress(Exception):  # these resolve to each model's own spelling
            known.setdefault(name, getattr(config, name))
    return Sample("transformers", kind, config.model_type, forms, known)


def from_timm(name):
    with _on_meta():
        model = timm.create_model(name)
    config = {"architecture": name, "hidden_size": getattr(model, "embed_dim", None)}
    if isinstance(model, timm.models.VisionTransformer):
        config["num_hidden_layers"] = len(model.blocks)
    module = timm.models.model_entrypoint(name).__module__.rpartition(".")[2]
    return Sample("timm", name, module, {"head": shapes_of(model.state_dict())}, config)


def from_diffusers(name, **sizes):
    with _on_meta():
        model = getattr(importlib.import_module("diffusers"), name)(**sizes)
    config = json.loads(model.to_json_string())
    return Sample("diffusers", name, name, {"bare": shapes_of(model.state_dict())}, config)


def from_torchvision(name):
    models = importlib.import_module("torchvision.models")
    builder = models.get_model_builder(name)
    with _on_meta():
        model = builder()
    module = builder.__module__.rpartition(".")[2]
    return Sample("torchvision", name, module, {"head": shapes_of(model.state_dict())}, {})


def _builders():
    from transformers.models.auto.configuration_auto import CONFIG_MAPPING_NAMES

    diffusers = importlib.import_module("diffusers")
    yield from (functools.partial(from_transformers, kind) for kind in CONFIG_MAPPING_NAMES)
    for name in dir(diffusers.models):
        if name[0].isupper():
            yield functools.partial(from_diffusers, name)
    models = importlib.import_module("torchvision.models")
    yield from (functools.partial(from_torchvision, name) for name in models.list_models(models))
    yield from (functools.partial(from_timm, name) for name in timm.list_models())


def samples() -> Iterator[Sample]:
    """Building takes minutes, so the result is kept for as long as the libraries are the same."""
    libraries = ("transformers", "timm", "diffusers", "torchvision")
    versions = "-".join(importlib.import_module(name).__version__ for name in libraries)
    cache = Path(tempfile.gettempdir()) / f"actiscope-corpus-{versions}.jsonl"
    if not cache.exists():
        torch.set_num_threads(1)
        with (partial := cache.with_suffix(".part")).open("w") as file:
            for build in _builders():
                # Many have no usable defaults, are only a part of a model, or need a package.
                with contextlib.suppress(Exception):
                    print(json.dumps(build(), default=str), file=file, flush=True)
        partial.rename(cache)
    with cache.open() as file:
        for line in file:
            sample = Sample(*json.loads(line))
            for form, shapes in sample.forms.items():
                sample.forms[form] = {name: tuple(shape) for name, shape in shapes.items()}
            yield sample
