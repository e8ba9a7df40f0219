"""Checkpoints as people really save them, and models that are at hand."""

import argparse
import collections
import copy
import json
import pathlib
import sys
import types
import zipfile

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn

import actiscope
from tests.checkpoint.checks import check_tensors, command, count, net
from tests.checkpoint.test_formats import LEGACY


def facts(report):
    lines = str(report).split("\n\n")[0].splitlines()[1:]
    return {
        name: text.strip() for name, _, text in (each.strip().partition("  ") for each in lines)
    }


def trained():
    model = net()
    optimizer = torch.optim.AdamW(model.parameters(), 0.01)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)
    model(torch.randn(2, 3, 4, 4)).sum().backward()
    optimizer.step()
    scheduler.step()
    return model, optimizer, scheduler


@pytest.mark.parametrize("key", ["state_dict", "model", "net", "params", "g_ema", "whatever"])
@pytest.mark.parametrize("kind", [dict, copy.copy])
def test_a_training_checkpoint(saved, key, kind):
    model, optimizer, scheduler = trained()
    content = {
        "epoch": np.int64(7),
        "global_step": torch.tensor(1234),
        "best_acc1": np.float32(0.75),
        "optimizer": optimizer.state_dict(),
        key: kind(model.state_dict()),
        "scheduler": scheduler.state_dict(),
        "args": argparse.Namespace(
            lr=0.01, data=pathlib.Path("/data/a"), device=torch.device("cuda:1")
        ),
        "rng": {"torch": torch.get_rng_state(), "numpy": np.random.RandomState(0).get_state()},
        "losses": [0.5, float("nan")],
    }
    report = actiscope.inspect(saved(content))
    check_tensors(report, model.state_dict())
    assert (report.models[:2], report.parameters) == ([key, "optimizer"], count(model))
    expected = {
        "Epoch": "7",
        "Step": "1,234",
        "Best": "0.75 (best_acc1)",
        "Optimizer": "Adam or AdamW, lr 0.005",
        "Scheduler": "at step 1, lr 0.005",
    }
    assert facts(report).items() >= expected.items()
    arguments = {"class": "argparse.Namespace", "lr": 0.01, "data": "/data/a", "device": "cuda:1"}
    assert (report.metadata["args"], str(report.metadata["losses"])) == (arguments, "[0.5, nan]")


@pytest.mark.parametrize(
    ("main", "other"),
    [("generator", "discriminator"), ("g", "d"), ("student", "teacher"), ("model", "ema")],
)
def test_several_models_are_all_listed(saved, main, other):
    small, large = net(), nn.Sequential(nn.Linear(50, 50))
    path = saved({other: large.state_dict(), main: small.state_dict()})
    report = actiscope.inspect(path)
    assert report.models == [main, other]
    check_tensors(report, small.state_dict())
    check_tensors(actiscope.inspect(path, model=other), large.state_dict())
    assert torch.equal(report.tensor("0.bias", other), large[0].bias)
    with pytest.raises(KeyError, match="no model 'nobody'"):
        actiscope.inspect(path, model="nobody")


def test_a_larger_table_of_data_is_not_the_model(saved):
    model = net()
    replay = {"observations": torch.rand(900, 8), "actions": torch.rand(900)}
    report = actiscope.inspect(saved({"replay": replay, "q": model.state_dict()}))
    assert (report.models, report.parameters) == (["q", "replay"], count(model))


@pytest.mark.parametrize("kind", [dict, copy.copy])
def test_what_a_loop_adds_to_a_state_dict_is_no_parameter(saved, kind):
    model = net()
    model.loss_weight = nn.Parameter(torch.randn(2))
    rng, best = torch.get_rng_state(), torch.tensor(0.5)
    content = kind(model.state_dict())
    content.update(rng_state=rng, best_acc=best, val_losses=[torch.tensor(2.0), torch.tensor(1.0)])
    report = actiscope.inspect(saved(content))
    check_tensors(report, model.state_dict())
    assert (report.parameters, facts(report)["Best"]) == (count(model), "0.5 (best_acc)")
    assert report.metadata["val_losses"] == [2, 1]
    assert torch.equal(report.tensor("rng_state", "other tensors"), rng)


@pytest.mark.parametrize("is_saved", [True, False])
def test_keys_that_print_alike_are_both_kept(saved, is_saved):
    content = {0: torch.rand(3, 3), "0": torch.rand(2, 2)}
    assert actiscope.inspect(saved(content) if is_saved else content).parameters == 13


