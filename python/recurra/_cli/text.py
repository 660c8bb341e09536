"""Showing names from a model or a data file, which must stay text in a terminal."""


def printable(name: str) -> str:
    """The name with control and formatting characters escaped."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in name)


def quote(name: str) -> str:
    """The same, in quotes, as the engine's messages have it."""
    return f'"{printable(name)}"'
