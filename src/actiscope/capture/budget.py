"""When a pass may be sampled, and what watching has cost. All times are in seconds."""

import math
from dataclasses import dataclass, field

from actiscope.core.moment import Moment
from actiscope.core.names import MAX_TURNS, TRAIN

# Runs go wrong early and fast, so every pass is surveyed until this much has been spent.
_TRAIN_CREDIT, _OTHER_CREDIT = 1.0, 0.25
# The rest of the budget pays for what no timer sees: the triggers, and the caches a survey evicts.
_SURVEY_PART = 0.5
_FOCUS_INTERVAL = 1 / 27
_FOCUS_FACTOR = 3
_FOCUS_CREDIT = 0.01
# A pause is a gap of over a second and over ten times the usual one.
_PAUSE, _PAUSE_RATIO = 1.0, 10
_ALARM_INTERVAL = 1.0
# When a figure jumps, this many rounds are surveyed at once, or as many as the credit pays for.
_BURST_ROUNDS, _BURST_CREDIT = 8, 1.0
_BURST_PART = 0.2  # of the budget
_METER_WINDOW = 5.0
_LONGEST_LULL = 0.1


@dataclass(slots=True)
class _Account:
    """One phase's survey time. It is spent in rounds that visit every kind of pass once.

    Taking whichever pass came when there was credit could land on a GAN's generator every time.
    """

    credit: float
    most: float
    round: int = 0
    visited: dict[tuple[str, int], int] = field(default_factory=dict)
    times: dict[tuple[str, int], int] = field(default_factory=dict)  # under `every`, the last step
    ran_dry: bool = False
    burst: int = 0  # rounds to come
    burst_credit: float = _BURST_CREDIT
    in_burst: bool = False
    surveyed_at: int = 0  # in a job: these two are steps, or else passes
    due_at: int | None = None


