"""PopTorch's loop and branch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from poptorch._errors import Error
from poptorch._watcher import active_watcher
from recurra.nn import scan


def _listed(results: Tensor | Sequence[Tensor]) -> list[Tensor]:
    return [results] if isinstance(results, Tensor) else list(results)


def for_loop(count: int, body: Callable[..., Any], inputs: list[Tensor]) -> list[Tensor]:
    """Runs `inputs = body(*inputs)` so many times, as one loop of the graph."""
    if not isinstance(inputs, list):
        raise ValueError(
            "poptorch.for_loop expects input tensors (inputs) to be a list of tensors. (Object is "
            "not list)"
        )
    for index, given in enumerate(inputs):
        if not isinstance(given, Tensor):
            raise ValueError(
                "poptorch.for_loop expects input tensors (inputs) to be a list of tensors. (Object "
                f"contained in list at index {index} is not torch.tensor)"
            )
    if active_watcher() is None or count < 1:
        for _ in range(count):
            inputs = _listed(body(*inputs))
        return inputs
    final, _ = scan(lambda state, _: (_listed(body(*state)), None), inputs, torch.zeros(count))
    return _listed(final)


def cond(
    condition: Tensor,
    then_body: Callable[..., Any],
    then_inps: list[Tensor],
    else_body: Callable[..., Any],
    else_inps: list[Tensor],
) -> list[Tensor]:
    """The results of one of two bodies. The graph computes both, so neither may have effects."""
    if not (isinstance(then_inps, list) and isinstance(else_inps, list)):
        raise ValueError("poptorch.cond expects then_inps and else_inps to be lists of tensors.")
    if (watcher := active_watcher()) is None:
        return _listed(then_body(*then_inps) if condition else else_body(*else_inps))
    before = watcher.recorder.aliases.versions(), watcher.recorder.aliases.known()
    results = [
        _listed(body(*(x.clone() for x in inputs)))
        for body, inputs in ((then_body, then_inps), (else_body, else_inps))
    ]
    if watcher.recorder.aliases.written_since(*before):
        raise Error("A body of poptorch.cond changes a tensor from outside. Return the new value.")
    kinds = [[(x.dtype, list(x.shape)) for x in own] for own in results]
    if kinds[0] != kinds[1]:
        raise Error(f"The bodies of poptorch.cond give {kinds[0]} and {kinds[1]}. Make them agree.")
    chosen = condition.reshape(()).bool()
    return [torch.where(chosen, a, b) for a, b in zip(*results, strict=True)]
