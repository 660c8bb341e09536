"""Steps, anchors, weights and saved models."""

import os

import numpy as np
import onnx
import pytest

import popart
from support.oracles import assert_close, run_onnxruntime
from support.popart_runs import (
    GRADIENT,
    cell_stack,
    device_weight,
    host_weight,
    open_session,
    regression,
    step,
    uniform,
)

ANCHORS = {
    "All": (("all",), lambda y: y),
    "Final": (("FINAL",), lambda y: y[-1:, -1:]),
    "EveryN": (
        ("EveryN", 2),
        lambda y: y.reshape(-1, *y.shape[2:])[1::2].reshape(-1, *y.shape[1:]),
    ),
    "Sum": (("Sum",), lambda y: y.sum((0, 1), keepdims=True)),
}


def negation(dtype="FLOAT"):
    builder = popart.Builder()
    return builder, builder.aiOnnx.neg([builder.addInputTensor(dtype, [1, 2], "x")])


@pytest.mark.parametrize("dtype", ["float32", "float16", "int32"])
@pytest.mark.parametrize("loops", [(2, 1, 1), (4, 3, 1), (6, 2, 2), (2, 1, 3)], ids=str)
@pytest.mark.parametrize(("arguments", "select"), ANCHORS.values(), ids=ANCHORS.keys())
def test_anchors_hold_their_batches(arguments, select, loops, dtype):
    builder, y = negation(dtype)
    session = open_session(
        builder,
        {y: popart.AnchorReturnType(*arguments)},
        batches=loops[0],
        enableGradientAccumulation=True,
        accumulationFactor=loops[1],
        enableReplicatedGraphs=True,
        replicatedGraphCount=loops[2],
    )
    x = np.arange(2 * np.prod(loops), dtype=dtype).reshape(*loops, 1, 2)
    wanted = select(-x)
    wanted = wanted.reshape([size for size in wanted.shape[:3] if size != 1] + [1, 2])
    for _ in range(2):
        np.testing.assert_array_equal(step(session, {"x": x})[y], wanted.astype(dtype), strict=True)


@pytest.mark.parametrize(
    ("mode", "mean", "spread"),
    [("Zeros", 0, 0), ("RandomNormal", 0, 1), ("RandomUniform", 0.5, 0.29)],
)
def test_synthetic_data_takes_the_place_of_the_inputs(mode, mean, spread):
    builder, y = negation()
    session = open_session(
        builder, [y], batches=5000, syntheticDataMode=popart.SyntheticDataMode[mode]
    )
    got = -step(session, {})[y]
    assert (got.mean(), got.std()) == pytest.approx((mean, spread), abs=0.05)


@pytest.mark.parametrize(
    ("dtype", "least", "most"), [("BOOL", 0, 1), ("INT8", -128, 127), ("UINT8", 0, 255)]
)
def test_uniform_synthetic_bytes_take_every_value(dtype, least, most):
    builder = popart.Builder()
    y = builder.aiOnnx.cast([builder.addInputTensor(dtype, [10_000])], "FLOAT")
    session = open_session(builder, [y], syntheticDataMode=popart.SyntheticDataMode.RandomUniform)
    assert np.unique(step(session, {})[y]).tolist() == list(range(least, most + 1))


def test_replicas_share_a_broadcast_input_and_need_no_unused_one():
    builder = popart.Builder()
    shared = builder.addInputTensor(
        "FLOAT", [1], popart.InputSettings(popart.ReplicatedStreamMode.Broadcast)
    )
    builder.addInputTensor("FLOAT", [1], "unused")
    y = builder.aiOnnx.neg([shared])
    session = open_session(
        builder, [y], batches=2, enableReplicatedGraphs=True, replicatedGraphCount=3
    )
    assert step(session, {shared: np.float32([1, 2])})[y].ravel().tolist() == [-1] * 3 + [-2] * 3


def test_an_anchor_array_may_be_the_input_too():
    builder, y = negation()
    session = open_session(builder, [y], batches=3)
    memory = np.arange(8, dtype=np.float32)
    session.run(popart.PyStepIO({"x": memory[:6]}, {y: memory[2:]}))
    np.testing.assert_array_equal(memory[2:], -np.arange(6))


def test_step_arrays_are_read_on_each_run():
    builder, y = negation()
    session = open_session(builder, [y])
    x, anchors = np.zeros((1, 2), np.float32), session.initAnchorArrays()
    stepio = popart.PyStepIO({"x": x}, anchors)
    x += 3
    session.run(stepio)
    np.testing.assert_array_equal(anchors[y], [[-3, -3]])


