"""Imports point down only: estimators, solvers, data, kernels."""

import ast
from importlib.util import resolve_name
from pathlib import Path

ROOT = Path(__file__).parents[1]
LAYERS = "fastlogreg_kernels", "fastlogreg.data", "fastlogreg.solvers", "fastlogreg"  # the lowest first
SOURCES = [*ROOT.glob("fastlogreg/*/**/*.py"), *ROOT.glob("kernels/fastlogreg_kernels/**/*.py")]


def layer(module):
    return next((k for k, name in enumerate(LAYERS) if f"{module}.".startswith(f"{name}.")), 0)


def test_imports_point_down():
    for path in SOURCES:
        package = ".".join(path.parent.relative_to(ROOT).parts).removeprefix("kernels.")
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                for alias in node.names:
                    start = f"{'.' * node.level}{node.module or ''}" if isinstance(node, ast.ImportFrom) else alias.name
                    assert layer(resolve_name(start, package)) <= layer(package), (path, start)
    assert len(SOURCES) > 50
