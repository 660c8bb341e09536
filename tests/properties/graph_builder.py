"""Grows a random graph one node at a time, with each value worked out by an oracle as it goes."""

import dataclasses

import numpy as np
import onnx
from onnx import helper
from onnx.reference import ReferenceEvaluator
from onnxruntime.capi import onnxruntime_pybind11_state as ort_errors

from support.models import make_model
from support.oracles import run_onnxruntime

ONNXRUNTIME_OPSET = 26
REFUSALS = (
    ort_errors.Fail,
    ort_errors.InvalidArgument,
    ort_errors.InvalidGraph,
    ort_errors.NotImplemented,
    ort_errors.RuntimeException,
)
# Every float result is also followed with this much relative noise, added in two opposite ways. A
# node is kept only while that moves it less than STABLE, so that no graph holds a tie that rounding
# could break either way, or a sum that cancels.
NOISE = 2e-6
STABLE = 1e-4
MOST_ELEMENTS = 6000
SIZES = (1, 1, 2, 2, 3, 4, 5, 8, 9, 17)


class Unsuitable(Exception):
    """The node drawn does not work on the values at hand."""


@dataclasses.dataclass(eq=False)
class Value:
    name: str
    array: np.ndarray
    shadows: tuple

    @property
    def shape(self):
        return self.array.shape

    @property
    def rank(self):
        return self.array.ndim


def magnitude(array):
    return max(1.0, float(np.abs(array).max(initial=0)))


class GraphBuilder:
    def __init__(self, seed, opset):
        self.rng = np.random.default_rng(seed)
        self.opset = opset
        self.nodes, self.values, self.results = [], [], []
        self.feeds, self.weights = {}, {}
        self._names = 0

    # Random choices.

    def choose(self, *options):
        return options[self.rng.integers(len(options))]

    def between(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def flag(self):
        return self.between(0, 1)

    def axis(self, rank):
        return self.between(-rank if self.opset >= 11 else 0, rank - 1)

    def axes(self, rank):
        return self.rng.permutation(rank)[: self.between(1, rank)].tolist()

    def indices(self, size, shape):
        return self.leaf(self.rng.integers(-size if self.opset >= 11 else 0, size, shape))

    # Values.

    def leaf(self, array, fed=None):
        """A new input or initializer."""
        array = np.asarray(array)
        value = Value(self._name(), array, (array, array))
        (self.feeds if (self.flag() if fed is None else fed) else self.weights)[value.name] = array
        return value

    def fresh(self, shape, dtype=np.float32, fed=None):
        if dtype == np.float32:
            return self.leaf(np.asarray(self.rng.standard_normal(shape), dtype), fed)
        return self.leaf(
            np.asarray(self.rng.integers(0, 2 if dtype == np.bool_ else 7, shape), dtype), fed
        )

    def weight(self, *shape):
        """Mostly an initializer, small enough for sums of products to stay near 1."""
        array = np.asarray(self.rng.standard_normal(shape) / 3, np.float32)
        return self.leaf(array, fed=self.between(0, 5) == 0)

    def pick(self, dtype=np.float32, rank=(0, 5)):
        """Mostly the latest value that fits, so that chains form. None is any element type."""
        low, high = rank if isinstance(rank, tuple) else (rank, rank)
        fitting = [
            value
            for value in self.values
            if low <= value.rank <= high and (dtype is None or value.array.dtype == dtype)
        ]
        if fitting:
            return fitting[-1] if self.between(0, 2) else self.choose(*fitting)
        shape = [self.choose(*SIZES) for _ in range(self.between(min(max(low, 2), high), high))]
        self.values.append(self.fresh(shape, dtype or np.float32, fed=True))
        return self.values[-1]

    def partner(self, value):
        """A value of the same element type that broadcasts to this one."""
        dtype = value.array.dtype
        twins = [v for v in self.values if (v.shape, v.array.dtype) == (value.shape, dtype)]
        if twins and self.flag():
            return self.choose(*twins)
        shape = value.shape[self.between(0, value.rank) :]
        return self.fresh([self.choose(1, size, size) for size in shape], dtype)

    def _name(self):
        self._names += 1
        return f"v{self._names}"

    # Nodes.

    def add(self, op, *inputs, outputs=1, **arguments):
        """Adds a node, and gives its first output.

        Each named argument becomes an attribute or an input, as the opset has it, or is left out.
        """
        if not onnx.defs.has(op, self.opset):
            raise Unsuitable
        schema = onnx.defs.get_schema(op, self.opset)
        inputs = [*inputs, *(arguments.get(each.name) for each in schema.inputs[len(inputs) :])]
        while inputs and inputs[-1] is None:
            inputs.pop()
        # Arguments are mostly initializers; when fed, they suspend the plan.
        inputs = [
            x if x is None or isinstance(x, Value) else self.leaf(x, fed=self.between(0, 7) == 0)
            for x in inputs
        ]
        node = helper.make_node(
            op,
            ["" if x is None else x.name for x in inputs],
            [self._name() for _ in range(outputs)],
            **{name: value for name, value in arguments.items() if name in schema.attributes},
        )
        captured = {
            name
            for attribute in node.attribute
            for inner in attribute.g.node
            for name in inner.input
        }
        reads = [x for x in inputs if x is not None] + [
            v for v in self.values if v.name in captured
        ]
        results = self._evaluate(node, reads)
        self.nodes.append(node)
        self.values += results
        self.results += results
        return results[0]

    def _evaluate(self, node, reads):
        feeds = {x.name: x.array for x in reads}
        for_onnxruntime = onnx.defs.has(node.op_type, min(self.opset, ONNXRUNTIME_OPSET))
        opset = min(self.opset, ONNXRUNTIME_OPSET) if for_onnxruntime else self.opset
        model = make_model([node], feeds, list(node.output), opset=opset)

        def run(arrays):
            if not for_onnxruntime:
                with np.errstate(all="ignore"):
                    return [np.asarray(y) for y in ReferenceEvaluator(model).run(None, arrays)]
            try:
                return run_onnxruntime(model, arrays)
            except REFUSALS as refusal:
                raise Unsuitable from refusal

        exact = run(feeds)
        noisy = [run({x.name: x.shadows[side] for x in reads}) for side in (0, 1)]
        return [self._follow(*result) for result in zip(node.output, exact, *noisy, strict=True)]

    def _follow(self, name, array, *shadows):
        if not 0 < array.size <= MOST_ELEMENTS or array.ndim > 5 or not magnitude(array) < 1e4:
            raise Unsuitable
        is_float = array.dtype.kind == "f"
        slack = STABLE * magnitude(array) if is_float else 0
        for shadow in shadows:
            if shadow.shape != array.shape or not np.allclose(shadow, array, rtol=0, atol=slack):
                raise Unsuitable
        if is_float:
            noise = NOISE * (np.abs(array) + 0.1) * self.rng.standard_normal(array.shape)
            shadows = (
                np.asarray(shadows[0] + noise, array.dtype),
                np.asarray(shadows[1] - noise, array.dtype),
            )
        return Value(name, array, shadows)

    def finish(self):
        """The model, its feeds and its outputs: all that nothing reads, and a few that are read."""
        self.add("Add", self.pick(), self.fresh((), fed=True))  # So that it has a gradient.
        read = {name for node in self.nodes for name in node.input}
        outputs = [v for v in self.results if v.name not in read or self.between(0, 7) == 0]
        types = {value.name: value.array.dtype for value in outputs}
        model = make_model(self.nodes, self.feeds, types, self.weights, opset=self.opset)
        return model, self.feeds, [value.array for value in outputs]
