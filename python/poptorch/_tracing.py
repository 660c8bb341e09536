"""Turns one call of a module into an ONNX graph."""

from __future__ import annotations

import contextlib
import dataclasses
import io
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import onnx
import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from poptorch._errors import Error
from poptorch._nodes import marked
from poptorch._watcher import Watcher, active_watcher, tensors_in

_OPSET = 20


@dataclasses.dataclass
class Trace:
    """A graph whose inputs are the call's tensors and the module's, the latter by their names."""

    model: onnx.ModelProto = dataclasses.field(default_factory=onnx.ModelProto)
    inputs: list[str] = dataclasses.field(default_factory=list)
    outputs: list[str] = dataclasses.field(default_factory=list)
    leaves: list[Any] = dataclasses.field(default_factory=list)
    """Those of the result, with `Tensor` itself standing for each of `outputs` in turn."""
    structure: Any = None
    loss: str = ""
    carried: list[tuple[str, str]] = dataclasses.field(default_factory=list)
    """The buffers that `forward` changes, each with its new value."""
    fixed_changes: str = ""
    """Counts the values, such as `len(x[mask])`, that the trace fixed and a call changes."""


def module_tensors(module: nn.Module) -> dict[str, Tensor]:
    """Parameters and buffers; one that is shared appears once."""
    return dict([*module.named_parameters(), *module.named_buffers()])


def _plain_attributes(module: nn.Module) -> dict[str, list[Tensor]]:
    """The tensors that a module holds which are neither parameters nor buffers."""
    return {
        f"{path}.{name}".lstrip("."): tensors_in(value)
        for path, part in module.named_modules()
        for name, value in vars(part).items()
        if name not in ("_parameters", "_buffers", "_modules", "_flat_weights")
    }


def _hidden_state(name: str) -> Error:
    return Error(
        f"forward keeps state in the attribute {name!r}, which a trace would fix at its first "
        "value. Make it a buffer that holds a tensor from the start, or pass it in and out."
    )


def _refuse_hidden_state(
    before: dict[str, list[Tensor]], after: dict[str, list[Tensor]], watcher: Watcher
) -> None:
    for name, tensors in before.items():
        for tensor in filter(watcher.was_read, tensors):
            if watcher.was_written(tensor) or all(tensor is not t for t in after.get(name, [])):
                raise _hidden_state(name)


@contextlib.contextmanager
def _unchanged(module: nn.Module) -> Iterator[None]:
    """Undoes what the traced call does to the module's tensors and to PyTorch's random state."""
    buffers = [(part, dict(part._buffers)) for part in module.modules()]
    values = [(tensor, tensor.detach().clone()) for tensor in module_tensors(module).values()]
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        for part, own in buffers:
            part._buffers.update(own)
        for tensor, value in values:
            tensor.data.copy_(value)


class _Call(nn.Module):
    """What the exporter sees: flat tensors in and out, and no state."""

    def __init__(self, module: nn.Module, leaves: Sequence[Any], structure: Any, train: bool):
        super().__init__()
        self._call = module, leaves, structure, train
        self.stores_results = self.has_hooks = False
        self.trace = Trace()
        self.outputs: list[str] = []

    def forward(self, *sources: Tensor) -> tuple[Tensor, ...]:
        module, leaves, structure, train = self._call
        fed = iter(sources)
        given = [next(fed) if isinstance(leaf, Tensor) else leaf for leaf in leaves]
        args, kwargs = pytree.tree_unflatten(given, structure)
        weights, attributes = module_tensors(module), _plain_attributes(module)
        watcher = Watcher(sources)
        token = active_watcher.set(watcher)
        try:
            with watcher:
                result = module(*args, **kwargs)
        finally:
            active_watcher.reset(token)
        after = _plain_attributes(module)
        _refuse_hidden_state(attributes, after, watcher)
        held = {id(tensor) for tensor in tensors_in((attributes, weights))}
        self.stores_results = any(
            watcher.varies(tensor) and id(tensor) not in held
            for tensor in tensors_in((after, module_tensors(module)))
        )
        self.has_hooks = watcher.saw_gradient_hooks()

        trace = self.trace
        results, trace.structure = pytree.tree_flatten(result)
        trace.leaves = [Tensor if isinstance(leaf, Tensor) else leaf for leaf in results]
        outputs = {f"output:{n}": tensor for n, tensor in enumerate(tensors_in(results))}
        trace.outputs = list(outputs)
        if train:
            trace.loss = "loss:0"
            outputs[trace.loss] = watcher.final_loss()
        for name, new in module_tensors(module).items():
            watcher.require_fresh(new)
            if name in weights and (new is not weights[name] or watcher.was_written(new)):
                trace.carried.append((name, f"new:{name}"))
                outputs[f"new:{name}"] = new
        if not outputs:
            raise Error(f"forward gave a {type(result).__name__} with no tensor. Return tensors.")
        if watcher.fixed_changes:
            trace.fixed_changes = "fixed_changes:0"
            outputs[trace.fixed_changes] = torch.stack(watcher.fixed_changes).sum()
        for tensor in outputs.values():
            watcher.require_fresh(tensor)
        # Otherwise the exporter prints the whole graph before it raises.
        torch._C._jit_set_onnx_log_enabled(False)
        # The exporter reads the names from this list after tracing.
        self.outputs += outputs
        return tuple(marked("Nop", tensor) for tensor in outputs.values())

    def export(self, weights: Mapping[str, Tensor]) -> Trace:
        """Runs `forward` under the exporter."""
        _, leaves, _, train = self._call
        inputs, file = [tensor.detach().clone() for tensor in tensors_in(leaves)], io.BytesIO()
        self.trace.inputs = [f"input:{index}" for index in range(len(inputs))]
        try:
            with warnings.catch_warnings():
                # The exporter warns of what the watcher refuses, and of shapes that are fixed.
                warnings.simplefilter("ignore")
                torch.onnx.export(
                    self,
                    (*inputs, *weights.values()),
                    file,  # type: ignore[arg-type]
                    input_names=[*self.trace.inputs, *weights],
                    output_names=self.outputs,
                    opset_version=_OPSET,
                    dynamo=False,
                    training=torch.onnx.TrainingMode.PRESERVE,
                    do_constant_folding=False,
                    autograd_inlining=not train,
                )
        except RuntimeError as error:
            if not self.outputs:
                raise  # From `forward` itself.
            cause = str(error).split("[Caused by")[0].strip().splitlines()[0]
            raise Error(f"The module cannot be traced: {cause}") from error
        self.trace.model = onnx.load_model_from_string(file.getvalue())
        return self.trace


def trace_call(
    module: nn.Module,
    weights: Mapping[str, Tensor],
    leaves: Sequence[Any],
    structure: Any,
    train: bool,
) -> Trace:
    """Traces `module(*args, **kwargs)`, which `leaves` and `structure` give in flat form."""
    call = _Call(module, leaves, structure, train)
    with torch.inference_mode(False), torch.enable_grad(), _unchanged(module):
        trace = call.export(weights)
        if call.stores_results:
            # State may start as None. Only a second call tells it from a cache or a record.
            second = _Call(module, leaves, structure, train).export(module_tensors(module))
            for name, _ in second.carried:
                if name not in weights:
                    raise _hidden_state(name)
    if train and call.has_hooks:
        warnings.warn(
            "A tensor has a hook on its gradient, which the engine does not call. To freeze a "
            "weight, set requires_grad; to clip, give the optimizer max_grad_norm.",
            stacklevel=4,
        )
    return trace
