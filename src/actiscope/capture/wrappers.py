"""Looking through DDP, FSDP, checkpoint and compile wrappers, to the names that the user gave."""

from collections.abc import Iterator

from torch import nn

from actiscope.capture.torch_internals import children_of, wrapped_in


def unwrapped(module: nn.Module, *, wholly: bool = False) -> nn.Module:
    """Unless `wholly`, one that hides its child's calls stays, as its own can be seen."""
    while (wrapped := wrapped_in(module)) is not None and (wholly or wrapped[1]):
        module = children_of(module)[wrapped[0]]
    return module


def plainly_named(root: nn.Module, prefix: str) -> Iterator[tuple[str, str, nn.Module]]:
    """Each module that `unwrapped` leaves, by its plain name and by its path from the root.

    A wrapper that stays has the same plain name as its child, and comes first.
    """
    known: dict[str, tuple[str, str | None]] = {}  # with the name of the child that it wraps
    for full, module in root.named_modules():
        above, _, own = full.rpartition(".")
        name, inner = known.get(above, (above, None)) if full else (prefix, "")
        name = name if own == inner else f"{name}.{own}" if name else own
        wrapped = wrapped_in(module)
        known[full] = name, wrapped and wrapped[0]
        if not (wrapped and wrapped[1]):
            yield name, full, module
