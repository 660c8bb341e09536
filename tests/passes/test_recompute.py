"""Recomputation: less memory for the same bits."""

import numpy as np
import pytest

import popart
from support.popart_runs import GRADIENT, cell_stack, ir_types, open_session, step, uniform

AUTOMATIC = {"autoRecomputation": popart.RecomputationType.Standard}
DEEP = {"layers": 16, "steps": 64, "batch": 16, "hidden": 32}


def train(stack, **options):
    builder, feeds, _, loss = stack
    session = open_session(builder, [loss, GRADIENT + "x", GRADIENT + "w0"], loss=loss, **options)
    return session, [step(session, feeds) for _ in range(2)]


@pytest.mark.parametrize("outline", [False, True])
@pytest.mark.parametrize("marked", [False, True], ids=["automatic", "marked"])
def test_a_deep_stack_needs_under_half_the_arena(marked, outline):
    plain, wanted = train(cell_stack(**DEEP), enableOutlining=outline)
    options = {} if marked else AUTOMATIC
    lean, got = train(cell_stack(**DEEP, marked=marked), enableOutlining=outline, **options)
    np.testing.assert_equal(got, wanted)
    assert lean.getArenaBytes() < plain.getArenaBytes() / 2


@pytest.mark.parametrize("kind", ["lstm", "gru", "rnn"])
def test_a_marked_cell_runs_again_just_before_its_gradient(kind):
    session, _ = train(cell_stack(1, kind=kind, marked=True))
    cell, types = kind.upper(), ir_types(session)["maingraph"]
    assert [name for name in types if name.startswith(cell)] == [cell, cell, cell + "Grad"]
    assert cell in types[types.index("AbsGrad") :]


def test_checkpoints_bound_what_runs_again():
    builder = popart.Builder()
    y = x = builder.addInputTensor("FLOAT", [3])
    for _ in range(2):
        with builder.recomputeOutput():
            y = builder.aiOnnx.sin([builder.aiOnnx.exp([y])])
        (y,) = builder.checkpointOutput([y])
    loss = builder.aiGraphcore.l1loss([y], 1)
    types = ir_types(open_session(builder, [GRADIENT + x], loss=loss))["maingraph"]
    backward = types[types.index("AbsGrad") :]
    assert [name for name in backward if name[:3] in ("Exp", "Sin")] == [
        *["Exp", "SinGrad", "ExpGrad"] * 2
    ]


def test_dropout_keeps_its_mask():
    builder = popart.Builder()
    x = builder.addInputTensor("FLOAT", [100])
    with builder.recomputeOutput():
        (y,) = builder.aiOnnx.dropout([builder.aiOnnx.exp([x])], 1)
    loss = builder.aiGraphcore.identityloss([y], popart.ReductionType.Sum)
    session = open_session(builder, [y, GRADIENT + x], loss=loss)
    result = step(session, {x: uniform(100)})
    assert ir_types(session)["maingraph"].count("Dropout") == 1
    np.testing.assert_allclose(result[GRADIENT + x], result[y], rtol=1e-6)
