"""Markdown tables that read well in a terminal too."""

from collections.abc import Mapping, Sequence


def markdown_table(rows: Sequence[Mapping[str, str]]) -> str:
    """The rows' keys are the headings. A cell that a row lacks is a dash."""
    headings = list(
        dict.fromkeys(key for row in sorted(rows, key=len, reverse=True) for key in row)
    )
    lines = [headings, *([row.get(heading, "-") for heading in headings] for row in rows)]
    widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])])

    def join(cells: list[str]) -> str:
        numbers = map(str.rjust, cells[1:], widths[1:])
        return f"| {' | '.join([cells[0].ljust(widths[0]), *numbers])} |"

    return "\n".join(map(join, lines))


def format_bytes(size: float) -> str:
    return f"{size / 2**20:.1f} MiB"
