"""The user's own numbers, and a scope's, in TensorBoard."""

import math

import numpy as np
import pytest
import torch

import actiscope
from actiscope.tensorboard import MetricsWriter, log_metrics_dict
from tests.support import eventually, mlp, renderers, train


def test_the_mean_leaves_out_empty_slots(board):
    metrics = MetricsWriter(board.writer, 10, ["loss", "unused"])
    metrics.add_scalar("accuracy")
    for step, loss in [(0, 1.0), (4, torch.tensor(4.0, requires_grad=True))]:
        metrics.set_step(step)
        metrics.add_sample("loss", loss)
    metrics.add_sample("accuracy", np.float32(0.25))
    assert metrics.get("loss") == 2.5
    assert math.isnan(metrics.get("unused"))
    metrics.write(9)
    metrics.clear()
    metrics.add_sample("loss", 7)
    metrics.write(10)
    assert board.tags("scalars") == ["accuracy", "loss"]
    assert board.scalars("loss") == [(9, 2.5), (10, 7)]
    assert board.scalars("accuracy") == [(9, 0.25)]


@pytest.mark.parametrize("flaw", [math.nan, torch.tensor(math.nan), math.inf])
@pytest.mark.parametrize("count", [1, 9])
def test_a_window_with_a_sample_that_is_not_finite_has_no_finite_mean(board, flaw, count):
    metrics, samples = MetricsWriter(board.writer, 10, ["loss"]), [0.5, *[flaw] * count]
    for each in samples:
        metrics.add_sample("loss", each)
    metrics.write(10)
    expected = np.mean([float(each) for each in samples])
    np.testing.assert_equal(metrics.get("loss"), expected)
    np.testing.assert_equal(board.scalars("loss"), [(10, expected)])


def test_slots_count_round_and_a_tensor_is_copied(board):
    metrics, running = MetricsWriter(board.writer, 3, "loss"), torch.zeros(())
    for _ in range(5):
        metrics.add_sample("loss", running.add_(1))
    assert metrics.get("loss") == 4


def test_mistakes_are_named(board):
    metrics = MetricsWriter(board.writer, 3, ["loss"])
    with pytest.raises(KeyError, match=r"no tag 'los'.*Nearest: 'loss'"):
        metrics.add_sample("los", 1)
    with pytest.raises(ValueError, match=r"one real number, and loss is \[2\]"):
        metrics.add_sample("loss", torch.ones(2))
    with pytest.raises(ValueError, match="at least 1"):
        MetricsWriter(board.writer, 0)
    with pytest.raises(TypeError, match="b is a str"):
        log_metrics_dict({"a": 1, "b": "x"}, board.writer, 0)
    assert board.tags("scalars") == []


def test_a_dict_of_metrics(board):
    log_metrics_dict({"loss": torch.tensor(0.5), "f1": {"cat": 1}}, board.writer, 3, "val")
    log_metrics_dict({"loss": 2}, board.writer, 4, prefix="test_")
    log_metrics_dict({"loss": 3}, board.writer, 5)
    found = {tag: board.scalars(tag) for tag in board.tags("scalars")}
    expected = {"val/loss": (3, 0.5), "val/f1/cat": (3, 1), "test_loss": (4, 2), "loss": (5, 3)}
    assert found == {tag: [point] for tag, point in expected.items()}


def test_a_scope_is_mirrored(board, watch):
    model, outputs, gradients = mlp(), [], []

    def keep(_module, _inputs, output):
        outputs.append(output.detach().double().numpy())
        output.register_hook(lambda grad: gradients.append(grad.double().numpy()))

    model.last.register_forward_hook(keep)
    scope = watch(model, writer=board.writer, every=1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for step in range(5):
        train(model, 1, optimizer)
        scope.log(loss=step)
    eventually(lambda: "Logged/loss" in board.tags("scalars"))
    model.first.weight.data[0, 0] = math.nan
    train(model, 1, optimizer)
    assert renderers() == []
    scope.close()

    expected = {
        "mean": [each.mean() for each in outputs],
        "max": [each.max() for each in outputs],
        "grad_rms": [np.sqrt((each**2).mean()) for each in gradients],
    }
    for figure, values in expected.items():
        steps, found = zip(*board.scalars(f"Statistics/last/train/{figure}")[:5], strict=True)
        assert steps == tuple(range(5))
        assert found == pytest.approx(values[:5], rel=1e-5)
    assert [value for _, value in board.scalars("Logged/loss")] == list(range(5))
    assert board.scalars("Statistics/last/train/nan") == [(5, 6)]
    (text,) = board.read().Tensors("Findings/nonfinite/first/text_summary")
    assert text.step == 5
    assert scope.findings[0].message in text.tensor_proto.string_val[0].decode()


def test_a_writer_that_fails_is_reported_once_and_training_goes_on(board, caplog):
    def refuse(*_):
        raise OSError("No space left on device")

    model, board.writer.add_scalar = mlp(), refuse
    with actiscope.watch(model, every=1, writer=board.writer) as scope:
        train(model, 3)
        eventually(lambda: caplog.records)
        train(model, 3)
        assert scope.stats("last").pass_index == 5
    assert len(caplog.records) == 1
    assert "writing to TensorBoard has stopped: OSError: No space left" in caplog.text


def test_steps_do_not_turn_back_after_a_slow_first_update(watch, board):
    scope = watch(model := mlp(), writer=board.writer, every=1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for _ in range(3):
        model(torch.randn(3, 4)).sum().backward()
        scope._outputs[0]._task.do_now()
    train(model, 2, optimizer)
    scope.close()
    assert [step for step, _ in board.scalars("Statistics/last/train/mean")] == [0, 0, 0, 0, 1]


@pytest.mark.parametrize("prefix", ["val (ema)", "top5%", "परीक्षा"])
def test_a_prefix_that_ends_in_no_separator_gets_a_slash(board, prefix):
    log_metrics_dict({"acc": 1}, board.writer, 0, prefix)
    assert board.tags("scalars") == [f"{prefix}/acc"]
