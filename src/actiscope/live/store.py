"""The latest sample of everything seen.

The training thread or the courier writes and the viewer reads, with no lock: samples never
change, and each write is a single dict operation.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple, overload

from actiscope.capture.sink import Tap
from actiscope.core.names import (
    EVAL,
    MAX_TURNS,
    TRAIN,
    home_of,
    is_weight_gradient,
)
from actiscope.core.sample import Sample
from actiscope.live.allowance import Allowance
from actiscope.live.past.traces import Traces
from actiscope.live.reading import Copied

_PHASE_SHARES = {TRAIN: 5 / 8, EVAL: 1 / 4}


class Address(NamedTuple):
    tap: str
    kind: str
    phase: str
    turn: int


class Store:
    def __init__(self, size: int, expected: int) -> None:
        self.size, self._expected = size, expected
        self._allowances: dict[str, Allowance] = {}
        self._own_sizes: dict[str, int] = {}
        self.taps: dict[str, Tap] = {}  # those that have run
        self.uncalled: dict[str, Tap] = {}  # worth listing, though some pass did not call them
        # By phase, why each of these may have run unseen.
        self.hidden: defaultdict[str, dict[str, str]] = defaultdict(dict)
        self._forgettings = 0
        self._listing: tuple[object, list[str]] = (None, [])
        self.reached: defaultdict[str, set[str]] = defaultdict(set)  # each entry's taps
        self.surveyed: dict[Address, Sample | Copied | str] = {}  # a string says why there is none
        self.focused: dict[Address, Sample | Copied] = {}
        # Newer than `surveyed`, but with no values: a GPU was too far behind to bring them.
        self.measured: dict[Address, Sample] = {}
        self.on_screen: Collection[tuple[str, str]] = ()
        self.traces = Traces()

    @property
    def phases(self) -> list[str]:
        return list(self._allowances)

    @property
    def nbytes(self) -> int:
        return sum(each.nbytes for each in list(self._allowances.values()))

    @property
    def listing(self) -> list[str]:
        """The same list, for as long as it is right."""
        version = (len(self.taps), len(self.uncalled), self._forgettings)
        if version != self._listing[0]:
            self._listing = (version, list({**self.taps, **self.uncalled}))
        return self._listing[1]

    def origin_of(self, name: str) -> str:
        return tap.origin if (tap := self.taps.get(name)) else name

    def forget_taps(self, origins: Collection[str]) -> set[str]:
        """Returns their names, for `forget_samples`."""
        names = {tap.name for tap in list(self.taps.values()) if tap.origin in origins}
        names.update(origins)
        for name in names:
            self.taps.pop(name, None)
            self.uncalled.pop(name, None)
            for reasons in list(self.hidden.values()):
                reasons.pop(name, None)
        for reached in list(self.reached.values()):
            reached -= names
        self._forgettings += 1
        return names

    def forget_samples(self, names: Collection[str]) -> None:
        for table in (self.surveyed, self.focused, self.measured):
            for address in [each for each in list(table) if each.tap in names]:
                table.pop(address, None)
                self.allowance(address.phase).forget(address)

    def file(self, addresses: Iterable[Address], found: Sample | Copied | str) -> None:
        for address in addresses:
            self.surveyed[address] = found
            if self.measured:
                self.measured.pop(address, None)
            if isinstance(found, str):
                self.focused.pop(address, None)
            elif found.is_scalar:
                self.traces.add(address[:3], made(found))

    def publish(self, staged: dict[Address, Sample | Copied]) -> None:
        """One pass's focus. A pane that it did not reach, in another model, keeps what it has."""
        for address, found in staged.items():
            if found.is_scalar:
                self.traces.add(address[:3], made(found))
        if len(self.on_screen) > len(staged):
            others = set(self.on_screen) - {address[:2] for address in staged}
            staged = {
                at: each for at, each in list(self.focused.items()) if at[:2] in others
            } | staged
        self.focused = staged

    def latest(self, phase: str, since: int) -> dict[Address, Sample]:
        """What has been surveyed in a phase, from that pass on."""
        found = ((at, each) for at, each in list(self.surveyed.items()) if at.phase == phase)
        samples = ((at, made(each)) for at, each in found if not isinstance(each, str))
        return {at: each for at, each in samples if each.identity.pass_index >= since}

    def samples(self) -> Iterator[tuple[Address, Sample]]:
        for table in (self.focused, self.surveyed, self.measured):
            found = list(table.items())
            yield from ((at, made(each)) for at, each in found if not isinstance(each, str))

    def set_aside(self, phase: str, size: int) -> None:
        """Memory of its own, beyond the store's."""
        self._own_sizes[phase] = size
        self._allowances.pop(phase, None)

    def allowance(self, phase: str) -> Allowance:
        if phase not in self._allowances:
            # Named phases share the last eighth: each takes half of what is left of it.
            named = len(self._allowances.keys() - _PHASE_SHARES.keys() - self._own_sizes.keys())
            size = int(self.size * _PHASE_SHARES.get(phase, 0.5**named / 16))
            self._allowances[phase] = Allowance(self._own_sizes.get(phase, size), self._expected)
        return self._allowances[phase]

    def home(self, name: str, kind: str) -> str:
        tap = self.taps.get(name)
        return name if tap is None else home_of(kind, name, tap.call, tap.origin)

    def find(self, name: str, kind: str, phase: str, turn: int | None) -> list[Sample] | str | None:
        """Samples, newest and then fullest first; else a reason, if one is known."""
        name = self.home(name, kind)
        turns = range(MAX_TURNS) if turn is None or is_weight_gradient(kind) else [turn]
        addresses = [Address(name, kind, phase, each) for each in turns]
        tables = (self.focused, self.surveyed, self.measured)
        found = [made(each) for table in tables for each in map(table.get, addresses) if each]
        samples = [each for each in found if isinstance(each, Sample)]
        samples.sort(key=lambda sample: -sample.identity.pass_index)
        if len(samples) > 1 and samples[0].is_of_penalty:
            since = samples[0].identity.step - 1
            samples = [
                s for s in samples if s.identity.step >= since and not s.is_of_penalty
            ] or samples
        return samples or next((each for each in found if isinstance(each, str)), None)

    def of_pass(self, address: Address, pass_index: int) -> Sample | Copied | None:
        """As a survey has just filed it."""
        found = self.measured.get(address) or self.surveyed.get(address, "")
        return None if isinstance(found, str) or found.pass_index != pass_index else found

    def has_gradient_of_loss(self, address: Address) -> bool:
        found = self.find(address.tap, address.kind, address.phase, None)
        return isinstance(found, list) and not found[0].is_of_penalty

    def drop_values(self) -> None:
        """Keep only the statistics."""
        merged = {address: made(each) for address, each in list(self.surveyed.items())}
        for address, newer in [*self.focused.items(), *self.measured.items()]:
            sample = made(newer)
            other = merged.get(address)
            if (
                not isinstance(other, Sample)
                or other.identity.pass_index < sample.identity.pass_index
            ):
                merged[address] = sample
        self.focused, self.measured = {}, {}
        self.surveyed = {
            address: each if isinstance(each, str) else each.without_values()
            for address, each in merged.items()
        }


@overload
def made(found: Sample | Copied) -> Sample: ...
@overload
def made(found: Sample | Copied | str) -> Sample | str: ...
def made(found: Sample | Copied | str) -> Sample | str:
    return found.sample() if isinstance(found, Copied) else found