class Budget:
    def __init__(self, share: float, every: int | None) -> None:
        self._share, self._every = share, every
        self._accounts: dict[str, _Account] = {}
        self._running: _Account | None = None
        self._last_pass, self._usual_gap = 0.0, math.inf
        self._last_alarm = -math.inf
        self._focus_credit, self._focus_due = _FOCUS_CREDIT, 0.0
        # Time spent and time run, in the window being filled and the one before it.
        self._spent, self._elapsed = [0.0, 0.0], [0.0, 0.0]
        self._resting = False
        self.epoch = 0  # a lull ends when this changes
        self.ranks = 1  # of the job, all of which wait for whichever is surveying

    def lull_until(self, moment: Moment, now: float, *, focusing: bool) -> float:
        """After a pass that was not sampled: the time before which no more of its kind will be."""
        account = self._accounts.get(moment.phase)
        if account is None or account.burst or self._every is not None:
            return now
        lanes = ((moment.entry, turn) for turn in range(MAX_TURNS))
        if account.round - 1 in map(account.visited.get, lanes):  # a turn is yet to be visited
            return now
        until = now + min(-account.credit / (self._share * _SURVEY_PART), _LONGEST_LULL)
        if focusing:
            affordable = now - self._focus_credit / (self._share * _FOCUS_FACTOR)
            until = min(until, max(self._focus_due, affordable))
        return until

    def end_lulls(self) -> None:
        self.epoch += 1

    def survey_due(self, moment: Moment, now: float) -> bool:
        """Called once for every pass that is not in a lull."""
        self._advance(now)
        account = self._accounts.get(moment.phase)
        if account is None:
            credit = _TRAIN_CREDIT if moment.phase == TRAIN else _OTHER_CREDIT
            account = self._accounts[moment.phase] = _Account(credit, credit)
        self._running = account

        lane = (moment.entry, moment.turn)
        on_schedule = self._every is not None and _on_schedule(account, moment, self._every)
        if account.visited.get(lane) == account.round:
            if self._every is not None:
                return on_schedule
            if account.burst_credit <= 0:
                account.burst = 0
            account.in_burst = account.burst > 0
            account.burst -= account.in_burst
            if not (account.in_burst or self._can_afford(account, moment)):
                if not account.ran_dry and moment.phase == TRAIN:
                    # What the start cost says nothing about the rest of the run.
                    self._spent, self._elapsed = [0.0, 0.0], [0.0, 0.0]
                account.ran_dry = True
                return False
            account.round += 1
        account.visited[lane] = account.round
        return True

    def focus_due(self, now: float) -> bool:
        if now < self._focus_due or self._focus_credit <= 0:
            return False
        # Keeping to a grid gives the full rate even where the steps do not divide the interval.
        self._focus_due = max(self._focus_due, now - _FOCUS_INTERVAL) + _FOCUS_INTERVAL
        return True

    def hurry_focus(self) -> None:
        """The user picked something else, and should not wait for the last choice's debt."""
        self._focus_credit, self._focus_due = _FOCUS_CREDIT, 0.0
        self.end_lulls()

    def rest(self) -> None:
        """The user's program has stopped, so its next pass is affordable."""
        self._resting = True
        self.end_lulls()

    def alarm(self, phase: str, now: float) -> None:
        """NaN or Inf has appeared: survey next, whatever it costs."""
        if now > self._last_alarm + _ALARM_INTERVAL and phase in self._accounts:
            self._last_alarm = now
            self._accounts[phase].round += 1
            self.end_lulls()

    def quicken(self, phase: str) -> None:
        """A figure has jumped: survey the next passes, if earlier bursts have left any credit."""
        account = self._accounts.get(phase)
        if account is None or account.credit > 0 or account.burst or self._every is not None:
            return
        if account.burst_credit > 0:
            account.burst = _BURST_ROUNDS
            self.end_lulls()

    def excuse(self, seconds: float) -> None:
        """Time spent at a breakpoint is no training time."""
        self._last_pass += seconds

    def survey_next(self) -> None:
        for account in list(self._accounts.values()):
            account.round += 1
        self.end_lulls()

    def charge(self, seconds: float) -> None:
        """To the phase that is running."""
        if self._running is not None:
            self._running.credit -= seconds

    def charge_survey(self, phase: str, seconds: float) -> None:
        if (account := self._accounts[phase]).in_burst:
            account.burst_credit -= seconds * self.ranks
        else:
            account.credit -= seconds

    def charge_focus(self, seconds: float) -> None:
        self._focus_credit -= seconds

    def meter(self, seconds: float) -> None:
        """Count time spent in any hook, sampled or not."""
        self._spent[0] += seconds

    @property
    def cost(self) -> float | None:
        elapsed = sum(self._elapsed)
        return min(sum(self._spent) / elapsed, 1.0) if elapsed > 0.2 else None

    @property
    def on_credit(self) -> bool:
        account = self._accounts.get(TRAIN, self._running)
        return self._every is None and account is not None and not account.ran_dry

    def _can_afford(self, account: _Account, moment: Moment) -> bool:
        """Ranks keep to multiples of a power of two, so their surveys fall on the same steps."""
        if self.ranks == 1:
            return account.credit > 0
        time = moment.time if moment.phase == TRAIN else moment.pass_index
        if account.credit <= 0:
            account.due_at = None
            return False
        if account.ran_dry:
            stride = 1 << max(time - account.surveyed_at - 1, 0).bit_length()
            if account.due_at is None or account.due_at > time + stride:
                account.due_at = -(-time // stride) * stride
            if time < account.due_at:
                return False
            account.credit = 0  # what was saved up while waiting would buy a survey out of step
        account.surveyed_at, account.due_at = time, None
        return True

    def _advance(self, now: float) -> None:
        gap, self._last_pass = now - self._last_pass, now
        if self._running is None:
            return
        if self._resting or gap > max(_PAUSE, _PAUSE_RATIO * self._usual_gap):
            if self._every is None or self._resting:
                self.survey_next()
            self.hurry_focus()
            # Idle time is not training time: counting it would flatter the cost.
            self._usual_gap, gap = max(gap, self._usual_gap), 0.0
            self._resting = False
        else:
            # Slow to forget, so that a long step between quick passes is not taken for a pause.
            usual = 0.0 if math.isinf(self._usual_gap) else self._usual_gap
            self._usual_gap = max(gap, 0.98 * usual)
        running = self._running
        running.credit = min(running.credit + gap * self._share * _SURVEY_PART, running.most)
        earned = gap * self._share * _BURST_PART
        running.burst_credit = min(running.burst_credit + earned, _BURST_CREDIT)
        refill = gap * self._share * _FOCUS_FACTOR
        self._focus_credit = min(self._focus_credit + refill, _FOCUS_CREDIT)
        self._elapsed[0] += gap
        if self._elapsed[0] > _METER_WINDOW:
            self._spent, self._elapsed = [0.0, self._spent[0]], [0.0, self._elapsed[0]]


def _on_schedule(account: _Account, moment: Moment, every: int) -> bool:
    """Evaluation rarely falls on an nth step, so it is surveyed once in each run of n steps."""
    time, lane = moment.time, (moment.entry, moment.turn)
    last, account.times[lane] = account.times.get(lane), time
    # A new optimizer counts from the start, and may never reach n.
    is_new = last is None or time < last or time // every != last // every
    return is_new or every == 1 or (time % every == 0 and moment.phase == TRAIN)
