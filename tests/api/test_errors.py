"""Wrong arguments name the cause and the nearest names."""

import types

import pytest
import torch
from torch import nn

import actiscope
from actiscope.api.arguments import parse_memory
from tests.support import hook_count, mlp, train


@pytest.mark.parametrize(
    ("model", "error", "message"),
    [
        (torch.ones(1), TypeError, "needs a torch.nn.Module or a dict of them, not a Tensor"),
        (nn.Linear, TypeError, "the class Linear. Make an instance"),
        (mlp().state_dict(), TypeError, "for 'first.weight', not a Tensor"),
        (types.SimpleNamespace(actor=mlp()), TypeError, r"watch\(\{'actor': x.actor\}\)"),
        ({}, ValueError, "empty dict"),
    ],
)
def test_not_a_model(model, error, message):
    with pytest.raises(error, match=message):
        actiscope.watch(model)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"include": "frist"}, ValueError, "'frist' matches no module. Nearest: 'first'"),
        ({"include": ["act", "lats*"]}, ValueError, "Nearest: 'last'"),
        ({"include": nn.ReLU6}, ValueError, "ReLU6 matches no module. Nearest: 'ReLU'"),
        ({"include": nn.ReLU()}, ValueError, "not part of the model"),
        ({"include": 3}, TypeError, "globs, module types or modules, not 3"),
        ({"exclude": "*"}, ValueError, "leave no module"),
        ({"budget": 5}, ValueError, "share of the time"),
        ({"every": 0}, ValueError, "whole number of steps"),
        ({"memory": "lots"}, ValueError, "such as '256MB'"),
        ({"memory": 256}, ValueError, "256 bytes"),
        ({"renderer": "cuda"}, ValueError, "cannot be 'cuda'. Nearest: 'cpu'"),
        ({"renderer": "interop"}, RuntimeError, "the model is on no NVIDIA GPU"),
        ({"show": "popup"}, ValueError, "show must be"),
        ({"show": "notebook"}, RuntimeError, "needs a Jupyter kernel"),
    ],
)
def test_wrong_options_leave_no_hook(options, error, message):
    model = mlp()
    with pytest.raises(error, match=message):
        actiscope.watch(model, **options)
    assert hook_count(model) == 0


@pytest.mark.parametrize(
    ("ask", "error", "message"),
    [
        (lambda s: s.stats("lsat"), KeyError, "no tap named 'lsat'. Nearest: 'last'"),
        (lambda s: s.select("lsat"), KeyError, "Nearest: 'last'"),
        (lambda s: s.tensor("first"), KeyError, "left out by include= or exclude="),
        (
            lambda s: s.stats("last", "weights"),
            KeyError,
            "Choose from .*'input_grad', 'weight', 'weight.grad', 'bias'",
        ),
        (lambda s: s.stats("last", phase="trian"), KeyError, "Nearest: 'train'"),
        (lambda s: s.stats("last", "grad", phase="eval"), LookupError, "Gradients were turned off"),
        (lambda s: s.stats("last", turn=2), LookupError, "that many times"),
        (lambda s: s.stats("act.spare"), LookupError, "has not run in any pass"),
        (lambda s: s.capture("lsat").__enter__(), ValueError, "Nearest: 'last'"),
    ],
)
def test_wrong_reads(watch, ask, error, message):
    model = mlp()
    model.act.spare = nn.Tanh()
    scope = watch(model, exclude="first")
    train(model)
    with torch.no_grad():
        model(torch.ones(4))
    with pytest.raises(error, match=message):
        ask(scope)


def test_what_is_awaited_is_named(watch):
    model = mlp()
    scope = watch(model)
    with pytest.raises(LookupError, match="No forward pass yet"):
        scope.stats("last")
    model(torch.ones(4))
    with pytest.raises(LookupError, match="No backward pass has reached this layer yet"):
        scope.stats("last", "grad")


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("256MB", 256e6),
        ("1.5 gb", 1.5e9),
        ("64MiB", 2**26),
        ("2G", 2e9),
        (5_000_000, 5e6),
        (1e9, 1e9),
    ],
)
def test_memory_as_users_write_it(text, size):
    assert parse_memory(text) == size


def test_a_bad_trace_memory_is_called_by_its_name():
    with pytest.raises(ValueError, match=r"^trace_memory must be a size"):
        actiscope.trace(lambda: None, trace_memory="lots")


def test_a_report_is_not_exported_under_the_name_of_another_format(tmp_path):
    torch.save(mlp().state_dict(), tmp_path / "model.pt")
    report, folder = actiscope.inspect(tmp_path / "model.pt"), tmp_path / "new" / "folder"
    for name in ("x.png", "x.PDF", "x.json"):
        with pytest.raises(ValueError, match=rf"'{name}' should end in \.html"):
            report.export(folder / name)
    assert not folder.exists()
    for name in ("x.html", "x.htm", "step-1.5"):
        report.export(folder / name)
        assert (folder / name).read_text().lower().startswith("<!doctype html")


@pytest.mark.parametrize(
    ("exclude", "message"),
    [
        ("frist", "exclude='frist' matches no module. Nearest: 'first'"),
        (["act", "lats*"], "exclude='lats*' matches no module. Nearest: 'last'"),
        (nn.ReLU6, "exclude=ReLU6 matches no module. Nearest: 'ReLU'"),
        (nn.ReLU(), "The ReLU given as exclude is not part of the model."),
    ],
)
def test_an_exclude_that_matches_nothing_is_reported(watch, caplog, exclude, message):
    watch(mlp(), exclude="act")
    assert not caplog.messages
    watch(mlp(), exclude=exclude)
    assert [message in each for each in caplog.messages] == [True]


def test_one_misspelt_name_in_any_list_of_layers_is_an_error(watch):
    scope, names = watch(model := mlp()), ["first", "lats"]
    with pytest.raises(ValueError, match="Nearest: 'last'"), scope.capture(names):
        train(model)
    with pytest.raises(ValueError, match="Nearest: 'last'"):
        actiscope.ModelActivationPrinter(model, names)
