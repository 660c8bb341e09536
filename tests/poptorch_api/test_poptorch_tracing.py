"""Modules that are traced, and the ones that are refused."""

import collections
import copy
import random

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import poptorch
from support.poptorch_runs import (
    Net,
    assert_same,
    check_training,
    doubled,
    eager_step,
    squares,
    twin,
)

LAYERS = {
    "lstm_stack": lambda: nn.LSTM(3, 5, 2, bidirectional=True, batch_first=True),
    "lstm_without_bias": lambda: nn.LSTM(3, 5, bias=False),
    "lstm_projected": lambda: nn.LSTM(3, 5, 2, proj_size=2, bidirectional=True),
    "gru_stack": lambda: nn.GRU(3, 5, 2, bidirectional=True),
    "rnn_relu": lambda: nn.RNN(3, 5, 2, nonlinearity="relu"),
    "convolution": lambda: nn.Sequential(nn.Conv1d(2, 4, 2), nn.BatchNorm1d(4), nn.MaxPool1d(2)),
    "norms": lambda: nn.Sequential(nn.LayerNorm(3), nn.GELU(), nn.GroupNorm(1, 2), nn.PReLU()),
    "attention": lambda: nn.Sequential(
        nn.Linear(3, 4), nn.TransformerEncoderLayer(4, 2, 8, dropout=0, batch_first=True)
    ),
    "rms_norm": lambda: nn.Sequential(nn.Linear(3, 4), nn.RMSNorm(4, 1e-5)),
    "weight_norm": lambda: nn.utils.parametrizations.weight_norm(nn.Linear(3, 4)),
}


@pytest.mark.parametrize("make", LAYERS.values(), ids=LAYERS.keys())
def test_layers(make):
    def forward(net, x):
        y = net.layer(x)
        return squares(y if isinstance(y, tuple) else y.tanh() - 0.5)

    check_training(Net(forward, layer=make()), torch.randn(4, 2, 3))


@pytest.mark.parametrize("cell", [nn.LSTMCell, nn.GRUCell, nn.RNNCell])
def test_cells_in_a_python_loop(cell):
    def forward(net, x):
        state = None
        for t in range(x.size(0)):
            state = net.cell(x[t], state)
        return squares(state)

    check_training(Net(forward, cell=cell(3, 5)), torch.randn(4, 2, 3))


def test_an_unbatched_sequence():
    check_training(Net(lambda net, x: squares(net.gru(x)), gru=nn.GRU(3, 5)), torch.randn(4, 3))


def test_packed_sequences_follow_the_lengths_of_each_call():
    def forward(net, x, lengths):
        y, state = net.lstm(pack_padded_sequence(x, lengths, enforce_sorted=False))
        return squares((pad_packed_sequence(y, total_length=5)[0], state))

    net, x = Net(forward, lstm=nn.LSTM(3, 4, bidirectional=True)), torch.randn(5, 3, 3)
    check_training(net, x, torch.tensor([2, 5, 3]))
    wrapper = poptorch.inferenceModel(net)
    for lengths in torch.tensor([[2, 4, 3], [5, 1, 1]]):
        assert_same(wrapper(x, lengths), twin(net)(x.double(), lengths))


def test_layers_pass_on_a_packed_sequence_whose_lengths_are_computed():
    def forward(net, x, lengths, h):
        packed = pack_padded_sequence(x, lengths - lengths.min() + 2, enforce_sorted=False)
        return squares(pad_packed_sequence(net.second(net.first(packed, h)[0])[0])[0])

    net = Net(forward, first=nn.GRU(3, 3), second=nn.GRU(3, 3))
    check_training(net, torch.randn(4, 2, 3), torch.tensor([1, 3]), torch.randn(1, 2, 3))


