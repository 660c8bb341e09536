"""Recurrent nodes with random weights, and their answers from PyTorch in float64."""

import dataclasses

import numpy as np
import torch
from onnx import helper

from support.models import make_model

GATES = {"LSTM": 4, "GRU": 3, "RNN": 1}
INPUTS = ("X", "W", "R", "B", "sequence_lens", "initial_h", "initial_c", "P")
WEIGHTS = ("W", "R", "B", "P")


@dataclasses.dataclass(frozen=True)
class CellCase:
    kind: str
    steps: int = 5
    batch: int = 3
    inputs: int = 6
    hidden: int = 7
    direction: str = "forward"
    layout: int = 0
    lengths: tuple | None = None
    bias: bool = True
    state: bool = True
    peepholes: bool = False
    attributes: dict = dataclasses.field(default_factory=dict)

    @property
    def directions(self):
        return 2 if self.direction == "bidirectional" else 1

    @property
    def outputs(self):
        return ["Y", "Y_h", "Y_c"] if self.kind == "LSTM" else ["Y", "Y_h"]

    def arrays(self, dtype=np.float32, seed=0):
        """The node's inputs by name."""
        rng = np.random.default_rng(seed)
        rows, both = GATES[self.kind] * self.hidden, self.directions
        order = slice(None, None, -1 if self.layout else 1)
        state = (*(both, self.batch)[order], self.hidden)
        shapes = {
            "X": ((*(self.steps, self.batch)[order], self.inputs), 1),
            "W": ((both, rows, self.inputs), max(self.inputs, 1) ** -0.5),
            "R": ((both, rows, self.hidden), 0.7 * self.hidden**-0.5),
            "B": ((both, 2 * rows), 0.3) if self.bias else None,
            "initial_h": (state, 0.5) if self.state else None,
            "initial_c": (state, 0.5) if self.state and self.kind == "LSTM" else None,
            "P": ((both, 3 * self.hidden), 0.5) if self.peepholes else None,
        }
        arrays = {
            name: (spec[1] * rng.standard_normal(spec[0])).astype(dtype)
            for name, spec in shapes.items()
            if spec
        }
        if self.lengths is not None:
            arrays["sequence_lens"] = np.array(self.lengths, np.int32)
        return arrays

    def model(self, arrays, *, constant=WEIGHTS, outputs=None):
        """The model, with the arrays in `constant` as initializers, and its feeds."""
        outputs = outputs or self.outputs
        node = helper.make_node(
            self.kind,
            [name if name in arrays else "" for name in INPUTS[: 8 if self.kind == "LSTM" else 6]],
            [name if name in outputs else "" for name in self.outputs],
            name="cell",
            hidden_size=self.hidden,
            direction=self.direction,
            layout=self.layout,
            **self.attributes,
        )
        feeds = {name: x for name, x in arrays.items() if name not in constant}
        weights = {name: x for name, x in arrays.items() if name in constant}
        return make_model([node], feeds, outputs, weights), feeds


def _torch_order(kind, x):
    gates = x.chunk(GATES[kind])
    return torch.cat(
        [gates[i] for i in {"LSTM": (0, 2, 3, 1), "GRU": (1, 0, 2), "RNN": (0,)}[kind]]
    )


def torch_outputs(case, tensors):
    """The outputs from PyTorch's own layer, one row and direction at a time, in float64."""
    relu = case.attributes.get("activations", [""])[0] == "Relu"
    extra = {"nonlinearity": "relu"} if relu else {}
    layer = getattr(torch.nn, case.kind)(case.inputs, case.hidden, dtype=torch.float64, **extra)
    swap = (lambda x: x.transpose(0, 1)) if case.layout else (lambda x: x)
    zeros = torch.zeros(case.directions, case.batch, case.hidden, dtype=torch.float64)
    states = [
        swap(tensors[name]) if name in tensors else zeros
        for name in INPUTS[5 : 4 + len(case.outputs)]
    ]
    y = zeros.expand(case.steps, -1, -1, -1).clone()
    finals = [state.clone() for state in states]
    for d in range(case.directions):
        bias = (
            tensors["B"][d]
            if case.bias
            else torch.zeros(2 * GATES[case.kind] * case.hidden).double()
        )
        weights = (tensors["W"][d], tensors["R"][d], *bias.chunk(2))
        names = ("weight_ih_l0", "weight_hh_l0", "bias_ih_l0", "bias_hh_l0")
        parameters = {n: _torch_order(case.kind, w) for n, w in zip(names, weights, strict=True)}
        flip = (lambda x: x.flip(0)) if d == 1 or case.direction == "reverse" else (lambda x: x)
        lengths = np.array(case.lengths or [case.steps] * case.batch)
        for length in set(lengths.tolist()) - {0}:
            rows = torch.from_numpy(np.flatnonzero(lengths == length))
            start = tuple(state[d, rows][None] for state in states)
            x = flip(swap(tensors["X"])[:length, rows])
            out, last = torch.func.functional_call(
                layer, parameters, (x, start if len(start) == 2 else start[0])
            )
            y[:length, d, rows] = flip(out)
            for final, value in zip(finals, last if len(start) == 2 else (last,), strict=True):
                final[d, rows] = value[0]
    results = [y.permute(2, 0, 1, 3) if case.layout else y, *map(swap, finals)]
    return dict(zip(case.outputs, results, strict=True))


def torch_reference(case, arrays, output_gradients):
    """PyTorch's outputs and, for the given outputs' gradients, its inputs' gradients."""
    tensors = {
        n: torch.tensor(x, dtype=torch.float64, requires_grad=True)
        for n, x in arrays.items()
        if x.dtype.kind == "f"
    }
    outputs = torch_outputs(case, tensors)
    total = sum(
        (outputs[n] * torch.tensor(g, dtype=torch.float64)).sum()
        for n, g in output_gradients.items()
    )
    gradients = torch.autograd.grad(
        total + sum(0 * x.nan_to_num().sum() for x in tensors.values()), list(tensors.values())
    )
    return (
        {n: y.detach().numpy() for n, y in outputs.items()},
        {n: g.numpy() for n, g in zip(tensors, gradients, strict=True)},
    )
