"""An attachment against the scope that it is attached to, which is here in the same process."""

import contextlib
import io
import math
import threading

import numpy as np
import PIL.Image
import pytest
import torch
from torch import nn

import actiscope
from actiscope.core.actions import OpenGraph
from actiscope.core.view import Screen
from tests.io.launching import SCRIPT, stream
from tests.support import assert_describes, eventually, mlp, renderers, train


@pytest.fixture
def attach():
    with contextlib.ExitStack() as stack:
        yield lambda *args, **options: stack.enter_context(actiscope.attach(*args, **options))


def on_viewer(scope, job):
    return scope._viewer.worker.call(lambda: job(scope._viewer))


def test_it_reads_and_draws_what_the_scope_does(watch, attach):
    model = nn.Sequential(nn.Embedding(9, 6), nn.Linear(6, 9)).to(torch.bfloat16)
    scope = watch(model, tokenizer=lambda number: f"word{number}", every=1, renderer="cpu")
    optimizer, tokens = torch.optim.SGD(model.parameters(), lr=0.1), torch.randint(9, (2, 5))
    attached = attach()
    for step in range(12):
        optimizer.zero_grad()
        (output := model(tokens)).float().square().mean().backward()
        optimizer.step()
        scope.log(loss=step)
        if step == 5:
            late = attach()

    for each in (attached, late):
        assert each.taps == scope.taps
        assert torch.equal(each.tensor("1"), output)
        assert_describes(each.stats("1"), output)
        for name, kind in (("0", "output"), ("1", "grad"), ("1", "weight"), ("0", "input")):
            assert each.stats(name, kind) == scope.stats(name, kind)
            assert torch.equal(each.tensor(name, kind), scope.tensor(name, kind))
            for one in (each, scope):
                one.select(name, kind)
            assert np.array_equal(each.screenshot(), scope.screenshot())
        for name in ("1", "loss"):
            np.testing.assert_equal(each.history(name), scope.history(name))
        assert torch.equal(each.tensor("1", pass_index=3), scope.tensor("1", pass_index=3))
        with pytest.raises(KeyError, match="no tap named '7'"):
            each.stats("7")
        with pytest.raises(LookupError, match="nothing trainable comes before it"):
            each.stats("0", "input_grad")


def test_a_large_tensor_comes_cut_down_and_a_zoom_brings_its_exact_values(watch, attach):
    watch(model := nn.Identity(), memory="1GB")
    x = torch.randn(1, 2000, 2000)
    x[0, 1234, 567] = math.nan
    model(x)
    scope = attach()
    scope.select("model", view="grid")
    scope.screenshot()
    kept = on_viewer(scope, lambda viewer: viewer.showing()[0].snapshot.kept)
    assert not kept.cut.exact
    assert np.isnan(kept.values.array).sum() == 1
    on_viewer(scope, lambda viewer: viewer.zoom_to((0, 1234, 567), Screen()))
    scope.screenshot()
    kept = on_viewer(scope, lambda viewer: viewer.showing()[0].snapshot.kept)
    rows, columns = (slice(span.start, span.stop) for span in kept.cut[2:])
    np.testing.assert_array_equal(kept.values.array[0, 0], x[0, rows, columns])
    np.testing.assert_array_equal(scope.tensor("model"), x)


def test_each_viewer_has_its_own_layer_in_focus_until_it_leaves(watch, attach):
    scope = watch(model := mlp(), every=10**6)
    train(model, 3, optimizer := torch.optim.SGD(model.parameters(), lr=0.01))
    viewers = {"act": attach(), "last": attach()}
    for name, each in viewers.items():
        each.select(name)
        stream(each)

    def has_moved():
        train(model, 1, optimizer)
        return all(each.stats(name).step > 5 for name, each in viewers.items())

    eventually(has_moved)
    assert scope.stats("first").step < 3
    viewers["act"].close()
    eventually(lambda: [pane.tap for pane in scope._source.panes] == ["last"])
    viewers["last"].close()
    eventually(lambda: not scope._source.is_live)
    eventually(lambda: not scope._source.data.history._feeds)


