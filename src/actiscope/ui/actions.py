"""This module carries out the user's actions, which core/actions.py declares, on a viewer.

What a key or the pointer does to a single pane is in core/events.py.
"""

import contextlib
import math
from dataclasses import replace

from actiscope.core import actions
from actiscope.core.actions import Action, Click, Drag, Event, Fit, Key, RunCommand, Zoom
from actiscope.core.events import KeyChoices, apply
from actiscope.core.findings import Finding
from actiscope.core.form import ROLES, Cut, Span
from actiscope.core.layout import lay_out
from actiscope.core.names import ATTENTION
from actiscope.core.view import COMPONENTS, DECIBEL_RANGE, GAMMA_RANGE, KEPT, RGB, Pane, Screen
from actiscope.render.pane_messages import PaneDescription, decode_descriptions
from actiscope.render.renderer import RenderError
from actiscope.run.breaks import MODULE, PAUSE, RESUME, RUNNING, STEP
from actiscope.ui.menus import choose
from actiscope.ui.resolved_pane import ResolvedPane
from actiscope.ui.timeline import pass_near, passes_beside
from actiscope.ui.viewer import Viewer

_PANE_KEYS = ("1", "2", "3", "4", "5", "6")
_RUN_KEYS = {"t": STEP, "i": MODULE}


def run_command_in(viewer: Viewer, action: object) -> str | None:
    """Return the command if an action pauses, resumes or steps the training.

    A host passes that to `Viewer.command` at once, so that it does not wait behind a slow frame.
    """
    if not viewer.data.has_passes:
        return None
    match action:
        case RunCommand(command):
            return command
        case Key(" "):
            return PAUSE if viewer.data.breaks.state == RUNNING else RESUME
        case Key(name):
            return _RUN_KEYS.get(name.lower())
    return None


def apply_action(viewer: Viewer, action: Action, screen: Screen) -> None:
    """Carry out an action, on the viewer's thread. `screen` is the surface that it came from."""
    if (command := run_command_in(viewer, action)) is not None:
        viewer.command(command)
        return
    pane, log = viewer.view.panes[viewer.view.active], viewer.data.finding_log
    match action:
        case actions.Choose("phase", key):
            with viewer.panes.phases_together():
                choose(viewer, "phase", key)
        case Key("e" | "E"):
            with viewer.panes.phases_together():
                _apply_event(viewer, action, screen)
        case Key() | Zoom() | Drag() | Click() | Fit():
            _apply_event(viewer, action, screen)
        case actions.Choose(menu, key):
            choose(viewer, menu, key)
        case actions.SetGamma(gamma) if GAMMA_RANGE[0] <= gamma <= GAMMA_RANGE[1]:
            viewer.choose(gamma=gamma)
        case actions.SelectTap(tap) if tap in viewer.data.taps.listing:
            viewer.choose(tap=tap)
        case actions.TypeText(field, text):
            viewer.type_in(field, text)
        case actions.SetRole(axis, role) if role in ROLES:
            viewer.choose(roles=tuple((dict(pane.roles) | {axis: role}).items()))
        case actions.Slide(is_sample=True, at=at) if at >= 0:
            viewer.choose(sample=at)
        case actions.Slide(axis=axis, at=at) if at >= 0:
            viewer.choose(at=tuple((dict(pane.at) | {axis: at}).items()))
        case actions.Rewind(None):
            viewer.choose(rewound=None)
        case actions.Rewind(int(to), picture):
            viewer.choose(rewound=pass_near(viewer.data, viewer.data.resolve(pane), to, picture))
        case actions.SetLimits(low, high) if low is not None and high is not None:
            _set_limits(viewer, pane, low, high)
        case actions.ShowFinding(kind, tap, pass_index):
            if found := [each for each in log.findings() if (each.kind, each.tap) == (kind, tap)]:
                chosen = (each for each in found if each.pass_index == pass_index)
                _show_finding(viewer, next(chosen, found[0]), screen)
        case actions.Mute(None, None):
            log.unmute()
        case actions.Mute(kind, tap):
            log.mute(kind, tap)
        case actions.StopPlaying():
            viewer.stop_playing()
        case actions.ToGraph(graph_command) if viewer.graph_provider:
            viewer.graph_provider.apply_request(graph_command)


def _show_finding(viewer: Viewer, finding: Finding, screen: Screen) -> None:
    if ranks := finding.figures.get("ranks"):  # it is another rank's
        viewer.switch_to(ranks[0])
    viewer.show_finding(finding, screen)


def _set_limits(viewer: Viewer, pane: Pane, low: float, high: float) -> None:
    if pane.decibels:
        low, high = max(round(low), DECIBEL_RANGE[0]), min(round(high), DECIBEL_RANGE[1])
    # Painters work in float32, which cannot resolve a narrower band.
    if math.isfinite(high - low) and high - low > 1e-5 * max(-low, high):
        viewer.choose(**{"decibel_range" if pane.decibels else "limits": (low, high)})


