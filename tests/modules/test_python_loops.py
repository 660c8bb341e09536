"""Python loops over a length that changes, against PyTorch's own training loop."""

import contextlib
import itertools

import onnx
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import recurra
from support.modules import Net, Twins, assert_same, randn
from support.oracles import assert_close, onnxruntime_session

FOR_ALL_LENGTHS, FOR_EACH_LENGTH = {}, {}
# The last capture that may serve all lengths sees 4, and all but 1 are new after it.
FIRST, LATER = (3, 5, 4), (2, 6, 7, 12, 1)


def listed(table):
    return lambda forward: table.setdefault(forward.__name__, forward)


rolled, unrolled = listed(FOR_ALL_LENGTHS), listed(FOR_EACH_LENGTH)


def zeros(x):
    return x.new_zeros(x.size(0), 3)


@rolled
def range_and_index(net, x):
    h, outputs = zeros(x), []
    for t in range(x.size(1)):
        h = net.gru(x[:, t, :], h)
        outputs.append(h)
    return torch.stack(outputs, dim=1)


@rolled
def state_that_starts_as_none(net, x):
    state, outputs = None, []
    for frame in x.unbind(1):
        state = net.lstm(frame, state)
        outputs += [state[0]]
    outputs = torch.stack(outputs)
    return outputs.transpose(0, 1)


@rolled
def two_states_that_start_as_one(net, x):
    h = c = zeros(x)
    for frame in x.transpose(0, 1):
        keep, new = net.wide(frame + h).chunk(2, 1)
        c = torch.sigmoid(keep) * c + new
        h = torch.tanh(c)
    return h


@rolled
def zip_and_enumerate(net, x):
    h, outputs = zeros(x), []
    for t, (frame, gate) in enumerate(zip(x.unbind(1), x.sigmoid().unbind(1), strict=True)):
        h = net.gru(frame + x[:, t], h * gate)
        outputs.append(h.unsqueeze(1))
    return torch.cat(outputs, 1) / len(outputs)


@rolled
def backwards(net, x):
    h = g = zeros(x)
    for t in reversed(range(x.shape[1])):
        h = net.gru(x[:, t], h)
    for t in range(x.shape[1] - 1, -1, -1):
        g = net.gru(x[:, t] * h, g)
    return g


@rolled
def split_into_frames(net, x):
    state, outputs = None, []
    for frame in x.split(1, dim=1):
        y, state = net.layer(frame, state)
        outputs.append(y)
    for _ in range(2):
        y, state = net.layer(y, state)
        outputs.append(y)
    return torch.cat(outputs, dim=1)


@rolled
def slices_of_one_frame(net, x):
    state, outputs = None, []
    for t in range(x.size(1)):
        y, state = net.layer(x[:, t : t + 1], state)
        outputs.append(y)
    return torch.cat(outputs, 1)


@rolled
def filling_a_buffer(net, x):
    batch, steps, _ = x.shape
    out, h = torch.zeros(batch, steps, 3, dtype=x.dtype), zeros(x)
    for t in range(steps):
        h = net.gru(x[:, t], h)
        out[:, t] = h
    return out


@rolled
def a_sum_in_place(net, x):
    total, h = 0, zeros(x)
    frames = x.unbind(1)
    for t in range(len(frames)):
        h = net.gru(frames[t], h)
        total += h * (t + 1)
    return total


@rolled
def layers_inside_time(net, x):
    states, outputs = [zeros(x), zeros(x)], []
    for y in x.unbind(1):
        for layer, cell in enumerate([net.gru, net.rnn]):
            y = states[layer] = cell(y, states[layer])
        outputs.append(y)
    return torch.stack(outputs, -1)


@rolled
def time_inside_layers(net, x):
    for cell in (net.gru, net.rnn):
        h, outputs = zeros(x), []
        for t in range(x.size(1)):
            h = cell(x[:, t], h)
            outputs.append(h)
        x = torch.stack(outputs, 1)
    return x


@rolled
def the_list_as_the_state(net, x):
    outputs = [zeros(x)]
    for frame in x.unbind(1):
        outputs.append(net.rnn(frame, outputs[-1]))
    return torch.stack(outputs) + outputs[-1]


@rolled
def another_first_step(net, x):
    h = zeros(x)
    for t in range(x.size(1)):
        h = x[:, 0] if t == 0 else net.gru(x[:, t] - x[:, t - 1], h)
        h = net.rnn(h)
    return h


@rolled
def the_state_of_two_steps_ago(net, x):
    older, old = zeros(x), zeros(x) + 1
    for frame in x.unbind(1):
        older, old = old * 1, net.gru(frame + older, old)
    return older - old


