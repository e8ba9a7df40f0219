"""This module checks the arguments of the public API, with errors that suggest a fix.

`pane_fields` and `apply_checked` turn the arguments that say how a tensor is shown into the fields
of a `Pane`.
"""

import contextlib
import inspect
import numbers
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from actiscope.capture.context import Predicate
from actiscope.capture.live_source import LiveSource
from actiscope.capture.modules import name_matches
from actiscope.core import form as axis_names
from actiscope.core import plan as patterns
from actiscope.core.names import ACTIVATION_KINDS, MAX_TURNS, nearest
from actiscope.core.plan import plan_for
from actiscope.core.sound import RATE_RANGE
from actiscope.core.source import as_labels
from actiscope.core.view import KEPT, ORDERS, VIEWS
from actiscope.io.replica import Replica
from actiscope.render.routes import check_choice
from actiscope.ui.resolved_pane import labelled_axes
from actiscope.ui.viewer import Viewer

RunSource = LiveSource | Replica

_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "ki": 2**10, "mi": 2**20, "gi": 2**30}
_LEAST, _MOST = 10**6, 10**12  # the range of a memory argument

Dims = str | Sequence[str] | None

_SCALES = ("linear", "log", "dB")


def parse_memory(memory: str | int, name: str = "memory") -> int:
    match = re.fullmatch(r"(\d+\.?\d*)\s*(?:([kmg]i?)b?|b?)", str(memory).strip().lower())
    if match is None:
        raise ValueError(f"{name} must be a size such as '256MB' or '1GB', not {memory!r}.")
    size = int(float(match[1]) * _UNITS[match[2] or ""])
    if not _LEAST <= size <= _MOST:
        raise ValueError(f"{name} must be from 1MB to 1000GB; {memory!r} is {size:,} bytes.")
    return size


def chosen_route(renderer: str) -> str:
    check_choice(renderer, "renderer")
    if renderer == "auto":
        renderer = os.environ.get("ACTISCOPE_RENDERER") or "auto"
        check_choice(renderer, "ACTISCOPE_RENDERER")
    return renderer


def check_every(every: object) -> None:
    if not isinstance(every, numbers.Integral) or int(every) < 1:
        raise ValueError(f"every must be a whole number of steps, at least 1, not {every!r}.")


def check_sample_rate(rate: object) -> int | None:
    if rate is None:
        return None
    least, most = RATE_RANGE
    if not isinstance(rate, numbers.Real) or not least <= float(rate) <= most:
        raise ValueError(f"sample_rate must be from {least:,} to {most:,} hertz, not {rate!r}.")
    return round(float(rate))


def as_predicate(given: object) -> Predicate:
    """Return the `break_on` function as a function of (name, stats)."""
    if callable(given):
        signature = inspect.signature(given)
        with contextlib.suppress(TypeError):
            signature.bind("stats")
            return lambda _name, stats: given(stats)
        with contextlib.suppress(TypeError):
            signature.bind("name", "stats")
            return given
    raise ValueError(
        "break_on must be 'nonfinite', or a function of (stats) or of (name, stats), such as "
        f"lambda stats: stats.max > 100. It cannot be {given!r}."
    )


def check_address(source: RunSource, name: str, kind: str, turn: int | None) -> None:
    """Raise unless the run has this tap and kind, and `turn` is in range."""
    if not isinstance(name, str):
        raise TypeError(f"A tap's name must be a string, not a {type(name).__name__}.")
    if reason := source.why_missing(name):
        raise KeyError(reason)
    check_kind(source, [name], kind)
    if turn is not None and turn not in range(MAX_TURNS):
        raise ValueError(f"turn must be from 0 to {MAX_TURNS - 1}, not {turn!r}.")


def check_kind(source: RunSource, names: Sequence[str], kind: str) -> None:
    kinds = list(dict.fromkeys(each for name in names for each in source.data.kinds(name)))
    if kind not in (*kinds, *ACTIVATION_KINDS):
        owner = f"{names[0]!r} has" if len(names) == 1 else "This model has"
        raise KeyError(f"{owner} no {kind!r}. Choose from {', '.join(map(repr, kinds))}.")


def check_phase(source: RunSource, phase: str | None) -> None:
    if phase is not None and source.data.phases and phase not in source.data.phases:
        hint = nearest(str(phase), source.data.phases)
        raise KeyError(f"No pass has run in a phase named {phase!r}. {hint}")


