"""The widget's kernel side, with the real viewer and drawing code."""

import copy
import json
from pathlib import Path

import einops
import msgspec
import nbformat
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

import actiscope
from actiscope.core.actions import Click, GraphCommand, OpenGraph
from actiscope.graph import block_builder, trace_source
from actiscope.graph.outline import Outline
from tests.graph.checks import ops, traced
from tests.support import mlp, run_pasted, train
from tests.twins.zoo import ZOO
from tests.views.looking import SCREEN, Look


@pytest.fixture
def explore():
    opened = []

    def explore(*args, **kwargs):
        opened.append(trace := actiscope.trace(*args, **kwargs))
        look = Look(trace._explorer())
        look.ask = lambda **command: look.do(
            lambda viewer: viewer.graph_provider.apply_request(
                msgspec.convert(command, GraphCommand)
            )
        )
        return trace, look

    yield explore
    for trace in opened:
        assert trace._explorer()._viewer.problem is None
        trace.close()


def panes(look):
    """What each shows, or why it shows nothing."""
    return {
        each.pane.tap: np.asarray(each.snapshot.kept.values.array).reshape(each.snapshot.shape)
        if each.snapshot
        else each.message
        for each in look.do(lambda viewer: viewer.showing())
    }


def parts(look):
    sent = look.do(lambda viewer: msgspec.to_builtins(viewer.graph_provider.parts()))
    return json.loads(json.dumps(sent, allow_nan=False))


def test_stepping_forward_and_then_backward(explore):
    w, x = torch.randn(4, 3, requires_grad=True), torch.randn(3, 2)
    _, look = explore(lambda: (w @ x).relu())
    seen = []
    for _ in range(5):
        seen.append(panes(look))
        look.handle("ArrowRight")
    assert [list(each) for each in seen[:4]] == [
        ["w", "x", "matmul"],
        ["matmul", "relu"],
        ["∇ relu", "∇ matmul"],
        ["∇ matmul", "∇ w"],
    ]
    assert list(seen[4]) == list(seen[3])
    np.testing.assert_array_equal(seen[0]["matmul"], (w @ x).detach())
    np.testing.assert_allclose(seen[3]["∇ w"], (w @ x > 0).float() @ x.T)
    assert "(w @ x).relu()" in parts(look)["step"]["node"]["line"]["text"]


@pytest.mark.parametrize(
    "move",
    [
        lambda x: x.reshape(4, 6),
        lambda x: x.permute(2, 0, 1),
        lambda x: x[:, 1:, ::2],
        lambda x: x.expand(2, -1, -1, -1),
        lambda x: x.split([1, 3], 2)[1],
        lambda x: einops.rearrange(x, "a b (c d) -> (d a) (b c)", d=2),
    ],
)
def test_colours_show_where_each_element_goes(explore, move):
    _, look = explore(move, torch.randn(2, 3, 4))
    before, *_, after = panes(look).values()
    numbers = torch.arange(24).view(2, 3, 4)
    assert (before.tolist(), after.tolist()) == (numbers.tolist(), move(numbers).tolist())
    assert {(each["legend"]["low"], each["legend"]["high"]) for each in look.frame().panes} == {
        (0, 23)
    }


def test_places_count_on_through_a_cat_and_mark_filling(explore):
    _, look = explore(
        lambda a, b: nn.functional.pad(torch.cat([a, b]), (1, 0), value=2),
        torch.ones(2),
        torch.ones(1),
    )
    assert [each.tolist() for each in panes(look).values()] == [[0, 1], [2], [0, 1, 2]]
    look.handle("ArrowRight")
    assert panes(look)["pad"].tolist() == [-1, 0, 1, 2]
    look.ask(do="show", what="step")
    assert panes(look)["pad"].tolist() == [2, 1, 1, 1]


@pytest.mark.parametrize("limit", [trace_source.PANE_BYTES, 400])
@pytest.mark.slow
def test_a_click_greys_all_but_the_window(explore, monkeypatch, limit):
    """With little room, the input is drawn from the peaks of blocks."""
    monkeypatch.setattr(trace_source, "PANE_BYTES", limit)
    trace, look = explore(nn.Conv2d(1, 1, 3, stride=2, bias=False), torch.rand(1, 1, 15, 15))
    left, top, screen = SCREEN.split(3)[2]
    at = left + screen.width * 0.6, top + screen.height * 0.4
    element = look.hover(*at)["element"]
    look.handle(Click(*at))
    row, column = (2 * each for each in element[2:])
    assert parts(look)["following"]["inputs"] == [
        f"input[0, 0, {row}:{row + 3}, {column}:{column + 3}]"
    ]

    pixels, lit = look.frame().pixels, trace.influence("conv2d", element)["input"]
    _, top, screen = SCREEN.split(3)[0]
    seen = set()
    for y in range(top + 2, top + screen.height, 9):
        for x in range(2, screen.width, 9):
            if hover := look.hover(x, y):
                first, last = (json.loads(hover["index"].split(" to ")[n]) for n in (0, -1))
                is_lit = lit[tuple(slice(a, b + 1) for a, b in zip(first, last, strict=True))].any()
                assert (np.ptp(pixels[y, x]) > 0) == is_lit
                seen.add(bool(is_lit))
    assert seen == {True, False}

    look.ask(do="show", what="sum")
    shown = panes(look)
    assert shown["products"].sum() == pytest.approx(
        trace.tensor("conv2d")[tuple(element)].item(), abs=1e-6
    )
    assert shown["∇ window"] == "It has no gradient."
    look.handle("Escape")
    assert parts(look)["following"] is None