@rolled
def attention_to_all_frames(net, x):
    h, outputs = zeros(x), []
    for frame in x.unbind(1):
        weights = torch.bmm(x, h.unsqueeze(2)).softmax(1)
        h = net.gru(frame + (weights * x).sum(1), h)
        outputs.append(h)
    return torch.stack(outputs, 1)


@unrolled
def truncated_gradient(net, x):
    h = zeros(x)
    for t in range(x.size(1)):
        h = net.gru(x[:, t], h.detach() if t % 6 == 5 else h)
    return h


@unrolled
def a_count_of_pythons_own(net, x):
    h, count = zeros(x), 0
    for frame in x.unbind(1):
        count += 2
        h = net.gru(frame, h) * (2 if count > 6 else 1)
    return h


@unrolled
def a_count_in_an_object(net, x):
    h, counter = zeros(x), itertools.count()
    for frame in x.unbind(1):
        h = net.gru(frame, h) * (2 if next(counter) > 6 else 1)
    return h


@unrolled
def a_count_in_a_closure(net, x):
    h, count = zeros(x), 0

    def factor():
        nonlocal count
        count += 1
        return 2 if count > 6 else 1

    for frame in x.unbind(1):
        h = net.gru(frame, h) * factor()
    return h


@unrolled
def the_length_of_the_list_so_far(net, x):
    h, outputs = zeros(x), []
    for frame in x.unbind(1):
        h = net.gru(frame, h) * (2 if len(outputs) > 6 else 1)
        outputs.append(h)
    return torch.stack(outputs)


@unrolled
def part_of_the_list(net, x):
    h, outputs = zeros(x), []
    for frame in x.unbind(1):
        h = net.gru(frame, h)
        outputs.append(h)
    return torch.stack(outputs[-6:])


@unrolled
def the_list_under_another_name(net, x):
    h, outputs = zeros(x), []
    same = outputs
    for frame in x.unbind(1):
        h = net.gru(frame, h)
        outputs.append(h)
    return sum(same)


@unrolled
def the_last_number(net, x):
    h, t = zeros(x), 0
    for t in range(x.size(1)):
        h = net.gru(x[:, t], h)
    return h / (t + 1)


@unrolled
def a_schedule_beside_the_frames(net, x):
    h = zeros(x)
    for frame, rate in zip(x.unbind(1), [1.0] * 6 + [0.5] * 4, strict=False):
        h = net.gru(frame, h) * rate
    return h


@unrolled
def only_the_first_frames(net, x):
    h = zeros(x)
    for frame in itertools.islice(x.transpose(0, 1), 6):
        h = net.gru(frame, h)
    return h


@unrolled
def leaving_early(net, x):
    h = zeros(x)
    for t, frame in enumerate(x.unbind(1)):
        if t >= 6:
            break
        h = net.gru(frame, h)
    return h


@unrolled
def another_last_step(net, x):
    h = zeros(x)
    for t in range(x.size(1)):
        h = net.gru(x[:, t], h) if t < x.size(1) - 1 else net.rnn(x[:, t], h)
    return h


@unrolled
def one_tensor_collected_again_and_again(net, x):
    total, outputs = zeros(x) + 1, []
    for frame in x.unbind(1):
        total += net.rnn(frame)
        outputs.append(total)
    return torch.stack(outputs)


@unrolled
def a_write_after_collecting(net, x):
    outputs = []
    for frame in x.unbind(1):
        y = net.wide(frame) + 1
        outputs.append(y)
    y += 1
    return torch.stack(outputs)


@unrolled
def all_frames_so_far(net, x):
    h = zeros(x)
    for t in range(x.size(1)):
        h = net.gru(x[:, : t + 1].mean(1), h)
    return h


@unrolled
def a_growing_tensor(net, x):
    outputs = zeros(x)[:, None]
    for frame in x.unbind(1):
        outputs = torch.cat([outputs, net.gru(frame, outputs[:, -1])[:, None]], 1)
    return outputs


def frames_of(x):
    for t in range(x.size(1)):
        yield x[:, t]


@unrolled
def a_generator(net, x):
    return sum(net.rnn(frame) for frame in frames_of(x))


def twins_of(forward, **more):
    torch.manual_seed(0)
    cells = {"gru": nn.GRUCell(3, 3), "lstm": nn.LSTMCell(3, 3), "rnn": nn.RNNCell(3, 3)}
    layers = {"layer": nn.GRU(3, 3, batch_first=True), "wide": nn.Linear(3, 6)}
    return Twins(Net(forward, **cells, **layers, **more), lambda y, _: y.sin().mean())


