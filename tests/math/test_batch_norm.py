import numpy as np
import pytest
import torch
from torch.nn import functional

import recurra
from support.models import op_model
from support.oracles import assert_close, check_gradients, engine_gradients, run_recurra
from support.windows import check_against_pytorch

EPSILON = 2.0**-10


def arrays_for(rng, shape, dtype, channels=None):
    channels = channels or shape[1:2]
    normal = [rng.standard_normal(s) for s in (shape, channels, channels, channels)]
    return [x.astype(dtype) for x in (*normal, rng.uniform(0.5, 2, channels))]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("training", [0, 1])
@pytest.mark.parametrize("shape", [(9, 5), (2, 3, 17), (3, 4, 5, 6), (1, 2, 3, 2, 4)])
def test_batch_norm_matches_pytorch(shape, training, dtype):
    rng = np.random.default_rng(0)
    arrays = arrays_for(rng, shape, dtype)
    mean, variance = (torch.tensor(x, dtype=torch.float64) for x in arrays[3:])

    def norm(x, scale, bias):
        return functional.batch_norm(x, mean, variance, scale, bias, bool(training), eps=EPSILON)

    model, feeds = op_model(
        "BatchNormalization", arrays, constant=(3, 4), training_mode=training, epsilon=EPSILON
    )
    check_against_pytorch(model, feeds, norm, rng)


@pytest.mark.parametrize(("opset", "attributes"), [(9, {}), (15, {"training_mode": 1})])
def test_training_updates_the_running_statistics(opset, attributes):
    arrays = arrays_for(np.random.default_rng(0), (4, 3, 5), np.float64)
    model, feeds = op_model(
        "BatchNormalization", arrays, outputs=3, opset=opset, momentum=0.75, **attributes
    )
    _, mean, variance = run_recurra(model, feeds)
    assert_close(mean, 0.75 * arrays[3] + 0.25 * arrays[0].mean((0, 2)), 1e-12)
    assert_close(variance, 0.75 * arrays[4] + 0.25 * arrays[0].var((0, 2)), 1e-12)
    with pytest.raises(recurra.Error, match="statistics have no gradient"):
        engine_gradients(model, feeds, {"y1": np.ones(3)}, ["x0"])


def test_statistics_per_position():
    arrays = arrays_for(np.random.default_rng(0), (2, 3, 4), np.float64, channels=(3, 4))
    x, scale, bias, mean, variance = arrays
    model, feeds = op_model("BatchNormalization", arrays, opset=7, spatial=0, epsilon=EPSILON)
    wanted = (x - mean) / np.sqrt(variance + EPSILON) * scale + bias
    assert_close(run_recurra(model, feeds)[0], wanted, 1e-12)
    check_gradients(model, feeds, ["x0", "x1", "x2"])


def test_parameters_of_another_size_are_refused():
    arrays = arrays_for(np.random.default_rng(0), (2, 3, 4), np.float32, channels=(4,))
    with pytest.raises(recurra.Error, match=r'3 channels .* "x1"'):
        run_recurra(*op_model("BatchNormalization", arrays))
