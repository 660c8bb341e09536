"""Graphcore's LSTM, as ONNX's."""

from __future__ import annotations

import numpy as np

from popart._expansions.table import expands
from popart._tensors import DataType
from popart._writer import Writer

# Where ONNX's gates (i, o, f, c) are among PopART's (f, i, c, o).
_ONNX_GATES = [1, 3, 0, 2]


@expands("LSTM")
def _lstm(w: Writer) -> None:
    x, weights, biases, state, lengths = w.inputs(2, 5)
    x_shape, shape = w.info(x).shape(), w.info(weights).shape()
    if len(x_shape) != 3 or len(shape) != 3 or shape[:2] != [4, x_shape[2] + shape[2]]:
        raise w.fail(
            f"the input has shape {x_shape} and the weights {shape}. Give [steps, batch, inputs] "
            "and [4, inputs + hidden, hidden]."
        )
    features, hidden = x_shape[2], shape[2]
    for name, due in ((biases, [4, hidden]), (state, [2, x_shape[1], hidden])):
        if name and w.info(name).shape() != due:
            raise w.fail(f"{name!r} has shape {w.info(name).shape()}. Give {due}.")

    gates = w.constant(_ONNX_GATES, DataType.INT64)

    def matrix(start: int, end: int) -> str:
        rows = w.op("Gather", w.cut(weights, 1, start, end), gates)
        return w.reshape(w.op("Transpose", rows, perm=[0, 2, 1]), [1, 4 * hidden, end - start])

    if biases:
        zeros = w.constant(np.zeros((4, hidden)), w.info(biases).dataType())
        halves = w.op("Concat", w.op("Gather", biases, gates), zeros, axis=0)
        biases = w.reshape(halves, [1, 8 * hidden])
    if lengths:
        lengths = w.cast(lengths, DataType.INT32)
    states = [w.cut(state, 0, 0, 1), w.cut(state, 0, 1, 2)] if state else []
    matrices = matrix(0, features), matrix(features, features + hidden)
    y, last_h, last_c = w.multiple(
        "LSTM", [x, *matrices, biases, lengths, *states], 3, hidden_size=hidden
    )
    # The first name is PopART's, and the second that of Recurra's first release.
    is_whole = w.take("output_full_sequence", w.take("outputFullSequence", 1))
    output, axis = (y, 1) if is_whole else (last_h, 0)
    w.finish(w.op("Squeeze", output, axes=[axis]), w.op("Squeeze", last_c, axes=[0]))
