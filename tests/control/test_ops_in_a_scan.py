"""Ops that add onto zeros or read overlapping views, where the loop planner moves their steps."""

import numpy as np
import pytest

from support.oracles import assert_close, check_gradients, run_recurra
from support.sequence_models import sequence_model

# Each takes $x of [2, 2, 3, 2].
STEPS = {
    "stft": "$s = Reshape($x, {2,12,1}) $y = STFT($s, {{2}}, window)",
    "col2im": "$s = Reshape($x, {2,4,3}) $y = Col2Im($s, {6}, {4})",
    "grid_sample": "$y = GridSample($x, $x)",
    "attention": "$y = Attention<is_causal=1>($x, $x, $x)",
    "rotary": """$c = ReduceSum<keepdims=0>($x, {1}) $h = Slice($c, {0}, {1}, {2})
        $y = RotaryEmbedding($x, $h, $h)""",
}


def model_of(body, x):
    inputs = f"double{list(x.shape)} x, double[4] window"
    return sequence_model(body, "double[] y", opset=23, inputs=inputs)


@pytest.mark.parametrize("reads_state", [False, True])
@pytest.mark.parametrize("step", STEPS.values(), ids=STEPS.keys())
def test_a_scan_gives_what_each_step_gives(step, reads_state):
    rng = np.random.default_rng(0)
    x, window = rng.standard_normal((5, 2, 2, 3, 2)), rng.standard_normal(4)
    start = "Add(row, old)" if reads_state else "Identity(row)"
    scan = model_of(
        f"""zero = CastLike({{{{0.}}}}, x)
        last, y = Scan<num_scan_inputs=1, body = b (old, row) => (new, _y) {{
            _x = {start} {step.replace("$", "_")} new = ReduceMean<keepdims=0>(_y) }}>(zero, x)""",
        x,
    )
    single, state, wanted = model_of(step.replace("$", ""), x[0]), 0, []
    for row in x:
        wanted += run_recurra(single, {"x": row + state * reads_state, "window": window})
        state = wanted[-1].mean()
    assert_close(run_recurra(scan, {"x": x, "window": window})[0], np.stack(wanted), 1e-12)
    check_gradients(scan, {"x": x, "window": window})
