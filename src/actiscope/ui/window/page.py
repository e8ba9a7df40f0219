"""This module draws everything that the window shows around and over the renderer's frame.

Page lays it out: a header above the picture, a Sidebar of taps to its left, and a footer with the
legend, statistics and settings. Labels, the tooltip, the playback cursor, banners and the list of
keys go over the picture.
"""

import math
import textwrap
from collections import deque
from time import perf_counter

import PIL.Image

from actiscope.core.events import KEYS
from actiscope.core.findings import NOTE, OVER, WARNING
from actiscope.core.names import STILL, title_of
from actiscope.core.text import pass_text
from actiscope.render import annotations
from actiscope.render.annotations import Colour, Pen, Rect
from actiscope.render.pane_messages import Hover, PaneDescription, SoundAxis, decode_descriptions
from actiscope.ui.frame_messages import PaneHeading, PassLabel
from actiscope.ui.window.messages import Banner, WindowUpdate

_FOOTER = 84
_INDENT, _BAR_WIDTH, _BARS_HEIGHT, _LINE = 12, 220, 26, 20

_GAP, _PADDING, _OVERLAY_LINE = 14, 8, 16
_KEY_LINE, _KEY_WIDTH, _KEYS_WIDTH = 17, 90, 390

WIDTH = 220  # of the sidebar
_TOP, _ROW, _BOTTOM, _SIDEBAR_INDENT = 36, 22, 28, 12
_ROWS_PER_NOTCH = 3

HEADER = 36
# What surrounds the picture, in CSS pixels.
FRAME = (WIDTH, HEADER + _FOOTER)
_RATE_WINDOW, _LIVE_SECONDS = 2.0, 2.0
_ROUTES = {"cpu": "drawn on the CPU", "gpu": "drawn on the GPU", "interop": "drawn from GPU memory"}
_GREEN, _GREY = (70, 170, 80), (140, 140, 140)


def draw_footer(pen: Pen, box: Rect, pane: PaneDescription | None, meters: list[str]) -> None:
    """Draws the footer: a pane's legend, statistics and notes, and the `meters` that fit."""
    pen.fill(box, pen.panel)
    pen.fill(box._replace(bottom=box.top + 1), pen.rule)
    left, last_line = box.left + _INDENT, box.bottom - 13
    if pane is not None:
        bars = Rect(left, box.top + 8, left + _BAR_WIDTH, box.top + 8 + _BARS_HEIGHT)
        annotations.draw_legend(pen, bars, pane.legend)
        _draw_stats(
            pen, bars.right + 2 * _INDENT, box.top + 18, annotations.labelled_statistics(pen, pane)
        )
        for colour, text in pane.legend.marks:
            left = annotations.draw_mark(pen, left, last_line, colour, text) + 10
        zoom = [f"zoom {pane.zoom:.1f}×"] if pane.zoom > 1 else []
        left = pen.write(left, last_line, " · ".join(zoom + pane.notes), pen.faint, 11)
    # Notes on the picture's accuracy matter more, so a narrow window drops meters instead.
    right = box.right - _INDENT
    while meters and left + pen.measure(text := "     ".join(meters), 11) + _INDENT > right:
        meters = meters[:-1]
    if meters:
        pen.write(right, last_line, text, pen.faint, 11, align=1)


def _draw_stats(
    pen: Pen, left: float, top: float, statistics: list[annotations.LabelledNumber]
) -> None:
    """Draws statistics in columns of two, for as many columns as fit."""
    for column in zip(statistics[::2], statistics[1::2], strict=True):
        if left + 44 + max(pen.measure(each.text) for each in column) > pen.width:
            return  # a cut-off number would be misread
        # A minimum width keeps the columns still while the digits change.
        right = left + 108
        for line, (name, text, colour) in enumerate(column):
            pen.write(left, top + line * _LINE, name, pen.faint)
            right = max(right, pen.write(left + 44, top + line * _LINE, text, colour))
        left = right + _INDENT


