"""recurra.nn against PyTorch's own layers in float64: outputs and every gradient."""

import copy
import itertools
import random

import pytest
import torch
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence

import recurra
from support.torch_layers import assert_all_close, flatten

KINDS = {
    "lstm": ("LSTM", {}),
    "lstm_projected": ("LSTM", {"proj_size": 3}),
    "gru": ("GRU", {}),
    "rnn_tanh": ("RNN", {}),
    "rnn_relu": ("RNN", {"nonlinearity": "relu"}),
}
FORMS = ("time_first", "batch_first", "unbatched", "packed", "packed_unsorted")


def results(layer, x, states, lengths, form, used):
    """The outputs, then the gradients of a random projection of those in `used`."""
    dtype = layer.weight_ih_l0.dtype
    x, *states = (tensor.to(dtype, copy=True).requires_grad_() for tensor in (x, *states))
    fed = pack_padded_sequence(x, lengths, enforce_sorted=form == "packed") if lengths else x
    torch.manual_seed(1)
    output, final = layer(fed, tuple(states) if len(states) == 2 else states[0] if states else None)
    assert isinstance(output, PackedSequence) == bool(lengths)
    outputs = flatten((output, final))
    loss = sum((y * torch.randn(y.shape).to(dtype)).sum() for y in outputs[used])
    wanted = [x, *states, *layer.parameters()]
    return outputs, torch.autograd.grad(loss, wanted, materialize_grads=True)


def compare(kind, form, *, steps, batch, features, hidden, with_state=True, **options):
    name, fixed = KINDS[kind]
    dtype, used = options.pop("dtype", torch.float32), options.pop("used", slice(None))
    torch.manual_seed(0)
    options = fixed | options | {"batch_first": form == "batch_first"}
    peer = getattr(torch.nn, name)(features, hidden, **options, dtype=dtype)
    ours = recurra.nn.convert(copy.deepcopy(peer))

    rows = () if form == "unbatched" else (batch,)
    x = torch.randn(*((batch, steps) if form == "batch_first" else (steps, *rows)), features)
    x = x.to(dtype)
    depth = peer.num_layers * (1 + peer.bidirectional)
    widths = (peer.proj_size or hidden, hidden)[: (1 + (name == "LSTM")) * with_state]
    states = [(torch.rand(depth, *rows, width) - 0.5).to(dtype) for width in widths]
    lengths = None
    if form.startswith("packed"):
        lengths = torch.randint(1, steps + 1, (batch,)).tolist()
        lengths = sorted(lengths, reverse=True) if form == "packed" else lengths

    outputs, gradients = results(ours, x, states, lengths, form, used)
    # Dropout draws another mask in float64.
    oracle = peer if peer.dropout else peer.double()
    wanted_outputs, wanted_gradients = results(oracle, x, states, lengths, form, used)
    assert {tensor.dtype for tensor in (*outputs, *gradients)} == {dtype}
    # The bounds that the project promises in float32, and a few roundings in the other types.
    tolerance = {torch.float32: 1e-5, torch.float64: 1e-12}.get(dtype, torch.finfo(dtype).eps)
    assert_all_close(outputs, wanted_outputs, 3 * tolerance if dtype.itemsize == 2 else tolerance)
    assert_all_close(gradients, wanted_gradients, 10 * tolerance)


@pytest.mark.parametrize(("kind", "form"), list(itertools.product(KINDS, FORMS)))
def test_seeded_shapes_and_options(kind, form):
    draw = random.Random(f"{kind} {form}")
    for _ in range(6):
        compare(
            kind,
            form,
            steps=draw.choice([1, 2, 7, 20]),
            batch=draw.choice([1, 2, 5, 13, 33]),
            features=draw.choice([1, 6, 16, 37]),
            hidden=draw.choice([4, 8, 17, 32, 70]),
            num_layers=draw.choice([1, 2, 3]),
            bidirectional=draw.random() < 0.5,
            bias=draw.random() < 0.7,
            with_state=draw.random() < 0.6,
        )


SMALL = {"steps": 6, "batch": 5, "features": 7, "hidden": 19, "num_layers": 2}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("used", [slice(0, 1), slice(1, 2), slice(-1, None)], ids=["y", "h", "c"])
def test_gradient_from_one_output_alone(kind, used):
    compare(kind, "packed_unsorted", **SMALL, bidirectional=True, used=used)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("dtype", [torch.float64, torch.float16, torch.bfloat16], ids=str)
def test_other_element_types(kind, dtype):
    compare(kind, "time_first", **SMALL | {"num_layers": 1}, bidirectional=True, dtype=dtype)


@pytest.mark.parametrize("form", ["time_first", "batch_first", "packed"])
def test_dropout_draws_pytorchs_masks(form):
    compare("gru", form, **SMALL, dropout=0.4)


@pytest.mark.parametrize("kind", ["lstm", "lstm_projected", "gru"])
@pytest.mark.parametrize(("form", "batch"), [("time_first", 1), ("time_first", 24), ("packed", 24)])
@pytest.mark.parametrize("bidirectional", [False, True])
def test_on_pytorchs_threads(kind, form, batch, bidirectional):
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        sizes = {"steps": 8, "batch": batch, "features": 100, "hidden": 260}
        compare(kind, form, **sizes, bidirectional=bidirectional)
    finally:
        torch.set_num_threads(before)
