"""Where PopART's numbers are not ONNX's or PyTorch's."""

import numpy as np
import onnx
import pytest
import torch
from torch.nn import functional as F

import popart
from support.oracles import assert_close, run_onnxruntime
from support.popart_runs import GRADIENT, device_weight, open_session, step, uniform


def likelihood(logits, labels, between=None, watched=False, **settings):
    """The loss of softmax then nllloss, and its gradient for the logits."""
    builder = popart.Builder()
    x, y = (builder.addInputTensor(popart.TensorInfo(array)) for array in (logits, labels))
    p = builder.aiOnnx.softmax([x], axis=logits.ndim - 1)
    p = between(builder, p) if between else p
    loss = builder.aiGraphcore.nllloss([p, y], **settings)
    anchors = [loss, GRADIENT + (p if watched else x)]
    return step(open_session(builder, anchors, loss=loss), {x: logits, y: labels}).values()


@pytest.mark.parametrize("between", [None, lambda b, p: b.reshape_const(b.aiOnnx, [p], [1, 1, 2])])
@pytest.mark.parametrize(
    ("dtype", "gap", "most"), [("f4", 30, 16.118), ("f4", 200, 16.118), ("f2", 20, 9.704)]
)
def test_a_confident_mistake_has_a_bounded_loss_and_a_whole_gradient(dtype, gap, most, between):
    loss, gradient = likelihood(np.array([[0, gap]], dtype), np.int32([0]), between)
    assert_close(loss, most, 1e-3)
    assert_close(gradient, [[-1, 1]], 1e-6)


@pytest.mark.parametrize("labels", [[[1, 2], [0, 2]], [[2, 2], [2, 2]]], ids=["some", "all"])
def test_ignored_labels_do_not_count(labels):
    x = torch.tensor(uniform(2, 2, 3), requires_grad=True)
    loss, gradient = likelihood(x.detach().numpy(), np.uint32(labels), ignoreIndex=2)
    flat = torch.tensor(labels).view(-1)
    total = F.cross_entropy(x.double().view(4, 3), flat, ignore_index=2, reduction="sum")
    wanted = total / max((flat != 2).sum(), 1)
    wanted.backward()
    assert_close(loss, wanted.detach(), 1e-6)
    assert_close(gradient, x.grad, 1e-6)


def test_the_probabilities_have_a_gradient_when_it_is_an_anchor():
    _, gradient = likelihood(np.float32([[0, 0], [0, 80]]), np.int32([0, 0]), watched=True)
    np.testing.assert_allclose(gradient, [[-1, 0], [-0.5e10, 0]], rtol=1e-5)


def normalization(opset, dtype=np.float32, **fields):
    builder = popart.Builder()
    ids = [builder.addInputTensor(popart.TensorInfo(dtype, [5, 3, 4]), "x")]
    for name, value in {"scale": 1, "bias": 0, "mean": 0, "variance": 1}.items():
        ids.append(builder.addInitializedInputTensor(np.full(3, value, np.float32), name))
    y = getattr(builder, opset).batchnormalization(ids, 5)[0]
    loss = builder.aiGraphcore.l1loss([y], 1)
    return open_session(builder, [y, "mean"], loss=loss, **fields), y


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize(("opset", "lost_degrees"), [("aiOnnx", 0), ("aiGraphcore", 1)])
def test_the_running_variance(opset, lost_degrees, dtype):
    (session, y), x = normalization(opset, dtype), uniform(5, 3, 4, dtype=dtype)
    got, exact = step(session, {"x": x})[y], x.astype(float)
    assert got.dtype == dtype
    assert_close(got, F.batch_norm(torch.tensor(exact), None, None, training=True), 1e-3)
    wanted = 0.9 + 0.1 * exact.var((0, 2), ddof=lost_degrees)
    assert_close(device_weight(session, "variance"), wanted, 1e-6)


