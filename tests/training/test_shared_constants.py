"""Constants that several nodes read, whether the model shares them or an exporter merged them."""

import numpy as np
import onnx
import pytest
import torch
from onnx import numpy_helper
from torch.nn import functional

import recurra
from support import merged_biases
from support.models import parse_model
from support.oracles import assert_close, run_onnxruntime
from support.training import assert_same_weights

RNG = np.random.default_rng(0)
X, TARGET = RNG.standard_normal((2, 6, 3)) + 1
MATRICES = {name: RNG.standard_normal((3, 3)) for name in "WV"}
ZEROS, ONES = np.zeros(3), np.ones(3)
# All is float64, so only the order of sums differs.
TOLERANCE = 1e-10


def model_of(body, constants):
    model = parse_model(f"g (double[n,3] x) => (double[n,3] y) {{ {body} }}")
    for name, array in (MATRICES | constants).items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(array), name))
    return model


def trainer_of(model, **options):
    return recurra.Trainer(
        model, optimizer=recurra.optim.SGD(0.05), threads=1, **{"tied": []} | options
    )


def saved_tensors(trainer):
    """For each node of the saved model, by its output: the initializers that it reads."""
    graph = onnx.load_from_string(trainer.serialize()).graph
    arrays = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    return {node.output[0]: [arrays.get(name) for name in node.input] for node in graph.node}


def test_a_merged_bias_that_a_branch_captures_is_split_and_saved():
    body = """p = MatMul(x, W) h = Add(p, b) y = If<
        then_branch = t () => (double[n,3] r) { q = MatMul(h, V) r = Add(q, b) },
        else_branch = e () => (double[n,3] s) { s = Neg(h) }>(yes)"""
    trainer = trainer_of(model_of(body, {"b": ZEROS, "yes": True}))
    trainer.step({"x": X}, TARGET)

    w, v, b, c = (torch.tensor(a, requires_grad=True) for a in [*MATRICES.values(), ZEROS, ZEROS])

    def net():
        return (torch.tensor(X) @ w + b) @ v + c

    functional.mse_loss(net(), torch.tensor(TARGET)).backward()
    torch.optim.SGD([w, v, b, c], 0.05).step()
    assert_close(run_onnxruntime(trainer.serialize(), {"x": X})[0], net().detach(), TOLERANCE)


def test_each_loop_scan_and_branch_gets_a_bias_of_its_own():
    optimizer = recurra.optim.SGD(0.05, momentum=0.9)
    trainer = recurra.Trainer(merged_biases.merged_model(), optimizer=optimizer, tied=[])
    feeds = {"x": merged_biases.X}
    for _ in range(2):
        trainer.step(feeds, merged_biases.TARGET)
    onnx.checker.check_model(trainer.serialize())
    (saved,) = run_onnxruntime(trainer.serialize(), feeds)
    assert_close(saved, merged_biases.output_after(2), TOLERANCE)


def test_a_bias_that_two_layers_read_is_split_with_a_warning_unless_it_is_tied():
    model = model_of("p = MatMul(x, W) h = Add(p, b) q = MatMul(h, V) y = Add(q, b)", {"b": ZEROS})
    with pytest.warns(UserWarning, match=r'Trained apart.*\[\["b", "b~2"\]\]'):
        apart = trainer_of(model, tied=None).gradients({"x": X}, TARGET)
    tied = trainer_of(model, tied=[["b", "b~2"]])
    assert_close(tied.gradients({"x": X}, TARGET)["b"], apart["b"] + apart["b~2"], TOLERANCE)
    tied.step({"x": X}, TARGET)
    saved = saved_tensors(tied)
    assert saved["h"][1].any() and np.array_equal(saved["h"][1], saved["y"][1])
    assert trainer_of(model, frozen=["b*"]).trainable == ["V", "W", "b~2"]


HIDERS = {
    "input": """Scan(t) <num_scan_inputs = 1,
        body = s (double[3] b) => (double[3] o) { o = Neg(b) }>""",
    "initializer": """Scan(t) <num_scan_inputs = 1, body = s (double[3] row) => (double[3] o)
        <double[3] b = {1, 2, 3}> { o = Sub(row, b) }>""",
    "node": """Scan(t) <num_scan_inputs = 1,
        body = s (double[3] row) => (double[3] o) { b = Neg(row) o = Neg(b) }>""",
    "nothing": "Scan(t) <num_scan_inputs = 1, body = s (double[3] row) => (double[3] b) {}>",
}


