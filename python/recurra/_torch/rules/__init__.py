"""What each ATen op is in the graph, with PyTorch's gradient at every kink."""

from recurra._torch.rules import (  # noqa: F401 (each adds its rules to the table)
    cells,
    creation,
    elementwise,
    gathering,
    losses,
    norms,
    packing,
    products,
    reductions,
    searching,
    views,
    windows,
)
from recurra._torch.rules.gathering import select_row
from recurra._torch.rules.table import (
    BLIND_TO_SIZES,
    UNDECLARED_WRITES,
    Call,
    Notes,
    Rule,
    computes,
    find,
)

__all__ = [
    "BLIND_TO_SIZES",
    "UNDECLARED_WRITES",
    "Call",
    "Notes",
    "Rule",
    "computes",
    "find",
    "select_row",
]
