"""This module flags suspicious statistics in a checkpoint's tensors, such as NaNs or all zeros.

A flag that is normal for the tensor, such as a mask that is mostly zeros, becomes a note.
Any other becomes a warning.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from actiscope.checkpoint.model import (
    BIAS,
    BUFFER,
    COUNTER,
    MASK,
    NORM_SCALE,
    QUANTIZATION,
    STATISTIC,
    TABLE,
    ModelTensor,
)
from actiscope.core.findings import NONFINITE, NOTE, WARNING
from actiscope.core.stats import TensorStats
from actiscope.core.text import list_text, printable

NO_VARIANCE, MOSTLY_ZEROS = "near_zero_variance", "mostly_zeros"
LARGE_MEAN, LARGE_STD, ABOUT_THE_FILE = "large_mean", "large_std", "file"
_LEAST_STD, _MOST_ZEROS, _MOST_MEAN, _MOST_STD = 1e-7, 0.9, 10, 100
_MOST_NORM_SCALE = 100  # Whisper's last norm has a scale with a mean of 11

_STARTS_BLANK = re.compile(r"lora_(B|up)|mask_token|noise_strength|(^|\.)ls\d|layer_scale")
_EXPECTED = {
    MASK: "masks",
    COUNTER: "counters",
    TABLE: "fixed tables",
    QUANTIZATION: "quantization settings",
}


@dataclass(frozen=True, slots=True)
class Flag:
    """A flag is one finding about a checkpoint or one of its tensors.

    `level` is "warning", or "note" for what is expected or is about the file as a whole.
    """

    kind: str
    level: str
    model: str | None
    tensor: str | None
    message: str

    def __str__(self) -> str:
        return printable(": ".join(filter(None, (self.level, self.tensor, self.message))))


def flags_of(
    entry: ModelTensor, statistics: TensorStats, *, is_weight: bool
) -> dict[str, str | None]:
    """Returns a tensor's flags, each mapped to the sort of tensor it is expected of, or to None.

    Unless `is_weight` is true, only NaN and Inf are flagged.
    """
    kinds = _raised_kinds(statistics, entry.stored.size) if is_weight else []
    if statistics.nan or statistics.inf:
        kinds.insert(0, NONFINITE)
    return {kind: _expected_of(kind, entry, statistics) for kind in kinds}


def _raised_kinds(statistics: TensorStats, size: int) -> list[str]:
    if size > 1 and statistics.zeros == size:
        return [NO_VARIANCE]
    tests = {
        NO_VARIANCE: size - statistics.nan - statistics.inf > 1 and statistics.std < _LEAST_STD,
        MOSTLY_ZEROS: size > 1 and statistics.zeros > _MOST_ZEROS * size,
        LARGE_MEAN: abs(statistics.mean) > _MOST_MEAN,
        LARGE_STD: statistics.std > _MOST_STD,
    }
    return [kind for kind, is_raised in tests.items() if is_raised]


def _expected_of(kind: str, entry: ModelTensor, statistics: TensorStats) -> str | None:
    """Returns the sort of tensor, such as "masks", that makes this flag expected, or None."""
    use, stored = entry.use, entry.stored
    if kind == NONFINITE:  # a quantization observer starts with its min and max at infinity
        is_usual = not statistics.nan and use in (MASK, QUANTIZATION)
        return _EXPECTED[use] if is_usual else None
    if use in _EXPECTED:
        return _EXPECTED[use]
    if use == STATISTIC:
        return "running statistics"
    if use == NORM_SCALE and kind == LARGE_MEAN and abs(statistics.mean) <= _MOST_NORM_SCALE:
        return "norm scales"
    if kind in (LARGE_MEAN, LARGE_STD):
        if stored.dtype.startswith("float8") and stored.note != "dequantized":
            return "fp8 values before their scale"
        return "stored integers" if stored.dtype.startswith(("int", "uint")) else None
    if stored.explicit < stored.size:
        return "sparse tensors"
    if use == NORM_SCALE and kind == NO_VARIANCE and abs(statistics.mean) <= 1:
        return "norm scales"
    if use == BIAS and (kind == NO_VARIANCE or statistics.zeros):
        return "biases"
    if use == BUFFER:
        return "buffers"
    return "weights that start at a constant" if _STARTS_BLANK.search(entry.name) else None


def findings_of(
    model: str, flagged: Iterable[tuple[ModelTensor, TensorStats, Mapping[str, str | None]]]
) -> Iterator[Flag]:
    """Yields a warning for each unexpected flag, and one note for each group of expected ones."""
    expected: dict[tuple[str, str], list[str]] = defaultdict(list)
    for entry, statistics, flags in flagged:
        for kind, expected_of in flags.items():
            if expected_of:
                expected[kind, expected_of].append(entry.name)
            else:
                yield Flag(kind, WARNING, model, entry.name, _message(kind, entry, statistics))
    for (kind, expected_of), names in expected.items():
        message = f"{TITLES[kind]}, as is expected of {expected_of}: {list_text(names, 1)}."
        yield Flag(kind, NOTE, model, None, message)


TITLES = {
    NONFINITE: "NaN or Inf",
    NO_VARIANCE: "Near-zero variance",
    MOSTLY_ZEROS: "Mostly zeros",
    LARGE_MEAN: "Large mean",
    LARGE_STD: "Large std",
}


def _message(kind: str, entry: ModelTensor, statistics: TensorStats) -> str:
    size = entry.stored.size
    if kind == NONFINITE:
        counts = {"NaN": statistics.nan, "Inf": statistics.inf}
        listed = " and ".join(f"{count:,} {name}" for name, count in counts.items() if count)
        return f"{listed} among {size:,} values."
    if kind == NO_VARIANCE and statistics.min == statistics.max:
        return f"Every value is {statistics.min:.4g}."
    if kind == MOSTLY_ZEROS:
        return f"{statistics.zeros:,} of its {size:,} values are zero."
    return f"{TITLES[kind]}: its mean is {statistics.mean:.4g}, and its std {statistics.std:.4g}."
