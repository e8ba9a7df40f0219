"""This module counts how much of a run was measured, which is what its findings are based on."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from actiscope.core.signals import ATTENTION_LOGIT, EXPERT_SHARE, RESIDUAL_RMS, Signal
from actiscope.core.text import counted


@dataclass(slots=True)
class Count:
    """Counts how many steps or passes ran, were measured, and were also sampled in detail."""

    ran: int = 0
    measured: int = 0
    sampled: int = 0

    def add(self, *, is_measured: bool, is_sampled: bool) -> None:
        self.ran += 1
        self.measured += is_measured
        self.sampled += is_sampled


@dataclass(slots=True)
class Coverage:
    """Counts how much of a run was measured, and describes that. The training thread updates it."""

    steps: Count = field(default_factory=Count)
    passes: Count = field(default_factory=Count)
    dropped: int = 0  # passes that were skipped because the analysis had fallen behind
    layers: set[str] = field(default_factory=set)  # whose outputs have been measured
    unreadable: set[str] = field(default_factory=set)
    # The attention layers and routers that were measured, in how many passes, and why others not.
    attention: set[str] = field(default_factory=set)
    routers: set[str] = field(default_factory=set)
    signal_passes: int = 0
    has_blocks: bool = False
    unobserved: dict[str, str] = field(default_factory=dict)

    def add_signals(self, found: Sequence[Signal], not_covered: Mapping[str, str]) -> None:
        self.attention.update(each.tap for each in found if each.name == ATTENTION_LOGIT)
        self.routers.update(each.tap for each in found if each.name == EXPERT_SHARE)
        self.has_blocks |= any(each.name == RESIDUAL_RMS for each in found)
        self.signal_passes += bool(found)
        self.unobserved |= not_covered

    def text(self, stride: str | None, left_out: Mapping[str, str], *, gradients: bool) -> str:
        """Return clauses joined by "; ", of which the first can stand alone.

        Args:
            stride: The setting by which steps are skipped, if any.
            left_out: Why each layer's output is not measured, as a phrase.
            gradients: Whether gradients are watched.
        """
        count, unit = (self.steps, "step") if self.steps.ran else (self.passes, "pass")
        if not count.ran:
            return "no pass yet"
        when = counted(count.ran, unit)
        if count.measured < count.ran:
            when = f"{count.measured:,} of {when}"
        elif count.ran > 1:
            when = f"all {when}"
        layers = set(self.layers)
        clauses = [f"{when}{f' ({stride})' if stride else ''}, {counted(len(layers), 'layer')}"]
        reasons = dict.fromkeys(set(self.unreadable), "whose output cannot be read")
        reasons |= left_out
        missing = Counter(reason for name, reason in reasons.items() if name not in layers)
        clauses += [f"skipped {counted(n, 'layer')} {reason}" for reason, n in missing.items()]
        if self.dropped:
            clauses.append(
                f"{counted(self.dropped, 'pass')} dropped because the analysis fell behind"
            )
        if not gradients:
            clauses.append("gradients were not watched")
        if count.sampled < count.measured:
            clauses.append(f"detailed statistics in {counted(count.sampled, unit)}")
        return "; ".join(clauses + self._signal_clauses())

    def _signal_clauses(self) -> list[str]:
        counts = {"attention layer": len(self.attention), "router": len(self.routers)}
        measured = " and ".join(counted(n, noun) for noun, n in counts.items() if n)
        clauses = (
            [f"{measured} checked in {counted(self.signal_passes, 'pass')}"] if measured else []
        )
        if self.attention and not self.has_blocks:
            why = "no module was recognised as a transformer block"
            clauses.append(f"no residual stream statistics, since {why}")
        reasons = Counter(dict(self.unobserved).values())
        what = "skipped attention or routing in"
        return clauses + [f"{what} {counted(n, 'layer')} {why}" for why, n in reasons.items()]
