"""Comparing the results of PyTorch's recurrent layers."""

from torch.nn.utils.rnn import PackedSequence

from support.oracles import assert_close


def flatten(result):
    """The tensors of `(output, h)` or `(output, (h, c))`."""
    output, final = result
    data = output.data if isinstance(output, PackedSequence) else output
    return [data, *(final if isinstance(final, tuple) else [final])]


def assert_all_close(got, wanted, tolerance=1e-5):
    for index, (ours, theirs) in enumerate(zip(got, wanted, strict=True)):
        assert_close(ours.detach().double(), theirs.detach().double(), tolerance, f"tensor {index}")
