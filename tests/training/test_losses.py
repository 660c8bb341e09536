"""Each loss and its gradient, against PyTorch in float64."""

import numpy as np
import pytest
import torch
from onnx import helper
from torch.nn import functional

import recurra
from support.models import make_model, op_model
from support.oracles import assert_close, check_gradients, run_onnxruntime, run_recurra

# Only rounding in the loss's own arithmetic differs.
TOLERANCES = {np.float32: 3e-6, np.float64: 1e-12}
SHAPE = (7, 3, 19)

both_types = pytest.mark.parametrize("dtype", TOLERANCES)


def judge(loss, x, **options):
    """A trainer whose model hands its input to the loss."""
    model = make_model([helper.make_node("Identity", ["x"], ["y"])], {"x": x}, ["y"])
    return recurra.Trainer(model, loss, loss_options=options, threads=2)


def compare(loss, x, target, oracle, mask=None, slack=1, **options):
    trainer = judge(loss, x, **options)
    leaf = torch.tensor(x, dtype=torch.float64, requires_grad=True)
    wanted = oracle(leaf)
    wanted.backward()
    tolerance = TOLERANCES[x.dtype.type] * slack
    assert_close(trainer.evaluate({"x": x}, target, mask=mask), wanted.item(), tolerance)
    gradient = trainer.gradients({"x": x}, target, mask=mask, inputs=True)["x"]
    assert gradient.dtype == x.dtype
    assert_close(gradient, leaf.grad.numpy(), tolerance)


ELEMENT_LOSSES = {
    "mse": functional.mse_loss,
    "l1": functional.l1_loss,
    "bce": functional.binary_cross_entropy,
    "bce_with_logits": functional.binary_cross_entropy_with_logits,
}


@both_types
@pytest.mark.parametrize("reduction", ["mean", "sum"])
@pytest.mark.parametrize("loss", ELEMENT_LOSSES)
def test_element_losses(loss, reduction, dtype):
    x, y = np.random.default_rng(0).uniform(0.01, 0.99, (2, *SHAPE)).astype(dtype)
    y[0] = x[0]
    wanted = torch.tensor(y).double()
    compare(
        loss,
        x,
        y,
        lambda t: ELEMENT_LOSSES[loss](t, wanted, reduction=reduction),
        reduction=reduction,
    )


@pytest.mark.parametrize("mask_shape", [SHAPE, SHAPE[:2], (7, 3, 1), (1, 3)])
@pytest.mark.parametrize("loss", ELEMENT_LOSSES)
def test_a_mask_leaves_terms_out_even_if_they_are_nan(loss, mask_shape):
    rng = np.random.default_rng(1)
    x, y = rng.uniform(0.01, 0.99, (2, *SHAPE))
    mask = np.arange(np.prod(mask_shape)).reshape(mask_shape) % 2 == 0
    kept = np.broadcast_to(mask.reshape(mask.shape + (1,) * (3 - mask.ndim)), SHAPE).copy()
    x[~kept] = y[~kept] = np.nan
    compare(loss, x, y, lambda t: ELEMENT_LOSSES[loss](t[kept], torch.tensor(y[kept])), mask)


def test_a_mask_of_numbers_weighs_the_terms():
    x, y, weights = np.random.default_rng(2).uniform(size=(3, *SHAPE))
    w = torch.tensor(weights)
    compare("mse", x, y, lambda t: (w * (t - torch.tensor(y)) ** 2).sum() / w.sum(), weights)


def test_a_masked_array_brings_its_mask():
    x = np.array([1.0, 2.0, 3.0])
    assert judge("mse", x).evaluate({"x": x}, np.ma.array([0, 9, 0], mask=[0, 1, 0])) == 5


def test_bce_stays_finite_at_certainty():
    x, y = np.array([0.0, 1.0, 0.0, 1.0]), np.array([0.0, 1.0, 1.0, 0.0])
    compare("bce", x, y, lambda t: functional.binary_cross_entropy(t, torch.tensor(y)), slack=1e4)


