"""PopART's ops, spelled with the engine's."""

# Each module adds its ops to the table.
from popart._expansions import (  # noqa: F401
    cells,
    dynamic,
    elementwise,
    losses,
    norms,
    ranking,
    shapes,
    sparse,
)
