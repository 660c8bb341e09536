import numpy as np
import pytest

import recurra
from support.cells import CellCase
from support.oracles import run_recurra

BAD_ARRAYS = {
    "features": (
        {"X": np.zeros((5, 3, 9), np.float32)},
        r"X has 9 features.*W expects 6.*input_size=9",
    ),
    "rank": ({"X": np.zeros((5, 6), np.float32)}, r"X .*\[5, 6\].*steps, batch, features"),
    "long_length": (
        {"sequence_lens": np.int32([1, 6, 2])},
        r"sequence_lens\[1\] is 6 but X has 5 steps",
    ),
    "negative_length": ({"sequence_lens": np.int32([-1, 1, 2])}, r"sequence_lens\[0\] is -1"),
    "few_lengths": ({"sequence_lens": np.int32([1])}, "one length for each batch row"),
    "float_lengths": ({"sequence_lens": np.float32([1, 1, 1])}, "float32. Cast it to int32"),
    "bias": ({"B": np.zeros((1, 28), np.float32)}, r"B .*\[1, 28\].*\[1, 56\]"),
    "state": ({"initial_c": np.zeros((1, 2, 7), np.float32)}, "Feed one state for each batch row"),
    "hidden_size": (
        {"R": np.zeros((1, 32, 8), np.float32)},
        "hidden_size is 7.*does not match the 8",
    ),
    "mixed_types": ({"X": np.zeros((5, 3, 6))}, "float64. Cast it to float32"),
}

BAD_ATTRIBUTES = {
    "activation": ({"activations": ["Sigmoid", "Swish", "Tanh"]}, '"Swish" is not supported'),
    "activation_count": ({"activations": ["Tanh"]}, "lists 1 activations. Give 3"),
    "clip": ({"clip": -1.0}, "clip is -1"),
    "foreign": ({"linear_before_reset": 1}, '"linear_before_reset" is not one that this op takes'),
    "type": ({"input_forget": "yes"}, "input_forget is a string"),
}


@pytest.mark.parametrize(("arrays", "cause"), BAD_ARRAYS.values(), ids=BAD_ARRAYS.keys())
def test_bad_inputs_name_the_node_and_the_cause(arrays, cause):
    case = CellCase("LSTM")
    with pytest.raises(recurra.Error, match=f'LSTM node "cell": .*{cause}'):
        run_recurra(*case.model(case.arrays() | arrays))


@pytest.mark.parametrize(
    ("attributes", "cause"), BAD_ATTRIBUTES.values(), ids=BAD_ATTRIBUTES.keys()
)
def test_bad_attributes_are_refused_at_load(attributes, cause):
    case = CellCase("LSTM", attributes=attributes)
    with pytest.raises(recurra.Error, match=f'LSTM node "cell": .*{cause}'):
        recurra.Session(case.model(case.arrays())[0])
