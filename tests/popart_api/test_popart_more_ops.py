"""Graphcore's elementwise, dynamic, sparse and ranking ops, against PyTorch in float64."""

import collections
import itertools

import numpy as np
import pytest
import torch
from torch.nn import functional as F

import popart
from support.oracles import assert_close
from support.popart_runs import GRADIENT, compare, open_session, step, uniform

X, Y = 3 * uniform(4, 5), uniform(4, 5, seed=1) + np.float32([2, -2, 2, -2, 2])
ELEMENTWISE = {
    "atan2": (lambda g, x: g.atan2(x), torch.atan2, X, Y),
    "expm1": (lambda g, x: g.expm1(x), torch.expm1, X),
    "log1p": (lambda g, x: g.log1p(x), torch.log1p, abs(X)),
    "geluerf": (lambda g, x: g.geluerf(x), F.gelu, X),
    "fmod": (lambda g, x: g.fmod(x), torch.fmod, X, Y),
    "remainder": (lambda g, x: g.remainder(x), torch.remainder, X, Y),
    "nearbyint": (lambda g, x: g.nearbyint(x), torch.round, np.float32([0.5, 1.5, -2.5, 0.7])),
    "round": (
        lambda g, x: g.round(x),
        lambda x: x * 0 + torch.tensor([1, 2, -3, 0]),
        np.float32([0.5, 1.5, -2.5, 0.49999997]),
    ),
    "incrementmod": (lambda g, x: g.incrementmod(x, 1, 3), lambda x: (x + 1) % 3, abs(X)),
    "scaledadd": (lambda g, x: g.scaledadd(x, 2, -3), lambda a, b: 2 * a - 3 * b, X, Y),
    "scaledadd_by_tensors": (
        lambda g, x: g.scaledadd(x),
        lambda a, b, s, t: s * a + t * b,
        *(X, Y, np.float32([2]), np.float32([-1])),
    ),
    "tensorremap": (lambda g, x: g.tensorremap(x), lambda x: x + 0, X),
    "normalize_image": (
        lambda g, x: g.normalize_image(x, 0.5),
        lambda x, offsets, scales: F.pad((0.5 * x - offsets) * scales, (0, 1)),
        *(uniform(1, 2, 2, 3), uniform(3), uniform(3, seed=1)),
    ),
    "depthtospace": (
        lambda g, x: g.depthtospace(x, 2, "CRD"),
        lambda x: F.pixel_shuffle(x, 2),
        uniform(1, 8, 2, 3),
    ),
    "multiconv": (
        lambda g, x: g.multiconv([x[:2], x], pads=[[1, 1], [0, 0]], strides=[[1], [2]]),
        lambda x, w, b: [F.conv1d(x, w, padding=1, groups=2), F.conv1d(x, w, b, 2, groups=2)],
        *(uniform(2, 4, 7), uniform(6, 2, 3), uniform(6)),
    ),
}


@pytest.mark.parametrize("opset", [9, 18])
@pytest.mark.parametrize("case", ELEMENTWISE.values(), ids=ELEMENTWISE.keys())
def test_ops_match_pytorch(case, opset):
    compare(*case, opset=opset)


def test_atan2_on_the_axes():
    y, x = np.meshgrid(np.float32([-2, -0.0, 0, 3]), np.float32([-2, -0.0, 0, 3]))
    compare(lambda g, ids: g.atan2(ids), torch.atan2, y.copy(), x.copy())


def infer(build, *arrays, **fields):
    builder = popart.Builder()
    ids = [builder.addInputTensor(popart.TensorInfo(array)) for array in arrays]
    outputs = build(builder, ids)
    outputs = [outputs] if isinstance(outputs, str) else outputs
    got = step(open_session(builder, outputs, **fields), dict(zip(ids, arrays, strict=True)))
    return [got[id] for id in outputs]


@pytest.mark.parametrize(
    ("op", "wanted"), [("and", 0b1000), ("or", 0b1110), ("xor", 0b0110), ("xnor", ~0b0110)]
)
def test_bitwise_ops(op, wanted):
    def build(builder, ids):
        return getattr(builder.aiGraphcore, f"bitwise{op}")(ids)

    assert infer(build, np.int32([0b1100]), np.int32([0b1010]))[0] == wanted


def put(x, part):
    y = x.clone()
    y[1:3, :, 2:5] = part
    return y


DYNAMIC = {
    "dynamicslice": (lambda x, _: x[1:3, :, 2:5],),
    "dynamiczero": (lambda x, _: put(x, 0),),
    "dynamicupdate": (lambda x, _, part: put(x, part), uniform(2, 2, 3)),
    "dynamicadd": (lambda x, _, part: put(x, x[1:3, :, 2:5] + part), uniform(2, 2, 3)),
}


@pytest.mark.parametrize("op", DYNAMIC)
def test_dynamic_slices(op):
    reference, *part = DYNAMIC[op]
    arrays = uniform(4, 2, 6), np.uint32([1, 2]), *part
    compare(lambda g, ids: getattr(g, op)(ids, [0, 2], [2, 3]), reference, *arrays)


