"""Outputs and gradients against PyTorch in float64, for the options that PyTorch has."""

import numpy as np
import pytest

from support.cells import GATES, CellCase, torch_reference
from support.oracles import assert_close, engine_gradients, run_recurra

# Relative to each tensor's largest value: (outputs, gradients). A float16 result is the float32 one
# rounded, so it is within half a unit of 2^-10, and two directions' sum within as much again.
TOLERANCES = {np.float32: (1e-5, 1e-4), np.float64: (1e-12, 1e-12), np.float16: (6e-4, 1e-3)}


def cell(kind, **options):
    attributes = {"linear_before_reset": 1} if kind == "GRU" else {}
    return CellCase(kind, **{"attributes": attributes, **options})


def check(case, dtype=np.float32, seed=0, threads=1, seeded=None):
    arrays = case.arrays(dtype, seed)
    model, feeds = case.model(arrays)
    outputs = dict(zip(case.outputs, run_recurra(model, feeds, threads=threads), strict=True))
    rng = np.random.default_rng(seed + 1)
    seeds = {n: rng.standard_normal(outputs[n].shape).astype(dtype) for n in seeded or case.outputs}
    wanted_outputs, wanted_gradients = torch_reference(case, arrays, seeds)
    output_tolerance, gradient_tolerance = TOLERANCES[dtype]

    model, feeds = case.model(arrays, constant=())
    fed = dict(zip(case.outputs, run_recurra(model, feeds, threads=threads), strict=True))
    for name, wanted in wanted_outputs.items():
        assert outputs[name].dtype == dtype
        assert_close(outputs[name], wanted, output_tolerance, name)
        assert_close(fed[name], wanted, output_tolerance, f"{name} with fed weights")
    for name, got in engine_gradients(model, feeds, seeds, threads=threads).items():
        assert got.dtype == dtype
        assert_close(got, wanted_gradients[name], gradient_tolerance, f"gradient of {name}")


def random_case(seed):
    rng = np.random.default_rng(seed)
    steps, batch = int(rng.integers(1, 12)), int(rng.choice([1, 2, 3, 4, 5, 7, 8, 13, 26]))
    return cell(
        str(rng.choice(list(GATES))),
        steps=steps,
        batch=batch,
        inputs=int(rng.choice([1, 2, 7, 8, 17, 40])),
        hidden=int(rng.choice([1, 2, 3, 4, 8, 9, 15, 16, 24, 33, 64, 70])),
        direction=str(rng.choice(["forward", "reverse", "bidirectional"])),
        layout=int(rng.integers(2)),
        lengths=tuple(rng.integers(0, steps + 1, batch).tolist()) if rng.random() < 0.5 else None,
        bias=rng.random() < 0.8,
        state=rng.random() < 0.7,
    )


@pytest.mark.parametrize("seed", range(150))
def test_random_shapes_and_options(seed):
    check(random_case(seed), seed=seed)


@pytest.mark.parametrize("dtype", [np.float64, np.float16])
@pytest.mark.parametrize("seed", range(15))
def test_other_float_types(seed, dtype):
    check(random_case(seed), dtype, seed)


LARGE = {
    "many_chunks": {"steps": 300, "batch": 5, "hidden": 40, "direction": "bidirectional"},
    "many_ragged_chunks": {
        "steps": 120,
        "batch": 9,
        "hidden": 33,
        "lengths": (5, 120, 0, 77, 1, 120, 64, 99, 30),
        "direction": "reverse",
    },
    "one_row_of_many_units": {"steps": 9, "batch": 1, "inputs": 70, "hidden": 530},
    "one_step_of_many_units": {"steps": 1, "batch": 2, "inputs": 600, "hidden": 300},
    "tiny_units_across_the_batch": {
        "batch": 67,
        "hidden": 2,
        "direction": "bidirectional",
        "layout": 1,
    },
    "wide_batch": {"steps": 3, "batch": 301, "inputs": 33, "hidden": 96, "layout": 1},
    "one_long_row_among_empty_ones": {
        "steps": 90,
        "batch": 8,
        "hidden": 48,
        "lengths": (0, 0, 90, 0, 0, 0, 0, 0),
    },
}


@pytest.mark.parametrize("threads", [1, 2, 5])
@pytest.mark.parametrize("options", LARGE.values(), ids=LARGE.keys())
@pytest.mark.parametrize("kind", GATES)
def test_sizes_that_are_cut_into_blocks_and_threads(kind, options, threads):
    check(cell(kind, **options), threads=threads)


@pytest.mark.parametrize(("threads", "ragged"), [(1, False), (2, True)])
def test_a_batch_that_runs_a_block_of_rows_at_a_time(threads, ragged):
    lengths = (2, 0, 1, 2) * 275 if ragged else None
    sizes = {"steps": 2, "batch": 1100, "inputs": 4000, "hidden": 128}
    check(cell("LSTM", direction="reverse", lengths=lengths, **sizes), threads=threads)


@pytest.mark.parametrize("output", ["Y", "Y_h", "Y_c"])
def test_gradient_from_one_output_alone(output):
    check(cell("LSTM", direction="bidirectional", lengths=(5, 2, 0)), seeded=[output])


def test_relu_rnn():
    check(cell("RNN", hidden=19, attributes={"activations": ["Relu"]}))


@pytest.mark.parametrize("kind", GATES)
def test_no_steps_leaves_the_state_as_it_was(kind):
    check(cell(kind, steps=0, direction="bidirectional"))


@pytest.mark.parametrize("kind", GATES)
def test_an_empty_batch_gives_empty_outputs(kind):
    case = cell(kind, batch=0)
    assert run_recurra(*case.model(case.arrays()))[0].shape == (5, 1, 0, 7)


@pytest.mark.parametrize("output", ["Y", "Y_h", "Y_c"])
def test_any_output_may_be_the_only_one(output):
    case = cell("LSTM", direction="bidirectional")
    arrays = case.arrays()
    (got,) = run_recurra(*case.model(arrays, outputs=[output]))
    assert_close(got, torch_reference(case, arrays, {})[0][output], 1e-5)
