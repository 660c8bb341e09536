"""LinearAttention, against the ONNX reference and finite differences."""

import dataclasses

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import recurra
from support.models import op_model
from support.oracles import assert_close, check_gradients, engine_gradients, run_recurra
from support.sequence_models import sequence_model, signal, stream_through

# The reference works in float32 too, with sums in another order.
TOLERANCE = 1e-5
ONE_ONE_REST = np.s_[:1, 1:2, 2:]


@dataclasses.dataclass
class Case:
    rule: str = "gated_delta"
    rows: int = 2
    steps: int = 7
    heads: tuple = (2, 2, 0)
    keys: int = 3
    values: int = 2
    decay_per_key: bool = False
    one_beta: bool = False
    past: bool = True
    outputs: int = 2
    scale: float = 0.0

    def inputs(self, dtype):
        rng = np.random.default_rng(0)
        states = self.heads[2] or self.heads[1]

        def tokens(width, low=-1.0, high=1.0):
            return rng.uniform(low, high, (self.rows, self.steps, width)).astype(dtype)

        past = rng.standard_normal((self.rows, states, self.keys, self.values)).astype(dtype)
        decays = states * (self.keys if self.decay_per_key else 1)
        return [
            tokens(self.heads[0] * self.keys),
            tokens(self.heads[1] * self.keys, -(self.keys**-0.5), self.keys**-0.5),
            tokens(states * self.values),
            past if self.past else None,
            tokens(decays, -1, 0) if "gated" in self.rule else None,
            tokens(1 if self.one_beta else states, 0, 1) if "delta" in self.rule else None,
        ]

    def build(self, dtype=np.float32, inputs=None):
        heads = dict(zip(("q_num_heads", "kv_num_heads", "v_num_heads"), self.heads, strict=True))
        return op_model(
            "LinearAttention",
            inputs or self.inputs(dtype),
            outputs=self.outputs,
            opset=29,
            update_rule=self.rule,
            scale=self.scale,
            **heads,
        )


CASES = {
    **{rule: Case(rule) for rule in ("linear", "gated", "delta", "gated_delta")},
    "no_past": Case(past=False, scale=0.3),
    "one_step": Case(steps=1),
    "steps_fill_their_spans": Case(steps=9, rows=1),
    "queries_share_a_state": Case(heads=(6, 2, 0)),
    "states_share_a_key": Case(heads=(2, 2, 4), decay_per_key=True),
    "decay_per_key": Case("gated", decay_per_key=True),
    "one_beta_for_all_heads": Case(one_beta=True),
    "all_states": Case(outputs=3),
    "panels_of_every_width": Case(rows=1, steps=3, heads=(2, 1, 0), keys=2, values=245),
}


@pytest.mark.parametrize("case", CASES.values(), ids=CASES.keys())
def test_results_match_the_reference(case):
    model, feeds = case.build()
    wanted = ReferenceEvaluator(model).run(None, feeds)
    for got, reference in zip(run_recurra(model, feeds), wanted, strict=True):
        assert_close(got, reference, TOLERANCE)


@pytest.mark.parametrize("case", CASES.values(), ids=CASES.keys())
def test_gradients_match_finite_differences(case):
    check_gradients(*case.build(np.float64))


def test_no_steps_leave_the_state_and_its_gradient_alone():
    model, feeds = Case(steps=0).build()
    output, state = run_recurra(model, feeds)
    assert output.shape == (2, 0, 4)
    np.testing.assert_array_equal(state, feeds["x3"])
    np.testing.assert_array_equal(engine_gradients(model, feeds, {"y1": state})["x3"], state)


def test_float32_gradients_on_threads_match_float64():
    case = Case(rows=3, steps=40, heads=(3, 3, 0), keys=32, values=117, decay_per_key=True)
    model, feeds = case.build()
    output = run_recurra(model, feeds, threads=2)[0]
    assert_close(output, ReferenceEvaluator(model).run(None, feeds)[0], TOLERANCE)
    got = engine_gradients(model, feeds, {"y0": output}, threads=2)
    wanted = engine_gradients(*case.build(np.float64), {"y0": np.float64(output)})
    for name, gradient in wanted.items():
        assert_close(got[name], gradient, TOLERANCE, name)


