"""A probe, a trace or a comparison leaves every sort of state as an unwatched twin has it."""

import array
import collections
import dataclasses
import functools
import importlib
import itertools
import queue
import random
import signal
import threading
import types
import weakref

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

import actiscope
from tests.support import eventually, script, train

LARGE = 5_000_000  # float32 values; a tensor this large is copied only when it is written


class Stateful(nn.Linear):
    """Each call changes `state` by `advance`, whose result is added to the input."""

    def __init__(self, make, advance):
        super().__init__(4, 4)
        self.state, self.advance = make(), advance

    def forward(self, x):
        return super().forward(x + self.advance(self, x.detach().mean()))


@dataclasses.dataclass(slots=True)
class Slotted:
    total: float = 0.0


class Locked:
    def __init__(self):
        self.lock, self.past = threading.Lock(), []


def frozen(size):
    return nn.Parameter(torch.zeros(size), requires_grad=False)


def appended(container, value):
    container.append(float(value))
    return sum(container) / 10


def counted(mapping, _value):
    mapping[len(mapping)] = 1
    return len(mapping) / 10


def added(owner, name, value):
    setattr(owner, name, getattr(owner, name, 0) + value)
    return getattr(owner, name)


def through_numpy(values, value):
    values += float(value)
    return float(values[0])


def replaced_data(module, value):
    module.state.data = torch.cat([module.state.data, value[None]])
    return module.state.sum()


def new_parameter(module, value):
    module.state = nn.Parameter(module.state + value, requires_grad=False)
    return module.state.sum()


def registered(module, value):
    module.register_buffer(f"b{len(list(module.buffers()))}", value)
    return sum(module.buffers())


def hooked(module, _value):
    module.register_forward_pre_hook(lambda _module, args: args[0] * 0.99)
    return 0


def enqueued(module, value):
    queue, pointer = module.state
    queue[int(pointer) % 5] = value
    pointer += 1
    return queue[:5].sum()


def renormalised(module, _value):
    with torch.no_grad():
        module.weight.mul_(0.9)
    return 0


def written_by_out(module, value):
    return torch.add(module.state, value, out=module.state)[0]


def in_batch_norm(module, value):
    nn.functional.batch_norm(
        torch.stack([value, -3 * value])[:, None], *module.state, training=True
    )
    return module.state[0]


def closure():
    total = 0.0

    def add(value):
        nonlocal total
        return (total := total + float(value))

    return add


WEAKLY_HELD = collections.deque(maxlen=16)


def weakly(refer):
    WEAKLY_HELD.append(Locked())
    return refer(WEAKLY_HELD[-1])


def noise(generator):
    return torch.randn(4, generator=generator)


