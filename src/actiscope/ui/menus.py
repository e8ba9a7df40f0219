"""This module lists the options of the dropdown menus, and applies the user's choice from one.

A menu is offered only where it applies: Phase, for example, once a run has several phases.
"""

from collections.abc import Iterable

from actiscope.core.actions import MenuName
from actiscope.core.names import USUAL_KINDS, title_of
from actiscope.core.view import BOXES, COLOURS, GRID, KEPT, ORDERS, OVERLAY, RGB, TOP
from actiscope.io.discovery import RunHandle
from actiscope.io.remote_source import RemoteSource
from actiscope.ui.frame_messages import Menu
from actiscope.ui.panes import time_of
from actiscope.ui.resolved_pane import ResolvedPane
from actiscope.ui.viewer import Viewer

Menus = dict[str, Menu]

_MOST_CHANNELS = 4096
_VIEW_LABELS = {RGB: "RGB", TOP: "top-k"}
_NONE = ""  # the key of the option that sets a pane's field to None
_ALWAYS_OFFERED = ("tap", "kind")


def menus_for(viewer: Viewer, shown: ResolvedPane) -> Menus:
    """Return the menus that apply to a pane, by name."""
    menus = _picture_menus(shown)
    if viewer.data.has_passes:
        menus |= _tensor_menus(viewer, shown)
    if viewer.remote is not None:
        menus |= _remote_menus(viewer.remote)
    return {
        name: menu
        for name, menu in menus.items()
        if len(menu.options) + menu.numbers > 1 or name in (*_ALWAYS_OFFERED, "rank")
    }


def choose(viewer: Viewer, name: MenuName, key: str) -> None:
    """Apply a choice to the active pane. One that is no longer on offer is ignored."""
    menu = menus_for(viewer, viewer.showing()[viewer.view.active]).get(name)
    if menu is None or key not in (*dict(menu.options), *map(str, range(menu.numbers))):
        return
    if name == "run" and viewer.remote is not None:
        run = next(each for each in _runs(viewer.remote) if str(each.path) == key)
        viewer.switch_to(run.info.rank, run)
    elif name == "rank":
        viewer.switch_to(int(key))
    elif name == "scale":
        viewer.choose(log=key == "log", decibels=key == "dB")
    elif name in ("turn", "channel"):
        viewer.choose(**{name: None if key == _NONE else int(key)})
    else:
        viewer.choose(**{name: None if key == _NONE else key})


def _menu(options: Iterable[tuple[str, str]], chosen: str | None) -> Menu:
    """Return a menu, with the chosen key added to its options if they lack it."""
    labels = dict(options)
    if chosen is not None:
        labels.setdefault(chosen, chosen)
    return Menu(list(labels.items()), chosen or _NONE)


def _plain_menu(keys: Iterable[str], chosen: str | None) -> Menu:
    return _menu(((each, each) for each in keys), chosen)


def _numbered_menu(first: str, count: int, chosen: int | None, title: str | None = None) -> Menu:
    """Return a menu of the numbers below `count`, after an option that stands for None."""
    count = max(count if count > 1 else 0, 0 if chosen is None else chosen + 1)
    return Menu([(_NONE, first)], _NONE if chosen is None else str(chosen), count, title)


def _tensor_menus(viewer: Viewer, shown: ResolvedPane) -> Menus:
    pane, data = shown.pane, viewer.data
    kinds = data.kinds(pane.tap) if pane.tap else USUAL_KINDS
    kept = time_of(shown.reference) if shown.reference and pane.minus == KEPT else "this pass"
    others = [(name, name) for name in viewer.source.other_models(pane)]
    return {
        "tap": _plain_menu(data.taps.listing, pane.tap),
        "kind": _menu(((kind, title_of(kind)) for kind in kinds), pane.kind),
        "phase": _plain_menu(data.phases, pane.phase),
        "turn": _numbered_menu("latest", data.store.turns(data.subject(pane)), pane.turn),
        "minus": _menu([(_NONE, "nothing"), (KEPT, kept), *others], pane.minus),
    }


def _picture_menus(shown: ResolvedPane) -> Menus:
    pane, channels = shown.pane, shown.form.channels if shown.form else 0
    menus = {
        "view": _menu(((each, _VIEW_LABELS.get(each, each)) for each in shown.views), pane.view),
        "colours": _plain_menu(COLOURS, pane.colours),
        "scale": _plain_menu(
            ("linear", "log", "dB"), "dB" if pane.decibels else "log" if pane.log else "linear"
        ),
    }
    if channels > 1:
        tiled = [shown.plan.names[axis] for axis in shown.plan.tile_axes] if shown.plan else []
        title = "Head" if tiled[:1] == ["head"] else None
        menus["channel"] = _numbered_menu("all", min(channels, _MOST_CHANNELS), pane.channel, title)
        if shown.view in (GRID, BOXES, OVERLAY):
            menus["order"] = _plain_menu(ORDERS, pane.order)
    return menus


def _remote_menus(remote: RemoteSource) -> Menus:
    client = remote.client
    menus = {"run": _menu(((str(e.path), str(e)) for e in _runs(remote)), str(client.run.path))}
    if client.run.info.job is not None:
        menus["rank"] = _plain_menu(map(str, remote.ranks_to_show), str(client.rank))
    return menus


def _runs(remote: RemoteSource) -> list[RunHandle]:
    """Return the runs to choose from. The one on screen stays among them after it has ended."""
    own = remote.client.run
    return list(({each.path: each for each in remote.client.choices} | {own.path: own}).values())
