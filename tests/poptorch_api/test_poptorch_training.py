"""Options, optimizers, the wrapper's weights and the DataLoader."""

import copy

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.data import TensorDataset

import poptorch
from poptorch._options import WITHOUT_EFFECT
from support.pages import ROOT
from support.poptorch_runs import Net, assert_same, eager_step, twin


def forward(net, x):
    y = net.head(net.gru(x)[0])
    return y, F.mse_loss(y, x)


@pytest.fixture
def net():
    return Net(forward, gru=nn.GRU(3, 4, batch_first=True), head=nn.Linear(4, 3))


@pytest.fixture
def x():
    return torch.randn(12, 5, 3)


def same_weights(net, reference, tolerance=1e-5):
    assert_same(net.state_dict(), reference.state_dict(), tolerance)


OPTIMIZERS = {
    "sgd": ("SGD", {"lr": 0.1, "momentum": 0.9, "dampening": 0.2, "weight_decay": 0.1}),
    "nesterov": ("SGD", {"lr": 0.1, "momentum": 0.5, "nesterov": True}),
    "adam": ("Adam", {"lr": 0.01, "betas": (0.8, 0.9), "weight_decay": 0.1, "amsgrad": True}),
    "adamw": ("AdamW", {"lr": 0.01}),
    "rmsprop": ("RMSprop", {"alpha": 0.9}),
    "centered": ("RMSprop", {"momentum": 0.5, "centered": True, "weight_decay": 0.1}),
}


@pytest.mark.parametrize("package", [torch.optim, poptorch.optim], ids=["torch", "poptorch"])
@pytest.mark.parametrize(("name", "settings"), OPTIMIZERS.values(), ids=OPTIMIZERS.keys())
def test_optimizers_with_groups_a_schedule_and_a_checkpoint(net, x, package, name, settings):
    def make(package, module):
        groups = [{"params": module.gru.parameters()}, {"params": [module.head.bias], "lr": 0.02}]
        return getattr(package, name)(groups, **settings)

    reference = twin(net)
    eager, optimizer = make(torch.optim, reference), make(package, net)
    schedules = [torch.optim.lr_scheduler.StepLR(each, 1, 0.5) for each in (eager, optimizer)]
    wrapper = poptorch.trainingModel(net, optimizer=optimizer)
    for batch in x[:8].chunk(2):
        wrapper(batch)
        eager_step(reference, eager, batch)
        for schedule in schedules:
            schedule.step()
        wrapper.setOptimizer(optimizer)
    same_weights(net, reference)

    resumed = copy.deepcopy(net)
    new_optimizer = make(package, resumed)
    new_wrapper = poptorch.trainingModel(resumed, optimizer=new_optimizer)
    new_optimizer.load_state_dict(optimizer.state_dict())
    for each in (wrapper, new_wrapper):
        each(x[8:])
    same_weights(resumed, net, 0)


@pytest.mark.parametrize("keeps_wrappers", [False, True])
def test_an_optimizer_takes_its_state_from_wrapper_to_wrapper(net, x, keeps_wrappers):
    reference, wrappers = twin(net), []
    eager, optimizer = (torch.optim.Adam(each.parameters(), 0.01) for each in (reference, net))
    for batch in x.chunk(3):
        wrappers.append(poptorch.trainingModel(net, optimizer=optimizer))
        wrappers[-1](batch)
        eager_step(reference, eager, batch)
        if not keeps_wrappers:
            wrappers.clear()
    same_weights(net, reference)
    assert_same(
        optimizer.state_dict()["state"][0]["exp_avg"], eager.state_dict()["state"][0]["exp_avg"]
    )


def test_optimizers_of_two_kinds_take_turns_and_keep_their_states(net, x):
    def make(module):
        return torch.optim.Adam(module.parameters(), 0.01), torch.optim.RMSprop(module.parameters())

    reference, wrapper = twin(net), poptorch.trainingModel(net)
    for optimizer, eager in 2 * list(zip(make(net), make(reference), strict=True)):
        wrapper.setOptimizer(optimizer)
        wrapper(x)
        eager_step(reference, eager, x)
    same_weights(net, reference)


def test_an_optimizer_of_fewer_weights_saves_the_state_of_its_own(net, x):
    wrapper = poptorch.trainingModel(net, optimizer=torch.optim.Adam(net.parameters()))
    wrapper(x)
    tuner = torch.optim.Adam(net.head.parameters())
    wrapper.setOptimizer(tuner)
    wrapper(x)
    assert [entry["step"] for entry in tuner.state_dict()["state"].values()] == [2, 2]


