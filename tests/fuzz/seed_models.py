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
from support.function_models import FUNCTIONS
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
        if backend.is_compatible(case.model):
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


def seed_groups():
    """Lists of seeds. Each list gets an equal share of the cases."""
    groups = list(single_op_seeds().values())
    feeds = [as_tensor("x", signal(np.random.default_rng(0), 2, 5))]
    # These reach the fusions, the cells' fast paths and the streaming pass.
    groups += [[(sequence_model(body), feeds)] for body in CAUSAL.values()] * 3
    groups += [[(sequence_model(body), feeds) for body in NOT_CAUSAL.values()]] * 10
    groups += [[(model, feeds) for model, _ in FUNCTIONS.values()]] * 5
    groups += [[(model, feeds)] for model in engine_op_models()[0]] * 2
    groups += [[(model, as_tensors(feeds))] for model, feeds in checkpoint_models()] * 6
    groups += [[seed] for seed in random_graph_seeds()]
    reached = {node.op_type for group in groups for model, _ in group for node in model.graph.node}
    missed = {op.type for op in _core.op_table()} - reached - MADE_BY_PASSES_ALONE
    assert not missed, f"no seed has {sorted(missed)}"
    return groups
