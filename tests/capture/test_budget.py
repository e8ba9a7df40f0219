"""On a simulated clock."""

from collections import Counter

import pytest

from actiscope.capture.budget import Budget
from actiscope.core.moment import Moment


class Clock:
    def __init__(self, share=0.01):
        self.budget, self.now, self.surveys = Budget(share, None), 0.0, Counter()

    def run(self, seconds, survey_cost, entry="model", phase="train"):
        surveyed = self.budget.survey_due(Moment(entry, 0, 0, True, phase, 0), self.now)
        if surveyed:
            self.surveys[entry, phase] += 1
            self.budget.charge_survey(phase, survey_cost)
            self.budget.meter(survey_cost)
        self.now += seconds + surveyed * survey_cost
        return surveyed


@pytest.mark.parametrize("share", [0.01, 0.1])
def test_a_second_of_credit_and_then_half_the_share(share):
    clock = Clock(share)
    assert all(clock.run(0.01, 0.02) for _ in range(50))
    for _ in range(30_000):
        clock.run(0.01, 0.02)
    assert 0.02 * clock.surveys.total() == pytest.approx(1 + share / 2 * clock.now, abs=0.03)
    assert clock.budget.cost == pytest.approx(share / 2, rel=0.5)  # the window holds few surveys
    assert not clock.budget.on_credit


def test_every_kind_of_pass_gets_its_surveys():
    clock = Clock()
    for _ in range(5000):
        clock.run(0.01, 0.02, "G")
        clock.run(0.01, 0.001, "D")
    assert clock.surveys["G", "train"] == pytest.approx(clock.surveys["D", "train"], abs=1)


def test_rollouts_do_not_spend_the_credit_of_training():
    clock = Clock()
    for _ in range(5000):
        clock.run(0.001, 0.02, phase="rollout")
    assert all(clock.run(0.01, 0.02) for _ in range(45))


def test_a_pass_after_a_pause_or_in_a_new_cell_is_affordable_whatever_the_debt():
    clock = Clock()
    assert [clock.run(0.01, 3) for _ in range(2)] == [True, False]
    assert not any(clock.run(0.01, 3) for _ in range(500))
    clock.now += 2
    assert clock.run(0.01, 0.01)
    assert not clock.run(0.01, 0.01)
    clock.budget.rest()
    assert clock.run(0.01, 0.01)


def test_slow_steps_are_not_pauses():
    clock = Clock()
    for _ in range(100):
        clock.run(5, 2, "G")
        clock.run(0.01, 0, "D")
    assert 2 * clock.surveys["G", "train"] <= 1 + 0.01 * clock.now + 2


@pytest.mark.parametrize(
    ("step", "cost", "rate"), [(0.02, 1e-4, 27), (0.001, 0.003, 10), (0.1, 1e-4, 10)]
)
def test_focus_is_held_to_its_rate_and_three_times_the_budget(step, cost, rate):
    clock, samples = Clock(), 0
    while clock.now < 60:
        clock.run(step, 0)
        if clock.budget.focus_due(clock.now):
            samples += 1
            clock.budget.charge_focus(cost)
    assert samples / 60 == pytest.approx(rate, rel=0.03)
