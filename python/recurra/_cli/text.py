"""Showing names from a model or a data file, which must stay text in a terminal."""

import sys
from collections.abc import Iterable


def printable(name: str) -> str:
    """The name with control characters, and those that standard output lacks, escaped."""
    text = "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in name)
    encoding = sys.stdout.encoding or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)


def quote(name: str) -> str:
    """The same, in quotes, as the engine's messages have it."""
    return f'"{printable(name)}"'


def print_table(rows: Iterable[Iterable[object]], indent: str = "") -> None:
    """Prints aligned columns. Nothing in them is markup, and no line is wrapped."""
    most_padding = 60
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [min(max(map(len, column)), most_padding) for column in zip(*cells, strict=True)]
    for row in cells:
        print(indent + "  ".join(map(str.ljust, row, widths)).rstrip())
