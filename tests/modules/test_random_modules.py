"""Seeded random modules follow PyTorch in float64, over steps of several shapes."""

import random

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.utils.parametrizations import weight_norm

from support.modules import Net, Twins

WIDTH = 4


def recurrent(rng):
    kind, both = rng.choice([nn.LSTM, nn.GRU, nn.RNN]), rng.random() < 0.5
    options = {"bias": rng.random() < 0.8, "batch_first": rng.random() < 0.5, "bidirectional": both}
    layer = kind(WIDTH, WIDTH // (1 + both), rng.randint(1, 2), **options)
    return layer, lambda layer, a, b: layer(a)[0]


def looped(rng):
    def run(cell, a, b):
        h, outputs = b[0], []
        for frame in a.unbind():
            h = cell(frame, h)
            outputs.append(h)
        return torch.stack(outputs)

    return rng.choice([nn.GRUCell, nn.RNNCell])(WIDTH, WIDTH), run


def over_channels(rng):
    conv = nn.Conv1d(WIDTH, WIDTH, 3, padding="same", groups=rng.choice([1, 2]))
    layer = rng.choice([conv, nn.BatchNorm1d(WIDTH, 0.5), nn.GroupNorm(2, WIDTH, 0.5)])
    return layer, lambda layer, a, b: layer(a.permute(1, 2, 0)).permute(2, 0, 1)


def over_features(rng):
    linear = nn.Linear(WIDTH, WIDTH)
    layers = [linear, weight_norm(nn.Linear(WIDTH, WIDTH)), nn.LayerNorm(WIDTH, 0.5), nn.PReLU()]
    return rng.choice(layers), lambda layer, a, b: layer(a)


def attention(rng):
    return nn.MultiheadAttention(WIDTH, 2), lambda layer, a, b: layer(a, b, b)[0]


def overwritten(a, b):
    c = a.clone()
    c[:, 0, 1:3] = b[:, -1, :2]
    c[0] *= 2
    return c.relu_()


def centred(a, b):
    with torch.no_grad():
        mean = b.mean(0)
    return a - mean


FUNCTIONS = [
    torch.add,
    torch.maximum,
    overwritten,
    centred,
    lambda a, b: a * b.sigmoid(),
    lambda a, b: a - b.detach().tanh(),
    lambda a, b: torch.where(a > b, F.gelu(a), F.elu(b)),
    lambda a, b: torch.cat([a[..., :1], b.flip(0)[..., 1:]], -1),
    lambda a, b: a.softmax(0) * b.cumsum(0) / a.size(0),
    lambda a, b: F.pad(a, (0, 0, 0, 0, 1, 0))[:-1] + b.amax(1, keepdim=True),
    lambda a, b: a.flatten(0, 1).roll(1, 0).view_as(b),
    lambda a, b: a / (1 + b.std(-1, keepdim=True)),
]
LOSSES = [F.mse_loss, F.smooth_l1_loss, lambda y, t: F.cross_entropy(y.mT, t.argmax(-1))]


def random_module(rng):
    """Each step reads two earlier values. Some layers are frozen, used again or left unused."""
    layers, steps = [nn.Linear(WIDTH, WIDTH)], []
    for count in range(1, rng.randint(4, 9)):
        reads = count - 1, rng.randrange(count)
        if rng.random() < 0.4:
            steps.append((None, rng.choice(FUNCTIONS), reads))
        elif rng.random() < 0.2 and (earlier := [step for step in steps if step[0]]):
            steps.append((*rng.choice(earlier)[:2], reads))
        else:
            layer, run = rng.choice([recurrent, looped, over_channels, over_features, attention])(
                rng
            )
            layers.append(layer.requires_grad_(rng.random() < 0.85))
            steps.append((len(layers) - 1, run, reads))
    last = rng.randrange(len(steps))

    def forward(net, x):
        values = [net.layers[0](x)]
        for layer, run, reads in steps:
            own = [] if layer is None else [net.layers[layer]]
            values.append(run(*own, *(values[n] for n in reads)))
        return values[0] + values[-1 if last % 4 else last]

    return Net(forward, layers=nn.ModuleList(layers))


@pytest.mark.parametrize("seed", range(60))
def test_a_random_module_follows_pytorch(seed):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    shapes = [(rng.randint(1, 9), rng.randint(2, 5), WIDTH) for _ in range(4)]
    twins = Twins(random_module(rng), rng.choice(LOSSES), recompute=seed % 5 == 0)
    twins.run(*shapes, shapes[0], shapes[2])
