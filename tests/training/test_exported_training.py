"""Models from both of PyTorch's exporters train as their modules do."""

import numpy as np
import onnx
import pytest
import torch
from torch import nn

import recurra
from support.oracles import assert_close, run_onnxruntime, run_recurra
from support.training import export, train_in_torch

pytestmark = pytest.mark.filterwarnings("error:the file does not show")


class Tagger(nn.Module):
    """An embedding, cells and a head, perhaps with fresh norms, which exporters merge."""

    def __init__(self, cell, hidden, classes=5, norms=False, **options):
        super().__init__()
        width = hidden * (2 if options.get("bidirectional") else 1)
        self.embedding = nn.Embedding(11, 6)
        self.cell = getattr(nn, cell)(6, hidden, **options)
        layers = [nn.LayerNorm(width), nn.Tanh(), nn.LayerNorm(width)] if norms else []
        self.head = nn.Sequential(*layers, nn.Linear(width, classes))

    def forward(self, words):
        return 0.5 * self.head(self.cell(self.embedding(words))[0])


class Convolutional(nn.Module):
    """Fresh batch norms, whose gains equal their variances, and buffers that must stay."""

    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.randn(4))
        self.register_buffer("y_std", torch.rand(5) + 1)
        self.embedding = nn.Embedding(11, 4)
        self.front = nn.Sequential(
            nn.BatchNorm1d(4), nn.Conv1d(4, 4, 3, padding=1), nn.PReLU(4), nn.BatchNorm1d(4)
        )
        self.cell = nn.GRU(4, 6, batch_first=True)
        self.head = nn.Linear(6, 5)

    def forward(self, words):
        x = self.front((self.embedding(words) - self.mean).transpose(1, 2)).transpose(1, 2)
        return self.head(self.cell(x)[0]) * self.y_std


NETS = {
    "stacked_bidirectional_lstm": lambda: Tagger("LSTM", 48, num_layers=2, bidirectional=True),
    "gru_with_fresh_norms": lambda: Tagger("GRU", 8, norms=True, num_layers=2, batch_first=True),
    "lstm_without_bias": lambda: Tagger("LSTM", 8, bias=False),
    "rnn_with_a_matrix_for_each_step": lambda: Tagger("RNN", 40, num_layers=2),
    "rnn_with_its_zero_state_unfolded": lambda: Tagger("RNN", 100, bidirectional=True),
    "convolutional": Convolutional,
}


def check_training(net, model, words, tmp_path):
    tags = torch.randint(5, words.shape)
    wanted_net, wanted = train_in_torch(
        net,
        lambda weights: torch.optim.SGD(weights, 0.3, momentum=0.9, weight_decay=0.01),
        lambda net: nn.functional.cross_entropy(net(words).flatten(0, 1), tags.flatten()),
        steps=6,
        clip_norm=0.5,
    )
    optimizer = recurra.optim.SGD(0.3, momentum=0.9, weight_decay=0.01)
    trainer = recurra.Trainer(model, "cross_entropy", optimizer, clip_norm=0.5)
    feeds = {"words": words.numpy()}
    assert sum(w.size for w in trainer.get_weights().values()) == sum(
        w.numel() for w in net.parameters()
    )
    # The edits that undo the exporter's must survive a checkpoint, too.
    losses = [trainer.step(feeds, tags) for _ in range(3)]
    trainer.checkpoint(tmp_path / "checkpoint.onnx")
    trainer = recurra.Trainer.resume(tmp_path / "checkpoint.onnx")
    losses += [trainer.step(feeds, tags) for _ in range(3)]
    assert_close(losses, wanted, 1e-5)

    trainer.save(tmp_path / "trained.onnx")
    saved = (tmp_path / "trained.onnx").read_bytes()
    onnx.checker.check_model(saved)
    for run in (run_onnxruntime, run_recurra):
        assert_close(run(saved, feeds)[0], wanted_net(words).detach().numpy(), 2e-5)


@pytest.mark.parametrize("dynamo", [False, True], ids=["torchscript", "dynamo"])
@pytest.mark.parametrize("make_net", NETS.values(), ids=NETS)
def test_training_equals_pytorchs(make_net, dynamo, tmp_path):
    torch.manual_seed(0)
    net, words = make_net().eval(), torch.randint(11, (4, 3))
    model = export(net, (words,), ["words"], tmp_path / "model.onnx" if dynamo else None)
    assert (tmp_path / "model.onnx.data").exists() == dynamo
    check_training(net, model, words, tmp_path)


def test_layer_norms_written_out_in_an_old_opset(tmp_path):
    torch.manual_seed(0)
    net, words = Tagger("GRU", 8, norms=True).eval(), torch.randint(11, (4, 3))
    check_training(net, export(net, (words,), ["words"], opset_version=13), words, tmp_path)


class Packed(Tagger):
    def forward(self, words):
        lengths = (words > 0).sum(0)
        packed = nn.utils.rnn.pack_padded_sequence(self.embedding(words), lengths, False, False)
        return self.head(nn.utils.rnn.pad_packed_sequence(self.cell(packed)[0])[0])


def test_a_packed_batch_of_unsorted_lengths(tmp_path):
    torch.manual_seed(0)
    net = Packed("LSTM", 8, bidirectional=True).eval()
    words = torch.randint(1, 11, (5, 3)) * (torch.arange(5)[:, None] < torch.tensor([2, 5, 3]))
    check_training(net, export(net, (words,), ["words"]), words, tmp_path)


def test_a_head_of_one_output_has_a_bias():
    model = export(Tagger("GRU", 4, classes=1), (torch.randint(11, (4, 3)),), ["words"])
    assert "head.0.bias" in recurra.Trainer(model).trainable


def test_batch_norm_in_training_mode_gathers_statistics(tmp_path):
    torch.manual_seed(0)
    net, words = Convolutional(), torch.randint(11, (40, 30))
    target = torch.randn(40, 30, 5)
    wanted_net, wanted = train_in_torch(
        net,
        lambda weights: torch.optim.SGD(weights, 0.1),
        lambda net: (net(words) - target).square().mean(),
        steps=4,
    )
    training = torch.onnx.TrainingMode.TRAINING
    before = {name: value.clone() for name, value in net.state_dict().items()}
    model = onnx.load_from_string(
        export(net, (words,), ["words"], training=training, do_constant_folding=False)
    )
    for tensor in model.graph.initializer:  # Tracing has run the module, and moved its statistics.
        tensor.CopyFrom(onnx.numpy_helper.from_array(before[tensor.name].numpy(), tensor.name))
    trainer = recurra.Trainer(model, optimizer=recurra.optim.SGD(0.1))
    feeds = {"words": words.numpy()}
    assert_close([trainer.step(feeds, target) for _ in range(4)], wanted, 1e-5)

    got = run_onnxruntime(trainer.serialize(), feeds)[0]
    # ONNX's running variance is of the population and PyTorch's of the sample: 1 part in 1,200.
    assert_close(got, wanted_net.eval()(words).detach().numpy(), 1e-3)
    assert_close(trainer.evaluate(feeds, target), np.mean((got - target.numpy()) ** 2), 1e-5)
