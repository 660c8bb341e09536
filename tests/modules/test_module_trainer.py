"""All that a Trainer does besides `step`, for a module."""

import copy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pack_padded_sequence
from torch.utils.data import DataLoader, TensorDataset

import recurra
from recurra import optim
from support.modules import Net, Twins, assert_same, randn
from support.oracles import assert_close, onnxruntime_session, run_onnxruntime


class Tagger(nn.Module):
    def __init__(self, dropout=0.0):
        super().__init__()
        self.norm, self.head = nn.BatchNorm1d(3), nn.Linear(8, 2)
        self.gru = nn.GRU(3, 4, 2, batch_first=True, dropout=dropout, bidirectional=True)

    def forward(self, x):
        return self.head(self.gru(self.norm(x.mT).mT)[0])


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def data(samples=12, steps=5):
    return randn(samples, steps, 3), randn(samples, steps, 2)


def state(net):
    return copy.deepcopy(dict(net.state_dict()))


def test_new_lengths_need_no_new_capture():
    def forward(net, words):
        batch, steps = words.shape
        x = net.words(words) + net.places[:steps]
        y = net.lstm(x, (x.new_zeros(1, batch, 4),) * 2)[0]
        return net.head(y.reshape(batch * steps, -1))

    parts = {"words": nn.Embedding(9, 4), "places": nn.Parameter(randn(40, 4))}
    net = Net(forward, lstm=nn.LSTM(4, 4, batch_first=True), head=nn.Linear(4, 3), **parts)
    twins = Twins(net, F.cross_entropy)
    for steps in [7, 3, 1, *range(8, 30)]:
        batch = 1 + steps % 3
        twins.step(torch.randint(9, (batch, steps)), torch.randint(3, (batch * steps,)))
    assert len(net.runs) == 2


def test_a_length_that_python_needs_is_captured_once():
    net = Net(lambda net, x: torch.stack(list(map(net.linear, x))), linear=nn.Linear(2, 2))
    twins, shapes = Twins(net), [(steps, 2) for steps in range(1, 12)]
    runs = len(twins.run(*shapes).net.runs)
    assert len(twins.run(*shapes).net.runs) == runs == len(shapes)


@pytest.mark.parametrize(
    ("name", "function", "target"),
    [
        ("mse", F.mse_loss, lambda: randn(12, 5, 2)),
        ("cross_entropy", lambda y, t: F.cross_entropy(y.mT, t), lambda: torch.randint(2, (12, 5))),
    ],
)
def test_a_loss_by_name_with_adam_and_clipping(name, function, target):
    twin = copy.deepcopy(net := Tagger().double())
    trainer = recurra.Trainer(net, name, optim.AdamW(lr=0.01), clip_norm=0.1)
    adam = torch.optim.AdamW(twin.parameters(), lr=0.01)
    for _ in range(3):
        x, y = data()[0], target()
        adam.zero_grad()
        function(twin(x), y).backward()
        nn.utils.clip_grad_norm_(twin.parameters(), 0.1)
        adam.step()
        trainer.step({"x": x.numpy()}, y)
    assert_same(state(net), state(twin), 1e-7)


@pytest.mark.parametrize("decay", [0, 0.1])
@pytest.mark.parametrize("name", ["Adam", "AdamW"])
def test_adam_on_a_table_of_which_few_rows_are_read(name, decay):
    twin = copy.deepcopy(net := nn.Embedding(300, 24).double())
    trainer = recurra.Trainer(net, optimizer=getattr(optim, name)(0.1, weight_decay=decay))
    adam = getattr(torch.optim, name)(twin.parameters(), 0.1, weight_decay=decay)
    for words in (torch.arange(100, 160), *torch.randint(300, (3, 9))):
        adam.zero_grad()
        F.mse_loss(twin(words), target := randn(len(words), 24)).backward()
        adam.step()
        trainer.step(words, target)
    assert_same(state(net), state(twin))