@pytest.mark.parametrize(
    "prefix", ["module.", "_orig_mod.", "module._orig_mod.", "_orig_mod.module."]
)
def test_wrappers_prefixes_are_left_off(saved, prefix):
    state = net().state_dict()
    report = actiscope.inspect(saved({prefix + name: each for name, each in state.items()}))
    check_tensors(report, state)
    assert "Prefix removed" in facts(report)


@pytest.mark.filterwarnings("ignore")
def test_a_lightning_file(tmp_path):
    import lightning

    class Task(lightning.LightningModule):
        def __init__(self, rate=0.1):
            super().__init__()
            self.save_hyperparameters()
            self.net = net()

        def training_step(self, batch):
            self.log("loss", 0.25)
            return self.net(batch).sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), self.hparams.rate, momentum=0.9)

    keeper = lightning.pytorch.callbacks.ModelCheckpoint(tmp_path, monitor="loss")
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = lightning.Trainer(max_epochs=1, callbacks=[keeper], accelerator="cpu", **quiet)
    trainer.fit(task := Task(), torch.utils.data.DataLoader(torch.randn(6, 3, 4, 4), 2))
    report = actiscope.inspect(tmp_path)
    check_tensors(report, task.state_dict())
    expected = {"Epoch": "0", "Step": "3", "Best": "0.25 (loss)", "Optimizer": "SGD, lr 0.1"}
    assert facts(report).items() >= expected.items()
    assert report.metadata["hyper_parameters"] == {"rate": 0.1}


@pytest.fixture
def stranger(monkeypatch):
    """A package whose classes can be saved, and that no import finds once it has left."""
    module = types.ModuleType("stranger")
    bases = {"Config": object, "Settings": dict, "Net": nn.Sequential}
    for name, base in bases.items():
        setattr(module, name, type(name, (base,), {"__module__": "stranger"}))
    module.Pair = collections.namedtuple("Pair", "a b", module="stranger")
    module.leave = lambda: monkeypatch.delitem(sys.modules, "stranger")
    monkeypatch.setitem(sys.modules, "stranger", module)
    return module


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("options", [{}, LEGACY, {"pickle_protocol": 5}])
def test_a_whole_module_and_a_config_of_classes_that_are_not_installed(saved, stranger, options):
    model, config = stranger.Net(*net()), stranger.Config()
    config.depth, config.inner, config.pair = 3, stranger.Settings(a=1), stranger.Pair(1, 2)
    config.itself = config
    paths = [saved(model, **options), saved({"model": model, "config": config}, **options)]
    stranger.leave()
    for path in paths:
        report = actiscope.inspect(path)
        check_tensors(report, model.state_dict())
        assert report.parameters == count(model)
        assert "BatchNorm2d" in str(report)
    found = report.metadata["config"]
    assert (found["class"], found["depth"]) == ("stranger.Config", 3)
    assert found["inner"] == {"class": "stranger.Settings", "a": 1}
    assert "stranger" not in sys.modules


