"""What is known of a model's architecture."""

from dataclasses import dataclass, field

UNKNOWN = "unknown"
Figures = dict[str, int | list[int]]


@dataclass(frozen=True, slots=True)
class Architecture:
    family: str = UNKNOWN
    members: tuple[str, ...] = ()  # of a group that the weights cannot tell apart
    title: str = "Unknown"
    confidence: str = "none"  # or "low", "medium", "high"
    evidence: tuple[str, ...] = ()
    config: Figures = field(default_factory=dict)
    input: str | None = None
    output: str | None = None
    residual: bool = False  # whether the repeated blocks have skip connections
