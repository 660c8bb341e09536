"""PopTorch's own ops, optimizer arguments, saved state, options and loaders."""

import collections
import copy
import dataclasses
import pickle

import pytest
import torch
from torch import nn

import poptorch
from support.poptorch_runs import Net, assert_same, check_training, eager_step, squares, twin


def linear():
    return Net(lambda net, x: squares(net.head(x)), head=nn.Linear(3, 2))


@pytest.mark.parametrize("step", [1, 2])
def test_dynamic_slices_follow_their_start(step):
    def forward(net, x, start):
        part = poptorch.dynamic_slice(x, -1, start, 3, step)
        return part, poptorch.dynamic_update(x, -x[:, :2], 1, start, 2)

    wrapper, x = poptorch.inferenceModel(Net(forward)), torch.randn(2, 6)
    for start in (0, 3):
        updated = torch.cat([x[:, :start], -x[:, :2], x[:, start + 2 :]], 1)
        assert_same(wrapper(x, torch.tensor([start])), (x[:, start : start + 3 : step], updated))


def test_a_custom_op_runs_its_replacement():
    def forward(net, x):
        y = net.head(x)
        return squares(poptorch.custom_op([y], "Power", "tests.ops", 1, [y], {"n": 3})[0])

    net = Net(forward, head=nn.Linear(3, 2))
    with pytest.raises(poptorch.Error, match="registerCustomOp"):
        poptorch.inferenceModel(net)(torch.randn(4, 3))
    poptorch.registerCustomOp("Power", "tests.ops", lambda x, n: x**n)
    check_training(net, torch.rand(4, 3))


def test_placement_changes_nothing():
    @poptorch.BlockFunction("a")
    def forward(net, x):
        with poptorch.NameScope("n"), poptorch.MultiConv().cycleBackOff(0.1):
            x = poptorch.set_overlap_for_input(x, poptorch.OverlapMode.NoOverlap)
            return poptorch.serializedMatMul(x, x, poptorch.MatMulSerializationMode.ReducingDim, 2)

    options = poptorch.Options()
    options.setExecutionStrategy(poptorch.PipelinedExecution(poptorch.Stage("a").ipu(0)))
    location = poptorch.TensorLocationSettings().useOnChipStorage(False)
    options.TensorLocations.setOptimizerLocation(location)
    x = torch.randn(3, 3)
    assert_same(poptorch.inferenceModel(Net(forward), options)(x), x @ x)


def test_dampening_without_momentum_scales_the_step():
    net, x = linear(), torch.randn(4, 3)
    reference = twin(net)
    wrapper = poptorch.trainingModel(net, None, poptorch.optim.SGD(net.parameters(), 0.1, 0, 0.75))
    for _ in range(2):
        wrapper(x)
        eager_step(reference, torch.optim.SGD(reference.parameters(), 0.025), x)
    assert_same(net.state_dict(), reference.state_dict())


@pytest.mark.parametrize("corrected", [False, True])
def test_lamb_steps_alike_in_the_engine_and_in_pytorch(corrected):
    net, x = linear(), torch.randn(4, 3)
    reference = twin(net)
    arguments = 0.1, (0.8, 0.9), 1e-6, 0.1, corrected
    ours, eager = (poptorch.optim.LAMB(m.parameters(), *arguments) for m in (net, reference))
    assert ours.param_groups[0]["bias_correction"] is corrected
    wrapper = poptorch.trainingModel(net, None, ours)
    for _ in range(3):
        assert_same(wrapper(x), eager_step(reference, eager, x))


def test_adamw_without_bias_correction():
    net, x = linear(), torch.randn(4, 3)
    reference = twin(net)
    optimizer = poptorch.optim.AdamW(
        net.parameters(), 0.1, (0.8, 0.9), 0.5, 0, bias_correction=False
    )
    poptorch.trainingModel(net, None, optimizer)(x)
    reference(x.double())[1].backward()
    w = reference.head.weight
    assert_same(net.head.weight, w - 0.1 * 0.2 * w.grad / ((0.1 * w.grad**2).sqrt() + 0.5))


