"""`writer=` with a real wandb run, offline, which is read back from its file."""

import json
import time
from pathlib import Path

import pytest
import torch
from torch import nn

import actiscope
from tests.support import eventually

pytestmark = pytest.mark.slow

STEP, MEAN = "actiscope/step", "actiscope/Statistics/0/train/mean"


@pytest.fixture
def start_run(tmp_path, monkeypatch):
    for name in ("DIR", "CACHE_DIR", "CONFIG_DIR", "DATA_DIR"):
        monkeypatch.setenv(f"WANDB_{name}", str(tmp_path))
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    import wandb

    wandb.teardown()  # it keeps the environment that it first saw
    quiet = {"silent": True, "console": "off", "x_disable_stats": True, "x_disable_meta": True}
    yield lambda **options: wandb.init(settings=quiet, **options)
    wandb.teardown()


def records_in(folder):
    """Reads the blocks of wandb's log, each of which has pieces of records."""
    from wandb.proto.wandb_internal_pb2 import Record

    (path,) = folder.glob("wandb/offline-run-*/*.wandb")
    data, at, pieces = path.read_bytes(), 7, b""
    while at + 7 <= len(data):
        if (room := -at % 32768) < 7:
            at += room
        size, kind = int.from_bytes(data[at + 4 : at + 6], "little"), data[at + 6]
        pieces, at = pieces + data[at + 7 : at + 7 + size], at + 7 + size
        if kind in (1, 4):  # a whole record, or the last piece of one
            yield Record.FromString(pieces)
            pieces = b""


def rows_in(folder):
    histories = [each.history for each in records_in(folder) if each.HasField("history")]
    return [
        {e.key or ".".join(e.nested_key): json.loads(e.value_json) for e in history.item}
        for history in histories
    ]


def mlp():
    return nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 1))


def train(model, steps, after_step=lambda step, loss: None):
    """Returns each step's loss and the mean of the first layer's output."""
    optimizer, seen = torch.optim.SGD(model.parameters(), 0.01), []
    for step in range(steps):
        x = torch.randn(16, 8)
        mean = nn.functional.linear(x, model[0].weight, model[0].bias).double().mean().item()
        optimizer.zero_grad()
        (loss := (model(x) - x[:, :1]).square().mean()).backward()
        optimizer.step()
        seen.append((loss.item(), mean))
        after_step(step, loss.item())
    return seen


LOGGING = {
    "with no step": (lambda run, step, loss: run.log({"loss": loss}), 1),
    "by step": (lambda run, step, loss: run.log({"loss": loss}, step=step), 1),
    "by epoch": (lambda run, n, loss: n % 50 or run.log({"loss": loss}, step=n // 50), 50),
}


@pytest.mark.parametrize("how", LOGGING)
def test_statistics_go_by_step_and_the_users_rows_keep_their_steps(watch, start_run, tmp_path, how):
    (log, stride), run, model = LOGGING[how], start_run(), mlp()
    watch(model, writer=run)
    seen = train(model, 250, lambda step, loss: (log(run, step, loss), time.sleep(0.012)))
    run.finish()
    rows = rows_in(tmp_path)
    own = [(row["_step"], row["loss"]) for row in rows if "loss" in row]
    assert own == list(enumerate(loss for loss, _ in seen[::stride]))
    ours = [row for row in rows if MEAN in row]
    assert len(ours) >= 2
    assert [row[STEP] for row in ours] == sorted({row[STEP] for row in ours})
    for row in ours:
        assert row[MEAN] == pytest.approx(seen[row[STEP]][1], abs=1e-6)
    assert rows[-1]["_step"] <= own[-1][0] + (how == "with no step"), "a resumed run goes on there"
    axes = {each.metric.name: each.metric.step_metric for each in records_in(tmp_path)}
    assert axes[MEAN] == STEP


def test_a_run_with_no_logging_of_its_own_gets_everything_and_an_alert(start_run, tmp_path):
    model = mlp()

    def kill(step, _loss):
        if step == 40:
            model[0].bias.data[:] = -99

    with start_run() as run:
        with actiscope.watch(model, writer=run) as scope:
            seen = train(model, 80, kill)
        assert (run.step, scope.problems) == (0, [])
    losses = [
        (row[STEP], row["actiscope/Training/loss"]) for row in rows_in(tmp_path) if STEP in row
    ]
    assert losses == [(step, pytest.approx(loss)) for step, (loss, _) in enumerate(seen)]
    (alert,) = [each.alert for each in records_in(tmp_path) if each.HasField("alert")]
    assert (alert.level, alert.title) == ("WARN", "Dead units at layer 1")
    assert "were inactive" in alert.text


def test_rare_numbers_arrive_and_a_finished_run_is_refused(watch, start_run, tmp_path):
    run = start_run()
    scope = watch(model := mlp(), writer=run)

    def log(step, loss):
        run.log({"loss": loss})
        if step % 150 == 20:
            scope.log(accuracy=step / 1000)
        time.sleep(0.012)

    train(model, 450, log)
    run.finish()
    found = [row.get("actiscope/Logged/accuracy") for row in rows_in(tmp_path)]
    assert list(filter(None, found)) == pytest.approx([0.02, 0.17, 0.32])
    with pytest.raises(Exception, match="is finished"):
        watch(model, writer=run)


def test_a_users_only_row_keeps_the_counter_where_it_was(watch, start_run, tmp_path):
    watch(model := mlp(), writer=(run := start_run()))
    train(model, 30)
    run.log({"loss": 1.0}, step=0)
    run.finish()
    assert [(row["_step"], row["loss"]) for row in rows_in(tmp_path)] == [(0, 1.0)]


def test_steps_that_start_again_are_all_kept(watch, start_run, tmp_path):
    scope = watch(model := mlp(), writer=(run := start_run()))
    seen = train(model, 4)
    scope.set_step(0)
    seen += train(model, 4)
    run.finish()
    found = [row.get("actiscope/Training/loss") for row in rows_in(tmp_path)]
    assert list(filter(None, found)) == pytest.approx([loss for loss, _ in seen])


def test_training_goes_on_after_the_run_has_finished_or_with_it_disabled(watch, start_run):
    for mode in ("offline", "disabled"):
        scope = watch(model := mlp(), writer=(run := start_run(mode=mode)))
        train(model, 5)
        run.finish()
        train(model, 5)
        scope.close()


def test_a_script_that_never_finishes_its_run_loses_nothing(start_run, launch, tmp_path):
    code = "import actiscope, wandb\nfrom tests.io.test_wandb import mlp, train\n"
    code += "actiscope.watch(model := mlp(), writer=wandb.init())\ntrain(model, 30)"
    assert launch("-c", code, PYTHONPATH=str(Path(__file__).parents[2])).wait() == 0
    eventually(lambda: [row.get(STEP) for row in rows_in(tmp_path)][-1:] == [29])