def test_an_unpacked_sequence_has_its_padded_length():
    def forward(net, x, lengths, total=None):
        y, h = net.gru(pack_padded_sequence(x, lengths, batch_first=True))
        return pad_packed_sequence(y, True, total_length=total)[0] / len(x), h

    net = Net(forward, gru=nn.GRU(3, 4, 2))
    x, lengths = torch.randn(2, 5, 3), torch.tensor([3, 2])
    assert_same(poptorch.inferenceModel(net)(x, lengths), twin(net)(x.double(), lengths, 5))
    assert_same(poptorch.inferenceModel(net)(x, lengths, 7), twin(net)(x.double(), lengths, 7))


def test_channel_dropout_draws_a_new_mask_for_each_call():
    wrapper, x = poptorch.inferenceModel(nn.Dropout1d(0.5)), torch.ones(4, 30, 3)
    first, second = wrapper(x), wrapper(x)
    assert first.unique().tolist() == [0, 2]
    assert torch.equal(first, first[..., :1].expand_as(x))
    assert not torch.equal(first, second)


def test_channel_dropout_takes_a_matrix_for_a_batch_of_channels():
    kept = poptorch.inferenceModel(nn.Dropout2d(0.5))(torch.ones(4, 300)) > 0
    # The standard deviation of a row's share is 0.03.
    assert ((kept.double().mean(1) - 0.5).abs() < 0.15).all()


def test_tied_embeddings_and_a_padding_row():
    def forward(net, tokens):
        scores = net.head(net.gru(net.embedding(tokens))[0])
        return scores, F.cross_entropy(scores.flatten(0, 1), tokens.flatten())

    layers = {"embedding": nn.Embedding(6, 4, padding_idx=1), "gru": nn.GRU(4, 4)}
    net = Net(forward, head=nn.Linear(4, 6), **layers)
    net.head.weight = net.embedding.weight
    check_training(net, torch.tensor([[0, 1], [5, 1], [1, 3]]))


def ctc(y, _):
    return F.ctc_loss(
        y.log_softmax(2), torch.tensor([[1, 2], [2, 0], [1, 1]]), (4, 3, 4), (2, 1, 2)
    )


def classes(target):
    return target.argmax(1)


LOSSES = {
    "mse": nn.MSELoss(),
    "l1_sum": nn.L1Loss(reduction="sum"),
    "smooth_l1": nn.SmoothL1Loss(beta=0.5),
    "huber": nn.HuberLoss(delta=0.7),
    "bce": lambda y, t: F.binary_cross_entropy(y.sigmoid(), t),
    "bce_with_huge_logits": lambda y, t: F.binary_cross_entropy_with_logits(y + 200 * t.round(), t),
    "bce_weighted": lambda y, t: F.binary_cross_entropy_with_logits(y, t, t[0], pos_weight=t[1, 0]),
    "cross_entropy": lambda y, t: F.cross_entropy(y, classes(t), t[0, :, 0], ignore_index=2),
    "smoothed": lambda y, t: F.cross_entropy(y, classes(t), label_smoothing=0.25),
    "soft_target": lambda y, t: F.cross_entropy(y, t.softmax(1)),
    "nll": lambda y, t: F.nll_loss(y.log_softmax(1), classes(t)),
    "kl_div": lambda y, t: F.kl_div(y.log_softmax(1), t, reduction="batchmean"),
    "ctc": ctc,
    "mean": lambda y, t: poptorch.identity_loss(y * t, "mean"),
    "joined": lambda y, t: poptorch.identity_loss(F.mse_loss(y, t) + 2 * F.l1_loss(y, t), "none"),
    "masked": lambda y, t: poptorch.identity_loss(F.mse_loss(y, t, reduction="none") * t, "sum"),
}


@pytest.mark.parametrize("loss", LOSSES.values(), ids=LOSSES.keys())
def test_losses(loss):
    net = Net(lambda net, x, target: (loss(net.linear(x), target),), linear=nn.Linear(2, 5))
    check_training(net, torch.randn(4, 3, 2), torch.rand(4, 3, 5))


