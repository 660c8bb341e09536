"""Guesses which of a model's outputs are the next values of which inputs."""

from __future__ import annotations

import re
from collections.abc import Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

# Such as "hidden_in", "conv_cache", "h0", "cn" and "onnx::LSTM_2".
_STATE_NAME = re.compile(
    r"state|cache|hidden|cell|mem|hist|past|present|lstm_\d|gru_\d|(^|[^a-z])[hc][nxt]?([^a-z]|$)"
)


class Port(NamedTuple):
    """A declared input or output. An open dimension is its name, or ""."""

    name: str
    dtype: str
    shape: list[int | str] | None


def _could_replace(output: Port, input_: Port) -> bool:
    if output.dtype not in (input_.dtype, "undefined"):
        return False
    if output.shape is None or input_.shape is None:
        return True
    return len(output.shape) == len(input_.shape) and all(
        a == b or isinstance(a, str) or isinstance(b, str)
        for a, b in zip(output.shape, input_.shape, strict=True)
    )


def _share_a_size(output: Port, input_: Port) -> bool:
    dims = zip(output.shape or [], input_.shape or [], strict=False)
    return any(a == b and isinstance(a, int) and a > 1 for a, b in dims)


def _is_state_name(port: Port) -> bool:
    return bool(_STATE_NAME.search(port.name.lower()))


def likely_state_pairs(inputs: Sequence[Port], outputs: Sequence[Port]) -> dict[str, str]:
    """Output names to input names, judged by types, shapes and names.

    The first input and the first output are taken for data, unless their names say otherwise.
    """
    candidates = []
    for o, output in enumerate(outputs):
        for i, input_ in enumerate(inputs):
            named = _is_state_name(output) + _is_state_name(input_)
            is_data = (o == 0 and not _is_state_name(output)) or (
                i == 0 and not _is_state_name(input_)
            )
            if is_data or not _could_replace(output, input_):
                continue
            if named == 2 or _share_a_size(output, input_):
                likeness = SequenceMatcher(None, output.name[:100], input_.name[:100]).ratio()
                # Names that say nothing leave the choice to the order.
                candidates.append((-named, -likeness if named == 2 else 0.0, o, i))
    pairs: dict[int, int] = {}
    for _, _, o, i in sorted(candidates):
        if o not in pairs and i not in pairs.values():
            pairs[o] = i
    return {outputs[o].name: inputs[i].name for o, i in sorted(pairs.items())}
