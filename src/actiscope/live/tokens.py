"""Which embedding's ids go with a tap. A wrong word would be a lie, so in doubt there is none."""

import re
from collections.abc import Mapping, Sequence

from actiscope.core.names import call_number, without_number

_NOT_TOKENS = re.compile(r"pos|wpe|type|segment|relative|time|label|class", re.IGNORECASE)
_CROSS = re.compile(r"cross|encoder_attn|encdec|multihead_attn", re.IGNORECASE)
_KEY_OR_VALUE = re.compile(r"\.(k|v|kv|key|value)(_proj)?$")
_SIDE = re.compile(r"(encoder|src|source)|decoder|tgt|target", re.IGNORECASE)


class Tokens:
    def __init__(self, ran: Sequence[str], sizes: Mapping[str, int], only_size: int | None) -> None:
        """`sizes` are of the embeddings that ran. `only_size` is the vocabulary's, if known."""
        self._ran = ran
        named = {t: n for t, n in sizes.items() if not _NOT_TOKENS.search(t.rpartition(".")[2])}
        # Unless their names give each a side, the smaller ones are for such as positions.
        largest = max(named.values(), default=0)
        self.embeddings = [
            tap
            for tap, size in named.items()
            if (size == only_size if only_size else size == largest or _is_source(tap) is not None)
        ]

    def along(self, tap: str, *, is_attention: bool) -> tuple[str | None, str | None]:
        """For its token or query axis, and for its key axis."""
        is_cross = _CROSS.search(tap) is not None
        is_of_source = is_cross and _KEY_OR_VALUE.search(without_number(tap))
        own = self._source() if is_of_source else self._own(tap)
        return own, self._source() if is_cross and is_attention else own

    def _own(self, tap: str) -> str | None:
        upto = self._ran[: self._ran.index(tap) + 1] if tap in self._ran else []
        if tap in self.embeddings:
            return tap
        earlier = [each for each in self.embeddings if each in upto]
        if len(self.embeddings) == 1:
            # An encoder of sound or of images has no tokens.
            is_other_side = _is_source(tap) and _is_source(self.embeddings[0]) is False
            return earlier[0] if earlier and not is_other_side else None
        sides = (side for each in reversed(upto) if (side := _is_source(each)) is not None)
        if (target := self._target()) is not None:
            return {True: self._source(), False: target, None: None}[next(sides, None)]
        # As in a Siamese network: a module's second call goes with the embedding's second.
        is_one_module = len(set(map(without_number, self.embeddings))) == 1
        same_call = [each for each in earlier if call_number(each) == call_number(tap)]
        return earlier[-1] if is_one_module and earlier and earlier[-1] in same_call else None

    def _source(self) -> str | None:
        return self._of_side(True) if self._target() else None

    def _target(self) -> str | None:
        has_decoder = any(_is_source(each) is False for each in self._ran)
        return self._of_side(False) if has_decoder and len(self.embeddings) == 2 else None

    def _of_side(self, is_source: bool) -> str | None:
        """By its name; or by its place, if the encoder ran between the two."""
        first, second = self.embeddings
        sides = [_is_source(first), _is_source(second)]
        if set(sides) != {True, False}:
            between = self._ran[self._ran.index(first) + 1 : self._ran.index(second)]
            if not any(map(_is_source, between)):
                return None
            sides = [True, False]
        return self.embeddings[sides.index(is_source)]


def _is_source(tap: str) -> bool | None:
    """None if its name does not say."""
    return match[1] is not None if (match := _SIDE.search(tap)) else None
