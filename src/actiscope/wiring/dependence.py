"""This module tests what a model's outputs depend on, by changing a part of its batch.

Each test changes something that some outputs must not depend on, and compares those outputs.
"""

import re
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn

from actiscope.capture.modules import ModuleFamily
from actiscope.core import findings as kinds
from actiscope.core.findings import NOTE, tap_text
from actiscope.wiring.answers import ALL_NAN, Answer, fault
from actiscope.wiring.inputs import find_padding, is_target
from actiscope.wiring.runner import Pair, Parts, Runner

_NOT_TOKENS = re.compile("position|type|segment")
_NO_RESPONSE = "the output does not change when the input does"


def repeatability(runner: Runner) -> Answer:
    """Ask whether two passes agree. If they do only from one random state, set `is_random`."""
    tensors = runner.inputs.tensors

    def difference(outputs: Sequence[Tensor]) -> float:
        pairs = zip(runner.outputs, outputs, strict=False)
        return max((runner.difference([each]) for each in pairs), default=0)

    if not runner.outputs:
        return Answer(why_not="the model returns no tensor")
    if runner.is_all_nan:
        return Answer(why_not=ALL_NAN)
    if not (size := difference(runner.run(tensors, is_seeded=False))):
        return Answer()
    runner.is_random = not difference(runner.run(tensors))
    origin = runner.locate(tensors, tensors, lambda a, b: [(a, b)], is_seeded=False)
    message = f"Two passes in eval mode differ by {_share(size)} of the output's size, beginning"
    message += f" {origin.where}."
    if runner.is_random:
        message += " That code draws random numbers."
        advice = "Pass training=self.training to F.dropout, and dropout_p=0 to attention in eval"
        advice += " mode. If the model samples on purpose, you can ignore this."
    else:
        message += " The random state was the same, so the model keeps some state from one pass to"
        message += " the next."
        advice = "Reset that state in each pass, or update it only in train mode."
    found = fault(kinds.NOT_REPEATABLE, origin.tap, message, advice, difference=size)
    return Answer([found])


def independence(runner: Runner, batch_dim: int | None) -> tuple[Answer, int]:
    """Ask whether one sample's output depends on another. Also return the axis of the samples."""
    batch = runner.inputs.tensors[runner.inputs.data[0]]
    answer = _mixing(runner, batch_dim or 0)
    families = {each.family for each in runner.index}
    may_be_second = batch.dim() > 1 and ModuleFamily.TOKENS_FIRST in families
    if batch_dim is not None or not may_be_second or answer == Answer():
        return answer, batch_dim or 0
    if _mixing(runner, 1) != Answer():
        return answer, 0
    masks = [find_padding(runner.model, runner.inputs, axis) for axis in (0, 1)]
    has_mask = [each is not None and each.position is not None for each in masks]
    if not answer.findings or has_mask == [False, True]:
        return Answer(remark="The samples were taken to be along axis 1."), 1
    if has_mask == [True, False]:
        return answer, 0
    # The same model is right for [time, batch] and wrong for [batch, time].
    found = answer.findings[0]
    first = tap_text(found.tap)
    message = f"Outputs depend on other positions along axis 0, beginning in {first}. The model"
    message += " has batch_first=False, so that is right only if the input is [time, batch]."
    advice = "If the input is [batch, time], pass batch_first=True to that layer. If it is"
    advice += " [time, batch], say so with check(…, batch_dim=1)."
    return Answer([fault(kinds.MIXES_BATCH, found.tap, message, advice, level=NOTE)]), 1


