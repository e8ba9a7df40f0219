"""Wiring passes and updates to the doctor."""

import functools
import logging
from collections.abc import Callable, Collection, Container, Mapping
from dataclasses import replace
from time import perf_counter

from torch import Tensor

from actiscope.capture.catalogue import Catalogue
from actiscope.capture.families import Family
from actiscope.capture.finite import Cleared
from actiscope.capture.job import job_size, own_rank
from actiscope.capture.keeping import keep, on_heap
from actiscope.capture.parcel import Parcel
from actiscope.capture.sink import Sink
from actiscope.capture.statistics import measure
from actiscope.capture.torch_internals import undisturbed
from actiscope.core.findings import WARNING, since
from actiscope.core.moment import Moment
from actiscope.core.names import USUAL_KINDS, is_weight_gradient, without_number
from actiscope.health.breaks import Halt
from actiscope.health.casebook import Case
from actiscope.health.doctor import Doctor
from actiscope.health.origin import Place
from actiscope.health.thresholds import Thresholds
from actiscope.health.visit import Visit
from actiscope.live.checks.exam import Exam
from actiscope.live.checks.non_finite_sink import NonFiniteSink, Post
from actiscope.live.outlets import Outlets
from actiscope.live.past.tape import Tape
from actiscope.live.reader import PassReader
from actiscope.live.reading import Label
from actiscope.live.store import Address, made

# Shares of the store's memory, which is never all in use.
_HISTORY, _TAPE = 1 / 10, 1 / 2

_log = logging.getLogger("actiscope")


