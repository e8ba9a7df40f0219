import pytest
import torch
from torch import nn

from tests.diagnose.trainings import fit, images, mlp
from tests.support import BOTH_SCHEDULES
from tests.views.looking import Look


def normed():
    return mlp(norm1=nn.BatchNorm1d(64), norm2=nn.BatchNorm1d(64))


def found(scope):
    return [(f.tap, f.level, f.step, f.ongoing) for f in scope.findings if f.kind == "eval_mode"]


@pytest.mark.parametrize("remedy", ["train mode", "frozen"])
def test_training_in_eval_mode_is_noted_until_it_stops(watch, remedy):
    scope = watch(model := normed().eval(), every=1)
    optimizer = torch.optim.Adam(model.parameters())
    fit(model, 2, optimizer=optimizer)
    assert found(scope) == [("norm1", "note", 0, True)]
    assert scope.findings[0].figures == {"norms": 2}
    for norm in (model.norm1, model.norm2):
        norm.requires_grad_(remedy != "frozen")
    fit(model.train(remedy == "train mode"), 2, optimizer=optimizer)
    assert found(scope) == [("norm1", "note", 0, False)]


def test_stale_running_statistics_are_blamed_on_training_in_eval_mode(watch):
    scope = watch(model := normed())
    optimizer = torch.optim.Adam(model.parameters())
    fit(model, 60, optimizer=optimizer)
    fit(model.eval(), 10, optimizer=optimizer)
    model.norm1.running_var /= 25
    with torch.no_grad():
        model(images()[0])
    kinds = {each.kind: each for each in scope.findings}
    assert kinds["norm_statistics"].cause == kinds["eval_mode"]


@pytest.mark.parametrize("case", ["train mode", "frozen", "batch statistics", "saliency"])
@BOTH_SCHEDULES
def test_what_is_not_that_mistake(watch, case, schedule):
    model = normed().train(case == "train mode")
    if case == "batch statistics":
        model = mlp(norm=nn.BatchNorm1d(64, track_running_stats=False)).eval()
    if case == "frozen":
        for norm in (model.norm1, model.norm2):
            norm.requires_grad_(False)
    scope = watch(model, **schedule)
    if case == "saliency":
        model(images()[0]).sum().backward()
    else:
        fit(model, 3)
    assert found(scope) == []


@pytest.mark.parametrize("guard", [False, True])
def test_a_nan_that_follows_an_explosion_is_blamed_on_it(watch, guard):
    scope = watch(model := mlp(nn.Identity), every=1, guard=guard)
    fit(model, 30, optimizer=torch.optim.SGD(model.parameters(), lr=50))
    cause, first, second = (each for each in scope.findings if each.level == "warning")
    assert (cause.kind, first.kind, second.kind) == ("large_updates", "exploding", "nonfinite")
    assert (first.cause, second.cause, second.figures["exploded_at"]) == (cause, cause, first.tap)
    look = Look(scope)
    look.request(type="finding", kind=first.kind, tap=first.tap)
    assert (look.shown.snapshot.stats.pass_index, look.shown.snapshot.stats.nan) == (first.step, 0)


def test_eval_mode_is_not_over_because_the_weights_are_nan(watch):
    scope = watch(model := normed().eval(), every=1)
    fit(model, 20, optimizer=torch.optim.SGD(model.parameters(), lr=1e4))
    assert model.norm1.weight.isnan().any()
    assert found(scope) == [("norm1", "note", 0, True)]
