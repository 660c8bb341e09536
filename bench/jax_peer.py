"""JAX as a peer: a compiled function of weights and inputs, and PyTorch's stacks as such."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
import torch
from jax import numpy as jnp
from numpy.typing import NDArray


@contextlib.contextmanager
def on_cores(count: int) -> Iterator[None]:
    """JAX has no setting for its threads: it starts one for each core that it may use."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(allowed)[-count:])
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)


class JaxModel:
    def __init__(self, forward: Callable[[Any, Any], Any], weights: Any, xs: Any) -> None:
        self._forward = jax.jit(forward)
        self._weights, self._xs = jax.device_put((weights, xs))

    def infer(self) -> list[NDArray[Any]]:
        return [np.asarray(self._forward(self._weights, self._xs))]

    def trainer(self, target: NDArray[np.float32], rate: float) -> Callable[[], float]:
        """Mean squared error and Adam, in one compiled call."""

        @functools.partial(jax.jit, donate_argnums=0)
        def update(held: Any, count: int, xs: Any, wanted: Any) -> Any:
            weights, means, squares = held
            loss, gradients = jax.value_and_grad(
                lambda weights: jnp.mean(jnp.square(self._forward(weights, xs) - wanted))
            )(weights)
            for name, gradient in gradients.items():
                means[name] += 0.1 * (gradient - means[name])
                squares[name] += 0.001 * (jnp.square(gradient) - squares[name])
                spread = jnp.sqrt(squares[name] / (1 - 0.999**count)) + 1e-8
                weights[name] -= rate * means[name] / (1 - 0.9**count) / spread
            return (weights, means, squares), loss

        fills = (jnp.copy, jnp.zeros_like, jnp.zeros_like)
        held = tuple(jax.tree.map(fill, self._weights) for fill in fills)
        count, wanted = 0, jax.device_put(target)

        def step() -> float:
            nonlocal held, count
            count += 1
            held, loss = jax.block_until_ready(update(held, count, self._xs, wanted))
            return float(loss)

        return step


def _step(kind: str, r: Any, bias: Any, state: list[Any], given: Any) -> tuple[list[Any], Any]:
    """`given` is the input's share of the gates."""
    recurrent = state[0] @ r + bias
    if kind == "LSTM":
        i, f, g, o = jnp.split(given + recurrent, 4, -1)
        c = jax.nn.sigmoid(f) * state[1] + jax.nn.sigmoid(i) * jnp.tanh(g)
        state = [jax.nn.sigmoid(o) * jnp.tanh(c), c]
    elif kind == "GRU":
        x, h = jnp.split(given, 3, -1), jnp.split(recurrent, 3, -1)
        fresh = jnp.tanh(x[2] + jax.nn.sigmoid(x[0] + h[0]) * h[2])
        state = [fresh + jax.nn.sigmoid(x[1] + h[1]) * (state[0] - fresh)]
    else:
        state = [jnp.tanh(given + recurrent)]
    return state, state[0]


def stack_in_jax(module: torch.nn.Module, arguments: Sequence[torch.Tensor]) -> JaxModel:
    """What `Stack.build` gives, at its fastest: the input's product is taken before the scan."""
    (layers,) = module.children()
    assert isinstance(layers, torch.nn.RNNBase)
    ways = ["", "_reverse"][: 1 + layers.bidirectional]

    def forward(weights: Any, inputs: Any) -> Any:
        x, *states = inputs
        for layer in range(layers.num_layers):
            ys = []
            for index, way in enumerate(ways):
                w, r, w_bias, r_bias = (
                    weights[f"{name}_l{layer}{way}"]
                    for name in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
                )
                step = functools.partial(_step, layers.mode, r, r_bias)
                first = [state[layer * len(ways) + index] for state in states]
                ys.append(jax.lax.scan(step, first, x @ w + w_bias, reverse=index == 1)[1])
            x = jnp.concatenate(ys, -1)
        return x

    weights = {name: w.detach().numpy().T.copy() for name, w in layers.named_parameters()}
    return JaxModel(forward, weights, [argument.numpy() for argument in arguments])