CLASS_OPTIONS = {
    "plain": {},
    "sum": {"reduction": "sum"},
    "smoothed": {"label_smoothing": 0.2},
    "weighted": {"weight": np.linspace(0.5, 2, 19).astype(np.float32).tolist()},
    "all": {"weight": [0.25] * 9 + [2.0] * 10, "label_smoothing": 0.1, "ignore_index": 4},
}


@both_types
@pytest.mark.parametrize("soft", [False, True], ids=["classes", "probabilities"])
@pytest.mark.parametrize("options", CLASS_OPTIONS.values(), ids=CLASS_OPTIONS)
def test_cross_entropy(options, soft, dtype):
    rng = np.random.default_rng(3)
    x = (1000 + 5 * rng.standard_normal(SHAPE)).astype(dtype)
    theirs = {k: torch.tensor(v).double() if k == "weight" else v for k, v in options.items()}
    if soft:
        target = rng.dirichlet(np.ones(19), SHAPE[:2]).astype(dtype)
        wanted = torch.tensor(target).double().flatten(0, 1)
        theirs.pop("ignore_index", None)
    else:
        target = rng.integers(19, size=SHAPE[:2])
        target[::2, 1] = options.get("ignore_index", -100)
        wanted = torch.tensor(target).flatten()
    compare(
        "cross_entropy",
        x,
        target,
        lambda t: functional.cross_entropy(t.flatten(0, 1), wanted, **theirs),
        **options,
    )


@pytest.mark.parametrize("classes", [2, 7, 8, 16, 33, 5000])
def test_cross_entropy_over_any_number_of_classes_some_of_them_impossible(classes):
    x = np.random.default_rng(4).standard_normal((40, classes)).astype(np.float32)
    x[::2, 0] = -np.inf
    target = np.full(40, classes - 1, np.int32)
    compare(
        "cross_entropy",
        x,
        target,
        lambda t: functional.cross_entropy(t, torch.tensor(target).long()),
    )


@both_types
def test_cross_entropy_keeps_a_tiny_loss_and_counts_ties(dtype):
    for row, wanted in (([50, 0, 0], 2 * np.exp(-50)), ([7] * 19, np.log(19))):
        x = np.array([row], dtype)
        assert_close(judge("cross_entropy", x).evaluate({"x": x}, [0]), wanted, TOLERANCES[dtype])


def test_cross_entropy_of_probabilities_under_a_mask():
    rng = np.random.default_rng(5)
    x = rng.dirichlet(np.ones(19), SHAPE[:2])
    target, mask = rng.integers(19, size=SHAPE[:2]), rng.random(SHAPE[:2]) < 0.5
    wanted = torch.tensor(target[mask])
    target[~mask] = 999
    compare(
        "cross_entropy",
        x,
        target,
        lambda t: functional.cross_entropy(t[mask].log(), wanted),
        mask,
        probabilities=True,
    )


LABELS = [[1, 2, 2, 3], [4], [], [3, 3, 3]]
INPUT_LENGTHS, LABEL_LENGTHS = [12, 7, 3, 5], [4, 1, 0, 3]
JOINED = np.array([label for row in LABELS for label in row])


def torch_ctc(scores, input_lengths=INPUT_LENGTHS, **options):
    return functional.ctc_loss(
        scores.log_softmax(-1), torch.tensor(JOINED), input_lengths, LABEL_LENGTHS, **options
    )


def padded(fill):
    return np.array([row + [fill] * (4 - len(row)) for row in LABELS])


@both_types
@pytest.mark.parametrize("options", [{}, {"reduction": "sum"}, {"blank": 5}])
@pytest.mark.parametrize(
    "target",
    [
        (padded(0), INPUT_LENGTHS, LABEL_LENGTHS),
        (padded(-100), INPUT_LENGTHS, None),
        (JOINED, INPUT_LENGTHS, LABEL_LENGTHS),
        (LABELS, INPUT_LENGTHS, None),
    ],
    ids=["padded", "self_delimited", "joined", "lists"],
)
def test_ctc(target, options, dtype):
    x = 3 * np.random.default_rng(6).standard_normal((12, 4, 6)).astype(dtype)
    compare("ctc", x, target, lambda t: torch_ctc(t, **options), **options)


