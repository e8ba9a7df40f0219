"""This module converts findings, views, snapshots and rows of statistics to parts, and back.

In a part, rows name their series by a number, which `SeriesEncoder` assigns.
"""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from time import perf_counter
from typing import Annotated, Any

import numpy as np
from msgspec import Meta
from msgspec.structs import asdict
from numpy.lib.recfunctions import structured_to_unstructured
from numpy.typing import NDArray

from actiscope.core import form
from actiscope.core.form import Cut, Span, form_of
from actiscope.core.names import PassInfo
from actiscope.core.plan import Plan, fit, with_sizes
from actiscope.core.snapshot import PinnedArray, Snapshot, SnapshotData
from actiscope.core.source import TensorHints
from actiscope.core.stats import TensorInfo, TensorStats
from actiscope.core.view import Pane, View
from actiscope.io import parts
from actiscope.io.parts import Arrays, DamageError, Part, StoredAddress, StoredPicture
from actiscope.run.findings import Diagnosis, FindingLog
from actiscope.run.history import SIGNAL, columns_of
from actiscope.run.series import Rows, SeriesKey

_FINDING_FIELDS = ("kind", "tap", "message", "advice", "level", "tensor", "index")
_HINT_FIELDS = ("dims", "image", "tokens", "keys", "is_masked", "has_features")

# The columns that the format stores for each group of series, in order.
_COLUMNS = {
    "tap": (
        *("min", "max", "mean", "std", "zeros", "nan", "inf"),
        *("silent", "dead", "grad_rms", "update_ratio"),
    ),
    "parameter": ("rms", "grad_rms", "update_ratio"),
    "scalar": ("value",),
}
_EXTRAS = {"tap": "tap.quantiles", "scalar": "scalar.serials"}
_GROUP = r"^(tap|parameter|scalar|signal(0|[1-9][0-9]{0,3}))\Z"
_TIMES = ("step", "pass_index")

Listed = list[tuple[int, Annotated[str, Meta(pattern=_GROUP)], str, str, str]]


def findings_of(log: FindingLog) -> parts.StoredFindings:
    stored = [
        parts.StoredFinding(
            since=parts.StoredPassInfo(**diagnosis.since._asdict()),
            seen=parts.StoredPassInfo(**diagnosis.seen._asdict()),
            figures=dict(diagnosis.figures),
            ongoing=log.finding(diagnosis).ongoing,
            **{name: getattr(diagnosis, name) for name in _FINDING_FIELDS},
        )
        for diagnosis in list(log.diagnoses.values())
    ]
    return parts.StoredFindings(stored, sorted(log.muted, key=repr))


def restore(log: FindingLog, findings: Sequence[parts.StoredFinding]) -> None:
    """Replace the findings in `log` with the stored ones."""
    diagnoses = [
        Diagnosis(
            since=PassInfo(**asdict(stored.since)),
            seen=PassInfo(**asdict(stored.seen)),
            figures=stored.figures,
            **{name: getattr(stored, name) for name in _FINDING_FIELDS},
        )
        for stored in findings
    ]
    log.restore(zip(diagnoses, (stored.ongoing for stored in findings), strict=True))


def stored_view(view: View) -> parts.StoredView:
    fields = parts.StoredPane.__struct_fields__
    panes = [parts.StoredPane(*(getattr(pane, name) for name in fields)) for pane in view.panes]
    return parts.StoredView(panes, view.active, view.is_layer)


def view_of(stored: parts.StoredView) -> View:
    panes = tuple(Pane(**asdict(pane)) for pane in stored.panes)
    return View(panes, min(stored.active, len(panes) - 1), is_layer=stored.is_layer)


def stored_address(tap: str, kind: str, hints: TensorHints) -> StoredAddress:
    return StoredAddress(tap, kind, **{name: getattr(hints, name) for name in _HINT_FIELDS})


def hints_of(place: StoredAddress) -> TensorHints:
    return TensorHints(**{name: getattr(place, name) for name in _HINT_FIELDS})


