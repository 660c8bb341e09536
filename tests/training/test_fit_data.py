"""The forms of data that `fit` and `predict` take."""

import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset

import recurra
from support.models import parse_model
from support.oracles import assert_close, run_onnxruntime
from support.training import assert_same_weights, export, recurrent_model, sequences

LENGTHS = [5, 2, 7, 2, 1, 5, 5]


def fit(trainer, *data, **options):
    return trainer.fit(*data, progress=False, **options)


class Reader(nn.Module):
    """It looks ahead, so padding would change its outputs."""

    def __init__(self, per_step, batch_first=True):
        super().__init__()
        self.cell = nn.GRU(3, 4, bidirectional=True, batch_first=batch_first)
        self.head, self.per_step = nn.Linear(8, 5), per_step

    def forward(self, x):
        y = self.cell(x)[0]
        return self.head(y if self.per_step else y.select(int(self.cell.batch_first), -1))


def make_trainer(net, kind, loss="cross_entropy"):
    """`kind` is "module", or the batch size of a file."""
    model, axis = net, 1 - net.cell.batch_first
    if kind != "module":
        example = torch.randn(1 if kind == "any" else kind, 6, 3).movedim(0, axis)
        axes = {1 - axis: "time"} | ({axis: "batch"} if kind == "any" else {})
        model = export(net, (example,), ["x"], dynamic_axes={"x": axes})
    return recurra.Trainer(model, loss, recurra.optim.SGD(0.5))


def each_alone(net, xs):
    axis = 1 - net.cell.batch_first
    return [net(x.double().unsqueeze(axis)).squeeze(axis if net.per_step else 0) for x in xs]


@pytest.mark.parametrize("kind", ["module", "any", 1, 2])
@pytest.mark.parametrize("batch_first", [True, False], ids=["batch_first", "time_first"])
@pytest.mark.parametrize("per_step", [True, False], ids=["tags", "labels"])
def test_sequences_of_different_lengths_count_as_if_each_ran_alone(per_step, batch_first, kind):
    torch.manual_seed(0)
    net = Reader(per_step, batch_first)
    xs = [torch.randn(n, 3) for n in LENGTHS]
    ys = [torch.randint(5, (n,) if per_step else ()) for n in LENGTHS]
    twin, trainer = copy.deepcopy(net).double(), make_trainer(net, kind)
    options = {"batch_axis": 1} if kind == "module" and not batch_first else {}
    history = fit(trainer, xs, ys, 2, 4, (xs[:1], ys[:1]), shuffle=False, **options)

    def loss(rows):
        outputs = [y.reshape(-1, 5) for y in each_alone(twin, xs[rows])]
        return F.cross_entropy(torch.cat(outputs), torch.cat([y.reshape(-1) for y in ys[rows]]))

    sgd = torch.optim.SGD(twin.parameters(), 0.5)
    for rows in (slice(4), slice(4, 7)) * 2:
        sgd.zero_grad()
        loss(rows).backward()
        sgd.step()
    assert trainer.steps == 4
    assert_close(history["val_loss"][-1], loss(slice(1)).item(), 1e-5)
    got = trainer.predict(xs, **options)
    for ours, wanted in zip(got if kind == "module" else got[0], each_alone(twin, xs), strict=True):
        assert_close(np.asarray(ours), wanted.detach().numpy(), 1e-5)


def test_shuffled_sequences_are_each_seen_once_with_those_of_their_length():
    lengths = [2, 3, 4] * 4
    xs = [np.full((n, 3), row, np.float32) for row, n in enumerate(lengths)]
    seen = []

    def note(_, target):
        seen.append(sorted(target[0, :, 0].tolist()))
        return 0

    fit(recurra.Trainer(recurrent_model()), {"x": xs}, [x[:, :2] for x in xs], 1, 4, metrics=note)
    assert sorted(seen) == [[0, 3, 6, 9], [1, 4, 7, 10], [2, 5, 8, 11]]


def test_ctc_takes_lists_of_sequences_and_of_labels():
    feeds, _ = sequences(samples=3, steps=8)
    labels, lengths = [[1], [1, 2], [2, 2]], [3, 8, 6]
    listed, padded = (recurra.Trainer(recurrent_model(outputs=3), "ctc") for _ in range(2))
    history = fit(listed, [feeds["x"][:n, row] for row, n in enumerate(lengths)], labels, 2)
    wanted = [padded.step(feeds, (labels, lengths, None)) for _ in range(2)]
    assert_close(history["loss"], wanted, 1e-5)


def test_words_in_an_array_of_objects_train_a_module_whose_path_follows_the_length():
    class Words(nn.Module):
        def __init__(self):
            super().__init__()
            self.table, self.extra = nn.Embedding(9, 2), nn.Linear(2, 2)

        def forward(self, words):
            mean = self.table(words).mean(1)
            return self.extra(mean) if words.shape[1] == 3 else mean

    net, labels = Words().double(), [0, 1, 1]
    words, twin = np.array([[1, 2], [3, 4, 5], [6]], object), copy.deepcopy(net)
    fit(recurra.Trainer(net, "cross_entropy", recurra.optim.SGD(1)), words, labels, shuffle=False)
    outputs = torch.cat([twin(torch.tensor([row])) for row in words])
    F.cross_entropy(outputs, torch.tensor(labels)).backward()
    for ours, start in zip(net.parameters(), twin.parameters(), strict=True):
        assert_close(ours.detach(), (start - start.grad).detach(), 1e-12)