def test_a_dynamic_slice_wraps_around():
    compare(lambda g, x: g.dynamicslice(x, [0], [2]), lambda x, _: x[[3, 0]], X, np.int32([3]))


def test_a_loop_fills_a_tensor_slice_by_slice():
    def build(builder, ids):
        body = builder.createSubgraphBuilder()
        trip, going = (body.addUntypedInputTensor() for _ in range(2))
        filled = body.addInputTensor("FLOAT", [1, 5])  # What is passed counts, not this.
        body.addInputTensorFromParentGraph(ids[0])
        row = body.aiGraphcore.scale([body.aiGraphcore.dynamicslice([ids[0], trip], [0], [1])], 2)
        body.addOutputTensor(going)
        body.addOutputTensor(body.aiGraphcore.dynamicupdate([filled, trip, row], [0], [1]))
        start = builder.aiGraphcore.init([4, 5], popart.DataType.FLOAT, popart.InitType.Zero)
        counts = [builder.aiOnnx.constant(np.array(value)) for value in (4, True)]
        return builder.aiOnnx.loop([*counts, start], 1, body)

    np.testing.assert_array_equal(infer(build, X)[0], 2 * X)


@pytest.mark.parametrize("zero_unused", [0, 1])
def test_sequenceslice(zero_unused):
    def reference(source, target, *_):
        return torch.cat([source[3:4], target[1:2] * (1 - zero_unused), source[0:2]])

    runs = np.uint32([2, 1]), np.uint32([0, 3]), np.uint32([2, 0])
    compare(lambda g, ids: g.sequenceslice(ids, zero_unused), reference, X, Y, *runs)


@pytest.mark.parametrize("batch", [1, 2])
def test_packed_data_block_sees_one_padded_sequence_at_a_time(batch):
    def build(builder, ids):
        body = builder.createSubgraphBuilder()
        x = body.addUntypedInputTensor()
        body.addOutputTensor(body.aiOnnx.sub([x, body.aiOnnx.reducesum([x], axes=[1])]))
        return builder.aiGraphcore.packedDataBlock([*ids, *ids[1:]], [3], 4, batch, body)

    wanted = np.concatenate([part - part.sum(0) for part in (X[:1], X[1:])])
    assert_close(infer(build, X, np.uint32([0, 1]), np.uint32([1, 3]))[0], wanted, 1e-6)


@pytest.mark.parametrize("starts", [False, True])
@pytest.mark.parametrize(
    ("name", "reduce"), [("Sum", "sum"), ("Max", "amax"), ("Min", "amin"), ("Mul", "prod")]
)
def test_scatterreduce(name, reduce, starts):
    def reference(source, index, start=None):
        base = torch.full((4, 4), float(name == "Mul")).double() if start is None else start
        return base.scatter_reduce(1, index.expand(4, 5), source, reduce, include_self=starts)

    arrays = [X, np.int32([2, 0, 2, 3, 0]), uniform(4, 4)][: 2 + starts]
    compare(
        lambda g, x: g.scatterreduce(x, 4, 1, popart.ScatterReduction[name]), reference, *arrays
    )


def test_grouped_ops():
    index = np.int32([[2, 0, 2, 1, 0], [1, 1, 0, 2, 2]])
    compare(
        lambda g, ids: g.groupedscatterreduce(ids, 3, 1, group_size=2),
        lambda x, i: torch.zeros(2, 3, 4).double().scatter_add(1, i[..., None].expand_as(x), x),
        *(uniform(2, 5, 4), index),
    )
    compare(
        lambda g, ids: g.groupedgather(ids, 1, 2),
        lambda x, i: torch.stack([x[0, i[0]], x[1, i[1]]]),
        *(uniform(2, 3, 4), index),
    )


RANKINGS = {
    "median": (lambda g, x: g.reducemedian(x, [0], 0), lambda x: x.median(0)),
    "median_of_all": (lambda g, x: g.reducemedian(x), lambda x: x.view(1, -1).median(1, True)),
    "sort": (lambda g, x: g.sort(x), lambda x: x.sort()),
    "sort_down": (lambda g, x: g.sort(x, 0, 1), lambda x: x.sort(0, True)),
}


@pytest.mark.parametrize(("build", "reference"), RANKINGS.values(), ids=RANKINGS.keys())
def test_rankings(build, reference):
    compare(lambda g, ids: build(g, ids)[0], lambda x: reference(x)[0], X)
    places = infer(lambda builder, ids: build(builder.aiGraphcore, ids), X)[1]
    np.testing.assert_array_equal(places, reference(torch.tensor(X))[1].int(), strict=True)


@pytest.mark.parametrize("right", [0, 1])
@pytest.mark.parametrize("count", [1, 4, 7])
def test_bucketize(count, right):
    x, bounds = np.float32([*np.arange(-1, 8, 0.5), np.nan]), np.arange(count, dtype=np.float32)
    got = infer(lambda builder, ids: builder.aiGraphcore.bucketize(ids, right), x, bounds)[0]
    np.testing.assert_array_equal(got, np.searchsorted(bounds, x, "right" if right else "left"))