@pytest.mark.parametrize("inner", HIDERS.values(), ids=HIDERS.keys())
def test_a_split_bias_reaches_as_far_as_its_name_is_not_hidden(inner):
    body = f"""p = MatMul(x, W) h = Add(p, b) y = If<
        then_branch = t () => (double[n,3] r) {{
            q = MatMul(h, V) t = Add(q, b) u = {inner} v = Sin(u) r = Add(t, v) }},
        else_branch = e () => (double[n,3] s) {{ s = Neg(h) }}>(yes)"""
    trainer = trainer_of(model_of(body, {"b": ZEROS, "yes": True}), trainable=["*", "b~2"])
    trainer.step({"x": X}, TARGET)
    assert {"b", "b~2"} <= set(trainer.trainable)
    # ONNX Runtime refuses most of these graphs.
    (saved,) = recurra.Session(trainer.serialize()).run(None, {"x": X})
    assert_close(np.mean((saved - TARGET) ** 2), trainer.evaluate({"x": X}, TARGET), TOLERANCE)


def norm(x, y):
    return f"{y}, {y}m, {y}v = BatchNormalization<training_mode=1>({x}, gain, shift, mean, var)"


TWO_NORMS = f"p = MatMul(x, W) {norm('p', 'h')} q = MatMul(h, V) {norm('q', 'y')}"


@pytest.mark.parametrize("merged", [True, False], ids=["two_fresh_layers", "one_layer_twice"])
def test_batch_norms_that_read_one_running_mean(merged):
    gain, shift, mean, var = (ONES, ZEROS, ZEROS, ONES) if merged else RNG.uniform(1, 2, (4, 3))
    constants = {"gain": gain, "shift": shift, "mean": mean, "var": var}
    trainer = trainer_of(model_of(TWO_NORMS, constants))
    trainer.step({"x": X}, TARGET)

    h, first = torch.tensor(X), torch.tensor(mean)
    means = [first, first.clone() if merged else first]
    for matrix, running in zip(MATRICES.values(), means, strict=True):
        h = functional.batch_norm(
            h @ torch.tensor(matrix), running, *map(torch.tensor, (var, gain, shift)), training=True
        )
    saved = saved_tensors(trainer)
    # The model's momentum and epsilon are float32.
    assert_close([saved["h"][3], saved["y"][3]], torch.stack(means), 1e-6)
    output = run_onnxruntime(trainer.serialize(), {"x": X})[0]
    assert_close(trainer.evaluate({"x": X}, TARGET), np.mean((output - TARGET) ** 2), 1e-6)


def test_a_running_mean_leaves_the_zeros_that_it_was_merged_with():
    body = f"c = Sub(x, mean) p = MatMul(c, W) {norm('p', 'y')}"
    trainer = trainer_of(model_of(body, {"gain": ONES, "shift": ZEROS, "mean": ZEROS, "var": ONES}))
    trainer.step({"x": X}, TARGET)
    saved = saved_tensors(trainer)
    np.testing.assert_array_equal(saved["c"][1], ZEROS)
    assert_close(saved["y"][3], 0.1 * (X @ MATRICES["W"]).mean(0), 1e-6)


def test_weights_that_training_has_made_equal_resume_apart(tmp_path):
    body = "p = MatMul(x, W) q = MatMul(x, V) a = Add(p, val_1) b = Add(q, val_2) y = Add(a, b)"
    model = model_of(body, {"val_1": ZEROS, "val_2": ZEROS})
    model.producer_name = "pytorch"
    trainer = trainer_of(model)
    trainer.step({"x": X}, TARGET)
    trainer.checkpoint(tmp_path / "last.onnx")
    resumed = recurra.Trainer.resume(tmp_path / "last.onnx", threads=1)
    for each in (trainer, resumed):
        each.step({"x": X}, TARGET)
    assert_same_weights(resumed, trainer)
