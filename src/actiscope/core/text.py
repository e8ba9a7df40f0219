"""This module formats sizes, shapes, percentages, times and findings for people to read."""

import math
from collections.abc import Sequence


def printable(text: str) -> str:
    """Escape control characters, and any others that could disturb a terminal."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def size_text(nbytes: int) -> str:
    power = min(int(math.log10(max(nbytes, 1) * 1.0005)) // 3, 4)
    return f"{nbytes / 1000**power:.3g} {('B', 'kB', 'MB', 'GB', 'TB')[power]}"


def shape_text(shape: tuple[int | str, ...]) -> str:
    return " × ".join(map(str, shape)) or "scalar"


def percent_text(share: float) -> str:
    """Format a fraction as js/src/format.ts does, never rounding it to 0% or to 100%."""
    if 0 < share < 0.001:
        return "<0.1%"
    return ">99.9%" if 0.999 < share < 1 else f"{round(100 * share, 1):g}%"


def share_text(share: float) -> str:
    """Format a fraction as `percent_text` does, but in whole percents, for a narrow column."""
    return "<1%" if 0 < share < 0.01 else f"{min(share, 0.99) if share < 1 else share:.0%}"


def list_text(texts: Sequence[str], most: int, between: str = ", ") -> str:
    """Join the first `most` texts, and count the rest, as in "a, b and 3 more"."""
    more = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return between.join(texts[:most]) + more


def time_text(time: int, *, stepped: bool) -> str:
    """Return "step N", or "pass N" for a run with no optimizer and no set_step."""
    return f"{'step' if stepped else 'pass'} {time:,}"


def gaps_text(gaps: Sequence[tuple[int, int]], *, stepped: bool) -> str:
    """Return the end of a sentence about a recording whose file could not always be written."""
    spans = [f"from {time_text(first, stepped=stepped)} to {last:,}" for first, last in gaps[:3]]
    count = "a gap" if len(gaps) == 1 else f"{len(gaps):,} gaps,"
    return (
        f"has {count} {', '.join(spans)}{', …' * (len(gaps) > 3)}, when its file could not be "
        "written. Pictures are missing there, and statistics may be thinned."
    )


def listed(names: Sequence[str]) -> str:
    """Join names as in "a, b and c"."""
    return " and ".join(filter(None, (", ".join(names[:-1]), names[-1])))


def counted(count: int, noun: str) -> str:
    """Return a count with its noun, as in "1 step" or "2 passes"."""
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun == 'pass' else 's'}"


def pass_text(phase: str, step: int | None, pass_index: int) -> str:
    steps = [] if step is None else [f"step {step:,}"]
    return " · ".join([phase, *steps, f"pass {pass_index:,}"])
