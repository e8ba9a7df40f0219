"""All that the window shows, and where."""

import json
import textwrap
from collections import deque
from time import perf_counter
from typing import Any

import PIL.Image

from actiscope.core.findings import NOTE, OVER, WARNING
from actiscope.core.names import STILL, title_of
from actiscope.core.text import moment_text
from actiscope.render.pen import Box, Colour, Pen
from actiscope.window import footer, overlay, sidebar
from actiscope.window.messages import News, Update

HEADER = 36
# What surrounds the picture, in CSS pixels.
FRAME = (sidebar.WIDTH, HEADER + footer.HEIGHT)
_RATE_WINDOW, _LIVE_SECONDS = 2.0, 2.0
_GREEN, _GREY = (70, 170, 80), (140, 140, 140)


class Page:
    def __init__(self, background: tuple[int, int, int]) -> None:
        self.background = background
        self.sidebar = sidebar.Sidebar()
        self.update: Update | None = None
        self.pane: dict[str, Any] | None = None
        self.pointer: tuple[float, float] | None = None  # in CSS pixels
        self.notice: str | None = None
        self.shows_keys = False
        self.buttons: dict[str, Box] = {}  # by the key that each stands for
        self._panes: list[dict[str, Any] | None] = []
        self._frame: PIL.Image.Image | None = None
        self._taken_at = 0.0
        self._arrivals: deque[float] = deque(maxlen=256)

    def take(self, update: Update, frame: PIL.Image.Image | None) -> None:
        moment, before = update.heading["moment"], self._moment
        if moment:
            self._taken_at = perf_counter() - moment["age"]
            if not before or before["pass"] != moment["pass"]:
                self._arrivals.append(perf_counter())
        self.update, self._frame = update, frame or self._frame
        self._panes = json.loads(update.description)
        self.pane = self._panes[update.active] if self._panes else None
        if update.taps is not None:
            self.sidebar.taps = update.taps

    def clock(self) -> tuple[str, str, str]:
        """The text that changes by itself: the age, the lamp and the rate."""
        now = perf_counter()
        seconds, rate = now - self._taken_at, sum(t > now - _RATE_WINDOW for t in self._arrivals)
        lamp = self._lamp(is_recent=bool(self._moment) and seconds < _LIVE_SECONDS)
        return _age(seconds) if self._moment else "", lamp, f"{rate / _RATE_WINDOW:g} fps"

    def draw(self, size: tuple[int, int], ratio: float, playing: float | None) -> PIL.Image.Image:
        pen = Pen(size, ratio, self.background)
        picture = Box(sidebar.WIDTH, HEADER, pen.width, pen.height - footer.HEIGHT)
        update, pane, (age, lamp, rate) = self.update, self.pane, self.clock()
        if update and any(self._panes) and self._frame is not None:
            pen.image.paste(self._frame, (round(picture.left * ratio), round(picture.top * ratio)))
            for each in filter(None, self._panes):
                pen.label(picture, each["labels"])
            if len(self._panes) > 1:
                overlay.draw_titles(pen, picture, update.headings, self._panes, update.active)
            if playing is not None and pane and "sound" in pane:
                overlay.draw_cursor(pen, picture, pane["sound"], playing)
        else:
            message = update.heading["message"] if update else "Starting…"
            middle = (picture.top + picture.bottom) / 2
            _paragraph(pen, picture._replace(top=middle - 16), message or "")
        self.sidebar.draw(pen, update.heading["tap"] if update else None, self.pointer)
        self._draw_header(pen, age, lamp, playing is not None)
        below = picture._replace(top=picture.bottom, bottom=pen.height)
        footer.draw(
            pen, below, pane, [*self._settings(), rate, f"{update.route} route"] if update else []
        )
        if news := News(self.notice) if self.notice else update and update.news:
            frames = {WARNING: pen.alarm, NOTE: pen.accent, OVER: pen.faint}
            _paragraph(pen, picture, news.text, frames.get(news.level, pen.amber))
        hover = next((each["hover"] for each in self._panes if each and each.get("hover")), None)
        if hover and self.pointer and picture.holds(self.pointer):
            overlay.draw_tip(pen, picture, self.pointer, hover)
        if self.shows_keys:
            overlay.draw_keys(pen)
        return pen.image

    @property
    def _moment(self) -> dict[str, Any] | None:
        return self.update.heading["moment"] if self.update else None

    def _lamp(self, *, is_recent: bool) -> str:
        """As js/src/header.ts chooses it."""
        if (update := self.update) is None:
            return "waiting"
        states = {
            "paused": update.run == "paused",
            "frozen": update.frozen,
            "rewound": update.is_rewound,
            "ended": update.run == "ended",
            "live": is_recent,
            "recorded": update.run == "recorded",
        }
        return next((state for state, holds in states.items() if holds), "waiting")

    def _settings(self) -> list[str]:
        assert self.update is not None
        pane = self.update.pane
        levels = "{:g} to {:g} dB".format(*pane.decibel_range) if pane.decibels else "linear"
        levels = "log" if pane.log else levels
        return [*(["limits locked"] if pane.limits else []), f"gamma {pane.gamma:g}", levels]

    def _draw_header(self, pen: Pen, age: str, lamp: str, playing: bool) -> None:
        middle, right, self.buttons = HEADER / 2, pen.width - 12, {}
        if self.update is None or self.update.pane.phase != STILL:
            pen.write(right, middle, lamp, pen.faint, align=1)
            lit = {"live": _GREEN, "frozen": pen.accent, "rewound": pen.accent, "paused": pen.amber}
            dot = Box(right - 66, middle - 4, right - 58, middle + 4)
            pen.fill(dot, lit.get(lamp, _GREY), radius=4)
        right -= 76
        if self.update is None or not (heading := self.update.heading)["tap"]:
            return
        if moment := self._moment:
            pen.write(right, middle, age, pen.faint, align=1)
            text = moment_text(moment["phase"], moment["step"], moment["pass"])
            pen.write(right - 64, middle, text, pen.ink, align=1)
            right -= 64 + pen.measure(text) + 12

        labels = {
            "spectrogram": {"p": "Stop" if playing else "Play Waveform", "w": "Values"},
            "values": {"w": "Spectrogram"},
        }.get(heading["waveform"], {})
        widths = {
            key: max(pen.measure(text) + 20, 104 * (key == "p")) for key, text in labels.items()
        }
        kind = title_of(heading["kind"])
        subject = f"{kind} {self.pane['slice'] if self.pane else ''}"
        left = sidebar.WIDTH + 12.0
        room = right - left - sum(widths.values()) - 8 * len(widths)
        name = pen.shortened(heading["tap"], max(room - pen.measure(subject) - 10, room / 2), 14)
        left = pen.write(left, middle, name, pen.ink, 14) + 10
        room -= pen.measure(name, 14) + 10
        left = pen.write(left, middle + 1, pen.shortened(subject, room), pen.faint)
        for key, text in labels.items():
            box = self.buttons[key] = Box(
                left + 8, middle - 12, left + 8 + widths[key], middle + 12
            )
            pen.fill(box, pen.rule if box.holds(self.pointer) else pen.panel, pen.rule, 4)
            pen.write((box.left + box.right) / 2, middle, text, pen.ink, align=0.5)
            left = box.right


def _paragraph(pen: Pen, box: Box, text: str, frame: Colour | None = None) -> None:
    lines = textwrap.wrap(text, max(int((box.right - box.left) / 7), 10), max_lines=6)
    if frame:
        pen.fill(box._replace(bottom=box.top + 18 * len(lines) + 8), pen.panel, frame)
    for number, line in enumerate(lines):
        at = (box.left + box.right) / 2, box.top + 13 + 18 * number
        pen.write(*at, line, pen.ink if frame else pen.faint, align=0.5)


def _age(seconds: float) -> str:
    """Never finer than a second, since each change draws an idle window again."""
    if seconds < 120:
        return f"{seconds:.0f} s ago"
    return f"{seconds / 60:.0f} min ago" if seconds < 7200 else f"{seconds / 3600:.0f} h ago"