def _apply_event(viewer: Viewer, event: Event, screen: Screen) -> None:
    """Apply an event to the view. `screen` is the whole surface that it came from."""
    panes, position = viewer.panes, viewer.view.active
    parts = screen.split(len(viewer.view.panes))
    if isinstance(event, Zoom | Click):
        position = next(
            (n for n, part in enumerate(parts) if part.holds(event.x, event.y)), position
        )
    if isinstance(event, Zoom):
        event = Zoom(event.factor, event.x - parts[position].left, event.y - parts[position].top)
    match event:
        case Click(x, y) if _is_for_graph_provider(viewer, position, screen, (x, y)):
            viewer.showing()
            panes.activate(position)
        case Key(name) if viewer.graph_provider and viewer.graph_provider.press(name):
            pass
        case Click() if position != viewer.view.active:
            panes.activate(position)
        case Click(x, y):
            described = _pane_description(viewer, screen, (x, y))
            tile = described.hover.tile if described and described.hover else ()
            form = viewer.showing()[position].form
            if tile and form is not None and form.whole.tiles.length > 1:
                viewer.change(position, channel=tile[0], within=tile[1:])
        case Key(name) if name != name.lower() and len(name) == 1:
            _apply_event(viewer, Key(name.lower()), screen)
        case Key("a") if viewer.data.has_passes:
            panes.show_layer(not viewer.view.is_layer)
        case Key("j") if findings := viewer.data.finding_log.findings():
            viewer.finding_shown = (viewer.finding_shown + 1) % len(findings)
            _show_finding(viewer, findings[viewer.finding_shown], screen)
        case Key("b") if (remote := viewer.remote) and (ranks := remote.ranks_to_show):
            viewer.switch_to(next((each for each in ranks if each > remote.client.rank), ranks[0]))
        case Key("0"):
            viewer.choose(rewound=None)
        case Key("f"):
            viewer.freeze(not viewer.view.frozen)
        case Key("n"):
            with contextlib.suppress(ValueError):
                panes.pin()
        case Key("u"):
            panes.unpin()
        case Key(name) if name in _PANE_KEYS:
            panes.activate(_PANE_KEYS.index(name))
        case Key("m"):
            viewer.change(position, minus=None if viewer.view.panes[position].minus else KEPT)
        case Key("l"):
            described, limits = _pane_description(viewer, screen, None), None
            if described and not described.legend.unit and not viewer.view.panes[position].limits:
                limits = (described.legend.low, described.legend.high)
            viewer.change(position, limits=limits)
        case _:
            _apply_to_pane(viewer, event, position, parts[position].screen)


def _is_for_graph_provider(
    viewer: Viewer, position: int, screen: Screen, at: tuple[float, float]
) -> bool:
    if viewer.graph_provider is None or viewer.graph_provider.scene is None:
        return False
    described = _pane_description(viewer, screen, at, position)
    element = described.hover.element if described and described.hover else None
    return element is not None and viewer.graph_provider.click(viewer.view.panes[position], element)


def _has_same_heads(viewer: Viewer, old: Pane, new: Pane) -> bool:
    """Return whether both panes show attention weights with the same number of heads."""
    if not old.kind == new.kind == ATTENTION:
        return False
    before, after = viewer.panes.shape_of(old), viewer.panes.shape_of(new)
    return before is not None and after is not None and before[1:-2] == after[1:-2]


def _apply_to_pane(viewer: Viewer, event: Event, position: int, screen: Screen) -> None:
    data, showing = viewer.data, viewer.showing()
    shown = showing[position]
    choices = KeyChoices()
    if isinstance(event, Key):
        tap, taps = shown.pane.tap, data.taps.listing
        if shown.pane.kind == ATTENTION and event.name.startswith("Arrow"):
            taps = [each for each in taps if ATTENTION in data.kinds(each)]
        now = shown.snapshot.pass_index if shown.snapshot else shown.pane.rewound
        beside = passes_beside(data, shown.pane, now)
        choices = KeyChoices(
            taps, data.kinds(tap) if tap else (), data.phases, shown.views, *beside
        )
    pane = replace(viewer.view.panes[position], tap=shown.pane.tap)
    pane = apply(pane, event, shown=shown.pane, choices=choices, form=shown.form, screen=screen)
    if pane.tap != shown.pane.tap and _has_same_heads(viewer, shown.pane, pane):
        pane = replace(pane, channel=shown.pane.channel)
    viewer.panes.put(position, pane)
    if pane.zoom > 1:
        is_same = not isinstance(event, Key)  # the same picture, only zoomed or moved
        for number, each in enumerate(showing if is_same else viewer.showing()):
            chosen = viewer.view.panes[number]
            region = _region(each, chosen, screen)
            viewer.panes.view = viewer.view.with_pane(number, replace(chosen, region=region))


def _region(shown: ResolvedPane, pane: Pane, screen: Screen) -> Cut | None:
    """Return the visible part of the plan's array, or None if the view needs a whole sample."""
    if shown.form is None or shown.sound or shown.view == COMPONENTS or pane.order != "index":
        return None
    region = lay_out(shown.form, pane, screen).region()
    if shown.view == RGB:
        return region._replace(tiles=Span(3 * region.tiles.start, 3 * region.tiles.stop))
    return region


def _pane_description(
    viewer: Viewer, screen: Screen, at: tuple[float, float] | None, position: int | None = None
) -> PaneDescription | None:
    """Ask the renderer to describe a pane: only it knows the colour limits and tile order."""
    try:
        drawing = viewer.draw(viewer.showing(), screen, "none", None, at)
    except RenderError:
        return None
    position = viewer.view.active if position is None else position
    return decode_descriptions(drawing.description)[position]
