"""Cells that ONNX has no op for, each as the body of a Scan, with seeded weights."""

import dataclasses

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

Sizes = tuple[int, ...]


@dataclasses.dataclass(frozen=True)
class Cell:
    name: str
    body: str
    """In ONNX's text form. It reads x, the weights and each state s, and gives y and new_s."""
    states: dict[str, Sizes]
    """Without the batch axis."""
    weights: dict[str, Sizes]
    features: int
    steps: int
    batch: int

    def __str__(self) -> str:
        state = "x".join(map(str, next(iter(self.states.values()))))
        return f"{self.name} {self.features}→{state}, T {self.steps}, B {self.batch}"

    def step(self) -> onnx.GraphProto:
        inputs = ", ".join(f"float[] {name}" for name in [*self.states, "x"])
        outputs = "".join(f"float[] new_{name}, " for name in self.states)
        return onnx.parser.parse_graph(f"step ({inputs}) => ({outputs}float[] y) {{{self.body}}}")

    def first_states(self) -> list[NDArray[np.float32]]:
        return [np.zeros((self.batch, *sizes), np.float32) for sizes in self.states.values()]

    def draw(self) -> tuple[dict[str, NDArray[np.float32]], NDArray[np.float32]]:
        """The weights, and a sequence."""
        rng = np.random.default_rng(0)
        weights = {
            name: rng.uniform(-1, 1, sizes).astype(np.float32) / np.float32(sizes[0] ** 0.5)
            for name, sizes in self.weights.items()
        }
        return weights, rng.standard_normal((self.steps, self.batch, self.features), np.float32)

    def model(self) -> onnx.ModelProto:
        """From "xs" to "ys", both time-major."""
        weights, xs = self.draw()
        first = {f"first_{s}": x for s, x in zip(self.states, self.first_states(), strict=True)}
        results = [*(f"last_{name}" for name in self.states), "ys"]
        graph = helper.make_graph(
            [
                helper.make_node(
                    "Scan", [*first, "xs"], results, body=self.step(), num_scan_inputs=1
                )
            ],
            self.name,
            [helper.make_tensor_value_info("xs", onnx.TensorProto.FLOAT, xs.shape)],
            [helper.make_tensor_value_info("ys", onnx.TensorProto.FLOAT, [None] * 3)],
            [numpy_helper.from_array(x, name) for name, x in (weights | first).items()],
        )
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)


def _ints(name: str, *values: int) -> str:
    return f"{name} = Constant<value_ints={list(values)}>()"


def _four_gates(features: int, units: int) -> dict[str, Sizes]:
    return {"W": (features, 4 * units), "R": (units, 4 * units), "B": (4 * units,)}


def _resetting_lstm(features: int, units: int, steps: int, batch: int) -> Cell:
    """The state is cleared where the first feature marks the start of an episode."""
    body = f"""{_ints("zero", 0)} {_ints("one", 1)} limit = Constant<value_float=1.3>()
        mark = Slice(x, zero, one, one) goes_on = Less(mark, limit) mask = Cast<to=1>(goes_on)
        old_h = Mul(h, mask) old_c = Mul(c, mask)
        a = MatMul(x, W) b = MatMul(old_h, R) ab = Add(a, b) z = Add(ab, B)
        zi, zf, zo, zg = Split<axis=1, num_outputs=4>(z)
        i = Sigmoid(zi) f = Sigmoid(zf) o = Sigmoid(zo) g = Tanh(zg)
        kept = Mul(f, old_c) added = Mul(i, g) new_c = Add(kept, added)
        t = Tanh(new_c) new_h = Mul(o, t) y = Identity(new_h)"""
    states: dict[str, Sizes] = {"h": (units,), "c": (units,)}
    return Cell(
        "Resetting LSTM", body, states, _four_gates(features, units), features, steps, batch
    )


def _normalised_lstm(features: int, units: int, steps: int, batch: int) -> Cell:
    body = """a = MatMul(x, W) na = LayerNormalization(a, Gx, B)
        b = MatMul(h, R) nb = LayerNormalization(b, Gh) z = Add(na, nb)
        zi, zf, zo, zg = Split<axis=1, num_outputs=4>(z)
        i = Sigmoid(zi) f = Sigmoid(zf) o = Sigmoid(zo) g = Tanh(zg)
        kept = Mul(f, c) added = Mul(i, g) new_c = Add(kept, added)
        nc = LayerNormalization(new_c, Gc) t = Tanh(nc) new_h = Mul(o, t) y = Identity(new_h)"""
    weights = _four_gates(features, units) | {
        "Gx": (4 * units,),
        "Gh": (4 * units,),
        "Gc": (units,),
    }
    states: dict[str, Sizes] = {"h": (units,), "c": (units,)}
    return Cell("Layer-norm LSTM", body, states, weights, features, steps, batch)


def _slstm(features: int, units: int, steps: int, batch: int) -> Cell:
    """Both gates are exponential, and m is the logarithm of a scale that keeps them in range."""
    body = """a = MatMul(x, W) b = MatMul(h, R) ab = Add(a, b) z = Add(ab, B)
        zi, zf, zo, zg = Split<axis=1, num_outputs=4>(z)
        lf = Add(zf, m) new_m = Max(lf, zi) di = Sub(zi, new_m) df = Sub(lf, new_m)
        i = Exp(di) f = Exp(df) o = Sigmoid(zo) g = Tanh(zg)
        kept = Mul(f, c) added = Mul(i, g) new_c = Add(kept, added)
        fn = Mul(f, n) new_n = Add(fn, i) mean = Div(new_c, new_n)
        new_h = Mul(o, mean) y = Identity(new_h)"""
    states: dict[str, Sizes] = dict.fromkeys("hcnm", (units,))
    return Cell("sLSTM", body, states, _four_gates(features, units), features, steps, batch)


