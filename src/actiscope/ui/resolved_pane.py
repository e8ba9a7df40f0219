"""This module decides what a pane shows: which snapshot, in which view, with which labels.

`Composer` makes a `ResolvedPane` from a `Pane` and the snapshots that were kept. A wrong label
would mislead, so an axis whose labels are in doubt gets none.
"""

import contextlib
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from time import perf_counter
from types import MappingProxyType
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from actiscope.core.form import BATCH, CLASS, TOKEN, Form, Names, find_axis, guess_by_shape
from actiscope.core.names import INPUT, STILL, USUAL_KINDS, title_of
from actiscope.core.plan import Plan, plain_plan, plan_for
from actiscope.core.snapshot import Snapshot
from actiscope.core.sound import Sound, audible, sound_of
from actiscope.core.source import Vocabulary, Words
from actiscope.core.view import GRID, NEED_EXACT, OVERLAY, SPECTROGRAM, Pane
from actiscope.core.view_choice import ViewFacts, picture_form, views_for
from actiscope.render.pane_messages import Box
from actiscope.run.data import Source
from actiscope.ui.frame_messages import PaneHeading, PassLabel, WaveformView

Find = Callable[[Pane], Sequence[Snapshot] | str]


class ResolvedPane(NamedTuple):
    """A resolved pane is a pane with the snapshot to draw, or with why there is none."""

    pane: Pane  # with its tap and phase filled in
    candidates: Sequence[Snapshot]
    snapshot: Snapshot | None  # None: `message` stands in for the picture
    message: str | None = None
    views: Sequence[str] = ()  # those that suit the tensor
    view: str = GRID  # differs from the pane's if too little was kept for that
    plan: Plan | None = None
    words: tuple[Words | None, ...] = ()
    sound: Sound | None = None  # if it is shown as a spectrogram
    waveform: WaveformView | None = None  # if it can be a waveform
    image: Snapshot | None = None
    reference: Snapshot | None = None
    notes: tuple[str, ...] = ()
    guessed: bool = True  # whether the axes' names are a guess
    input_error: str | None = None  # why the pane's pattern was not used
    # The inputs (token ids, an image) that are to be captured in the same pass as the tensor.
    companions: Mapping[Pane, Sequence[Snapshot]] = MappingProxyType({})

    @property
    def signature(self) -> tuple[object, ...]:
        """A value that is equal for equal pictures. It holds no snapshot, so it pins no slot."""
        times = [each and each.taken_at for each in (self.snapshot, self.image, self.reference)]
        return self.pane, times, self.message, self.notes, self.words

    @property
    def form(self) -> Form | None:
        """The form of the picture, which can differ from the tensor's."""
        if self.sound is not None or self.plan is None:
            return self.sound and self.sound.form
        return picture_form(self.plan, self.view, tuple(map(bool, self.words)))

    def heading(self, box: Box, mark: Box | None, has_steps: bool) -> PaneHeading:
        """`has_steps` is of the run, which may have been found to have them after this pass."""
        snapshot, pane, when = self.snapshot, self.pane, None
        if snapshot is not None and (info := snapshot.info).phase != STILL:
            step = info.step if snapshot.stepped or has_steps else None
            when = PassLabel(info.phase, step, info.pass_index, perf_counter() - snapshot.taken_at)
        kind = "" if pane.phase == STILL else pane.kind
        return PaneHeading(
            pane.tap, kind, title_of(kind), self.waveform, self.message, when, box, mark
        )

    def audio(self) -> NDArray[np.float32] | None:
        """Return the sound as channels × time, ready to play, or None if there is none."""
        if self.sound is None or self.snapshot is None or (kept := self.snapshot.kept) is None:
            return None
        number = self.sound.form.select(self.pane.sample).samples.start - kept.cut.samples.start
        signals = self.sound.signals(np.asarray(kept.values.array)[number])
        played = signals[slice(*self.sound.played(self.pane.channel)[:2])]
        return audible(played, self.snapshot.info.dtype)


