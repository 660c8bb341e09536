import numpy as np
import pytest
from onnx import TensorProto, helper

import recurra
from support.math_ops import FLOATS, TOLERANCES, assert_same
from support.models import make_model
from support.oracles import assert_close, run_onnxruntime, run_recurra, run_unoptimized


def node(op, inputs, output, **attributes):
    return helper.make_node(op, inputs.split(), [output], name=output, **attributes)


def steps_of(model, feeds):
    return [row[0] for row in recurra.Session(model, threads=1)._engine.profile(feeds)]


def normal(shape, dtype=np.float32, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def random_chain(rng, dtype):
    unary = ["Neg", "Abs", "Relu", "Sign"]
    binary = ["Add", "Add", "Sub", "Mul", "Mul", "Max", "Min"]
    if dtype in FLOATS:
        unary += ["Sigmoid", "Tanh", "HardSwish", "Elu", "Softplus", "Floor", "Sin", "Gelu", "Log"]
        binary += ["Div"]
    shape = rng.choice([1, 3, 8, 21, 50], 3)
    feeds = {
        name: (normal(np.where(rng.random(3) < 0.3, 1, shape), seed=seed) * 3).astype(dtype)
        for seed, name in enumerate("abcd")
    }
    names, nodes = [*feeds, "zero", "two"], []
    for index in range(rng.integers(2, 60)):
        # Mostly the newest values, so that chains grow long.
        x, y, z = (names[-min(len(names), rng.geometric(0.3))] for _ in range(3))
        name, kind = f"v{index}", rng.random()
        if kind < 0.3:
            nodes.append(node(rng.choice(unary), x, name))
        elif kind < 0.8:
            nodes.append(node(rng.choice(binary), f"{x} {rng.choice([y, *feeds])}", name))
        else:
            nodes.append(node("Greater", f"{x} {rng.choice([y, 'zero'])}", f"{name}?"))
            nodes.append(node("Mul", f"{z} {x}", f"{name}*"))
            to = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
            chosen = node("Where", f"{name}? {x} {name}*", name)
            nodes.append(chosen if kind < 0.93 else node("Cast", f"{name}?", name, to=to))
        names.append(name)
    outputs = list(dict.fromkeys([names[-1], rng.choice(names[6:])]))
    return make_model(nodes, feeds, outputs, {"zero": dtype(0), "two": dtype(2)}), feeds


@pytest.mark.parametrize("seed", range(200))
def test_random_chains_give_the_same_values_fused(seed):
    dtype = [np.float32, np.float32, np.float32, np.float16, np.float64, np.int8][seed % 6]
    model, feeds = random_chain(np.random.default_rng(seed), dtype)
    for got, wanted in zip(run_recurra(model, feeds), run_unoptimized(model, feeds), strict=True):
        assert_same(got, wanted)


CHAINS = {
    "hard_swish": [
        node("Add", "x three", "a"),
        node("Clip", "a zero six", "b"),
        node("Mul", "x b", "c"),
        node("Div", "c six", "y"),
    ],
    "spelled_out_prelu": [
        node("Greater", "x zero", "a"),
        node("Mul", "slope x", "b"),
        node("Where", "a x b", "y"),
    ],
    "magnitude": [
        node("Pow", "x two", "a"),
        node("Add", "a three", "b"),
        node("Pow", "b half", "y"),
    ],
    "mask": [
        node("Less", "x slope", "a"),
        node("Not", "a", "b"),
        node("Cast", "b", "c", to=TensorProto.FLOAT),
        node("Mul", "c x", "y"),
    ],
}


@pytest.mark.parametrize("name", CHAINS)
def test_a_chain_is_one_step(name):
    numbers = {"zero": 0, "half": 0.5, "two": 2, "three": 3, "six": 6, "slope": normal((12, 1))}
    feeds = {"x": normal((2, 12, 65)) * 3}
    model = make_model(CHAINS[name], feeds, ["y"], {k: np.float32(v) for k, v in numbers.items()})
    assert steps_of(model, feeds) == ["Elementwise"]
    assert_close(run_recurra(model, feeds)[0], run_onnxruntime(model, feeds)[0], 1e-6)


def test_a_chain_of_thousands_of_nodes():
    feeds = {"v0": np.arange(9, dtype=np.float32)}
    nodes = [node("Add", f"v{i} v0", f"v{i + 1}") for i in range(3000)]
    assert_same(run_recurra(make_model(nodes, feeds, ["v3000"]), feeds)[0], feeds["v0"] * 3001)


def test_an_error_in_a_chain_names_the_models_node():
    feeds = {"x": normal((2, 3)), "w": normal(4)}
    nodes = [node("Add", "x w", "culprit"), node("Relu", "culprit", "y")]
    with pytest.raises(recurra.Error, match=r'Add node "culprit".*\[2, 3\] and \[4\]'):
        run_recurra(make_model(nodes, feeds, ["y"]), feeds)


def test_an_omitted_input_in_a_chain_is_an_error():
    feeds = {"x": normal(3)}
    nodes = [helper.make_node("Add", ["", "x"], ["a"], name="culprit"), node("Relu", "a", "y")]
    with pytest.raises(recurra.Error, match=r'Add node "culprit".*input 0'):
        run_recurra(make_model(nodes, feeds, ["y"]), feeds)


def layer_norm(axes, variance_axes=None, square=("Pow", "d two")):
    return [
        node("ReduceMean", "x", "mean", axes=axes),
        node("Sub", "x mean", "d"),
        node(*square, "square"),
        node("ReduceMean", "square", "variance", axes=variance_axes or axes),
        node("Add", "variance epsilon", "padded"),
        node("Sqrt", "padded", "deviation"),
        node("Div", "d deviation", "unit"),
        node("Mul", "scale unit", "scaled"),
        node("Add", "scaled bias", "y"),
    ]


def softmax(axis, sum_axis, last):
    return [
        node("ReduceMax", "x", "peak", axes=[axis]),
        node("Sub", "x peak", "shifted"),
        node("Exp", "shifted", "weights"),
        node("ReduceSum", "weights", "total", axes=[sum_axis]),
        node("Log", "total", "log"),
        last,
    ]


# The nodes, the outputs, the shape of the scale, and the op that they become if any.
SPELLED_OUT = {
    "last_axis": (layer_norm([-1]), ["y"], (16,), "Standardize"),
    "two_axes": (layer_norm([1, 2], square=("Mul", "d d")), ["y"], (5, 16), "Standardize"),
    "middle_axis": (layer_norm([1]), ["y"], (5, 1), "Standardize"),
    "scale_adds_an_axis": (layer_norm([2]), ["y"], (2, 1, 1, 16), "Standardize"),
    "parts_are_outputs": (layer_norm([2]), ["y", "mean", "unit"], (16,), "Standardize"),
    "axes_differ": (layer_norm([2], [1]), ["y"], (16,), None),
    "not_a_square": (layer_norm([2], square=("Pow", "d four")), ["y"], (16,), None),
    "softmax": (softmax(1, 1, node("Div", "weights total", "y")), ["y"], (), "Softmax"),
    "log_softmax": (softmax(2, 2, node("Sub", "shifted log", "y")), ["y"], (), "LogSoftmax"),
    "sum_over_another_axis": (softmax(1, 2, node("Div", "weights total", "y")), ["y"], (), None),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", SPELLED_OUT)
def test_spelled_out_normalizations(name, dtype):
    nodes, outputs, scale, fused = SPELLED_OUT[name]
    numbers = {"two": 2, "four": 4, "epsilon": 0.01, "scale": normal(scale), "bias": normal(16)}
    feeds = {"x": normal((3, 5, 16), dtype)}
    model = make_model(nodes, feeds, outputs, {k: dtype(v) for k, v in numbers.items()}, opset=11)
    found = {"Standardize", "Softmax", "LogSoftmax"} & set(steps_of(model, feeds))
    assert found == ({fused} if fused else set())
    for got, wanted in zip(run_recurra(model, feeds), run_onnxruntime(model, feeds), strict=True):
        assert_close(got, wanted, TOLERANCES[dtype])


@pytest.mark.parametrize("perm", [(0, 2, 1), (2, 0, 1)], ids=str)
def test_a_chain_between_two_transposes_moves_nothing(perm):
    feeds = {"x": normal((3, 20, 9))}
    turned = feeds["x"].transpose(perm)
    weights = {"w": normal(turned.shape, seed=1), "b": normal((turned.shape[1], 1), seed=2)}
    nodes = [
        node("Transpose", "x", "t", perm=perm),
        node("Mul", "t w", "a"),
        node("Add", "a b", "c"),
        node("Transpose", "c", "y", perm=np.argsort(perm).tolist()),
    ]
    model = make_model(nodes, feeds, ["y"], weights)
    wanted = (turned * weights["w"] + weights["b"]).transpose(np.argsort(perm))
    assert_same(run_recurra(model, feeds)[0], wanted)
    assert steps_of(model, feeds) == ["Elementwise"]
