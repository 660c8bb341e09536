"""Opens and steps popart sessions."""

import json

import numpy as np
import torch

import popart
from support.oracles import assert_close

GRADIENT = popart.reservedGradientPrefix()


def uniform(*shape, seed=0, dtype=np.float32):
    return np.random.default_rng([seed, *shape]).uniform(-1, 1, shape).astype(dtype)


def options(**fields):
    result = popart.SessionOptions()
    for name, value in fields.items():
        setattr(result, name, value)
    return result


def open_session(model, anchors, *, loss=None, optimizer=None, batches=1, shapes=None, **fields):
    """A session that is ready to run; it trains if there is a loss."""
    common = {
        "fnModel": model.getModelProto() if isinstance(model, popart.Builder) else model,
        "dataFlow": popart.DataFlow(batches, anchors),
        "deviceInfo": popart.DeviceManager().createCpuDevice(),
        "inputShapeInfo": shapes,
        "userOptions": options(**fields),
    }
    if loss is None:
        session = popart.InferenceSession(**common)
    else:
        optimizer = optimizer or popart.ConstSGD(0.1)
        session = popart.TrainingSession(loss=loss, optimizer=optimizer, **common)
    session.prepareDevice()
    session.weightsFromHost()
    return session


def step(session, feeds):
    anchors = session.initAnchorArrays()
    session.run(popart.PyStepIO(feeds, anchors))
    return anchors


def host_weight(session, id):
    info = session.getInfo(id)
    array = np.empty(info.shape(), info.data_type_lcase())
    session.readWeights(popart.PyWeightsIO({id: array}))
    return array


def device_weight(session, id):
    session.weightsToHost()
    return host_weight(session, id)


def ir_types(session):
    """The types of each graph's ops, by the graph's name."""
    graphs = json.loads(session._serializeIr(popart.IrSerializationFormat.JSON))
    return {name: [op["type"] for op in ops] for name, ops in graphs.items()}


def regression(dtype=np.float32):
    """sum((x w + b)^2) for x of [2, 3]: the builder, the loss and the weights."""
    weights = {"w": uniform(3, 4, dtype=dtype), "b": uniform(4, dtype=dtype)}
    builder = popart.Builder()
    x = builder.addInputTensor(popart.TensorInfo(np.zeros((2, 3), dtype)), "x")
    w, b = (builder.addInitializedInputTensor(array, id) for id, array in weights.items())
    y = builder.aiOnnx.add([builder.aiOnnx.matmul([x, w]), b])
    squares = builder.aiOnnx.mul([y, y])
    return builder, builder.aiGraphcore.identityloss([squares], popart.ReductionType.Sum), weights


def cell_stack(layers, *, kind="lstm", steps=6, batch=2, hidden=4, marked=False):
    """Cells with weights of their own: the builder, the feeds, the output and the loss."""
    gates = {"lstm": 4, "gru": 3, "rnn": 1}[kind]
    builder = popart.Builder()
    feeds = {"x": uniform(steps, batch, hidden)}
    x = builder.addInputTensor(popart.TensorInfo(feeds["x"]), "x")
    for layer in range(layers):
        w, r = (
            builder.addInitializedInputTensor(
                uniform(1, gates * hidden, hidden, seed=2 * layer + offset), f"{name}{layer}"
            )
            for offset, name in enumerate("wr")
        )
        outputs = getattr(builder.aiOnnx, kind)([x, w, r], 2)
        if marked:
            builder.recomputeOutputInBackwardPass(set(outputs))
        x = builder.aiOnnx.squeeze([outputs[0]], axes=[1])
    return builder, feeds, x, builder.aiGraphcore.l1loss([x], 1.0)


def compare(build, reference, *arrays, opset=10):
    """Holds the outputs, and the gradients of the sum of their squares, against `reference`."""
    builder = popart.Builder(opsets={"ai.onnx": opset})
    ids = [builder.addInputTensor(popart.TensorInfo(array)) for array in arrays]
    outputs = build(builder.aiGraphcore, ids)
    outputs = [outputs] if isinstance(outputs, str) else outputs
    squares = [builder.aiOnnx.mul([y, y]) for y in outputs]
    sums = [builder.aiGraphcore.identityloss([y], popart.ReductionType.Sum) for y in squares]
    floats = {id: n for n, id in enumerate(ids) if arrays[n].dtype.kind == "f"}
    anchors = [*outputs, *(GRADIENT + id for id in floats)]
    session = open_session(builder, anchors, loss=builder.aiOnnx.sum(sums))
    got = step(session, dict(zip(ids, arrays, strict=True)))

    tensors = [
        torch.tensor(a, dtype=torch.float64, requires_grad=True)
        if a.dtype.kind == "f"
        else torch.tensor(a.astype(np.int64))
        for a in arrays
    ]
    wanted = reference(*tensors)
    wanted = [wanted] if isinstance(wanted, torch.Tensor) else wanted
    sum((y * y).sum() for y in wanted).backward()
    for id, y in zip(outputs, wanted, strict=True):
        assert builder.getTensorShape(id) == list(y.shape)
        assert_close(got[id], y.detach(), 1e-5, id)
    for id, n in floats.items():
        assert_close(got[GRADIENT + id], tensors[n].grad, 1e-4, id)
