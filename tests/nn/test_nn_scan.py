"""recurra.nn.scan, against the Python loop that it replaces."""

import random

import numpy as np
import onnx
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils import _pytree as pytree

import recurra
from recurra.nn import scan
from support.modules import Net, Twins, assert_same, randn
from support.oracles import assert_close, run_onnxruntime


def loop(step, state, xs):
    ys = []
    for t in range(len(pytree.tree_leaves(xs)[0])):
        state, y = step(state, pytree.tree_map(lambda x, t=t: x[t], xs))
        ys.append(y)
    return state, pytree.tree_map(
        lambda *parts: None if parts[0] is None else torch.stack(parts), *ys
    )


def assert_same_with_gradients(got, wanted, leaves):
    assert_same(got, wanted)

    def gradients(results):
        floats = [t for t in pytree.tree_leaves(results) if t is not None and t.is_floating_point()]
        loss = sum(tensor.sin().sum() for tensor in floats)
        return torch.autograd.grad(loss, leaves, retain_graph=True, allow_unused=True)

    assert_same(gradients(got), gradients(wanted))


def leaf(*shape):
    return randn(*shape).requires_grad_()


def test_what_the_step_closes_over_may_change():
    cell, encoder = nn.LSTMCell(4, 5).double(), nn.Linear(4, 4).double()
    for steps, batch, gain in [(5, 3, 1.0), (5, 3, 0.5), (9, 3, 0.5), (1, 2, 0.5)]:
        xs, h, context = leaf(steps, batch, 4), leaf(batch, 5), encoder(randn(batch, 4))

        def step(state, x, gain=gain, context=context):
            state = cell(x * gain + context, state)
            return state, {"twice": 2 * state[0], "none": None, "best": x.argmax(1)}

        leaves = [xs, h, *cell.parameters(), *encoder.parameters()]
        assert_same_with_gradients(scan(step, (h, h), xs), loop(step, (h, h), xs), leaves)


STEPS = {
    "no_state": (lambda w: None, lambda w, _, x: (None, x @ w)),
    "no_result": (lambda w: w[:3], lambda w, h, x: ((h @ w + x).tanh(), None)),
    "the_state_as_result": (lambda w: w[:3], lambda w, h, x: ((h := h * x), (h, h))),
    "passing_through": (lambda w: w[:3], lambda w, h, x: (h, (x, w, torch.ones(2)))),
    "a_counter": (lambda w: torch.tensor(0), lambda w, n, x: (n + 1, x * w[n % 4])),
    "detach": (lambda w: randn(3, 4) * 0, lambda w, h, x: (h.detach() @ w + x, h * h)),
    "only_detached": (lambda w: randn(3, 4) * 0, lambda w, h, x: (h + x @ w.detach(), h)),
}


@pytest.mark.parametrize("name", STEPS)
def test_steps(name):
    w, xs = leaf(4, 4), leaf(6, 3, 4)
    first, step = STEPS[name][0](w), lambda state, x: STEPS[name][1](w, state, x)
    assert_same_with_gradients(scan(step, first, xs), loop(step, first, xs), [w, xs])


def test_a_step_that_ran_before_is_followed_through_every_change():
    w, v, h, table = leaf(4, 4), leaf(4, 4), randn(3, 4), np.ones(4)
    script = torch.jit.CompilationUnit("def f(x):\n return x.sin()\n").f
    tails = [
        lambda y: y,
        lambda y: y * 2,
        lambda y: y * 3,
        lambda y: y @ w.contiguous(),
        lambda y: y @ v.contiguous(),
        lambda y: y @ v.detach(),
        torch.no_grad()(lambda y: y @ v),
        lambda y: y.max(1, keepdim=True).values * y[:, :1],
        lambda y: y.max(1, keepdim=True).values * y[:, 1:2],
        lambda y: y * torch.tensor(table),
        lambda y: y * torch.from_numpy(table),
        script,
        lambda y: w,
        lambda y: v,
    ]
    for tail in tails:
        for steps in (5, 5, 7):
            table += 1

            def step(h, x, tail=tail):
                return (h @ w + x).tanh(), tail(h * x)

            xs = leaf(steps, 3, 4)
            assert_same_with_gradients(scan(step, h, xs), loop(step, h, xs), [w, v, xs])


