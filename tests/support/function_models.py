"""Models with local functions, each with what it should give for its one input, x."""

import numpy as np
import onnx.parser

from support.models import IR_VERSION

_IMPORTS = 'opset_import: ["": 21, "local": 1]'


def function_model(main, *functions):
    """`main` computes y from x. Functions are in the domain "local"; `name|text` overloads."""
    text = f"<ir_version: {IR_VERSION}, {_IMPORTS}> g (float[B,4,T] x) => (float[] y) {{ {main} }}"
    for function in functions:
        overload, _, definition = function.rpartition("|")
        text += f'\n<domain: "local", overload: "{overload}", {_IMPORTS}> {definition}'
    return onnx.parser.parse_model(text)


_LEAK = "Leak <slope: float = 0.5> (a) => (b) { b = LeakyRelu<alpha: float = @slope>(a) }"


def _leak(x, slope):
    return np.where(x < 0, slope * x, x)


FUNCTIONS = {
    "attribute_and_default": (
        function_model("a = local.Leak<slope=0.25>(x) y = local.Leak(a)", _LEAK),
        lambda x: _leak(x, 0.125),
    ),
    "omitted_attribute_takes_the_ops_default": (
        function_model(
            "y = local.F(x)", "F <slope> (a) => (b) { b = LeakyRelu<alpha: float = @slope>(a) }"
        ),
        lambda x: _leak(x, 0.01),
    ),
    "reference_passed_on": (
        function_model(
            "a = local.Outer<s=0.25>(x) y = local.Outer(a)",
            "Outer <s> (x) => (y) { y = local.Leak<slope: float = @s>(x) }",
            _LEAK,
        ),
        lambda x: _leak(x, 0.125),
    ),
    "constant_from_an_attribute": (
        function_model(
            "a = local.Scale<by=2.0>(x) y = local.Scale<by=-4.0>(a)",
            "Scale <by> (a) => (b) { k = Constant<value_float: float = @by>() b = Mul(a, k) }",
        ),
        lambda x: -8 * x,
    ),
    "overloads": (
        function_model(
            "a = local.F:abs(x) y = local.F:neg(a)",
            "neg|F (a) => (b) { b = Neg(a) }",
            "abs|F (a) => (b) { b = Abs(a) }",
        ),
        lambda x: -np.abs(x),
    ),
    "omitted_input_captured_by_a_branch": (
        function_model(
            'k = Constant<value_float=0.5>() y = local.Limit(x, "", k)',
            """Limit (a, low, high) => (b) {
                yes = Constant<value = bool {1}>()
                b = If<then_branch = t () => (float[] p) { p = Clip(a, low, high) },
                       else_branch = e () => (float[] q) { q = Neg(a) }>(yes) }""",
        ),
        lambda x: np.minimum(x, 0.5),
    ),
    "output_that_is_an_input_and_one_unused": (
        function_model("y = local.Pair(x)", "Pair (a) => (a, b) { b = Neg(a) }"),
        lambda x: x,
    ),
}
