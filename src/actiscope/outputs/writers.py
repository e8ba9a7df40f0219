"""What is asked of a TensorBoard writer. tensorboard itself is never imported."""

from typing import Any

Writer = Any


def checked_writer(writer: object, *methods: str) -> Writer:
    if not all(callable(getattr(writer, name, None)) for name in methods):
        raise TypeError(
            f"The writer must be a torch.utils.tensorboard.SummaryWriter, not a "
            f"{type(writer).__name__}. A Lightning logger has one as its .experiment."
        )
    return writer
