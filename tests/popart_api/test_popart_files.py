"""Files as PopART writes them, and as Recurra's first release did."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import popart
from support.oracles import assert_close
from support.popart_runs import device_weight, open_session, regression, step, uniform

X = uniform(2, 3)


def fixed(**settings):
    return {name: (value, True) for name, value in settings.items()}


def gradients(weights):
    y = X.astype(float) @ weights["w"] + weights["b"]
    return {"w": 2 * X.T @ y, "b": 2 * y.sum(0)}


SGD = fixed(
    defaultMomentum=0.5, defaultDampening=0.25, defaultWeightDecay=0.1, defaultVelocityScaling=4
)
SEPARATE = popart.SGDAccumulatorAndMomentum.Separate
MOMENTS = {"Accl1": 0.5, "Accl2": 0.25}
# The optimizer, its saved tensors, and the direction of the next step, by PopART's formulas.
RESUMED = {
    "combined_sgd": (popart.SGD(SGD), {"Accl": 2}, lambda g, w: (2 + 0.75 * 4 * g) / 4),
    "separate_sgd": (
        popart.SGD(SGD, [], SEPARATE),
        {"Accl1": 2},
        lambda g, w: (0.5 * 2 + 0.75 * 4 * (g + 0.1 * w)) / 4,
    ),
    "adam": (
        popart.Adam(),
        MOMENTS | {"Step": 4},
        lambda g, w: (0.45 + 0.1 * g) / (1 - 0.9**5)
        / np.sqrt((0.999 * 0.25 + 0.001 * g * g) / (1 - 0.999**5)),
    ),
    "scaled_adam": (
        popart.Adam(fixed(lossScaling=8), popart.AdamMode.AdamNoBias, scaled_optimizer_state=True),
        {"Accl1": 0.5 * 8, "Accl2": 0.25 * 64},
        lambda g, w: (0.45 + 0.1 * g) / np.sqrt(0.999 * 0.25 + 0.001 * g * g),
    ),
    "rmsprop": (
        popart.Adaptive(fixed(defaultLearningRate=0.1, defaultMomentum=0.5)),
        {"Accl1": 0.5, "Accl3": 2},
        lambda g, w: 1 + g / np.sqrt(0.99 * 0.5 + 0.01 * g * g),
    ),
}  # fmt: skip


def checkpoint(tensors):
    builder, loss, weights = regression()
    model = onnx.load_from_string(builder.getModelProto())
    for prefix, value in tensors.items():
        for id, weight in weights.items():
            state = np.full(() if prefix == "Step" else weight.shape, value, np.float32)
            model.graph.initializer.append(numpy_helper.from_array(state, f"{prefix}___{id}"))
            info = helper.make_tensor_value_info(f"{prefix}___{id}", TensorProto.FLOAT, state.shape)
            model.graph.input.append(info)
    return builder, loss, weights, model.SerializeToString()


@pytest.mark.parametrize("resets", [False, True], ids=["new_session", "reset"])
@pytest.mark.parametrize(
    ("optimizer", "tensors", "direction"), RESUMED.values(), ids=RESUMED.keys()
)
def test_an_ipus_checkpoint_resumes(optimizer, tensors, direction, resets):
    builder, loss, weights, saved = checkpoint(tensors)
    session = open_session(builder if resets else saved, [], loss=loss, optimizer=optimizer)
    if resets:
        session.resetHostWeights(saved)
        session.weightsFromHost()
    step(session, {"x": X})
    for id, g in gradients(weights).items():
        wanted = weights[id] - 0.1 * direction(g, weights[id])
        assert_close(device_weight(session, id), wanted, 1e-5, id)


def test_the_state_of_another_optimizer_is_not_dropped_in_silence():
    _, loss, _, saved = checkpoint(MOMENTS)
    with pytest.warns(UserWarning, match="not that of SGD"):
        open_session(saved, [], loss=loss, optimizer=popart.SGD(SGD))


@pytest.mark.parametrize("dtype", ["float16", "int8", "uint16", "bool", "uint32"])
def test_popart_packs_narrow_elements_into_wide_fields(dtype):
    array = np.array([1, 0, 3, 4, 5]).astype(dtype)
    builder = popart.Builder()
    y = builder.aiOnnx.identity([builder.addInitializedInputTensor(array)])
    model = onnx.load_from_string(builder.getModelProto())
    model.graph.node[0].attribute.append(helper.make_attribute("__debug_info_id", 1))
    tensor = model.graph.initializer[0]
    tensor.ClearField("raw_data")
    field, word = (tensor.uint64_data, "u8") if dtype == "uint32" else (tensor.int32_data, "i4")
    words = np.zeros(3 if dtype == "float16" else 5, word)
    words.view(dtype)[:5] = array
    field.extend(words.tolist())
    got = step(open_session(model.SerializeToString(), [y]), {})[y]
    np.testing.assert_array_equal(got, array, strict=True)


def test_weights_in_a_file_beside_the_model_load_wherever_it_was_written(tmp_path):
    builder, loss, weights = regression()
    model = onnx.load_from_string(builder.getModelProto())
    (tmp_path / "weights.bin").write_bytes(weights["w"].tobytes())
    tensor = model.graph.initializer[0]
    tensor.ClearField("float_data")
    tensor.data_location = TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value="/elsewhere/weights.bin")
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    session = open_session(tmp_path / "m.onnx", [loss])
    np.testing.assert_array_equal(device_weight(session, "w"), weights["w"])


def test_saved_weights_are_in_float_data(tmp_path):
    builder, loss, weights = regression()
    open_session(builder, [loss]).modelToHost(tmp_path / "m.onnx")
    for tensor in onnx.load(tmp_path / "m.onnx").graph.initializer:
        np.testing.assert_array_equal(tensor.float_data, weights[tensor.name].ravel())


def unnamed(names=("", "", "", ""), start=0):
    """w x + v y, with the weights and the inputs made in turns."""
    builder, ids = popart.Builder(), []
    for weight, data in (names[:2], names[2:]):
        ids.append(builder.addInitializedInputTensor(np.float32([start]), weight))
        ids.append(builder.addInputTensor("FLOAT", [1], data))
    return builder, ids, builder.aiOnnx.add([builder.aiOnnx.mul(p) for p in (ids[:2], ids[2:])])


@pytest.mark.parametrize("resets", [False, True], ids=["new_session", "reset"])
def test_a_file_with_the_first_releases_ids_restores_into_its_program(tmp_path, resets):
    sgd = popart.SGD(fixed(defaultLearningRate=1, defaultMomentum=0.5))
    old, (_, x, _, y), loss = unnamed(["input"] * 4)
    session = open_session(old, [], loss=loss, optimizer=sgd)
    step(session, {x: np.float32([2]), y: np.float32([4])})
    session.modelToHost(tmp_path / "old.onnx")
    model = onnx.load(tmp_path / "old.onnx")
    model.ClearField("producer_version")

    new, (w, x, v, y), loss = unnamed()
    assert [w, x, v, y] == ["init_input", "input", "init_input/1", "input/1"]
    sgd.insertSpecific(v, fixed(learningRate=2))
    session = open_session(
        new if resets else model.SerializeToString(), [v], loss=loss, optimizer=sgd
    )
    if resets:
        session.resetHostWeights(model.SerializeToString())
        session.weightsFromHost()
    assert step(session, {x: np.float32([10]), y: np.float32([20])})[v] == -4 - 2 * (2 + 20)
    assert device_weight(session, w) == -2 - (1 + 10)


@pytest.mark.parametrize("passed", [False, True])
def test_a_call_may_pass_a_parents_tensor(passed):
    builder = popart.Builder()
    x, other = (builder.addInputTensor("FLOAT", [1]) for _ in range(2))
    body = builder.createSubgraphBuilder()
    body.addInputTensorFromParentGraph(x)
    body.addOutputTensor(body.aiOnnx.neg([x]))
    (y,) = builder.aiGraphcore.call([other] * passed, 1, body)
    got = step(open_session(builder, [y]), {x: np.float32([1]), other: np.float32([2])})
    assert got[y] == -1 - passed


def test_the_transformer_converts_and_freezes():
    builder, loss, weights = regression()
    builder.addInputTensor("FLOAT", [1], "unused")
    transformer = popart.GraphTransformer(builder.getModelProto())
    transformer.convertFloatsToHalfs()
    transformer.convertInitializersToConstants(["b"])
    transformer.removeUnusedInputs()
    assert popart.Builder(transformer.getModelProto()).getInputTensorIds() == ["x", "w"]
    got = step(open_session(transformer.getModelProto(), [loss]), {"x": X.astype(np.float16)})[loss]
    assert got.dtype == np.float16
    assert_close(got, ((X @ weights["w"] + weights["b"]) ** 2).sum(), 2e-3)


def test_a_weight_added_to_an_old_file_keeps_its_own_id():
    model = onnx.load_from_string(unnamed(["input"] * 4)[0].getModelProto())
    model.ClearField("producer_version")
    builder = popart.Builder(model.SerializeToString())
    added = builder.addInitializedInputTensor(np.float32([7]))
    assert step(open_session(builder, [added]), {})[added] == 7
