"""This module defines what keys and the pointer do to a pane, in the widget and the window.

`apply` takes a pane and an event, and returns the new pane. `KEYS` is the help that `?` shows; it
also lists the keys that other modules handle.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

from actiscope.core.actions import Drag, Event, Fit, Key, Zoom
from actiscope.core.form import Form
from actiscope.core.layout import lay_out
from actiscope.core.view import (
    DECIBEL_RANGE,
    DECIBEL_STEP,
    GAMMA_RANGE,
    GRID,
    ORDERS,
    SPECTROGRAM,
    Pane,
    Screen,
)

T = TypeVar("T")

KEYS = (
    ("Left, Right", "Previous or next layer"),
    ("K", "Output, input, gradient or weights"),
    ("E", "Next phase, such as eval"),
    (",  .  0", "Earlier or later picture; back to live"),
    ("Space, T, I", "Pause or resume; run one step; run one layer"),
    ("J", "Next finding"),
    ("B", "Next rank, when attached to a job"),
    ("A", "All six tensors of the layer, or one"),
    ("V", "Next view"),
    ("S", "Next sample"),
    ("C", "Next channel, and then all of them"),
    ("Backspace", "From a tile back to all of them"),
    ("O", "Order by index, energy or deadness"),
    ("Z, X", "Zoom in or out"),
    ("Shift, arrows", "Pan"),
    ("R", "Zoom out, and fit a window to the tensor"),
    ("N, U", "Pin this pane and open another; close a pane"),
    ("1 to 6", "Choose a pane"),
    ("M", "Subtract this pass from now on, or stop"),
    ("Up, Down", "Raise or lower gamma by 0.1"),
    ("L", "Lock or free the colour limits"),
    ("G, D", "Log scale, or decibels, on or off"),
    ("[  ]", "Move the bottom of the dB range by 5"),
    ("-  =", "Move the top of the dB range by 5"),
    ("W", "A waveform's spectrogram, or its values"),
    ("P", "Play or stop the waveform"),
    ("F", "Freeze or unfreeze"),
    ("?, Esc", "Show these keys; close them, or a window"),
)


class KeyChoices(NamedTuple):
    """The options that keys step through."""

    taps: Sequence[str] = ()
    kinds: Sequence[str] = ()
    phases: Sequence[str] = ()
    views: Sequence[str] = ()
    earlier_pass: int | None = None  # of the pictures on each side of the one on screen
    later_pass: int | None = None


_TAP_KEYS = {"ArrowLeft": -1, "ArrowRight": 1}
_GAMMA_KEYS = {"ArrowDown": -0.1, "ArrowUp": 0.1}
_DECIBEL_KEYS = {"[": (-1, 0), "]": (1, 0), "-": (0, -1), "=": (0, 1)}
_ZOOM_KEYS = {"z": 2.0, "x": 0.5}
_PAN_KEYS = {
    "Shift+ArrowLeft": (1, 0),
    "Shift+ArrowRight": (-1, 0),
    "Shift+ArrowUp": (0, 1),
    "Shift+ArrowDown": (0, -1),
}


def apply(
    pane: Pane, event: Event, *, shown: Pane, choices: KeyChoices, form: Form | None, screen: Screen
) -> Pane:
    """Return the pane as it is after an event.

    `shown` is the same pane with its defaults filled in. `form` is the form of its picture, or None
    if it has no picture.
    """
    match event:
        case Key(name) if name in _ZOOM_KEYS:
            event = Zoom(_ZOOM_KEYS[name], screen.width / 2, screen.height / 2)
        case Key(name) if name in _PAN_KEYS:
            across, down = _PAN_KEYS[name]
            event = Drag(across * screen.width / 4, down * screen.height / 4)
    match event:
        case Key(name):
            return _choose(pane, name, shown, choices, form) or _adjust(pane, name)
        case Fit():
            return pane.fitted() if pane.zoom > 1 else pane.changed(channel=None)
        case Drag(dx, dy) if form is not None:
            layout = lay_out(form, pane, screen)
            return replace(pane, centre=(layout.x.centre_after(dx), layout.y.centre_after(dy)))
        case Zoom(factor, x, y) if form is not None:
            before = lay_out(form, pane, screen)
            zoom = min(pane.zoom * factor, before.most_zoom)
            if zoom <= 1 + 1e-9:
                return pane.fitted()
            after = lay_out(form, replace(pane, zoom=zoom), screen)
            centre = (
                after.x.centre_after(x - after.x.pixel(*before.x.locate(x))),
                after.y.centre_after(y - after.y.pixel(*before.y.locate(y))),
            )
            return replace(pane, zoom=zoom, centre=centre)
    return pane


def _next(among: Sequence[T], current: object, step: int = 1) -> T:
    position = next((n for n, each in enumerate(among) if each == current), -1 if step > 0 else 0)
    return among[(position + step) % len(among)]


def _choose(
    pane: Pane, key: str, shown: Pane, choices: KeyChoices, form: Form | None
) -> Pane | None:
    """Apply a key that steps through a list of options. Return None if the key does not apply."""
    if key in _TAP_KEYS and choices.taps:
        return pane.changed(tap=_next(choices.taps, shown.tap, _TAP_KEYS[key]))
    if key == "k" and choices.kinds:
        return pane.changed(kind=_next(choices.kinds, shown.kind))
    if key == "e" and choices.phases:
        return pane.changed(phase=_next(choices.phases, shown.phase))
    if key == "v" and choices.views:
        return pane.changed(view=_next(choices.views, shown.view))
    if key == "w" and SPECTROGRAM in choices.views:
        return pane.changed(view=GRID if shown.view == SPECTROGRAM else SPECTROGRAM)
    if key == "," and choices.earlier_pass is not None:
        return replace(pane, rewound=choices.earlier_pass)
    if key == "." and pane.rewound is not None:
        return replace(pane, rewound=choices.later_pass)
    if key == "s" and form is not None:
        return replace(pane, sample=(min(pane.sample, form.samples - 1) + 1) % form.samples)
    if key == "c" and form is not None and form.channels > 1:
        channel = 0 if pane.channel is None else pane.channel + 1
        return pane.changed(channel=channel if channel < form.channels else None)
    return None


def _adjust(pane: Pane, key: str) -> Pane:
    """Apply a key that changes a display setting. Any other key leaves the pane as it is."""
    match key:
        case "d":
            return pane.changed(decibels=not pane.decibels)
        case "g":
            return pane.changed(log=not pane.log)
        case "o":
            return replace(pane, order=_next(ORDERS, pane.order))
        case "r":
            return pane.fitted()
        case "Backspace":
            return pane.changed(channel=None)
    if key in _GAMMA_KEYS:
        gamma = round(pane.gamma + _GAMMA_KEYS[key], 1)
        return replace(pane, gamma=min(max(gamma, GAMMA_RANGE[0]), GAMMA_RANGE[1]))
    if key in _DECIBEL_KEYS and pane.decibels:
        low = pane.decibel_range[0] + _DECIBEL_KEYS[key][0] * DECIBEL_STEP
        high = pane.decibel_range[1] + _DECIBEL_KEYS[key][1] * DECIBEL_STEP
        if DECIBEL_RANGE[0] <= low < high <= DECIBEL_RANGE[1]:
            return replace(pane, decibel_range=(low, high))
    return pane