def test_callbacks_give_and_take_one_batch_at_a_time():
    builder, y = negation()
    x, results = uniform(3, 1, 2), np.zeros((3, 1, 2), np.float32)
    inputs, outputs, done = iter(x), iter(results), []
    stepio = popart.PyStepIOCallback(
        lambda id, prefetch: next(inputs), done.append, lambda id: next(outputs), done.append
    )
    open_session(builder, [y], batches=3).run(stepio)
    np.testing.assert_array_equal(results, -x)
    assert done == ["x"] * 3 + [y] * 3


def test_gradient_anchors_of_inputs_intermediates_and_weights():
    builder = popart.Builder()
    x = builder.addInputTensor("FLOAT", [3])
    w = builder.addInitializedInputTensor(uniform(3, seed=1))
    unused = builder.addInitializedInputTensor(uniform(2))
    same = builder.aiOnnx.identity([x])
    y = builder.aiOnnx.add([builder.aiOnnx.mul([same, w]), x])
    loss = builder.aiGraphcore.identityloss([y], popart.ReductionType.Sum)
    wanted = {
        w: uniform(3, seed=1) * 0.95 - 0.1 * uniform(3),
        GRADIENT + x: uniform(3, seed=1) + 1,
        GRADIENT + same: uniform(3, seed=1),
        GRADIENT + w: uniform(3),
        GRADIENT + unused: np.zeros(2),
        GRADIENT + loss: 1.0,
    }
    session = open_session(builder, list(wanted), loss=loss, optimizer=popart.ConstSGD(0.1, 0.5))
    for id, got in step(session, {x: uniform(3)}).items():
        assert_close(got, wanted[id], 1e-6, id)
    np.testing.assert_array_equal(device_weight(session, unused), uniform(2))


def test_the_host_and_the_device_have_weights_of_their_own():
    builder, loss, weights = regression()
    session = open_session(builder, [loss], loss=loss)
    feeds = {"x": uniform(2, 3)}
    first = step(session, feeds)[loss]
    np.testing.assert_array_equal(host_weight(session, "w"), weights["w"])
    session.weightsFromHost()
    assert step(session, feeds)[loss] == first
    assert not np.array_equal(device_weight(session, "w"), weights["w"])
    session.writeWeights(popart.PyWeightsIO({id: 0 * array for id, array in weights.items()}))
    assert step(session, feeds)[loss] > 0
    session.weightsFromHost()
    assert step(session, feeds)[loss] == 0


@pytest.mark.parametrize("constant", [True, False])
def test_trained_weights_move_to_inference_and_to_other_runtimes(tmp_path, constant):
    builder, feeds, y, loss = cell_stack(2)
    builder.addOutputTensor(loss)
    training = open_session(builder, [y], loss=loss, optimizer=popart.Adam())
    inference = open_session(builder, [y, loss], constantWeights=constant)
    before = step(inference, feeds)[y]
    step(training, feeds)
    path = tmp_path / "trained.onnx"
    training.modelToHost(path)
    wanted = step(training, feeds)[y]
    inference.resetHostWeights(str(path))
    np.testing.assert_array_equal(step(inference, feeds)[y], before)
    inference.weightsFromHost()
    after = step(inference, feeds)
    assert_close(after[y], wanted, 1e-6)
    assert np.abs(after[y] - before).max() > 0.01
    onnx.checker.check_model(path, full_check=True)
    assert [t.name for t in onnx.load(path).graph.initializer] == ["w0", "r0", "w1", "r1"]
    assert_close(run_onnxruntime(path, feeds)[0], after[loss], 1e-5)


def test_a_saved_model_resumes_with_the_optimizers_state(tmp_path):
    builder, loss, _ = regression()
    feeds, path = {"x": uniform(2, 3)}, tmp_path / "saved.onnx"
    unbroken = open_session(builder, [], loss=loss, optimizer=popart.Adam())
    step(unbroken, feeds)
    unbroken.modelToHost(path)
    resumed = open_session(path, [], loss=loss, optimizer=popart.Adam())
    reset = open_session(builder, [], loss=loss, optimizer=popart.Adam())
    reset.resetHostWeights(path)
    reset.weightsFromHost()
    for session in (unbroken, resumed, reset):
        step(session, {"x": uniform(2, 3, seed=1)})
        np.testing.assert_array_equal(device_weight(session, "w"), device_weight(unbroken, "w"))


def test_saving_keeps_a_files_permissions_and_replaces_no_pipe(tmp_path):
    builder, path = regression()[0], tmp_path / "private.onnx"
    path.touch(0o600)
    builder.saveModelProto(path)
    assert (path.stat().st_mode & 0o777, path.read_bytes()) == (0o600, builder.getModelProto())
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(popart.popart_exception, match="not a regular file"):
        builder.saveModelProto(tmp_path / "pipe")


