import ast
import subprocess
import sys
from pathlib import Path

import networkx as nx
import pytest

import gecpgm

LAYERS = [
    ["cli", "__main__"],
    ["report"],
    ["export", "evaluation", "plot", "io"],
    ["sequence"],
    ["estimators"],
    ["inspection", "discovery"],
    ["fitting", "densities"],
    ["model"],
    ["inference", "datasets"],
    ["structure", "data"],
    ["common"],
]
HEIGHT = {name: -depth for depth, names in enumerate(LAYERS) for name in names}
ROOT = Path(gecpgm.__file__).parent


def imports():
    for path in ROOT.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom):
                yield from ((path, f"{node.module}.{alias.name}") for alias in node.names)
            elif isinstance(node, ast.Import):
                yield from ((path, alias.name) for alias in node.names)


@pytest.mark.slow
def test_no_layer_imports_one_above_it():
    heights = HEIGHT | {name: HEIGHT[home.split(".")[0]] for name, home in gecpgm._HOMES.items()}
    checked = 0
    for path, name in imports():
        own = path.relative_to(ROOT).parts[0].removesuffix(".py")
        if name.startswith("gecpgm.") and own != "__init__" and name != "gecpgm.__version__":
            assert heights[name.split(".")[1]] <= HEIGHT[own], f"{path} imports {name}"
            checked += 1
    assert checked > 100


def module_of(name):
    """The module that a dotted name lives in, or is."""
    path = ROOT.parent.joinpath(*name.split("."))
    found = [each for each in (path.with_suffix(".py"), path / "__init__.py") if each.exists()]
    return found[0] if found else module_of(name.rpartition(".")[0])


@pytest.mark.slow
def test_no_imports_form_a_cycle():
    links = [(path, module_of(name)) for path, name in imports() if name.startswith("gecpgm.")]
    graph = nx.DiGraph(link for link in links if link[0] != ROOT / "__init__.py")
    assert len(graph) > 100 and list(nx.simple_cycles(graph)) == []


@pytest.mark.slow
def test_one_module_imports_pgmpy():
    assert {path.name for path, name in imports() if name.startswith("pgmpy")} == {
        "pgmpy_models.py"
    }


@pytest.mark.slow
def test_fitting_does_not_load_pgmpy_or_matplotlib():
    code = (
        "import sys, gecpgm; gecpgm.GECClassifier().fit([[0, 1], [1, 0]], [0, 1]);"
        "print({'pgmpy', 'matplotlib'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def private_reaches(source):
    """Private names that a module imports, or reads off an object, without defining them."""
    nodes = list(ast.walk(ast.parse(source)))
    own = {node.name for node in nodes if isinstance(node, ast.FunctionDef | ast.ClassDef)}
    own |= {"_replace", "_asdict", "_fields"}  # a named tuple's public methods
    for node in nodes:
        match node:
            case ast.ImportFrom(module=str(module)) if module.startswith("gecpgm"):
                yield from (alias.name for alias in node.names if is_private(alias.name))
            case ast.Attribute(value=ast.Name(id="self" | "cls")):
                pass
            case ast.Attribute(attr=name) if is_private(name) and name not in own:
                yield name
            case ast.Call(
                func=ast.Name(id="getattr" | "hasattr" | "setattr"),
                args=[_, ast.Constant(value=str(name)), *_],
            ) if is_private(name):
                yield name


@pytest.mark.slow
def test_no_module_reaches_into_anothers_private_names():
    planted = "from gecpgm.a import _b\nmodel._fit()\ngetattr(model, '_graph')"
    assert set(private_reaches(planted)) == {"_b", "_fit", "_graph"}
    for path in ROOT.rglob("*.py"):
        assert not list(private_reaches(path.read_text(encoding="utf-8"))), path
