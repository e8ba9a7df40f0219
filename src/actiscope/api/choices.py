"""The arguments that say how a tensor is shown, checked and turned into a pane's fields."""

import numbers
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from actiscope.core import axes as axis_names
from actiscope.core import pattern as patterns
from actiscope.core.names import nearest
from actiscope.core.plan import plan_for
from actiscope.core.view import KEPT, ORDERS, VIEWS
from actiscope.core.words import as_labels
from actiscope.viewer.viewer import Viewer
from actiscope.viewer.wording import labelled_axes

Dims = str | Sequence[str] | None

_SCALES = ("linear", "log", "dB")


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
    """With no shape yet, what can be checked is."""
    named = (("view", view, VIEWS), ("order", order or "", ORDERS), ("scale", scale, _SCALES))
    for name, value, known in named:
        if value not in (None, *known):
            raise ValueError(f"{name} must be one of {', '.join(map(repr, known))}, not {value!r}.")
    if sizes and not pattern:
        raise TypeError(
            f"There is no argument {next(iter(sizes))!r}; as a size, it needs a pattern=."
        )
    if pattern is not None and not isinstance(pattern, str):
        raise TypeError(f"pattern is a string, such as 'b c h w -> b h w c', not {pattern!r}.")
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
            raise ValueError(f"An axis goes to an index from 0, or one of {places}; not {role!r}.")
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
    """On the viewer's thread. If they do not suit the tensor, the view stays as it was."""
    before = viewer.view
    if fields.get("minus") == KEPT:
        viewer.panes.keep_anew(replace(before.panes[before.active], **fields))
    viewer.choose(**fields)
    # Again, since some views bring a scale of their own.
    viewer.choose(**{name: fields[name] for name in ("log", "decibels") if name in fields})
    if (problem := _mismatch(viewer, fields)) is not None:
        viewer.panes.view = before
        raise ValueError(problem)


def _mismatch(viewer: Viewer, fields: dict[str, Any]) -> str | None:
    shown = viewer.showing()[viewer.view.active]
    if not shown.candidates:
        return None
    plan = plan_for(shown.pane, shown.candidates[0].identity.shape, shown.candidates[0].batched)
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
        return f"The view {fields['view']!r} does not suit {list(plan.shape)}; these do: {suited}."
    return None
