"""The models that the fuzzer mutates, each with its feeds."""

import importlib
import sys
import warnings
from pathlib import Path

import numpy as np
from checkpoint_seeds import checkpoint_models
from engine_op_seeds import MADE_BY_PASSES_ALONE, engine_op_models
from onnx import TensorProto, numpy_helper
from onnx.backend.test.loader import load_model_tests

from recurra import _core, backend
from support import quantized
from support.foreign_models import CASES as FOREIGN
from support.foreign_models import foreign_model
from support.function_models import FUNCTIONS
from support.loop_forms import FORMS, in_form
from support.models_that_look_ahead import AHEAD
from support.sequence_models import CAUSAL, NOT_CAUSAL, sequence_model, signal

MOST_SEED_BYTES = 20_000


def as_tensor(name, value):
    array = numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.asarray(value)
    return numpy_helper.from_array(array, name)


def as_tensors(feeds):
    return [as_tensor(name, value) for name, value in feeds.items()]


def single_op_seeds():
    """The node tests that the onnx package generates, grouped by op."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = load_model_tests(kind="node")
    groups = {}
    for case in cases:
        if backend.is_compatible(case.model) and all(x is not None for x in case.data_sets[0][0]):
            graph = case.model.graph
            feeds = [
                as_tensor(i.name, x) for i, x in zip(graph.input, case.data_sets[0][0], strict=True)
            ]
            op = graph.node[0].op_type if len(graph.node) == 1 else "several ops"
            groups.setdefault(op, []).append((case.model, feeds))

    def size(seed):
        return sum(feed.ByteSize() for feed in seed[1])

    return {
        op: [seed for seed in seeds if size(seed) <= MOST_SEED_BYTES] or [min(seeds, key=size)]
        for op, seeds in groups.items()
    }


def random_graph_seeds():
    """The property tests' graphs, one for each op, and their small cells. They chain views, fusions
    and control flow."""
    sys.path.append(str(Path(__file__).parents[1] / "properties"))
    graphs = importlib.import_module("random_graphs")
    for seed in range(len(graphs.OPS)):
        model, feeds, _ = graphs.random_graph(seed)
        yield model, as_tensors(feeds)
    cells = importlib.import_module("random_cells")
    for model, feeds in map(cells.random_cell, range(len(graphs.OPS))):
        if sum(x.nbytes for x in feeds.values()) <= MOST_SEED_BYTES:
            yield model, as_tensors(feeds)


# Each takes the frame e and the state m, and gives the state n.
STEPS = [
    "a = MatMul(e, w4x4) b = Gemm<transB=1>(m, u4x4, v4) c = Add(a, b) n = Tanh(c)",
    """j = Concat<axis=1>(e, m) g = MatMul(j, w8x8) s = Sigmoid(g)
        z, r = Split<axis=1, num_outputs=2>(s) k = Mul(r, m) l = Concat<axis=1>(e, k)
        p = MatMul(l, u8x4) q = Tanh(p) d = Sub(q, m) f = Mul(z, d) n = Add(m, f)""",
    "a = Mul(m, v4) b = Add(a, e) n = Sin(b)",
]


def loop_form_seeds():
    """A few recurrences in every form. They take the feeds of the other sequence models."""
    for step in STEPS:
        body = f"""h, all = Scan<num_scan_inputs=1, scan_input_axes=[2], scan_input_directions=[0],
                scan_output_axes=[1], scan_output_directions=[0],
                body = step (float[] m, float[] e) => (float[] n, float[] o) {{
                    {step} o = Neg(n) }}>(w2x4, x)
            y = Transpose<perm=[0,2,1]>(all)"""
        scan = sequence_model(body, inputs="float[2,4,5] x")
        yield from (in_form(name, scan, 5, [np.zeros((2, 5, 4), np.float32)]) for name in FORMS)


def quantized_seeds():
    """These reach ONNX Runtime's quantised ops, and the passes that find the int8 kernels."""
    for name in quantized.MODELS:
        model, feeds = quantized.float_model(name)
        for form in ("dynamic_per_channel", "qdq_4_bit_weights", "operators_unsigned"):
            small = quantized.quantized_by_onnxruntime(model, feeds, **quantized.FORMS[form])
            for each in (small, quantized.optimized_by_onnxruntime(small, "ALL")):
                yield each, as_tensors(feeds)


def seed_groups():
    """Lists of seeds. Each list gets an equal share of the cases."""
    groups = list(single_op_seeds().values())
    feeds = [as_tensor("x", signal(np.random.default_rng(0), 2, 5))]
    # These reach the fusions, the cells' fast paths and the streaming pass.
    groups += [[(sequence_model(body), feeds)] for body in CAUSAL.values()] * 3
    groups += [[(sequence_model(body), feeds) for body in NOT_CAUSAL.values()]] * 10
    groups += [[(sequence_model(body), feeds) for body, _ in AHEAD.values()]] * 20
    groups += [[(model, feeds)] for model in loop_form_seeds()]
    groups += [[(model, feeds) for model, _ in FUNCTIONS.values()]] * 5
    groups += [[(model, feeds)] for model in engine_op_models()[0]] * 2
    groups += [[(model, as_tensors(feeds))] for model, feeds in checkpoint_models()] * 6
    foreign = (foreign_model(name, inputs, **rest) for name, inputs, rest in FOREIGN.values())
    groups += [[(model, as_tensors(feeds))] for model, feeds in foreign]
    groups += [[seed] for seed in random_graph_seeds()]
    groups += [list(quantized_seeds())] * 20
    reached = {node.op_type for group in groups for model, _ in group for node in model.graph.node}
    missed = {op.type for op in _core.op_table()} - reached - MADE_BY_PASSES_ALONE
    assert not missed, f"no seed has {sorted(missed)}"
    return groups