def labelled_axes(names: Names, lengths: Sequence[int], count: int) -> list[int]:
    """Return the axes for `count` labels: all token axes of that length, or else the last.

    The batch axis is chosen only if no other has that length.
    """
    fitting = [axis for axis, length in enumerate(lengths) if length == count]
    tokens = [axis for axis in fitting if names[axis] in TOKEN]
    return tokens or ([axis for axis in fitting if names[axis] not in BATCH] or fitting)[-1:]


def words_for(
    plan: Plan,
    sample: int,
    labels: tuple[str, ...],
    vocabulary: Vocabulary,
    tokens: Snapshot | None,
    keys: Snapshot | None,
) -> tuple[Words | None, ...]:
    """Return the labels or token ids along each axis of `plan`, for one sample of the batch."""
    words: list[Words | None] = [None] * len(plan.names)
    batch = find_axis(plan.names, BATCH)
    samples = 1 if batch is None else plan.lengths[batch]
    for axis, (name, length) in enumerate(zip(plan.names, plan.lengths, strict=True)):
        if name == CLASS and vocabulary:
            has_both = vocabulary.has_tokenizer and len(vocabulary.labels) == length
            words[axis] = vocabulary.labels if has_both else range(length)
        elif name in TOKEN and (ids := keys if name == "key" else tokens) is not None:
            is_first = batch is not None and axis < batch
            words[axis] = _ids(ids, samples, length, min(sample, samples - 1), is_first)
    for axis in labelled_axes(plan.names, plan.lengths, len(labels)):
        words[axis] = labels
    return tuple(words)


def of_one_sample(words: tuple[Words | None, ...], plan: Plan) -> tuple[Words | None, ...]:
    """Drop the token ids if the picture shows several samples, since each has its own."""
    batch = find_axis(plan.names, BATCH)
    if batch is None or plan.lengths[batch] == 1 or plan.sample_axis is not None:
        return words
    return tuple(None if isinstance(each, list) else each for each in words)


def _ids(ids: Snapshot, samples: int, length: int, sample: int, is_first: bool) -> list[int] | None:
    """Return one sample's token ids, or None if they do not clearly match the tensor's axes.

    `is_first` says that the tensor's token axis comes before its batch axis.
    """
    if ids.kept is None or not ids.is_whole or "int" not in ids.info.dtype:
        return None
    shape, values = ids.info.shape, np.asarray(ids.kept.values.array)
    if is_first and shape == (length, samples):
        # Square ids could lie either way round.
        return list(values.reshape(shape)[:, sample].tolist()) if length != samples else None
    if shape == (samples, length) or (shape == (length,) and samples == 1):
        return list(values.reshape(samples, length)[sample].tolist())
    return None


