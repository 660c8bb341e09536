"""Builds ONNX models for tests."""

import copy

import numpy as np
import onnx.parser
from onnx import TensorProto, helper, numpy_helper

IR_VERSION = 10


def value_info(name, like=None, *, fixed=False):
    """Declares a value with the type and rank of the array `like`, or with neither."""
    if like is None:
        return helper.make_tensor_value_info(name, TensorProto.UNDEFINED, None)
    like = np.asarray(like)
    shape = list(like.shape) if fixed else [None] * like.ndim
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(like.dtype), shape)


def make_model(nodes, feeds, outputs, weights=None, *, opset=21, fixed=False):
    """A model whose inputs are like `feeds`, with open sizes unless `fixed`.

    `outputs` is a list of names, which then have no declared type, or a dict from name to dtype.
    """
    declared = [
        helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(np.dtype(outputs[name])), None
        )
        if isinstance(outputs, dict)
        else helper.make_empty_tensor_value_info(name)
        for name in outputs
    ]
    graph = helper.make_graph(
        nodes,
        "test",
        [value_info(name, like, fixed=fixed) for name, like in feeds.items()],
        declared,
        [
            numpy_helper.from_array(np.asarray(array), name)
            for name, array in (weights or {}).items()
        ],
    )
    return helper.make_model(
        graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=IR_VERSION
    )


def op_model(op_type, inputs, *, outputs=1, constant=(), opset=21, **attributes):
    """A model of one node, and its feeds.

    `inputs` are arrays, or None for an omitted one, and are named x0, x1...; those whose positions
    are in `constant` become initializers. The outputs are y0, y1...
    """
    arrays = {f"x{i}": np.asarray(x) for i, x in enumerate(inputs) if x is not None}
    weights = {name: x for name, x in arrays.items() if int(name[1:]) in constant}
    feeds = {name: x for name, x in arrays.items() if name not in weights}
    names = [f"y{i}" for i in range(outputs)]
    reads = ["" if x is None else f"x{i}" for i, x in enumerate(inputs)]
    node = helper.make_node(op_type, reads, names, name="node", **attributes)
    return make_model([node], feeds, names, weights, opset=opset), feeds


def parse_model(graph, opset=21):
    """A model of a graph in ONNX's text format."""
    return onnx.parser.parse_model(
        f'<ir_version: {IR_VERSION}, opset_import: ["": {opset}]>{graph}'
    )


def feeding(model, feeds, names):
    """A copy of the model that takes these initializers as inputs, and its feeds."""
    model, feeds = copy.deepcopy(model), dict(feeds)
    for tensor in [each for each in model.graph.initializer if each.name in names]:
        feeds[tensor.name] = numpy_helper.to_array(tensor)
        model.graph.input.append(value_info(tensor.name, feeds[tensor.name]))
        model.graph.initializer.remove(tensor)
    return model, feeds
