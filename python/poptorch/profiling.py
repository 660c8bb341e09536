"""Marks for Graphcore's profiler, which have no effect."""

from poptorch._placement import Channel

__all__ = ["Channel"]
