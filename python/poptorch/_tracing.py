"""Turns one call of a module into the graph of a batch."""

from __future__ import annotations

import dataclasses
import functools
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from poptorch._errors import Error
from poptorch._structures import put_together, refuse_hidden_tensors, take_apart
from poptorch._watcher import Watcher
from recurra._torch.capture import Capture, Output, capture
from recurra._torch.functions import unrecorded
from recurra._torch.lines import Line
from recurra._torch.programs import as_array
from recurra._torch.recorder import Recorder
from recurra._torch.surroundings import Change, Surroundings, assign
from recurra._torch.trees import flatten
from recurra._torch.writer import Port, name_of, serialize


@dataclasses.dataclass
class Trace:
    """A graph whose inputs are the call's tensors and the module's, the latter by their names."""

    model: bytes = b""
    inputs: list[str] = dataclasses.field(default_factory=list)
    outputs: list[str] = dataclasses.field(default_factory=list)
    leaves: list[Any] = dataclasses.field(default_factory=list)
    """Those of the result, with `Tensor` itself standing for each of `outputs` in turn."""
    structure: Any = None
    loss: str = ""
    carried: list[tuple[str, str]] = dataclasses.field(default_factory=list)
    """The buffers that `forward` changes, each with its new value."""
    written: dict[int, str] = dataclasses.field(default_factory=dict)
    """The same for the call's own tensors, by their positions."""
    checkpoints: list[str] = dataclasses.field(default_factory=list)
    broken_guards: str = ""
    """A count for each of `guard_lines`, which stays 0 while what Python read there holds."""
    guard_lines: list[Line] = dataclasses.field(default_factory=list)


def module_tensors(module: nn.Module) -> dict[str, Tensor]:
    """Parameters and buffers; one that is shared appears once."""
    return dict([*module.named_parameters(), *module.named_buffers()])


def _hidden_state(name: str) -> Error:
    return Error(
        f"forward keeps state in the attribute {name!r}, which a trace would fix at its first "
        "value. Make it a buffer that holds a tensor from the start, or pass it in and out."
    )


class _Call:
    """One capture of the call."""

    def __init__(
        self,
        module: nn.Module,
        leaves: Sequence[Any],
        structure: Any,
        train: bool,
        strided_groups: bool,
    ) -> None:
        self.trace = trace = Trace()

        def watch(recorder: Recorder) -> Watcher:
            self.watcher = Watcher(recorder, strided_groups)
            return self.watcher

        def call(*given: Any) -> list[Tensor]:
            args, kwargs = put_together(given, structure)
            results, trace.structure = take_apart(module(*args, **kwargs))
            refuse_hidden_tensors(results)
            trace.leaves = [Tensor if isinstance(leaf, Tensor) else leaf for leaf in results]
            trace.leaves = [int(n) if isinstance(n, torch.SymInt) else n for n in trace.leaves]
            with unrecorded():
                loss = [self.watcher.final_loss()] if train else []
            return [*(leaf for leaf in results if isinstance(leaf, Tensor)), *loss]

        # What forward writes to its arguments is not to reach one through another.
        copies = [leaf.clone() if isinstance(leaf, Tensor) else leaf for leaf in leaves]
        with torch.inference_mode(False), torch.enable_grad():
            self.made = capture(
                call,
                copies,
                Surroundings([module]),
                lambda t: train and t.requires_grad,
                mode=watch,
            )

    def hidden_state(self, weights: Mapping[str, Tensor]) -> list[Change]:
        """The attributes, other than weights, that the call both reads and replaces."""
        read = {id(input.tensor) for input in self.made.inputs} - set(map(id, weights.values()))
        changes = self.made.changes
        return [c for c in changes if any(id(leaf) in read for leaf in flatten(c.old)[0])]


