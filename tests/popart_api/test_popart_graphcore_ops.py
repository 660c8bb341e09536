"""aiGraphcore's ops and their gradients, against PyTorch in float64."""

import numpy as np
import pytest
import torch
from torch.nn import functional as F

import popart
from support.oracles import assert_close
from support.popart_runs import compare, device_weight, open_session, step, uniform

REDUCTIONS = {
    "mean": popart.ReductionType.Mean,
    "sum": popart.ReductionType.Sum,
    "none": popart.ReductionType.NoReduction,
}


def lstm_by_hand(x, weights, biases=None, state=None, lengths=None):
    h, c = torch.zeros(2, x.shape[1], weights.shape[2]).double() if state is None else state
    outputs = []
    for t, inputs in enumerate(x):
        f, i, g, o = torch.cat([inputs, h], 1) @ weights + (
            0 if biases is None else biases[:, None]
        )
        live = torch.tensor(True) if lengths is None else (t < lengths)[:, None]
        c = torch.where(live, f.sigmoid() * c + i.sigmoid() * g.tanh(), c)
        h = torch.where(live, o.sigmoid() * c.tanh(), h)
        outputs.append(h * live)
    return torch.stack(outputs), h, c


@pytest.mark.parametrize("opset", [9, 10, 13, 21])
@pytest.mark.parametrize("full", [0, 1])
@pytest.mark.parametrize("inputs", [2, 3, 4, 5])
def test_lstm(inputs, full, opset):
    lengths = np.array([5, 2, 3], np.uint32)
    arrays = [uniform(5, 3, 2), uniform(4, 9, 7), uniform(4, 7), uniform(2, 3, 7), lengths]

    def reference(*tensors):
        y, h, c = lstm_by_hand(*tensors)
        return y if full else h, c

    compare(lambda ops, ids: ops.lstm(ids, full), reference, *arrays[:inputs], opset=opset)


def test_both_lstms_give_the_same_bits():
    x, weights, biases = uniform(9, 3, 5), uniform(4, 22, 17), uniform(4, 17)
    rows = weights[[1, 3, 0, 2]].transpose(0, 2, 1).reshape(1, 68, 22)
    halves = np.stack([biases[[1, 3, 0, 2]] / 2] * 2).reshape(1, -1)
    builder = popart.Builder()
    id = builder.addInputTensor(popart.TensorInfo(x))
    add = builder.addInitializedInputTensor
    own = builder.aiGraphcore.lstm([id, add(weights), add(biases)])[0]
    standard = builder.aiOnnx.lstm([id, add(rows[..., :5]), add(rows[..., 5:]), add(halves)], 1)[0]
    result = step(open_session(builder, [own, standard]), {id: x})
    np.testing.assert_array_equal(result[own], result[standard][:, 0])


@pytest.mark.parametrize("name", REDUCTIONS)
class TestLosses:
    def test_identity_and_l1(self, name):
        reduce = {"mean": torch.mean, "sum": torch.sum, "none": torch.clone}[name]
        compare(lambda ops, ids: ops.identityloss(ids, REDUCTIONS[name]), reduce, uniform(3, 4))
        compare(
            lambda ops, ids: ops.l1loss(ids, 0.3, REDUCTIONS[name]),
            lambda x: reduce(0.3 * x.abs()),
            uniform(3, 4),
        )

    @pytest.mark.parametrize("logarithms", [False, True])
    @pytest.mark.parametrize("ignored", [None, 2])
    def test_nll(self, name, logarithms, ignored):
        scores, labels = uniform(2, 3, 4) + 1.1, np.array([[0, 2, 3], [1, 1, 2]], np.int32)
        compare(
            lambda ops, ids: ops.nllloss(ids, REDUCTIONS[name], ignored, logarithms),
            lambda p, y: F.nll_loss(
                (p if logarithms else p.log()).transpose(1, 2),
                y,
                ignore_index=ignored or -100,
                reduction=name,
            ),
            scores,
            labels,
        )

    def test_ctc(self, name):
        scores = torch.tensor(uniform(7, 2, 5)).log_softmax(2).numpy()
        integers = [[[1, 1, 2], [4, 0, 0]], [7, 5], [3, 2]]
        compare(
            lambda ops, ids: ops.ctcloss(ids, REDUCTIONS[name], blank=3),
            lambda *tensors: F.ctc_loss(*tensors, blank=3, reduction=name),
            scores,
            *(np.array(values, np.uint32) for values in integers),
        )


def test_nll_has_a_finite_gradient_beside_a_probability_of_zero():
    compare(
        lambda ops, ids: ops.nllloss(ids),
        lambda p, y: -p[0, 1].log(),
        np.array([[0, 0.25, 0.75]], np.float32),
        np.array([1], np.int32),
    )


OPS = {
    "gelu": ((), lambda x: F.gelu(x, approximate="tanh")),
    "swish": ((), F.silu),
    "nop": ((), torch.clone),
    "scale": ((1.5,), lambda x: 1.5 * x),
    "reshape": (([6, -1],), lambda x: x.reshape(6, -1)),
    "reverse": (([0, 2],), lambda x: x.flip(0, 2)),
    "slice": (([3, 2], [1, 0], np.array([1, 2])), lambda x: x[:, 1:3, :2]),
    "subsample": (([1, 3, 2],), lambda x: x[:, ::3, ::2]),
}


@pytest.mark.parametrize("name", OPS)
def test_plain_ops(name):
    settings, reference = OPS[name]
    compare(lambda ops, ids: getattr(ops, name)(ids, *settings), reference, uniform(2, 4, 3))


def test_group_normalization():
    compare(
        lambda ops, ids: ops.groupnormalization(ids, 2)[0],
        lambda x, scale, bias: F.group_norm(x, 2, scale, bias),
        *(uniform(2, 4, 3), uniform(4), uniform(4, seed=1)),
    )


def test_detach_stops_the_gradient():
    compare(
        lambda ops, ids: [ops.detach([ops.swish(ids)]), ops.nop(ids)],
        lambda x: [F.silu(x).detach(), x],
        uniform(3),
    )


def test_batch_normalization_keeps_running_statistics_and_does_not_train_them():
    x, norm = uniform(2, 5, 3, 4), torch.nn.BatchNorm1d(3).double()
    builder = popart.Builder()
    names = ["weight", "bias", "running_mean", "running_var"]
    ids = [builder.addInputTensor("FLOAT", [5, 3, 4])]
    for name in names:
        value = getattr(norm, name).detach().float().numpy()
        ids.append(builder.addInitializedInputTensor(value, name))
    loss = builder.aiGraphcore.l1loss(builder.aiGraphcore.batchnormalization(ids, 5)[:1], 1)
    session = open_session(builder, [loss], loss=loss, batches=2)
    step(session, {ids[0]: x})
    optimizer = torch.optim.SGD(norm.parameters(), 0.1)
    for batch in torch.tensor(x).double():
        optimizer.zero_grad()
        norm(batch).abs().mean().backward()
        optimizer.step()
    for name in names:
        assert_close(device_weight(session, name), getattr(norm, name).detach(), 1e-5, name)