def without_grad(y):
    with torch.no_grad():
        return y * 2


CUTS = {
    "detach": torch.Tensor.detach,
    "detach_in_place": lambda y: (2 * y).detach_(),
    "data": lambda y: y.data,
    "no_grad": without_grad,
    "tensor": torch.tensor,
    "new_tensor": lambda y: y.new_tensor(y),
    "deepcopy": lambda y: copy.deepcopy(y.detach()),
}


@pytest.mark.filterwarnings("ignore:To copy construct")
@pytest.mark.parametrize("cut", CUTS.values(), ids=CUTS.keys())
def test_gradients_stop_where_they_do_in_pytorch(cut):
    def forward(net, x):
        y = net.linear(x)
        return squares(y * cut(y))

    check_training(Net(forward, linear=nn.Linear(3, 3)), torch.randn(2, 3))


def test_assignments_by_index():
    def forward(net, x):
        y = net.linear(x)
        y[:, 0] += x[:, 1]
        y[1] = x[0]
        y.view(-1)[::2].mul_(2)
        return squares(y.relu_())

    check_training(Net(forward, linear=nn.Linear(3, 3)), torch.randn(2, 3))


@pytest.mark.parametrize("in_place", [True, False])
def test_a_buffer_carries_state_from_call_to_call(in_place):
    def forward(net, x):
        y, h = net.gru(x, net.h.clone())
        if in_place:
            net.h.copy_(h.detach())
        else:
            net.h = h.detach()
        return squares(y)

    net = Net(forward, gru=nn.GRU(3, 4), h=nn.Buffer(torch.ones(1, 2, 4)))
    check_training(net, torch.randn(5, 2, 3))


def test_dropout_between_layers_follows_the_modules_mode():
    net, x = nn.LSTM(3, 16, 2, dropout=0.5), torch.randn(5, 2, 3)
    wrapper = poptorch.inferenceModel(net)
    (first, (first_h, _)), (second, _) = wrapper(x), wrapper(x)
    wanted = twin(net).eval()(x.double())
    assert not torch.equal(first, second)
    assert_same(first_h[0], wanted[1][0][0])
    assert_same(wrapper.eval()(x), wanted)


Pair = collections.namedtuple("Pair", ["first", "second"])


def test_nested_arguments_keywords_and_results():
    def forward(net, pair, unused, *, scale=1, more=None):
        total = pair[0] + pair[1][0] * scale + (0 if more is None else more["a"])
        return {"total": [total, total], "same": Pair(pair[0], None), "whole": total.long()}

    net = Net(forward)
    wrapper = poptorch.inferenceModel(net)
    a, b = 9 * torch.randn(2, 3), torch.randn(3, 2).T
    for args, kwargs in [
        (((a, [b]), a), {}),
        (((a, [a]), None), {"scale": 3}),
        (((b, [a]), None), {"scale": 2, "more": {"a": b}}),
        (((a[:1], [b[:1]]), a), {}),
    ]:
        assert_same(wrapper(*args, **kwargs), net(*doubled(args), **doubled(kwargs)))


def test_only_the_first_call_of_a_shape_runs_forward():
    calls = []
    net = Net(lambda net, x: calls.append(1) or squares(net.lstm(x)), lstm=nn.LSTM(3, 4))
    wrapper = poptorch.trainingModel(net)
    for steps in (4, 4, 2, 4, 2):
        wrapper(torch.randn(steps, 2, 3))
    assert len(calls) == 2
    x = torch.randn(4, 2, 3)
    with torch.profiler.profile() as profile:
        wrapper(x)
    moves_only = {"detach", "lift_fresh", "resolve_conj", "resolve_neg", "to"}
    assert {event.name.removeprefix("aten::") for event in profile.events()} <= moves_only
    assert all(parameter.grad is None for parameter in net.parameters())


