"""A run in another process: finding it, the protocol, and a Source of what it tells."""