def captures_for(twins, lengths):
    before = len(twins.net.runs)
    for steps in lengths:
        twins.step(randn(2 + steps % 2, steps, 3), None)
    return len(twins.net.runs) - before


@pytest.mark.parametrize("forward", FOR_ALL_LENGTHS.values(), ids=FOR_ALL_LENGTHS)
def test_a_few_captures_serve_every_length(forward):
    twins = twins_of(forward)
    assert captures_for(twins, FIRST) == 3
    assert captures_for(twins, LATER[:-1]) == 0
    assert captures_for(twins, LATER[-1:]) <= 1
    before = len(twins.net.runs)
    for steps in (*FIRST, 9):
        x = randn(2, steps, 3)
        assert_same(twins.trainer.predict(x), twins.twin(x))
    assert len(twins.net.runs) == before + 3


@pytest.mark.parametrize("forward", FOR_EACH_LENGTH.values(), ids=FOR_EACH_LENGTH)
def test_a_loop_whose_trips_differ_is_right_at_every_length(forward):
    twins = twins_of(forward)
    captures_for(twins, FIRST + LATER)
    assert captures_for(twins, FIRST + LATER) <= len(FIRST)


@pytest.mark.parametrize("forward", FOR_ALL_LENGTHS.values(), ids=FOR_ALL_LENGTHS)
def test_the_saved_model_takes_any_length(forward):
    net = twins_of(forward).net.float()
    model = recurra.Trainer(net, "mse").serialize(example=torch.randn(2, 4, 3))
    onnx.checker.check_model(model)
    x = torch.randn(5, 7, 3)
    session = onnxruntime_session(model)
    (got,) = session.run(None, {session.get_inputs()[0].name: x.numpy()})
    assert_close(got, net(x).detach(), 1e-5)


@pytest.mark.parametrize("steps", [4, 8])
@pytest.mark.parametrize("forward", FOR_EACH_LENGTH.values(), ids=FOR_EACH_LENGTH)
def test_a_saved_loop_whose_trips_differ_is_right_or_refuses(forward, steps):
    twins = twins_of(forward)
    session = recurra.Session(twins.trainer.serialize(example=randn(2, steps, 3)))
    for x in (randn(2, steps, 3), randn(2, 13, 3)):
        with contextlib.suppress(*[recurra.Error] * (x.shape[1] != steps)):
            (got,) = session.run(None, {session.get_inputs()[0].name: x.numpy()})
            assert_close(got, twins.twin(x).detach(), 1e-9)


def test_a_saved_loop_streams():
    twins, x = twins_of(range_and_index), randn(2, 9, 3)
    session = recurra.Session(twins.trainer.serialize(example=x[:, :4]))
    stream = session.stream(time_axes={(name := session.get_inputs()[0].name): 1})
    got = [
        torch.tensor(stream.step({name: part.numpy()})["output"]) for part in x.split([1, 5, 3], 1)
    ]
    assert_close(torch.cat(got, 1), twins.twin(x).detach(), 1e-9)


def test_a_source_and_a_target_of_different_lengths():
    def forward(net, source, previous):
        memory, h = net.layer(source)
        h, outputs = h[0], []
        for word in net.words(previous).unbind(1):
            weights = torch.bmm(memory, h[:, :, None]).softmax(1)
            h = net.gru(word + (weights * memory).sum(1), h)
            outputs.append(F.log_softmax(net.wide(h), 1))
        return torch.stack(outputs, 1)

    twins = twins_of(forward, words=nn.Embedding(7, 3))
    for steps, words in itertools.product((3, 9, 1), (2, 5, 4, 8, 1)):
        twins.step((randn(2, steps, 3), torch.randint(7, (2, words))), None)
    assert len(twins.net.runs) == 3


def test_each_trip_draws_its_own_dropout():
    def forward(net, x):
        outputs = []
        for frame in x.unbind(1):
            outputs.append(F.dropout(frame * net.scale, 0.5))
        return torch.stack(outputs, 1)

    trainer = twins_of(forward, scale=nn.Parameter(torch.ones(3))).trainer
    for steps in (*FIRST, 20):
        y = trainer.predict(torch.ones(40, steps, 3))
    assert len(y.transpose(0, 1).flatten(1).unique(dim=0)) == 20


def test_the_programs_globals_are_left_as_they_were():
    names = set(globals())
    captures_for(twins_of(range_and_index), FIRST)
    assert set(globals()) == names
