"""Several ranks as threads of this process, on a real TCPStore."""

import functools
import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from torch import nn

import actiscope
from actiscope.capture.job import DistributedJob
from actiscope.core.actions import Key
from actiscope.core.view import Screen
from actiscope.io import discovery, job_store, protocol, server
from actiscope.io.job_store import Cipher
from actiscope.io.protocol import NonFiniteInfo, RankReport
from actiscope.io.ranks import Ranks, RankTable
from actiscope.io.request_handler import Reporter, RequestHandler
from actiscope.ui.actions import apply_action
from actiscope.ui.overview import BROKEN, FIRST_LEVEL, LEVELS, RankMap
from tests.io.launching import SECRET, banner, loopback_store, press, reporting_ranks
from tests.support import eventually, mlp, train


class Ranked:
    """Watches each model as one more rank, of four.

    With a secret, ranks after the first have folders of their own, as on other machines.
    """

    def __init__(self, watch, monkeypatch, secret):
        self.store, self._doors = loopback_store(), []
        self._watch, self._monkeypatch, self._is_spread = watch, monkeypatch, bool(secret)
        monkeypatch.setenv("TORCHELASTIC_USE_AGENT_STORE", "True")
        monkeypatch.setenv("ACTISCOPE_SECRET", secret)

    def __call__(self, model, rank, host="127.0.0.1", **options):
        patch, address = self._monkeypatch, (host, self.store.port)
        patch.setattr(server, "_open", [])
        patch.setattr(server, "current_job", lambda: DistributedJob(rank, 4, address))
        with patch.context() as meanwhile:
            if self._is_spread and self._doors:
                meanwhile.setenv("ACTISCOPE_RUNS", str(discovery.folder() / "elsewhere"))
            scope = self._watch(model, **options)
        (new,) = server._open
        eventually(lambda: new.ranks == 4 and (new.agent or not self._is_spread))
        patch.setattr(new, "_join_job", lambda: None)  # the next rank's job is not its own
        self._doors.append(new)
        patch.setattr(server, "_open", self._doors)
        return scope


@pytest.fixture
def local_job(monkeypatch, watch):
    return Ranked(watch, monkeypatch, "")


@pytest.fixture
def spread_job(monkeypatch, watch):
    return Ranked(watch, monkeypatch, SECRET)


@pytest.fixture(params=["local_job", "spread_job"])
def job(request):
    return request.getfixturevalue(request.param)


def test_with_no_secret_nothing_goes_into_the_store(local_job, monkeypatch):
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    for rank in (0, 2):
        local_job(model := nn.Identity(), rank)
        model(torch.full((2, 2), float(rank)))
    with actiscope.attach(rank=2) as scope:
        assert (scope.ranks, scope.tensor("model").tolist()) == ([0, 2], [[2, 2], [2, 2]])
        eventually(lambda: reporting_ranks(scope) == [0, 2])
        assert "Ranks 1 and 3 cannot be seen from this machine" in banner(scope)
        assert "ACTISCOPE_SECRET" in banner(scope)
        assert local_job.store.list_keys() == []


def test_a_job_on_loopback_is_one_run_and_names_no_other_machine(local_job):
    local_job(nn.Identity(), 0)
    local_job(nn.Identity(), 1, host="localhost")
    with actiscope.attach(rank=1) as scope:
        assert (scope.ranks, banner(scope)) == ([0, 1], "")


def test_turning_to_a_rank_that_has_ended_leaves_the_others_in_view(local_job, monkeypatch):
    monkeypatch.setattr("actiscope.io.client._SILENCE", 2.0)
    local_job(model := mlp(), 0)
    other = local_job(mlp(), 1)
    train(model)
    with actiscope.attach(rank=0) as scope:
        eventually(lambda: reporting_ranks(scope) == [0, 1])
        other.close()
        eventually(lambda: scope._source.ranks.latest[1].is_over)
        with pytest.raises(LookupError, match="Rank 1 cannot be shown: it does not answer"):
            scope.rank = 1
        assert (scope.is_running, scope.stats("last").shape) == (True, (3, 2))


def test_a_short_secret_is_not_used(local_job, monkeypatch, caplog):
    monkeypatch.setenv("ACTISCOPE_SECRET", "1234")
    local_job(nn.Identity(), 0)
    eventually(lambda: "ACTISCOPE_SECRET has fewer than 16 characters" in caplog.text)
    with actiscope.attach():
        assert local_job.store.list_keys() == []


def test_a_rank_with_another_secret_is_not_reached(spread_job, monkeypatch):
    monkeypatch.setattr("actiscope.io.client._SILENCE", 2.0)
    spread_job(nn.Identity(), 0)
    monkeypatch.setenv("ACTISCOPE_SECRET", SECRET.upper())
    spread_job(nn.Identity(), 1)
    with pytest.raises(LookupError, match="or has another ACTISCOPE_SECRET"):
        actiscope.attach(rank=1)