def test_lamb_moves_each_weight_by_its_share_of_its_norm(net, x):
    before = [parameter.detach().clone() for parameter in net.parameters()]
    optimizer = poptorch.optim.LAMB(net.parameters(), lr=0.1, max_weight_norm=1.0)
    poptorch.trainingModel(net, optimizer=optimizer)(x)
    for old, new in zip(before, net.parameters(), strict=True):
        assert_same((new - old).norm(), 0.1 * old.norm().clamp(max=1))


def test_loss_scaling_and_clipping(net, x):
    reference = twin(net)
    optimizer = poptorch.optim.SGD(
        net.parameters(), 1, loss_scaling=128, max_grad_norm=0.25, use_combined_accum=False
    )
    poptorch.trainingModel(net, optimizer=optimizer)(x)
    reference(x.double())[1].backward()
    assert nn.utils.clip_grad_norm_(reference.parameters(), 0.25) > 0.25
    torch.optim.SGD(reference.parameters(), 1).step()
    same_weights(net, reference)


@pytest.mark.parametrize(("accumulation", "replicas"), [(1, 1), (3, 1), (2, 3)])
def test_device_iterations_accumulation_and_replicas(net, x, accumulation, replicas):
    options = poptorch.Options().deviceIterations(2).replicationFactor(replicas)
    options.outputMode(poptorch.OutputMode.All).Training.gradientAccumulation(accumulation)
    reference = twin(net)
    eager = torch.optim.SGD(reference.parameters(), 0.01)
    y, losses = poptorch.trainingModel(net, options)(x)
    wanted = [eager_step(reference, eager, batch) for batch in x.chunk(2)]
    assert_same(y, torch.cat([result[0] for result in wanted]))
    assert losses.shape == (2 * accumulation * replicas,)
    assert_same(losses.view(2, -1).mean(1), torch.stack([result[1] for result in wanted]))
    same_weights(net, reference)


MODES = {
    "Default": lambda y: y.flatten(0, 1),
    "Final": lambda y: y[-1],
    "Sum": lambda y: y.sum(0),
    "EveryN": lambda y: y[1::2].flatten(0, 1),
}


@pytest.mark.parametrize(("mode", "select"), MODES.items(), ids=MODES.keys())
def test_output_modes(net, x, mode, select):
    options = poptorch.Options().deviceIterations(4).outputMode(poptorch.OutputMode[mode], 2)
    wanted = twin(net)(x.double())[0].view(4, 3, 5, 3)
    assert_same(poptorch.inferenceModel(net, options)(x)[0], select(wanted))


def test_training_gives_the_last_batch_by_default(net, x):
    y, loss = poptorch.trainingModel(net, poptorch.Options().deviceIterations(4))(x)
    assert (y.shape, loss.shape) == ((3, 5, 3), ())


def test_wrappers_see_every_change_of_the_weights(net, x):
    training, inference = poptorch.trainingModel(net), poptorch.inferenceModel(net)
    saved = copy.deepcopy(net.state_dict())

    def through_data():
        net.gru.weight_hh_l0.data.mul_(2)
        inference.copyWeightsToDevice()

    changes = [
        lambda: None,
        lambda: training(x),
        lambda: training.load_state_dict(saved),
        through_data,
        lambda: setattr(net.head, "weight", nn.Parameter(torch.randn(4, 3).T)),
    ]
    for change in changes:
        change()
        assert_same(inference(x), twin(net)(x.double()))


def test_a_short_batch_shares_the_optimizers_state_and_frozen_weights_stay(net, x):
    net.gru.weight_ih_l0.requires_grad_(False)
    reference = twin(net)
    eager = torch.optim.Adam(reference.parameters(), 0.01)
    wrapper = poptorch.trainingModel(net, optimizer=torch.optim.Adam(net.parameters(), 0.01))
    for batch in x.split([5, 2, 5]):
        assert_same(wrapper(batch), eager_step(reference, eager, batch))
        net.head.bias.requires_grad = reference.head.bias.requires_grad = len(batch) == 2
    same_weights(net, reference)


