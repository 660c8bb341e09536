"""Single nodes over many shapes, to find the corners where Recurra is slow."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from onnx import helper, numpy_helper

import recurra
from bench.op_cases import FAMILIES, Case, Weight
from bench.suite import Section, Settings, WrongAnswerError, summary
from recurra._bench.engines import (
    ONNX_RUNTIME,
    RECURRA,
    Outputs,
    difference,
    load_onnxruntime,
    load_recurra,
)
from recurra._bench.timing import format_seconds, race

Arrays = dict[str, NDArray[Any]]
Call = Callable[[], Outputs]

# Both engines sum up to a hundred thousand terms, in their own orders.
_TOLERANCES = {"float16": 4e-3, "float32": 2e-4}
# A row gets this share of the time that a model does.
_TIME_SHARE = 0.1


def _declare(name: str, dtype: Any, shape: Any = None) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(
        name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape
    )


@dataclasses.dataclass
class Graph:
    """A case's node, with numbers for its inputs. Its first output is "y"."""

    case: Case
    feeds: Arrays = dataclasses.field(default_factory=dict)
    weights: Arrays = dataclasses.field(default_factory=dict)
    constants: Arrays = dataclasses.field(default_factory=dict)
    nodes: list[onnx.NodeProto] = dataclasses.field(default_factory=list)

    def __post_init__(self) -> None:
        case = self.case
        rng = np.random.default_rng(0)
        names = ["" if value is None else f"x{i}" for i, value in enumerate(case.inputs)]
        for name, value in zip(names, case.inputs, strict=True):
            if isinstance(value, np.ndarray):
                self.constants[name] = value
            elif isinstance(value, Weight):
                self.weights[name] = rng.normal(0, 0.1, value.shape).astype(case.dtype)
            elif value is not None and "int" in case.dtype:
                self.feeds[name] = rng.integers(0, 100, value).astype(case.dtype)
            elif value is not None:
                numbers = rng.standard_normal(value).astype(case.dtype)
                self.feeds[name] = abs(numbers) if case.op in ("Log", "Sqrt", "Pow") else numbers
        self.outputs = ["y", *(f"y{i}" for i in range(1, case.outputs))]
        if not case.channels_last:
            self.nodes.append(helper.make_node(case.op, names, self.outputs, **case.attributes))
            return
        self.feeds["x0"] = np.ascontiguousarray(np.moveaxis(self.feeds["x0"], 1, -1))
        last = self.feeds["x0"].ndim - 1
        self.nodes += [
            helper.make_node("Transpose", ["x0"], ["first"], perm=[0, last, *range(1, last)]),
            helper.make_node(case.op, ["first", *names[1:]], ["result"], **case.attributes),
            helper.make_node("Transpose", ["result"], ["y"], perm=[0, *range(2, last + 1), 1]),
        ]

    def save(self, outputs: list[onnx.ValueInfoProto], settings: Settings) -> str:
        graph = helper.make_graph(
            self.nodes,
            self.case.op,
            [_declare(name, x.dtype, x.shape) for name, x in self.feeds.items()],
            outputs,
            [numpy_helper.from_array(x, n) for n, x in (self.weights | self.constants).items()],
        )
        path = settings.scratch / "op.onnx"
        opsets = [helper.make_opsetid("", 20)]
        onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=9), path)
        return str(path)


def _forward(case: Case, settings: Settings) -> tuple[Call, Call]:
    graph = Graph(case)
    dtypes = [case.dtype] * (case.outputs - 1) + [case.result_dtype or case.dtype]
    path = graph.save(list(map(_declare, graph.outputs, dtypes)), settings)
    return (
        functools.partial(load_recurra(path, settings.threads), graph.feeds),
        functools.partial(load_onnxruntime(path, settings.threads), graph.feeds),
    )


def _backward(case: Case, settings: Settings) -> tuple[Call, Call]:
    graph = Graph(case)
    leaves = {n: torch.tensor(x).requires_grad_() for n, x in (graph.feeds | graph.weights).items()}

    def result() -> torch.Tensor:
        assert case.pytorch is not None
        x, *others = leaves.values()
        if case.channels_last:
            return case.pytorch(x.movedim(-1, 1), *others).movedim(1, -1)
        return case.pytorch(x, *others)

    dy = torch.randn(result().shape, generator=torch.manual_seed(0), dtype=leaves["x0"].dtype)
    inputs = list(graph.feeds)
    graph.feeds["dy"] = dy.numpy()
    graph.nodes += [
        helper.make_node("Mul", ["y", "dy"], ["terms"]),
        helper.make_node("ReduceSum", ["terms"], ["loss"], keepdims=0),
    ]
    path = graph.save([_declare("loss", case.dtype, [])], settings)
    trainer = recurra.Trainer(path, "mean", trainable=graph.weights, threads=settings.threads)

    def ours() -> Outputs:
        gradients = trainer.gradients(graph.feeds, inputs=inputs)
        return [gradients[name] for name in leaves]

    def theirs() -> Outputs:
        loss = torch.dot(result().ravel(), dy.ravel())
        return [gradient.numpy() for gradient in torch.autograd.grad(loss, list(leaves.values()))]

    return ours, theirs


def _add_row(
    section: Section, case: Case, peer: str, calls: tuple[Call, Call], settings: Settings
) -> float:
    ours, theirs = calls
    if (error := difference(ours(), theirs())) > _TOLERANCES.get(case.dtype, 1e-6):
        raise WrongAnswerError(f"{case} differs from {peer} by {error:.2g}.")
    contenders = {RECURRA: ours, peer: theirs}
    # A loss is measured again, for longer, since a short race is easily disturbed.
    for share in (_TIME_SHARE, 4 * _TIME_SHARE):
        timings = race(contenders, settings.seconds * share, pauses=settings.threads > 1)
        if (ratio := timings[peer].median / timings[RECURRA].median) >= 1:
            break
    times = {name: format_seconds(timing.median) for name, timing in timings.items()}
    section.rows.append({"Node": str(case), **times, "Speed-up": f"{ratio:.2f}x"})
    return ratio


def ops(settings: Settings) -> Iterator[Section]:
    """single nodes by family, forward and backward; try --match pools"""
    passes = (
        ("forward", ONNX_RUNTIME, _forward, "Median time of a call."),
        ("backward", "PyTorch", _backward, "The node, a weighted sum of it, and all gradients."),
    )
    losses = []
    for family, cases in FAMILIES.items():
        for direction, peer, prepare, method in passes:
            title = f"{family} {direction}"
            section = Section(f"Ops: {title}", method)
            ratios = []
            for case in cases():
                trains = case.pytorch is not None and case.dtype == "float32"
                if settings.selects(f"{title} {case}") and (trains or prepare is _forward):
                    ratios.append(_add_row(section, case, peer, prepare(case, settings), settings))
                    if ratios[-1] < 1:
                        losses.append((ratios[-1], f"{title} {case}"))
            if ratios:
                section.notes.append(summary(ratios))
                yield section
    rows = [{"Row": label, "Speed-up": f"{ratio:.2f}x"} for ratio, label in sorted(losses)]
    yield Section("Ops: the rows that lose", "The worst comes first.", rows)
