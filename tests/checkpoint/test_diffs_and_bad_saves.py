"""Diffs of several models and of renamed weights, and checkpoints that open but are of no use."""

import copy
import json
import math

import pytest
import torch
from safetensors.torch import save_file
from torch import nn

import actiscope
from tests.checkpoint.checks import net
from tests.twins.zoo import ZOO

pytestmark = pytest.mark.filterwarnings("ignore")


def test_a_diff_compares_every_model_and_says_what_it_left_out():
    head, body = nn.Linear(5, 2), net()
    optimizer = torch.optim.Adam(head.parameters())
    head(torch.ones(5)).sum().backward()
    optimizer.step()
    state = {"model": body.state_dict(), "head": head.state_dict(), "opt": optimizer.state_dict()}
    old, before = head.weight.detach().clone(), actiscope.inspect(state)
    only_body = actiscope.inspect(state, model="model")
    head.weight.data += 1
    diff = before.diff(state | {"ema": body.state_dict()})
    changed = {name: change for name, change in diff.changes.items() if change}
    assert changed == {"head/weight": pytest.approx(math.sqrt(10) / old.norm().item())}
    assert diff.left_out == {"opt": "an optimizer's state", "ema": "only in the second checkpoint"}
    assert "1 changed" in repr(diff)
    assert "left out of the comparison: opt, ema" in repr(diff)
    assert torch.equal(diff.tensor("head/weight", "before"), old)
    assert torch.equal(diff.tensor("head/weight"), head.weight - old)
    assert "left out of the comparison: head" in repr(only_body.diff(state))


def test_a_diff_prints_the_largest_change_first_and_names_what_is_equal():
    before = {name: torch.ones(2, 2) for name in ("frozen", "small", "large", "broken")}
    before["zero"] = torch.zeros(2, 2)
    factors = {"frozen": 1, "small": 1.1, "large": 3, "broken": math.nan, "zero": 1}
    after = {f"{name}.weight": each * torch.ones(2, 2) for name, each in factors.items()}
    diff = actiscope.inspect({f"{name}.weight": each for name, each in before.items()}).diff(after)
    words = [each.removesuffix(".weight") for each in str(diff).split()]
    order = ["broken", "large", "small", "zero", "Equal", "frozen"]
    assert [each for each in words if each in order] == order


def test_a_diff_does_not_rank_a_counter_among_the_weights():
    before = {"bn.weight": torch.ones(4), "bn.num_batches_tracked": torch.tensor(2)}
    after = {"bn.weight": torch.full((4,), 1.5), "bn.num_batches_tracked": torch.tensor(200)}
    weights, counters = str(actiscope.inspect(before).diff(after)).split("Counters that changed")
    assert weights.split()[-2:] == ["bn.weight", "0.5"]
    assert counters.split() == ["bn.num_batches_tracked"]


def test_a_diff_names_a_loose_number_that_differs():
    first, second = ({"model": net().state_dict(), "alpha": torch.tensor([n])} for n in (1.0, 5.0))
    assert "left out of the comparison: alpha" in repr(actiscope.inspect(first).diff(second))
    assert actiscope.inspect(first).diff(first).left_out == {}


@pytest.mark.parametrize("is_nested", [False, True])
def test_a_flattened_optimizer_is_no_model(is_nested):
    from torch.distributed.checkpoint import state_dict

    optimizer = torch.optim.AdamW((model := net()).parameters(), 0.03)
    options = state_dict.StateDictOptions(flatten_optimizer_state_dict=True)
    flat = state_dict.get_optimizer_state_dict(model, optimizer, options=options)
    weights = {"model": model.state_dict()} if is_nested else model.state_dict()
    report = actiscope.inspect({**weights, "optimizer": flat})
    assert report.parameters == sum(each.numel() for each in model.parameters())
    assert "Adam or AdamW, lr 0.03" in str(report)
    assert all(each.level == "note" for each in report.findings)


def with_lora(model):
    import peft

    return peft.get_peft_model(model, peft.LoraConfig(r=2, task_type="CAUSAL_LM"))


@pytest.mark.parametrize(
    ("wrap", "added"),
    [(lambda model: nn.ModuleDict({"net": model}), ""), (with_lora, "lora_"), (None, "lm_head")],
)
def test_a_diff_follows_weights_into_and_out_of_a_wrapper(wrap, added):
    model = ZOO["llama"]().model
    before = actiscope.inspect(model if wrap else model.model)
    model.model.layers[1].self_attn.q_proj.weight.data *= 1.5
    after = actiscope.inspect(wrap(model) if wrap else model)
    diff = before.diff(after)
    ((name, change),) = ((name, change) for name, change in diff.changes.items() if change)
    assert diff.renamed[name].endswith("layers.1.self_attn.q_proj.weight")
    assert change == pytest.approx(0.5)
    assert (diff.removed, bool(diff.added)) == ([], bool(added))
    assert all(added in each for each in diff.added)
    assert after.diff(before).removed == diff.added


