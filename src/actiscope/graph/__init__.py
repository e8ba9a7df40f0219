"""One real pass as a graph of operations, and what can be worked out from it."""