def test_arrays_take_the_modules_element_type():
    net, (x, y) = Tagger().eval(), data()
    wanted = F.l1_loss(net(x.float()), y.float()).item()
    assert recurra.Trainer(net, F.l1_loss).step(x.numpy(), y.numpy()) == pytest.approx(wanted)


def masked_mean(y, target):
    counts = target > 0
    return ((y - target).square() * counts).sum() / counts.sum()


@pytest.mark.parametrize("loss", [F.mse_loss, masked_mean, nn.L1Loss(reduction="sum")])
def test_accumulation_equals_the_joined_batch(loss):
    twin, (x, y) = copy.deepcopy(net := Tagger().double().eval()), data()
    trainer = recurra.Trainer(net, loss, optim.SGD(0.1), accumulate=2)
    trainer.step(x[:3], y[:3])
    trainer.step(x[3:], y[3:])
    loss(twin(x), y).backward()
    torch.optim.SGD(twin.parameters(), 0.1).step()
    assert_same(state(net), state(twin))


def test_names_choose_what_is_trained():
    before = state(net := Tagger().double().eval())
    groups = [{"params": ["head.bias"], "lr": 0}]
    options = {"trainable": ["head.*", "gru.*l1"], "frozen": ["gru.bias*"]}
    trainer = recurra.Trainer(net, optimizer=optim.SGD(0.1, groups=groups), **options)
    trainer.step(*data())
    changed = {name for name, now in state(net).items() if not torch.equal(now, before[name])}
    assert changed == {"gru.weight_hh_l1", "gru.weight_ih_l1", "head.weight"}
    assert set(trainer.trainable) == set(trainer.get_weights()) == changed | {"head.bias"}
    trainer.set_weights({"head.bias": [1, 2]})
    assert net.head.bias.tolist() == [1, 2]


def test_a_step_that_is_not_finite_changes_nothing():
    before, (x, y) = state(net := Tagger().double()), data()
    with pytest.warns(RuntimeWarning, match="skipped"):
        recurra.Trainer(net).step(x * torch.nan, y)
    assert_same(state(net), before, 0)


def test_gradients_and_evaluate_change_nothing():
    twin, (x, y) = copy.deepcopy(net := Tagger().double()), data()
    trainer, before = recurra.Trainer(net), state(net)
    assert trainer.evaluate(x, y) == pytest.approx(F.mse_loss(twin.eval()(x), y).item())
    F.mse_loss(twin.train()(x), y).backward()
    got = trainer.gradients(x, y)
    for name, parameter in twin.named_parameters():
        assert_close(got[name], parameter.grad, 1e-9, name)
    assert_same(state(net), before, 0)


def test_autograd_learns_of_the_update():
    net, (x, y) = Tagger().double(), data()
    pending = net(x).sum()
    recurra.Trainer(net).step(x, y)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        pending.backward()


def test_calls_from_several_threads_take_turns():
    twins, (x, y) = Twins(Tagger()), data()
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda _: twins.trainer.step(x, y), range(6)))
    for _ in range(6):
        twins.sgd.zero_grad()
        F.mse_loss(twins.twin(x), y).backward()
        twins.sgd.step()
    assert_same(state(twins.net), state(twins.twin))


