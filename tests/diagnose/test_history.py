"""History, the overview's charts, and going back."""

import math

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from actiscope.core.messages import as_builtins
from actiscope.core.names import PassInfo
from actiscope.core.view import Screen
from actiscope.run import charts
from actiscope.run.history import History
from actiscope.ui.notebook.chart_senders import OverviewSender
from actiscope.ui.notebook.requests import AskForOverview
from actiscope.ui.overview import BROKEN, FIRST_LEVEL
from tests.diagnose.trainings import Function, named
from tests.internals import kept_bytes, settle, time_slider
from tests.support import as_float64, eventually, mlp, train
from tests.views.looking import SCREEN, Look


@settings(max_examples=25)
@given(st.integers(0, 99), st.integers(1, 3000), st.lists(st.integers(0, 2999), max_size=3))
def test_thinning_keeps_the_extremes_the_first_nan_and_the_recent_past(seed, count, broken):
    values = np.random.default_rng(seed).standard_cauchy(count)
    values[[each for each in broken if each < count]] = math.nan
    history = History(0)
    for step, value in enumerate(values):
        history.add_scalar(
            "x", PassInfo("", step, step, True, "train", 0), value, is_automatic=False
        )
    table = history.table(series := history.scalars["x"], series.rows())
    steps = table["step"].tolist()
    assert len(steps) <= 64
    assert steps == sorted(set(steps))
    np.testing.assert_array_equal(table["value"], values[steps])
    wanted = {0, *range(max(count - 16, 0), count), *np.flatnonzero(np.isnan(values))[:1]}
    if not np.isnan(values).all():
        wanted |= {np.nanargmin(values), np.nanargmax(values)}
    assert wanted <= set(steps)
    assert max(np.diff(steps), default=0) <= max(count // 3, 1)


def recorded(model, name):
    outputs = []
    model.get_submodule(name).register_forward_hook(lambda *a: outputs.append(as_float64(a[2])))
    return outputs


def test_history_and_logged_scalars_suit_pandas(watch):
    scope, model = watch(model := mlp(64), every=1), model
    outputs, optimizer = recorded(model, "act"), torch.optim.SGD(model.parameters(), lr=0.1)
    for step in range(5):
        train(model, 1, optimizer)
        scope.log(loss=torch.tensor([step / 2], requires_grad=True) * 1, act=np.float32(step), n=1)
    table = pd.DataFrame(scope.history("act", "output"))
    assert table.step.tolist() == [0, 1, 2, 3, 4]
    for column, of in (("mean", np.mean), ("std", np.std), ("abs_max", np.max)):
        assert table[column].tolist() == pytest.approx(list(map(of, outputs)), rel=1e-5)
    assert table.zeros.tolist() == [(each == 0).mean() for each in outputs]
    assert table.silent.tolist() == [(each == 0).all(0).mean() for each in outputs]
    assert table.dead[4] == (np.concatenate(outputs) == 0).all(0).mean()
    assert pd.DataFrame(scope.history("loss")).value.tolist() == [0, 0.5, 1, 1.5, 2]
    assert scope.history("act")["value"].tolist() == [0, 1, 2, 3, 4]
    for call, error, words in (
        (lambda: scope.log(loss=torch.ones(3)), ValueError, "one real number"),
        (lambda: scope.log(loss="high"), TypeError, "loss is a str"),
        (lambda: scope.log(**{f"n{n}": n for n in range(99)}), ValueError, "at most 64"),
        (lambda: scope.history("acts"), KeyError, "Nearest: 'act'"),
        (lambda: scope.history("act", "grad"), ValueError, "grad_rms"),
        (lambda: scope.mask(torch.ones(3)), ValueError, "batch × tokens"),
    ):
        with pytest.raises(error, match=words):
            call()
    scope.close()
    assert len(scope.history("first", "bias")["rms"]) == 5


def test_a_histogram_from_quantiles_is_near_the_true_one(watch):
    scope = watch(model := nn.ReLU())
    values = model(torch.randn(64, 200)).numpy()
    edges = np.linspace(0, values.max(), 9)
    settle(scope)
    row = scope._source.data.history.taps["train"]["model"].rows()[0]
    expected = np.histogram(values, edges)[0] / values.size
    assert charts.shares_between(row, edges) == pytest.approx(expected, abs=0.05)


class Page:
    def __init__(self, scope):
        self.scope = scope
        self.look = look = Look(scope)
        self.overviews = OverviewSender(look.viewer, "view")

    def ask(self, statistic="abs_max", rows=(), log=False, **more):
        answers = []
        settle(self.scope)
        self.overviews.ask(AskForOverview(statistic, log, [*rows], True, has_chart=True, **more))
        self.overviews.refresh(self.look.shown, Screen(), lambda *both: answers.append(both))
        ((update, buffers),) = answers
        content = as_builtins(update)
        return content, np.frombuffer(buffers[1], np.uint8).reshape(-1, content["chart"]["columns"])


@pytest.mark.parametrize("log", [False, True])
def test_one_spike_among_many_taps_and_steps_is_shown_and_a_click_goes_to_it(watch, log):
    gains = torch.ones(150)
    model = nn.Sequential(*(Function(lambda x, n=n: x.sign() * gains[n]) for n in range(150)))
    scope = watch(model, every=9)
    for step in range(400):
        gains[77] = 1000 if step == 333 else 1
        model(torch.ones(2, 3))
    page = Page(scope)
    content, cells = page.ask(log=log)
    (band,), columns = map(np.unique, np.nonzero(cells == 255))
    assert content["chart"]["legend"] == (1, 1000, True)
    assert (cells[cells != 255] == FIRST_LEVEL).all()
    assert content["timeline"]["times"][columns[0]] == pytest.approx(333, rel=0.03)
    page.look.do(lambda viewer: page.overviews.click(int(band), int(columns[0])))
    shown = page.look.shown
    assert (shown.pane.tap, shown.pane.rewound) == ("77", 333)
    assert shown.snapshot.stats.max == 1000 if shown.snapshot else "to 1e+03" in shown.message


def test_the_tree_its_rows_and_the_time_that_was_not_measured(watch):
    model = named(body=mlp(), poison=Function(lambda x: x / 0))
    model.body.first.requires_grad_(False)
    scope = watch(model, every=50, exclude="body")
    with torch.no_grad():
        for _ in range(100):
            model(torch.ones(3, 4))
    content, cells = Page(scope).ask(rows=["body.act", "poison", "body"])
    assert content["tree"] == [
        ("model", -1, "Sequential", False),
        ("body", 0, "Sequential", False),
        ("body.first", 1, "Linear", False),
        ("body.act", 1, "ReLU", False),
        ("body.last", 1, "Linear", True),
        ("poison", 0, "Function", False),
    ]
    rows = content["rows"]
    assert (rows["body.act"]["shape"], rows["poison"]["statistics"]["std"]) == ((3, 8), "broken")
    assert [(row == BROKEN).all() for row in cells] == [False, False, False, True, True]
    assert content["chart"]["gaps"] == [[(3, 50)]] * 5


class Sometimes(nn.Module):
    def __init__(self):
        super().__init__()
        self.usual, self.rare = nn.Linear(4, 4), nn.Linear(4, 4)

    def forward(self, x, is_rare=False):
        return self.rare(self.usual(x)) if is_rare else self.usual(x)


def test_a_layer_that_has_stopped_running_is_not_shown_as_current(watch):
    scope = watch(model := Sometimes(), every=1)
    for number in range(20):
        model(torch.ones(3, 4), number in (2, 3))
    content, _ = Page(scope).ask(rows=["usual", "rare"])
    chart, rows = content["chart"], content["rows"]
    gaps = {band["first"]: own for band, own in zip(chart["bands"], chart["gaps"], strict=True)}
    assert gaps == {"usual": [], "model": [], "rare": [(6, 20)]}
    assert [(row["time"], row["isStale"]) for row in rows.values()] == [(19, False), (3, True)]
    assert [at for at, value in enumerate(rows["rare"]["spark"]) if value] == [2, 3]


@given(st.integers(0, 3000), st.booleans(), st.data())
def test_what_is_carried_on_for_long_is_a_gap_and_no_measured_column_is(last, is_log, data):
    axis = charts.TimeAxis.over(last, 200, is_log)
    passes = np.array(data.draw(st.lists(st.integers(0, last), min_size=1)))
    is_measured = np.bincount(axis.column_of(passes), minlength=axis.columns) > 0
    (gaps,) = charts.gaps_of(is_measured[None], axis)
    hatched = {column for gap in gaps for column in range(*gap)}
    measured = np.flatnonzero(is_measured).tolist()
    assert hatched.isdisjoint([*measured, *range(measured[0])])
    for column in set(axis.column_of(np.arange(last + 1)).tolist()):
        if column > measured[0] and not is_measured[max(column - 2, 0) : column + 1].any():
            assert column in hatched


def test_a_gradient_is_shown_only_while_there_is_one(watch):
    scope = watch(model := mlp(), every=1)
    optimizer, page = torch.optim.SGD(model.parameters(), lr=0.1), Page(scope)

    def figures():
        return page.ask(rows=["first"])[0]["rows"]["first"]["statistics"]

    model(torch.full((3, 4), math.nan))
    assert [figures()[each] for each in ("std", "grad_rms", "dead")] == ["broken", None, None]
    train(model, 3, optimizer)
    assert figures()["grad_rms"] > 0
    (model(torch.ones(3, 4)).sum() * math.nan).backward()
    assert (figures()["std"] > 0, figures()["grad_rms"]) == (True, "broken")
    assert scope.history("first")["grad_rms"][-1] == math.inf
    model.first.requires_grad_(False)
    train(model, 3, optimizer)
    assert figures()["grad_rms"] is None


def test_the_dot_of_a_finding_that_is_over_says_so(watch):
    scope, x = watch(model := mlp(), every=1), torch.ones(3, 4)
    page, bias = Page(scope), model.first.bias.data
    for value, level in ((math.nan, "warning"), (0.5, "over")):
        bias[:] = value
        for _ in range(3):
            model(x)
        assert [each[2] for each in page.ask()[0]["chart"]["findings"]] == [level]


def test_recent_pictures_of_pinned_taps_can_be_gone_back_to(watch):
    model = mlp()
    scope, outputs = watch(model, every=1000), [recorded(model, n) for n in ("first", "last")]
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    train(model, 1, optimizer)
    scope.select("first")
    scope.pin("last")
    look = Look(scope, watching=True)
    eventually(lambda: train(model, 1, optimizer) or len(look.stops) > 6)
    look.rewind(3)
    index = look.shown.pane.rewound
    train(model, 20, optimizer)
    assert look.settings.rewound == (look.stops[3], f"step {index}")
    assert [pane["max"] for pane in look.frame().panes] == [each[index].max() for each in outputs]
    assert (scope.tensor("first", pass_index=index).numpy() == outputs[0][index]).all()
    look.handle("0")
    assert [pane.rewound for pane in look.viewer.view.panes] == [None, None]


def test_the_keys_go_from_picture_to_picture(watch):
    scope, outputs = watch(model := mlp()), recorded(model, "first")
    train(model, 150)
    scope.select("first")
    look, seen = Look(scope), []
    latest = look.shown.snapshot.pass_index
    assert latest < 149
    while not seen or seen[-1]:
        look.handle(",")
        seen.append(look.shown.snapshot.pass_index)
        assert seen[-1] < [latest, *seen][-2]
        assert look.frame()["max"] == outputs[seen[-1]].max()
    look.handle(",")
    for index in reversed(seen):
        assert look.shown.snapshot.pass_index == index
        look.handle(".")
    look.handle(".")
    assert (look.shown.snapshot.pass_index, look.shown.pane.rewound) == (latest, None)


def test_the_past_stays_within_memory_and_says_what_it_has_no_picture_of(watch):
    model = nn.Sequential(nn.Linear(4, 64), nn.Unflatten(1, (1, 64)), nn.Conv1d(1, 40, 1))
    scope, outputs = watch(model, every=1, memory="2MB"), recorded(model, "2")
    scope.select("2")
    look = Look(scope, watching=True)
    train(model, 300)
    assert kept_bytes(scope) <= 2e6 * 5 / 8
    stops = time_slider(scope, "2")
    pictured = [each for each in stops.passes if each in stops.pictured]
    assert (pictured[0], len(pictured) > 8) == (0, True)
    look.choose(rewound=pictured[1])
    assert (look.shown.snapshot.kept.values.array[0, 0] == outputs[pictured[1]][0]).all()
    look.choose(rewound=(bare := next(each for each in stops.passes if each not in pictured)))
    assert f"No picture of step {bare} was kept" in look.shown.message
    assert f"std {outputs[bare].std():.3g}" in look.shown.message


def test_a_past_finding_about_the_updates_goes_to_the_nearest_picture(watch):
    scope = watch(model := mlp())
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-9)
    for step in range(120):
        optimizer.zero_grad()
        (model(torch.randn(8, 4)).square().mean() * (1 if step < 60 else 1e7)).backward()
        optimizer.step()
    (found,) = (each for each in scope.findings if each.kind == "small_updates")
    pictured = time_slider(scope, found.tap).pictured
    assert not found.ongoing
    assert found.pass_index not in pictured
    look = Look(scope)
    look.request(type="finding", kind=found.kind, tap=found.tap, **{"pass": found.pass_index})
    distance = abs(look.shown.snapshot.pass_index - found.pass_index)
    assert distance == min(abs(each - found.pass_index) for each in pictured)


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.mix = nn.Embedding(9, 32), nn.Identity()
        self.embed.weight.data.uniform_(0.5, 1)
        self.embed.weight.data[0, 5] = 900  # padding
        self.embed.weight.data[8, 20] = -400

    def forward(self, ids, attention_mask=None):
        return self.mix(self.embed(ids))