SIZES = {
    "len": lambda x: len(x[x > 0]),
    "int": lambda x: int(x.relu().nonzero().shape[0]),
    "branch": lambda x: 2 if x[x > 0].tanh().numel() == 2 else 3,
    "slice": lambda x: len(x[: (x > 0).sum()]),
}


@pytest.mark.parametrize("size", SIZES.values(), ids=SIZES.keys())
def test_a_size_from_the_data_that_python_has_read_must_stay(size):
    net = Net(lambda net, x: squares(net.linear(x) / size(x)), linear=nn.Linear(3, 3))
    two, two_others, three = torch.tensor([[1.0, -1, 2], [-3, 1, 1], [1, 2, 3]])
    check_training(net, two)
    wrapper = poptorch.inferenceModel(net, poptorch.Options().deviceIterations(2))
    _, losses = wrapper(torch.cat([two, two_others]))
    assert_same(losses[1], twin(net)(two_others.double())[1])
    with pytest.raises(poptorch.Error, match="traced value in place of its own"):
        wrapper(torch.cat([three, two]))


AS_NUMBERS = {
    "in": lambda x, k: x if 1 in k[None] else -x,
    "pad": lambda x, k: F.pad(x, (1, 0), value=k),
    "repeats": lambda x, k: x.unfold(0, k, 1).sum(),
}


@pytest.mark.parametrize("use", AS_NUMBERS.values(), ids=AS_NUMBERS.keys())
@pytest.mark.parametrize("is_buffer", [False, True])
def test_a_tensor_that_is_taken_as_a_number_must_stay(use, is_buffer):
    k = torch.tensor(1)
    net = Net(lambda net, x, fed: use(x, net.k if is_buffer else fed), k=nn.Buffer(k))
    wrapper = poptorch.inferenceModel(net)
    for x in torch.randn(2, 3):
        assert_same(wrapper(x, k), use(x.double(), k))
    net.k.fill_(2)
    with pytest.raises(poptorch.Error, match="traced value in place of its own"):
        wrapper(x, net.k)


def test_a_size_from_the_data_may_change_while_it_is_a_tensor():
    def forward(net, x):
        y = net.linear(x[x[:, 0] > 0])
        assert y.size(-1) == 3
        return y.sum(0) / y.size(0)

    net = Net(forward, linear=nn.Linear(3, 3))
    wrapper = poptorch.inferenceModel(net)
    for x in torch.randn(3, 20, 3):
        assert_same(wrapper(x), twin(net)(x.double()))


@pytest.mark.parametrize("is_buffer", [False, True])
def test_what_starts_as_none_may_be_a_cache_but_not_state(is_buffer):
    def cache(net, x):
        net.kept = net.scale.cos() if net.kept is None else net.kept
        net.last = x * net.kept
        return net.last

    def state(net, x):
        net.kept = x + (0 if net.kept is None else net.kept)
        return net.kept

    def make(forward):
        net = Net(forward, scale=nn.Buffer(torch.randn(3)))
        (net.register_buffer if is_buffer else net.__setattr__)("kept", None)
        return net

    wrapper = poptorch.inferenceModel(make(cache))
    for x in torch.randn(2, 3):
        assert_same(wrapper(x), x.double() * wrapper.scale.double().cos())
    with pytest.raises(poptorch.Error, match="state in the attribute 'kept'"):
        poptorch.inferenceModel(make(state))(x)


def test_a_hook_on_a_gradient_is_reported():
    net = Net(lambda net, x: squares(net.linear(x)), linear=nn.Linear(3, 3))
    net.linear.weight.register_hook(torch.zeros_like)
    with pytest.warns(UserWarning, match="hook on its gradient"):
        poptorch.trainingModel(net)(torch.randn(2, 3))


def test_a_tensor_may_stand_for_a_number_that_the_graph_takes():
    def forward(net, x, k):
        return x.roll(k, 0) * torch.tensor([k])

    wrapper, x = poptorch.inferenceModel(Net(forward)), torch.randn(3)
    for k in torch.tensor([1, 2]):
        assert_same(wrapper(x, k), forward(None, x.double(), k))