def picture_part(snapshot: Snapshot, places: Sequence[StoredAddress]) -> Part:
    kept, arrays = snapshot.kept, {}
    picture = StoredPicture(
        list(places),
        stepped=snapshot.stepped,
        turn=snapshot.turn,
        time=round(time.time() - (perf_counter() - snapshot.taken_at), 3),
        batched=snapshot.batched,
        figures=parts.StoredStats(*snapshot.measured()),
        counted=snapshot.counted,
        **snapshot.info._asdict(),
    )
    if kept is not None:
        picture.cut, picture.arrangement = kept.cut, _arrangement(kept.plan) if kept.plan else None
        arrays["values"] = _as_real(kept.values)
        if kept.subsample is not None:
            arrays["sketch"] = _as_real(kept.subsample)
        if snapshot.token_mask is not None:
            arrays["real"] = snapshot.token_mask
    return parts.part_of(parts.PICTURE, picture, arrays)


def snapshot_of(picture: StoredPicture, data: bytes) -> Snapshot:
    """Decode a stored snapshot. If `data` is empty, the snapshot has statistics but no values."""
    arrays = parts.arrays_of(data)
    info = TensorInfo(*(getattr(picture, name) for name in TensorInfo._fields))
    real = arrays.get("real")
    if real is not None and (real.ndim != 2 or real.dtype != np.bool_):
        raise DamageError("its padding mask is not a matrix of booleans")
    return Snapshot(
        info,
        TensorStats(**asdict(picture.figures)),
        form_of(picture.shape, picture.batched),
        picture.turn,
        picture.stepped,
        perf_counter() - max(time.time() - picture.time, 0),
        _kept(picture, arrays) if arrays else None,
        picture.counted,
        real,
    )


def _arrangement(plan: Plan) -> parts.StoredArrangement:
    pattern = with_sizes(plan.pattern.text, dict(plan.pattern.sizes)) if plan.pattern else ""
    part: Any = plan.part
    return parts.StoredArrangement(pattern, part, plan.names, plan.roles, plan.at)


def _plan(picture: StoredPicture, laid: parts.StoredArrangement) -> Plan:
    pattern = fit(laid.pattern, picture.shape) if laid.pattern else None
    lengths = pattern.shape if pattern else picture.shape
    if {len(laid.names), len(laid.roles), len(laid.at)} != {len(lengths)}:
        raise DamageError("its arrangement is of another shape")
    if not set(laid.roles) <= {*form.ROLES, form.COLOUR}:
        raise DamageError("its arrangement has an unknown role")
    shape, batched = picture.shape, picture.batched
    return Plan(shape, batched, pattern, laid.part, laid.names, lengths, laid.roles, laid.at)


def _kept(picture: StoredPicture, arrays: parts.Arrays) -> SnapshotData:
    if picture.cut is None or "values" not in arrays:
        raise DamageError("its values, or their position in the tensor, are missing")
    cut = Cut(*(Span(*each) for each in picture.cut))
    plan = _plan(picture, picture.arrangement) if picture.arrangement else None
    whole = (plan.form if plan else form_of(picture.shape, picture.batched)).whole
    values = _from_real(arrays["values"], 4)
    if values.shape != cut.shape or not values.size or not whole.covers(cut):
        raise DamageError(
            f"values of {list(values.shape)} do not match the part of the tensor that they should "
            "cover"
        )
    subsample = PinnedArray(_from_real(arrays["sketch"], 1)) if "sketch" in arrays else None
    if cut != whole and (subsample is None or np.ndim(subsample.array) != 1):
        raise DamageError("it holds only part of a tensor, and lacks the sample of the whole")
    return SnapshotData(cut, PinnedArray(values), subsample, plan)


def _as_real(block: PinnedArray) -> NDArray[Any]:
    """Return an array with any complex numbers as a last axis of two real ones.

    safetensors has no complex128.
    """
    values = np.asarray(block.array)
    return np.stack([values.real, values.imag], axis=-1) if values.dtype.kind == "c" else values


def _from_real(values: NDArray[Any], rank: int) -> NDArray[Any]:
    """Undo `_as_real` for an array that had `rank` dimensions."""
    if values.shape[rank:] == (2,) and values.dtype in (np.float32, np.float64):
        return values.view(f"c{2 * values.itemsize}")[..., 0]
    return values


