"""safetensors. The library checks the header, and the values are streamed from the file."""

import json

import safetensors

from actiscope.checkpoint.blocks import File
from actiscope.checkpoint.limits import MOST_JSON_BYTES, CheckpointError, check_count
from actiscope.checkpoint.stored import Dense
from actiscope.checkpoint.tree import Contents, StateDict

_DTYPES = {
    **{f"F{bits}": f"float{bits}" for bits in (4, 16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    "BF16": "bfloat16",
    "C64": "complex64",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E8M0": "float8_e8m0fnu",
}


def read_safetensors(file: File) -> Contents:
    with file.open() as stream:
        length = int.from_bytes(stream.read(8), "little")
        if length > MOST_JSON_BYTES:
            raise CheckpointError(
                f"its header claims {length:,} bytes, past the limit of {MOST_JSON_BYTES:,}"
            )
        file.block(8, length)
        text = stream.read(length)
    check_count(text.count(b'"data_offsets"'))
    try:
        with safetensors.safe_open(file.path, "numpy"):
            pass
    except safetensors.SafetensorError as error:
        is_short = "incomplete" in str(error).lower()
        raise CheckpointError(
            "it is truncated, or has bytes added: its size is not what its header says"
            if is_short
            else f"it is damaged: {error}"
        ) from None
    header = json.loads(text)
    metadata = header.pop("__metadata__", None)
    tensors = StateDict()
    tensors.is_in_order = False
    for name, entry in header.items():
        start, stop = entry["data_offsets"]
        dtype = _DTYPES.get(entry["dtype"], entry["dtype"].lower().replace("f8_", "float8_"))
        tensors[name] = Dense(
            tuple(entry["shape"]), dtype, file.block(8 + length + start, stop - start)
        )
    return Contents("safetensors", tensors, metadata={"safetensors": metadata} if metadata else {})