def _min_gru(features: int, units: int, steps: int, batch: int) -> Cell:
    body = """one = Constant<value_float=1.0>()
        a = MatMul(x, Wz) ab = Add(a, Bz) z = Sigmoid(ab) b = MatMul(x, Wh) g = Add(b, Bh)
        rest = Sub(one, z) kept = Mul(rest, h) added = Mul(z, g)
        new_h = Add(kept, added) y = Identity(new_h)"""
    matrix = (features, units)
    weights: dict[str, Sizes] = {"Wz": matrix, "Wh": matrix, "Bz": (units,), "Bh": (units,)}
    return Cell("minGRU", body, {"h": (units,)}, weights, features, steps, batch)


def _selective_scan(channels: int, order: int, steps: int, batch: int) -> Cell:
    rank = channels // 16
    body = f"""{_ints("one", 1)} {_ints("two", 2)}
        low = MatMul(x, Down) up = MatMul(low, Up) raw = Add(up, Bias) delta = Softplus(raw)
        b = MatMul(x, Wb) c = MatMul(x, Wc) ub = Unsqueeze(b, one) uc = Unsqueeze(c, one)
        rates = Exp(LogA) A = Neg(rates) ud = Unsqueeze(delta, two) dA = Mul(ud, A) a = Exp(dA)
        dx = Mul(delta, x) ux = Unsqueeze(dx, two) added = Mul(ux, ub)
        kept = Mul(a, s) new_s = Add(kept, added)
        read = Mul(new_s, uc) sum = ReduceSum<keepdims=0>(read, two)
        skip = Mul(x, D) y = Add(sum, skip)"""
    weights: dict[str, Sizes] = {"Down": (channels, rank), "Up": (rank, channels)}
    weights |= dict.fromkeys(("Wb", "Wc", "LogA"), (channels, order))
    weights |= dict.fromkeys(("Bias", "D"), (channels,))
    return Cell("Mamba", body, {"s": (channels, order)}, weights, channels, steps, batch)


def _gated_delta(heads: int, size: int, steps: int, batch: int) -> Cell:
    width = heads * size
    body = f"""{_ints("rows", -1, heads, 1, size)} {_ints("each", -1, heads, 1, 1)}
        {_ints("flat", -1, width)} {_ints("last", 3)}
        fq = MatMul(x, Q) fk = MatMul(x, K) fv = MatMul(x, V)
        q = Reshape(fq, rows) long = Reshape(fk, rows) v = Reshape(fv, rows)
        squares = Mul(long, long) total = ReduceSum(squares, last) norm = Sqrt(total)
        k = Div(long, norm) column = Transpose<perm=[0,1,3,2]>(k)
        fa = MatMul(x, Wa) sa = Sigmoid(fa) alpha = Reshape(sa, each)
        fb = MatMul(x, Wb) sb = Sigmoid(fb) beta = Reshape(sb, each)
        decayed = Mul(alpha, s) recalled = MatMul(k, decayed) miss = Sub(v, recalled)
        update = Mul(beta, miss) added = Mul(column, update) new_s = Add(decayed, added)
        out = MatMul(q, new_s) y = Reshape(out, flat)"""
    weights: dict[str, Sizes] = dict.fromkeys("QKV", (width, width))
    weights |= dict.fromkeys(("Wa", "Wb"), (width, heads))
    return Cell("Gated delta", body, {"s": (heads, size, size)}, weights, width, steps, batch)


def _attending_rnn(features: int, units: int, places: int, steps: int, batch: int) -> Cell:
    """A gated cell that reads a memory by additive attention."""
    body = f"""{_ints("one", 1)} {_ints("two", 2)}
        query = MatMul(h, Q) uq = Unsqueeze(query, one) keys = MatMul(Memory, K)
        pairs = Add(uq, keys) t = Tanh(pairs) parts = Mul(t, Score)
        scores = ReduceSum<keepdims=0>(parts, two) shares = Softmax(scores)
        context = MatMul(shares, Memory) all = Concat<axis=1>(x, context, h)
        a = MatMul(all, W) z = Add(a, B) zu, zg = Split<axis=1, num_outputs=2>(z)
        u = Sigmoid(zu) g = Tanh(zg) gap = Sub(g, h) move = Mul(u, gap)
        new_h = Add(h, move) y = Identity(new_h)"""
    weights: dict[str, Sizes] = {"Q": (units, units), "K": (units, units), "Score": (units,)}
    weights |= {"Memory": (places, units), "W": (features + 2 * units, 2 * units)}
    weights |= {"B": (2 * units,)}
    return Cell("Attention decoder", body, {"h": (units,)}, weights, features, steps, batch)


CELLS = (
    _resetting_lstm(24, 64, steps=200, batch=16),
    _normalised_lstm(32, 96, steps=150, batch=1),
    _normalised_lstm(64, 192, steps=80, batch=24),
    _slstm(48, 96, steps=120, batch=12),
    _min_gru(96, 192, steps=300, batch=6),
    _selective_scan(96, 16, steps=300, batch=1),
    _selective_scan(192, 8, steps=160, batch=12),
    _gated_delta(3, 48, steps=100, batch=4),
    _attending_rnn(48, 128, 24, steps=50, batch=12),
)