def test_one_saved_on_a_gpu(saved, tmp_path):
    state = net().state_dict()
    with zipfile.ZipFile(saved(state)) as old, zipfile.ZipFile(tmp_path / "gpu", "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b"X\3\0\0\0cpu", b"X\6\0\0\0cuda:7"))
    with pytest.raises(RuntimeError, match="CUDA"):
        torch.load(tmp_path / "gpu")
    check_tensors(actiscope.inspect(tmp_path / "gpu"), state)


@pytest.mark.parametrize("way", ["zip", "legacy", "module", "at hand", "dict at hand"])
def test_tied_weights_count_once_and_neighbours_in_a_storage_each(saved, way):
    model = nn.ModuleDict({"embed": nn.Embedding(9, 4), "head": nn.Linear(4, 9, bias=False)})
    model.head.weight = model.embed.weight
    model.update({"q": nn.Linear(2, 2, bias=False), "k": nn.Linear(2, 2, bias=False)})
    model.q.weight, model.k.weight = map(nn.Parameter, torch.randn(4, 2).chunk(2))
    subject = {
        "zip": saved(model.state_dict()),
        "legacy": saved(model.state_dict(), **LEGACY),
        "module": saved(model),
        "at hand": model,
        "dict at hand": model.state_dict(),
    }[way]
    report = actiscope.inspect(subject)
    assert report.parameters == count(model) == 44
    ties = {each.name: each.tied_to for each in report.tensors if each.tied_to}
    assert ties == {"head.weight": "embed.weight"}


@pytest.mark.filterwarnings("ignore")
def test_a_quantized_model(saved):
    model = nn.Sequential(nn.Linear(8, 6), nn.ReLU(), nn.Linear(6, 2))
    quantized = torch.ao.quantization.quantize_dynamic(model)
    for subject in (saved(quantized.state_dict()), saved(quantized), quantized):
        report = actiscope.inspect(subject)
        assert report.parameters == count(model)
        [first] = (each for each in report.tensors if each.shape == (6, 8))
        assert torch.equal(report.tensor(first.name), quantized[0].weight().dequantize())


@pytest.mark.parametrize(
    ("content", "parameters"),
    [
        (torch.ones(3, 4), 12),
        ([torch.ones(3, 4), torch.ones(4)], 16),
        ({"dense": {"kernel": np.ones((3, 4)), "bias": np.ones(4)}}, 16),
        ({"a.weight": torch.ones(3, 4, device="meta")}, 12),
        ({"epoch": 1}, 0),
        ({}, 0),
        (None, 0),
    ],
)
def test_what_is_no_state_dict(saved, tmp_path, content, parameters):
    path = saved(content)
    assert json.loads(command(path, "--json").stdout)["parameters"] == parameters
    assert command(path).exit_code == command(path, "--html", tmp_path / "page").exit_code == 0


def test_safetensors_metadata_and_strict_json(tmp_path):
    state = {
        "a.weight": torch.tensor([[1, float("inf")]]),
        "b.weight": torch.full((2, 2), torch.nan),
    }
    safetensors.torch.save_file(state, path := tmp_path / "model", {"step": "12"})
    found = json.loads(command(path, "--json").stdout, parse_constant=pytest.fail)
    assert found == actiscope.inspect(path).to_dict()
    assert (found["format"], found["parameters"]) == ("safetensors", 6)
    assert found["metadata"] == {"safetensors": {"step": "12"}}
    assert found["architecture"].keys() >= {"family", "config"}
    keys = ("name", "shape", "dtype", "mean", "std", "min", "max", "nan", "inf")
    assert [[each[key] for key in keys] for each in found["tensors"]] == [
        ["a.weight", [1, 2], "float32", 1, 0, 1, 1, 0, 1],
        ["b.weight", [2, 2], "float32", None, None, None, None, 4, 0],
    ]
    assert [each["kind"] for each in found["findings"]] == ["nonfinite"] * 2


def test_a_model_at_hand_is_left_alone_and_the_report_stays_true():
    model = net()
    model.register_state_dict_pre_hook(lambda *_: pytest.fail("a hook was run"))
    before, random = net().state_dict(), torch.get_rng_state()
    report = actiscope.inspect(model)
    assert torch.equal(random, torch.get_rng_state())
    report.tensor("0.weight").zero_()
    assert torch.equal(model[0].weight, before["0.weight"])
    nn.init.zeros_(model[0].weight)
    check_tensors(report, before)
    assert (report.format, report.parameters) == ("in memory", count(model))


def test_a_model_too_large_to_copy_says_when_it_has_changed(monkeypatch):
    monkeypatch.setattr("actiscope.checkpoint.in_memory.MOST_COPIED_BYTES", 0)
    report = actiscope.inspect(model := net())
    check_tensors(report, model.state_dict())
    nn.init.zeros_(model[0].weight)
    with pytest.raises(ValueError, match="has changed since"):
        report.tensor("0.weight")


def test_lazy_and_meta_models_are_listed():
    report = actiscope.inspect(nn.Sequential(nn.Linear(3, 4, device="meta"), nn.LazyLinear(2)))
    assert report.parameters == 16
    assert {each.mean for each in report.tensors} == {None}
    with pytest.raises(TypeError, match="a path, a model or a state dict"):
        actiscope.inspect(3)


def test_metadata_of_unusual_types_can_be_exported(tmp_path):
    step, rate = type("Step", (int,), {})(3), type("Rate", (float,), {})(0.5)
    saved = {"model": net().state_dict(), "step": step, "rate": rate, "done": True, "by": "\udc80<"}
    actiscope.inspect(saved).export(page := tmp_path / "report.html")
    assert r'{"step":3,"rate":0.5,"done":true,"by":"\udc80\u003c"}' in page.read_text("utf-8")
