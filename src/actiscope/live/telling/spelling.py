"""The words that a recording needs, since it cannot carry the tokenizer."""

import itertools
import math
from collections.abc import Iterator, Sequence
from time import perf_counter

import numpy as np

from actiscope.core import axes
from actiscope.core.names import INPUT
from actiscope.core.sample import Sample
from actiscope.core.words import Vocabulary
from actiscope.record.parts import WORDS, Part, Place, part_of

_MOST_WORDS = 1_000_000


class Speller:
    """The ids that went into the model come first, and then every class that it scores."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._told: set[int] = set()
        self._tokens: set[int] = set()
        self._classes = self._next_class = 0

    def note(self, sample: Sample, places: Sequence[Place]) -> None:
        if not self._vocabulary.has_tokenizer or sample.kept is None:
            return
        if "int" in sample.identity.dtype and any(each.kind == INPUT for each in places):
            if len(self._told) + len(self._tokens) < _MOST_WORDS:
                self._tokens |= set(np.unique(sample.kept.values.array).tolist()) - self._told
        elif any(each.dims[-1:] == (axes.CLASS,) for each in places):
            self._classes = max(self._classes, min(sample.shape[-1], _MOST_WORDS))

    def words(self, seconds: float = math.inf) -> Iterator[Part]:
        """As many as can be spelt in that time."""
        deadline, words = perf_counter() + seconds, {}
        for number in itertools.chain(self._tokens, range(self._next_class, self._classes)):
            if number not in self._told:
                words[number] = self._vocabulary.spell(number)
                if perf_counter() > deadline:
                    break
        if words:
            yield part_of(WORDS, list(words.items()))
        self._told |= words.keys()
        self._tokens -= words.keys()
        while self._next_class in self._told:
            self._next_class += 1