def test_each_replica_has_its_own_statistics():
    session, _ = normalization("aiOnnx", enableReplicatedGraphs=True, replicatedGraphCount=2)
    x = uniform(2, 5, 3, 4)
    means = x.mean((1, 3))
    assert_close(step(session, {"x": x})["mean"], 0.1 * means, 1e-5)
    assert_close(step(session, {"x": x})["mean"], 0.19 * means, 1e-5)
    assert_close(device_weight(session, "mean"), 0.19 * means[0], 1e-5)
    session.writeWeights(popart.PyWeightsIO({"mean": np.ones(3, np.float32)}))
    session.weightsFromHost()
    assert_close(step(session, {"x": x})["mean"], 0.9 + 0.1 * means, 1e-5)


@pytest.mark.parametrize(
    ("kind", "accumulation", "wanted"),
    [("All", 1, [-2, -2, -4, -4]), ("All", 2, [0] * 4 + [-4] * 4), ("Final", 2, [-8, -8])],
)
def test_an_anchored_weight_is_the_updated_one_outside_accumulation(kind, accumulation, wanted):
    builder = popart.Builder()
    w = builder.addInitializedInputTensor(np.float32([0]))
    session = open_session(
        builder,
        {w: popart.AnchorReturnType(kind)},
        loss=builder.aiGraphcore.identityloss([w]),
        optimizer=popart.ConstSGD(1),
        batches=2,
        enableGradientAccumulation=True,
        accumulationFactor=accumulation,
        enableReplicatedGraphs=True,
        replicatedGraphCount=2,
    )
    assert step(session, {})[w].ravel().tolist() == wanted


def one_op(build, *arrays, **fields):
    builder = popart.Builder()
    ids = [builder.addInputTensor(popart.TensorInfo(array)) for array in arrays]
    y = build(builder, ids)
    builder.addOutputTensor(y)
    session = open_session(builder, [y], **fields)
    return step(session, dict(zip(ids, arrays, strict=True)))[y], session


def test_a_reduction_over_no_axes_keeps_every_element(tmp_path):
    x = uniform(2, 3)
    got, session = one_op(lambda b, ids: b.aiOnnx.reducel1(ids, axes=[]), x)
    np.testing.assert_array_equal(got, abs(x))
    session.modelToHost(tmp_path / "m.onnx")
    saved = run_onnxruntime(onnx.load(tmp_path / "m.onnx"), {"input": x})
    np.testing.assert_array_equal(saved[0], abs(x))


def test_resize_in_opset_10_rounds_down_as_pytorch_does():
    def build(builder, ids):
        return builder.aiOnnx.resize([*ids, builder.aiOnnx.constant(np.float32([0.7]))])

    assert one_op(build, np.arange(6, dtype=np.float32))[0].tolist() == [0, 1, 2, 4]


def test_a_search_gives_int32():
    x, labels = np.float32([[0, 1], [1, 0]]), np.int32([1, 1])
    got, session = one_op(lambda b, ids: b.aiOnnx.argmax(ids, 1, 0), x)
    np.testing.assert_array_equal(got, np.int32([1, 0]), strict=True)
    wide = np.zeros(2, np.int64)
    session.run(popart.PyStepIO({"input": x}, {"ArgMax:0": wide}))
    assert wide.tolist() == [1, 0]
    hits, _ = one_op(lambda b, x: b.aiOnnx.equal([b.aiOnnx.argmax(x[:1], 1, 0), x[1]]), x, labels)
    assert hits.tolist() == [True, False]


def test_a_float32_scalar_times_float16_is_float16():
    got, _ = one_op(lambda b, ids: b.aiOnnx.mul(ids), np.float32([1e5]), np.float16([0.25, 0.5]))
    np.testing.assert_array_equal(got, np.float16([25000, 50000]), strict=True)


@pytest.mark.parametrize("op", ["matmul", "add", "mul"])
def test_float16_activations_train_float32_weights(op):
    x, start = uniform(3, 3, dtype=np.float16), uniform(3, 3, seed=1)
    builder = popart.Builder()
    ids = [builder.addInputTensor("FLOAT16", [3, 3]), builder.addInitializedInputTensor(start)]
    y = getattr(builder.aiOnnx, op)(ids)
    session = open_session(builder, [y], loss=builder.aiGraphcore.l1loss([y], 9))
    got, w = step(session, {ids[0]: x})[y], torch.tensor(start, requires_grad=True)
    wanted = getattr(torch, op)(torch.tensor(x).double(), w.double())
    wanted.abs().sum().backward()
    assert got.dtype == np.float16
    assert_close(got, wanted.detach(), 1e-3)
    assert_close(device_weight(session, ids[1]), start - 0.1 * w.grad.numpy(), 1e-3)