def test_writes_reach_the_arguments_of_each_iteration():
    def forward(net, x):
        x[:, 1:].mul_(2)

    wrapper = poptorch.inferenceModel(Net(forward), poptorch.Options().deviceIterations(2))
    x = torch.ones(4, 2)
    assert wrapper(x) is None and x.tolist() == [[1, 2]] * 4


def test_a_random_number_from_python_is_fixed_when_forward_is_traced():
    wrapper = poptorch.inferenceModel(Net(lambda net, x: x + random.random()))
    assert wrapper(torch.zeros(())) == wrapper(torch.zeros(())) > 0


def test_for_loop_trains():
    def forward(net, x):
        body = lambda a, b: (net.linear(a).tanh() + b, b.mul(2))  # noqa: E731
        return squares(poptorch.for_loop(3, body, [x, x.sin()]))

    check_training(Net(forward, linear=nn.Linear(3, 3)), torch.randn(2, 3))


def test_cond_follows_each_call():
    def forward(net, x):
        return poptorch.cond(x.sum() > 0, lambda a: a.mul_(2), [x], torch.sub, [x, x.exp()])

    wrapper = poptorch.inferenceModel(Net(forward))
    for x in (torch.ones(3), -torch.ones(3)):
        assert_same(wrapper(x), forward(None, x.double()))


def test_the_beam_search_finds_the_labels_that_each_step_is_sure_of():
    steps = torch.tensor([[1, 1, 0, 1, 2], [2, 0, 0, 3, 3]]).T
    scores = (20.0 * F.one_hot(steps, 4)).log_softmax(2)
    wrapper = poptorch.inferenceModel(Net(lambda net, *x: poptorch.ctc_beam_search_decoder(*x)))
    _, lengths, labels = wrapper(scores, torch.tensor([5, 3]))
    assert lengths.tolist() == [[3], [1]]
    assert labels.tolist() == [[[1, 1, 2, 0, 0]], [[2, 0, 0, 0, 0]]]


def test_float16_inputs_train_float32_weights():
    net = Net(lambda net, x: squares(net.linear(x)), linear=nn.Linear(3, 3))
    reference, x = twin(net), torch.randn(2, 3).half()
    y, _ = poptorch.trainingModel(net)(x)
    eager_step(reference, torch.optim.SGD(reference.parameters(), 0.01), x)
    assert (y.dtype, net.linear.weight.dtype) == (torch.float16, torch.float32)
    assert_same(net.state_dict(), reference.state_dict(), 1e-3)


def with_state(net, y):
    net.state = net.state + y
    return squares(net.state)


class Reversed(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x.clone())
    backward = staticmethod(lambda ctx, gradient: -gradient)


REFUSED = {
    "Couldn't find a loss": lambda net, y: y,
    "Multiple independent losses": lambda net, y: F.mse_loss(y, 2 * y) + F.l1_loss(y, 2 * y),
    "into a Python value .__bool__": lambda net, y: squares(y if y.sum() > 0 else -y),
    "into a Python value .item": lambda net, y: squares(y / y.max().item()),
    "state in the attribute 'state'": with_state,
    "lacks PyTorch.*linalg_svd": lambda net, y: squares(torch.linalg.svdvals(y)),
    "Reversed is an autograd.Function": lambda net, y: squares(Reversed.apply(y)),
    "Unsupported reduction": lambda net, y: poptorch.identity_loss(y, "max"),
}


@pytest.mark.parametrize(("message", "tail"), REFUSED.items(), ids=REFUSED.keys())
def test_what_a_trace_would_get_wrong_is_refused(message, tail):
    net = Net(lambda net, x: tail(net, net.linear(x)), linear=nn.Linear(3, 3), state=torch.ones(3))
    with pytest.raises(poptorch.Error, match=message):
        poptorch.trainingModel(net)(torch.randn(2, 3))