def test_pausing_stepping_the_graph_and_a_difference(watch, attach):
    models = {"a": mlp(), "b": mlp()}
    scope, done = watch(models, every=1), threading.Event()
    both = nn.ModuleList(models.values())
    optimizer = torch.optim.SGD(both.parameters(), lr=0.01)

    def loop():
        while not done.wait(0.01):
            optimizer.zero_grad()
            sum(each(torch.ones(3, 4)).sum() for each in both).backward()
            optimizer.step()

    (thread := threading.Thread(target=loop)).start()
    try:
        attached = attach()
        stream(attached)
        breaks = attached._source.data.breaks
        on_viewer(attached, lambda viewer: viewer.graph_provider.apply_request(OpenGraph()))
        parts = attached._source.graph_provider.parts
        eventually(lambda: "graph" in parts())
        # Each model's pass is added as it runs, so the first graph may have only the other's.
        eventually(lambda: "b.act" in [each["name"] for each in parts()["graph"]["items"]])
        on_viewer(attached, lambda viewer: viewer.command("pause"))
        first = eventually(lambda: breaks.halt)
        on_viewer(attached, lambda viewer: viewer.command("step"))
        second = eventually(lambda: breaks.halt is not first and breaks.halt)
        assert second.step == first.step + 1 == scope._source.data.breaks.halt.step
        assert torch.equal(attached.tensor("a.last", "weight.grad"), models["a"].last.weight.grad)
        for each in (attached, scope):
            each.select("a.last", minus="b")
        assert np.array_equal(attached.screenshot(), scope.screenshot())
        attached.close()
        eventually(lambda: scope.stats("a.last").step > second.step + 2)
    finally:
        done.set()
        scope._source.data.breaks.apply_request("resume")
        thread.join()


def test_the_last_state_stays_when_the_scope_closes(watch, attach, tmp_path):
    scope = watch(model := mlp(), guard=True, every=1)
    train(model, 4)
    attached = attach()
    model.last.bias.data[0] = math.nan
    train(model)
    expected = {name: scope.tensor(name) for name in scope.taps}
    attached.export(tmp_path / "page.html")
    scope.close()

    assert not attached.is_running
    assert attached._source.data.breaks.why.startswith("The script has closed its scope.")
    for name, tensor in expected.items():
        np.testing.assert_array_equal(attached.tensor(name), tensor)
    assert [(each.kind, each.tap) for each in attached.findings] == [("nonfinite", "last")]
    assert (tmp_path / "page.html").read_text().count("data:image/") >= 1 + len(expected)
    attached.select("act")
    attached.export(tmp_path / "view.png")
    assert np.array(PIL.Image.open(io.BytesIO((tmp_path / "view.png").read_bytes()))).std() > 10


def test_a_script_is_unchanged_and_starts_no_renderer(launch, attach):
    script = launch(SCRIPT)
    scope = attach(script.pid)
    stream(scope)
    script.says("training")
    scope.select("act")
    assert scope.screenshot().std() > 10
    assert not renderers(script.pid)
    script.tell("stop")
    assert script.wait() == 0
    assert script.output == "training\nequal: True\n"
    eventually(lambda: not scope.is_running)
    assert scope._source.data.breaks.why == "The script has ended. This is its last state."
    assert scope.tensor("head").shape == (4, 3)


def test_what_is_asked_for_wrongly_is_named(watch, attach, launch):
    with pytest.raises(
        LookupError, match=r"No run is watched on this machine\. The script must call"
    ):
        attach()
    idle = launch("-c", "import time; time.sleep(600)")
    with pytest.raises(LookupError, match=f"Process {idle.pid} is not watching a model"):
        attach(idle.pid, timeout=0)
    idle.process.kill()
    with pytest.raises(LookupError, match=f"Process {idle.pid} has ended"):
        attach(idle.pid)
    with pytest.raises(ValueError, match="pid must be a process id"):
        attach(0)
    watch(mlp())
    with pytest.raises(ValueError, match="no rank 1: this run has only rank 0"):
        attach(rank=1)
    assert attach().ranks == [0]


def test_a_rank_that_fails_is_named_and_its_error_is_cut_between_words(launch):
    script = """import atexit
from actiscope.io.live_encoding import ending
atexit.register(lambda: print(ending()))
raise OSError("closed by peer " * 20)
"""
    rank = launch("-c", script, RANK="3")
    rank.wait()
    last = rank.output.splitlines()[-1]
    assert last.startswith("Rank 3 has ended with OSError: closed by peer closed")
    assert " [...]. If another rank failed first" in last


def test_an_earlier_pass_is_that_pass_or_an_error_and_never_a_neighbour(watch):
    scope, outputs = watch(model := mlp(), every=1), []
    for is_captured, passes in ((False, 2), (True, 2), (False, 1)):
        with scope.capture("first") if is_captured else contextlib.nullcontext():
            outputs += [model.first(torch.randn(3, 4)).detach() for _ in range(passes)]
    with actiscope.attach() as attached:
        assert torch.equal(attached.tensor("first", pass_index=2), outputs[2])
        for index in (0, 1):
            with pytest.raises(LookupError, match="not kept"):
                attached.tensor("first", pass_index=index)