class SeriesEncoder:
    """Encodes rows of statistics as parts, and gives each series a number when it first appears."""

    def __init__(self) -> None:
        self._numbers: dict[SeriesKey, int] = {}
        self._listed: set[SeriesKey] = set()

    def list_again(self) -> None:
        """List each series again under the same number, as an earlier listing may be lost."""
        self._listed = set()

    def parts_of(self, kind: str, rows: Mapping[SeriesKey, bytes]) -> Iterator[Part]:
        """Yield a part that lists any new series, and then a part with the rows."""
        for listed_as, is_signal in ((parts.SERIES, False), (parts.SIGNALS, True)):
            new = [k for k in rows if k not in self._listed and _is_signal(k.group) == is_signal]
            if new:
                listing = [(self._numbers.setdefault(key, len(self._numbers)), *key) for key in new]
                yield parts.part_of(listed_as, listing)
                self._listed.update(new)
        arrays: dict[str, NDArray[Any]] = {}
        for group in dict.fromkeys(key.group for key in rows):
            own = {self._numbers[k]: data for k, data in rows.items() if k.group == group}
            table = np.frombuffer(b"".join(own.values()), columns_of(group).dtype)
            counts = [len(data) // table.itemsize for data in own.values()]
            figures, extra = _layout_of(group)
            arrays[f"{group}.series"] = np.repeat(np.array(list(own), np.int32), counts)
            arrays[f"{group}.times"] = structured_to_unstructured(table[list(_TIMES)])
            arrays[f"{group}.figures"] = structured_to_unstructured(table[list(figures)])
            if extra is not None:
                arrays[extra] = table["extra"]
        if arrays:
            yield parts.part_of(kind, {}, arrays)


def _is_signal(group: str) -> bool:
    return group.startswith(SIGNAL)


def _layout_of(group: str) -> tuple[Sequence[str], str | None]:
    """Return the columns in a group's array of figures, and the name of any array of extras."""
    if _is_signal(group):
        return ("value",), None if group == f"{SIGNAL}0" else f"{group}.parts"
    return _COLUMNS[group], _EXTRAS.get(group)


def keys_of(text: str) -> dict[int, SeriesKey]:
    return {number: SeriesKey(*key) for number, *key in parts.content_of(text, Listed)}


def joined(batches: Iterable[Arrays]) -> Arrays:
    """Concatenate the arrays of several statistics parts, by name."""
    pieces: defaultdict[str, list[NDArray[Any]]] = defaultdict(list)
    for batch in batches:
        for name, array in batch.items():
            pieces[name].append(array)
    try:
        return {name: np.concatenate(each) for name, each in pieces.items()}
    except ValueError as error:
        raise DamageError(f"its statistics do not fit together: {error}") from None


def rows_of(
    arrays: Arrays, keys: Mapping[int, SeriesKey], only: Sequence[int] | None = None
) -> Iterator[tuple[SeriesKey, Rows]]:
    """Yield each series' key and rows from a statistics part, in the order they were written."""
    for group in dict.fromkeys([*_COLUMNS, *(key.group for key in keys.values())]):
        if (series := arrays.get(f"{group}.series")) is None:
            continue
        try:
            chosen = np.arange(len(series)) if only is None else np.isin(series, only).nonzero()[0]
            order = chosen[np.argsort(series[chosen], kind="stable")]
            rows = _table(group, arrays, order)
            numbers, starts = np.unique(series[order], return_index=True)
            own = [keys[number] for number in numbers.tolist()]
        except (KeyError, IndexError, TypeError, ValueError) as error:
            raise DamageError(f"its statistics cannot be read: {error!r}") from None
        if any(key.group != group for key in own) or (rows["pass_index"] < 0).any():
            raise DamageError("its statistics are not of the series that they name")
        yield from zip(own, np.split(rows, starts[1:]), strict=False)


def _table(group: str, arrays: Arrays, order: NDArray[np.intp]) -> Rows:
    rows = np.zeros(len(order), columns_of(group).dtype)
    figures, extra = _layout_of(group)
    for names, array in ((_TIMES, "times"), (figures, "figures")):
        for name, column in zip(names, arrays[f"{group}.{array}"][order].T, strict=True):
            rows[name] = column
    if extra is not None:
        rows["extra"] = arrays[extra][order]
    return rows
