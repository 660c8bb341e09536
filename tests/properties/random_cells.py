"""Seeded random recurrent cells, each as one Scan: what people write, at sizes that reach every way
in which the planner runs a loop."""

import numpy as np
import pytest
from graph_builder import NOISE, STABLE, magnitude
from onnx import helper

from support.models import make_model, value_info
from support.oracles import run_onnxruntime

# Some have a short last chunk, or a short last stretch between checkpoints.
LENGTHS = (1, 2, 5, 16, 21, 37, 70, 300)
BATCHES = (1, 1, 2, 3, 8, 13)
WIDTHS = (1, 3, 8, 16, 20, 32, 48, 130)
ORDERS = (1, 4, 8, 16, 16, 24, 32)


class Cell:
    """Grows a body from rows [batch, width] and blocks [batch, width, order]."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.batch, self.width = self.choose(*BATCHES), self.choose(*WIDTHS)
        self.order = self.choose(*ORDERS)
        self.nodes, self.weights, self.constants, self.rows, self.blocks = [], {}, {}, [], []

    def choose(self, *options):
        return options[self.rng.integers(len(options))]

    def normal(self, *shape):
        return np.asarray(self.rng.standard_normal(shape), np.float32)

    def weight(self, *shape, scale=0.5):
        name = f"w{len(self.weights)}"
        self.weights[name] = np.asarray(self.normal(*shape) * np.float32(scale))
        return name

    def constant(self, value, dtype=np.float32):
        name = f"c{len(self.constants)}"
        self.constants[name] = np.asarray(value, dtype)
        return name

    def ints(self, *values):
        return self.constant(values, np.int64)

    def add(self, op, *inputs, outputs=1, **attributes):
        names = [f"v{len(self.nodes)}_{index}" for index in range(outputs)]
        self.nodes.append(helper.make_node(op, inputs, names, **attributes))
        return names[0] if outputs == 1 else names

    def row(self):
        return self.choose(self.rows[-1], self.choose(*self.rows))

    def block(self):
        return (
            self.choose(self.blocks[-1], self.choose(*self.blocks)) if self.blocks else self.outer()
        )

    def project(self, row, columns, depth=None):
        depth = depth or self.width
        scale = 0.5 / depth**0.5
        if self.choose(0, 0, 1):
            matrix = self.weight(columns, depth, scale=scale)
            return self.add("Gemm", row, matrix, self.weight(columns), transB=1)
        return self.add("MatMul", row, self.weight(depth, columns, scale=scale))

    def lift(self, value, axis):
        return self.add("Unsqueeze", value, self.ints(axis))

    def scaled(self, value, factor):
        return self.add("Mul", value, self.constant(factor))

    # Each of these gives a new row.

    def activation(self):
        return self.add(self.choose("Tanh", "Sigmoid", "Softplus", "Neg", "Sin"), self.row())

    def pair(self):
        other = self.choose(self.row(), self.row(), self.weight(self.width), self.weight())
        op = self.choose("Add", "Sub", "Mul")
        return self.scaled(self.add(op, self.add("Tanh", self.row()), other), 0.5)

    def gates(self):
        parts = [self.project(self.row(), 2 * self.width) for _ in range(self.choose(1, 2, 3))]
        total = self.add("Sum", *parts, self.weight(2 * self.width))
        gate, fresh = self.add("Split", total, axis=1, num_outputs=2, outputs=2)
        return self.add("Mul", self.add("Sigmoid", gate), self.add("Tanh", fresh))

    def joined(self):
        parts = [self.choose("x", self.row(), self.row()) for _ in range(self.choose(2, 2, 3))]
        return self.project(self.add("Concat", *parts, axis=1), self.width, len(parts) * self.width)

    def parted(self):
        """Leaves a second part for others to read or not."""
        whole = self.project(self.row(), 3 * self.width)
        first, second, _ = self.rng.permutation(
            self.add("Split", whole, axis=1, num_outputs=3, outputs=3)
        ).tolist()
        self.rows.append(self.add("Tanh", first))
        return second

    def stacked(self):
        both = self.project(self.add("Concat", self.row(), "x", axis=0), self.width)
        return self.add("Mean", *self.add("Split", both, axis=0, num_outputs=2, outputs=2))

    def tied(self):
        matrix = self.weight(self.width, self.order, scale=0.5 / max(self.width, self.order) ** 0.5)
        inner = self.add("Tanh", self.add("MatMul", self.row(), matrix))
        return self.add("MatMul", inner, self.add("Transpose", self.add("Tanh", matrix)))

    def widened(self):
        return self.project(self.project(self.row(), 40), self.width, 40)

    def normalized(self):
        parameters = [self.weight(self.width) for _ in range(self.choose(1, 2))]
        return self.add("LayerNormalization", self.row(), *parameters, epsilon=1.0)

    def softmax(self):
        return self.add("Softmax", self.row(), axis=self.choose(1, 1, 0))

    def centered(self):
        row = self.row()
        return self.add("Sub", row, self.add("ReduceMean", row, self.ints(self.choose(1, 1, 0))))

    def masked(self):
        return self.add("Where", "keep", self.row(), self.choose(self.row(), self.constant(0)))

    def looked_up(self):
        return self.add("Add", self.row(), self.add("Gather", self.weight(5, self.width), "token"))

    def mirrored(self):
        axis = self.ints(self.choose(1, 1, 0))
        return self.add("Slice", self.row(), self.ints(-1), self.ints(-999), axis, self.ints(-1))

    def read_out(self):
        query = self.scaled(self.project(self.row(), self.order), 1 / self.order)
        if self.choose(0, 1):
            weighted = self.add("Mul", self.block(), self.lift(query, 1))
            return self.add("ReduceSum", weighted, self.ints(2), keepdims=0)
        column = self.add("MatMul", self.block(), self.lift(query, 2))
        return self.add("Squeeze", column, self.ints(2))

    # And these a new block.

    def outer(self):
        key = self.add("Tanh", self.project(self.row(), self.order))
        return self.add(self.choose("Mul", "MatMul"), self.lift(self.row(), 2), self.lift(key, 1))

    def corrected(self):
        block, key = self.block(), self.scaled(self.add("Tanh", self.row()), self.width**-0.5)
        known = self.add("MatMul", self.lift(key, 1), block)
        return self.add("Sub", block, self.add("Mul", self.lift(key, 2), known))

    def decayed(self):
        rate = self.add("Neg", self.add("Exp", self.weight(self.width, self.order)))
        step = self.lift(self.add("Softplus", self.row()), 2)
        return self.add("Mul", self.add("Exp", self.add("Mul", step, rate)), self.block())

    def grow(self, has_blocks):
        rows = [self.activation, self.pair, self.pair, self.gates, self.gates, self.joined]
        rows += [self.tied, self.normalized, self.softmax, self.centered, self.masked]
        rows += [
            self.looked_up,
            self.mirrored,
            self.joined,
            self.parted,
            self.stacked,
            self.widened,
        ]
        if has_blocks and self.choose(0, 1):
            self.blocks.append(self.choose(self.outer, self.corrected, self.decayed)())
            self.rows.append(self.read_out())
        else:
            self.rows.append(self.choose(*rows)())

    def next_row(self, old, rows):
        """Mostly a blend; else an input or a state as it is, or a weight."""
        kind = self.choose(*["blend"] * 4, "linear", "linear", "gated", "tanh", "moved", "fixed")
        if kind == "moved":
            return self.add("Identity", self.choose(*rows))
        if kind == "fixed":
            return self.add("Tanh", self.weight(self.batch, self.width))
        if kind == "tanh":
            return self.scaled(self.add("Tanh", self.row()), 0.5)
        if kind == "linear":
            source = self.choose("x", self.choose(*rows))
            rate = self.choose(source, self.weight(self.width), self.project(source, 1))
            kept = self.add("Mul", self.add("Sigmoid", rate), old)
            terms = [kept, self.add("Tanh", self.project(source, self.width))]
            return self.add(self.choose("Add", "Sub"), *terms[:: self.choose(1, -1)])
        if kind == "gated":
            change = self.add("Sub", self.project("x", self.width), old)
            return self.add("Add", old, self.add("Mul", self.add("Sigmoid", "x"), change))
        change = self.add("Sub", self.add("Tanh", self.row()), old)
        return self.add("Add", old, self.add("Mul", self.add("Sigmoid", self.row()), change))

    def next_block(self):
        return self.add("Add", self.scaled(self.block(), 0.7), self.outer())


def draw_cell(seed, attempt):
    cell = Cell([seed, attempt])
    batch, width, choose = cell.batch, cell.width, cell.choose
    steps = choose(*(n for n in LENGTHS if n * batch * width < 50_000))
    rows = [f"h{index}" for index in range(choose(0, 1, 1, 1, 2, 2, 3))]
    blocks = [f"s{index}" for index in range(choose(0, 0, 0, 1, 1, 2))]
    cell.rows, cell.blocks = [*rows, "x"], list(blocks)
    for _ in range(choose(1, 3, 5, 8)):
        cell.grow(has_blocks=bool(blocks) or seed % 5 == 0)
    nexts = [cell.next_row(old, ["x", *rows]) for old in rows]
    cell.rows += nexts
    nexts += [cell.next_block() for _ in blocks]
    cell.blocks += nexts[len(rows) :]
    cell.grow(has_blocks=bool(blocks))
    slices = [cell.rows[-1], choose(*cell.rows), choose(*cell.rows, *cell.blocks)][
        : choose(1, 2, 3)
    ]
    slices = [cell.add("Identity", name) for name in slices]

    axis = choose(0, 0, 1)
    feeds = {f"first_{name}": cell.normal(batch, width) for name in rows}
    feeds |= {f"first_{name}": cell.normal(batch, width, cell.order) for name in blocks}
    feeds["xs"] = np.moveaxis(cell.normal(steps, batch, width), 0, axis).copy()
    feeds["keeps"] = cell.normal(steps, batch, 1) > -1
    feeds["tokens"] = cell.rng.integers(0, 5, (steps, batch))
    inputs = [value_info(name) for name in (*rows, *blocks, "x", "keep", "token")]
    outputs = [f"y{index}" for index in range(len(nexts) + len(slices))]
    scan = helper.make_node(
        "Scan",
        list(feeds),
        outputs,
        name="outer",
        body=helper.make_graph(cell.nodes, "step", inputs, list(map(value_info, nexts + slices))),
        num_scan_inputs=3,
        scan_input_axes=[axis, 0, 0],
        scan_input_directions=[choose(0, 0, 1) for _ in range(3)],
        scan_output_axes=[choose(0, 0, 1) for _ in slices],
        scan_output_directions=[choose(0, 0, 1) for _ in slices],
    )
    for value in (*scan.attribute[0].g.input, *scan.attribute[0].g.output):
        value.ClearField("type")
    fed = {name: x for name, x in cell.weights.items() if choose(0, 1, 1)}
    constants = cell.constants | {name: x for name, x in cell.weights.items() if name not in fed}
    read = [name for name in outputs if choose(0, 1, 1)] or outputs
    # The gradient of a sine reads its input, so a wrong output in training shows in the gradients.
    ends = [helper.make_node("Sin", [name], [f"sin_{name}"]) for name in read]
    types = {node.output[0]: np.float32 for node in ends}
    model = make_model([scan, *ends], feeds | fed, types, constants)
    return model, feeds | fed


def random_cell(seed):
    """The model and its feeds. Some weights are fed, and the rest are initializers. The cell is not
    chaotic: noise in its feeds, well above rounding, hardly moves its outputs."""
    rng = np.random.default_rng(seed)
    for attempt in range(20):
        model, feeds = draw_cell(seed, attempt)
        noisy = {
            name: np.asarray(x + NOISE * rng.standard_normal(x.shape), np.float32)
            for name, x in feeds.items()
            if x.dtype.kind == "f"
        }
        runs = zip(
            run_onnxruntime(model, feeds), run_onnxruntime(model, feeds | noisy), strict=True
        )
        if all(np.abs(a - b).max() < STABLE * magnitude(a) for a, b in runs):
            return model, feeds
    pytest.fail("Every cell that was drawn is chaotic.")