DRAWS = {
    "dropout": (lambda x: F.dropout(x, 0.25), 1, 1 / 3),
    "dropout_of_a_constant": (lambda x: F.dropout(torch.ones(x.shape), 0.5), 1, 1),
    "channel_dropout": (lambda x: F.dropout1d(x[..., None], 0.5)[..., 0], 1, 1),
    "rand": (lambda x: torch.rand(x.shape) + torch.rand_like(x), 1, 1 / 6),
    "randn": (torch.randn_like, 0, 1),
    "normal": (lambda x: torch.normal(x, 2.0) + torch.empty_like(x).normal_(1, 3), 2, 13),
    "uniform": (lambda x: x.new_empty(x.shape).uniform_(-1, 5), 2, 3),
    "bernoulli": (
        lambda x: torch.bernoulli(x / 4) + torch.empty_like(x).bernoulli_(0.5),
        0.75,
        7 / 16,
    ),
    "exponential": (lambda x: torch.empty_like(x).exponential_(2), 0.5, 0.25),
    "randint": (lambda x: torch.randint(1, 4, x.shape), 2, 2 / 3),
    "randperm": (lambda x: torch.randperm(x.numel()).view_as(x) / x.numel(), 0.5, 1 / 12),
    "categorical": (
        lambda x: torch.distributions.Categorical(torch.stack([x, 3 * x], -1)).sample(),
        0.75,
        3 / 16,
    ),
    "rsample": (lambda x: torch.distributions.Normal(x, 2 * x).rsample(), 1, 4),
}


@pytest.mark.parametrize(("draw", "mean", "variance"), DRAWS.values(), ids=DRAWS)
def test_random_numbers_are_new_in_each_step_and_follow_the_seed(draw, mean, variance):
    def forward(net, x):
        net.drawn = draw(x)
        return net.drawn * net.gain

    def draws(seed):
        net = Net(forward, gain=nn.Parameter(torch.ones(())))
        trainer = recurra.Trainer(net, "mean", seed=seed)
        return torch.stack([(trainer.step(torch.ones(50, 200)), net.drawn)[1] for _ in range(4)])

    before, drawn = torch.get_rng_state(), draws(0).double()
    assert torch.equal(torch.get_rng_state(), before) and len(drawn.unique(dim=0)) == 4
    assert torch.equal(drawn, draws(0).double()) and not torch.equal(drawn, draws(1).double())
    # Five standard errors of 40,000 draws.
    assert drawn.mean() == pytest.approx(mean, abs=0.025 * variance**0.5)
    assert drawn.var() == pytest.approx(variance, rel=0.07)


def test_dropout_follows_the_modules_mode():
    net, (x, y) = Tagger(dropout=0.5).double(), data()
    trainer = recurra.Trainer(net, optimizer=optim.SGD(0))
    assert trainer.step(x, y) != trainer.step(x, y)
    assert trainer.step(x, y) != trainer.evaluate(x, y)
    net.eval()
    assert trainer.step(x, y) == pytest.approx(trainer.evaluate(x, y))