@pytest.mark.parametrize("form", ["module", "keywords"])
def test_strided_groups_are_every_nth_channel(form):
    def forward(net, x):
        if form == "module":
            return squares(net.norm(x))
        return squares(torch.group_norm(x, num_groups=2, weight=net.norm.weight) + bias(net))

    def bias(net):
        return net.norm.bias[:, None]

    net, x = Net(forward, norm=nn.GroupNorm(2, 6)), torch.randn(3, 6, 5)
    for weight in net.parameters():
        nn.init.normal_(weight)
    reference, plain = twin(net), x.double()
    for group in range(2):
        plain[:, group::2] = nn.functional.group_norm(plain[:, group::2], 1)
    wanted = squares(plain * reference.norm.weight[:, None] + bias(reference))
    wanted[1].backward()
    options = poptorch.Options()
    options._Popart.set("groupNormStridedChannelGrouping", True)
    optimizer = poptorch.optim.SGD(net.parameters(), 0.1)
    assert_same(poptorch.trainingModel(net, options, optimizer)(x), wanted)
    assert_same(list(net.parameters()), [w - 0.1 * w.grad for w in reference.parameters()])


def test_tensorflows_rmsprop():
    net, x = linear(), torch.randn(4, 3)
    reference = twin(net)
    optimizer = poptorch.optim.RMSprop(net.parameters(), 0.1, 0.9, 0.5, use_tf_variant=True)
    poptorch.trainingModel(net, None, optimizer)(x)
    reference(x.double())[1].backward()
    w = reference.head.weight
    assert_same(net.head.weight, w - 0.1 * w.grad / (0.9 + 0.1 * w.grad**2 + 0.5).sqrt())


SAVED = {
    "SGD": ({"momentum": 0.9}, {"Accl1": "momentum_buffer"}),
    "AdamW": ({}, {"Accl1": "exp_avg", "Accl2": "exp_avg_sq", "Step": "step"}),
    "RMSprop": ({"momentum": 0.5}, {"Accl1": "square_avg", "Accl3": "momentum_buffer"}),
}


@pytest.mark.parametrize("when", ["before_wrapping", "after_wrapping", "through_a_pickle"])
@pytest.mark.parametrize("kind", SAVED)
def test_the_state_that_an_ipu_saved_resumes(kind, when):
    (settings, keys), net, x = SAVED[kind], linear(), torch.randn(4, 3)
    reference = twin(net)
    eager = getattr(torch.optim, kind)(reference.parameters(), 0.01, **settings)
    for _ in range(2):
        eager_step(reference, eager, x)
    net.load_state_dict(reference.state_dict())
    tensors = {
        f"{prefix}___{name}": eager.state[weight][key].float().clone()
        for name, weight in reference.named_parameters()
        for prefix, key in keys.items()
    }
    saved = copy.deepcopy(eager.state_dict()) | {"state": {}, "ipu_state": tensors, "ipu_param": {}}

    optimizer = getattr(poptorch.optim, kind)(net.parameters(), 1.0)
    if when != "after_wrapping":
        optimizer.load_state_dict(saved)
    if when == "through_a_pickle":
        net.head, optimizer = pickle.loads(pickle.dumps((net.head, optimizer)))
    wrapper = poptorch.trainingModel(net, None, optimizer)
    if when == "after_wrapping":
        optimizer.load_state_dict(saved)
    for _ in range(2):
        assert_same(wrapper(x), eager_step(reference, eager, x))
    assert_same(net.state_dict(), reference.state_dict())


def test_a_saved_state_of_other_weights_is_refused():
    net = linear()
    optimizer = poptorch.optim.Adam(net.parameters())
    optimizer.load_state_dict(optimizer.state_dict() | {"ipu_state": {"Accl1___v": torch.ones(1)}})
    with pytest.raises(poptorch.Error, match="'v'"):
        poptorch.trainingModel(net, None, optimizer)


def test_options_load_from_a_file(tmp_path):
    path = tmp_path / "options.conf"
    path.write_text("# A remark.\ndeviceIterations(3)\nTraining.gradientAccumulation(2)\n")
    assert poptorch.Options().loadFromFile(path).micro_batches == 6
    path.write_text("\ndeviceIterations(3")
    with pytest.raises(poptorch.ConfigFileError, match="line 2"):
        poptorch.Options().loadFromFile(path)


def test_processes_share_out_each_shuffled_epoch():
    loaders = []
    for rank in range(2):
        options = poptorch.Options().randomSeed(5)
        options.Distributed.configureProcessId(rank, 2)
        loaders.append(poptorch.DataLoader(options, torch.arange(13), 3, shuffle=True))
    epochs = [torch.cat([batch for loader in loaders for batch in loader]) for _ in range(2)]
    assert [len(loader) for loader in loaders] == [2, 2]
    assert [len(epoch.unique()) for epoch in epochs] == [12, 12]
    assert not torch.equal(*epochs)