IDS = torch.tensor([[1, 2, 3, 4, 5, 6], [1, 2, 8, 4, 0, 0]])


def test_a_findings_mark_is_on_its_element_beside_token_labels(watch):
    scope = watch(model := Encoder(), tokenizer=lambda number: f"a long word {number}")
    model(IDS)
    look, (found,) = Look(scope), scope.findings
    look.request(type="finding", kind=found.kind, tap=found.tap)
    assert any(look.shown.words)
    left, top, right, bottom = look.do(lambda v: v.headings(v.showing(), SCREEN))[0].mark
    for x, y in ((left + 2, top + 2), (right - 2, bottom - 2)):
        assert look.hover(x, y)["index"] == str(list(found.index))


@pytest.mark.parametrize("way", ["keyword", "position", "scope", None])
def test_padding_is_grey_and_no_outlier(watch, way):
    scope = watch(model := Encoder())
    scope.mask(IDS > 0 if way == "scope" else None)
    model(
        IDS,
        *[IDS > 0][: way == "position"],
        **{"attention_mask": IDS > 0} if way == "keyword" else {},
    )
    (found,) = scope.findings
    assert (found.kind, found.level) == ("outlier_channels", "note")
    assert found.index == ((1, 2, 20) if way else (1, 4, 5))

    look = Look(scope)
    look.choose(sample=1)
    frame = look.frame()
    for token in range(6):
        x, y = frame.place("0", "column")[0], frame.place(str(token), "row")[1]
        assert (abs(frame.pixels[y, x] - 128) < 30).all() == bool(way and token >= 4)

    look.choose(sample=0, tap="mix")
    look.request(type="finding", kind=found.kind, tap=found.tap)
    left, top, right, bottom = look.do(lambda v: v.headings(v.showing(), SCREEN))[0].mark
    assert look.hover((left + right) / 2, (top + bottom) / 2)["index"] == str(list(found.index))