def _mixing(runner: Runner, axis: int) -> Answer:
    inputs = runner.inputs
    size, axes = inputs.tensors[inputs.data[0]].shape[axis], inputs.batch_axes(axis)
    if size < 2:
        return Answer(why_not="the batch has only one sample")
    has_responded = False
    # Many samples are kept at first, since the output of any one may happen not to respond.
    for kept, source in ((slice(0, None, 2), 0), (slice(size - 1, None), size - 1)):
        # With two inputs, as in CLIP, an output may rightly compare each sample with every other.
        parts = _sample_parts(size, kept, has_pairs=len(inputs.data) > 1)
        if not (judged := _by_sample(runner.outputs, parts, size)):
            return Answer(why_not="no output has an axis of samples")
        altered = copies_of_sample(inputs.tensors, axes, source)
        for position, own in axes.items():
            _along(altered[position], own, kept).copy_(_along(inputs.tensors[position], own, kept))
        pairs = list(zip(runner.outputs, runner.run(altered), strict=False))
        has_responded = has_responded or any(runner.difference([pairs[n]]) for n in judged)
        if change := max(runner.difference(parts(*pairs[n])) for n in judged):
            origin = runner.locate(inputs.tensors, altered, parts)
            message = "When only other samples change, a sample's output changes by up to"
            message += f" {_share(change)} of its size. That begins {origin.where}."
            advice = "Look there for a view or reshape in place of a transpose, a reduction or"
            advice += " softmax along the batch axis, or a missing batch_first=True."
            return Answer([fault(kinds.MIXES_BATCH, origin.tap, message, advice, change=change)])
    if all(torch.equal(altered[n], inputs.tensors[n]) for n in axes):
        return Answer(why_not="all the samples in the batch are the same")
    if not has_responded:
        return Answer(why_not=_NO_RESPONSE)
    is_whole = all(n in axes or inputs.is_mask(n) for n, e in enumerate(inputs.tensors) if e.dim())
    if is_whole and not runner.is_random:
        return _place_in_batch(runner, altered, pairs[judged[0]][1], size)
    return Answer()


def _place_in_batch(runner: Runner, copies: Sequence[Tensor], output: Tensor, size: int) -> Answer:
    """Ask whether copies of one sample get the same output, wherever they are in the batch."""
    neighbours = slice(-1), slice(1, None)

    def parts(_first: Tensor, second: Tensor) -> list[Pair]:
        return list(zip(*(parts_along(second, size, each) for each in neighbours), strict=True))

    if not (change := runner.difference(parts(output, output), is_reshaped=True)):
        return Answer()
    origin = runner.locate(copies, copies, parts)
    message = f"Two copies of one sample get outputs that differ by {_share(change)} of their size."
    message += f" That begins {origin.where}."
    advice = "Look there for code that treats the batch axis as the token axis, as in"
    advice += " pe[:x.size(0)]."
    return Answer([fault(kinds.MIXES_BATCH, origin.tap, message, advice, change=change)])


def copies_of_sample(tensors: Sequence[Tensor], axes: dict[int, int], sample: int) -> list[Tensor]:
    """Return the batch with every sample replaced by one of them, which is always valid input."""
    return [
        each.narrow(axes[n], sample, 1).expand_as(each).clone(memory_format=torch.contiguous_format)
        if n in axes
        else each
        for n, each in enumerate(tensors)
    ]


def _by_sample(outputs: Sequence[Tensor], parts: Parts, size: int) -> list[int]:
    """Return the outputs to judge. After the first, a matching length may be a coincidence."""
    found = [n for n, each in enumerate(outputs) if parts(each, each)]
    return found[:1] + [n for n in found[1:] if outputs[n].dim() > 1 and len(outputs[n]) == size]


def _sample_parts(size: int, kept: slice, *, has_pairs: bool) -> Parts:
    def parts(a: Tensor, b: Tensor) -> list[Pair]:
        own = (
            parts_along(each, size, kept, has_pairs=has_pairs or each.dim() > 2) for each in (a, b)
        )
        return list(zip(*own, strict=False))

    return parts