FORMS = {
    "loader": lambda x, y: {"feeds": DataLoader(TensorDataset(x, y), 5)},
    "list": lambda x, y: {
        "feeds": [({"x": a}, b) for a, b in zip(x.split(5), y.split(5), strict=True)]
    },
    "tensors": lambda x, y: {"feeds": x, "targets": y, "batch_size": 5, "shuffle": False},
    "keywords": lambda x, y: {
        "feeds": {"x": x.numpy()},
        "targets": y,
        "batch_size": 5,
        "shuffle": False,
    },
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_fit_equals_pytorchs_loop(form):
    twins, (x, y), held_out = Twins(Tagger()), data(), data(7)
    history = twins.trainer.fit(**form(x, y), epochs=2, validation=held_out, progress=False)
    for epoch in range(2):
        total = 0
        for a, b in zip(x.split(5), y.split(5), strict=True):
            twins.sgd.zero_grad()
            (loss := F.mse_loss(twins.twin.train()(a), b)).backward()
            twins.sgd.step()
            total += loss.item() * len(a) / len(x)
        judged = F.mse_loss(twins.twin.eval()(held_out[0]), held_out[1]).item()
        assert [history["loss"][epoch], history["val_loss"][epoch]] == pytest.approx(
            [total, judged]
        )
    assert_same(state(twins.net), state(twins.twin))


def test_stopping_early_restores_parameters_and_buffers():
    net, (x, y), states = Tagger().double(), data(), []
    history = recurra.Trainer(net, optimizer=optim.SGD(0.3)).fit(
        [(x, y + 3)],
        epochs=9,
        validation=[(x, y - 3)] * 2,
        patience=2,
        on_epoch=lambda _: states.append(state(net)),
        progress=False,
    )
    assert history.stopped == "early"
    assert_same(state(net), states[np.argmin(history["val_loss"])], 0)


def test_an_onnx_model_takes_batches_and_predicts():
    net, (x, y) = Tagger().eval(), (tensor.float() for tensor in data())
    model = recurra.Trainer(net).serialize(x)
    one, other = recurra.Trainer(model), recurra.Trainer(model)
    assert_close(one.predict({"x": x.numpy()})[0], net(x).detach(), 1e-5)
    one.fit([({"x": x[:6]}, y[:6]), ({"x": x[6:]}, y[6:])], epochs=2, progress=False)
    other.fit({"x": x}, y, 2, batch_size=6, shuffle=False, progress=False)
    assert one.serialize() == other.serialize()
    assert_close(
        one.predict({"x": x})[0], run_onnxruntime(one.serialize(), {"x": x.numpy()})[0], 1e-5
    )


@pytest.mark.parametrize("loss", ["mse", F.huber_loss])
def test_a_checkpoint_resumes_into_a_new_module_bit_for_bit(loss, tmp_path):
    net, (x, y), path = Tagger(dropout=0.3).double(), data(), tmp_path / "last.onnx"
    trainer = recurra.Trainer(net, loss, frozen=["head.bias"], accumulate=2)
    for _ in range(3):
        trainer.step(x, y)
    trainer.checkpoint(path)
    onnx.checker.check_model(path)
    other = Tagger(dropout=0.3).double()
    resumed = recurra.Trainer.resume(path, other, loss=loss)
    assert [resumed.step(x, y) for _ in range(3)] == [trainer.step(x, y) for _ in range(3)]
    assert_same(state(other), state(net), 0)


def test_a_checkpoint_needs_its_module_and_its_loss(tmp_path):
    recurra.Trainer(Tagger(), F.l1_loss).checkpoint(path := tmp_path / "last.onnx")
    for message, module, loss in [
        ("Give the module too", None, None),
        ("Give it as loss", Tagger(), None),
        ("only one of them has", nn.Linear(2, 2), F.l1_loss),
        ("element type or shape", Tagger().double(), F.l1_loss),
    ]:
        with pytest.raises(recurra.Error, match=message):
            recurra.Trainer.resume(path, module, loss=loss)


def open_axes(model):
    inputs = onnxruntime_session(model).get_inputs()
    return {info.name: [isinstance(size, str) for size in info.shape] for info in inputs}


def test_save_writes_plain_onnx_in_evaluation_mode(tmp_path):
    net, (x, y) = Tagger(dropout=0.5), (tensor.float() for tensor in data(3, 3))
    trainer = recurra.Trainer(net, F.mse_loss)
    trainer.step(x, y)
    trainer.save(path := tmp_path / "net.onnx")
    onnx.checker.check_model(path, full_check=True)
    assert net.training and open_axes(str(path)) == {"x": [True, True, False]}
    other = torch.randn(1, 9, 3)
    assert_close(
        run_onnxruntime(str(path), {"x": other.numpy()})[0], net.eval()(other).detach(), 1e-5
    )


def test_a_saved_model_streams():
    net = Net(lambda net, x: net.head(net.lstm(x)[0]), lstm=nn.LSTM(3, 4, 2), head=nn.Linear(4, 2))
    x = torch.randn(6, 2, 3)
    stream = recurra.Session(recurra.Trainer(net).serialize(x)).stream(time_axes={"args.0": 0})
    chunks = [stream.step({"args.0": chunk.numpy()})["output"] for chunk in x.split(4)]
    assert_close(np.concatenate(chunks), net(x).detach(), 1e-5)


@pytest.mark.parametrize("options", [{}, {"proj_size": 2}])
def test_packed_sequences_are_saved(options):
    def forward(net, x, lengths):
        return net.lstm(pack_padded_sequence(x, lengths, enforce_sorted=False))[1][0]

    net = Net(forward, lstm=nn.LSTM(3, 4, bidirectional=True, **options))
    model = recurra.Trainer(net).serialize((torch.randn(4, 2, 3), torch.tensor([4, 2])))
    x, lengths = torch.randn(7, 3, 3), torch.tensor([2, 6, 5])
    (got,) = run_onnxruntime(model, {"args.0": x.numpy(), "args.1": lengths.numpy()})
    assert_close(got, net(x, lengths).detach(), 1e-5)


def test_a_saved_model_takes_only_the_sizes_that_it_is_right_for():
    def saved(forward):
        return recurra.Trainer(Net(forward, linear=nn.Linear(2, 2))).serialize(torch.ones(3, 4, 2))

    assert open_axes(saved(lambda net, x: sum(map(net.linear, x)))) == {
        "args.0": [False, True, False]
    }
    session = recurra.Session(saved(lambda net, x: net.linear(x) * (1 + (x.size(0) > 50))))
    session.run(None, {"args.0": np.ones((50, 1, 2), np.float32)})
    with pytest.raises(recurra.Error):
        session.run(None, {"args.0": np.ones((51, 1, 2), np.float32)})


def test_saving_a_module_that_keeps_state_warns():
    def forward(net, x):
        net.total = net.total + net.linear(x).detach()
        return net.total

    with pytest.warns(UserWarning, match="keeps state"):
        recurra.Trainer(Net(forward, linear=nn.Linear(2, 2), total=torch.zeros(2))).serialize(
            torch.ones(2)
        )


X, Y = torch.ones(4, 5, 3), torch.ones(4, 5, 2)
MISTAKES = {
    "no parameters": lambda: recurra.Trainer(nn.ReLU()),
    "has no shape yet": lambda: recurra.Trainer(nn.LazyLinear(2)),
    "float32 or float64": lambda: recurra.Trainer(Tagger().half()),
    "carries its own state": lambda: recurra.Trainer(Tagger(), state=True),
    "matches no parameter": lambda: recurra.Trainer(Tagger(), frozen=["lstm*"]),
    "takes no loss_options": lambda: recurra.Trainer(
        Tagger(), F.l1_loss, loss_options={"blank": 1}
    ),
    "takes no mask": lambda: recurra.Trainer(Tagger(), F.l1_loss).step(X, Y, mask=Y),
    "give one float": lambda: recurra.Trainer(Tagger(), torch.sub).step(X, Y),
    "needs a target": lambda: recurra.Trainer(Tagger()).step(X),
    "no tensor 'scores'": lambda: recurra.Trainer(Tagger(), output="scores").step(X, Y),
    "depends on no parameter": lambda: recurra.Trainer(Tagger().requires_grad_(False)).step(X, Y),
    "holds a object": lambda: recurra.Trainer(Tagger()).step(object(), Y),
    "no float argument 'y'": lambda: recurra.Trainer(Tagger()).gradients(X, Y, inputs=["y"]),
    "Take a step first": lambda: recurra.Trainer(Tagger()).serialize(),
    "one epoch uses up": lambda: recurra.Trainer(Tagger()).fit(iter([(X, Y)]), epochs=2),
    "batch 0 is no pair": lambda: recurra.Trainer(Tagger()).fit([(X, X, X, Y)], progress=False),
    "is empty": lambda: recurra.Trainer(Tagger()).fit([], progress=False),
    "Leave out batch_size": lambda: recurra.Trainer(Tagger()).fit([(X, Y)], batch_size=2),
    "numbers of samples": lambda: recurra.Trainer(Tagger()).fit(X, Y[:2]),
    "without batch_first": lambda: recurra.Trainer(nn.GRU(3, 2)).fit(X, Y),
}


@pytest.mark.parametrize(("message", "mistake"), MISTAKES.items(), ids=MISTAKES)
def test_mistakes(message, mistake):
    with pytest.raises(recurra.Error, match=message):
        mistake()
