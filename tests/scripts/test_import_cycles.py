"""No module of the packages imports itself by any path, even inside a function or for types."""

import ast
import graphlib

import pytest

from support.pages import ROOT


def import_graph(folder):
    files = {
        ".".join(path.relative_to(folder).with_suffix("").parts).removesuffix(".__init__"): path
        for path in folder.rglob("*.py")
    }

    def imported(name, node):
        if isinstance(node, ast.Import):
            return [alias.name for alias in node.names]
        if not isinstance(node, ast.ImportFrom):
            return []
        package = name.split(".") + ["__init__"] * (files[name].stem == "__init__")
        source = ".".join([*package[: -node.level or 0], *filter(None, [node.module])])
        # `from package import module` needs nothing that the package itself defines.
        modules = (f"{source}.{alias.name}" for alias in node.names)
        return [m if m in files or m == "recurra._core" else source for m in modules]

    return {
        name: {m for node in ast.walk(ast.parse(path.read_text())) for m in imported(name, node)}
        for name, path in files.items()
    }


def find_cycle(folder):
    try:
        graphlib.TopologicalSorter(import_graph(folder)).prepare()
    except graphlib.CycleError as error:
        return error.args[1]
    return None


def test_the_packages_have_no_cycle():
    assert "recurra._training.fit" in import_graph(ROOT / "python")["recurra._trainer"]
    assert find_cycle(ROOT / "python") is None


@pytest.mark.parametrize(
    "back",
    [
        "import pack.a",
        "from pack import a",
        "from pack import NAME",
        "from .a import f",
        "from . import a",
        "if TYPE_CHECKING:\n    from pack.a import f",
        "def g():\n    from pack.a import f",
    ],
)
def test_every_form_of_import_can_close_a_cycle(tmp_path, back):
    (tmp_path / "pack").mkdir()
    sources = {"__init__": "from pack import a\nNAME = 1", "a": "from pack import b", "b": ""}
    for name, source in sources.items():
        (tmp_path / "pack" / f"{name}.py").write_text(source)
    assert find_cycle(tmp_path) is None
    (tmp_path / "pack" / "b.py").write_text(back)
    assert {"pack.a", "pack.b"} <= set(find_cycle(tmp_path))
