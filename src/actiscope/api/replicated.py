"""What a recording and an attachment have in common: a run that is known only by its parts."""

import contextlib

from actiscope.api.browsing import Browsable
from actiscope.core.guide import Guide
from actiscope.record.parts import LARGEST_ARRAYS
from actiscope.record.replica import Replica
from actiscope.ring.host import HostRing
from actiscope.ring.rings import Rings
from actiscope.ring.slots import SLOTS

# Room for a layer's six panes and an image. Only the pages that are written to take memory.
_SLOT_BYTES = 8 * LARGEST_ARRAYS


class Replicated(Browsable):
    _source: Replica

    def _start_at_its_view(self, parts: contextlib.ExitStack, guide: Guide | None = None) -> None:
        source, rings = self._source, Rings(HostRing(SLOTS * _SLOT_BYTES))
        self._start_resting_viewer(source, rings, parts, guide, source.monitor)
        if (view := source.view) is not None:
            self._viewer.worker.call(lambda: self._viewer.panes.restore(view))
