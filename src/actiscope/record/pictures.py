"""A sample as a part, and back."""

import time
from collections.abc import Sequence
from time import perf_counter
from typing import Any

import numpy as np
from msgspec.structs import asdict
from numpy.typing import NDArray

from actiscope.core import axes
from actiscope.core.figures import Figures
from actiscope.core.form import Cut, Span, form_of
from actiscope.core.pattern import fit, with_sizes
from actiscope.core.plan import Plan
from actiscope.core.sample import Block, Kept, Sample
from actiscope.core.source import About
from actiscope.core.stats import Identity
from actiscope.record import parts
from actiscope.record.parts import DamageError, Part, Picture, Place


def place_of(tap: str, kind: str, about: About) -> Place:
    beside = (about.image, about.tokens, about.keys)
    return Place(tap, kind, about.dims, *beside, about.is_masked, about.has_features)


def about_of(place: Place, *, is_final: bool) -> About:
    beside = (place.image, place.tokens, place.keys)
    return About(place.dims, *beside, place.is_masked, is_final, has_features=place.has_features)


def picture_part(sample: Sample, places: Sequence[Place]) -> Part:
    kept, arrays = sample.kept, {}
    picture = Picture(
        list(places),
        stepped=sample.stepped,
        turn=sample.turn,
        time=round(time.time() - (perf_counter() - sample.taken_at), 3),
        batched=sample.batched,
        figures=parts.Figures(*sample.measured()),
        counted=sample.counted,
        **sample.identity._asdict(),
    )
    if kept is not None:
        picture.cut, picture.arrangement = kept.cut, _arrangement(kept.plan) if kept.plan else None
        arrays["values"] = _as_real(kept.values)
        if kept.sketch is not None:
            arrays["sketch"] = _as_real(kept.sketch)
        if sample.real is not None:
            arrays["real"] = sample.real
    return parts.part_of(parts.PICTURE, picture, arrays)


def sample_of(picture: Picture, data: bytes) -> Sample:
    """With no `data`, it has only its figures."""
    arrays = parts.arrays_of(data)
    identity = Identity(*(getattr(picture, name) for name in Identity._fields))
    real = arrays.get("real")
    if real is not None and (real.ndim != 2 or real.dtype != np.bool_):
        raise DamageError("its padding is no mask")
    return Sample(
        identity,
        Figures(**asdict(picture.figures)),
        form_of(picture.shape, picture.batched),
        picture.turn,
        picture.stepped,
        perf_counter() - max(time.time() - picture.time, 0),
        _kept(picture, arrays) if arrays else None,
        picture.counted,
        real,
    )


def _arrangement(plan: Plan) -> parts.Arrangement:
    pattern = with_sizes(plan.pattern.text, dict(plan.pattern.sizes)) if plan.pattern else ""
    part: Any = plan.part
    return parts.Arrangement(pattern, part, plan.names, plan.roles, plan.at)


def _plan(picture: Picture, laid: parts.Arrangement) -> Plan:
    pattern = fit(laid.pattern, picture.shape) if laid.pattern else None
    lengths = pattern.shape if pattern else picture.shape
    if {len(laid.names), len(laid.roles), len(laid.at)} != {len(lengths)}:
        raise DamageError("its arrangement is of another shape")
    if not set(laid.roles) <= {*axes.ROLES, axes.COLOUR}:
        raise DamageError("its arrangement has an unknown role")
    shape, batched = picture.shape, picture.batched
    return Plan(shape, batched, pattern, laid.part, laid.names, lengths, laid.roles, laid.at)


def _kept(picture: Picture, arrays: parts.Arrays) -> Kept:
    if picture.cut is None or "values" not in arrays:
        raise DamageError("it has arrays, but no values or no cut")
    cut = Cut(*(Span(*each) for each in picture.cut))
    plan = _plan(picture, picture.arrangement) if picture.arrangement else None
    whole = (plan.form if plan else form_of(picture.shape, picture.batched)).whole
    values = _as_it_was(arrays["values"], 4)
    if values.shape != cut.shape or not values.size or not whole.covers(cut):
        raise DamageError(f"values of {list(values.shape)} are not what its cut says")
    sketch = Block(_as_it_was(arrays["sketch"], 1)) if "sketch" in arrays else None
    if cut != whole and (sketch is None or np.ndim(sketch.array) != 1):
        raise DamageError("it is a part with no sketch")
    return Kept(cut, Block(values), sketch, plan)


def _as_real(block: Block) -> NDArray[Any]:
    """safetensors has no complex128, so complex numbers get a last axis of two."""
    values = np.asarray(block.array)
    return np.stack([values.real, values.imag], axis=-1) if values.dtype.kind == "c" else values


def _as_it_was(values: NDArray[Any], rank: int) -> NDArray[Any]:
    if values.shape[rank:] == (2,) and values.dtype in (np.float32, np.float64):
        return values.view(f"c{2 * values.itemsize}")[..., 0]
    return values
