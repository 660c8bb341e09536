"""A Keras GRU in the form that tf2onnx gives it when it finds no whole cell: a Loop."""

import numpy as np
import pytest
import torch
from onnx import numpy_helper

import recurra
from support.models import feeding, parse_model
from support.oracles import assert_close, engine_gradients, run_recurra

# The loop carries its own counters, reads its input from the outer scope, and stops by its
# condition. The gates are in Keras's order: update, reset, candidate.
KERAS_GRU = """
gru (float[B, T, 3] x) => (float[B, T, 4] y)
  <int32 zero = {0}, int32 one = {1}, int64 endless = {9223372036854775807}, float unit = {1},
   int64[1] first = {0}, int64[1] units = {4}> {
  steps = Transpose<perm = [1, 0, 2]>(x)
  shape = Shape(x)
  shape32 = Cast<to = 6>(shape)
  length = Gather(shape32, one)
  batch = Gather(shape, first)
  state_shape = Concat<axis = 0>(batch, units)
  h0 = ConstantOfShape(state_shape)
  start = Less(zero, length)
  time, h, stacked = Loop(endless, start, zero, h0) <
    body = while (int64 i, bool going, int32 t, float[A, 4] old)
        => (bool next, int32 later, float[C, 4] new, float[D, 4] written) {
      index = Unsqueeze<axes = [0]>(t)
      read = Gather(steps, index)
      row = Squeeze<axes = [0]>(read)
      x_product = MatMul(row, kernel)
      x_gates = Add(x_product, input_bias)
      xz, xr, xh = Split<axis = 1>(x_gates)
      h_product = MatMul(old, recurrent_kernel)
      h_gates = Add(h_product, recurrent_bias)
      hz, hr, hh = Split<axis = -1, split = [4, 4, 4]>(h_gates)
      z_sum = Add(xz, hz)
      z = Sigmoid(z_sum)
      r_sum = Add(xr, hr)
      r = Sigmoid(r_sum)
      reset = Mul(r, hh)
      candidate_sum = Add(xh, reset)
      candidate = Tanh(candidate_sum)
      kept = Mul(z, old)
      rest = Sub(unit, z)
      taken = Mul(rest, candidate)
      new = Add(kept, taken)
      written = Identity(new)
      later = Add(t, one)
      next = Less(later, length)
    }>
  y = Transpose<perm = [1, 0, 2]>(stacked)
}"""
WEIGHTS = {
    "kernel": "weight_ih_l0",
    "recurrent_kernel": "weight_hh_l0",
    "input_bias": "bias_ih_l0",
    "recurrent_bias": "bias_hh_l0",
}


def in_keras_layout(tensor):
    reset, update, candidate = tensor.detach().chunk(3)
    return torch.cat([update, reset, candidate]).numpy().T


@pytest.fixture
def pair():
    torch.manual_seed(0)
    gru = torch.nn.GRU(3, 4, batch_first=True).double()
    model = parse_model(KERAS_GRU, opset=12)
    model.graph.initializer.extend(
        numpy_helper.from_array(np.float32(in_keras_layout(getattr(gru, source))), name)
        for name, source in WEIGHTS.items()
    )
    return gru, model


@pytest.mark.parametrize(("batch", "steps"), [(1, 1), (3, 200)])
def test_runs_and_trains_as_pytorch(pair, batch, steps):
    gru, model = pair
    x = torch.randn(batch, steps, 3).double().requires_grad_()
    feeds = {"x": np.float32(x.detach().numpy())}
    y = gru(x)[0]
    assert_close(run_recurra(model, feeds)[0], y.detach().numpy(), 1e-5)

    seed = torch.randn_like(y)
    y.backward(seed)
    got = engine_gradients(*feeding(model, feeds, WEIGHTS), {"y": np.float32(seed.numpy())})
    assert_close(got["x"], x.grad.numpy(), 1e-4)
    for name, source in WEIGHTS.items():
        assert_close(got[name], in_keras_layout(getattr(gru, source).grad), 1e-4, name)


def test_empty_sequence_keeps_its_batch(pair):
    (y,) = run_recurra(pair[1], {"x": np.zeros((2, 0, 3), np.float32)})
    assert y.shape == (2, 0, 4)


def test_it_runs_as_a_gru(pair):
    steps = recurra.Session(pair[1])._engine.profile({"x": np.zeros((2, 5, 3), np.float32)})
    assert {op for op, *_ in steps} & {"GRU", "Scan", "Loop"} == {"GRU"}


def test_a_stream_takes_state_as_the_first_release_saved_it(pair):
    gru, model = pair
    x, h = torch.randn(2, 5, 3).double(), torch.randn(1, 2, 4).double()
    stream = recurra.Session(model).stream(time_axes={"x": 1})
    stream.set_state({"time:state1": np.float32(h[0].numpy())})
    got = stream.step({"x": np.float32(x.numpy())})["y"]
    assert_close(got, gru(x, h)[0].detach().numpy(), 1e-5)
