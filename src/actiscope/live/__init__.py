"""The source behind `watch`: joins capture, the kept values and the ring."""