def draw_titles(
    pen: Pen,
    picture: Rect,
    headings: list[PaneHeading],
    panes: list[PaneDescription | None],
    active: int,
) -> None:
    is_apart = len({each.when.phase for each in headings if each.when}) > 1
    for number, (heading, pane) in enumerate(zip(headings, panes, strict=True)):
        left, top, right, bottom = (side / pen.ratio for side in heading.box)
        x, y, width = picture.left + left + _PADDING, picture.top + top, right - left - 2 * _PADDING
        limits = f"   {pane.legend.low:.3g} to {pane.legend.high:.3g}" if pane else ""
        phase = f"  {heading.when.phase}" if is_apart and heading.when else ""
        title = pen.shortened(f"{heading.tap}  {title_of(heading.kind)}{phase}{limits}", width)
        pen.write(x, y - 9, title, pen.accent if number == active else pen.ink)
        if heading.message:
            pen.write(x, y + (bottom - top) / 2, pen.shortened(heading.message, width), pen.faint)


def draw_cursor(pen: Pen, picture: Rect, sound: SoundAxis, seconds: float) -> None:
    left, top, right, bottom = (side / pen.ratio for side in sound.box)
    x = (sound.start + (sound.end - sound.start) * seconds / sound.seconds) / pen.ratio
    if left <= x <= right:
        x += picture.left
        pen.fill(Rect(x - 1, picture.top + top, x + 1, picture.top + bottom), pen.accent)


def draw_tip(pen: Pen, picture: Rect, pointer: tuple[float, float], hover: Hover) -> None:
    lines = [each for each in (hover.value, hover.index, hover.where, hover.note) if each]
    width = max(map(pen.measure, lines)) + 2 * _PADDING
    height = len(lines) * _OVERLAY_LINE + _PADDING
    x, y = pointer
    left = x - _GAP - width if x + _GAP + width > picture.right else x + _GAP
    top = y - _GAP - height if y + _GAP + height > picture.bottom else y + _GAP
    pen.fill(Rect(left, top, left + width, top + height), pen.panel, pen.rule, 4)
    for number, line in enumerate(lines):
        at = top + _PADDING / 2 + (number + 0.5) * _OVERLAY_LINE
        pen.write(left + _PADDING, at, line, pen.faint if number else pen.ink)


def draw_keys(pen: Pen) -> None:
    height = len(KEYS) * _KEY_LINE + 2 * _GAP
    left, top = (pen.width - _KEYS_WIDTH) / 2, (pen.height - height) / 2
    pen.fill(Rect(left, top, left + _KEYS_WIDTH, top + height), pen.panel, pen.rule, 6)
    for number, (key, effect) in enumerate(KEYS):
        at = top + _GAP + (number + 0.5) * _KEY_LINE
        pen.write(left + _GAP, at, key, pen.ink)
        pen.write(left + _GAP + _KEY_WIDTH, at, effect, pen.faint)