STATES = {
    "torch generator": (lambda: torch.Generator().manual_seed(1), lambda m, v: noise(m.state)),
    "NumPy generator": (lambda: np.random.default_rng(1), lambda m, v: m.state.random()),
    "RandomState": (lambda: np.random.RandomState(1), lambda m, v: m.state.randn()),
    "Random": (lambda: random.Random(1), lambda m, v: m.state.gauss()),
    "bound method": (lambda: random.Random(1).random, lambda m, v: m.state()),
    "partial": (lambda: functools.partial(appended, []), lambda m, v: m.state(v)),
    "list": (list, lambda m, v: appended(m.state, v)),
    "deque": (lambda: collections.deque(maxlen=3), lambda m, v: appended(m.state, v)),
    "array": (lambda: array.array("d"), lambda m, v: appended(m.state, v)),
    "dict": (dict, lambda m, v: counted(m.state, v)),
    "OrderedDict": (collections.OrderedDict, lambda m, v: counted(m.state, v)),
    "set": (set, lambda m, v: m.state.add(float(v)) or len(m.state) / 10),
    "nested": (lambda: ({"a": [[]]},), lambda m, v: appended(m.state[0]["a"][0], v)),
    "by vars": (list, lambda m, v: appended(vars(m)["state"], v)),
    "number": (int, lambda m, v: added(m, "state", 0.1)),
    "new attribute": (int, lambda m, v: added(m, "later", 0.1)),
    "object": (types.SimpleNamespace, lambda m, v: added(m.state, "total", v)),
    "slots": (Slotted, lambda m, v: added(m.state, "total", v)),
    "object with a lock": (Locked, lambda m, v: appended(m.state.past, v)),
    "NumPy array": (lambda: np.zeros(3), lambda m, v: through_numpy(m.state, v)),
    "tensor": (lambda: torch.zeros(4), lambda m, v: m.state.lerp_(v, 0.1)),
    "large tensor": (lambda: torch.zeros(LARGE), lambda m, v: m.state[:4].lerp_(v, 0.1)),
    "many tensors": (lambda: [*torch.zeros(99, 4)], lambda m, v: m.state[0].lerp_(v, 0.1)),
    "large out=": (lambda: torch.zeros(LARGE), written_by_out),
    "tensor by NumPy": (lambda: torch.zeros(4), lambda m, v: through_numpy(m.state.numpy(), v)),
    "large by NumPy": (lambda: torch.zeros(LARGE), lambda m, v: through_numpy(m.state.numpy(), v)),
    "closure": (closure, lambda m, v: m.state(v)),
    "array of lists": (lambda: np.array([[], [0]], object), lambda m, v: appended(m.state[0], v)),
    "weak reference": (lambda: weakly(weakref.ref), lambda m, v: appended(m.state().past, v)),
    "weak proxy": (lambda: weakly(weakref.proxy), lambda m, v: appended(m.state.past, v)),
    "sparse tensor": (lambda: torch.ones(4).to_sparse(), lambda m, v: m.state.mul_(0.9).to_dense()),
    "running statistics": (lambda: (torch.zeros(1), torch.ones(1)), in_batch_norm),
    "codebook": (lambda: frozen(4), lambda m, v: m.state.data.lerp_(v, 0.1)),
    "large codebook": (lambda: frozen(LARGE), lambda m, v: m.state.data[:4].lerp_(v, 0.1)),
    "queue and pointer": (lambda: nn.ParameterList([frozen(LARGE), frozen(1)]), enqueued),
    "trained weight": (int, renormalised),
    "replaced data": (lambda: frozen(1), replaced_data),
    "new parameter": (lambda: frozen(1), new_parameter),
    "new buffer": (int, registered),
    "new hook": (int, hooked),
    "module in a list": (lambda: [Stateful(*STATES["list"])], lambda m, v: m.state[0](v.expand(4))),
}


def trained(make, side_run=None, *, steps=6):
    """The student's weights and the random state. `make` gives a student and a loss function."""
    torch.manual_seed(0)
    student, loss_of = make()
    optimizer = torch.optim.SGD(student.parameters(), lr=0.05, momentum=0.5)
    between = side_run(student, loss_of) if side_run else None
    for _ in range(steps):
        optimizer.zero_grad()
        loss_of(torch.randn(8, 4)).backward()
        optimizer.step()
        if between:
            between()
    return [*(each.detach() for each in student.parameters()), torch.get_rng_state()]


def assert_like_twin(make, side_run):
    twin, ours = trained(make), trained(make, side_run)
    assert all(torch.equal(a, b) for a, b in zip(twin, ours, strict=True))
    assert twin[0].isfinite().all()


def alone(model):
    return model, lambda x: model(x).square().mean()


@pytest.fixture
def probing(watch):
    """Probes after every update. The test fails if the probe was stopped or never ran."""
    runs = []

    def side_run(student, loss_of):
        watch(student).probe("fixed", lambda: runs.append(loss_of(torch.ones(3, 4))), every=1)

    yield side_run
    assert len(runs) >= 6


def tracing(_student, loss_of):
    def run():
        assert actiscope.trace(loss_of, torch.ones(3, 4)).error is None

    return run


def comparing(student, _loss_of):
    def run():
        assert actiscope.compare(student, student, torch.ones(3, 4)).ranked[0].largest == 0

    return run


@pytest.fixture(params=["probe", "trace", "compare"])
def side_run(request):
    others = {"trace": tracing, "compare": comparing}
    return others.get(request.param) or request.getfixturevalue("probing")


@pytest.mark.parametrize("state", STATES)
def test_a_models_own_state_comes_back(side_run, state):
    assert_like_twin(lambda: alone(nn.Sequential(Stateful(*STATES[state]))), side_run)


@pytest.mark.parametrize("state", STATES)
def test_each_state_would_show_in_training_if_it_were_not_put_back(state):
    def make():
        return alone(Stateful(*STATES[state]))

    def unprotected(_student, loss_of):
        return lambda: loss_of(torch.ones(3, 4))

    assert not torch.equal(trained(make)[0], trained(make, unprotected)[0])


