"""Checkpoints, read without running anything in them, and explained."""