def test_a_float32_state_is_not_rounded_beside_float16_tokens():
    inputs = Case().inputs(np.float16)
    inputs[3] = Case().inputs(np.float32)[3]
    model, feeds = Case().build(inputs=inputs)
    output, state = run_recurra(model, feeds)
    wanted = ReferenceEvaluator(model).run(None, feeds)
    assert (output.dtype, state.dtype) == (np.float16, np.float32)
    assert_close(output, wanted[0], 1e-3)
    assert_close(state, wanted[1], TOLERANCE)


@pytest.mark.parametrize(
    ("position", "given", "cause"),
    [
        (0, np.zeros((2, 7, 5), "f"), r"query .* positive multiple of its 2 heads"),
        (1, np.zeros((2, 6, 6), "f"), r"key .* Give it shape \[2, 7, 6\]"),
        (3, np.zeros((1, 2, 3, 2), "f"), r"past_state .* Give it shape \[2, 2, 3, 2\]"),
        (4, np.zeros((2, 7, 3), "f"), r"decay .* \[2, 7, 2\] or \[2, 7, 6\]"),
        (4, None, "decay is missing"),
        (5, np.zeros((2, 7, 2), np.int64), "beta .* is int64"),
    ],
)
def test_a_wrong_input_is_named(position, given, cause):
    inputs = Case().inputs(np.float32)
    inputs[position] = given
    with pytest.raises(recurra.Error, match=cause):
        run_recurra(*Case().build(inputs=inputs))


def test_an_input_that_the_rule_would_ignore_is_refused():
    with pytest.raises(recurra.Error, match="beta is given, but this update_rule has no use"):
        run_recurra(*Case("gated").build(inputs=Case().inputs(np.float32)))


def gated_delta_layer(past=""):
    """A causal convolution, then attention, as the layers of such models are."""
    return sequence_model(
        f"""c, frames = CausalConvWithState<activation="silu">(x, w4x1x3, v4)
        t = Transpose<perm=[0,2,1]>(c) q = MatMul(t, w4x6) k = MatMul(t, u4x6)
        g = MatMul(t, w4x2) beta = Sigmoid(g) decay = Neg(beta)
        n = Shape<end=1>(x) size = Concat<axis=0>(n, {{2,3,2}}) learned = Expand(w2x3x2, size)
        o, state = LinearAttention<q_num_heads=2, kv_num_heads=2>(
            q, k, t, {past or '""'}, decay, beta)
        y = Transpose<perm=[0,2,1]>(o)""",
        opset=27,
    )


@pytest.mark.parametrize("past", ["", "learned"])
def test_a_layer_streams_and_its_rows_reset_alone(past):
    model, x = gated_delta_layer(past), signal(np.random.default_rng(0), 3, 12)
    reference = ReferenceEvaluator(model)
    stream = recurra.Session(model).stream(time_axes={"x": 2})
    wanted = reference.run(None, {"x": x})[0]
    assert_close(stream_through(stream, x[..., :7], ONE_ONE_REST), wanted[..., :7], TOLERANCE)
    stream.reset([1])
    wanted[1, :, 7:] = reference.run(None, {"x": x[..., 7:]})[0][1]
    assert_close(stream.step({"x": x[..., 7:]})["y"], wanted[..., 7:], TOLERANCE)


def test_a_layer_trains_all_its_weights():
    x = signal(np.random.default_rng(0), 4, 9)
    trainer = recurra.Trainer(gated_delta_layer("learned"), optimizer=recurra.optim.Adam(0.03))
    before = trainer.get_weights()
    losses = [trainer.step({"x": x}, np.tanh(x)) for _ in range(60)]
    assert losses[-1] < losses[0] / 2
    assert before.keys() == {"w4x1x3", "v4", "w4x6", "u4x6", "w4x2", "w2x3x2"}
    assert not any(np.array_equal(before[name], w) for name, w in trainer.get_weights().items())
