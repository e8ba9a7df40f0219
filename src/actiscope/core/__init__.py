"""Records and pure functions that every other layer shares. NumPy only."""