def test_ctc_batch_first_over_a_long_sequence():
    x = np.random.default_rng(7).standard_normal((4, 2000, 6)).astype(np.float32)
    compare(
        "ctc",
        x,
        LABELS,
        lambda t: torch_ctc(t.transpose(0, 1), [2000] * 4),
        batch_first=True,
        slack=5,
    )


def test_ctc_with_too_few_steps_is_infinite_unless_zeroed():
    x, lengths = np.random.default_rng(8).standard_normal((12, 4, 6)), [12, 7, 3, 4]
    target = (LABELS, lengths, None)
    assert judge("ctc", x).evaluate({"x": x}, target) == np.inf
    compare(
        "ctc", x, target, lambda t: torch_ctc(t, lengths, zero_infinity=True), zero_infinity=True
    )


def test_mean_takes_the_output_for_the_loss():
    compare("mean", np.random.default_rng(9).standard_normal(SHAPE), None, torch.mean)


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize(
    ("op", "outputs"), [("SoftmaxCrossEntropyLoss", 2), ("NegativeLogLikelihoodLoss", 1)]
)
def test_onnx_loss_ops(op, outputs, reduction):
    rng = np.random.default_rng(10)
    x, labels = rng.standard_normal((2, 5, 3, 2)), rng.integers(5, size=(2, 3, 2))
    weights = rng.uniform(0.5, 2, 5)
    options = {"outputs": outputs, "constant": [2], "reduction": reduction, "ignore_index": 1}
    check_gradients(*op_model(op, [x, labels, weights], **options))
    model, feeds = op_model(op, [x.astype("f"), labels, weights.astype("f")], **options)
    for got, wanted in zip(run_recurra(model, feeds), run_onnxruntime(model, feeds), strict=True):
        assert_close(got, wanted, 1e-6)


X = np.full((4, 2, 3), 0.5, np.float32)
REFUSALS = {
    "shape": ("mse", X, np.zeros((2, 4, 3)), None, r"target has shape \[2, 4, 3\].*\[4, 2, 3\]"),
    "broadcast": ("l1", X, np.zeros(3), None, "target has shape"),
    "no_target": ("mse", X, None, None, "needs a target"),
    "text": ("mse", X, "cat", None, "target"),
    "mask_shape": ("mse", X, X, np.ones(3), r"mask has shape \[3\]"),
    "negative_mask": ("mse", X, X, -np.ones(4), "mask holds -1"),
    "class": ("cross_entropy", X, np.full((4, 2), 3), None, "holds 3.*0 to 2"),
    "float_classes": ("cross_entropy", X, np.zeros((4, 2)), None, "integer classes"),
    "logits": ("bce", 3 * X, X, None, "bce_with_logits"),
    "bce_target": ("bce", X, 3 * X, None, "from 0 to 1"),
    "blank_label": ("ctc", X, [[1], [0]], None, "other than the blank"),
    "ctc_rows": ("ctc", X, [[1]], None, "batch_first"),
    "ctc_length": ("ctc", X, ([[1], [2]], [4, 5], None), None, "length of row 1 is 5"),
    "ctc_count": ("ctc", X, (np.array([1, 2]), None, [1, 2]), None, "add up to 3"),
    "ctc_mask": ("ctc", X, [[1], [2]], np.ones(4), "input lengths"),
}


@pytest.mark.parametrize(("loss", "x", "target", "mask", "text"), REFUSALS.values(), ids=REFUSALS)
def test_a_bad_target_is_refused(loss, x, target, mask, text):
    with pytest.raises(recurra.Error, match=text):
        judge(loss, x).evaluate({"x": x}, target, mask=mask)