def test_a_diff_knows_weight_norms_two_namings_and_weights_that_only_moved():
    model = nn.Sequential(nn.Conv1d(4, 4, 3), nn.Linear(8, 8))
    old, new = copy.deepcopy(model), copy.deepcopy(model)
    nn.utils.weight_norm(old[0])
    nn.utils.parametrizations.weight_norm(new[0]).parametrizations.weight.original0.data *= 2
    state = {name.replace("1.weight", "dense.kernel"): e for name, e in new.state_dict().items()}
    diff = actiscope.inspect(old.state_dict()).diff(state)
    assert diff.renamed == {
        "0.parametrizations.weight.original0": "0.weight_g",
        "0.parametrizations.weight.original1": "0.weight_v",
        "dense.kernel": "1.weight",
    }
    assert sorted(diff.changes.values()) == [0, 0, 0, 0, 1]


def test_other_weights_of_the_same_shape_are_not_taken_for_renamed():
    first, second = ({f"{n}.weight": torch.randn(8, 8), f"{n}.b": torch.zeros(32)} for n in "xy")
    diff = actiscope.inspect(first).diff(second)
    assert (diff.renamed, len(diff.added), len(diff.removed)) == ({}, 2, 2)


def warnings_for(folder, state, **config):
    save_file({name: each.clone() for name, each in state.items()}, folder / "model.safetensors")
    config = {"architectures": ["LlamaForCausalLM"], **config}
    (folder / "config.json").write_text(json.dumps(config))
    found = actiscope.inspect(folder).findings
    return [(each.kind, each.message) for each in found if each.level == "warning"]


def changing(ending, change):
    return lambda state: {n: change(e) if n.endswith(ending) else e for n, e in state.items()}


BAD_SAVES = {
    "no elements": (changing("proj.weight", lambda _: torch.empty(0)), {}, "no_weights"),
    "no tensors": (lambda _: {}, {}, "no_weights"),
    "one axis": (changing("tokens.weight", lambda e: e.flatten()[:99]), {}, "flat_weights"),
    "no weight is quantized": (dict, {"quantization_config": {"bits": 4}}, "config_mismatch"),
    "their values differ": (dict, {"tie_word_embeddings": True}, "config_mismatch"),
}


@pytest.mark.parametrize("words", BAD_SAVES)
def test_a_save_that_is_of_no_use_gets_one_warning(tmp_path, words):
    (spoil, config, kind), state = BAD_SAVES[words], ZOO["llama"]().model.state_dict()
    state["lm_head.weight"] = torch.randn_like(state["lm_head.weight"])
    assert warnings_for(tmp_path, state) == []
    ((found, message),) = warnings_for(tmp_path, spoil(state), **config)
    assert (found, words in message) == (kind, True)


def test_an_adapter_that_is_blank_or_was_not_merged(tmp_path):
    model = with_lora(ZOO["llama"]().model)
    model.save_pretrained(tmp_path / "adapter")
    assert actiscope.inspect(tmp_path / "adapter").findings[0].kind == "blank_adapter"
    assert all(each.level == "note" for each in actiscope.inspect(model).findings)
    for name, each in model.named_parameters():
        each.data += 0.01 * torch.randn_like(each) * ("lora_B" in name)
    model.save_pretrained(tmp_path / "adapter")
    assert all(each.level == "note" for each in actiscope.inspect(tmp_path / "adapter").findings)
    ((_, message),) = warnings_for(tmp_path, model.state_dict())
    assert "merge_and_unload" in message


def test_weights_that_were_on_the_meta_device(tmp_path):
    torch.save(net().to("meta").state_dict(), tmp_path / "m.pt")
    assert actiscope.inspect(tmp_path / "m.pt").findings[0].kind == "no_weights"


def test_a_nan_loss_reads_as_nan_and_is_a_warning(tmp_path):
    state = {"model": net().state_dict(), "best_loss": math.inf, "losses": [math.nan, 1.0]}
    state |= {"class_acc": [0.9, math.nan], "args": {"loss": math.inf}, "loss_clip": math.inf}
    torch.save(state, path := tmp_path / "m.pt")
    assert all(each.level == "note" for each in actiscope.inspect(path).findings)
    torch.save(state | {"val": {"loss": torch.tensor(math.nan)}}, path)
    report = actiscope.inspect(path)
    assert math.isnan(report.metadata["val"]["loss"])
    assert report.findings[0].message.startswith("Its val/loss is NaN")
    assert ('{"loss": NaN}' in str(report), "null" in str(report)) == (True, False)
    assert (
        json.loads(json.dumps(report.to_dict(), allow_nan=False))["metadata"]["best_loss"] is None
    )
