"""Every op that can be differentiated has a gradient. Each op's own tests check its values."""

import onnx.defs
import pytest

from recurra import _core

OPS = [op for op in _core.op_table() if not op.internal]
# Their float inputs, if they have any, only say what to generate.
GENERATORS = {"Constant", "ConstantOfShape", "EyeLike", "MelWeightMatrix", "OneHot", "Range"}
GENERATORS |= {"Bernoulli", "RandomNormalLike", "RandomUniformLike"}
# Their floats meet only through integers, or describe the grid of those.
GENERATORS |= {"DequantizeLinear", "DynamicQuantizeLinear"}
# Inputs that ONNX calls differentiable, but that PyTorch does not differentiate either.
STATISTICS = {("BatchNormalization", "input_mean"), ("BatchNormalization", "input_var")}


def can_be_float(parameter):
    return bool({"tensor(float)", "optional(tensor(float))"} & set(parameter.types))


@pytest.mark.parametrize("op", OPS, ids=lambda op: op.type)
def test_an_op_from_floats_to_floats_has_a_gradient(op):
    schema = onnx.defs.get_schema(op.type)
    # A branch takes its floats from the graph around it.
    takes_floats = op.type == "If" or any(map(can_be_float, schema.inputs))
    gives_floats = any(map(can_be_float, schema.outputs))
    assert op.has_gradients == (takes_floats and gives_floats and op.type not in GENERATORS)

    differentiable = onnx.defs.OpSchema.DifferentiationCategory.Differentiable
    for index, parameter in enumerate(schema.inputs):
        if op.has_gradients and parameter.differentiation_category == differentiable:
            assert op.gradient_reaches(index) or (op.type, parameter.name) in STATISTICS, (
                parameter.name
            )
