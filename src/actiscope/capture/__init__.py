"""Hooks, the time budget, and reading tensors without disturbing them."""
