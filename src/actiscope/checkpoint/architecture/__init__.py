"""Names a model's family from the names and shapes of its weights."""

from actiscope.checkpoint.architecture.recognition import recognise
from actiscope.checkpoint.architecture.result import Architecture

__all__ = ["Architecture", "recognise"]