@pytest.mark.parametrize(("auto_pad", "first"), [("NOTSET", 0), ("SAME_UPPER", 1)])
def test_convtranspose_crops_an_odd_number_at_poparts_end(auto_pad, first, tmp_path):
    x, w = uniform(1, 1, 3), uniform(1, 1, 2)
    got, session = one_op(
        lambda b, ids: b.aiOnnx.convtranspose(ids, output_shape=[3], auto_pad=auto_pad), x, w
    )
    assert_close(got.ravel(), np.convolve(x.ravel(), w.ravel())[first : first + 3], 1e-6)
    session.modelToHost(tmp_path / "m.onnx")
    again = step(open_session(tmp_path / "m.onnx", ["ConvTranspose:0"]), {"input": x, "input/1": w})
    np.testing.assert_array_equal(again["ConvTranspose:0"], got)


@pytest.mark.parametrize("axis", [0, 1])
def test_a_scan_whose_body_keeps_the_axis_joins_its_outputs(axis):
    def build(builder, ids):
        body, shape = builder.createSubgraphBuilder(), [1, 3] if axis == 0 else [4, 1]
        part = body.addInputTensor("FLOAT", shape)
        body.addOutputTensor(body.aiOnnx.concat([part, part], axis))
        return builder.aiOnnx.scan(ids, 1, body, 1, [axis], [0], [axis])[0]

    np.testing.assert_array_equal(one_op(build, uniform(4, 3))[0], uniform(4, 3).repeat(2, axis))


def test_one_hots_values_have_a_gradient():
    builder = popart.Builder()
    values = builder.addInitializedInputTensor(np.float32([-1, 1]))
    places, depth = (builder.aiOnnx.constant(np.int32(value)) for value in ([1, 3], 4))
    y = builder.aiOnnx.onehot([places, depth, values])
    loss = builder.aiGraphcore.identityloss([y], popart.ReductionType.Sum)
    got = step(open_session(builder, [loss, GRADIENT + values], loss=loss), {})
    assert (got[loss], got[GRADIENT + values].tolist()) == (-4, [6, 2])


def test_strided_groups():
    x, ones = uniform(2, 6, 5), np.ones(6, np.float32)
    got, _ = one_op(
        lambda b, ids: b.aiGraphcore.groupnormalization(ids, 2)[0],
        *(x, ones, 0 * ones),
        groupNormStridedChannelGrouping=True,
    )
    for group in range(2):
        assert_close(got[:, group::2], F.group_norm(torch.tensor(x[:, group::2]).double(), 1), 1e-5)


def small_gradient(automatic, scale, factor):
    """How far 40 steps move a weight whose float16 gradient is factor^2 before scaling."""
    builder = popart.Builder()
    w = builder.addInitializedInputTensor(np.float32([0]))
    half = builder.aiOnnx.cast([w], "FLOAT16")
    loss = builder.aiGraphcore.scale([builder.aiGraphcore.scale([half], factor)], factor)
    session = open_session(
        builder,
        [w],
        loss=loss,
        optimizer=popart.ConstSGD(1e-3 / factor**2, loss_scaling=scale),
        batches=40,
        automaticLossScalingSettings=popart.AutomaticLossScalingSettings(automatic),
    )
    return -np.diff(step(session, {})[w].ravel(), prepend=0)


def test_automatic_loss_scaling_lifts_a_gradient_that_would_vanish():
    assert not small_gradient(False, 1, 2**-14).any()
    assert_close(small_gradient(True, 1, 2**-14)[5:], np.full(35, 1e-3), 1e-4)


def test_automatic_loss_scaling_skips_a_gradient_that_overflows():
    assert not np.isfinite(small_gradient(False, 1024, 16)).any()
    assert_close(small_gradient(True, 1024, 16), [0] * 3 + [1e-3] * 37, 1e-4)
