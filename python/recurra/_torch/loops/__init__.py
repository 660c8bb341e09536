"""Loops in a capture: `recurra.nn.scan`, and Python's own `for` over a size that may change."""
