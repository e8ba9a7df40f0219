"""The earlier passes that panes subtract."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from actiscope.core.sample import Block, Sample
from actiscope.core.source import Source
from actiscope.core.view import KEPT, Pane


class References:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._samples: dict[object, Sample] = {}
        self._rewound: int | None = None  # where the last one came from

    @property
    def nbytes(self) -> int:
        return sum(each.kept.nbytes for each in self._samples.values() if each.kept)

    def twin(self) -> "References":
        twin = References(self._source)
        twin._samples, twin._rewound = dict(self._samples), self._rewound
        return twin

    def keep_only(self, panes: Sequence[Pane]) -> None:
        if self._samples:
            wanted = {_key(pane) for pane in panes if pane.minus == KEPT}
            self._samples = {key: each for key, each in self._samples.items() if key in wanted}
            self._rewound = self._rewound if wanted else None

    def forget(self, pane: Pane) -> None:
        self._samples.pop(_key(pane), None)
        self._rewound = None

    def of(self, pane: Pane, on_screen: Sample) -> Sample:
        """The first that it is asked with; on another layer, the same pass if that was kept."""
        if (key := _key(pane)) not in self._samples:
            if self._rewound is None:
                self._rewound = pane.rewound
            elif not isinstance(
                found := self._source.samples(replace(pane, rewound=self._rewound)), str
            ):
                on_screen = found[0]
            kept = on_screen.kept
            if kept is not None and kept.values.place is not None:  # or it would pin its slot
                kept = replace(kept, values=Block(np.array(kept.values.array)), sketch=None)
            self._samples[key] = replace(on_screen, kept=kept)
        return self._samples[key]


def _key(pane: Pane) -> object:
    return pane.tap, pane.kind, pane.phase
