"""This module has `Stream`, the flow control for one viewport's frames. Times are in seconds."""

import math
from collections import deque
from typing import NamedTuple

from actiscope.render.jobs import EncodedImage, Encoding

# Limits on what is sent but unconfirmed: in messages, and in frames of the largest allowed size.
_WINDOW_MESSAGES, _WINDOW_FRAMES = 6, 1.5
_LEAST_INTERVAL, TIMED_INTERVAL = 1 / 45, 0.5
_COVERAGE_INTERVAL = 0.3
_STALLED_AFTER = 2.0
_GESTURE_GAP = 0.15  # in the midst of a zoom or a drag, speed matters more than detail
# A frame may take this long on the link, so that a new choice never queues for long.
_LINK_TIME = 0.13
_FIRST_BYTES, _LEAST_BYTES, _MEASURABLE_BYTES = 150_000, 12_000, 3_000
# An unchanged picture is sent again at higher quality: (after this long, times the size limit).
_REFINEMENTS = ((0.3, 3), (2.0, 15))


class Signatures(NamedTuple):
    """Holds a value for each part of the display, which changes whenever that part does."""

    choice: object
    picture: object
    text: object
    coverage: object = None  # which changes at every step, and so waits for the next picture


class Transmission(NamedTuple):
    """A transmission says how to encode the next frame, and its size limit."""

    encoding: Encoding
    max_bytes: int


class Stream:
    """Decides what to send to one viewport and when, so that a slow link builds no backlog."""

    def __init__(self) -> None:
        self.visible = True
        self.squeezed = False
        self.most_bytes: float = math.inf  # in a frame, however fast the link is
        self._sent: Signatures | None = None
        self._sent_at = self._chosen_at = self._painted_at = self._waiting_since = -math.inf
        self._refinements = len(_REFINEMENTS)
        self._unconfirmed: dict[int, int] = {}  # bytes, by index
        self._rates: deque[float] = deque(maxlen=4)

    def stalled(self, now: float) -> bool:
        return bool(self._unconfirmed) and now > self._waiting_since + _STALLED_AFTER

    def plan(
        self, wanted: Signatures, now: float, *, timed: bool = False
    ) -> Transmission | float | None:
        """Return what to send now, or the seconds until there may be something, or None.

        `timed` sends at a fixed interval, for when confirmations cannot arrive.
        """
        sent = self._sent
        chosen = sent is None or sent.choice != wanted.choice
        if not self.visible:
            return None
        size = self._max_bytes()
        # A change that the user made may exceed the limits by one frame.
        crowded = len(self._unconfirmed) >= _WINDOW_MESSAGES + chosen
        full = sum(self._unconfirmed.values()) >= (_WINDOW_FRAMES + chosen) * size
        if not timed and (crowded or full):
            return None if self.stalled(now) else _STALLED_AFTER

        due = self._sent_at + (TIMED_INTERVAL if timed else _LEAST_INTERVAL)
        if sent is None or chosen or sent.picture != wanted.picture:
            is_gesture = chosen and now < self._chosen_at + _GESTURE_GAP
            plan = Transmission("coarse" if is_gesture else "fast", size)
        elif sent.text != wanted.text:
            plan = Transmission("none", size)
        elif sent.coverage != wanted.coverage:
            plan, due = Transmission("none", size), self._sent_at + _COVERAGE_INTERVAL
        elif self._refinements < len(_REFINEMENTS):
            wait, factor = _REFINEMENTS[self._refinements]
            plan, due = Transmission("best", size * factor), self._painted_at + wait
        else:
            return None
        return plan if now >= due else due - now

    def record(
        self,
        index: int,
        wanted: Signatures,
        plan: Transmission,
        image: EncodedImage | None,
        now: float,
        text_bytes: int = 0,
    ) -> None:
        if not self._unconfirmed:
            self._waiting_since = now
        self._unconfirmed[index] = len(image.data) + text_bytes if image else 0
        if self._sent is not None and self._sent.choice != wanted.choice:
            self._chosen_at = now
        self._sent, self._sent_at = wanted, now
        if plan.encoding != "none":
            self.squeezed = image is not None and image.squeezed
            self._painted_at = now
            self._refinements = self._refinements + 1 if plan.encoding == "best" else 0
            if image is None or image.mimetype == "image/png":
                self._refinements = len(_REFINEMENTS)

    def confirm(self, index: int, delay: float, now: float) -> None:
        """Note that message `index` has arrived, and update the link's estimated speed.

        `delay` is how much longer the message took than the quickest one did.
        """
        if (size := self._unconfirmed.get(index, 0)) >= _MEASURABLE_BYTES:
            self._rates.append(size / max(delay, 0.002))
        self._forget(index)
        self._waiting_since = now

    def write_off(self, index: int, now: float) -> None:
        """Stop waiting for the messages before roll call `index`, which the viewport answered.

        Each of them was either shown or lost, so the picture is sent again.
        """
        self._forget(index)
        self._sent, self._waiting_since = None, now

    def _max_bytes(self) -> int:
        # The best of the last few, since a busy page makes single frames late.
        fitting = max(self._rates) * _LINK_TIME if self._rates else _FIRST_BYTES
        return int(max(min(fitting, self.most_bytes), _LEAST_BYTES))

    def _forget(self, index: int) -> None:
        self._unconfirmed = {key: size for key, size in self._unconfirmed.items() if key > index}