class Composer:
    """Chooses the view, the snapshot and the labels for one pane. It is used once."""

    def __init__(self, source: Source, pane: Pane, found: Sequence[Snapshot], find: Find) -> None:
        self._source, self._found, self._find = source, found, find
        self._companions: dict[Pane, Sequence[Snapshot]] = {}
        newest, self._preset = found[0], source.data.taps.preset(pane.tap)
        self._hints, shape = source.hints(pane, newest), newest.info.shape
        self._guessed, self._input_error = len(pane.dims) != len(shape) or not shape, None
        dims = self._hints.dims if self._guessed else pane.dims
        self._pane = pane = replace(pane, dims=dims)
        try:
            grid = plan_for(replace(pane, view=GRID), shape, newest.batched)
        except ValueError as error:
            self._pane, self._input_error = replace(pane, pattern=""), str(error)
            grid = plan_for(replace(self._pane, view=GRID), shape, newest.batched)

        sound = self._sound(newest) if not (grid.pattern or pane.roles or pane.minus) else None
        has_rows = grid.row_axis is not None
        images = self._inputs_of(self._hints.image, wanted=False) if has_rows else ()
        is_hook, has_features = self._preset.gamma is not None, self._hints.has_features
        facts = ViewFacts(
            newest.info.dtype,
            tuple(map(bool, self._words(grid, newest, any_pass=True))),
            sound and sound.is_likely(is_hook=is_hook) and not (has_features and self._guessed),
            any(_is_image(each) for each in images),
            is_hook,
        )
        self._views = views_for(grid, facts)
        view = pane.view if pane.view in self._views else self._views[0]
        self._pane = replace(self._pane, view=view)

    def compose(self, reference: Snapshot | str | None, frozen: bool) -> ResolvedPane:
        """Resolve the pane. `reference` is what to subtract, or why that is missing."""
        pane, view, newest = self._pane, self._pane.view or GRID, self._found[0]
        notes = (*self._hints.notes, *([reference] if isinstance(reference, str) else ()))
        if isinstance(reference, Snapshot):
            if shown := self._best(view, reference):
                return shown._replace(notes=notes)
            is_alike = reference.shape == newest.shape
            why = "too little of the tensor was kept" if is_alike else "the shapes differ"
            notes += (f"nothing is subtracted: {why}",)
        if shown := self._best(view, None):
            return shown._replace(notes=notes)
        if shown := self._best(GRID, None, plain=True):
            if view == SPECTROGRAM:
                return shown._replace(notes=notes, waveform="too large")
            return shown._replace(notes=(*notes, self._why_only_the_grid()))
        plan = plan_for(pane, newest.shape, newest.batched)
        return self._showing(None, view, plan)._replace(message=self._why_no_picture(frozen))

    def _why_only_the_grid(self) -> str:
        pane, newest = self._pane, self._found[0]
        note = "too little of the tensor was kept for that view"
        if newest.kept and newest.kept.plan == plan_for(pane, newest.shape, newest.batched):
            return f"{note}; a larger memory= would show it"  # it was cut for this very view
        is_final = pane.rewound is not None or self._hints.is_final
        return note if is_final else f"{note}; wait for the next pass"

    def _why_no_picture(self, frozen: bool) -> str:
        kept = self._found[0].kept
        if kept is None:
            part = "its statistics were"
        else:
            part = "another view of it was" if kept.plan else f"sample {kept.cut.samples.start} was"
        message = f"This tensor was too large to copy whole, so only {part} kept."
        if self._hints.is_final:
            return message
        if self._pane.rewound is not None:
            return f"{message} To keep more, pass a larger memory= to watch()."
        first = "Unfreeze the picture, and the" if frozen else "The"
        unless = ", unless another pane needs that view" if kept and kept.plan else ""
        return f"{message} {first} next pass will show what you chose{unless}."

    def _best(
        self, view: str, reference: Snapshot | None, plain: bool = False
    ) -> ResolvedPane | None:
        """Resolve to the newest snapshot that covers the visible region, or else part of it."""
        pane, partial = self._pane, None
        for snapshot, plan in self._plans(plain):
            assert snapshot.kept is not None
            cut, image = snapshot.kept.cut, None
            if view == OVERLAY:
                image = _of_pass(self._inputs_of(self._hints.image), snapshot)
                if image is None or not _is_image(image) or not image.holds_exactly(pane.sample):
                    continue
            if reference is not None:
                if reference.info.shape != plan.shape:
                    continue
                covers = all(_can_be_arranged(each, plan, pane) for each in (reference, snapshot))
            elif snapshot.kept.plan == plan or (plan.is_plain and snapshot.kept.plan is None):
                if view in NEED_EXACT:
                    covers = cut.exact and cut.covers(plan.form.select(pane.sample))
                else:
                    wanted = plan.form.select(pane.sample, pane.channel, pane.region, pane.within)
                    if not (covers := cut.covers(wanted)) and cut.samples.covers(wanted.samples):
                        partial = partial or self._showing(snapshot, view, plan, image)
            else:
                covers = _can_be_arranged(snapshot, plan, pane)
            if covers and (view != SPECTROGRAM or self._sound(snapshot)):
                return self._showing(snapshot, view, plan, image)._replace(reference=reference)
        return partial

    def _plans(self, plain: bool) -> Iterator[tuple[Snapshot, Plan]]:
        pane = self._pane
        for snapshot in (each for each in self._found if each.kept is not None):
            shape = snapshot.info.shape
            with contextlib.suppress(ValueError):  # an older pass may have had another shape
                if plain or pane.view == SPECTROGRAM:
                    yield snapshot, plain_plan(shape, snapshot.batched, pane.dims)
                elif len(shape) == len(pane.dims):
                    yield snapshot, plan_for(pane, shape, snapshot.batched)

    def _showing(
        self, snapshot: Snapshot | None, view: str, plan: Plan, image: Snapshot | None = None
    ) -> ResolvedPane:
        sound = self._sound(snapshot) if snapshot and view == SPECTROGRAM else None
        waveform: WaveformView = "spectrogram" if sound else "values"
        words: tuple[Words | None, ...] = (None,) * len(plan.names)
        if snapshot is not None:
            words = of_one_sample(self._words(plan, snapshot), plan)
        return ResolvedPane(
            self._pane,
            self._found,
            snapshot,
            views=self._views,
            view=view,
            plan=plan,
            words=words,
            sound=sound,
            waveform=waveform if SPECTROGRAM in self._views else None,
            image=image,
            guessed=self._guessed,
            input_error=self._input_error,
            companions=self._companions,
        )

    def _words(
        self, plan: Plan, snapshot: Snapshot, any_pass: bool = False
    ) -> tuple[Words | None, ...]:
        pane, vocabulary = self._pane, self._source.data.vocabulary
        if not (vocabulary or pane.labels):
            return (None,) * len(plan.names)
        tokens, keys = (
            _of_pass(found, snapshot) or (found[0] if found and any_pass else None)
            for found in map(self._inputs_of, (self._hints.tokens, self._hints.keys))
        )
        return words_for(plan, pane.sample, pane.labels, vocabulary, tokens, keys)

    def _inputs_of(self, tap: str | None, wanted: bool = True) -> Sequence[Snapshot]:
        """Return the snapshots of a tap's input.

        With `wanted`, they become companions of the pane, so that the source keeps capturing them.
        """
        if tap is None:
            return ()
        own = self._pane
        pane = Pane(tap, INPUT, own.phase, own.turn, own.rewound, sample=own.sample)
        found = self._companions.get(pane) or self._find(pane)
        found = () if isinstance(found, str) else found
        if wanted:
            self._companions[pane] = found
        return found

    def _sound(self, snapshot: Snapshot) -> Sound | None:
        if self._pane.kind not in USUAL_KINDS:
            return None
        return sound_of(snapshot.form, snapshot.info.dtype, self._preset.sample_rate)


