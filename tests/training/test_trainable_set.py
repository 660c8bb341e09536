"""Which tensors are trained."""

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import recurra
from support.models import make_model
from support.oracles import assert_close, run_onnxruntime
from support.training import recurrent_model, sequences

node = helper.make_node
RNG = np.random.default_rng(0)
X = RNG.standard_normal((5, 2, 3)).astype(np.float32)


def random(*shape):
    return RNG.standard_normal(shape).astype(np.float32)


def constant(name, array):
    return node("Constant", [], [name], value=numpy_helper.from_array(array))


def check_saved_model_learns(trainer, feeds, target):
    before = trainer.evaluate(feeds, target)
    for _ in range(5):
        trainer.step(feeds, target)
    after = trainer.evaluate(feeds, target)
    assert after < before
    output = run_onnxruntime(trainer.serialize(), feeds)[0]
    assert_close(np.mean((output - target) ** 2), after, 1e-5)


def test_an_exporters_constants_are_not_weights():
    weights = {"W": random(1, 12, 3), "R": random(1, 12, 4), "B": np.zeros((1, 24), "f")}
    weights |= {"gain": random(2), "shift": random(2), "head": np.zeros((4, 3), "f")}
    fixed = {"h0": np.zeros((1, 2, 4), "f"), "scale": np.float32(0.5), "one": np.ones(1, "f")}
    fixed |= {"offset": random(3), "mean": random(2), "variance": random(2) ** 2}
    fixed |= {"shape": np.array([5, 2, 4]), "spread": random(3), "other": random(3, 3)}
    nodes = [
        node("Add", ["x", "offset"], ["centred"]),
        node("Mul", ["centred", "one"], ["same"]),
        node("GRU", ["same", "W", "R", "B", "", "h0"], ["all"], hidden_size=4),
        node("Reshape", ["all", "shape"], ["h"]),
        node("BatchNormalization", ["h", "gain", "shift", "mean", "variance"], ["normal"]),
        node("MatMul", ["normal", "head"], ["product"]),
        node("Add", ["product", "scale"], ["raised"]),
        node("Mul", ["raised", "spread"], ["y"]),
        node("MatMul", ["y", "other"], ["unjudged"]),
    ]
    model = make_model(nodes, {"x": X}, ["y", "unjudged"], weights | fixed)
    with pytest.warns(UserWarning, match='may be parameters: "offset", "spread"'):
        assert recurra.Trainer(model).trainable == sorted(weights)
    assert "other" in recurra.Trainer(model, trainable=["*"], output="unjudged").trainable


def test_a_first_output_that_needs_few_of_the_weights_is_told():
    nodes = [node("MatMul", ["x", "small"], ["a"]), node("MatMul", ["a", "large"], ["b"])]
    model = make_model(nodes, {"x": X}, ["a", "b"], {"small": random(3, 2), "large": random(2, 9)})
    with pytest.warns(UserWarning, match='first output.*"large".*in output'):
        assert recurra.Trainer(model).trainable == ["small"]


def test_a_free_gain_between_layers_is_a_weight_but_a_mask_is_not():
    weights = {"W": random(3, 3), "gain": np.ones(3, "f"), "shift": random(3), "V": random(3, 3)}
    fixed = {"mask": np.array([1, 0, 1], "f"), "halves": np.full(3, 0.5, "f")}
    steps = [("MatMul", "W"), ("Mul", "gain"), ("Add", "shift"), ("Mul", "mask"), ("Mul", "halves")]
    nodes = [
        node(op, [f"h{at}", name], [f"h{at + 1}"])
        for at, (op, name) in enumerate([*steps, ("MatMul", "V")])
    ]
    model = make_model(nodes, {"h0": X}, ["h6"], weights | fixed)
    with pytest.warns(UserWarning, match='may be fixed buffers: "gain", "shift"'):
        assert recurra.Trainer(model).trainable == sorted(weights)


def test_quantised_weights_and_their_scales_are_not_trained_and_that_is_told():
    constants = {
        "Q": RNG.integers(-9, 9, (3, 3), np.int8),
        "scale": random(3) ** 2,
        "V": random(3, 3),
    }
    nodes = [node("DequantizeLinear", ["Q", "scale"], ["W"]), node("MatMul", ["x", "W"], ["h"])]
    model = make_model([*nodes, node("MatMul", ["h", "V"], ["y"])], {"x": X}, ["y"], constants)
    with pytest.warns(UserWarning, match='quantised: "Q"'):
        assert recurra.Trainer(model).trainable == ["V"]


def test_a_learned_initial_state_is_a_weight():
    weights = {"W": random(1, 4, 3), "R": random(1, 4, 4), "h0": random(1, 2, 4)}
    nodes = [node("RNN", ["x", "W", "R", "", "", "h0"], ["y"], hidden_size=4)]
    assert recurra.Trainer(make_model(nodes, {"x": X}, ["y"], weights)).trainable == sorted(weights)


