"""A cell's step in JAX and in PyTorch: each ONNX node becomes the call that a user would write."""

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
import torch
from jax import numpy as jnp
from numpy.typing import NDArray
from onnx import helper

from bench.jax_peer import JaxModel
from bench.steps import Cell

Calls = Mapping[str, Callable[..., Any]]
_EPSILON = 1e-5

_EITHER: Calls = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": operator.truediv,
    "Neg": operator.neg,
    "Less": operator.lt,
    "MatMul": operator.matmul,
    "Identity": lambda x: x,
    "Cast": lambda x, to: x * 1.0,
    "Constant": lambda value_ints=None, value_float=None: value_ints or value_float,
    "Reshape": lambda x, shape: x.reshape(shape),
    "ReduceSum": lambda x, axes, keepdims=1: x.sum(axes[0], keepdims=bool(keepdims)),
}
_JAX: Calls = {
    **_EITHER,
    **{op: getattr(jnp, op.lower()) for op in ("Exp", "Sqrt", "Tanh")},
    **{op: getattr(jax.nn, op.lower()) for op in ("Sigmoid", "Softplus", "Softmax")},
    "Max": jnp.maximum,
    "Concat": lambda *parts, axis: jnp.concatenate(parts, axis),
    "Slice": lambda x, starts, ends, axes: jax.lax.slice_in_dim(x, *starts, *ends, axis=axes[0]),
    "Split": lambda x, axis, num_outputs: jnp.split(x, num_outputs, axis),
    "Transpose": lambda x, perm: x.transpose(perm),
    "Unsqueeze": jnp.expand_dims,
    "LayerNormalization": lambda x, gain, bias=0: (
        jax.nn.standardize(x, epsilon=_EPSILON) * gain + bias
    ),
}
_TORCH: Calls = {
    **_EITHER,
    **{op: getattr(torch, op.lower()) for op in ("Exp", "Sqrt", "Tanh", "Sigmoid")},
    "Softplus": torch.nn.functional.softplus,
    "Softmax": lambda x: x.softmax(-1),
    "Max": torch.maximum,
    "Concat": lambda *parts, axis: torch.cat(parts, axis),
    "Slice": lambda x, starts, ends, axes: x.narrow(axes[0], starts[0], ends[0] - starts[0]),
    "Split": lambda x, axis, num_outputs: x.chunk(num_outputs, axis),
    "Transpose": lambda x, perm: x.permute(perm),
    "Unsqueeze": lambda x, axes: x.unsqueeze(axes[0]),
    "LayerNormalization": lambda x, gain, bias=None: torch.nn.functional.layer_norm(
        x, gain.shape, gain, bias, _EPSILON
    ),
}


def _step_function(cell: Cell, calls: Calls) -> Callable[..., tuple[list[Any], Any]]:
    """Gives step(weights, states, x) -> (states, y)."""
    program = []
    for node in cell.step().node:
        options = {each.name: helper.get_attribute_value(each) for each in node.attribute}
        call = functools.partial(calls[node.op_type], **options)
        program.append((call, list(node.input), list(node.output)))

    def step(weights: Mapping[str, Any], states: Sequence[Any], x: Any) -> tuple[list[Any], Any]:
        values = {**weights, **dict(zip(cell.states, states, strict=True)), "x": x}
        for call, inputs, outputs in program:
            result = call(*[values[name] for name in inputs])
            values.update(zip(outputs, result if len(outputs) > 1 else [result], strict=True))
        return [values[f"new_{name}"] for name in cell.states], values["y"]

    return step


class JaxCell(JaxModel):
    """The step under jax.lax.scan."""

    def __init__(self, cell: Cell) -> None:
        step = _step_function(cell, _JAX)

        def forward(weights: Any, xs: Any) -> Any:
            first = [jnp.zeros_like(state) for state in cell.first_states()]
            return jax.lax.scan(functools.partial(step, weights), first, xs)[1]

        super().__init__(forward, *cell.draw())


class TorchCell:
    """The step in a Python loop."""

    def __init__(self, cell: Cell) -> None:
        weights, xs = cell.draw()
        self._weights = {name: torch.tensor(w, requires_grad=True) for name, w in weights.items()}
        self._xs = torch.from_numpy(xs)
        self._first = [torch.from_numpy(state) for state in cell.first_states()]
        self._step = _step_function(cell, _TORCH)

    def _forward(self) -> torch.Tensor:
        states, ys = self._first, []
        for x in self._xs:
            states, y = self._step(self._weights, states, x)
            ys.append(y)
        return torch.stack(ys)

    def infer(self) -> list[NDArray[Any]]:
        with torch.inference_mode():
            return [self._forward().numpy()]

    def trainer(self, target: NDArray[np.float32], rate: float) -> Callable[[], float]:
        adam = torch.optim.Adam(self._weights.values(), rate, fused=True)

        def step() -> float:
            adam.zero_grad()
            loss = torch.nn.functional.mse_loss(self._forward(), torch.from_numpy(target))
            loss.backward()
            adam.step()
            return loss.item()

        return step