def test_a_large_tensor_crosses_in_small_values_and_no_key_is_left(spread_job, monkeypatch):
    sizes, put = [], job_store.JobStore.put
    monkeypatch.setattr(
        job_store.JobStore, "put", lambda *args: (sizes.append(len(args[3])), put(*args))
    )
    spread_job(nn.Identity(), 0)
    spread_job(model := nn.Identity(), 2, memory="1GB")
    model(x := torch.randn(3, 1000, 1000))
    for _ in range(3):
        with actiscope.attach(rank=2) as scope:
            assert torch.equal(scope.tensor("model"), x)
            assert scope.ranks == [0, 2]
        eventually(lambda: spread_job.store.num_keys() == 1 + 4 + 2)
    assert 800_000 < max(sizes) < 10**6


def test_a_pause_that_is_copied_from_the_store_and_put_back_is_not_obeyed(spread_job, monkeypatch):
    store, copies, set_request = spread_job.store, [], job_store.JobStore.set_request

    def copying(*args):
        set_request(*args)
        copies.extend((key, store.get(key)) for key in store.list_keys() if "/request/" in key)

    answered, answer = [], RequestHandler.answer

    def noted_answer(teller, wish, **options):
        answered.append(wish)
        return answer(teller, wish, **options)

    def is_pause_wanted():
        return rank._source.data.breaks.state == "pausing"

    monkeypatch.setattr(job_store.JobStore, "set_request", copying)
    spread_job(nn.Identity(), 0)
    rank = spread_job(model := nn.Identity(), 1)
    model(torch.ones(2))
    with actiscope.attach(rank=1) as scope:
        copies.clear()
        press(scope, "pause")
        eventually(is_pause_wanted)
        pauses = copies[:]
        press(scope, "resume")
        eventually(lambda: not is_pause_wanted())
        scope.rank = 0  # the viewer is still there, and what it asks of rank 1 is forgotten
        scope.rank = 1
        monkeypatch.setattr(job_store.JobStore, "set_request", lambda *_: None)
        monkeypatch.setattr(RequestHandler, "answer", noted_answer)
        for key, value in pauses:
            store.set(key, value)
            answered.clear()
            eventually(lambda: len([each for each in answered if each.conversation == 1]) > 1)
            assert not is_pause_wanted()
    assert pauses


@given(st.binary(max_size=64), st.text(max_size=8), st.data())
def test_a_changed_or_moved_value_decrypts_to_nothing(data, place, draw):
    cipher = Cipher(SECRET.encode(), "job")
    sealed = cipher.encrypt(data, place)
    changed = bytearray(sealed)
    changed[draw.draw(st.integers(0, len(sealed) - 1))] ^= draw.draw(st.integers(1, 255))
    assert cipher.decrypt(sealed, place) == data
    assert cipher.encrypt(data, place) != sealed
    assert not cipher.decrypt(bytes(changed), place)
    assert not cipher.decrypt(sealed, f"{place}/1")
    assert not cipher.decrypt(data, place)
    assert not Cipher(SECRET.encode(), "another job").decrypt(sealed, place)
    assert not Cipher(SECRET.upper().encode(), "job").decrypt(sealed, place)


def test_a_rank_that_is_not_watched_is_named(job, monkeypatch):
    monkeypatch.setattr("actiscope.io.client._SILENCE", 2.0)
    job(model := mlp(), 1)
    train(model)
    with actiscope.attach() as scope:
        with pytest.raises(LookupError, match=r"Rank 3 cannot be shown: it has not called watch"):
            scope.rank = 3
        with pytest.raises(ValueError, match="has ranks 0 to 3"):
            scope.rank = 4
        assert (scope.rank, scope.stats("last").shape) == (1, (3, 2))


def test_a_key_goes_round_the_ranks_and_no_picture_of_the_last_one_stays(job):
    for rank in (0, 3):
        job(model := nn.Identity(), rank)
        model(torch.full((2, 2), float(rank)))
    with actiscope.attach() as scope:
        viewer = scope._viewer
        eventually(lambda: scope.ranks == [0, 3])
        for rank in (3, 0):
            scope.screenshot()
            for key in "fb":  # even if it was frozen
                viewer.worker.call(functools.partial(apply_action, viewer, Key(key), Screen()))
            sample = eventually(lambda: viewer.worker.call(viewer.showing)[0].snapshot)
            assert (scope.rank, sample.stats.max) == (rank, rank)


