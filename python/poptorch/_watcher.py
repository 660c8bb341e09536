"""What PopTorch adds to a capture: it finds the loss, mixes precisions, and keeps shapes fixed."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from poptorch._errors import Error
from recurra._torch.functions import TO_PYTHON, Functions, active, unrecorded
from recurra._torch.graph import Value, needed
from recurra._torch.recorder import Recorder

_LOSSES = frozenset(
    ["cross_entropy", "binary_cross_entropy", "binary_cross_entropy_with_logits", "kl_div"]
)
# Their weights take the element type of their input.
_LAYERS = frozenset(
    {"bilinear", "bmm", "linear", "matmul", "mm", "gru", "lstm", "rnn_relu", "rnn_tanh"}
    | {f"conv{kind}{axes}d" for kind in ("", "_transpose") for axes in (1, 2, 3)}
)
_GROUP_NORM_ARGUMENTS = ("input", "num_groups", "weight", "bias", "eps", "cudnn_enabled")
_MIXED = {torch.float16, torch.float32}


class Watcher(Functions):
    """Python runs `forward` once, as in PopTorch, so what it draws at random is fixed."""

    allows_python_randomness = True

    def __init__(self, recorder: Recorder, strided_groups: bool) -> None:
        super().__init__(recorder)
        self._strided_groups = strided_groups
        self._losses: list[Tensor] = []
        self.checkpoints: list[Value] = []
        self.saw_gradient_hooks = False
        self._padded_lengths: dict[int, int] = {}
        """That of each PackedSequence, by the id of its batch sizes."""

    def call(self, name: str, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if name == "register_hook":
            self.saw_gradient_hooks = True
            return torch.utils.hooks.RemovableHandle(torch.nn.Module()._backward_hooks)
        if name in _LAYERS and args and isinstance(args[0], Tensor):
            args = [_like(args[0], argument) for argument in args]
        elif name == "batch_norm" and func is torch.batch_norm and args[0].dtype == torch.float16:
            wide = [_like(args[0].float(), argument) for argument in args]
            return super().call(name, func, wide, kwargs).half()
        elif func is torch.group_norm and self._strided_groups:
            given = dict(zip(_GROUP_NORM_ARGUMENTS, args, strict=False)) | kwargs
            groups = given["num_groups"]
            for key, axis in (("input", 1), ("weight", 0), ("bias", 0)):
                if given.get(key) is not None:
                    given[key] = _dealt(given[key], axis, groups)
            y = super().call(name, func, [], given)
            return _dealt(y, 1, y.shape[1] // groups)
        elif name == "_pad_packed_sequence" and isinstance(args[4], torch.SymInt):
            # A call's results have one shape, whatever its longest row.
            args = [*args[:4], self._padded_lengths.get(id(args[1]), args[4])]
        # A tensor that PyTorch takes for a plain number may be one, as long as it stays.
        graph = self.recorder.graph
        graph.guards_the_data = name not in TO_PYTHON | {"item", "tolist", "equal", "allclose"}
        try:
            result = super().call(name, func, args, kwargs)
        finally:
            graph.guards_the_data = False
        if name == "_pack_padded_sequence":
            self._padded_lengths[id(result[1])] = args[0].shape[int(args[2])]
        if (name in _LOSSES or name.endswith("_loss")) and self.recorder.depth == 1:
            self._losses.append(result)
        return result

    def mark_loss(self, loss: Tensor) -> None:
        """It takes the place of any that it equals."""
        with unrecorded():
            value = self.recorder.value
            self._losses = [*(old for old in self._losses if value(old) is not value(loss)), loss]

    def final_loss(self) -> Tensor:
        """The one loss that no other is computed from."""
        values = list(map(self.recorder.value, self._losses))
        nodes = needed(self.recorder.graph.nodes, values)
        inner = {value for node in nodes for value in node.reads()}
        finals = [
            loss for value, loss in zip(values, self._losses, strict=True) if value not in inner
        ]
        if not finals:
            raise Error(
                "Couldn't find a loss in graph. Compute one in forward, with a PyTorch loss or "
                "poptorch.identity_loss."
            )
        if len(finals) > 1:
            raise Error(
                "Multiple independent losses found in graph. Graph must have one final loss. "
                "Wrap final graph loss in poptorch.identity_loss."
            )
        return finals[0]


def _like(model: Tensor, argument: Any) -> Any:
    if isinstance(argument, list | tuple):
        return type(argument)([_like(model, item) for item in argument])
    is_mixed = isinstance(argument, Tensor) and {model.dtype, argument.dtype} == _MIXED
    return argument.to(model.dtype) if is_mixed else argument


def _dealt(x: Tensor, axis: int, piles: int) -> Tensor:
    """Reorders an axis so that entries which were `piles` apart are neighbours."""
    return torch.unflatten(x, axis, (-1, piles)).transpose(axis, axis + 1).flatten(axis, axis + 1)


def active_watcher() -> Watcher | None:
    """That of the `forward` which this thread is capturing for PopTorch."""
    functions = active.get()
    return functions if isinstance(functions, Watcher) else None
