"""Outlining: what becomes a function, and that no answer changes."""

import json

import numpy as np
import pytest

import popart
from support.oracles import assert_close, run_onnxruntime, run_recurra
from support.popart_runs import GRADIENT, cell_stack, ir_types, open_session, step, uniform


def bodies(session):
    return [types for name, types in ir_types(session).items() if name != "maingraph"]


@pytest.mark.parametrize("layers", [2, 5, 70])
@pytest.mark.parametrize("kind", ["lstm", "gru", "rnn"])
def test_equal_cells_share_one_function_each_way(kind, layers):
    builder, feeds, y, loss = cell_stack(layers, kind=kind)
    anchors = [y, GRADIENT + "x", GRADIENT + "r1"]
    outlined = open_session(builder, anchors, loss=loss)
    plain = open_session(builder, anchors, loss=loss, enableOutlining=False)
    assert sorted(bodies(outlined)) == [[kind.upper()], [kind.upper() + "Grad"]]
    assert ir_types(outlined)["maingraph"].count("Call") == 2 * layers
    assert not bodies(plain)
    for _ in range(2):
        np.testing.assert_equal(step(outlined, feeds), step(plain, feeds))


def test_the_dump_joins_calls_to_their_function():
    builder, _, y, _ = cell_stack(2)
    graphs = json.loads(open_session(builder, [y])._serializeIr(popart.IrSerializationFormat.JSON))
    calls = [op for op in graphs["maingraph"] if op["type"] == "Call"]
    assert [[i["name"] for i in call["inputs"][1:]] for call in calls] == [
        ["w0", "r0"],
        ["w1", "r1"],
    ]
    cell = graphs[calls[1]["attributes"]["body"]][0]
    assert cell["inputs"][1] == {"name": "w0", "shape": [1, 16, 4], "type": "FLOAT", "index": 1}


def dense_blocks(widths, activations):
    builder = popart.Builder()
    x = builder.addInputTensor("FLOAT", [2, widths[0]], "x")
    for n, activation in enumerate(activations):
        w = builder.addInitializedInputTensor(uniform(widths[n], widths[n + 1], seed=n))
        y = getattr(builder.aiOnnx, activation)([builder.aiOnnx.matmul([x, w])])
        x = builder.aiOnnx.mul([y, builder.aiOnnx.softmax([y])])
    return builder, builder.aiGraphcore.identityloss([x])


def test_a_block_of_several_nodes_becomes_one_function():
    builder, loss = dense_blocks([3] * 5, ["tanh"] * 4)
    assert bodies(open_session(builder, [], loss=loss)) == [["MatMul", "Tanh", "Softmax", "Mul"]]


def test_blocks_of_other_shapes_stay():
    builder, loss = dense_blocks([3, 4, 5], ["tanh"] * 2)
    assert not bodies(open_session(builder, [], loss=loss))


def random_program(seed):
    """Repeats of a random block, each perhaps wired a little differently."""
    rng = np.random.default_rng(seed)
    builder = popart.Builder(opsets={"ai.onnx": 13})
    ops = builder.aiOnnx
    values = [builder.addInputTensor("FLOAT", [4, 4], "x")]
    shared = builder.addInitializedInputTensor(uniform(4, 4))

    def weight():
        return builder.addInitializedInputTensor(uniform(4, 4, seed=len(values)))

    def swapped_halves(a, b):
        return ops.concat(ops.split([a], 2, 1)[::-1], 1)

    makers = [
        lambda a, b: ops.tanh([ops.matmul([a, b])]),
        lambda a, b: ops.matmul([ops.sin([a]), weight()]),
        lambda a, b: ops.mul([a, shared]),
        lambda a, b: ops.sub([a, b]),
        lambda a, b: ops.add([a, ops.constant(np.float32(rng.integers(2)))]),
        lambda a, b: ops.softmax([a], axis=int(rng.random() < 0.2)),
        lambda a, b: ops.reshape([ops.transpose([a]), ops.shape([b])]),
        swapped_halves,
    ]
    block = [(rng.integers(len(makers)), rng.integers(1, 4)) for _ in range(4)] + [(1, 1)]
    for _ in range(5):
        for maker, back in block:
            back = back + 1 if rng.random() < 0.1 else back
            values.append(makers[maker](values[-1], values[-min(back, len(values))]))
    outputs = list(dict.fromkeys([values[-1], *map(str, rng.choice(values[1:], 2))]))
    for output in outputs:
        builder.addOutputTensor(output)
    return builder, outputs, shared


@pytest.mark.parametrize("seed", range(25))
def test_random_repeats_keep_their_answers(seed):
    builder, outputs, shared = random_program(seed)
    feeds, model = {"x": uniform(4, 4, seed=99)}, builder.getModelProto()
    native = run_recurra(model, feeds, outline=True)
    for got, wanted in zip(native, run_onnxruntime(model, feeds), strict=True):
        assert_close(got, wanted, 1e-4)  # Rounding grows over 25 layers.

    loss = builder.aiGraphcore.l1loss(outputs[:1], 1)
    anchors = [*outputs, GRADIENT + "x", GRADIENT + shared]
    wanted = step(open_session(builder, anchors, loss=loss, enableOutlining=False), feeds)
    for mode in (popart.RecomputationType.NoRecompute, popart.RecomputationType.Standard):
        session = open_session(builder, anchors, loss=loss, autoRecomputation=mode)
        assert bodies(session)
        for id, got in step(session, feeds).items():
            assert_close(got, wanted[id], 1e-5, id)
