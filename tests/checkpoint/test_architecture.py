"""Families and sizes, against the configuration that each model was built from."""

import json

import msgspec
import pytest
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import actiscope
from actiscope.checkpoint.architecture import recognise
from actiscope.checkpoint.architecture.matching import rules
from benchmarks import corpus
from benchmarks.families import verdict
from tests.checkpoint.checks import net
from tests.twins.zoo import timm, transformers

SIZES = {"num_hidden_layers": 3, "hidden_size": 64, "num_attention_heads": 4, "vocab_size": 99}
CHARTED = {"depth": 3, "width": 64, "vocabulary": 99}
BUILT = {
    "gpt2": (SIZES, CHARTED | {"mlp_width": 256}),
    "bert": (SIZES | {"intermediate_size": 80}, CHARTED | {"mlp_width": 80}),
    "llama": (SIZES | {"num_key_value_heads": 2}, CHARTED | {"kv_width": 32}),
    "mixtral": (SIZES | {"num_key_value_heads": 1, "num_local_experts": 5}, {"experts": 5}),
    "t5": ({"num_layers": 2, "num_decoder_layers": 3}, {"depth": 2, "decoder_depth": 3}),
    "vit": (SIZES | {"patch_size": 8}, {"depth": 3, "width": 64, "patch_size": 8}),
    "resnet": ({"num_labels": 7}, {"depth": 50, "stages": [3, 4, 6, 3], "classes": 7}),
    "whisper": ({"encoder_layers": 2}, {"depth": 2, "width": 384}),
    "mamba": (SIZES, CHARTED),
}


@pytest.mark.parametrize("kind", BUILT)
def test_family_and_sizes_from_shapes_alone(kind):
    sizes, figures = BUILT[kind]
    sample = corpus.from_transformers(kind, **sizes)
    for shapes in sample.forms.values():
        assert verdict(found := recognise(shapes), sample) in ("right", "grouped")
        assert found.evidence
    assert found.config.items() >= figures.items()


@pytest.mark.parametrize(
    "name", ["resnet18", "resnext50_32x4d", "convnext_atto", "vit_tiny_patch16_224"]
)
def test_timms_names_in_any_order_and_under_any_prefix(name):
    sample = corpus.from_timm(name)
    assert verdict(plain := recognise(sample.forms["head"]), sample) in ("right", "grouped")
    assert plain.config["classes"] == 1000

    @given(st.randoms(use_true_random=True), st.sampled_from(["", "model.", "net.0.backbone."]))
    def check(random, prefix):
        entries = [(prefix + key, shape) for key, shape in sample.forms["head"].items()]
        found = recognise(dict(random.sample(entries, len(entries))))
        assert (found.family, found.config) == (plain.family, plain.config)

    check()


def test_there_are_150_families():
    assert len({rule.family for rule in rules()}) >= 150


def test_models_of_ones_own_are_unknown():
    chain = nn.Sequential(nn.Linear(784, 64), nn.ReLU(), nn.Linear(64, 10))
    words = nn.ModuleDict(
        {"embed": nn.Embedding(50, 8), "rnn": nn.LSTM(8, 8), "fc": nn.Linear(8, 2)}
    )
    for model in (chain, net(), words):
        found = actiscope.inspect(model).architecture
        assert (found.family, found.confidence) == ("unknown", "none")
    found = actiscope.inspect(chain).architecture
    assert (found.input, found.output) == ("784 features", "10 values")


def test_layer_types_from_bare_weights():
    parts = [nn.Embedding(9, 4), nn.Conv1d(4, 6, 3), nn.ConvTranspose2d(6, 4, 3, bias=False)]
    parts += [nn.BatchNorm2d(4), nn.ConvTranspose3d(4, 2, 1), nn.GRU(4, 4), nn.LSTM(4, 4)]
    parts += [nn.LayerNorm(4), nn.Linear(4, 2)]
    model = nn.ModuleDict({f"part{n}" if n else "embed": each for n, each in enumerate(parts)})
    layers = actiscope.inspect(model.state_dict())._content().models[0].layers
    classes = [type(each).__name__ for each in parts]
    classes[3], classes[7] = "BatchNorm", "Norm"
    assert [kind for _, _, kind in layers[1:]] == classes