class Clinic:
    def __init__(
        self, outlets: Outlets, catalogue: Catalogue, size: int, thresholds: Thresholds
    ) -> None:
        self._outlets, self._catalogue, self._size = outlets, catalogue, size
        self.doctor = Doctor(
            int(size * _HISTORY), thresholds, self._place, self._opened, outlets.budget.quicken
        )
        self.tape = Tape(outlets.store, self._spare_bytes)
        self.broke: Callable[[Halt], None] = lambda _halt: None
        self.was_finite: Callable[[], None] = lambda: None
        self.is_attended: Callable[[], bool] = lambda: False
        self._post = Post(
            catalogue,
            outlets.courier,
            self.doctor.origin,
            self._found_flaw,
            lambda: self.was_finite(),
            {},
        )
        # The last that has gradients, and whether it is of guard=True.
        self._non_finite: tuple[NonFiniteSink, bool] | None = None
        self._rounds: dict[str, tuple[int, set[tuple[str, int]]]] = {}  # the first pass, and lanes
        self.modules_changed(())

    @property
    def nbytes(self) -> int:
        return self.doctor.history.nbytes + self.tape.nbytes

    def close(self) -> None:
        self._non_finite = None
        self.tape.clear()

    def modules_changed(self, gone: Collection[str]) -> None:
        self._sample_axis = int(any(n.family == Family.TOKENS_FIRST for n in self._catalogue))
        if gone:
            self._outlets.courier.then(lambda: self.doctor.forget(gone))

    def exam(self, moment: Moment, reader: PassReader, *, trains: bool, is_probe: bool) -> Exam:
        if not is_probe:
            self._end_round(moment)
        visit = Visit(moment, trains, self._sample_axis)
        return Exam(
            self._outlets, self._catalogue, self.doctor, visit, reader.padding, reader.charge
        )

    def non_finite_sink(
        self, moment: Moment, exam: Exam | None, *, trains: bool, is_guard: bool
    ) -> Sink:
        sink = NonFiniteSink(
            self._post,
            moment,
            self._sample_axis,
            exam.cleared if exam else Cleared(),
            trains=trains,
            is_guard=is_guard,
        )
        if trains:
            self._non_finite = sink, is_guard
        return sink

    def before_update(self, owned: Container[int]) -> None:
        if (latest := self._non_finite) is not None:
            self._non_finite = latest if latest[1] else None
            latest[0].before_update(owned)

    def output_changed(self, moment: Moment, state: str) -> None:
        if state:
            self._outlets.budget.alarm(moment.phase, perf_counter())
        self.doctor.origin.output_changed(moment, state)
        self._outlets.changed()

    def log(self, moment: Moment, scalars: Mapping[str, Tensor | float]) -> None:
        history, courier = self.doctor.history, self._outlets.courier
        for name, value in scalars.items():
            history.open_scalar(name)
            add = functools.partial(history.add_scalar, name, moment)
            if isinstance(value, Tensor):
                undisturbed(courier.send, value, functools.partial(_fetch, value, add), None)
            else:
                courier.then(functools.partial(add, value))

    def _end_round(self, moment: Moment) -> None:
        """When a survey is about to replace one of the same kind of pass."""
        since, lanes = self._rounds.setdefault(moment.phase, (moment.pass_index, set()))
        if (lane := (moment.entry, moment.turn)) in lanes:
            self._outlets.courier.then(lambda: self.tape.add_survey(moment.phase, since))
            self._rounds[moment.phase] = moment.pass_index, {lane}
        lanes.add(lane)

    def _spare_bytes(self) -> int:
        unused = self._size - self._outlets.store.nbytes - self.doctor.history.nbytes
        return max(min(unused, int(self._size * _TAPE)), 0)

    def _place(self, call: str) -> Place:
        name = call if call in self._catalogue.names else without_number(call)
        if (node := self._catalogue.names.get(name)) is None:
            return Place(None, 0, False)
        is_stock = type(node.module()).__module__.startswith("torch.nn.")
        depth = len(list(node.ancestors()))
        return Place(node.parent.name if node.parent else None, depth, is_stock)

    def _opened(self, case: Case) -> None:
        if found := self._outlets.store.of_pass(at := self._address(case), case.seen.pass_index):
            self.tape.add_evidence(at, made(found))
        book = self.doctor.book
        if case.level == WARNING and not (self.is_attended() or book.is_muted(*case.key)):
            whose = f", rank {own_rank()}," if job_size() > 1 else ""
            _log.warning("actiscope%s %s %s", whose, book.finding(case), case.advice)
        self._outlets.changed()

    def _found_flaw(self, case: Case, tensor: Tensor | None) -> None:
        address, finding = self._address(case), self.doctor.book.finding(case)
        if self.doctor.book.is_muted(*case.key):
            return
        is_new = self.doctor.book.cases.get(case.key) is case
        if tensor is not None and case.batch is not None and is_new:
            undisturbed(self._keep_evidence, address, case, tensor)
        text = f"Stopped at {case.tap}, {since(finding)}. {case.message}"
        self.broke(
            Halt(
                text,
                finding.step,
                finding.phase,
                case.tap,
                case.tensor,
                case.index,
                finding=finding,
            )
        )

    def _keep_evidence(self, address: Address, case: Case, tensor: Tensor) -> None:
        label = Label(case.seen, batched=case.tensor in USUAL_KINDS)
        blank = label.blank(tensor.shape, tensor.dtype, str(tensor.device), None, perf_counter())
        limit = min(self.tape.room_for_evidence // 2, self._outlets.pane_bytes(2))
        wanted = blank.form.select(case.index[0] if case.index else 0)
        kept = keep(tensor, blank.form, wanted, limit, on_heap)
        self.tape.add_evidence(address, replace(blank, figures=measure(tensor), kept=kept))

    def _address(self, case: Case) -> Address:
        turn = 0 if is_weight_gradient(case.tensor) else case.seen.turn
        home = self._outlets.store.home(case.tap, case.tensor)
        return Address(home, case.tensor, case.seen.phase, turn)


def _fetch(value: Tensor, add: Callable[[float], None], parcel: Parcel) -> None:
    fetched = parcel.fetch(value.detach().clone())
    parcel.then(lambda: add(float(fetched().item())))