def test_float16_trains_as_float32_does():
    results = []
    for dtype in (np.float32, np.float16):
        builder, loss, _ = regression(dtype)
        session = open_session(builder, [loss], loss=loss, batches=4)
        assert step(session, {"x": uniform(4, 2, 3, dtype=dtype)})[loss].dtype == dtype
        results.append(device_weight(session, "w"))
    assert results[1].dtype == np.float16
    assert_close(results[1], results[0], 3e-3)  # A few roundings to 11 bits.


def test_dropout_acts_in_training_alone_and_follows_the_seed():
    builder = popart.Builder()
    x = builder.addInputTensor("FLOAT", [1000])
    (y,) = builder.aiOnnx.dropout([x], 1, 0.25)
    loss = builder.aiGraphcore.identityloss([y], popart.ReductionType.Sum)
    feeds = {x: np.ones((2, 1000), np.float32)}
    assert (step(open_session(builder, [y], batches=2), feeds)[y] == 1).all()
    session = open_session(builder, [y, GRADIENT + x], loss=loss, batches=2)
    session.setRandomSeed(7)
    first, second = step(session, feeds), step(session, feeds)
    np.testing.assert_array_equal(first[y], first[GRADIENT + x])
    assert 0.2 < (first[y] == 0).mean() < 0.3
    assert (first[y][0] != first[y][1]).any() and (first[y] != second[y]).any()
    session.setRandomSeed(7)
    np.testing.assert_array_equal(step(session, feeds)[y], first[y])


def test_numerics_report_scores_each_weight():
    def model(w):
        builder = popart.Builder()
        builder.addInitializedInputTensor(np.array(w, np.float32), "w")
        builder.addInitializedInputTensor(np.array([1]), "count")
        return builder.getModelProto()

    report = popart.NumericsReport(model([1, 1]), model([4, 5]), model([0, 0]), model([0, 2]))
    assert report.getRelativeErrors() == {"w": pytest.approx((9 + 4) / (5 * 2))}
    assert "1.3" in report.fullReport()
    with pytest.raises(popart.popart_exception, match="initializers of B1"):
        popart.NumericsReport(*[model([1, 1])] * 3, model([1]))


def run_with(session, x=None, anchor=None):
    anchors = session.initAnchorArrays()
    anchors = anchors if anchor is None else dict.fromkeys(anchors, anchor)
    session.run(popart.PyStepIO({"x": uniform(2, 2, 3) if x is None else x}, anchors))


MISUSES = {
    'input "x" has shape .2, 3., but a step reads 2': lambda s: run_with(s, x=uniform(2, 3)),
    '"x" is missing': lambda s: step(s, {}),
    "is float64 of shape": lambda s: run_with(s, anchor=np.zeros(2)),
    r"shape \[3\]. Give float32 of shape \[2\]": lambda s: run_with(s, anchor=uniform(3)),
    "cannot be filled in place": lambda s: run_with(s, anchor=uniform(4)[::2]),
    "'v' is no weight": lambda s: s.readWeights(popart.PyWeightsIO({"v": uniform(1)})),
    "Give float32 of shape .3, 4.": lambda s: s.writeWeights(popart.PyWeightsIO({"w": uniform(3)})),
    "'w0' is no weight": lambda s: s.resetHostWeights(cell_stack(1)[0].getModelProto()),
    "cannot write.*model.onnx": lambda s: s.modelToHost("no/such/folder/model.onnx"),
}


@pytest.mark.parametrize(("message", "misuse"), MISUSES.items(), ids=range(len(MISUSES)))
def test_a_misuse_is_named_and_changes_no_weight(message, misuse):
    builder, loss, weights = regression()
    session = open_session(builder, [loss], loss=loss, batches=2)
    with pytest.raises(popart.popart_exception, match=message):
        misuse(session)
    np.testing.assert_array_equal(device_weight(session, "w"), weights["w"])


BAD_SESSIONS = {
    "'y' not in Ir Tensors": {"anchors": ["y"]},
    "inference has no gradient": {"anchors": [GRADIENT + "w"]},
    "Could not find loss tensor": {"anchors": [], "loss": "y"},
    "must be a scalar": {"anchors": [], "loss": "Add:0"},
    "enableGradientAccumulation is False": {"anchors": [], "accumulationFactor": 2},
    "Batches per step is 0": {"anchors": [], "batches": 0},
    "must be a factor": {"anchors": {"x": popart.AnchorReturnType("EveryN", 2)}, "batches": 3},
}


@pytest.mark.parametrize(("message", "arguments"), BAD_SESSIONS.items(), ids=BAD_SESSIONS.keys())
def test_bad_sessions_are_refused(message, arguments):
    with pytest.raises(popart.popart_exception, match=message):
        open_session(regression()[0], **arguments)
