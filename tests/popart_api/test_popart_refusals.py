"""What popart refuses, what lifts that, and what it accepts without effect."""

import pytest

import popart
from popart._options import HONOURED, WITHOUT_EFFECT
from support.oracles import assert_close, run_onnxruntime
from support.pages import ROOT
from support.popart_runs import open_session, step, uniform

BOTH = {"direction": "bidirectional"}
REFUSED = [
    ("lstm", {"activations": ["Softsign", "Tanh", "Tanh"]}, "'Softsign' is not supported"),
    ("lstm", {"clip": 0.5}, "clip is not supported"),
    ("lstm", {"input_forget": 1}, "input_forget is not supported"),
    ("lstm", BOTH, "only supports the forward direction"),
    ("gru", {"activations": ["Sigmoid", "Relu"]}, "not supported"),
    ("gru", {"clip": 0.5}, "clip is not supported"),
    ("rnn", {"direction": "reverse"}, "only supports the forward direction"),
    ("rnn", {"activations": ["Elu"], "activation_alpha": [0.5]}, "alpha is not supported"),
]


def cell(kind, **attributes):
    directions = 2 if attributes.get("direction") == "bidirectional" else 1
    rows = 5 * {"lstm": 4, "gru": 3, "rnn": 1}[kind]
    builder = popart.Builder()
    ids = [builder.addInputTensor("FLOAT", [4, 2, 3], "x")]
    ids += [builder.addInitializedInputTensor(uniform(directions, rows, n)) for n in (3, 5)]
    (y,) = getattr(builder.aiOnnx, kind)(ids, 1, **{"hidden_size": 5} | attributes)
    builder.addOutputTensor(y)
    return builder, y


def check_against_onnxruntime(builder, y, **options):
    feeds = {"x": uniform(4, 2, 3)}
    got = step(open_session(builder, [y], **options), feeds)[y]
    assert_close(got, run_onnxruntime(builder.getModelProto(), feeds)[0], 1e-5)


@pytest.mark.parametrize(("kind", "attributes", "message"), REFUSED)
def test_one_option_lifts_poparts_refusals(kind, attributes, message):
    builder, y = cell(kind, **attributes)
    with pytest.raises(popart.popart_exception, match=f"{message}.*allowAllCellFeatures"):
        open_session(builder, [y])
    check_against_onnxruntime(builder, y, allowAllCellFeatures=True)


def test_a_bidirectional_gru_needs_no_option():
    check_against_onnxruntime(*cell("gru", **BOTH))


@pytest.mark.parametrize("kind", ["lstm", "gru", "rnn"])
def test_a_wrong_hidden_size_is_always_refused(kind):
    builder, y = cell(kind, hidden_size=6)
    with pytest.raises(popart.popart_exception, match="hidden_size is 6, which does not match"):
        open_session(builder, [y], allowAllCellFeatures=True)


def test_placement_changes_no_result():
    builder, y = cell("gru")
    builder.virtualGraph(y, 1)
    with builder.virtualGraph(0), builder.pipelineStage(1):
        builder.aiOnnx.relu([y])
    mode = popart.VirtualGraphMode.Manual
    check_against_onnxruntime(builder, y, enablePipelining=True, virtualGraphMode=mode)


def test_unknown_options_and_patterns_are_errors():
    options = popart.SessionOptions()
    with pytest.raises(popart.popart_exception, match="Did you mean enableOutlining"):
        options.enableOutlinning = False
    with pytest.raises(AttributeError, match="'phase'"):
        options.executionPhaseSettings.phase = 2
    with pytest.raises(popart.popart_exception, match="Give a RecomputationType"):
        options.autoRecomputation = "Standard"
    with pytest.raises(popart.popart_exception, match="Unknown pattern 'Inplace'"):
        popart.Patterns(["Inplace"])
    patterns = popart.Patterns(popart.PatternsLevel.Minimal).enablePattern("LSTMOp", True)
    assert patterns.LSTMOp and not patterns.InPlace


def test_groups_of_options_are_not_shared():
    options = popart.SessionOptions()
    options.weightTensorLocationSettings.minElementsForOffChip = 9
    assert options.activationTensorLocationSettings.minElementsForOffChip == 2
    assert popart.SessionOptions().weightTensorLocationSettings.minElementsForOffChip == 2


def test_the_manual_lists_every_option():
    page = (ROOT / "docs/porting.md").read_text()
    assert [name for name in HONOURED | WITHOUT_EFFECT if f"`{name}`" not in page] == []
