"""Shared memory that carries values from the training process to the renderer."""
