"""ONNX's Optional ops, against ONNX Runtime."""

import numpy as np
import pytest

import recurra
from support.models import parse_model
from support.oracles import assert_close, check_gradients, run_onnxruntime, run_recurra

X = np.random.default_rng(0).standard_normal((3, 2))
NOTHING = "Optional<type: type_proto = double[2]>()"
# As TorchScript exports `h: Optional[Tensor] = None`.
STARTS_FROM = """has = OptionalHasElement({h})
    start = If(has) <
        then_branch = given () => (double[2] a) {{ a = OptionalGetElement({h}) }},
        else_branch = fresh () => (double[2] b) {{ b = Constant<value = double[2] {{1, 2}}>() }}>"""
OPTIONAL_INPUT = f"""g (double[3, 2] x, optional(double[2]) h) => (double[3, 2] y) {{
    {STARTS_FROM.format(h="h")}  y = Mul(x, start) }}"""
BRANCHES = f"""g (double[3, 2] x, bool c) => (double[3, 2] y, optional(double[2]) o) {{
    o = If(c) <
        then_branch = some () => (optional(double[2]) p) {{
            zero = Constant<value_int = 0>()  row = Gather(x, zero)  p = Optional(row) }},
        else_branch = none () => (optional(double[2]) q) {{ q = {NOTHING} }}>
    {STARTS_FROM.format(h="o")}  y = Mul(x, start) }}"""
LOOP = f"""g (double[3, 2] x, int64 n) => (double[2] y) {{
    first = {NOTHING}
    last = Loop(n, "", first) <body = step (int64 i, bool go, optional(double[2]) old)
            => (bool on, optional(double[2]) new) {{
        on = Identity(go)  {STARTS_FROM.format(h="old")}
        row = Gather(x, i)  sum = Add(row, start)  next = Tanh(sum)  new = Optional(next) }}>
    y = OptionalGetElement(last) }}"""
LIST = """g (double[3, 2] x) => (double[?, 2] y) {
    twice = Concat<axis = 0>(x, x)  s = SequenceConstruct(x, twice)  o = Optional(s)
    t = OptionalGetElement(o)  y = ConcatFromSequence<axis = 0>(t) }"""
CASES = {
    "fed": (OPTIONAL_INPUT, {"h": X[0]}),
    "fed_none": (OPTIONAL_INPUT, {"h": None}),
    "left_out": (OPTIONAL_INPUT, {}),
    "a_branch_with_an_element": (BRANCHES, {"c": np.array(True)}),
    "a_branch_without": (BRANCHES, {"c": np.array(False)}),
    "a_state_that_starts_as_none": (LOOP, {"n": np.array(3)}),
    "a_list": (LIST, {}),
}


@pytest.mark.parametrize(("text", "feeds"), CASES.values(), ids=CASES.keys())
def test_results(text, feeds):
    model, feeds = parse_model(text, 18), feeds | {"x": X}
    for got, wanted in zip(run_recurra(model, feeds), run_onnxruntime(model, feeds), strict=True):
        if wanted is None:
            assert got is None
        else:
            assert_close(got, wanted, 1e-14)


@pytest.mark.parametrize("name", ["fed", "a_branch_with_an_element", "a_state_that_starts_as_none"])
def test_gradients(name):
    text, feeds = CASES[name]
    check_gradients(parse_model(text, 18), feeds | {"x": X})


def test_an_optional_input_is_described_and_checked():
    session = recurra.Session(parse_model(OPTIONAL_INPUT, 18))
    assert [info.type for info in session.get_inputs()] == [
        "tensor(double)",
        "optional(tensor(double))",
    ]
    with pytest.raises(recurra.Error, match=r'"h" has shape \[3, 2\]'):
        session.run(None, {"x": X, "h": X})
    with pytest.raises(recurra.Error, match='"x" is missing'):
        session.run(None, {"h": None})


def test_an_element_that_is_not_there_is_an_error():
    with pytest.raises(recurra.Error, match='"last" is an optional value without an element'):
        run_recurra(parse_model(LOOP, 18), {"x": X, "n": np.array(0)})
