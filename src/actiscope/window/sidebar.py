"""The scrolling list of taps."""

import math

from actiscope.render.pen import Box, Pen

WIDTH = 220
_TOP, _ROW, _BOTTOM, _INDENT = 36, 22, 28, 12
_ROWS_PER_NOTCH = 3


class Sidebar:
    def __init__(self) -> None:
        self.taps: list[str] = []
        self._first = 0.0
        self._rows = 1  # that fit
        self._current: str | None = None

    def scroll(self, notches: float) -> None:
        self._first -= notches * _ROWS_PER_NOTCH

    def tap_at(self, point: tuple[float, float] | None) -> str | None:
        if point is None or not Box(0, _TOP, WIDTH, _TOP + self._rows * _ROW).holds(point):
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

        pen.fill(Box(0, 0, WIDTH, pen.height), pen.panel)
        pen.fill(Box(WIDTH - 1, 0, WIDTH, pen.height), pen.rule)
        pen.write(_INDENT, _TOP / 2, "Layers", pen.faint)
        pen.write(_INDENT, pen.height - _BOTTOM / 2, "Press ? for the keys", pen.faint, 11)
        for row, tap in enumerate(self.taps[first : first + rows]):
            top = _TOP + row * _ROW
            if tap in (current, pointed_at):
                colour = pen.accent if tap == current else pen.rule
                pen.fill(Box(6, top, WIDTH - 10, top + _ROW), colour, radius=4)
            name = pen.shortened(tap, WIDTH - 2 * _INDENT - 4)
            pen.write(_INDENT, top + _ROW / 2, name, "white" if tap == current else pen.ink)
        if len(self.taps) > rows:
            length = max(rows * _ROW * rows / len(self.taps), _ROW)
            start = _TOP + (rows * _ROW - length) * first / (len(self.taps) - rows)
            pen.fill(Box(WIDTH - 7, start, WIDTH - 3, start + length), pen.faint, radius=2)
