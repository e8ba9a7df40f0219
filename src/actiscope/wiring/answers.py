"""This module defines the answer to one of the questions that `check` asks of a model."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from actiscope.core.findings import WARNING, Finding
from actiscope.core.names import EVAL, OUTPUT

ALL_NAN = "the output is all NaN. Use watch() or trace() to see where that begins"


class Answer(NamedTuple):
    """An answer has the faults that were found, or says why the question could not be tested."""

    findings: Sequence[Finding] = ()
    why_not: str | None = None  # a clause
    remark: str | None = None  # on a test that passed, a sentence


def fault(
    kind: str,
    tap: str,
    message: str,
    advice: str,
    *,
    level: str = WARNING,
    tensor: str = OUTPUT,
    **figures: Any,
) -> Finding:
    """Return a finding that belongs to no run."""
    return Finding(
        kind=kind,
        level=level,
        tap=tap,
        step=0,
        unit="pass",
        phase=EVAL,
        message=message,
        advice=advice,
        figures=figures,
        ongoing=True,
        pass_index=0,
        tensor=tensor,
        index=None,
    )