class Sidebar:
    """The sidebar is the scrolling list of taps at the left of the window."""

    def __init__(self) -> None:
        self.taps: list[str] = []
        self.levels: dict[str, str] = {}  # of the taps that have findings
        self._first = 0.0
        self._rows = 1  # how many rows fit
        self._current: str | None = None

    def scroll(self, notches: float) -> None:
        self._first -= notches * _ROWS_PER_NOTCH

    def tap_at(self, point: tuple[float, float] | None) -> str | None:
        if point is None or not Rect(0, _TOP, WIDTH, _TOP + self._rows * _ROW).holds(point):
            return None
        position = int(self._first) + int((point[1] - _TOP) // _ROW)
        return self.taps[position] if position < len(self.taps) else None

    def draw(self, pen: Pen, current: str | None, pointer: tuple[float, float] | None) -> None:
        self._rows = rows = max(math.floor((pen.height - _TOP - _BOTTOM) / _ROW), 1)
        if current != self._current and current in self.taps:
            position, self._current = self.taps.index(current), current
            self._first = min(max(self._first, position + 1 - rows), position)
        self._first = max(min(self._first, len(self.taps) - rows), 0)
        first, pointed_at = int(self._first), self.tap_at(pointer)

        pen.fill(Rect(0, 0, WIDTH, pen.height), pen.panel)
        pen.fill(Rect(WIDTH - 1, 0, WIDTH, pen.height), pen.rule)
        pen.write(_SIDEBAR_INDENT, _TOP / 2, "Layers", pen.faint)
        pen.write(_SIDEBAR_INDENT, pen.height - _BOTTOM / 2, "Press ? for the keys", pen.faint, 11)
        for row, tap in enumerate(self.taps[first : first + rows]):
            top = _TOP + row * _ROW
            if tap in (current, pointed_at):
                colour = pen.accent if tap == current else pen.rule
                pen.fill(Rect(6, top, WIDTH - 10, top + _ROW), colour, radius=4)
            if level := self.levels.get(tap):
                left, middle = WIDTH - 24, top + _ROW / 2
                dot = Rect(left, middle - 5, left + 10, middle + 5)
                pen.fill(dot, pen.alarm if level == WARNING else pen.accent, pen.panel, radius=5)
            name = pen.shortened(tap, WIDTH - 2 * _SIDEBAR_INDENT - 16)
            pen.write(_SIDEBAR_INDENT, top + _ROW / 2, name, "white" if tap == current else pen.ink)
        if len(self.taps) > rows:
            length = max(rows * _ROW * rows / len(self.taps), _ROW)
            start = _TOP + (rows * _ROW - length) * first / (len(self.taps) - rows)
            pen.fill(Rect(WIDTH - 7, start, WIDTH - 3, start + length), pen.faint, radius=2)
            # A warning on a layer that is scrolled out of sight shows on the scroll bar.
            for position, tap in enumerate(self.taps if self.levels else ()):
                if self.levels.get(tap) == WARNING:
                    y = _TOP + rows * _ROW * position / len(self.taps)
                    pen.fill(Rect(WIDTH - 9, y - 1, WIDTH - 1, y + 3), pen.alarm)


class Page:
    """Holds the latest update and frame, and draws the whole window from them as one image."""

    def __init__(self, background: tuple[int, int, int]) -> None:
        self.background = background
        self.sidebar = Sidebar()
        self.update: WindowUpdate | None = None
        self.pane: PaneDescription | None = None
        self.pointer: tuple[float, float] | None = None  # in CSS pixels
        self.notice: str | None = None
        self.shows_keys = False
        self.buttons: dict[str, Rect] = {}  # by the key that each stands for
        self._panes: list[PaneDescription | None] = []
        self._frame: PIL.Image.Image | None = None
        self._taken_at = 0.0
        self._arrivals: deque[float] = deque(maxlen=256)

    def take(self, update: WindowUpdate, frame: PIL.Image.Image | None) -> None:
        """Stores an update, and its frame if it has a new one."""
        when, before = update.heading.when, self._when
        if when:
            self._taken_at = perf_counter() - when.age
            if not before or before.pass_index != when.pass_index:
                self._arrivals.append(perf_counter())
        self.update, self._frame = update, frame or self._frame
        self._panes = decode_descriptions(update.description)
        self.pane = self._panes[update.active] if self._panes else None
        self.sidebar.levels = update.levels
        if update.taps is not None:
            self.sidebar.taps = update.taps

    def clock(self) -> tuple[str, str, str]:
        """Returns the text that changes with time: the picture's age, the status and the rate."""
        now = perf_counter()
        seconds, rate = now - self._taken_at, sum(t > now - _RATE_WINDOW for t in self._arrivals)
        status = self._status(is_recent=bool(self._when) and seconds < _LIVE_SECONDS)
        return _age(seconds) if self._when else "", status, f"{rate / _RATE_WINDOW:g} fps"

    def draw(self, size: tuple[int, int], ratio: float, playing: float | None) -> PIL.Image.Image:
        pen = Pen(size, ratio, self.background)
        picture = Rect(WIDTH, HEADER, pen.width, pen.height - _FOOTER)
        update, pane, (age, status, rate) = self.update, self.pane, self.clock()
        if update and any(self._panes) and self._frame is not None:
            pen.image.paste(self._frame, (round(picture.left * ratio), round(picture.top * ratio)))
            for each in filter(None, self._panes):
                pen.label(picture, each.labels)
            if len(self._panes) > 1:
                draw_titles(pen, picture, update.headings, self._panes, update.active)
            if playing is not None and pane and pane.sound:
                draw_cursor(pen, picture, pane.sound, playing)
        else:
            message = update.heading.message if update else "Starting…"
            middle = (picture.top + picture.bottom) / 2
            _paragraph(pen, picture._replace(top=middle - 16), message or "")
        self.sidebar.draw(pen, update.heading.tap if update else None, self.pointer)
        self._draw_header(pen, age, status, playing is not None)
        below = picture._replace(top=picture.bottom, bottom=pen.height)
        draw_footer(
            pen, below, pane, [*self._settings(), rate, _ROUTES[update.route]] if update else []
        )
        if banner := Banner(self.notice) if self.notice else update and update.banner:
            frames = {WARNING: pen.alarm, NOTE: pen.accent, OVER: pen.faint}
            _paragraph(pen, picture, banner.text, frames.get(banner.level, pen.amber))
        hover = next((each.hover for each in self._panes if each and each.hover), None)
        if hover and self.pointer and picture.holds(self.pointer):
            draw_tip(pen, picture, self.pointer, hover)
        if self.shows_keys:
            draw_keys(pen)
        return pen.image

    @property
    def _when(self) -> PassLabel | None:
        return self.update.heading.when if self.update else None

    def _status(self, *, is_recent: bool) -> str:
        """Returns the word beside the status light, chosen as in js/src/header.ts."""
        if (update := self.update) is None:
            return "idle"
        states = {
            "paused": update.run == "paused",
            "frozen": update.frozen,
            "rewound": update.is_rewound,
            "ended": update.run == "ended",
            "live": is_recent,
            "recorded": update.run == "recorded",
        }
        return next((state for state, holds in states.items() if holds), "idle")

    def _settings(self) -> list[str]:
        assert self.update is not None
        pane = self.update.pane
        levels = "{:g} to {:g} dB".format(*pane.decibel_range) if pane.decibels else "linear"
        levels = "log" if pane.log else levels
        return [*(["limits locked"] if pane.limits else []), f"gamma {pane.gamma:g}", levels]

    def _draw_header(self, pen: Pen, age: str, status: str, playing: bool) -> None:
        middle, right, self.buttons = HEADER / 2, pen.width - 12, {}
        if self.update is None or self.update.pane.phase != STILL:
            pen.write(right, middle, status, pen.faint, align=1)
            colours = {
                "live": _GREEN,
                "frozen": pen.accent,
                "rewound": pen.accent,
                "paused": pen.amber,
            }
            dot = Rect(right - 66, middle - 4, right - 58, middle + 4)
            pen.fill(dot, colours.get(status, _GREY), radius=4)
        right -= 76
        if self.update is None or not (heading := self.update.heading).tap:
            return
        if when := self._when:
            pen.write(right, middle, age, pen.faint, align=1)
            text = pass_text(when.phase, when.step, when.pass_index)
            pen.write(right - 64, middle, text, pen.ink, align=1)
            right -= 64 + pen.measure(text) + 12

        labels = {
            "spectrogram": {"p": "Stop" if playing else "Play Waveform", "w": "Values"},
            "values": {"w": "Spectrogram"},
        }.get(heading.waveform or "", {})
        widths = {
            key: max(pen.measure(text) + 20, 104 * (key == "p")) for key, text in labels.items()
        }
        kind = title_of(heading.kind)
        subject = f"{kind} {self.pane.slice if self.pane else ''}"
        left = WIDTH + 12.0
        room = right - left - sum(widths.values()) - 8 * len(widths)
        name = pen.shortened(heading.tap, max(room - pen.measure(subject) - 10, room / 2), 14)
        left = pen.write(left, middle, name, pen.ink, 14) + 10
        room -= pen.measure(name, 14) + 10
        left = pen.write(left, middle + 1, pen.shortened(subject, room), pen.faint)
        for key, text in labels.items():
            box = self.buttons[key] = Rect(
                left + 8, middle - 12, left + 8 + widths[key], middle + 12
            )
            pen.fill(box, pen.rule if box.holds(self.pointer) else pen.panel, pen.rule, 4)
            pen.write((box.left + box.right) / 2, middle, text, pen.ink, align=0.5)
            left = box.right


def _paragraph(pen: Pen, box: Rect, text: str, frame: Colour | None = None) -> None:
    lines = textwrap.wrap(text, max(int((box.right - box.left) / 7), 10), max_lines=6)
    if frame:
        pen.fill(box._replace(bottom=box.top + 18 * len(lines) + 8), pen.panel, frame)
    for number, line in enumerate(lines):
        at = (box.left + box.right) / 2, box.top + 13 + 18 * number
        pen.write(*at, line, pen.ink if frame else pen.faint, align=0.5)


def _age(seconds: float) -> str:
    """Formats an age, never finer than a second, since each change redraws an idle window."""
    if seconds < 120:
        return f"{seconds:.0f} s ago"
    return f"{seconds / 60:.0f} min ago" if seconds < 7200 else f"{seconds / 3600:.0f} h ago"
