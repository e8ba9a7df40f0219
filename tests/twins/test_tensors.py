"""Any tensor is described truly, or says why it is not."""

from random import Random

import pytest
import torch
from torch import nn
from torch.testing._internal.two_tensor import TwoTensor

from tests.support import assert_describes
from tests.twins.oracle import assert_same
from tests.widget import first_update

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

DTYPES = {each for each in vars(torch).values() if isinstance(each, torch.dtype)}
UNQUANTIZED = sorted((each for each in DTYPES if not str(each).startswith("torch.q")), key=str)


def values():
    return torch.arange(24.0).view(2, 3, 4) - 5


class Tagged(torch.Tensor):
    calls = 0

    @classmethod
    def __torch_function__(cls, *args, **kwargs):
        cls.calls += 1
        return super().__torch_function__(*args, **kwargs)


def seen(watch, tensor, **options):
    model = nn.Identity()
    scope = watch(model, **options)
    assert model(tensor) is tensor
    return scope


@pytest.mark.parametrize("dtype", UNQUANTIZED, ids=str)
def test_every_dtype(watch, dtype):
    try:
        tensor = values().abs().to(dtype)
    except (RuntimeError, NotImplementedError):
        with pytest.raises(LookupError, match="tensor's dtype is"):
            seen(watch, torch.empty(4, dtype=dtype)).stats("model")
    else:
        stats = seen(watch, tensor).stats("model")
        assert f"torch.{stats.dtype}" == str(dtype)
        assert_describes(stats, tensor)


def test_bfloat16_keeps_its_range(watch):
    tensor = torch.tensor([1e30, -1e-30, 3e38], dtype=torch.bfloat16)
    assert_same(seen(watch, tensor).tensor("model"), tensor)


@pytest.mark.parametrize(
    ("make", "plain"),
    [
        (lambda x: x.sum(), None),
        (lambda x: x[:1].expand(7, 3, 4), None),
        (lambda x: x.flatten().unfold(0, 5, 2), None),
        (lambda x: x[None].to(memory_format=torch.channels_last), None),
        (lambda x: x.view(2, 1, 1, 3, 1, 2, 1, 2), None),
        (lambda x: torch.complex(x, x).conj(), torch.Tensor.resolve_conj),
        (lambda x: torch.complex(x, x).conj().imag, torch.Tensor.resolve_neg),
        (lambda x: x.to_sparse(), torch.Tensor.to_dense),
        (lambda x: x[0].to_sparse_csr(), torch.Tensor.to_dense),
        (lambda x: x.to_mkldnn(), torch.Tensor.to_dense),
        (lambda x: torch.quantize_per_tensor(x, 0.5, 20, torch.quint8), torch.dequantize),
        (lambda x: torch.nested.nested_tensor([x[0], x[1, :2]]), lambda _: values().flatten()[:20]),
        (
            lambda x: torch.nested.nested_tensor([x[0], x[1, :2]], layout=torch.jagged),
            lambda x: x.values(),
        ),
    ],
    ids=[
        *("scalar", "broadcast", "overlapping", "channels last", "eight axes", "conjugate"),
        *("negated", "coo", "csr", "mkldnn", "quantized", "nested", "jagged"),
    ],
)
def test_every_layout(watch, make, plain):
    tensor = make(values())
    scope, expected = seen(watch, tensor), plain(tensor) if plain else tensor
    assert_describes(scope.stats("model"), expected)
    assert_same(scope.tensor("model"), expected)
    assert scope.screenshot().std() > 0


def test_any_view_of_a_storage(watch):
    model, random = nn.Identity(), Random(0)
    scope, storage = watch(model, every=1), torch.randn(4000)
    for _ in range(300):
        shape = [random.randint(1, 5) for _ in range(random.randint(0, 4))]
        strides = [random.choice([0, 1, 1, 2, 3, 5, 25, 125]) for _ in shape]
        dtype = random.choice([torch.float32, torch.float64, torch.float16, torch.bfloat16])
        view = storage.to(dtype).as_strided(shape, strides, random.randint(0, 9))
        model(view)
        assert_same(scope.tensor("model"), view)


def test_a_subclass_is_read_without_its_knowing(watch):
    tensor = values().requires_grad_().mul(1).as_subclass(Tagged)
    before = Tagged.calls
    scope = seen(watch, tensor)
    assert Tagged.calls == before
    assert_same(scope.tensor("model"), values())


def test_a_tensor_far_larger_than_memory_has_exact_statistics_and_its_peak(watch):
    tensor = torch.randn(3000, 4000)
    tensor[2345, 77], tensor[5, 5] = 1e6, torch.nan
    scope = seen(watch, tensor, memory="1MB")
    assert_describes(scope.stats("model"), tensor)
    assert first_update(scope)["bytes"]["host"] <= 2**20


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: TwoTensor(values(), values()), "TwoTensor"),
        (lambda: torch._subclasses.FakeTensorMode().from_tensor(values()), "FakeTensor"),
        (lambda: torch.ones(1).expand(10**6, 10**6), "broadcast view"),
        (nn.UninitializedParameter, "lazy"),
    ],
)
def test_the_rest_say_why(watch, make, reason):
    with pytest.raises(LookupError, match=reason):
        seen(watch, make()).stats("model")


def test_a_huge_sparse_tensor_has_statistics_though_it_is_never_made_dense(watch):
    scope = seen(watch, torch.sparse_coo_tensor([[0], [0]], [2.0], (10**6, 10**6)))
    stats = scope.stats("model")
    assert (stats.min, stats.max, stats.zeros) == (0, 2, 10**12 - 1)
    with pytest.raises(LookupError, match="sparse"):
        scope.tensor("model")


def test_a_storage_that_was_freed_is_not_read(watch):
    tensor = values()
    tensor.untyped_storage().resize_(0)
    with pytest.raises(LookupError, match="freed"):
        seen(watch, tensor).stats("model")


def test_an_output_that_contains_itself(watch):
    output = [values()]
    output.append(output)
    assert_same(seen(watch, output).tensor("model"), values())
