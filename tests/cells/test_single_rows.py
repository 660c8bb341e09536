"""One row through a large cell, whose steps share their reads of R."""

import dataclasses

import numpy as np
import pytest

from support.cells import GATES, CellCase, torch_reference
from support.oracles import assert_close, engine_gradients, run_recurra

each_kind = pytest.mark.parametrize("kind", GATES)
# One chain of sums, two and three, each with and without a last vector that is partly empty.
each_size = pytest.mark.parametrize("hidden", [128, 187, 256, 301, 450, 530, 1030])


def cell(kind, **options):
    attributes = {"linear_before_reset": 1} if kind == "GRU" else {}
    return CellCase(kind, **{"attributes": attributes, "batch": 1, "inputs": 20, **options})


def assert_right(case, threads=1):
    arrays = case.arrays()
    got = run_recurra(*case.model(arrays), threads=threads)
    outputs = dict(zip(case.outputs, got, strict=True))
    rng = np.random.default_rng(1)
    seeds = {name: rng.standard_normal(y.shape, np.float32) for name, y in outputs.items()}
    wanted, gradients = torch_reference(case, arrays, seeds)
    for name, y in outputs.items():
        assert_close(y, wanted[name], 1e-5, name)
    model, feeds = case.model(arrays, constant=())
    for name, gradient in engine_gradients(model, feeds, seeds, threads=threads).items():
        assert_close(gradient, gradients[name], 1e-4, f"gradient of {name}")


@each_kind
@each_size
def test_outputs_and_gradients_match_torch(kind, hidden):
    assert_right(cell(kind, hidden=hidden, steps=5 + hidden % 2))


@each_kind
@pytest.mark.parametrize("threads", [2, 3])
def test_threads_share_each_round(kind, threads):
    assert_right(cell(kind, hidden=700, steps=6, direction="reverse"), threads)


@each_kind
@pytest.mark.parametrize("length", [0, 1, 2, 257, 258])
def test_both_ways_up_to_a_length_and_across_chunks(kind, length):
    case = cell(kind, hidden=190, steps=259, direction="bidirectional", lengths=(length,))
    assert_right(case)


@each_kind
@each_size
def test_a_row_has_the_same_bits_alone_in_a_batch_and_step_by_step(kind, hidden):
    case = cell(kind, hidden=hidden, steps=7, batch=31, inputs=hidden // 7)
    arrays = case.arrays()
    # Large enough for any other rounding to grow.
    arrays["R"] *= 5

    def run(batch, steps=case.steps, threads=1):
        part = {n: x[:, :batch] if n.startswith("initial") else x for n, x in arrays.items()}
        part["X"] = arrays["X"][:steps, :batch]
        sized = dataclasses.replace(case, batch=batch, steps=steps)
        return run_recurra(*sized.model(part), threads=threads)[0][:, :, 0]

    alone = run(1)
    for batch in (2, 7, 12, 31):
        np.testing.assert_array_equal(run(batch), alone, f"{batch} rows")
    np.testing.assert_array_equal(run(1, threads=2), alone)
    np.testing.assert_array_equal(run(1, steps=1), alone[:1])


def test_peepholes_clip_and_other_activations_match_float64():
    activations = ["HardSigmoid", "Softsign", "Tanh"]
    options = {"attributes": {"clip": 3.0, "activations": activations}, "peepholes": True}
    case = cell("LSTM", hidden=260, steps=6, **options)
    results = []
    for dtype in (np.float32, np.float64):
        arrays = {name: x.astype(dtype) for name, x in case.arrays().items()}
        y = run_recurra(*case.model(arrays))[0]
        seeds = {"Y": np.ones_like(y)}
        results.append({"Y": y} | engine_gradients(*case.model(arrays, constant=()), seeds))
    for name, wanted in results[1].items():
        assert_close(results[0][name], wanted, 1e-4, name)