def test_float16(net, x):
    reference = twin(net.half())
    y, _ = poptorch.trainingModel(net)(x.half())
    wanted, _ = eager_step(reference, torch.optim.SGD(reference.parameters(), 0.01), x.half())
    assert y.dtype == torch.float16
    assert_same(y, wanted, 2e-3)  # A few roundings to 11 bits.
    same_weights(net, reference, 1e-3)


def test_compiling_changes_nothing_and_gradients_can_be_anchored(net, x):
    reference, random_state = twin(net), torch.get_rng_state()
    options = poptorch.Options().anchorTensor("slope", "Gradient___model.head.bias")
    wrapper = poptorch.trainingModel(net, options)
    wrapper.compile(x)
    assert wrapper.isCompiled() and torch.equal(random_state, torch.get_rng_state())
    same_weights(net, reference, 0)
    wrapper(x)
    reference(x.double())[1].backward()
    assert_same(wrapper.getAnchoredTensor("slope"), reference.head.bias.grad)


def test_checkpoints_and_placement_change_no_result(x):
    def stack(net, x):
        for gru in net.grus:
            with poptorch.Block(ipu_id=0):
                x = poptorch.recomputationCheckpoint(gru(x)[0])
        return (poptorch.identity_loss(x, "sum"),)

    net = Net(stack, grus=nn.ModuleList(nn.GRU(3, 3) for _ in range(3)))
    reference = twin(net)
    options = poptorch.Options().useIpuModel(True)
    options.setExecutionStrategy(poptorch.PipelinedExecution(poptorch.AutoStage.SameAsIpu))
    poptorch.trainingModel(net, options)(x)
    eager_step(reference, torch.optim.SGD(reference.parameters(), 0.01), x)
    same_weights(net, reference)


def test_the_loader_gives_what_one_call_takes():
    options = poptorch.Options().deviceIterations(2).randomSeed(1)
    options.Training.gradientAccumulation(3)
    data = TensorDataset(torch.arange(30))
    loader = poptorch.DataLoader(options, data, batch_size=2, shuffle=True)
    batches = [batch for (batch,) in loader]
    assert (len(loader), loader.combinedBatchSize) == (2, 12)
    assert len(torch.cat(batches).unique()) == 24
    assert torch.equal(next(iter(poptorch.DataLoader(options, data, 2, True)))[0], batches[0])
    whole = poptorch.DataLoader(options, data, 2, drop_last=False)
    assert [len(batch) for (batch,) in whole] == [12, 12, 6]


def train_with(net, optimizer, **settings):
    return poptorch.trainingModel(net, optimizer=optimizer(net.parameters(), **settings))


MISTAKES = {
    "Invalid batch dimension": lambda net, x: poptorch.inferenceModel(
        net, poptorch.Options().deviceIterations(5)
    )(x),
    "holds a ndarray": lambda net, x: poptorch.inferenceModel(net)(x.numpy()),
    "Did you mean deviceIterations": lambda net, x: poptorch.Options().deviceIteration(2),
    "cannot be assigned": lambda net, x: setattr(poptorch.Options(), "device_iterations", 2),
    "deviceIterations is 0": lambda net, x: poptorch.Options().deviceIterations(0),
    "'fast' is unknown": lambda net, x: poptorch.Options()._Popart.set("fast", True),
    "Unsupported optimizer type Adagrad": lambda net, x: train_with(net, torch.optim.Adagrad),
    "maximize": lambda net, x: train_with(net, torch.optim.SGD, maximize=True),
    "BFloat16": lambda net, x: poptorch.inferenceModel(net.bfloat16())(x),
}


@pytest.mark.parametrize(("message", "mistake"), MISTAKES.items(), ids=MISTAKES.keys())
def test_mistakes_are_named(net, x, message, mistake):
    with pytest.raises(poptorch.Error, match=message):
        mistake(net, x)


def test_a_learning_rate_that_was_not_handed_over_is_reported(net, x):
    optimizer = torch.optim.SGD(net.parameters(), 0.1)
    wrapper = poptorch.trainingModel(net, optimizer=optimizer)
    optimizer.param_groups[0]["lr"] = 0.5
    with pytest.warns(UserWarning, match="setOptimizer"):
        wrapper(x)


def test_the_manual_lists_every_option_without_effect():
    page = (ROOT / "docs/porting.md").read_text()
    names = " ".join(WITHOUT_EFFECT.values()).split()
    assert [name for name in names if f"`{name}`" not in page] == []
