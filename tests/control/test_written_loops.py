"""Loops as PyTorch's exporters write them, against the module in float64."""

import functools

import numpy as np
import onnx
import pytest
import torch

import recurra
from support import written_loops as loops
from support.oracles import assert_close

pytestmark = pytest.mark.filterwarnings("ignore")
# Values stay near 1, and only the order of sums and the activations' last bits differ.
TOLERANCE = 2e-5
FRAMES = 12

STREAMING = [
    *(loops.Appends, loops.Unbinds, loops.KeepsTheAxis, loops.Assigns, loops.AssignsTimeMajor),
    *(loops.Grows, loops.Whiles, loops.TwoHeads, loops.TwoLoops, loops.LooksBack, loops.Dilated),
    *(loops.StartsOtherwise, loops.WarmsUp, loops.StartsFromANumber, loops.HasNoState),
    *(loops.StartsFromTheFirstFrame, loops.Classifies, loops.AssignsSlices),
    loops.TakesItsShapeFromAFrame,
]
CELLS = [
    *(loops.Cell, loops.ReluRnn, loops.Lstm, loops.LstmWithAForgetBias, loops.Gru, loops.TwoGrus),
    *(loops.GruThatResetsFirst, loops.TorchGruCell, loops.TorchLstmCell, loops.TorchLstmByFrames),
    *(loops.LstmWithPeepholes, loops.GruThatHearsItself),
]
OTHERS = [loops.EndsOtherwise, loops.Counts, loops.GoesBothWays, loops.ReadsItsBuffer]
# The other exporter takes seconds, so it gets the modules that it writes in a way of its own.
BY_DYNAMO = [loops.Appends, loops.Assigns, loops.Lstm, loops.TorchLstmByFrames]
# Scripted, these have an If on the trip's number, which is one for all rows.
COUNTING = [loops.StartsOtherwise, loops.WarmsUp, loops.EndsOtherwise, loops.Counts]


def exports(kinds):
    """PyTorch cannot script nn.GRUCell."""
    cases = [
        pytest.param(kind, how, id=f"{kind.__name__}-{how}")
        for kind in kinds
        for how in ("script", "trace", "trace_any_batch", "dynamo")
        if (how != "dynamo" or kind in BY_DYNAMO)
        and (how != "script" or not issubclass(kind, loops.TorchGruCell))
    ]
    return pytest.mark.parametrize(("kind", "how"), cases)


exported = functools.cache(loops.exported)


def signal(frames, rows=2):
    return np.random.default_rng(frames).standard_normal((rows, frames, loops.WIDTH), np.float32)


def wanted(net, x):
    return net(torch.tensor(x).double()).detach().numpy()


def planned_ops(file, x):
    return [op for op, *_ in recurra.Session(file, threads=1)._engine.profile({"x": x})]


def stream_through(stream, x):
    parts = [stream.step({"x": part})["y"] for part in np.split(x, [1, 2, 9], axis=1)]
    return np.concatenate(parts, axis=1) if parts[0].ndim == 3 else parts[-1]


@exports([*STREAMING, *CELLS, *OTHERS, loops.ResetsNowAndThen, loops.Attends])
def test_runs_and_has_pytorchs_gradients(kind, how):
    net, file = exported(kind, how)
    x = signal(FRAMES)
    y = net(torch.tensor(x).double())
    assert_close(recurra.Session(file).run(None, {"x": x})[0], y.detach().numpy(), TOLERANCE)
    if how == "dynamo" or (how, kind) == ("script", loops.TorchLstmByFrames):
        return  # These exports rename their weights.
    net.zero_grad()
    y.square().mean().backward()
    reached = {name: p.grad.numpy() for name, p in net.named_parameters() if p.grad is not None}
    trainer = recurra.Trainer(file, trainable=list(reached), threads=1)
    got = trainer.gradients({"x": x}, np.zeros(y.shape, np.float32))
    for name, gradient in reached.items():
        assert_close(got[name], gradient, 10 * TOLERANCE, name)


@exports([*STREAMING, *OTHERS])
def test_the_plan_does_not_grow_with_the_length(kind, how):
    if how == "dynamo":
        assert "Scan" in planned_ops(exported(kind, how)[1], signal(FRAMES))
        return
    short, long = (
        planned_ops(exported(kind, how, frames=frames)[1], signal(frames)) for frames in (12, 15)
    )
    assert short == long
    assert "Loop" not in short


@exports(CELLS)
def test_a_standard_cell_becomes_its_op_and_no_other_does(kind, how):
    ops = planned_ops(exported(kind, how)[1], signal(FRAMES))
    cells = [op for op in ops if op in ("LSTM", "GRU", "RNN")]
    layers = 2 if kind is loops.TwoGrus else 0 if kind.op is None else 1
    assert cells == [kind.op] * layers


