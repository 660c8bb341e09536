"""Reads the files of Recurra's first release into the programs that wrote them.

That release called an unnamed weight "input", as it did an unnamed input, and counted both
together.
"""

from __future__ import annotations

import collections
import re

import onnx

from popart._draft import PRODUCER

_UNNAMED = re.compile(r"(.*/)?input(/\d+)?")


def renamed_ids(model: onnx.ModelProto) -> dict[str, str]:
    """For each unnamed input and weight of such a file, the id that a Builder now gives it."""
    if model.producer_name != PRODUCER or model.producer_version:
        return {}
    weights = {tensor.name for tensor in model.graph.initializer}
    if any("init_input" in name for name in weights):
        return {}  # A later release has added to it, so the program goes by the file's own ids.
    counts: collections.Counter[str] = collections.Counter()
    ids = {}
    for value in model.graph.input:
        if match := _UNNAMED.fullmatch(value.name):
            stem = (match[1] or "") + ("init_input" if value.name in weights else "input")
            ids[value.name] = f"{stem}/{counts[stem]}" if counts[stem] else stem
            counts[stem] += 1
    return ids
