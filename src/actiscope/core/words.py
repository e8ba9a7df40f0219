"""The names of classes and tokens."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

# Along one axis: the words themselves, or ids for a Vocabulary to spell.
Words = Sequence[str] | Sequence[int]

_MOST_LABELS, _LONGEST_LABEL = 1_000_000, 200


class Vocabulary:
    """Ids as text. A tokenizer is asked only for those that come on screen, once each."""

    def __init__(self, tokenizer: Any, labels: object) -> None:
        self.labels = () if labels is None else as_labels(labels)
        self._decode = None if tokenizer is None else _decoder(tokenizer)
        self.spell = functools.lru_cache(maxsize=1 << 16)(self._spell)

    def __bool__(self) -> bool:
        return bool(self.labels) or self.has_tokenizer

    @property
    def has_tokenizer(self) -> bool:
        return self._decode is not None

    def _spell(self, number: int) -> str:
        if self._decode is None:
            return self.labels[number] if 0 <= number < len(self.labels) else f"<{number}>"
        try:
            return str(self._decode(number))[:_LONGEST_LABEL] or f"<{number}>"
        except Exception:  # the user's code, given such as the -100 that stands for "no label"
            return f"<{number}>"


def as_labels(labels: Any) -> tuple[str, ...]:
    """From a sequence, or a mapping from ids such as a config's id2label."""
    if isinstance(labels, set | frozenset) or not hasattr(labels, "__len__"):
        raise TypeError(f"labels is a list of names in order, not a {type(labels).__name__}.")
    if len(labels) > _MOST_LABELS:
        raise ValueError(f"labels has {len(labels):,} names; the most is {_MOST_LABELS:,}.")
    if isinstance(labels, Mapping):
        by_id = {str(key): name for key, name in labels.items()}  # as JSON leaves them
        if missing := [n for n in range(len(by_id)) if str(n) not in by_id]:
            raise ValueError(f"labels maps ids from 0 up to names, but has none for {missing[0]}.")
        labels = [by_id[str(number)] for number in range(len(by_id))]
    names = labels.tolist() if hasattr(labels, "tolist") else labels
    return tuple(str(name)[:_LONGEST_LABEL] for name in names)


def _decoder(tokenizer: Any) -> Callable[[int], object]:
    if hasattr(tokenizer, "decode"):
        return lambda number: tokenizer.decode([number])
    if callable(tokenizer):
        return lambda number: tokenizer(number)
    raise TypeError(
        f"tokenizer needs a decode([id]) method, or to be a function of an id; a "
        f"{type(tokenizer).__name__} is neither. For a list of names, use labels=."
    )