def _new_weights(made: Capture, names: Mapping[int, str]) -> dict[str, int]:
    """The positions among the outputs of the weights' next values."""
    found = {}
    for target, source in made.effects.writes:
        _, tensor, _ = made.inputs[target]
        if id(tensor) in names:
            found[names[id(tensor)]] = source
    for place, template in made.effects.assignments:
        old = next(change.old for change in made.changes if change.place is place)
        if id(old) in names and isinstance(new := template.leaves[0], Output):
            found[names[id(old)]] = new.position
    return found


def _keep_records(
    module: nn.Module, first: _Call, again: Callable[[], _Call], weights: Mapping[str, Tensor]
) -> None:
    """Leaves attributes as the traced call set them, unless the next call would go on from them."""
    held = set(map(id, weights.values()))
    records = [change for change in first.made.changes if id(change.old) not in held]
    for place, _, new in records:
        assign(place, new)
    hidden = first.hidden_state(weights)
    # State may start as None. Only a second call tells it from a cache or a record.
    if not hidden and any(map(torch.is_tensor, flatten([change.new for change in records])[0])):
        hidden = again().hidden_state(weights)
    buffers = [id(part._buffers) for part in module.modules()]
    for place, old, _ in records:
        if hidden or id(place.holder) in buffers:
            assign(place, old)
    if hidden:
        raise _hidden_state(hidden[0].place.name)


def trace_call(
    module: nn.Module,
    weights: Mapping[str, Tensor],
    leaves: Sequence[Any],
    structure: Any,
    train: bool,
    strided_groups: bool,
) -> Trace:
    """Traces `module(*args, **kwargs)`, which `leaves` and `structure` give in flat form."""
    make_call = functools.partial(_Call, module, leaves, structure, train, strided_groups)
    call = make_call()
    made, trace = call.made, call.trace
    names = {id(tensor): name for name, tensor in weights.items()}
    _keep_records(module, call, make_call, weights)
    if train and (
        call.watcher.saw_gradient_hooks or any(t._backward_hooks for t in weights.values())
    ):
        warnings.warn(
            "A tensor has a hook on its gradient, which the engine does not call. To freeze a "
            "weight, set requires_grad; to clip, give the optimizer max_grad_norm.",
            stacklevel=4,
        )

    count = sum(isinstance(leaf, Tensor) for leaf in leaves)
    trace.inputs = [f"input:{index}" for index in range(count)]
    inputs, constants = [], []
    for n, (value, tensor, _) in enumerate(made.inputs):
        if name := trace.inputs[n] if n < count else names.get(id(tensor)):
            inputs.append(Port(name, value, value.shape))
        else:
            constants.append((Port(f"tensor:{n}", value), as_array(tensor)))

    trace.outputs = [f"output:{n}" for n in range(trace.leaves.count(Tensor))]
    trace.loss = "loss:0" if train else ""
    results = [*trace.outputs, trace.loss] if train else trace.outputs
    outputs = dict(zip(results, made.outputs, strict=False))
    for name, source in _new_weights(made, names).items():
        trace.carried.append((name, f"new:{name}"))
        outputs[f"new:{name}"] = made.outputs[source]
    for target, source in made.effects.writes:
        if target < count:
            trace.written[target] = f"new:input:{target}"
            outputs[trace.written[target]] = made.outputs[source]
        elif id(tensor := made.inputs[target].tensor) not in names:
            raise _hidden_state(_attribute_of(module, tensor))
    if made.graph.guards or not (trace.outputs or trace.written):
        trace.broken_guards = "broken_guards:0"
        trace.guard_lines = [guard.line for guard in made.graph.guards.values()]
        outputs[trace.broken_guards] = (~made.guards()).to(torch.int32)
    trace.checkpoints = list(map(name_of, call.watcher.checkpoints))
    ports = [Port(name, value) for name, value in outputs.items()]
    trace.model = serialize(made.graph, inputs, ports, constants)
    return trace


def _attribute_of(module: nn.Module, tensor: Tensor) -> str:
    for path, part in module.named_modules():
        for name, held in vars(part).items():
            if any(leaf is tensor for leaf in flatten(held)[0]):
                return f"{path}.{name}".lstrip(".")
    return "outside the module"