def parts_along(
    tensor: Tensor, length: int, kept: slice, *, has_pairs: bool = True
) -> Iterator[Tensor]:
    """Yield the same positions of each axis that has this length, or may have it folded in."""
    axes = [axis for axis, own in enumerate(tensor.shape) if own == length]
    yield from (_along(tensor, axis, kept) for axis in axes)
    if has_pairs and len(axes) > 1:  # as in a table of all pairs
        yield _along(_along(tensor, axes[-2], kept), axes[-1], kept)
    if tensor.dim() and len(tensor) > length and len(tensor) % length == 0:
        yield tensor.reshape(length, -1)[kept]
        yield tensor.reshape(len(tensor) // length, length, -1)[:, kept]


def _along(tensor: Tensor, axis: int, kept: slice) -> Tensor:
    return tensor[(*[slice(None)] * axis, kept)]


def declares_causality(model: nn.Module) -> bool:
    """Whether a model says that it is causal, by a flag or by the name of a class in it."""
    return any(
        "Causal" in type(each).__name__.replace("NonCausal", "")
        or any(vars(each).get(flag) is True for flag in ("is_causal", "causal", "is_decoder"))
        for each in model.modules()
    )


def causality(runner: Runner, axis: int, *, is_asked: bool) -> Answer:
    """Ask whether a token's output depends on a later token."""
    inputs, tensors, outputs = runner.inputs, list(runner.inputs.tensors), runner.outputs
    # A padding token's own output may depend on anything, so there is to be none.
    padding = find_padding(runner.model, inputs, axis)
    if padding is not None and padding.position is not None and not padding.real.all():
        tensors = padding.applied(tensors, torch.ones_like(padding.real))
        outputs = runner.run(tensors)
    # In an encoder-decoder, only the target is causal. Elsewhere it changes only the loss.
    targets = [n for n in inputs.data if is_target(inputs, n)]
    others = [
        n for n in inputs.data if n not in targets and not _NOT_TOKENS.search(inputs.names[n])
    ]
    answer = Answer(why_not="no output has an axis that is as long as an input's tokens")
    for position in (*sorted(targets, key=lambda n: inputs.names[n] == "labels"), *others):
        tokens = tensors[position]
        length = tokens.shape[along := _token_axis(runner.model, tokens, axis)]
        judged = [n for n, each in enumerate(outputs) if _has_tokens(each, length, is_asked)]
        judged = judged[:1] + [n for n in judged[1:] if outputs[n].dim() > 2]
        # After a fault, only further token ids count. They may be the target, under another name.
        if length < 2 or not judged or (answer.findings and tokens.is_floating_point()):
            continue
        own = _leak(runner, tensors, position, along, {n: outputs[n] for n in judged})
        if own == Answer():
            remark = (
                f"That holds for {inputs.names[position]}; an earlier input was assumed to be the "
                "encoder's, which need not be causal."
            )
            return Answer(remark=remark if answer.findings else None)
        if not answer.findings:
            answer = own
        if own.findings and position in targets:
            break
    return answer


def _leak(
    runner: Runner, tensors: list[Tensor], position: int, along: int, outputs: dict[int, Tensor]
) -> Answer:
    length = tensors[position].shape[along]
    # One cut is odd and one even, in case tokens are pooled in pairs.
    for cut in sorted({length // 2, min(length // 2 + 1, length - 1)}):
        altered = list(tensors)
        altered[position] = with_other_values(tensors[position], along, cut, length - cut)
        changed, parts = runner.run(altered), _token_parts(length, cut)
        pairs = [(each, changed[n]) for n, each in outputs.items()]
        if change := max(runner.difference(parts(*each)) for each in pairs):
            origin = runner.locate(tensors, altered, parts)
            message = f"When {runner.inputs.names[position] or 'the input'} changes only from token"
            message += f" {cut} on, the outputs before that change by {_share(change)} of their"
            message += f" size. That begins {origin.where}."
            advice = "Pass is_causal=True or a causal mask to attention, pad a convolution on the"
            advice += " left only, and do not normalise or pool along the tokens."
            return Answer([fault(kinds.SEES_FUTURE, origin.tap, message, advice, change=change)])
        if cut == length // 2 and not any(runner.difference([each]) for each in pairs):
            return Answer(why_not=_NO_RESPONSE)
    return Answer()


def _token_parts(length: int, cut: int) -> Parts:
    def parts(a: Tensor, b: Tensor) -> list[Pair]:
        return list(zip(*(parts_along(each, length, slice(cut)) for each in (a, b)), strict=False))

    return parts


def _has_tokens(output: Tensor, length: int, is_asked: bool) -> bool:
    """Unless the user has asked, [batch, length] is taken to be scores for that many classes."""
    if output.dim() == 2 and len(output) % length == 0 and len(output) > length:
        return True
    return length in output.shape and (is_asked or output.dim() > 2)


def _token_axis(model: nn.Module, batch: Tensor, axis: int) -> int:
    first = next((each for each in model.modules() if list(each.parameters(recurse=False))), None)
    if isinstance(first, nn.Conv1d) and batch.dim() == 3 and batch.shape[1] == first.in_channels:
        return 2
    return min(1 - axis, batch.dim() - 1)


def with_other_values(tensor: Tensor, axis: int, start: int, count: int) -> Tensor:
    """Return a copy in which some positions differ. Integers become others that it already has."""
    altered = tensor.clone()
    part = altered.narrow(axis, start, count)
    if tensor.is_floating_point() or tensor.is_complex():
        noise = torch.randn(part.shape, generator=torch.Generator().manual_seed(0), device="cpu")
        part += noise.to(part) * (float(tensor.abs().float().nanmean()) or 1)
    elif len(values := tensor[tensor >= 0].long().unique()):
        following = torch.searchsorted(values, part.long().contiguous(), right=True)
        part.copy_(values[following % len(values)])
    return altered


def _share(value: float) -> str:
    return f"{value:.0%}" if value >= 0.01 else f"{value:.2%}"