def test_weights_in_constant_nodes_are_trained_and_saved():
    nodes = [constant("W", random(3, 3)), constant("b", random(3)), constant("c", random())]
    nodes += [node("MatMul", ["x", "W"], ["p"]), node("Add", ["p", "b"], ["q"])]
    nodes += [node("Mul", ["q", "c"], ["y"])]
    trainer = recurra.Trainer(make_model(nodes, {"x": X}, {"y": np.float32}))
    assert trainer.trainable == ["W", "b"]
    check_saved_model_learns(trainer, {"x": X}, X)


def test_a_literal_beside_initializers_is_not_a_weight():
    nodes = [constant("basis", random(3, 3)), node("MatMul", ["x", "basis"], ["p"])]
    nodes += [node("MatMul", ["p", "W"], ["y"])]
    model = make_model(nodes, {"x": X}, ["y"], {"W": random(3, 3)})
    assert recurra.Trainer(model).trainable == ["W"]
    assert recurra.Trainer(model, trainable=["basis", "W"]).trainable == ["W", "basis"]


@pytest.mark.parametrize("flag", [True, False])
def test_weights_captured_by_branches_or_held_in_them(flag):
    def branch(name, nodes, own=()):
        output = helper.make_tensor_value_info(name, TensorProto.FLOAT, None)
        return helper.make_graph(nodes, name, [], [output], own)

    inner = node(
        "If",
        ["flag"],
        ["b"],
        then_branch=branch("c", [node("Identity", ["x"], ["c"])]),
        else_branch=branch(
            "d",
            [node("MatMul", ["x", "held"], ["d"])],
            [numpy_helper.from_array(random(3, 3), "held")],
        ),
    )
    outer = node(
        "If",
        ["flag"],
        ["y"],
        then_branch=branch("a", [node("MatMul", ["x", "captured"], ["a"])]),
        else_branch=branch("b", [inner]),
    )
    feeds = {"x": X, "flag": np.array(flag)}
    trainer = recurra.Trainer(make_model([outer], feeds, {"y": "f"}, {"captured": random(3, 3)}))
    gradients = trainer.gradients(feeds, X)
    assert {name: g.any() for name, g in gradients.items()} == {"captured": flag, "held": not flag}
    check_saved_model_learns(trainer, feeds, X)


def test_equal_weights_stay_apart_and_a_shared_one_stays_one():
    matrix = random(3, 3).astype(np.float64)
    nodes = [node("MatMul", ["x", "A"], ["p"]), node("MatMul", ["p", "B"], ["q"])]
    nodes += [node("MatMul", ["q", "A"], ["y"])]
    x = X[0].astype(np.float64)
    model = make_model(nodes, {"x": x}, ["y"], {"A": matrix, "B": matrix})
    gradients = recurra.Trainer(model, "mean").gradients({"x": x})
    dy = np.full((2, 3), 1 / 6)
    first, last = x.T @ dy @ (matrix @ matrix).T, (x @ matrix @ matrix).T @ dy
    assert_close(gradients["A"], first + last, 1e-12)
    assert_close(gradients["B"], (x @ matrix).T @ dy @ matrix.T, 1e-12)


@pytest.mark.parametrize(
    ("options", "wanted"),
    [
        ({"trainable": ["head*"]}, ["head", "head_bias"]),
        ({"trainable": "R"}, ["R"]),
        ({"frozen": ["W", "*_bias"]}, ["B", "R", "head"]),
        ({"trainable": ["*e*d*"], "frozen": ["head"]}, ["head_bias"]),
    ],
)
def test_frozen_tensors_keep_their_bits(options, wanted):
    model = recurrent_model()
    trainer = recurra.Trainer(model, optimizer=recurra.optim.AdamW(0.01), **options)
    assert trainer.trainable == wanted
    check_saved_model_learns(trainer, *sequences())
    before = recurra.Trainer(model).get_weights()
    after = recurra.Trainer(trainer.serialize()).get_weights()
    assert [name for name in before if not np.array_equal(before[name], after[name])] == wanted


@pytest.mark.parametrize("option", ["trainable", "frozen"])
@pytest.mark.parametrize("name", ["missing", "axis", "x", "z*"])
def test_a_name_that_finds_nothing_is_refused(option, name):
    with pytest.raises(recurra.Error, match=f'{option} names .* the weights are: "B", "R"'):
        recurra.Trainer(recurrent_model(), **{option: [name]})


def test_a_step_with_nothing_to_train_is_refused():
    with pytest.raises(recurra.Error, match="no tensor is trainable"):
        recurra.Trainer(recurrent_model(), frozen=["*"]).step(*sequences())