def test_a_step_that_ran_before_computes_nothing_in_pytorch():
    cell, h = nn.GRUCell(4, 4), torch.zeros(3, 4)
    for steps in (5, 7):
        with torch.profiler.profile() as profile:
            scan(lambda h, x: (cell(x, h), None), h, torch.randn(steps, 3, 4))
        assert any(event.name == "aten::gru_cell" for event in profile.events()) == (steps == 5)


def test_it_is_one_autograd_node():
    w = leaf(4, 4)
    last, ys = scan(lambda h, x: ((h @ w + x).tanh(),) * 2, randn(3, 4), randn(6, 3, 4))
    assert last.grad_fn is ys.grad_fn
    assert [node.variable is w for node, _ in ys.grad_fn.next_functions if node] == [True]


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_without_autograd(mode):
    w, h, xs = leaf(4, 4), randn(3, 4), randn(6, 3, 4)
    with mode():
        got, wanted = (run(lambda h, x: (h @ w + x,) * 2, h, xs) for run in (scan, loop))
    assert_same(got, wanted)
    assert not got[0].requires_grad


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("lengths", [None, [5, 0, 2]])
def test_options_equal_each_row_alone(reverse, lengths):
    cell, xs, h = nn.GRUCell(4, 6).double(), leaf(3, 5, 4), leaf(3, 6)
    flip = (lambda x: x.flip(0)) if reverse else (lambda x: x)
    step = lambda h, x: (cell(x, h),) * 2  # noqa: E731
    rows = []
    for row, length in enumerate(lengths or [5] * 3):
        last, ys = loop(step, h[row], flip(xs[row, :length])) if length else (h[row], h[:0])
        rows.append((last, F.pad(flip(ys), (0, 0, 0, 5 - length))))
    padded = xs.masked_fill(
        (torch.arange(5) >= torch.tensor(lengths or [5])[:, None])[..., None], torch.nan
    )
    got = scan(step, h, padded, batch_first=True, reverse=reverse, lengths=lengths)
    wanted = tuple(map(torch.stack, zip(*rows, strict=True)))
    assert_same_with_gradients(got, wanted, [xs, h, *cell.parameters()])


def test_dropout_is_new_in_each_step_and_the_same_backwards():
    xs = torch.ones(4, 200, requires_grad=True)
    masks = []
    for seed in (0, 0, 1):
        torch.manual_seed(seed)
        masks.append(scan(lambda _, x: (None, F.dropout(x, 0.5)), None, xs)[1])
        assert torch.equal(torch.autograd.grad(masks[-1].sum(), xs)[0], masks[-1])
    assert torch.equal(masks[0], masks[1]) and not torch.equal(masks[0], masks[2])
    assert len(masks[0].unique(dim=0)) == 4


def recurrent(run):
    def forward(net, x):
        step = lambda h, x: (net.norm(net.cell(x, h)),) * 2  # noqa: E731
        return run(step, x.new_zeros(x.shape[1], 4), x)[1]

    torch.manual_seed(0)
    return Net(forward, cell=nn.GRUCell(4, 4), norm=nn.LayerNorm(4))


def test_a_trainer_captures_it_once_for_all_lengths():
    twins = Twins(recurrent(scan))
    twins.twin.function = recurrent(loop).function
    twins.run((5, 3, 4), (6, 3, 4), (9, 2, 4), (2, 7, 4))
    assert len(twins.net.runs) == 2


