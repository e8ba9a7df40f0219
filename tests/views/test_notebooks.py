"""The notebooks about real models, with the same architectures at a tiny size.

tests/browser/gallery.py runs them as they are.
"""

import contextlib
from pathlib import Path

import nbformat
import numpy as np
import pytest

from tests.internals import newest_display
from tests.twins.zoo import transformers
from tests.views.looking import Look

NOTEBOOKS = Path(__file__).parents[2] / "notebooks"
SMALL = {"hidden_size": 16, "num_attention_heads": 2}


class Tokenizer:
    def encode(self, text, **_):
        return [len(word) % 50 for word in text.split()]

    def decode(self, ids):
        return " ".join(f"word{each}" for each in ids)


def tiny(head, kind, **sizes):
    config = transformers.AutoConfig.for_model(kind, **sizes)
    return getattr(transformers, f"AutoModelFor{head}").from_config(config).eval()


def resnet():
    sizes = {"embedding_size": 8, "hidden_sizes": [16] * 4, "depths": [1] * 4, "num_labels": 30}
    return {"model": tiny("ImageClassification", "resnet", **sizes)}


def vit():
    sizes = {"num_hidden_layers": 3, "intermediate_size": 16, **SMALL}
    return {"model": tiny("ImageClassification", "vit", **sizes)}


def gpt():
    model = tiny("CausalLM", "gpt2", num_hidden_layers=4, vocab_size=50, **SMALL)
    return {"model": model, "tokenizer": Tokenizer()}


def whisper():
    sizes = {
        f"{side}_{name}": size
        for side in ("encoder", "decoder")
        for name, size in (("attention_heads", 2), ("ffn_dim", 16))
    }
    ids = dict.fromkeys(
        ("pad_token_id", "bos_token_id", "eos_token_id", "decoder_start_token_id"), 1
    )
    model = tiny(
        "SpeechSeq2Seq",
        "whisper",
        d_model=16,
        encoder_layers=1,
        vocab_size=50,
        begin_suppress_tokens=None,
        **sizes,
        **ids,
    )
    model.generation_config = transformers.GenerationConfig(
        **ids,
        lang_to_id={"<|en|>": 2},
        task_to_id={"transcribe": 3},
        is_multilingual=True,
        no_timestamps_token_id=49,
    )
    speech, extractor = np.sin(np.arange(16_000) / 5), transformers.WhisperFeatureExtractor()
    return {"model": model, "tokenizer": Tokenizer(), "extractor": extractor, "speech": speech}


@pytest.mark.parametrize(
    ("name", "load", "expected"),
    [
        ("resnet-feature-maps", resnet, ["rgb", "grid", "components components overlay", "top"]),
        ("vit-tokens", vit, ["grid", "grid", "rgb components overlay"]),
        ("gpt-attention", gpt, ["grid with words", "text with words top with words"]),
        ("whisper-speech", whisper, ["spectrogram", "grid grid with words"]),
    ],
    ids=["resnet", "vit", "gpt", "whisper"],
)
def test_each_cell_draws_what_it_says(name, load, expected):
    cells = [
        c for c in nbformat.read(NOTEBOOKS / f"{name}.ipynb", 4).cells if c.cell_type == "code"
    ]
    assert cells[0].metadata.tags == ["download"]
    names, drawn = load(), []
    with contextlib.ExitStack() as stack:
        for cell in cells[1:]:
            exec(cell.source, names)
            look = Look(stack.enter_context(newest_display()))
            frame, showing = look.frame(), look.do(lambda viewer: viewer.showing())
            assert len(np.unique(frame.pixels)) > 3
            assert not [note for pane in frame.panes for note in pane["notes"] if "kept" in note]
            has_tokens = "tokenizer" in names
            drawn.append(
                " ".join(e.view + " with words" * (has_tokens and any(e.words)) for e in showing)
            )
    assert drawn == expected
