"""Fills in the generated parts of docs/operators.md: `python -m scripts.operators_page`."""

import re
import textwrap
from collections.abc import Iterable
from pathlib import Path

import onnx

from recurra import _core

PAGE = Path(__file__).resolve().parent.parent / "docs" / "operators.md"


def _paragraph(names: Iterable[str]) -> str:
    return textwrap.fill(", ".join(names) + ".", width=100)


def _row(op: _core.OpInfo) -> str:
    versions = range(1, _core.NEWEST_OPSET + 1)
    first = next(version for version in versions if onnx.defs.has(op.type, version))
    inputs = onnx.defs.get_schema(op.type, _core.NEWEST_OPSET).inputs
    reached = [f"`{each.name}`" for i, each in enumerate(inputs) if op.gradient_reaches(i)]
    if op.type in ("If", "Loop", "Scan"):
        reached = [*reached[-1:], "outer-scope values"]
    return f"| {op.type} | {max(first, 7)} | {', '.join(reached) or 'none'} |"


def generate(page: str) -> str:
    """The page, with what lies between each pair of markers written afresh."""
    ops = [op for op in _core.op_table() if not op.internal]
    defined = {
        schema.name
        for schema in onnx.defs.get_all_schemas()
        if not schema.domain and onnx.defs.has(schema.name, _core.NEWEST_OPSET)
    }
    lowered = set(_core.lowered_ops())
    with_gradients = sum(op.has_gradients for op in ops)
    parts = {
        "table": "\n".join(
            [
                f"{len(ops)} ops, {with_gradients} of them with gradients.",
                "",
                "| Op | From opset | Gradients reach |",
                "| --- | --- | --- |",
                *map(_row, ops),
            ]
        ),
        "foreign": _paragraph(sorted(lowered - defined)),
        "missing": _paragraph(sorted(defined - {op.type for op in ops} - lowered)),
    }
    return re.sub(
        r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)",
        lambda found: f"{found[1]}{parts[found[2]]}\n{found[3]}",
        page,
        flags=re.DOTALL,
    )


if __name__ == "__main__":
    PAGE.write_text(generate(PAGE.read_text()))