def llama():
    sizes = SIZES | {"intermediate_size": 16}
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes))


def test_a_config_beside_the_file_wins_and_a_disagreement_is_said(tmp_path):
    safetensors.torch.save_file(llama().state_dict(), path := tmp_path / "model.safetensors")

    def with_config(text):
        (tmp_path / "config.json").write_text(text, encoding="utf-8-sig")
        return actiscope.inspect(path, stats=False)

    group = (broken := with_config("{")).architecture
    assert (group.family, {"llama", "mistral"} - set(group.members)) == ("llama-like", set())
    assert "config.json was ignored" in str(broken)
    found = with_config(json.dumps({"model_type": "mistral"})).architecture
    assert (found.family, found.confidence) == ("mistral", "high")
    found = with_config(json.dumps({"model_type": "bert", "num_hidden_layers": 9})).architecture
    assert (found.family, found.confidence, found.config["depth"]) == ("bert", "low", 9)
    assert "The shapes disagree: depth is 3, not 9." in found.evidence


@pytest.mark.parametrize("content", [{"cpu": torch.get_rng_state()}, {"learning_rate": 0.1}])
def test_a_config_says_nothing_of_a_trainers_other_files(saved, tmp_path, content):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "bert"}))
    assert actiscope.inspect(saved(content)).architecture.family == "unknown"


@pytest.mark.filterwarnings("ignore")
def test_lora_alone_and_on_its_model(tmp_path):
    import peft

    model = peft.get_peft_model(llama(), peft.LoraConfig(r=6, target_modules=["q_proj"]))
    model.save_pretrained(tmp_path)
    (tmp_path / "adapter_config.json").unlink()
    for subject, family in ((tmp_path, "lora"), (model, "llama-like")):
        found = actiscope.inspect(subject).architecture
        assert (found.family, found.config["lora_rank"], found.config["depth"]) == (family, 6, 3)


def test_a_family_that_is_only_a_part_is_not_the_answer():
    model = nn.ModuleDict({"text": llama(), "own": nn.Linear(300, 300)})
    found = actiscope.inspect(model).architecture
    assert found.family == "unknown"
    assert "own.weight" in found.evidence[0]


def diagram(subject):
    return msgspec.to_builtins(actiscope.inspect(subject)._content().models[0].diagram)


def test_bare_weights_are_drawn_folded_and_every_edge_as_a_guess():
    drawn = diagram(llama())
    items = drawn["items"]
    assert [each["title"] for each in items if each["kind"] == "repeat"] == [
        "LlamaDecoderLayer × 3"
    ]
    edges = [(items[a], items[b], drawn["tensors"][n]["guess"]) for a, b, n in drawn["edges"]]
    assert [end["title"] for _, end, guess in edges if guess == "skip"] == ["+"] * 6
    into = {a["name"] for a, b, _ in edges if b["name"] == "model.layers.0.self_attn.o_proj"}
    assert into == {f"model.layers.0.self_attn.{each}_proj" for each in "qkv"}


@pytest.mark.filterwarnings("ignore")
def test_an_onnx_diagram_has_the_files_edges_and_no_other(tmp_path):
    import onnx

    model = timm.create_model("resnet10t")
    torch.onnx.export(model, (torch.randn(1, 3, 32, 32),), path := tmp_path / "model", dynamo=False)
    nodes = onnx.load(path).graph.node
    makers = {name: node.name for node in nodes for name in node.output}
    truth = {(makers[name], node.name) for node in nodes for name in node.input if name in makers}
    drawn = diagram(path)
    names = {
        n: each["name"] for n, each in enumerate(drawn["items"]) if each["kind"] == "operation"
    }
    assert {(names[a], names[b]) for a, b, _ in drawn["edges"] if {a, b} <= names.keys()} == truth
    assert not any("guess" in each for each in drawn["tensors"])
