"""What is refused, and how. Each limit is several times what the largest published models need."""

MOST_TENSORS = 500_000
MOST_LEVELS = 100
MOST_AXES = 32
LONGEST_NAME = 2000
MOST_JSON_BYTES = 100 * 10**6  # safetensors' own limit for a header
MOST_WHOLE_ELEMENTS = 2 * 10**9  # of one tensor, where it must be in memory at once
# Broadcast views and compressed records stand for more than they take.
_FREE_CLAIM, _CLAIM_PER_BYTE = 1 << 28, 20

TOO_DEEP = f"it is nested deeper than the limit of {MOST_LEVELS} levels"


class CheckpointError(ValueError):
    """Its message is one line that names the cause."""


def check_count(tensors: int) -> None:
    if tensors > MOST_TENSORS:
        raise CheckpointError(f"it holds more than the limit of {MOST_TENSORS:,} tensors")


def check_levels(levels: int) -> None:
    if levels > MOST_LEVELS:
        raise CheckpointError(TOO_DEEP)


def check_claim(claimed: int, unit: str, file_bytes: int) -> None:
    if claimed > (limit := _FREE_CLAIM + _CLAIM_PER_BYTE * file_bytes):
        raise CheckpointError(
            f"it claims {claimed:,} {unit}, past the limit of {limit:,} for a file of its size"
        )