class ComposeCache:
    """Reuses a `Composer`'s result for later passes of the same shape.

    Composing takes the GIL from training, and a pass is nearly always shown as the last one was.
    """

    def __init__(self, source: Source) -> None:
        self._source = source
        # The entries hold no snapshot, and so pin no slot.
        self._known: deque[tuple[object, int, ResolvedPane]] = deque(maxlen=16)

    def compose(
        self, pane: Pane, found: Sequence[Snapshot], find: Find, frozen: bool
    ) -> ResolvedPane:
        source = self._source
        kept = [(s.info[:2], s.kept and (s.kept.cut, s.kept.plan)) for s in found]
        key = (pane, kept, source.hints(pane, found[0]), source.data.taps.preset(pane.tap))
        for known, position, shown in self._known:
            if known == key:
                return shown._replace(candidates=found, snapshot=found[position])
        shown = Composer(source, pane, found, find).compose(None, frozen)
        # A result with companions also depends on their snapshots, so it is not cached.
        if shown.snapshot and not shown.companions and pane.view in (None, shown.view):
            bare = shown._replace(candidates=(), snapshot=None)
            self._known.appendleft((key, found.index(shown.snapshot), bare))
        return shown


def _of_pass(found: Sequence[Snapshot], snapshot: Snapshot) -> Snapshot | None:
    index = snapshot.info.pass_index
    return next((each for each in found if each.info.pass_index == index), None)


def _can_be_arranged(snapshot: Snapshot, plan: Plan, pane: Pane) -> bool:
    return snapshot.is_whole or (plan.needs_only_the_sample and snapshot.holds_exactly(pane.sample))


def _is_image(snapshot: Snapshot) -> bool:
    shape = snapshot.info.shape
    names = guess_by_shape(shape, batched=True)
    return len(shape) == 4 and shape[names.index("channel")] <= 4 and min(shape[2:]) > 1
