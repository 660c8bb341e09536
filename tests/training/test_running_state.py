"""What a trainer carries from step to step, when a step is unlike those before it."""

import numpy as np
import onnx
import pytest
import torch
from onnx import numpy_helper

import recurra
from recurra import _core
from support.oracles import assert_close
from support.sequence_models import sequence_model
from support.training import linear_model

X, TARGET = np.random.default_rng(0).standard_normal((2, 6, 3))


def test_momentum_that_is_turned_on_later_starts_from_a_whole_gradient():
    model, weights = linear_model(3, 3, np.float64)
    trainer = recurra.Trainer(model, optimizer=recurra.optim.SGD(0.1, dampening=0.5))
    w, b = (torch.tensor(weights[name], requires_grad=True) for name in "Wb")
    oracle = torch.optim.SGD([w, b], 0.1, dampening=0.5)
    for momentum in (0.0, 0.0, 0.9, 0.9):
        trainer.optimizer.momentum = oracle.param_groups[0]["momentum"] = momentum
        trainer.step({"x": X}, TARGET)
        oracle.zero_grad()
        (torch.tensor(X) @ w + b - torch.tensor(TARGET)).square().mean().backward()
        oracle.step()
    assert_close(trainer.get_weights()["W"], w.detach(), 1e-12)  # All is float64.


@pytest.mark.parametrize("others", [0, 5], ids=["all_shards_empty", "one_shard_empty"])
def test_an_empty_shard_adds_nothing_to_the_running_statistics(others):
    body = "y, m, v = BatchNormalization<training_mode=1>(x, w3, v3, u3, u1x3)"
    model = sequence_model(body, inputs="float[B,3] x")
    before = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}

    def add_another_rank(arrays):
        """Its loss has `others` terms, and its next running mean is 2."""
        if arrays[0].shape == (2,):
            arrays[0][1] += others
            arrays[1] += 2 * others

    options = _core.TrainerOptions(_core.Options())
    options.loss.sum = True
    options.group = _core.ProcessGroup.over(0, add_another_rank)
    trainer = _core.Trainer(model.SerializeToString(), options)
    for x in (X * np.nan, X[:0]):
        trainer.run([({"x": x}, (x.astype(np.float32), None, None, None))], True, False)
    assert (trainer.steps(), trainer.skipped_steps()) == (2, 1)
    saved = onnx.load_from_string(trainer.serialize()).graph.initializer
    (mean,) = (numpy_helper.to_array(tensor) for tensor in saved if tensor.name == "u3")
    assert_close(mean, np.full(3, 2.0) if others else before["u3"], 1e-6)
