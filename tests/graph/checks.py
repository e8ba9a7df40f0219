"""Oracles for a trace: autograd on a model that nothing traces."""

import numpy as np
import torch

import actiscope


def traced(*args, **kwargs):
    trace = actiscope.trace(*args, **kwargs)
    if trace.error is not None:
        raise trace.error
    return trace


def ops(trace, *kinds):
    return [n for n in trace.nodes if n.kind == "operation" and (not kinds or n.op in kinds)]


def node(trace, name):
    return next(each for each in trace.nodes if each.name == name)


def assert_edges_carry_the_derivative(trace, name, index, element, leaves):
    """A missing or a wrong edge would change the chain rule's result. `element` is untraced."""
    expected = torch.autograd.grad(element, list(leaves.values()), allow_unused=True)
    found, could = (trace.influence(name, index, by=by) for by in ("gradient", "structure"))
    assert not found.notes
    largest = max(float(each.abs().max()) for each in expected if each is not None)
    assert largest > 0
    for (leaf, tensor), truth in zip(leaves.items(), expected, strict=True):
        truth = np.zeros(tensor.shape) if truth is None else truth.numpy()
        np.testing.assert_allclose(
            found.get(leaf, 0 * truth), truth, atol=2e-3 * largest, err_msg=leaf
        )
        assert not ((abs(truth) > 1e-6 * largest) & ~could.get(leaf, np.False_)).any(), leaf
    return could


def saved_for_backward(loss, model):
    """By walking autograd's own graph."""
    weights = {
        each.untyped_storage().data_ptr() for each in (*model.parameters(), *model.buffers())
    }
    sizes, seen, waiting = {}, set(), [loss.grad_fn]
    while waiting:
        if (function := waiting.pop()) is None or function in seen:
            continue
        seen.add(function)
        waiting += [each for each, _ in function.next_functions]
        for name in dir(function):
            if name.startswith("_saved_") or name == "saved_tensors":
                found = getattr(function, name)
                for each in found if isinstance(found, tuple) else [found]:
                    if isinstance(each, torch.Tensor):
                        sizes[each.untyped_storage().data_ptr()] = each.untyped_storage().nbytes()
    return sum(size for address, size in sizes.items() if address not in weights)
