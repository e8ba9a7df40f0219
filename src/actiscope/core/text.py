"""Text and numbers for people to read."""

import math


def printable(text: str) -> str:
    """With control characters, and others that could rearrange a terminal, spelt out."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def size_text(nbytes: int) -> str:
    power = min(int(math.log10(max(nbytes, 1) * 1.0005)) // 3, 4)
    return f"{nbytes / 1000**power:.3g} {('B', 'kB', 'MB', 'GB', 'TB')[power]}"


def shape_text(shape: tuple[int | str, ...]) -> str:
    return " × ".join(map(str, shape)) or "scalar"