@pytest.mark.parametrize("call", ["__call__", "forward"])
@pytest.mark.parametrize("state", STATES)
def test_so_does_that_of_a_teacher_that_is_not_watched(probing, state, call):
    def make():
        student, teacher = nn.Linear(4, 4), Stateful(*STATES[state])
        return student, lambda x: (student(x) - getattr(teacher, call)(x)).square().mean()

    assert_like_twin(make, probing)


@settings(max_examples=15)
@given(st.lists(st.sampled_from([e for e in STATES if "large" not in e]), min_size=2, max_size=4))
def test_any_stack_of_such_layers_comes_back(states):
    def make():
        layers = [each for name in states for each in (Stateful(*STATES[name]), nn.Tanh())]
        return alone(nn.Sequential(*layers, layers[0]))

    scopes = []

    def probing(student, loss_of):
        scopes.append(actiscope.watch(student))
        scopes[0].probe("fixed", lambda: loss_of(torch.ones(3, 4)), every=1)

    assert_like_twin(make, probing)
    with scopes[0] as scope:
        assert (scope.problems, scope.stats("0", phase="fixed").step) == ([], 6)


RANDOM, CALLS, LOSSES = None, 0, []


class Helper:
    def note(self, value):
        note_loss(value)


class UsesGlobals(nn.Linear):
    instances_called, helper = 0, Helper()

    @torch.enable_grad()
    def forward(self, x):
        global CALLS
        CALLS += 1
        UsesGlobals.instances_called += 1
        self.helper.note(x.square().mean().item())
        return super().forward(x + RANDOM.random() + (CALLS + self.instances_called) / 10)


class Inherits(UsesGlobals):
    def forward(self, x):
        return super().forward(x) + sum(LOSSES) / 10


def note_loss(value):
    LOSSES.append(value)


def test_what_forward_and_hooks_keep_outside_the_model_comes_back(side_run):
    def make():
        global RANDOM, CALLS
        RANDOM, CALLS, UsesGlobals.instances_called = np.random.default_rng(0), 0, 0
        LOSSES.clear()
        model, features = Inherits(4, 4), []
        model.register_forward_hook(lambda _module, _args, output: features.append(output))

        def loss_of(x):
            return model(x).square().mean() * len(features) / 10

        return model, loss_of

    assert_like_twin(make, side_run)


class Scripted(nn.Module):
    past: list[float]

    def __init__(self):
        super().__init__()
        self.norm, self.calls, self.past = nn.BatchNorm1d(4), 0, [0.0]

    def forward(self, x):
        self.calls += 1
        self.past.append(1.0)
        return self.norm(x) + self.norm.running_mean.clone() + (self.calls + len(self.past)) / 10


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_scripted_modules_state_comes_back(side_run):
    def make():
        return alone(nn.Sequential(nn.Linear(4, 4), script(Scripted())))

    trained(make)  # TorchScript rounds differently until it has optimised the class's code
    assert_like_twin(make, side_run)


def test_a_lazy_module_is_left_to_its_first_real_call(side_run):
    def make():
        model = nn.Sequential(nn.Linear(4, 4), nn.LazyLinear(4), nn.LazyBatchNorm1d())
        calls = itertools.count()
        # Training reaches the lazy layers only after side runs have.
        return model, lambda x: (model if len(x) == 3 or next(calls) > 2 else model[0])(x)[0].sum()

    assert_like_twin(make, side_run)


def test_a_probe_that_fine_tunes_the_model_and_steps_its_optimizer_is_undone(watch):
    def weights(probed):
        torch.manual_seed(0)
        model = nn.Linear(4, 4)
        optimizer = torch.optim.Adam(model.parameters(), lr=0.1)

        def step():
            with torch.enable_grad():
                model(torch.randn(8, 4)).square().mean().backward()
            optimizer.step()

        if probed:
            watch(model).probe("adapted", step, every=1)
        for _ in range(4):
            step()
        return model.weight

    assert torch.equal(weights(True), weights(False))


def test_a_backward_pass_that_is_still_to_come_is_not_disturbed(watch):
    """The generator's graph is made before the critic's update, as in many GAN loops."""

    def gradient(probed):
        torch.manual_seed(0)
        generator, critic = Stateful(*STATES["trained weight"]), nn.Linear(4, 1)
        optimizer, x = torch.optim.SGD(critic.parameters(), 0.1), torch.ones(2, 4).requires_grad_()
        if probed:
            watch(critic).probe("fixed", lambda: critic(generator(x)), every=1)
        fake = generator(x)
        critic(fake.detach()).sum().backward()
        optimizer.step()
        critic(fake).sum().backward()
        return x.grad

    assert torch.equal(gradient(True), gradient(False))