@exports([*STREAMING, *CELLS])
def test_streams_past_its_length_with_rows_of_their_own(kind, how):
    net, file = exported(kind, how)
    x, stream = signal(30), recurra.Session(file).stream(time_axes={"x": 1})
    assert_close(stream_through(stream, x), wanted(net, x), TOLERANCE)
    if how == "script" and kind in COUNTING:
        with pytest.raises(recurra.Error, match="rows cannot be reset"):
            stream.reset([1])
        return
    stream.reset([1])
    more = signal(11)
    got = stream_through(stream, more)
    whole = wanted(net, np.concatenate([x, more], axis=1))
    assert_close(got[0], whole[0, 30:] if got.ndim == 3 else whole[0], TOLERANCE)
    assert_close(got[1], wanted(net, more)[1], TOLERANCE)


@pytest.mark.parametrize("kind", [loops.Appends, loops.StartsOtherwise])
def test_rows_are_found_when_they_are_as_many_as_the_features(kind):
    net, file = exported(kind, "trace", rows=loops.WIDTH)
    x, stream = signal(5, loops.WIDTH), recurra.Session(file).stream(time_axes={"x": 1})
    stream.step({"x": x})
    stream.reset([2])
    assert_close(stream.step({"x": x})["y"][2], wanted(net, x)[2], TOLERANCE)


@pytest.mark.parametrize("kind", [loops.Counts, loops.ResetsNowAndThen])
def test_a_scripted_loop_goes_on_counting_in_a_stream(kind):
    net, file = exported(kind, "script")
    x, stream = signal(30), recurra.Session(file).stream(time_axes={"x": 1})
    assert_close(stream_through(stream, x), wanted(net, x), TOLERANCE)


REFUSALS = [
    (loops.EndsOtherwise, "script", "depends on the sequence's length"),
    (loops.EndsOtherwise, "trace", "frame 11 .* only if its steps are alike"),
    (loops.ResetsNowAndThen, "trace", "only if its steps are alike"),
    (loops.Appends, "trace_any_size", "its loop makes 12 steps, however many frames"),
    (loops.Counts, "trace", "a constant for each step"),
    (loops.ReadsItsBuffer, "trace", "from frame 1 on, into a buffer of 13"),
    (loops.Attends, "script", "each of its steps takes all of"),
    (loops.GoesBothWays, "script", "backwards in time"),
    (loops.GoesBothWays, "trace", "backwards in time"),
]


@pytest.mark.parametrize(("kind", "how", "cause"), REFUSALS)
def test_a_refusal_gives_the_cause_and_blames_only_what_looks_ahead(kind, how, cause):
    with pytest.raises(recurra.Error, match=cause) as refusal:
        recurra.Session(exported(kind, how)[1]).stream(time_axes={"x": 1})
    assert ("Export a causal model" in str(refusal.value)) == (kind is loops.GoesBothWays)


@exports([loops.Assigns, loops.Lstm])
def test_a_trained_model_is_saved_as_the_graph_that_it_came_as(kind, how, tmp_path):
    file, x = exported(kind, how)[1], signal(FRAMES)
    trainer = recurra.Trainer(file, optimizer=recurra.optim.SGD(lr=0.1), threads=1)
    losses = [trainer.step({"x": x}, x) for _ in range(3)]
    assert losses == sorted(losses, reverse=True)
    trainer.save(tmp_path / "trained.onnx")
    before, after = onnx.load_from_string(file).graph, onnx.load(tmp_path / "trained.onnx").graph
    assert [node.op_type for node in after.node] == [node.op_type for node in before.node]
    assert [each.name for each in after.initializer] == [each.name for each in before.initializer]
    y = recurra.Session(tmp_path / "trained.onnx").run(None, {"x": x})[0]
    assert np.square(y - x).mean() == pytest.approx(trainer.step({"x": x}, x), rel=1e-5)


class DropsOut(loops.Layers):
    def forward(self, x):
        h, frames = self.first.expand(x.size(0), -1), []
        for t in range(x.size(1)):
            h = h + torch.nn.functional.dropout(x[:, t], 0.5)
            frames.append(h)
        return torch.stack(frames, dim=1)


def test_each_step_of_an_unrolled_loop_draws_its_own_dropout_mask():
    x = np.ones((8, FRAMES, loops.WIDTH), np.float32)
    trainer = recurra.Trainer(exported(DropsOut, "trace", rows=8)[1], trainable=["first"])
    kept = trainer.gradients({"x": x}, -100 * x, inputs=["x"])["x"] != 0
    assert 0.3 < kept.mean() < 0.7
    assert len({kept[:, t].tobytes() for t in range(FRAMES)}) == FRAMES
