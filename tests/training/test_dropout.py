import numpy as np
import pytest
from onnx import helper

import recurra
from support.models import make_model, op_model
from support.oracles import check_gradients, run_onnxruntime, run_recurra
from support.training import recurrent_model, sequences

X = np.ones(20_000, np.float32)
RATIO = np.float32(0.25)


def dropout_trainer(*mode, opset=21, layers=1, **options):
    """Its loss is the sum of w * x after Dropout, so w's gradient is the scaled mask."""
    constants = {"weight": X, "ratio": RATIO} | dict(zip(["mode"], mode, strict=False))
    inputs, attributes = (list(constants)[1:], {}) if opset >= 12 else ([], {"ratio": RATIO})
    nodes = [helper.make_node("Mul", ["x", "weight"], ["h0"])]
    nodes += [
        helper.make_node("Dropout", [f"h{i}", *inputs], [f"h{i + 1}"], **attributes)
        for i in range(layers)
    ]
    model = make_model(nodes, {"x": X}, {f"h{layers}": "f"}, constants, opset=opset)
    optimizer = recurra.optim.SGD(lr=0)
    return recurra.Trainer(model, "mean", optimizer, loss_options={"reduction": "sum"}, **options)


def mask_of(trainer):
    return trainer.gradients({"x": X})["weight"]


@pytest.mark.parametrize(("mode", "opset"), [((), 7), ((), 10), ((), 21), ((np.True_,), 13)])
def test_it_drops_in_a_step_and_nowhere_else(mode, opset):
    trainer = dropout_trainer(*mode, opset=opset)
    mask = mask_of(trainer)
    assert set(mask) == {0, np.float32(4 / 3)}
    # The standard deviation of the share is 0.003.
    assert np.mean(mask == 0) == pytest.approx(0.25, abs=0.012)
    assert trainer.step({"x": X}) == pytest.approx(mask.sum(dtype=float), rel=1e-4)
    assert trainer.evaluate({"x": X}) == X.size
    for run in (run_recurra, run_onnxruntime):
        np.testing.assert_array_equal(run(trainer.serialize(), {"x": X})[0], X)


def test_a_training_mode_of_false_is_honoured():
    np.testing.assert_array_equal(mask_of(dropout_trainer(np.False_)), X)


def test_masks_are_independent_across_steps_seeds_and_nodes():
    trainer = dropout_trainer()
    first = mask_of(trainer)
    np.testing.assert_array_equal(first, mask_of(dropout_trainer()))
    trainer.step({"x": X})
    joint = [first * mask_of(trainer), first * mask_of(dropout_trainer(seed=1))]
    for mask in [*joint, mask_of(dropout_trainer(layers=2))]:
        assert np.mean(mask != 0) == pytest.approx(0.75**2, abs=0.015)


def test_recomputation_sees_the_same_mask():
    model, (feeds, target) = recurrent_model(dropout=0.5), sequences()
    plain, recomputed = (recurra.Trainer(model, recompute=flag) for flag in (False, True))
    assert [plain.step(feeds, target) for _ in "ab"] == [
        recomputed.step(feeds, target) for _ in "ab"
    ]


@pytest.mark.parametrize("training", [True, False])
def test_the_op_with_a_fed_mode(training):
    x = np.random.default_rng(0).standard_normal((3, 7))
    model, feeds = op_model("Dropout", [x, 0.5, training], outputs=2, constant=[1])
    y, mask = run_recurra(model, feeds)
    assert mask.all() != training
    np.testing.assert_array_equal(y, x * mask * (2 if training else 1))
    check_gradients(model, feeds)


@pytest.mark.parametrize("ratio", [1.0, -0.1, np.nan])
def test_a_ratio_out_of_range_is_refused(ratio):
    with pytest.raises(recurra.Error, match="Dropout node.*ratio"):
        run_recurra(*op_model("Dropout", [X, ratio, True]))
