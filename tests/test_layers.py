"""Imports point down only, and never go round in a circle."""

import ast
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

ROOT = Path(__file__).parents[1]
HELPERS = "fastlogreg.export", "fastlogreg.parameters", "fastlogreg.plots", "fastlogreg.progress"
LAYERS = [  # the lowest first
    ("fastlogreg_kernels",),
    ("fastlogreg.model",),
    ("fastlogreg.data",),
    ("fastlogreg.solvers",),
    HELPERS,
    ("fastlogreg.inference",),
    ("fastlogreg.estimators",),
]
SOURCES = {
    ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__"): path
    for root, package in [(ROOT, "fastlogreg"), (ROOT / "kernels", "fastlogreg_kernels")]
    for path in (root / package).rglob("*.py")
}


def layer(module):
    """A module that belongs to no layer is an error."""
    if module == "fastlogreg":
        return len(LAYERS)
    (found,) = (k for k, names in enumerate(LAYERS) for name in names if f"{module}.".startswith(f"{name}."))
    return found


def imports(module, annotations=True):
    """The project's modules that this one imports, within functions too."""
    package = module if SOURCES[module].stem == "__init__" else module.rpartition(".")[0]
    found, nodes = set(), [ast.parse(SOURCES[module].read_bytes())]
    for node in nodes:
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            start = resolve_name("." * node.level + (node.module or ""), package)
            found |= {name if (name := f"{start}.{alias.name}") in SOURCES else start for alias in node.names}
        elif annotations or not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
            nodes.extend(ast.iter_child_nodes(node))
    return found & SOURCES.keys()


def test_imports_point_down():
    for module in SOURCES:
        own = layer(module)
        assert not [other for other in imports(module, annotations=False) if layer(other) > own], module
    assert "fastlogreg.estimators.pickles" in imports("fastlogreg.estimators.base")


def test_there_is_no_import_circle():
    TopologicalSorter({module: imports(module, annotations=False) for module in SOURCES}).prepare()
