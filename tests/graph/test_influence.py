import numpy as np
import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F  # noqa: N812

from tests.graph.checks import ops, traced

LAYERS = st.tuples(
    st.integers(1, 4), st.integers(1, 3), st.integers(0, 2), st.integers(1, 3), st.booleans()
)


@settings(max_examples=60)
@given(st.lists(LAYERS, min_size=1, max_size=4), st.randoms())
def test_the_receptive_field_is_the_textbooks(layers, chance):
    modules, size, jump, padded = [], 1, 1, 0
    for kernel, stride, padding, dilation, is_pool in layers:
        padding = min(padding, kernel // 2)
        window = (kernel, stride, padding, dilation)
        modules += [
            nn.MaxPool2d(*window) if is_pool else nn.Conv2d(2, 2, *window),
            nn.BatchNorm2d(2),
            nn.ReLU(),
        ]
        size += (kernel - 1) * dilation * jump
        padded += padding * jump
        jump *= stride
    trace = traced(
        nn.Sequential(*modules).eval(), torch.randn(1, 2, size + 3 * jump, size + 2 * jump)
    )
    at = [chance.randrange(length) for length in ops(trace)[-1].shape[2:]]
    starts = [each * jump - padded for each in at]
    assume(min(starts) >= 0 and starts[0] <= 3 * jump and starts[1] <= 2 * jump)
    lit = trace.influence("model", (0, 1, *at))["input"].any((0, 1))
    for axis, start in enumerate(starts):
        assert np.flatnonzero(lit.any(1 - axis))[[0, -1]].tolist() == [start, start + size - 1]


CAUSAL = torch.ones(4, 4, dtype=torch.bool).tril(1)
WEIGHT = torch.linspace(-1, 2, 32).view(4, 2, 2, 2)
FUNCTIONS = {
    "pool, ceil": lambda x: F.max_pool2d(x, 2, 3, 1, 1, True),
    "adaptive": lambda x: F.adaptive_max_pool2d(x, (3, 2)),
    "average": lambda x: F.avg_pool2d(x, 3, 2, 1),
    "groups": lambda x: F.conv2d(x, WEIGHT, dilation=2, groups=2),
    "transposed": lambda x: F.conv_transpose2d(x, WEIGHT, stride=2),
    "bicubic": lambda x: F.interpolate(x, (3, 5), mode="bicubic"),
    "reflect": lambda x: F.pad(x, (1, 2, 0, 1), "reflect"),
    "layer norm": lambda x: F.layer_norm(x, (4, 4)),
    "group norm": lambda x: F.group_norm(x, 2),
    "batch norm": lambda x: F.batch_norm(x, None, None, training=True),
    "instance norm": F.instance_norm,
    "normalize": F.normalize,
    "softmax": lambda x: x.softmax(1),
    "max": lambda x: x.max(2).values,
    "maximum": lambda x: torch.max(x, x.flip(0)),
    "top": lambda x: x.topk(2, 1).values,
    "variance": lambda x: x.var((0, 2), keepdim=True),
    "cumsum": lambda x: x.cumsum(3),
    "einsum": lambda x: torch.einsum("bcij,bcjk->bik", x, x.cos()),
    "index": lambda x: x[:, [3, 0], ::2].roll(1, -1),
    "where": lambda x: torch.where(CAUSAL, x, x.flip(1)),
    "masked product": lambda x: (x * CAUSAL) @ x.flip(0),
    "tril": lambda x: x.tril() @ x.flip(0),
    "eager": lambda x: (x @ x.mT / 9).masked_fill(~CAUSAL, -torch.inf).softmax(-1) @ x,
    "additive": lambda x: (x @ x.mT / 9 - 1e4 * ~CAUSAL).softmax(-1) @ x,
    "fused": lambda x: F.scaled_dot_product_attention(
        x / 3, x[:, :2], x[:, 2:], CAUSAL, enable_gqa=True
    ),
    "like": lambda x: torch.zeros_like(x).type_as(x.flip(0)) + x,
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_structure_is_what_changing_an_element_can_change(name):
    function, x = FUNCTIONS[name], torch.randn(2, 4, 4, 4)
    trace, result = traced(lambda x: function(x) + 0, x), function(x)
    changes = torch.zeros(x.numel(), result.numel(), dtype=torch.bool)
    for position in range(x.numel()):
        for value in (-4.0, 4.0, 9.0):
            other = x.flatten().index_fill(0, torch.tensor(position), value).view(x.shape)
            changes[position] |= (function(other) != result).flatten()
    last, chance = ops(trace)[-1].name, np.random.default_rng(0)
    for position in chance.integers(x.numel(), size=6):
        influence = trace.influence("x", np.unravel_index(position, x.shape))
        lit = influence.get(last, np.zeros(result.shape, bool))
        assert lit.flatten().tolist() == changes[position].tolist(), influence.notes
    for position in chance.integers(result.numel(), size=6):
        lit = trace.influence(last, np.unravel_index(position, result.shape)).get(
            "x", np.zeros(x.shape, bool)
        )
        assert lit.flatten().tolist() == changes[:, position].tolist()


@pytest.mark.parametrize("name", FUNCTIONS)
def test_by_gradient_is_the_jacobian(name):
    function, x = FUNCTIONS[name], torch.randn(2, 4, 4, 4)
    trace = traced(lambda x: function(x) + 0, x)
    jacobian, last = torch.autograd.functional.jacobian(function, x).numpy(), ops(trace)[-1]
    index = np.unravel_index(np.abs(jacobian).argmax(), jacobian.shape)
    up = trace.influence(last, index[:-4], by="gradient")["x"]
    np.testing.assert_allclose(up, jacobian[index[:-4]], atol=1e-4)
    down = trace.influence("x", index[-4:], by="gradient")[last.name]
    np.testing.assert_allclose(down, jacobian[(..., *index[-4:])], atol=1e-4)


def test_an_unknown_operation_lights_everything_and_says_so():
    influence = traced(lambda x: torch.linalg.inv(x), torch.eye(3)).influence("linalg_inv", (0, 0))
    assert influence["x"].all()
    assert "linalg_inv" in influence.notes[0]


def test_following_never_touches_the_random_state():
    lstm = nn.LSTM(4, 4, 2, dropout=0.5)

    def noisy(x):
        x = F.scaled_dot_product_attention(x, x, x, dropout_p=0.5) + torch.randn_like(x)
        x = (
            F.rrelu(x, training=True)
            + F.alpha_dropout(x, training=True)
            + F.gumbel_softmax(x)
            + torch.normal(x)
        )
        return lstm(F.dropout(x) + x.sigmoid().bernoulli() + F.fractional_max_pool2d(x, 1, (4, 4)))[
            0
        ]

    trace, state = traced(noisy, torch.randn(2, 4, 4)), torch.get_rng_state()
    for each in ops(trace):
        for by in ("structure", "gradient"):
            trace.influence(each, (0,) * len(each.shape), by=by)
    assert torch.equal(state, torch.get_rng_state())


def test_dropout_keeps_the_mask_that_it_drew():
    trace = traced(lambda x: F.dropout(x, 0.25).sum(), torch.ones(50))
    np.testing.assert_allclose(
        trace.influence("sum", (), by="gradient")["x"], trace.tensor("dropout")
    )


@st.composite
def sums(draw):
    def numbers(least, most, count=2):
        return tuple(draw(st.integers(least, most)) for _ in range(count))

    groups, rank = draw(st.integers(1, 2)), draw(st.integers(1, 3))
    size, stride, dilation = numbers(1, 3, rank), numbers(1, 3, rank), numbers(1, 2, rank)
    padding = tuple(draw(st.integers(0, each // 2)) for each in size)
    image, flag = (*draw(st.sampled_from([(), (2,)])), 4, *[7] * rank), draw(st.booleans())
    conv = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    choices = [
        (f"conv{rank}d", [image, (6, 4 // groups, *size), (6,)], conv),
        (f"conv{rank}d", [image, (6, 4, *size)], {"padding": "same", "dilation": dilation}),
        (f"conv_transpose{rank}d", [image, (4, 3, *size), (3 * groups,)], conv),
        (
            f"max_pool{rank}d",
            [image],
            {"kernel_size": size, "stride": stride, "padding": padding, "ceil_mode": flag},
        ),
        (
            f"avg_pool{rank}d",
            [image],
            {"kernel_size": size, "padding": padding, "count_include_pad": flag},
        ),
        (f"adaptive_{'max' if flag else 'avg'}_pool{rank}d", [image], {"output_size": size}),
        ("linear", [image, (3, 7), (3,)], {}),
        (
            "matmul",
            draw(
                st.sampled_from(
                    [[(2, 1, 3, 4), (5, 4, 2)], [(4,), (2, 4, 3)], [(2, 3, 4), (4,)], [(4,), (4,)]]
                )
            ),
            {},
        ),
        ("baddbmm", [(1, 2), (2, 3, 4), (2, 4, 2)], {"alpha": 0.5, "beta": 3}),
    ]
    return draw(st.sampled_from(choices))


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@settings(max_examples=250)
@given(sums(), st.randoms())
def test_the_products_add_up_to_the_element(case, chance):
    name, shapes, options = case
    function = getattr(F, name, None) or getattr(torch, name)
    operands = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]
    result = function(*operands, **options)
    index = tuple(chance.randrange(length) for length in result.shape)
    trace = traced(lambda: function(*operands, **options)[index])
    terms = trace.terms(ops(trace)[0], index)
    assert terms.products.sum() + terms.bias == pytest.approx(result[index].item())
    assert (terms.value, terms.grad) == (result[index].item(), 1)
    # The loss is this one element, so each factor's gradient is the other factor.
    factor = options.get("alpha", 1)
    np.testing.assert_allclose(
        terms.window_grad * terms.window, factor * terms.weights * terms.window
    )
    if "pool" not in name:
        np.testing.assert_allclose(terms.weights_grad, factor * terms.window)


def test_by_gradient_stops_where_autograd_does():
    model, x = nn.Linear(4, 4), torch.randn(2, 4)

    def loss():
        with torch.no_grad():
            target = 2 * model(x)
        return (model(x) - target + x.clone().fill_(model.bias.sum())).square().sum()

    trace = traced(loss)
    found = trace.influence(trace.nodes[-1], (), by="gradient")["model.bias"]
    np.testing.assert_allclose(found, torch.autograd.grad(loss(), model.bias)[0], rtol=1e-4)


def test_zeros_in_the_data_are_no_mask():
    conv, data = nn.Conv1d(1, 1, 3), torch.tensor([[[0, 0, 0, 0.3, 0.7, 2]]])
    for trace in (
        traced(lambda masked_image: conv(masked_image), data),
        traced(lambda: conv(torch.zeros(1, 1, 6))),
    ):
        assert trace.influence(trace.nodes[-1], (0, 0, 0))["conv.weight"].all()


def test_a_gradient_penalty_depends_on_the_weights():
    model, x = nn.Linear(4, 1), torch.randn(3, 4, requires_grad=True)
    trace = traced(lambda: torch.autograd.grad(model(x).sum(), x, create_graph=True)[0].norm())
    assert trace.influence(trace.nodes[-1], ())["model.weight"].all()
    assert "autograd.grad" in trace.influence(trace.nodes[-1], (), by="gradient").notes[0]


def test_factors_that_are_passed_by_name():
    a, b, c = torch.randn(3, 3, 3)
    for product in (
        lambda: torch.matmul(other=b, input=a),
        lambda: torch.addmm(mat2=b, mat1=a, input=c),
        lambda: torch.baddbmm(batch2=b[None], input=c, batch1=a[None]),
    ):
        trace = traced(product)
        terms = trace.terms(trace.nodes[-1], (0, 0, 1)[-len(trace.nodes[-1].shape) :])
        np.testing.assert_allclose(terms.products, a[0] * b[:, 1], rtol=1e-5)


def test_terms_of_opposite_signs_do_not_cancel():
    x, w = torch.randn(2, 2), torch.randn(2, 2)
    trace = traced(lambda: torch.addmm(x, x, w, beta=-1))
    assert trace.influence("addmm", (0, 0))["x"].tolist() == [[True, True], [False, False]]