@pytest.mark.parametrize(("drop_last", "wanted"), [(True, []), (False, [[2, 2]])])
def test_a_samplers_batches_are_joined(drop_last, wanted):
    options, batches = poptorch.Options().deviceIterations(2), [[3, 1], [0, 4], [2, 2]]
    loader = poptorch.DataLoader(
        options, torch.arange(5), batch_sampler=batches, drop_last=drop_last
    )
    assert [batch.tolist() for batch in loader] == [[3, 1, 0, 4], *wanted]
    assert len(loader) == 1 + len(wanted)


def test_every_tensor_name_can_be_anchored():
    net, x = linear(), torch.randn(4, 3)
    wrapper = poptorch.trainingModel(copy.deepcopy(net))
    wrapper.compile(x)
    options = poptorch.Options()
    for name in wrapper.getTensorNames():
        options.anchorTensor(name, name)
    start, wrapper = net.head.bias.detach().clone(), poptorch.trainingModel(net, options)
    wrapper(x)
    moved = start - 0.01 * wrapper.getAnchoredTensor("Gradient___head.bias")
    assert_same([wrapper.getAnchoredTensor("UpdatedVar___head.bias"), net.head.bias], [moved] * 2)


def test_synthetic_data_takes_the_place_of_the_inputs():
    options = poptorch.Options().enableSyntheticData(True)
    y = poptorch.inferenceModel(Net(lambda net, x: 2 * x), options)(torch.zeros(10_000))
    assert float(y.std()) == pytest.approx(2, abs=0.1)


def test_automatic_loss_scaling_lifts_a_gradient_that_would_vanish():
    def forward(net, x):
        return poptorch.identity_loss((net.w.half() * x) * x, "sum")

    moved = []
    for automatic in (False, True):
        net, options = Net(forward, w=nn.Parameter(torch.zeros(1))), poptorch.Options()
        options.deviceIterations(20).Training.setAutomaticLossScaling(automatic)
        wrapper = poptorch.trainingModel(net, options.anchorTensor("scale", "finalLossScale"))
        wrapper(torch.full((20,), 2.0**-14).half())
        assert wrapper.getAnchoredTensor("scale") == (32768 if automatic else 1)
        moved.append(bool(net.w < 0))
    assert moved == [False, True]


def test_a_parser_takes_apart_arguments_and_results():
    class Box:
        def __init__(self, content):
            self.content = content

    class Parser(poptorch.ICustomArgParser):
        def yieldTensors(self, struct):
            yield struct.content

        def reconstruct(self, original_structure, tensor_iterator):
            return Box(next(tensor_iterator))

    traces = []
    poptorch.registerCustomArgParser(Box, Parser())
    wrapper = poptorch.inferenceModel(Net(lambda net, box: Box(-box.content)))
    with poptorch.registerPreCompileHook(lambda: traces.append(1)):
        for x in torch.randn(2, 3):
            assert_same(wrapper(Box(x)).content, -x)
    assert len(traces) == 1
    poptorch.registerCustomArgParser(Box, None)
    with pytest.raises(poptorch.Error, match="holds a Box"):
        wrapper(Box(x))
    with pytest.raises(poptorch.Error, match="gives a Box that holds tensors"):
        poptorch.inferenceModel(Net(lambda net, x: (x, Box(-x))))(x)


def test_a_subclass_of_dict_and_a_dataclass_carry_each_calls_tensors():
    class Fields(collections.OrderedDict):
        pass

    result = dataclasses.make_dataclass("Result", ["fields"])
    wrapper = poptorch.inferenceModel(Net(lambda net, given: result(Fields(y=-given["x"]))))
    for x in torch.randn(2, 3):
        got = wrapper(Fields(x=x)).fields
        assert type(got) is Fields
        assert_same(got["y"], -x)


def test_times_and_the_random_state_are_reported():
    wrapper, x = poptorch.inferenceModel(nn.Dropout()), torch.ones(100)
    state, first = wrapper.rng_state, wrapper(x)
    assert wrapper.getLatency()[2] > 0 < wrapper.compilationTime().total_seconds()
    assert not torch.equal(wrapper(x), first)
    wrapper.rng_state = state
    assert torch.equal(wrapper(x), first)


@pytest.mark.parametrize("reduce", ["add", "multiply"])
def test_scatter_with_a_reduction(reduce):
    net = Net(lambda net, x, index: x.scatter(0, index, 1.5, reduce=reduce))
    x, index = torch.randn(4), torch.tensor([2, 0, 2])
    assert_same(poptorch.inferenceModel(net)(x, index), net(x, index))