@pytest.mark.parametrize("name", ["llama", "swin"])
def test_every_step_of_a_real_model_can_be_drawn(explore, name):
    model, batch, loss, _ = ZOO[name]()
    trace, look = explore(loss, model, batch())
    for is_following in (False, True):
        if is_following:
            trace.select(ops(trace, "linear")[2], (0,) * len(ops(trace, "linear")[2].shape))
        for at in range(is_following, parts(look)["step"]["total"], 5):
            look.ask(do="go to", at=at)
            look.hover(100, 100)
    look.ask(do="memory")
    assert len(parts(look)["memory"]["timeline"]) > len(ops(trace))


def test_repeats_fold_and_no_group_is_large():
    block = lambda: nn.Sequential(nn.Linear(2, 2), nn.ReLU())  # noqa: E731
    model, cell = nn.Sequential(*(block() for _ in range(12))), nn.GRUCell(2, 2)

    def function(x):
        x = model(x)
        for _ in range(300):
            x = cell(x).tanh()
        return [x.repeat(n, 1) for n in range(200)]

    items = Outline(traced(function, torch.ones(1, 2))._flow).content.items
    assert [each.title for each in items if each.kind == "repeat"] == [
        "Sequential × 12",
        "GRUCell, tanh × 300",
    ]
    operations = [each.parent for each in items if each.kind not in ("input", "parameter")]
    assert np.unique(operations, return_counts=True)[1].max() <= 64


def choice(*options):
    return st.sampled_from(options)


FIELDS = {
    "slice": {
        "index": choice(
            "0", ":, 1:", "..., ::2", "[None, -1]", "007:", ":-1, ..., 0", "x.sum()", ""
        )
    },
    "permute": {"order": choice("", "1 0", "(2, 0, 1)", "0,2,3,1", "__import__('os')")},
    "einops": {
        "pattern": choice(
            "... a b -> ... (b a)", "... (a h) -> ... h a", "a -> b", "') or exit() #"
        ),
        "sizes": choice("", "h=2", "h=exit()"),
    },
    "matmul": {
        "with": choice("itself", 'it\'s "w"', "ids", "no such"),
        "as": choice("transposed", "it is"),
    },
    "conv": {
        "kernel": choice("blur", "sobel", "edges", "k"),
        "stride": choice("1", "2", "0"),
        "padding": choice("0", "1"),
    },
    "pool": {"take": choice("max", "avg", "eval"), "size": choice("1", "2", "3")},
    "activation": {
        "function": choice("relu", "gelu", "silu", "tanh", "sigmoid", "abs", "softmax", "dropout")
    },
    "reduce": {
        "take": choice("mean", "sum", "amax", "amin", "std"),
        "axes": choice("0", "-1", "0, 1"),
    },
}
BLOCKS = st.one_of(
    st.tuples(st.just(kind), st.fixed_dictionaries(each)) for kind, each in FIELDS.items()
)


@pytest.mark.filterwarnings("ignore:std")
def test_the_code_of_a_chain_gives_the_tensor_shown(explore):
    tensors = {
        "x": torch.randn(2, 3, 6, 6),
        'it\'s "w"': torch.randn(6, 6).double(),
        "k": torch.randn(4, 3, 2, 2).half(),
        "ids": torch.arange(6),
    }
    _, look = explore(lambda **given: [each + 1 for each in given.values()], **tensors)
    worked = set()

    @settings(max_examples=300)
    @given(choice("x", "x", *tensors, "add"), st.lists(BLOCKS, max_size=4), st.integers(0, 4))
    def check(start, chain, selected):
        blocks = [{"kind": kind, "fields": fields} for kind, fields in chain]
        look.ask(do="build", start=start, blocks=blocks, shown=selected)
        built = parts(look)["chain"]
        assert (built["error"] is None) == (len(built["shapes"]) == len(chain) + 1)
        pasted = run_pasted(built["code"])
        assert list(pasted.shape) == built["shapes"][: selected + 1][-1]
        if pasted.numel():
            np.testing.assert_array_equal([*panes(look).values()][-1], pasted)
        worked.update(kind for kind, _ in chain[: len(built["shapes"]) - 1])

    check()
    assert worked == set(block_builder.PALETTE)


