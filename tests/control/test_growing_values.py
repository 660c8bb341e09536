"""Loops that collect their results cost the same for each trip at any length.

A profile has a step for each one that a distinct plan runs, so a loop that is planned again as it
goes has more of them; and it has the elements that each step writes.
"""

import io
import math

import numpy as np
import pytest
import torch
from onnx import numpy_helper
from torch import nn

import recurra
from support.models import parse_model
from support.oracles import assert_close, run_onnxruntime, run_recurra

pytestmark = pytest.mark.filterwarnings("ignore")
WIDTH, TOKENS = 16, 20


class Decoder(nn.Module):
    """Its tokens grow by Concat, and it stops at a token or at a length."""

    def __init__(self):
        super().__init__()
        self.embed, self.cell = nn.Embedding(20, 16), nn.Linear(32, 16)
        self.choose = nn.Linear(16, 20)

    def step(self, token, h):
        return torch.sin(4 * self.cell(torch.cat([self.embed(token), h], 1)))

    def forward(self, h, most: int, end: int):
        tokens = torch.zeros(h.size(0), 1, dtype=torch.long)
        while tokens.size(1) < most:
            h = self.step(tokens[:, -1], h) / 8
            token = self.choose(64 * h).argmax(-1, keepdim=True)
            tokens = torch.cat([tokens, token], 1)
            if bool((token == end).all()):
                break
        return tokens


class DecoderWithAList(Decoder):
    """It keeps no last token, so the append is in a branch."""

    def forward(self, h, most: int, end: int):
        tokens = [torch.zeros(h.size(0), dtype=torch.long)]
        for _ in range(most):
            h = self.step(tokens[-1], h) / 8
            token = self.choose(64 * h).argmax(-1)
            if bool((token == end).all()):
                break
            tokens.append(token)
        return torch.stack(tokens, 1)


class DecoderThatStopsFirst(Decoder):
    """Its state passes through the branch too."""

    def forward(self, h, most: int, end: int):
        tokens = torch.zeros(h.size(0), 1, dtype=torch.long)
        for _ in range(most):
            token = self.choose(64 * h).argmax(-1, keepdim=True)
            if bool((token == end).all()):
                break
            tokens = torch.cat([tokens, token], 1)
            h = self.step(token[:, 0], h) / 8
        return tokens


class DecoderWithTwoTokensOfContext(Decoder):
    def forward(self, h, most: int, end: int):
        tokens = torch.zeros(h.size(0), 2, dtype=torch.long)
        while bool((tokens[:, -1] != end).any()) and tokens.size(1) < most:
            context = self.embed(tokens[:, -2:]).sum(1)
            tokens = torch.cat([tokens, self.choose(context + h).argmax(-1).unsqueeze(1)], 1)
        return tokens


def cost(session, feeds):
    steps = session._engine.profile(feeds)
    return len(steps), sum(math.prod(shape) for _, _, _, shape, _ in steps)


@pytest.mark.parametrize(
    "kind", [Decoder, DecoderWithAList, DecoderThatStopsFirst, DecoderWithTwoTokensOfContext]
)
def test_a_greedy_decoder_has_a_steady_cost_for_each_token(kind):
    torch.manual_seed(0)
    net, h, file = kind(), torch.randn(1, WIDTH), io.BytesIO()
    names = ["h", "most", "end"]
    torch.onnx.export(torch.jit.script(net), (h, 5, 3), file, dynamo=False, input_names=names)
    session = recurra.Session(file.getvalue(), threads=1)

    def feeds(most, end):
        return dict(zip(names, (h.numpy(), np.array(most), np.array(end)), strict=True))

    for most in (0, 1, 2, 30):
        for end in (TOKENS, *net(h, 30, TOKENS)[0, 1:8:3].tolist()):
            np.testing.assert_array_equal(session.run(None, feeds(most, end))[0], net(h, most, end))
    assert session.run(None, feeds(3000, TOKENS))[0].size >= 3000
    (steps, elements), (more_steps, more_elements) = (
        cost(session, feeds(most, TOKENS)) for most in (30, 3000)
    )
    assert more_steps == steps
    assert more_elements <= elements + 4 * 3000


FILLS_A_BUFFER = """
g (float[T, 8] x, float[8] h0) => (float[T, 8] out) <int64 first = {0}, int64[2] two = {1, 1},
    int64[1] front = {0}> {
  shape = Shape(x) length = Gather(shape, first) blank = ConstantOfShape(shape)
  h, out = Loop(length, "", h0, blank) <body = b (
      int64 t, bool go, float[8] old, float[T, 8] so_far)
      => (bool on, float[8] new, float[T, 8] filled) {
    on = Identity(go) row = Gather(x, t) sum = Add(row, old) new = Tanh(sum)
    place = Reshape(t, two) wide = Unsqueeze(new, front) filled = ScatterND(so_far, place, wide)
  }>
}"""


def test_a_loop_that_fills_a_buffer_does_not_copy_it_on_each_trip():
    model = parse_model(FILLS_A_BUFFER)
    x = np.random.default_rng(0).standard_normal((16_000, 8), np.float32)
    feeds = {"x": x[:300], "h0": x[0]}
    assert_close(run_recurra(model, feeds)[0], run_onnxruntime(model, feeds)[0], 1e-5)
    steps = recurra.Session(model, threads=1)._engine.profile({"x": x, "h0": x[0]})
    assert not {"Loop", "ScatterND"} & {op for op, _, is_copy, *_ in steps if not is_copy}
    # A buffer for each trip would take 8 GB.
    limits = recurra.Limits(max_tensor_bytes=8 * x.nbytes)
    model.graph.initializer.append(numpy_helper.from_array(x[0], "h0"))
    del model.graph.input[1]
    trainer = recurra.Trainer(model, trainable=["h0"], limits=limits)
    assert trainer.gradients({"x": x}, x)["h0"].any()
