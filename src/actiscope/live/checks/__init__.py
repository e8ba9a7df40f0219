"""Judging a run's passes, and stopping it."""
