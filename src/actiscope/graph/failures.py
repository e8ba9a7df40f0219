"""This module finds the call that ended a pass with an exception, and explains its shapes.

torch's modules and einops check their arguments in Python, before any torch function runs. The
call that failed is then found in the traceback, and added to the pass as its last operation.
"""

import inspect
import itertools
import traceback
from types import FrameType
from typing import Any

from torch import nn

from actiscope.capture.torch_internals import MODULE_CALL, module_of
from actiscope.graph import shape_errors
from actiscope.graph.naming import einops_pattern, package_of
from actiscope.graph.recorder import OpRecorder, call_traced


def note_failure(recorder: OpRecorder, error: Exception) -> None:
    """Makes the call that raised `error` the last operation, if it was in the forward pass."""
    frames, ops = _traced_frames(error), recorder.flow.ops
    call = next((each for each in reversed(frames) if each.f_code is MODULE_CALL), None)
    einops = next((each for each in frames if package_of(each) == "einops"), None)
    # The module's own rule applies only if no subclass could have changed the arguments.
    is_unchanged = call is not None and not any(map(_is_user_code, frames[frames.index(call) :]))
    module = module_of(call) if call and is_unchanged else None
    # Attention's functions get tensors that it has reshaped, which its user would not recognise.
    if ops and ops[-1].error is error and not isinstance(module, nn.MultiheadAttention):
        ops[-1].shape_error = shape_errors.explain(ops[-1])
    elif einops is not None and (pattern := einops_pattern(einops)):
        _add_einops_call(recorder, einops, pattern, error)
    elif call is not None:
        title, given = type(module_of(call)).__name__, call.f_locals
        op = recorder.add_failure(title, given["args"], given["kwargs"], frames[-1], error)
        if module is not None:
            op.shape_error = shape_errors.explain(op, module)
    elif own := next(filter(_is_user_code, reversed(frames)), None):
        recorder.add_failure(own.f_code.co_name.strip("<>"), _arguments_in(own), {}, own, error)


def _traced_frames(error: Exception) -> list[FrameType]:
    """Returns the traceback's frames inside the traced call, outermost first."""
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    return list(itertools.dropwhile(lambda e: e.f_code is not call_traced.__code__, frames))[1:]


def _add_einops_call(
    recorder: OpRecorder, frame: FrameType, pattern: str, error: Exception
) -> None:
    given, layer = frame.f_locals, frame.f_locals.get("self")
    sizes = given.get("axes_lengths") or getattr(layer, "axes_lengths", {})
    title = (type(layer).__name__ if layer else frame.f_code.co_name).lower()
    tensor = given.get("tensor", given.get("input"))
    op = recorder.add_failure(title, (tensor,), dict(sizes), frame, error)
    op.detail = pattern
    op.shape_error = shape_errors.explain(op)


def _is_user_code(frame: FrameType) -> bool:
    return package_of(frame) not in ("torch", "actiscope")


def _arguments_in(frame: FrameType) -> list[Any]:
    """Returns the present values of a function's parameters."""
    given = inspect.getargvalues(frame)
    return [given.locals.get(name) for name in (*given.args, given.varargs or "")]
