"""Updates, against PyTorch's optimizers or PopART's formulas in float64."""

import numpy as np
import pytest
import torch
from torch.optim import SGD, Adadelta, Adagrad, Adam, Adamax, AdamW, RMSprop

import popart
from support.oracles import assert_close
from support.popart_runs import GRADIENT, device_weight, open_session, regression, step, uniform

DATA = uniform(6, 2, 3)


class Formula(torch.optim.Optimizer):
    """Applies `change(weight, gradient, state, step)`."""

    def __init__(self, weights, change):
        super().__init__(weights, {})
        self.change, self.steps = change, 0

    @torch.no_grad()
    def step(self):
        self.steps += 1
        for w in self.param_groups[0]["params"]:
            w += self.change(w, w.grad, self.state[w], self.steps)


def dampened(w, g, state, step):
    state["v"] = 0.5 * state.get("v", 0) + (1 - 0.25) * (g + 0.1 * w)
    return -0.1 * state["v"]


def moments(corrected, trusted):
    def change(w, g, state, step):
        m = state["m"] = 0.9 * state.get("m", 0) + 0.1 * g
        v = state["v"] = 0.999 * state.get("v", 0) + 0.001 * g * g
        if corrected:
            m, v = m / (1 - 0.9**step), v / (1 - 0.999**step)
        direction = m / (v.sqrt() + 1e-6) + 0.2 * w
        return -0.1 * direction * (w.norm().clamp(max=1.5) / direction.norm() if trusted else 1)

    return change


def values(**settings):
    return {name: (value, False) for name, value in settings.items()}


def specific(optimizer, **settings):
    optimizer.insertSpecific("b", values(**settings))
    return optimizer


def adaptive(mode, decay="L2Regularization", tensorflow=False, **settings):
    return popart.Adaptive(
        values(defaultWeightDecay=0.2, **settings),
        popart.AdaptiveMode[mode],
        popart.WeightDecayMode[decay],
        rmsprop_tf_variant=tensorflow,
    )


def shrunk_rmsprop(w, g, state, step):
    state["s"] = 0.99 * state.get("s", 0) + 0.01 * g * g
    return -0.01 * (g / (state["s"].sqrt() + 1e-6) + 0.2 * w)


def tensorflows_rmsprop(w, g, state, step):
    g = g + 0.2 * w
    state["s"] = 0.99 * state.get("s", 1) + 0.01 * g * g
    state["v"] = 0.5 * state.get("v", 0) + 0.01 * g / (state["s"] + 0.25).sqrt()
    return -state["v"]


DECAY = values(defaultWeightDecay=0.2, maxWeightNorm=1.5)
CASES = {
    "adagrad": (adaptive("AdaGrad"), lambda p: Adagrad(p, 0.01, weight_decay=0.2, eps=1e-6)),
    "adadelta": (
        adaptive("AdaDelta", defaultLearningRate=1),
        lambda p: Adadelta(p, 1, 0.99, 1e-6, 0.2),
    ),
    "centered_rmsprop": (
        adaptive("CenteredRMSProp", defaultMomentum=0.5),
        lambda p: RMSprop(p, 0.01, 0.99, 1e-6, 0.2, 0.5, centered=True),
    ),
    "shrunk_rmsprop": (adaptive("RMSProp", "Decay"), lambda p: Formula(p, shrunk_rmsprop)),
    "tensorflows_rmsprop": (
        adaptive("RMSProp", tensorflow=True, defaultMomentum=0.5, defaultEps=0.25),
        lambda p: Formula(p, tensorflows_rmsprop),
    ),
    "const_sgd": (popart.ConstSGD(0.05, 0.1), lambda p: SGD(p, 0.05, weight_decay=0.1)),
    "momentum": (popart.SGD(values(defaultMomentum=0.9)), lambda p: SGD(p, 0.1, 0.9)),
    "nesterov": (
        popart.SGD(values(defaultMomentum=0.5, nesterov=True, defaultVelocityScaling=8)),
        lambda p: SGD(p, 0.1, 0.5, nesterov=True),
    ),
    "dampening": (
        popart.SGD(values(defaultMomentum=0.5, defaultDampening=0.25, defaultWeightDecay=0.1)),
        lambda p: Formula(p, dampened),
    ),
    "loss_scaling": (popart.ConstSGD(0.1, 0.1, 64), lambda p: SGD(p, 0.1, weight_decay=0.1)),
    "sgd_per_tensor": (
        specific(popart.SGD(), learningRate=0.02, momentum=0.8),
        lambda p: SGD([{"params": p[:1]}, {"params": p[1:], "lr": 0.02, "momentum": 0.8}], 0.1),
    ),
    "adam": (popart.Adam(DECAY), lambda p: AdamW(p, 0.1, eps=1e-6, weight_decay=0.2)),
    "adam_l2": (
        popart.Adam(DECAY, weight_decay_mode=popart.WeightDecayMode.L2Regularization),
        lambda p: Adam(p, 0.1, eps=1e-6, weight_decay=0.2),
    ),
    "adam_per_tensor": (
        specific(popart.Adam(), beta1=0.5, beta2=0.9, eps=0.1),
        lambda p: Adam(
            [{"params": p[:1], "eps": 1e-6}, {"params": p[1:], "betas": (0.5, 0.9), "eps": 0.1}],
            0.1,
        ),
    ),
    "adamax": (popart.Adam(mode=popart.AdamMode.AdaMax), lambda p: Adamax(p, 0.1, eps=1e-6)),
    **{
        mode.name: (popart.Adam(DECAY, mode), lambda p, flags=flags: Formula(p, moments(*flags)))
        for mode, flags in [
            (popart.AdamMode.AdamNoBias, (False, False)),
            (popart.AdamMode.Lamb, (True, True)),
            (popart.AdamMode.LambNoBias, (False, True)),
        ]
    },
}


