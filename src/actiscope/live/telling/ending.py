"""How a script has ended."""

import contextlib
import sys
import textwrap
import threading

from actiscope.capture.job import job_size, own_rank


def fatal_error() -> BaseException | None:
    """The exception that Python is exiting for. At a prompt, none is fatal."""
    if threading.main_thread().is_alive() or hasattr(sys, "ps1"):
        return None
    return getattr(sys, "last_value", None)


def ending() -> str:
    """Why the scope is closing, for the viewer."""
    is_rank = job_size() > 1 or own_rank() > 0
    who = f"Rank {own_rank()}" if is_rank else "The script"
    if threading.main_thread().is_alive():
        return f"{who} has closed its scope."
    if (error := fatal_error()) is None:
        return f"{who} has ended."
    words = [type(error).__name__]
    with contextlib.suppress(Exception):  # its __str__ may fail
        words.append(textwrap.shorten(str(error).partition("\n")[0], 200))
    others = " If another rank failed first, the cause is in that one's log." if is_rank else ""
    return f"{who} has ended with {': '.join(filter(None, words)).rstrip('.')}.{others}"
