"""Ops that make, cut and rearrange tensors, and convolutions."""

from __future__ import annotations

from popart._expansions.table import expands
from popart._tensors import DataType, data_type
from popart._writer import Writer

_END = 2**63 - 1


@expands("Reshape")
def _reshape(w: Writer) -> None:
    (x,) = w.inputs(1)
    w.finish(w.reshape(x, w.take("shape")))


@expands("Slice")
def _slice(w: Writer) -> None:
    starts = w.take("starts")
    axes = w.take("axes", list(range(len(starts))))
    w.finish(w.op("Slice", *w.inputs(1), starts=starts, ends=w.take("ends"), axes=axes))


def _stepped(w: Writer, axes: list[int], steps: list[int]) -> None:
    starts = [0 if step > 0 else -1 for step in steps]
    ends = [_END if step > 0 else -_END for step in steps]
    w.finish(w.op("Slice", *w.inputs(1), starts=starts, ends=ends, axes=axes, steps=steps))


@expands("Subsample")
def _subsample(w: Writer) -> None:
    strides = w.take("strides")
    _stepped(w, list(range(len(strides))), strides)


@expands("Reverse")
def _reverse(w: Writer) -> None:
    axes = w.take("dimensions")
    _stepped(w, axes, [-1] * len(axes))


@expands("DepthToSpace")
def _depth_to_space(w: Writer) -> None:
    settings = {"blocksize": w.take("blocksize"), "mode": w.take("mode", "DCR")}
    w.finish(w.op("DepthToSpace", *w.inputs(1), **settings))


@expands("Init")
def _init(w: Writer) -> None:
    """What PopART leaves unset is zero too."""
    for name in ("init_type", "tensor_type", "batch_axis"):
        w.take(name, 0)
    dtype = {int(dtype): dtype for dtype in DataType}.get(w.take("data_type"))
    w.finish(w.filled(0, data_type(dtype), w.take("shape")))


@expands("MultiConv")
def _multi_conv(w: Writer) -> None:
    count = w.take("numConvs")
    for name in ("planType", "perConvReservedTiles", "cycleBackOff"):
        w.take(name, 0)
    if any(w.take("outPads", [])) or set(w.take("inDilations", [])) - {1}:
        raise w.fail("outPads and inDilations are not supported. Use aiOnnx.convtranspose.")
    lists = {name: w.take(name) for name in ("strides", "dilations", "pads") if w.has(name)}
    given, results = w.inputs(2, 3 * count), []
    for first in range(0, 3 * count, 3):
        x, weights, bias = given[first : first + 3]
        _, channels, *space = w.info(x).shape()
        settings = {}
        for name, values in lists.items():
            size = len(space) * (2 if name == "pads" else 1)
            settings[name], lists[name] = values[:size], values[size:]
        groups = channels // w.info(weights).shape()[1]
        results.append(w.op("Conv", x, weights, bias, group=groups, **settings))
    w.finish(*results)
