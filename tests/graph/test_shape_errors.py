"""A trace that ends in a shape error opens on the failing call, and marks only what is wrong."""

import functools

import einops
import pytest
import torch
from einops.layers.torch import Rearrange
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn, ones
from torch.nn import functional

import actiscope
from actiscope.graph import shape_errors
from tests.graph.shape_errors import CASES
from tests.twins.zoo import ZOO


def failure_of(trace):
    """The last node, its inputs' shapes, and its marks as shapes and axes."""
    shapes = {edge.tensor: edge.shape for edge in trace.edges}
    node = trace.nodes[-1]
    given = [shapes[name] for name in node.inputs]
    return node, given, {(given[position], axis) for position, axis in node.clashes}


@functools.cache
def outcome_of(name):
    return failure_of(actiscope.trace(CASES[name].run))


@pytest.mark.parametrize("name", CASES)
def test_a_public_error_opens_on_its_call_and_marks_no_innocent_axis(name):
    case, (node, shapes, marks) = CASES[name], outcome_of(name)
    assert (node.op, node.outputs) == (case.call, ())
    assert shapes
    assert node.source[0].endswith("shape_errors.py")
    assert marks <= set(case.axes)
    assert case.is_rank or not node.wrong_rank


def test_nine_in_ten_public_errors_are_marked():
    unmarked = [n for n in CASES if not (outcome_of(n)[0].clashes or outcome_of(n)[0].wrong_rank)]
    assert len(unmarked) <= len(CASES) / 10, unmarked


def assign(x, value):
    x[:, :2] = value


def unpack(x):
    _batch, _tokens, _width = x.shape


ROWS, MASK = ones(2, 3), ones(4, dtype=torch.bool)
LOGITS, IDS = ones(2, 7, 50), ones(2, 7, dtype=torch.long)
WITH_LOGITS = functional.binary_cross_entropy_with_logits
ATTEND = functional.scaled_dot_product_attention


@pytest.mark.parametrize(
    ("function", "args", "call", "clashes", "fix"),
    [
        (WITH_LOGITS, (ones(8, 1), ones(8)), None, [(0, 1)], "squeeze(1) would make [8, 1] fit"),
        (functional.cross_entropy, (LOGITS, IDS), None, [(0, 2), (1, 1)], "transpose(1, 2)"),
        (ATTEND, (*[ones(1, 2, 5, 4)] * 3, ones(5, 6)), None, [(1, 2), (2, 2), (3, 1)], "mask"),
        (lambda *xs: torch.hstack(xs), (ROWS, ones(4, 5)), "hstack", [(0, 0), (1, 0)], "equal"),
        (lambda *xs: torch.cat(xs, axis=1), (ROWS, ones(4, 5)), "cat", [(0, 0), (1, 0)], "equal"),
        (assign, (ROWS, ones(2, 3)), "setitem", [(1, 1)], "[2, 2]"),
        (lambda x, mask: x[mask], (ROWS, MASK), "getitem", [(0, 0), (1, 0)], "mask"),
        (lambda x: x.expand(2, 5), (ROWS,), "expand", [(0, 1)], "length 1"),
        (lambda x, y: x.add_(y), (ones(2, 1), ROWS), "add", [(0, 1), (1, 1)], "in-place"),
        (nn.Conv1d(2, 2, 5), (ones(1, 2, 3),), "conv1d", [(0, 2), (1, 2)], "smaller than"),
        (nn.Conv2d(3, 4, 3), (ones(2, 5, 3, 8, 8),), "conv2d", [], "batch × channels × height"),
        (nn.Conv2d(3, 4, 3), (ones(2, 8, 8, 3),), "conv2d", [(0, 1), (1, 1)], "movedim(3, 1)"),
        (nn.Linear(48, 2), (ones(2, 3, 4, 4),), "linear", [(0, 3), (1, 1)], "flatten(1)"),
        (nn.LSTM(8, 4), (ones(3, 2, 9),), "LSTM", [(0, 2)], "input_size is 8"),
        (
            nn.TransformerEncoderLayer(8, 2, batch_first=True),
            (ones(3, 2, 9),),
            "MultiheadAttention",
            [(0, 2), (1, 2), (2, 2)],
            "embed_dim is 8",
        ),
        (
            lambda x: einops.rearrange(x, "b (h d) -> b h d", h=2),
            (ROWS,),
            "rearrange",
            [(0, 1)],
            "divide",
        ),
        (Rearrange("b c h w -> b (c h w)"), (ROWS,), "rearrange", [], "each axis"),
        (nn.Conv2d(3, 4, 5), (ones(2, 9, 9, 3),), "conv2d", [(0, 1), (1, 1)], "movedim(3, 1)"),
        (lambda x: x.view(4, 400), (ones(3, 16, 5, 5),), "view", [(0, 0)], "1,200 elements"),
        (functional.cross_entropy, (ones(2, 5, 4), ones(2, 1, 4)), None, [(1, 1)], "squeeze(1)"),
        (torch.mul, (ones(2, 5, 4), ones(2, 5)), "mul", [(0, 1), (0, 2), (1, 0), (1, 1)], "(-1)"),
        (lambda x: x.t().view(6), (ROWS,), "view", [], "Use reshape"),
    ],
)
def test_the_marks_and_the_fix(function, args, call, clashes, fix):
    node, _, _ = failure_of(actiscope.trace(function, *args))
    assert (node.op, list(node.clashes)) == (call or function.__name__, clashes)
    assert fix in node.advice


