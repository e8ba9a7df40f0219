"""What each rank of a job says of itself while a viewer is attached, and how often."""

import zlib
from typing import Annotated

import numpy as np
from msgspec import Meta, Struct
from numpy.typing import NDArray

from actiscope.core.names import TRAIN
from actiscope.record import parts
from actiscope.record.parts import DamageError
from actiscope.remote import protocol

FIGURES = ("std", "abs_max", "grad_rms")
MOST_TAPS = 1024
WATCHED, UNWATCHED = b"+", b"-"  # in place of a report
_USUAL, _LAST = b"r", b"l"
_LOOKS, _REPORTS = 500, 64  # a second, by the whole job
_LARGEST = 1 << 22  # bytes, uncompressed


class Flaw(Struct, frozen=True):
    """A rank's first NaN or Inf."""

    step: int
    order: tuple[int, int]  # the least is the earliest that can be this rank's own
    tap: str | None  # None if it was seen only afterwards
    phase: str = TRAIN


class Report(Struct):
    number: int
    time: int  # its latest step
    stepped: bool
    step: int | None  # that the figures are of
    taps: Annotated[list[str], Meta(max_length=MOST_TAPS)]
    flaw: Flaw | None
    stops: int  # so far
    is_stopped: bool
    is_over: bool
    phase: str = TRAIN  # of the figures


def look_interval(ranks: int) -> float:
    """Seconds between a rank's looks for a viewer."""
    return max(0.25, ranks / _LOOKS)


def report_interval(ranks: int) -> float:
    return max(1.0, ranks / _REPORTS)


def packed(report: Report, figures: NDArray[np.float32]) -> bytes:
    """`figures` is taps × FIGURES: Inf where a tensor was not finite, and NaN if unknown."""
    part = parts.part_of(protocol.REPORT, report, {"figures": figures})
    return (_LAST if report.is_over else _USUAL) + zlib.compress(protocol.encoded([part]), 1)


def is_last(data: bytes) -> bool:
    """Whether no more is to come of that rank."""
    return data[:1] in (_LAST, UNWATCHED)


def unpacked(data: bytes) -> tuple[Report, NDArray[np.float32]]:
    try:
        (part,) = protocol.decoded(zlib.decompressobj().decompress(data[1:], _LARGEST))
        report = parts.content_of(part.json, Report)
        figures = parts.arrays_of(part.arrays)["figures"].astype(np.float32)
        return report, figures.reshape(len(report.taps), len(FIGURES))
    except (zlib.error, KeyError, ValueError) as error:
        raise DamageError(f"a rank's report cannot be read: {error}") from None
