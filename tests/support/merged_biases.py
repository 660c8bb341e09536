"""A model whose exporter merged four zero biases: of the main graph, a Loop, a Scan and an If."""

from pathlib import Path

import numpy as np
from onnx import numpy_helper

from support.models import parse_model

# Its checkpoint after two steps, with the split biases listed past the inputs of those nodes.
STRAY_INPUTS = Path(__file__).parents[1] / "training" / "checkpoint_v1_stray_inputs.onnx"

# The Loop reads its bias two graphs deep, and already has the name that a split would take first.
_GRAPH = """
g (double[n,3] x) => (double[n,3] y) <int64 twice = {2}, bool yes = {1}> {
  p = MatMul(x, A)
  first = Add(p, b)
  second = Loop(twice, yes, first) <
    body = loop (int64 i, bool going, double[n,3] h) => (bool next, double[n,3] later) {
      next = Identity(going)
      later = If(yes) <
        then_branch = t () => (double[n,3] "b~2") { q = MatMul(h, B) "b~2" = Add(q, b) },
        else_branch = e () => (double[n,3] same) { same = Identity(h) }>
    }>
  third = Scan(second) <num_scan_inputs = 1,
    body = scan (double[3] row) => (double[3] r) { s = MatMul(row, C) r = Add(s, b) }>
  y = If(yes) <
    then_branch = u () => (double[n,3] v) { w = MatMul(third, D) v = Add(w, b) },
    else_branch = f () => (double[n,3] z) { z = Neg(third) }>
}"""
_RNG = np.random.default_rng(0)
X, TARGET = _RNG.standard_normal((2, 6, 3))
_MATRICES = dict(zip("ABCD", _RNG.uniform(-1, 1, (4, 3, 3)), strict=True))


def merged_model():
    model = parse_model(_GRAPH)
    constants = _MATRICES | {"b": np.zeros(3)}
    model.graph.initializer.extend(numpy_helper.from_array(x, n) for n, x in constants.items())
    return model


def output_after(steps):
    """PyTorch's output for X after steps of SGD(0.05, momentum=0.9), with the biases apart."""
    import torch

    matrices = [torch.tensor(matrix, requires_grad=True) for matrix in _MATRICES.values()]
    biases = [torch.zeros(3, dtype=torch.float64, requires_grad=True) for _ in matrices]

    def net():
        h = torch.tensor(X)
        for layer in (0, 1, 1, 2, 3):
            h = h @ matrices[layer] + biases[layer]
        return h

    optimizer = torch.optim.SGD(matrices + biases, 0.05, momentum=0.9)
    for _ in range(steps):
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(net(), torch.tensor(TARGET)).backward()
        optimizer.step()
    return net().detach().numpy()
