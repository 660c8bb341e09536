"""What PopART refuses of ONNX's recurrent ops, though the engine runs it."""

from __future__ import annotations

import onnx

from popart._errors import popart_exception
from popart._protos import attributes, describe
from popart._scope import Scope

CELLS = ("LSTM", "GRU", "RNN")

_ACTIVATIONS = ("Sigmoid", "Tanh", "Relu")
_PEEPHOLES = 7
_LIFT = "Set SessionOptions.allowAllCellFeatures = True to run it all the same."


def check_cell(node: onnx.NodeProto, scope: Scope, allow_all: bool) -> None:
    """Raises if PopART would; with `allow_all`, only if the engine cannot run the cell either."""
    settings = attributes(node)
    if not allow_all and (refusal := _refusal(node, settings)):
        raise popart_exception(f"{describe(node)}: {refusal}. {_LIFT}")
    if "hidden_size" not in settings or len(node.input) < 3:
        return
    shape = scope.info(node.input[2]).shape()
    if shape and shape[-1] not in (settings["hidden_size"], -1):
        raise popart_exception(
            f"{describe(node)}: hidden_size is {settings['hidden_size']}, which does not match "
            f"R's shape {shape}. Set it to {shape[-1]}, or leave it out."
        )


def _refusal(node: onnx.NodeProto, settings: dict[str, object]) -> str | None:
    kind = node.op_type
    direction = settings.get("direction", "forward")
    if kind != "GRU" and direction != "forward":
        return f"PopART's {kind} only supports the forward direction, not {direction!r}"
    for name in ("activation_alpha", "activation_beta", "clip", "input_forget"):
        if settings.get(name):
            return f"the attribute {name} is not supported by PopART"
    if any(node.input[_PEEPHOLES:]):
        return "peephole weights are not supported by PopART"
    activations = settings.get("activations")
    if not isinstance(activations, list):
        return None
    if kind == "GRU":
        usual = activations == ["Sigmoid", "Tanh"] * (2 if direction == "bidirectional" else 1)
        return None if usual else f"the activations {activations} are not supported by PopART's GRU"
    count, wanted = (3, "3 activations") if kind == "LSTM" else (1, "1 activation")
    if len(activations) != count:
        return f"PopART's {kind} only supports {wanted}, not {len(activations)}"
    for name in activations:
        if name not in _ACTIVATIONS:
            return f"the activation {name!r} is not supported by PopART"
    return None