class Reference:
    def __init__(self, weights, make_optimizer):
        self.weights = {
            id: torch.tensor(array, dtype=torch.float64, requires_grad=True)
            for id, array in weights.items()
        }
        self.optimizer = make_optimizer(list(self.weights.values()))

    def train(self, batches, scale=1, before_step=lambda: None):
        for x in torch.tensor(batches).double():
            self.optimizer.zero_grad()
            (scale * (x @ self.weights["w"] + self.weights["b"]).square().sum()).backward()
            before_step()
            self.optimizer.step()

    def check(self, session):
        for id, wanted in self.weights.items():
            assert_close(device_weight(session, id), wanted.detach(), 1e-5, id)


@pytest.mark.parametrize(("optimizer", "make_reference"), CASES.values(), ids=CASES.keys())
def test_updates(optimizer, make_reference):
    builder, loss, weights = regression()
    session = open_session(builder, [], loss=loss, optimizer=optimizer, batches=3)
    step(session, {"x": DATA[:3]})
    step(session, {"x": DATA[3:]})
    reference = Reference(weights, make_reference)
    reference.train(DATA)
    reference.check(session)


@pytest.mark.parametrize("replicas", [1, 3])
@pytest.mark.parametrize(("reduction", "scale"), [("Sum", 1), ("Mean", 1 / 3)])
def test_micro_batches_make_one_update(reduction, scale, replicas):
    builder, loss, weights = regression()
    session = open_session(
        builder,
        [],
        loss=loss,
        optimizer=popart.SGD(values(defaultLearningRate=0.02, defaultMomentum=0.5)),
        batches=2,
        enableGradientAccumulation=True,
        accumulationFactor=3 // replicas,
        enableReplicatedGraphs=True,
        replicatedGraphCount=replicas,
        accumulationAndReplicationReductionType=popart.ReductionType[reduction],
    )
    step(session, {"x": DATA})
    reference = Reference(weights, lambda p: SGD(p, 0.02, 0.5))
    reference.train(DATA.reshape(2, 6, 3), scale)
    reference.check(session)


@pytest.mark.parametrize("ids", [["w"], None], ids=["one_weight", "all"])
def test_clipping(ids):
    builder, loss, weights = regression()
    optimizer = popart.ConstSGD(0.1, 0, 4, [popart.ClipNormSettings(ids, 0.5)])
    session = open_session(builder, [], loss=loss, optimizer=optimizer, batches=6)
    step(session, {"x": DATA})
    reference = Reference(weights, lambda p: SGD(p, 0.1))
    clipped = [reference.weights[id] for id in ids or weights]
    reference.train(DATA, before_step=lambda: torch.nn.utils.clip_grad_norm_(clipped, 0.5))
    reference.check(session)


def test_gradient_anchors_show_the_loss_scaling():
    builder, loss, _ = regression()
    optimizer = popart.SGD(values(lossScaling=8))
    session = open_session(builder, [GRADIENT + loss], loss=loss, optimizer=optimizer)
    assert step(session, {"x": DATA[0]})[GRADIENT + loss] == 8
    session.updateOptimizerFromHost(popart.SGD(values(lossScaling=2)))
    assert step(session, {"x": DATA[0]})[GRADIENT + loss] == 2


def test_a_new_learning_rate_keeps_the_moments():
    builder, loss, weights = regression()
    optimizer = popart.Adam(values(defaultLearningRate=0.1))
    session = open_session(builder, [], loss=loss, optimizer=optimizer, batches=3)
    reference = Reference(weights, lambda p: Adam(p, eps=1e-6))
    for rate, batches in [(0.1, DATA[:3]), (0.03, DATA[3:])]:
        session.updateOptimizerFromHost(popart.Adam(values(defaultLearningRate=rate)))
        step(session, {"x": batches})
        reference.optimizer.param_groups[0]["lr"] = rate
        reference.train(batches)
    reference.check(session)


def stranger():
    optimizer = popart.SGD()
    optimizer.insertSpecific("v", values(learningRate=1))
    return optimizer


REPLACEMENTS = {
    "Adam cannot replace SGD": popart.Adam,
    "constant momentum": lambda: popart.SGD(values(defaultMomentum=0.5)),
    "learning rate is -1": lambda: popart.SGD(values(defaultLearningRate=-1)),
    "Invalid SGD key 'learningRate'": lambda: popart.SGD(values(learningRate=1)),
    "'v', which is no weight": stranger,
}


@pytest.mark.parametrize(("message", "make"), REPLACEMENTS.items(), ids=REPLACEMENTS.keys())
def test_a_refused_optimizer_leaves_the_old_one(message, make):
    builder, loss, weights = regression()
    optimizer = popart.SGD(values(defaultLearningRate=0.05))
    session = open_session(builder, [], loss=loss, optimizer=optimizer)
    with pytest.raises(popart.popart_exception, match=message):
        session.updateOptimizerFromHost(make())
    step(session, {"x": DATA[0]})
    reference = Reference(weights, lambda p: SGD(p, 0.05))
    reference.train(DATA[:1])
    reference.check(session)
    assert not np.array_equal(device_weight(session, "w"), weights["w"])