def test_two_sequences_with_their_targets_are_not_two_arguments():
    net = nn.GRU(3, 2, batch_first=True).double()
    net.forward = lambda x, h=None: nn.GRU.forward(net, x, h)
    xs = [torch.randn(n, 3).double() for n in (2, 4)]
    wanted = torch.cat([net(x)[0] for x in xs]).square().mean().item()
    trainer = recurra.Trainer(net)
    assert_close(fit(trainer, xs, [0 * x[:, :2] for x in xs])["loss"], [wanted], 1e-12)
    with pytest.raises(recurra.Error, match="only fit and predict"):
        trainer.step(xs * 2, xs * 2)


def test_a_list_in_a_dict_that_is_taken_as_one_array_says_so():
    feeds, target = sequences()
    with pytest.warns(UserWarning, match="samples along axis 1"):
        fit(recurra.Trainer(recurrent_model()), {"x": list(feeds["x"])}, target)


class Store:
    """Like an array of HDF5, but it never gives more than a few rows."""

    def __init__(self, array):
        self._array, self.shape, self.dtype = array, array.shape, array.dtype

    def __getitem__(self, index):
        assert all(type(part) is slice for part in index) and len(self._array[index]) <= 16
        return self._array[index]


FORMS = {
    "bare_array": lambda x, y: ((x, y), {"batch_size": 8}),
    "list_of_samples": lambda x, y: ((list(x), list(y)), {"batch_size": 8}),
    "tuple_of_samples": lambda x, y: ((tuple(x), tuple(y)), {"batch_size": 8}),
    "stored": lambda x, y: ((Store(x.numpy()), Store(y.numpy())), {"batch_size": 8}),
    "data_loader": lambda x, y: ((DataLoader(TensorDataset(x, y), 8),), {}),
    "tuples": lambda x, y: ((DataLoader([((a,), b) for a, b in zip(x, y, strict=True)], 8),), {}),
    "function": lambda x, y: ((lambda: zip(x.split(8), y.split(8), strict=True),), {}),
    "masks": lambda x, y: ((DataLoader(TensorDataset(x, y, torch.ones(20, 4)), 8),), {}),
}


@pytest.mark.parametrize("kind", ["module", "any", 1])
@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_each_form_of_data_trains_as_pytorchs_loop(form, kind):
    torch.manual_seed(0)
    net, x, y = Reader(per_step=True), torch.randn(20, 4, 3), torch.randn(20, 4, 5)
    twin, trainer = copy.deepcopy(net).double(), make_trainer(net, kind, "mse")
    data, options = form(x, y)
    fit(trainer, *data, epochs=2, shuffle=False, **options)
    sgd = torch.optim.SGD(twin.parameters(), 0.5)
    for a, b in [*zip(x.double().split(8), y.double().split(8), strict=True)] * 2:
        sgd.zero_grad()
        F.mse_loss(twin(a), b).backward()
        sgd.step()
    got = trainer.predict(x)
    assert_close(got if kind == "module" else got[0], twin(x.double()).detach(), 1e-5)


def test_a_loader_may_give_several_inputs_in_order_or_lists_of_sequences():
    model = parse_model("""g (float[n, 2] a, float[n, 2] b) => (float[n, 2] y)
        <float[2, 2] W = {1, 2, 3, 4}> { p = MatMul(a, W) y = Sub(p, b) }""")
    a, b, y = torch.randn(3, 4, 2)
    fitted, stepped = recurra.Trainer(model), recurra.Trainer(model)
    fit(fitted, DataLoader(TensorDataset(a, b, y), 4))
    stepped.step({"b": b, "a": a}, y)
    assert_same_weights(fitted, stepped)
    with pytest.raises(recurra.Error, match=r"inputs are \['a', 'b'\]"):
        stepped.step(a, y)

    xs = [np.ones((n, 3), np.float32) for n in (2, 4, 3)]
    ys = [x[:, :2] for x in xs]
    loaded, listed = (recurra.Trainer(recurrent_model()) for _ in range(2))
    fit(loaded, [(xs[:2], ys[:2]), (xs[2:], ys[2:])])
    fit(listed, xs, ys, batch_size=2, shuffle=False)
    assert_same_weights(loaded, listed)


def test_a_share_for_validation_is_the_last_samples():
    shared, given = (recurra.Trainer(recurrent_model()) for _ in range(2))
    feeds, y = sequences()
    x = feeds["x"]
    wanted = fit(given, x[:, :8], y[:, :8], 2, 3, (x[:, 8:], y[:, 8:]))
    assert fit(shared, x, y, 2, 3, 0.2) == wanted
    assert_same_weights(shared, given)


@pytest.mark.parametrize("samples", [4, 8, 9])
def test_predict_joins_each_output_along_its_own_batch_axis(samples):
    # Time, batch and units all have one size.
    net, x = nn.GRU(3, 4, batch_first=True), torch.randn(samples, 4, 3)
    model = export(net, (x,), ["x"], dynamic_axes={"x": {0: "n"}})
    wanted = run_onnxruntime(model, {"x": x.numpy()})
    for source in (model, net):
        for got, whole in zip(recurra.Trainer(source).predict(x, 4), wanted, strict=True):
            assert_close(got, whole, 1e-5)
