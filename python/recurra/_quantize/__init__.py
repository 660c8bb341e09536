"""Rewrites a float model as one with weights of 8 bits, for `recurra quantize`."""