def test_a_wide_beam_finds_the_likeliest_labellings():
    scores = torch.tensor(3 * uniform(5, 3, 3)).log_softmax(2).numpy()
    lengths, blank = np.uint32([5, 3, 0]), 1
    totals, counts, labels = infer(
        lambda builder, ids: builder.aiGraphcore.ctcbeamsearchdecoder(ids, blank, 100, 4),
        *(scores, lengths),
    )
    for row, length in enumerate(lengths):
        chances = collections.Counter()
        for path in itertools.product(range(3), repeat=length):
            spelled = tuple(c for c, _ in itertools.groupby(path) if c != blank)
            chances[spelled] += np.exp(sum(float(scores[t, row, c]) for t, c in enumerate(path)))
        for rank, (spelled, chance) in enumerate(chances.most_common(4)):
            assert tuple(labels[row, rank, : counts[row, rank]]) == spelled
            assert totals[row, rank] == pytest.approx(np.log(chance), abs=1e-5)
    assert (totals[2, 1:] == -np.inf).all()


def test_shaped_dropout_drops_whole_rows():
    builder = popart.Builder()
    w = builder.addInitializedInputTensor(np.ones((2000, 3), np.float32))
    y = builder.aiGraphcore.shapeddropout([w], [2000, 1], 0.25)
    got = step(open_session(builder, [y], loss=builder.aiGraphcore.identityloss([y])), {})[y]
    assert (got == got[:, :1]).all()
    assert_close(np.unique(got), [0, 4 / 3], 1e-6)
    assert (got == 0).mean() == pytest.approx(0.25, abs=0.05)


def test_random_ops_follow_the_sessions_seed():
    builder = popart.Builder()
    ids = [builder.aiOnnx.randomnormal([4]) for _ in range(2)]
    session = open_session(builder, ids, batches=2)
    session.setRandomSeed(3)
    first, state, second = step(session, {}), session.getRNGState(), step(session, {})
    assert len(np.unique([*first.values(), *second.values()])) == 32
    session.setRNGState(state)
    np.testing.assert_equal(step(session, {}), second)
    session.setRandomSeed(3)
    np.testing.assert_equal(step(session, {}), first)


@pytest.mark.parametrize("training", [False, True])
def test_copyvarupdate_counts_the_batches(training):
    builder = popart.Builder()
    count = builder.addInitializedInputTensor(np.float32([0]))
    raised = builder.aiOnnx.add([count, builder.aiOnnx.constant(np.float32([1]))])
    builder.aiGraphcore.copyvarupdate([count, raised])
    session = open_session(builder, [raised], batches=3, loss=raised if training else None)
    assert [step(session, {})[raised].ravel().tolist() for _ in range(2)] == [[1, 2, 3], [4, 5, 6]]


def test_abort_and_printtensor(capsys):
    builder = popart.Builder()
    x = builder.addInputTensor("FLOAT", [1], "x")
    builder.aiGraphcore.abort([builder.aiOnnx.relu([x])])
    loss = builder.aiGraphcore.l1loss([builder.aiGraphcore.printtensor([x], title="x")], 3)
    session = open_session(builder, [], loss=loss)
    step(session, {x: np.float32([-2])})
    assert capsys.readouterr().err == "x: [-2.]\nx_gradient: [-3.]\n"
    with pytest.raises(popart.poplar_runtime_error, match="Abort"):
        step(session, {x: np.float32([2])})


def test_a_custom_op_runs_its_replacement(tmp_path):
    builder = popart.Builder()
    x = builder.addInputTensor(popart.TensorInfo(X))
    arguments = "Leaky", 1, "tests.ops", [x], {"alpha": 0.25}
    with pytest.raises(popart.popart_exception, match="registerCustomOp"):
        builder.customOp(*arguments)
    popart.registerCustomOp(
        "Leaky", "tests.ops", lambda b, x, given: b.aiOnnx.leakyrelu(x, **given)
    )
    loss = builder.aiGraphcore.identityloss(builder.customOp(*arguments), popart.ReductionType.Sum)
    open_session(builder, [loss], loss=loss).modelToHost(tmp_path / "m.onnx")
    for model in (builder, tmp_path / "m.onnx"):
        got = step(open_session(model, [GRADIENT + x], loss=loss), {x: X})
        np.testing.assert_array_equal(got[GRADIENT + x], np.where(X > 0, 1, 0.25))


def test_collectives_take_one_replica():
    def build(builder, ids):
        return builder.aiGraphcore.replicatedallreduce(ids)

    np.testing.assert_array_equal(infer(build, X)[0], X)
    with pytest.raises(popart.popart_exception, match="replicas run one after another"):
        infer(build, X, enableReplicatedGraphs=True, replicatedGraphCount=2)