def test_a_chain_starts_from_a_modules_name_and_each_pane_has_code(explore):
    model, x = nn.Sequential(nn.Linear(3, 4), nn.Tanh()), torch.randn(5, 3)
    _, look = explore(model, x)
    look.ask(do="build", start="1", blocks=[{"kind": "permute", "fields": {}}], shown=1)
    for pane, expected in zip(look.frame().panes, (model(x), model(x).T), strict=True):
        assert torch.equal(run_pasted(pane["python"]), expected)


def test_copied_code_finds_its_own_trace_until_that_is_closed(explore):
    (first, look), _ = (explore(torch.neg, torch.full((2, 2), each)) for each in (1.0, 2.0))
    code = look.frame().panes[-1]["python"]
    assert run_pasted(code).unique().tolist() == [-1]
    first.close()
    with pytest.raises(LookupError, match="Copy the code again"):
        run_pasted(code)


def test_a_block_that_would_be_huge_is_refused():
    chain = block_builder.run_chain("x", [("matmul", {})], lambda _name: torch.ones(10**6, 1))
    assert "Add a slice block before it" in chain.error


@pytest.mark.parametrize("name", ["gpt2", "resnet"])
def test_recording_a_live_graph_changes_nothing(watch, name):
    model, batch, loss, _ = ZOO[name]()
    twin, x = copy.deepcopy(model), batch()
    scope = watch(model)
    look = Look(scope)
    for each in (model, twin):
        torch.manual_seed(1)
        optimizer = torch.optim.Adam(each.parameters())
        for step in range(5):
            if step == 2 and each is model:
                look.do(lambda viewer: viewer.graph_provider.apply_request(OpenGraph()))
            loss(each, x).backward()
            optimizer.step()
    assert all(map(torch.equal, model.state_dict().values(), twin.state_dict().values()))
    assert parts(look)["status"] == "Recorded at step 2."
    assert not torch.overrides._get_current_function_mode_stack()
    items = parts(look)["graph"]["items"]
    assert {each["name"] for each in items if each["kind"] == "module"} <= set(scope.taps)
    options = {"labels": x} if name == "gpt2" else {}
    expected = [each.name for each in ops(traced(twin, x, **options))]
    assert [each["name"] for each in items if each["kind"] == "operation"] == expected


def test_a_live_graph_is_refused_where_listening_would_change_the_pass(watch):
    model = nn.TransformerEncoderLayer(4, 2, batch_first=True).eval()
    look = Look(watch(model))
    look.do(lambda viewer: viewer.graph_provider.apply_request(OpenGraph()))
    assert "next forward pass" in parts(look)["status"]
    model(torch.ones(1, 2, 4))
    assert "actiscope.trace" in parts(look)["status"]


def test_a_pass_that_raises_leaves_no_mode_behind(watch):
    look = Look(watch(model := mlp()))
    look.do(lambda viewer: viewer.graph_provider.apply_request(OpenGraph()))
    with pytest.raises(RuntimeError):
        model(torch.ones(1, 777))
    train(model, 1)
    assert not torch.overrides._get_current_function_mode_stack()


def test_a_compiled_function_inside_a_live_pass_still_runs(watch):
    class Gated(nn.Linear):
        def forward(self, x):
            return gate(super().forward(x)).exp()

    gate = torch.compile(lambda x: x.sin() * x, backend="aot_eager", fullgraph=True)
    look, x = Look(watch(model := Gated(3, 3))), torch.randn(2, 3)
    before = model(x)
    look.do(lambda viewer: viewer.graph_provider.apply_request(OpenGraph()))
    assert torch.equal(model(x), before)
    assert "exp" in [each["name"] for each in parts(look)["graph"]["items"]]


def test_the_notebook_runs():
    cells = nbformat.read(Path(__file__).parents[2] / "notebooks/inside-one-pass.ipynb", 4).cells
    names = {}
    for cell in cells:
        if cell.cell_type == "code":
            exec(cell.source, names)
            if "trace" in names:
                names["trace"].close()
    terms, rows = names["terms"], names["trace"].influence("matmul#2", (0, 1, 3, 0))["rows"]
    assert terms.products.sum() + terms.bias == pytest.approx(terms.value, abs=1e-5)
    assert rows.any(-1).tolist() == [[True] * 4 + [False] * 4]