def test_what_the_probes_own_function_collects_is_kept(watch):
    model, outputs, table = nn.Sequential(nn.Linear(4, 4), nn.ReLU(True)), [], torch.zeros(6, 4)
    x = torch.randn(4)

    def collect():
        with model[1].register_forward_hook(lambda _module, _args, y: outputs.append(y)):
            table[len(outputs) - 1] = model(x)

    trained(lambda: alone(model), lambda *_: watch(model).probe("fixed", collect, every=1))
    assert torch.equal(table, torch.stack(outputs))
    assert torch.equal(table[-1], model(x))
    assert table.any()


def test_so_are_a_sum_that_its_own_hook_keeps_and_a_cache_that_it_passes_in(watch):
    class Caching(nn.Linear):
        def forward(self, x, cache=None):
            if cache is not None:
                cache.rows[cache.length], cache.length = x, cache.length + 1
            return super().forward(x)

    model, total = Caching(4, 4), torch.zeros(())
    cache = types.SimpleNamespace(rows=torch.zeros(9, 4), length=0)

    def collect():
        with model.register_forward_hook(lambda _m, _a, y: y + 0 * total.add_(1)):
            model(torch.ones(4), cache)

    watch(model).probe("fixed", collect, every=1)
    train(model, 3)
    assert total == cache.length == cache.rows[:, 0].sum() == 3


def test_a_trace_puts_back_a_cache_that_is_passed_in_whole():
    def fill(cache, x):
        cache.rows[cache.length], cache.length = x, cache.length + 1

    cache = types.SimpleNamespace(rows=torch.zeros(9, 4), length=0)
    assert actiscope.trace(fill, cache, torch.ones(4)).error is None
    assert (cache.length, cache.rows.any()) == (0, False)


def test_an_optimizer_that_moves_the_weights_for_evaluation_comes_back_with_them(watch):
    class WithModes(torch.optim.SGD):
        shift = 0

        def set_shift(self, shift):
            for each in self.param_groups[0]["params"]:
                each.data += shift - self.shift
            self.shift = shift

    def weight(probed):
        torch.manual_seed(0)
        optimizer = WithModes((model := nn.Linear(4, 4)).parameters(), lr=0.01)
        if probed:
            watch(model).probe("a", lambda: (optimizer.set_shift(1), model(torch.ones(4))), every=1)
        for _ in range(4):
            optimizer.set_shift(0)
            train(model, 1, optimizer)
        return model.weight

    assert torch.equal(weight(True), weight(False))


def test_what_another_thread_adds_to_a_replay_buffer_meanwhile_is_kept(watch):
    replay, is_done = Locked(), threading.Event()
    model, sent = Stateful(lambda: replay, lambda m, v: len(m.state.past) * 0), []

    def act():
        while not is_done.wait(0.001):
            replay.past.append(0)
            sent.append(0)

    def probe():
        model(torch.ones(4))
        count = len(sent)
        eventually(lambda: len(sent) > count + 1)

    (actor := threading.Thread(target=act)).start()
    watch(model).probe("fixed", probe, every=1)
    eventually(lambda: sent)
    train(model, 3)
    is_done.set()
    actor.join()
    assert len(replay.past) == len(sent)


def test_a_flag_that_a_signal_handler_sets_meanwhile_is_kept(watch):
    settings = types.SimpleNamespace(shift=0, must_stop=False)
    model = Stateful(lambda: settings, lambda m, v: m.state.shift)

    def stop(*_):
        settings.must_stop = True

    before = signal.signal(signal.SIGUSR1, stop)
    watch(model).probe("a", lambda: (model(torch.ones(4)), signal.raise_signal(signal.SIGUSR1)), 1)
    train(model)
    assert signal.signal(signal.SIGUSR1, before) is stop
    assert settings.must_stop


@pytest.mark.filterwarnings("ignore")
def test_a_lightning_trainer_that_forward_reads_is_left_alone(watch, tmp_path):
    importlib.import_module("tests.twins.zoo")  # it lets Lightning import torchvision
    lightning = importlib.import_module("lightning")

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(4, 1)

        def forward(self, x):
            return self.layer(x) * (1 + self.global_step)

        def training_step(self, batch, _index):
            return self(batch).square().mean()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.001)

    def probe():
        model(torch.ones(4))
        trainer.should_stop = True

    quiet = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False}
    model, trainer = Model(), lightning.Trainer(max_epochs=1, default_root_dir=tmp_path, **quiet)
    watch(model).probe("fixed", probe, every=3)
    trainer.fit(model, torch.utils.data.DataLoader(torch.ones(9, 4)))
    assert trainer.global_step == 3