def test_a_scan_inside_a_scan():
    def outer(run):
        inner = lambda h, x: ((h * w + x).tanh(),) * 2  # noqa: E731
        return run(lambda h, x: run(inner, h.sin(), x), randn(4) * 0, xs)

    w, xs = leaf(4), leaf(3, 5, 4)
    assert_same_with_gradients(outer(scan), outer(loop), [w, xs])


def by_the_default_exporter(net, x):
    net.forward = lambda x: net.function(net, x)
    return torch.onnx.export(net.eval(), (x,), verbose=False).model_proto


EXPORTS = {
    "trainer": lambda net, x: onnx.load_from_string(recurra.Trainer(net).serialize(x)),
    "default_exporter": by_the_default_exporter,
}


@pytest.mark.parametrize("export", EXPORTS.values(), ids=EXPORTS)
def test_it_exports_as_one_scan(export):
    net, x = recurrent(scan), torch.randn(5, 3, 4)
    model = export(net, x)
    assert [node.op_type for node in model.graph.node].count("Scan") == 1
    (y,) = run_onnxruntime(model, {model.graph.input[0].name: x.numpy()})
    assert_close(y, recurrent(loop)(x).detach(), 1e-5)


def test_other_tracers_get_the_same_result():
    net, x = recurrent(scan), torch.randn(5, 3, 4)
    for traced in (torch.compile(net, backend="eager"), torch.jit.trace(net, x)):
        assert_same(traced(x), recurrent(loop)(x), 1e-5)


def counting():
    count = 0

    def step(h, x):
        nonlocal count
        count += 1
        return h + x * count, h

    return step


def with_batch_norm():
    norm = nn.BatchNorm1d(4)
    return lambda h, x: (h + norm(x), h)


REFUSED = {
    "into a Python value": lambda h, x: (h + x if x.sum() > 0 else h, h),
    "random number in Python": lambda h, x: (h + x * random.random(), h),
    "the step changes 'count'": counting(),
    "changes a tensor from outside": with_batch_norm(),
}


@pytest.mark.parametrize(("message", "step"), REFUSED.items(), ids=REFUSED)
def test_what_one_run_of_the_step_cannot_stand_for_is_refused(message, step):
    with pytest.raises(recurra.Error, match=rf"test_nn_scan.py:\d+: .*{message}"):
        scan(step, torch.zeros(3, 4), torch.randn(5, 3, 4))


@pytest.mark.parametrize(
    ("message", "changes"),
    [
        ("Return a pair", {"step": lambda h, x: h}),
        (r"takes a state of .*\[4\].*\[3, 4\]", {"state": torch.zeros(4)}),
        ("the state holds a float", {"state": 0.0}),
        ("one length", {"xs": (torch.zeros(5, 3, 4), torch.zeros(4))}),
        ("at least 1", {"xs": torch.zeros(0, 3, 4)}),
        ("from 0 to the 5", {"lengths": [1, 6, 1]}),
        ("there are 2 lengths", {"lengths": [1, 1]}),
    ],
)
def test_mistakes(message, changes):
    usual = {
        "step": lambda h, x: (h + x, h),
        "state": torch.zeros(3, 4),
        "xs": torch.zeros(5, 3, 4),
    }
    with pytest.raises(recurra.Error, match=message):
        scan(**usual | changes)


def test_a_step_may_not_fill_a_tensor_that_forward_made():
    def forward(net, x):
        total = torch.zeros(4)
        scan(lambda _, frame: (None, total.add_(net.linear(frame))), None, x)
        return total

    with pytest.raises(recurra.Error, match="changes a tensor from outside"):
        recurra.Trainer(Net(forward, linear=nn.Linear(4, 4))).step(torch.ones(3, 4), torch.ones(4))


def test_double_backward_is_refused():
    xs = leaf(5, 3)
    last, _ = scan(lambda h, x: ((h + x).tanh(), None), randn(3), xs)
    (slope,) = torch.autograd.grad(last.sum(), xs, create_graph=True)
    with pytest.raises(recurra.Error, match="double backward"):
        slope.sum().backward()
