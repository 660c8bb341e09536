"""A scan as one autograd function over the engine.

The step is recorded on every call, and the recording looks up the plan. So nothing that the step
closes over is ever stale.
"""

from __future__ import annotations

import collections
import threading
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from recurra import _core
from recurra._torch.functions import Functions
from recurra._torch.graph import Graph, Node, Value, is_random
from recurra._torch.loop import Step, record_scan, watch_python_state
from recurra._torch.programs import as_array
from recurra._torch.recorder import Recorder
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
_lock = threading.Lock()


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


def run_scan(
    user_step: object,
    step: Step,
    states: Sequence[Tensor],
    sequences: Sequence[Tensor],
    reverse: bool,
) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
    records_gradients = torch.is_grad_enabled()

    def record(is_watched: bool = False) -> tuple[Recorder, list[Value]]:
        recorder = Recorder(Graph(), lambda tensor: records_gradients and tensor.requires_grad)
        check = watch_python_state(user_step, recorder) if is_watched else None
        try:
            with Functions(recorder).capturing():
                final, stacked = record_scan(recorder, step, states, sequences, reverse)
        finally:
            recorder.graph.is_closed = True
        if check is not None:
            check()
        return recorder, [value for _, value in final + stacked]

    def signature(recorder: Recorder, outputs: list[Value]) -> Hashable:
        inputs = [(value.rank, value.tracked) for _, value in recorder.outer]
        ends = tuple([value.id for value in outputs])
        return tuple(recorder.graph.made), tuple(inputs), ends, torch.get_num_threads()

    before = random_state()
    recorder, outputs = record()
    if random_state() != before:
        refuse_python_randomness(record)
    with _lock:
        if (plan := _plans.get(key := signature(recorder, outputs))) is not None:
            _plans.move_to_end(key)
    if plan is None:
        recorder, outputs = record(is_watched=True)
        plan = _make_plan(recorder, outputs)
        with _lock:
            _plans[signature(recorder, outputs)] = plan
            if len(_plans) > _MOST_PLANS:
                _plans.popitem(last=False)
    random_key = int(torch.randint(1, 1 << 62, ())) if plan.is_random else 0
    inputs = [owner.tensor for owner, _ in recorder.outer]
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
