import numpy as np
import pytest

import recurra
from support.math_ops import run_op

X = np.ones((2, 3), np.float32)
ROW = np.ones(3, np.float32)
INTS = np.ones((2, 3), np.int32)

CASES = {
    "shapes": ("Add", [X, X.T], {}, r"\[2, 3\] and \[3, 2\] do not broadcast"),
    "types": ("Mul", [X, INTS], {}, "float32 and int32. Cast"),
    "integer_for_a_float": ("Sigmoid", [INTS], {}, "int32. Cast it to a float"),
    "float_for_a_bool": ("Where", [X, X, X], {}, "float32. Cast it to bool"),
    "float_for_an_integer": ("BitwiseAnd", [X, X], {}, "Cast it to an integer"),
    "bool_for_a_number": ("Add", [X > 0, X > 0], {}, "bool. Cast"),
    "division_by_zero": ("Div", [INTS, INTS * 0], {}, "divided by zero"),
    "remainder_by_zero": ("Mod", [INTS, INTS * 0], {}, "divided by zero"),
    "omitted_term": ("Sum", [X, None, X], {}, "empty name"),
    "slope_too_large": ("PRelu", [ROW, X], {}, r"slope has shape \[2, 3\]"),
    "bound_per_element": ("Clip", [X, ROW], {}, r"min has shape \[3\]"),
    "bound_as_a_new_attribute": ("Clip", [X], {"min": 0.0}, 'attribute "min"'),
    "direction": ("BitShift", [INTS, INTS], {"direction": "UP"}, '"UP"'),
    "approximation": ("Gelu", [X], {"approximate": "fast"}, '"fast"'),
    "gate_shape": ("SwiGLU", [X, ROW], {}, r"B has \[3\]"),
    "cast_to_string": ("Cast", [X], {"to": 8}, "string is not supported"),
    "reduced_axis": ("ReduceSum", [X, [2]], {}, "axis 2 is out of range"),
    "float_axes": ("ReduceSum", [X, [1.0]], {}, "axes has element type"),
    "axes_as_an_old_input": ("ReduceMax", [X, [1]], {"opset": 13}, "axes are an attribute"),
    "softmax_of_a_scalar": ("Softmax", [X[0, 0]], {}, "out of range"),
    "extreme_of_nothing": ("ArgMax", [X[:0]], {}, "is empty"),
    "k_too_large": ("TopK", [X, [4]], {"outputs": 2}, "K is 4"),
    "k_negative": ("TopK", [X, [-1]], {"outputs": 2}, "K is -1"),
    "k_missing": ("TopK", [X], {"outputs": 2}, "K is missing"),
    "two_axes": ("CumSum", [X, [0, 1]], {}, "Give one int64"),
    "scale": ("LayerNormalization", [X, X.T], {}, "do not broadcast"),
    "scale_too_large": ("LayerNormalization", [ROW, X], {}, "does not broadcast"),
    "stash_type": ("LayerNormalization", [X, ROW], {"stash_type": 7}, "stash_type"),
    "no_channels": ("InstanceNormalization", [ROW, ROW, ROW], {}, r"X has shape \[3\]"),
    "channel_count": ("InstanceNormalization", [X.T, ROW, ROW], {}, r"the shape \[2\]"),
    "uneven_groups": ("GroupNormalization", [X, ROW, ROW], {"num_groups": 2}, "3 channels"),
    "no_groups": ("GroupNormalization", [X, ROW, ROW], {"num_groups": 0}, "num_groups is 0"),
    "norm": ("LpNormalization", [X], {"p": 3}, "p is 3"),
    "default_axes": ("MeanVarianceNormalization", [X], {}, "axis 2 is out of range"),
}


@pytest.mark.parametrize("name", CASES)
def test_the_error_names_the_node_and_the_cause(name):
    op, inputs, options, cause = CASES[name]
    with pytest.raises(recurra.Error, match=f'{op} node "node".*{cause}'):
        run_op(op, *inputs, **options)