def check_globs(source: RunSource, globs: Iterable[str]) -> None:
    names = source.data.taps.names
    for glob in globs:
        if not any(name_matches(name, glob) for name in names):
            raise ValueError(f"include={glob!r} matches no tap. {nearest(glob.strip('*'), names)}")


def pane_fields(
    shape: tuple[int, ...] | None,
    view: str | None,
    dims: Dims,
    pattern: str | None,
    sizes: Mapping[str, int],
    axes: Mapping[str, str | int] | None,
    order: str,
    scale: str | None,
    labels: object,
) -> dict[str, Any]:
    """Check the arguments of `select` or `show`, and return them as fields of a `Pane`.

    If `shape` is not known yet, the checks that need it are skipped.
    """
    named = (("view", view, VIEWS), ("order", order or "", ORDERS), ("scale", scale, _SCALES))
    for name, value, known in named:
        if value not in (None, *known):
            raise ValueError(f"{name} must be one of {', '.join(map(repr, known))}, not {value!r}.")
    if sizes and not pattern:
        raise TypeError(
            f"There is no argument {next(iter(sizes))!r}. To choose a position on an axis, pass "
            f"axes={dict(sizes)}. To give an axis's size in an einops pattern, pass pattern= too."
        )
    if pattern is not None and not isinstance(pattern, str):
        raise TypeError(f"pattern must be a string, such as 'b c h w -> b h w c', not {pattern!r}.")
    typed = patterns.with_sizes(pattern, dict(sizes)) if pattern else ""
    if typed:
        patterns.check(typed, shape)
    roles: dict[str, str] = {}
    at: dict[str, int] = {}
    for name, role in (axes or {}).items():
        if isinstance(role, numbers.Integral) and int(role) >= 0:
            roles[name], at[name] = axis_names.SLIDER, int(role)
        elif role in axis_names.ROLES:
            roles[name] = str(role)
        else:
            places = ", ".join(map(repr, axis_names.ROLES))
            raise ValueError(
                f"Each value in axes must be an index from 0, or one of {places}. It cannot be "
                f"{role!r}."
            )
    samples = [index for name, index in at.items() if name in axis_names.BATCH]
    return {
        "view": view,
        "dims": axis_names.parse_dims(dims or (), shape),
        "pattern": typed,
        "roles": tuple(roles.items()),
        "at": tuple(at.items()),
        "order": order,
        **({"log": scale == "log", "decibels": scale == "dB"} if scale else {}),
        "labels": () if labels is None else as_labels(labels),
    } | ({"sample": samples[0]} if samples else {})


def apply_checked(viewer: Viewer, fields: dict[str, Any]) -> None:
    """Apply `fields` to the active pane. Call it on the viewer's thread.

    If they do not suit the tensor, it restores the view and raises ValueError.
    """
    before = viewer.view
    if fields.get("minus") == KEPT:
        viewer.panes.keep_anew(replace(before.panes[before.active], **fields))
    viewer.choose(**fields)
    # The scale is set again, since some views replace it with their own.
    viewer.choose(**{name: fields[name] for name in ("log", "decibels") if name in fields})
    if (problem := _mismatch(viewer, fields)) is not None:
        viewer.panes.view = before
        raise ValueError(problem)


def _mismatch(viewer: Viewer, fields: dict[str, Any]) -> str | None:
    """Return why `fields` do not suit the tensor on screen, or None if they do."""
    shown = viewer.showing()[viewer.view.active]
    if not shown.candidates:
        return None
    plan = plan_for(shown.pane, shown.candidates[0].info.shape, shown.candidates[0].batched)
    for name, _ in fields["roles"]:
        if name not in plan.names:
            return f"There is no axis named {name!r}. {nearest(str(name), plan.names)}"
    for name, index in fields["at"]:
        if index >= (length := plan.lengths[plan.names.index(name)]):
            return f"The axis {name!r} has length {length}, so it has no index {index}."
    if (count := len(fields["labels"])) and not labelled_axes(plan.names, plan.lengths, count):
        return f"There are {count:,} labels, and no axis of {list(plan.lengths)} is that long."
    if fields["view"] not in (None, *shown.views):
        suited = ", ".join(map(repr, shown.views))
        return (
            f"The view {fields['view']!r} does not suit the shape {list(plan.shape)}. These do: "
            f"{suited}."
        )
    return None
