"""One model of a checkpoint: its tensors in order, by layer, and counted."""

import functools
import itertools
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from actiscope.checkpoint import layers
from actiscope.checkpoint.architecture import Architecture, recognise
from actiscope.checkpoint.limits import MOST_LEVELS
from actiscope.checkpoint.order import likely_order
from actiscope.checkpoint.sections import MODEL, Section
from actiscope.checkpoint.stored import Stored


class Entry(NamedTuple):
    name: str
    stored: Stored
    use: str
    tied_to: str | None

    @property
    def is_parameter(self) -> bool:
        return self.use not in layers.BUFFER_USES


@dataclass(eq=False, slots=True)
class Layer:
    path: str
    kind: str = ""
    parts: dict[str, "Layer"] = field(default_factory=dict)
    own: dict[str, str] = field(default_factory=dict)  # each tensor's whole name, by its last word

    def walk(self) -> Iterator["Layer"]:
        yield self
        for part in self.parts.values():
            yield from part.walk()


class Model:
    def __init__(self, section: Section, config: Mapping[str, Any] | None) -> None:
        self.name, self.role, self.prefixes = section.name, section.role, section.prefixes
        self._tensors = tensors = section.tensors
        self.graph, self._config = tensors.graph, tensors.config or config
        self.root = Layer("")
        for name in tensors:
            path, own = layers.split(tensors.aliases.get(name, (name,))[0])
            if own in (layer := self._layer(path)).own:
                own = name
            layer.own[own] = name
        self.entries: dict[str, Entry] = {}
        self._firsts: dict[Hashable, str] = {}
        self._settle(self.root)

    def distinct(self) -> Iterator[Entry]:
        return (each for each in self.entries.values() if each.tied_to is None)

    @functools.cached_property
    def parameters(self) -> int:
        return sum(each.stored.size for each in self.distinct() if each.is_parameter)

    @property
    def buffers(self) -> int:
        return sum(each.stored.size for each in self.distinct()) - self.parameters

    @property
    def bytes_by_dtype(self) -> dict[str, int]:
        sizes: Counter[str] = Counter()
        for each in self.distinct():
            sizes[each.stored.dtype] += each.stored.nbytes
        return dict(sizes.most_common())

    @functools.cached_property
    def architecture(self) -> Architecture:
        if self.role != MODEL:
            return Architecture()
        shapes = {}
        for name, entry in self.entries.items():
            alias, is_transposed = self._tensors.aliases.get(name, (name, False))
            if self.graph is None or entry.use != layers.QUANTIZATION:
                key = ".".join(filter(None, layers.split(alias)))
                shapes[key] = entry.stored.shape[:: -1 if is_transposed else 1]
        return recognise(shapes, self._config)

    def _layer(self, path: str) -> Layer:
        layer = self.root
        for word in path.split(".", MOST_LEVELS) if path else ():
            if word not in layer.parts:
                layer.parts[word] = Layer(word if layer is self.root else f"{layer.path}.{word}")
            layer = layer.parts[word]
        return layer

    def _settle(self, layer: Layer) -> None:
        tensors = self._tensors
        own = {word: tensors[name] for word, name in layer.own.items()}
        layer.kind = tensors.classes.get(layer.path) or layers.kind_of(layer.path, own)
        if not tensors.is_in_order:
            layer.own = {
                key: layer.own[key] for key in sorted(own, key=lambda k: (k != "weight", k))
            }
        for word, name in layer.own.items():
            is_buffer = None if tensors.buffers is None else name in tensors.buffers
            if self.graph and own[word].size == 1 and word == name:  # a factor or an exponent
                is_buffer = True
            use = layers.use_of(word, own[word], own, is_buffer)
            first = self._firsts.setdefault(own[word].identity, name)
            self.entries[name] = Entry(name, own[word], use, None if first == name else first)
        if len(layer.parts) > 1:
            words = likely_order(layer.parts, is_in_order=tensors.is_in_order)
            layer.parts = {word: layer.parts[word] for word in words}
        for part in layer.parts.values():
            self._settle(part)
        for part, following in itertools.pairwise(layer.parts.values()):
            if part.path not in tensors.classes and "running_mean" in following.own:
                weight = tensors.get(part.own.get("weight", ""))
                part.kind = layers.kind_before(
                    part.kind, weight, tensors[following.own["running_mean"]]
                )
