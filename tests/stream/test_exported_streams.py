"""Streams of what PyTorch's two exporters really write, against the module in float64."""

import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import recurra
from support.oracles import assert_close
from support.sequence_models import chunk_bounds

pytestmark = pytest.mark.filterwarnings("ignore")
FRAMES = 24


class Stack(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(6, 8, num_layers=2, batch_first=True)
        self.norm = nn.LayerNorm(8)
        self.head = nn.Linear(8, 1)

    def forward(self, x):
        return self.head(self.norm(self.lstm(x)[0])).squeeze(-1)


class TemporalConvolutions(nn.Module):
    def __init__(self):
        super().__init__()
        self.wide = nn.Conv1d(6, 6, 3, padding=4, dilation=2)
        self.norm = nn.BatchNorm1d(6)
        self.cut = nn.Conv1d(6, 6, 4, padding=3, groups=6)

    def forward(self, x):
        x = x.transpose(1, 2)
        y = functional.gelu(self.norm(self.wide(x)[:, :, :-4])) + x
        return functional.glu(self.cut(y)[..., : x.shape[-1]], dim=1).transpose(1, 2)


class DualPath(nn.Module):
    def __init__(self):
        super().__init__()
        self.encode = nn.Conv2d(1, 4, (2, 3), padding=(0, 1))
        self.along = nn.GRU(4, 4, batch_first=True)
        self.decode = nn.ConvTranspose2d(4, 1, (2, 3), padding=(0, 1))

    def forward(self, x):
        rows, frames, bins = x.shape
        y = self.encode(functional.pad(x[:, None], (0, 0, 1, 0)))
        y = self.along(y.permute(0, 3, 2, 1).reshape(rows * bins, frames, 4))[0]
        y = y.reshape(rows, bins, frames, 4).permute(0, 3, 2, 1)
        return self.decode(y)[:, 0, :-1] * x


def export(net, example, path, *, dynamo, dynamic):
    options = {}
    if dynamic and dynamo:
        options["dynamic_shapes"] = ({0: "rows", 1: "frames"},)
    elif dynamic:
        options["dynamic_axes"] = {"x": {0: "rows", 1: "frames"}}
    torch.onnx.export(
        net,
        (example,),
        path,
        input_names=["x"],
        output_names=["y"],
        dynamo=dynamo,
        verbose=False,
        **options,
    )


@pytest.mark.parametrize("dynamic", [True, False], ids=["open", "fixed"])
@pytest.mark.parametrize("dynamo", [False, True], ids=["script", "dynamo"])
@pytest.mark.parametrize("module", [Stack, TemporalConvolutions, DualPath])
def test_chunks_and_a_reset_row_equal_the_module(module, dynamo, dynamic, tmp_path):
    torch.manual_seed(0)
    net, x = module().eval(), torch.randn(2, FRAMES, 6)
    export(net, x, tmp_path / "m.onnx", dynamo=dynamo, dynamic=dynamic)
    stream = recurra.Session(tmp_path / "m.onnx").stream(time_axes={"x": 1})
    stream.step({"x": x.numpy()})
    stream.reset([1])
    chunks = chunk_bounds(np.random.default_rng(0), FRAMES)
    got = np.concatenate([stream.step({"x": x.numpy()[:, chunk]})["y"] for chunk in chunks], 1)
    with torch.no_grad():
        twice = copy.deepcopy(net).double()(torch.cat([x, x], 1).double()).numpy()
    assert_close(got, [twice[0, FRAMES:], twice[1, :FRAMES]], 1e-5)