def test_the_map_compares_one_step_and_finds_the_rank_that_differs(job):
    models, outputs = [mlp() for _ in range(3)], {}
    for rank, model in enumerate(models):
        model.load_state_dict(models[0].state_dict())
        job(model, rank, every=1)
        model.act.register_forward_hook(
            lambda _m, _i, y, rank=rank: outputs.setdefault(rank, []).append(y.detach().numpy())
        )
    models[2].last.weight.data *= 50
    for rank, model in enumerate(models):
        train(model, 9 + 2 * rank, torch.optim.SGD(model.parameters(), lr=0))
    with actiscope.attach() as scope:
        ranks = scope._source.ranks
        eventually(lambda: len(ranks.latest) == 3)
        table = ranks.table("std")
    assert table.step == 8
    expected = [*(outputs[rank][8].astype(float).std() for rank in range(3)), math.nan]
    np.testing.assert_allclose(table.values[table.taps.index("act")], expected, rtol=1e-6)
    content = RankMap(table, Screen(), "step", 0, []).description
    assert (content.furthest[:2], content.compared) == ((2, "last"), (3, 4))


@pytest.mark.parametrize(
    ("flaws", "time", "account"),
    [
        (
            [(5, 0), (4, 0), (5, 0)],
            9,
            "Rank 1 had NaN or Inf first, in step 4 at x; 2 more had it later.",
        ),
        ([None, (4, 1), None], 9, "Rank 1 had NaN or Inf alone, in step 4 at x."),
        ([(4, 0), (4, 0), None], 9, "Ranks 0 and 1 had NaN or Inf together, in step 4 at x."),
        (
            [(4, 0), (4, 1), None],
            4,
            "Rank 0 had NaN or Inf in step 4 at x. Still to report: rank 2.",
        ),
        ([None] * 3, 9, None),
    ],
)
def test_first_is_said_only_when_it_is_known(flaws, time, account):
    ranks = Ranks(3)
    for rank, order in enumerate(flaws):
        flaw = order and NonFiniteInfo(order[0], order, "x")
        report = RankReport(1, time, True, None, [], flaw, 0, False, False)
        ranks.take(rank, protocol.packed(report, np.zeros((0, 3), np.float32)))
    assert ranks.describe_nonfinite() == account


@given(array_shapes(min_dims=2, max_dims=2, min_side=3, max_side=600), st.data())
def test_one_odd_cell_is_never_lost_in_a_large_map(shape, data):
    values = np.tile(
        data.draw(arrays(float, shape[0], elements=st.floats(1e-9, 1e9)))[:, None], shape[1]
    )
    tap, rank = (data.draw(st.integers(0, each - 1)) for each in shape)
    factor, level = data.draw(
        st.sampled_from([(8, FIRST_LEVEL + LEVELS - 1), (1 / 8, FIRST_LEVEL), (math.inf, BROKEN)])
    )
    values[tap, rank] *= factor
    chart = RankMap(
        RankTable(0, [str(n) for n in range(shape[0])], values), Screen(), "step", 0, []
    )
    cells = np.frombuffer(chart.buffers[1], np.uint8).reshape(-1, len(chart.description.columns))
    ((band, column),) = np.argwhere(cells == level)
    assert chart.target(band, column) == (str(tap), rank)


def test_a_nan_that_is_over_counts_if_it_led_to_the_rest(watch):
    scope = watch(model := mlp(), every=1)
    train(model, 3, optimizer := torch.optim.SGD(model.parameters(), lr=0.01))
    for value in (math.nan, 1):
        model(torch.full((3, 4), value, dtype=torch.float32)).sum().backward()
    optimizer.step()
    report, _ = protocol.unpacked(Reporter(scope._source).report(is_over=False))
    assert (report.first_nonfinite.order, report.first_nonfinite.tap) == ((3, 0), "first")


def test_another_ranks_findings_are_listed_and_silent_ranks_are_named(local_job, tmp_path):
    local_job(well := mlp(), 0)
    local_job(unwell := mlp(), 1)
    train(well, 2)
    unwell(torch.full((3, 4), math.nan))
    with actiscope.attach(rank=0) as scope:
        (found,) = eventually(lambda: scope.findings)
        assert (found.kind, found.tap, found.figures["ranks"]) == ("nonfinite", "first", [1])
        assert found.message.startswith("On rank 1: ")
        assert scope.coverage.endswith("no report yet from ranks 2 and 3")
        assert "On rank 1: " in str(scope.report())
        scope.export(tmp_path / "job.html")
        assert "On rank 1: " in (tmp_path / "job.html").read_text()
        scope._viewer.worker.call(lambda: apply_action(scope._viewer, Key("j"), Screen()))
        assert scope.rank == 1
        assert "ranks" not in eventually(lambda: scope.findings)[0].figures
