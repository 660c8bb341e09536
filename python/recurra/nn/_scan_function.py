"""A scan as one autograd function over the engine.

Python runs the step on every call: against its last script, or else to record it. So nothing that
the step closes over is ever stale.
"""

from __future__ import annotations

import collections
import os
import threading
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from recurra import _core
from recurra._torch.graph import Graph, Node, Value, is_random
from recurra._torch.loops.scan import Step, record_scan, watch_python_state
from recurra._torch.programs import as_array
from recurra._torch.recorder import Recorder
from recurra._torch.script import Script, ScriptWriter
from recurra._torch.surroundings import random_state, refuse_python_randomness
from recurra._torch.writer import Port, serialize
from recurra.nn._function import first_derivatives, layer_options

_MOST_PLANS = 32


class _Plan(NamedTuple):
    engine: _core.SplitPass
    wanted: list[int]
    """The positions of the inputs that have gradients."""
    seeded: list[int]
    """Those of the outputs."""
    output_count: int
    is_random: bool


_plans: collections.OrderedDict[Hashable, _Plan] = collections.OrderedDict()
_scripts: collections.OrderedDict[Hashable, tuple[Script | None, _Plan]] = collections.OrderedDict()
"""The last of each step function."""
_lock = threading.Lock()
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)


def _reached(nodes: Sequence[Node], outputs: Sequence[Value]) -> set[Value]:
    """The values that the gradients of the outputs reach."""
    reached = {value for value in outputs if value.tracked}
    for node in reversed(nodes):
        if not reached.isdisjoint(node.outputs):
            reads = node.reads()
            if node.body is not None:
                inner = _reached(node.body.nodes, node.body.outputs)
                ends = zip(node.inputs, node.body.inputs, strict=True)
                reads = [*inner, *(outer for outer, own in ends if outer and own in inner)]
            reached.update(value for value in reads if value.tracked)
    return reached


def _make_plan(recorder: Recorder, outputs: list[Value]) -> _Plan:
    graph, reached = recorder.graph, _reached(recorder.graph.nodes, outputs)
    inputs = [
        Port(f"input:{n}", value, [None] * value.rank)
        for n, (_, value) in enumerate(recorder.outer)
    ]
    ports = [Port(f"output:{n}", value) for n, value in enumerate(outputs)]
    wanted = [n for n, port in enumerate(inputs) if port.value in reached]
    seeded = [n for n, value in enumerate(outputs) if value in reached and wanted]
    options = layer_options(torch.get_num_threads())
    engine = _core.SplitPass(serialize(graph, inputs, ports), wanted, seeded, options)
    return _Plan(engine, wanted, seeded, len(outputs), any(map(is_random, graph.nodes)))


def _remember(cache: collections.OrderedDict[Hashable, Any], key: Hashable, entry: object) -> None:
    with _lock:
        cache[key] = entry
        cache.move_to_end(key)
        if len(cache) > _MOST_PLANS:
            cache.popitem(last=False)


def _record(
    user_step: object, step: Step, tensors: Sequence[Sequence[Tensor]], reverse: bool, is_new: bool
) -> tuple[_Plan, list[Tensor], Script | None]:
    """The plan, which the recording looks up, and its inputs."""
    records_gradients = torch.is_grad_enabled()

    def run(is_watched: bool = False) -> tuple[ScriptWriter, list[Value], Hashable]:
        recorder = Recorder(Graph(), lambda tensor: records_gradients and tensor.requires_grad)
        check = watch_python_state(user_step, recorder) if is_watched else None
        try:
            with (writer := ScriptWriter(recorder)).capturing():
                noted = writer.around(step, tensors)
                final, stacked = record_scan(recorder, noted, tensors[0], tensors[1], reverse)
        finally:
            recorder.graph.is_closed = True
        if check is not None:
            check()
        outputs = [value for _, value in final + stacked]
        inputs = tuple((value.rank, value.tracked) for _, value in recorder.outer)
        ends = tuple(value.id for value in outputs)
        return writer, outputs, (tuple(recorder.graph.made), inputs, ends, torch.get_num_threads())

    before = random_state()
    writer, outputs, signature = run(is_watched=is_new)
    if random_state() != before:
        refuse_python_randomness(run)
    if (plan := _plans.get(signature)) is None:
        if not is_new:
            writer, outputs, signature = run(is_watched=True)
        plan = _make_plan(writer.recorder, outputs)
    _remember(_plans, signature, plan)
    return plan, [owner.tensor for owner, _ in writer.recorder.outer], writer.script()


def run_scan(
    user_step: object,
    step: Step,
    states: Sequence[Tensor],
    sequences: Sequence[Tensor],
    reverse: bool,
) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
    tensors, shapes = (states, sequences), tuple([state.shape for state in states])
    code = getattr(user_step, "__code__", type(user_step))
    key: Any = code, shapes, reverse, torch.is_grad_enabled(), torch.get_num_threads()
    script, plan = _scripts.get(key) or (None, None)
    inputs = None if script is None else script.follow(step, tensors)
    if inputs is None or plan is None:
        plan, inputs, script = _record(user_step, step, tensors, reverse, plan is None)
        _remember(_scripts, key, (script, plan))
    random_key = int(torch.randint(1, 1 << 62, ())) if plan.is_random else 0
    results = _Scan.apply(plan, random_key, *inputs)  # type: ignore[no-untyped-call]
    return results[: len(states)], results[len(states) :]


def _arrays(tensors: Sequence[Tensor | None]) -> list[Any]:
    return [None if tensor is None else as_array(tensor.contiguous()) for tensor in tensors]


def _tensors(arrays: Sequence[Any]) -> list[Any]:
    return [None if array is None else torch.from_numpy(array) for array in arrays]


class _Scan(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, plan: _Plan, random_key: int, *inputs: Tensor) -> tuple[Tensor, ...]:
        results = _tensors(plan.engine.forward(_arrays(inputs), random_key))
        outputs = results[: plan.output_count]
        ctx.plan, ctx.random_key, ctx.input_count = plan, random_key, len(inputs)
        ctx.mark_non_differentiable(*(t for n, t in enumerate(outputs) if n not in plan.seeded))
        if plan.wanted:
            ctx.save_for_backward(*inputs, *results)
            ctx.set_materialize_grads(False)
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *of_outputs: Tensor | None) -> tuple[Tensor | None, ...]:
        plan: _Plan = ctx.plan
        read = [*ctx.saved_tensors, *(of_outputs[n] for n in plan.seeded)]
        found = first_derivatives(
            _tensors(plan.engine.backward(_arrays(read), ctx.random_key)), read
        )
        gradients = dict(zip(plan.wanted, found, strict=True))
        return None, None, *map(gradients.get, range(ctx.input_count))
