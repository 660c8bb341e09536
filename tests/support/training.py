"""Small models to train, and PyTorch as the oracle of their training."""

import copy
import io
import warnings

import numpy as np
from onnx import helper

from support.models import make_model


def linear_model(features=3, outputs=4, dtype=np.float32, rank=2, seed=0, extra=()):
    """y = x W + b, after the `extra` nodes, the last of which gives "h" in place of x."""
    rng = np.random.default_rng(seed)
    weights = {
        "W": rng.standard_normal((features, outputs)).astype(dtype),
        "b": rng.standard_normal(outputs).astype(dtype),
    }
    nodes = [
        *extra,
        helper.make_node("MatMul", ["h" if extra else "x", "W"], ["product"]),
        helper.make_node("Add", ["product", "b"], ["y"]),
    ]
    like = np.zeros((1,) * rank, dtype)
    return make_model(nodes, {"x": like}, {"y": dtype}, weights), weights


def recurrent_model(features=3, hidden=5, outputs=2, dtype=np.float32, dropout=0.0, seed=0):
    """A time-major LSTM and a linear head, from "x" to "y". It passes onnx.checker."""
    rng = np.random.default_rng(seed)
    shapes = {
        "W": (1, 4 * hidden, features),
        "R": (1, 4 * hidden, hidden),
        "B": (1, 8 * hidden),
        "head": (hidden, outputs),
        "head_bias": (outputs,),
    }
    weights = {name: rng.uniform(-0.5, 0.5, shape).astype(dtype) for name, shape in shapes.items()}
    weights |= {"axis": np.array([1]), "ratio": np.float32(dropout)}
    nodes = [
        helper.make_node("LSTM", ["x", "W", "R", "B"], ["all"], hidden_size=hidden),
        helper.make_node("Squeeze", ["all", "axis"], ["h"]),
        helper.make_node("Dropout", ["h", "ratio"], ["kept"]),
        helper.make_node("MatMul", ["kept", "head"], ["product"]),
        helper.make_node("Add", ["product", "head_bias"], ["y"]),
    ]
    model = make_model(nodes, {}, [], weights)
    element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    model.graph.input.append(helper.make_tensor_value_info("x", element, ["t", "n", features]))
    model.graph.output.append(helper.make_tensor_value_info("y", element, ["t", "n", outputs]))
    return model


def sequences(samples=10, steps=6, features=3, outputs=2, dtype=np.float32, seed=0):
    """Feeds and a target for `recurrent_model`: a running sum, which it can learn."""
    x = np.random.default_rng(seed).standard_normal((steps, samples, features)).astype(dtype)
    return {"x": x}, (0.3 * x.cumsum(0)[..., :outputs]).astype(dtype)


def export(net, args, names, path=None, **options):
    """The module as ONNX: bytes from the TorchScript exporter, or `path` from the dynamo one."""
    import torch

    file = path or io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            net, args, file, input_names=names, dynamo=path is not None, verbose=False, **options
        )
    return path or file.getvalue()


def train_in_torch(net, make_optimizer, find_loss, steps, clip_norm=None):
    """A float64 copy of the module after `steps` updates, and the loss before each."""
    import torch

    net = copy.deepcopy(net).double()
    optimizer = make_optimizer(net.parameters())
    losses = []
    for _ in range(steps):
        optimizer.zero_grad()
        loss = find_loss(net)
        loss.backward()
        if clip_norm is not None:
            torch.nn.utils.clip_grad_norm_(net.parameters(), clip_norm)
        optimizer.step()
        losses.append(loss.item())
    return net, losses


def assert_same_weights(trainer, other):
    """Bit for bit."""
    ours, theirs = trainer.get_weights(), other.get_weights()
    assert ours and ours.keys() == theirs.keys()
    for name, weight in ours.items():
        assert weight.tobytes() == theirs[name].tobytes(), name