def test_large_weights_that_are_only_read_are_not_copied(watch):
    model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, LARGE // 4).requires_grad_(False))
    scope = watch(model, "0")
    scope.probe("fixed", lambda: model(torch.ones(4)), every=1)
    optimizer = torch.optim.SGD(model[0].parameters(), lr=0.1)
    model[0](torch.ones(4)).sum().backward()
    with torch.profiler.profile(profile_memory=True) as profile:
        optimizer.step()
    allocations = [each.cpu_memory_usage for each in profile.events()]
    assert LARGE <= max(allocations) < model[1].weight.nbytes
    assert scope.stats("0", phase="fixed").step == 1


def fifo():
    waiting = queue.Queue()
    for number in range(20):
        waiting.put(number / 10)
    return waiting


REFUSED = {
    "generator": (lambda: (n / 10 for n in range(99)), lambda m, v: next(m.state)),
    "count": (lambda: {"a": itertools.count()}, lambda m, v: next(m.state["a"]) / 10),
    "cycle": (lambda: (itertools.cycle([0, 1, 2]),), lambda m, v: next(m.state[0])),
    "list_iterator": (lambda: iter([0, 1, 2] * 9).__next__, lambda m, v: m.state()),
    "Queue": (fifo, lambda m, v: m.state.get_nowait()),
}


@pytest.mark.parametrize("kind", REFUSED)
def test_what_cannot_be_put_back_is_refused_before_it_is_used(kind, caplog):
    reason, scopes = f"Stateful.state holds a {kind}, which could not be put back", []

    def side_runs(student, loss_of):
        scopes.append(actiscope.watch(student))
        scopes[0].probe("fixed", lambda: loss_of(torch.ones(3, 4)), every=1)
        assert reason in str(actiscope.trace(student, torch.ones(3, 4)).error)
        with pytest.raises(RuntimeError, match=reason):
            actiscope.compare(student, student, torch.ones(3, 4))

    assert_like_twin(lambda: alone(Stateful(*REFUSED[kind])), side_runs)
    with scopes[0] as scope:
        assert reason in scope.problems[0]
    assert reason in caplog.text


def test_an_iterator_that_the_call_does_not_use_is_no_obstacle(side_run):
    def make():
        trainer = types.SimpleNamespace(epoch=0.5, batches=(each for each in range(9)))
        model = Stateful(lambda: trainer, lambda m, v: m.state.epoch)
        return model, lambda x: model(x).square().mean() + (len(x) == 8 and next(trainer.batches))

    assert_like_twin(make, side_run)


def test_state_past_the_limit_is_refused(caplog):
    def side_run(student, loss_of):
        actiscope.watch(student).probe("fixed", lambda: loss_of(torch.ones(3, 4)), every=1)

    huge = np.zeros(2_100_000_000, np.uint8)  # untouched pages take no memory
    assert_like_twin(lambda: alone(Stateful(lambda: huge, lambda m, v: m.state[0])), side_run)
    assert "Stateful.state takes the model's state past 2 GB of arrays" in caplog.text


def test_comparing_leaves_compiled_code_compiled_and_its_writes_undone(capsys):
    def backend(graph, _inputs):
        return lambda *inputs: print("compiled code ran") or graph(*inputs)

    model = Stateful(*STATES["large codebook"])
    model.advance = lambda m, v: m.state[:4].lerp_(v, 0.1)
    compiled, x = torch.compile(model, backend=backend), torch.ones(3, 4)
    assert actiscope.compare(model, compiled, x).ranked[0].largest == 0
    assert not model.state.any()
    with torch.no_grad():
        compiled(x)
    assert capsys.readouterr().out.count("compiled code ran") == 2


@pytest.mark.parametrize("by", ["thread", "process"])
def test_an_update_that_someone_else_makes_meanwhile_is_kept(watch, by):
    """As in Hogwild training. Another process's write moves no version counter, like NumPy's."""
    model = nn.Linear(4, 4).share_memory() if by == "process" else nn.Linear(4, 4)
    weight = model.weight.detach()
    update = weight.numpy().fill if by == "process" else weight.fill_

    def probe():
        model(torch.ones(4))
        (other := threading.Thread(target=update, args=[7])).start()
        other.join()

    watch(model).probe("fixed", probe, every=1)
    train(model)
    assert (model.weight == 7).all()
