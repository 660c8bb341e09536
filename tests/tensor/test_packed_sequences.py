"""PyTorch's export of pack_padded_sequence, which sorts rows with TopK and ScatterElements."""

import io

import numpy as np
import onnx
import pytest
import torch
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from support.models import feeding
from support.oracles import assert_close, engine_gradients, run_recurra


class Encoder(torch.nn.Module):
    def __init__(self, cell):
        super().__init__()
        self.embedding = torch.nn.Embedding(11, 4)
        self.cell = cell(4, 5, batch_first=True, bidirectional=True)

    def forward(self, tokens, lengths):
        packed = pack_padded_sequence(
            self.embedding(tokens), lengths, batch_first=True, enforce_sorted=False
        )
        sequence, state = self.cell(packed)
        last = state[0] if isinstance(state, tuple) else state
        return pad_packed_sequence(sequence, batch_first=True)[0], last


@pytest.mark.parametrize("cell", [torch.nn.LSTM, torch.nn.GRU])
def test_unsorted_lengths_run_and_train_as_in_pytorch(cell):
    torch.manual_seed(0)
    net = Encoder(cell)
    file = io.BytesIO()
    torch.onnx.export(
        net,
        (torch.randint(11, (3, 4)), torch.tensor([4, 2, 3])),
        file,
        dynamo=False,
        input_names=["tokens", "lengths"],
        output_names=["sequence", "last"],
        dynamic_axes={"tokens": {0: "batch", 1: "time"}, "lengths": {0: "batch"}},
    )
    model = onnx.load_from_string(file.getvalue())
    assert {"TopK", "ScatterElements"} <= {node.op_type for node in model.graph.node}

    tokens, lengths = torch.randint(11, (5, 7)), torch.tensor([2, 7, 1, 5, 2])
    feeds = {"tokens": tokens.numpy(), "lengths": lengths.numpy()}
    outputs = net.double()(tokens, lengths)
    for got, wanted in zip(run_recurra(model, feeds), outputs, strict=True):
        assert_close(got, wanted.detach().numpy(), 1e-5)

    seeds = [torch.randn_like(output) for output in outputs]
    torch.autograd.backward(outputs, seeds)
    named = {"sequence": np.float32(seeds[0].numpy()), "last": np.float32(seeds[1].numpy())}
    got = engine_gradients(*feeding(model, feeds, ["embedding.weight"]), named)
    assert_close(got["embedding.weight"], net.embedding.weight.grad.numpy(), 1e-4)