def test_an_error_in_the_users_own_code_opens_there_with_its_arguments():
    node, shapes, marks = failure_of(actiscope.trace(lambda x: unpack(x.exp()), ROWS))
    assert (node.op, shapes, marks) == ("unpack", [(2, 3)], set())
    assert node.source[2] == "_batch, _tokens, _width = x.shape"


@pytest.mark.parametrize(
    ("function", "first", "second"),
    [(torch.add, (2, 20, 8), (1, 10, 8)), (functional.mse_loss, (8, 10), (8,))],
)
@pytest.mark.filterwarnings("ignore")
def test_no_change_is_suggested_that_would_only_hide_the_mistake(function, first, second):
    node = actiscope.trace(function, ones(first), ones(second)).nodes[-1]
    assert node.clashes
    assert "would make" not in node.advice


def test_a_subclass_is_not_judged_by_its_bases_rules():
    class Transposing(nn.LSTM):
        def forward(self, x):
            assert x.mT.shape[1] == 99

    class Adding(nn.MultiheadAttention):
        def forward(self, x):
            return x + ones(5)

    node = actiscope.trace(Transposing(2, 4), ones(1, 2, 3)).nodes[-1]
    assert (node.op, node.clashes, node.advice) == ("Transposing", (), None)
    node = actiscope.trace(Adding(4, 2), ROWS).nodes[-1]
    assert (node.op, node.clashes) == ("add", ((0, 1), (1, 0)))


def objections(trace):
    """What the rules would say of each call that did not raise."""
    found = [(op, shape_errors.explain(op)) for op in trace._flow.ops if op.error is None]
    return [(op.name, each) for op, each in found if each.axes or each.wrong_rank]


CALLS = [
    torch.add,
    torch.Tensor.mul_,
    torch.Tensor.copy_,
    torch.matmul,
    torch.mm,
    torch.bmm,
    torch.cdist,
    torch.Tensor.expand_as,
    torch.Tensor.view_as,
    functional.linear,
    functional.conv1d,
    functional.conv_transpose1d,
    functional.mse_loss,
    functional.prelu,
    functional.cross_entropy,
    WITH_LOGITS,
    lambda a, b: functional.cross_entropy(a, 0 * b.long()),
    lambda a, b: functional.conv1d(a, b, padding=1, dilation=2, groups=2),
    lambda a, b: functional.max_pool1d(a, 3),
    lambda a, b: functional.layer_norm(a, b.shape, b),
    lambda a, b: functional.batch_norm(a, b, b, training=True),
    lambda a, b: ATTEND(a, b, b),
    lambda a, b: ATTEND(a, a, a, b),
    lambda a, b: torch.cat([a, b], -1),
    lambda a, b: torch.stack([a, b]),
    lambda a, b: torch.hstack([a, b]),
    lambda a, b: torch.vstack([a, b]),
    lambda a, b: torch.einsum("...ij,jk", a, b),
    lambda a, b: a.expand(b.shape),
    lambda a, b: a.gather(0, 0 * b.long()),
    lambda a, b: a[b > 0],
    lambda a, b: a[..., 1, :],
    lambda a, b: a.__setitem__((0, slice(2)), b),
]
SHAPES = st.lists(st.integers(1, 3), max_size=4)


@pytest.mark.filterwarnings("ignore")
@settings(max_examples=1500)
@given(st.sampled_from(CALLS), SHAPES, SHAPES, st.booleans())
def test_no_rule_objects_to_shapes_that_torch_accepts(call, first, second, is_alike):
    with torch.no_grad():
        trace = actiscope.trace(call, ones(first), ones(first if is_alike else second))
    assert objections(trace) == []


@pytest.mark.parametrize("name", ZOO)
def test_no_rule_objects_to_a_real_model(name):
    subject = ZOO[name]()
    with torch.no_grad():
        trace = actiscope.trace(subject.loss, subject.model, subject.batch())
    assert (trace.error, objections(trace)) == (None, [])
