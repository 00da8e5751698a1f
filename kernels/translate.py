"""Turn the Numba loops into Cython. `setup.py` runs this; it needs only the standard library.

The loops become inline functions in `c.pxd`, which other packages can cimport. Each extension module
wraps the kernels among them for Python.
"""

import ast
import runpy
import textwrap
from graphlib import TopologicalSorter
from pathlib import Path

PACKAGE = Path(__file__).parent / "fastlogreg_kernels"
LOOPS = PACKAGE / "loops"
NUMBA_ONLY = {"__init__", "compiler", "primitives", "types"}

C_TYPES = {"float": "double", "bool": "bint", "None": "void"} | {
    name: alias.__metadata__[0]
    for name, alias in runpy.run_path(str(LOOPS / "types.py")).items()
    if hasattr(alias, "__metadata__")
}

DIRECTIVES = """\
# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
# Generated from the loops package by kernels/translate.py. Do not edit.
"""

# The header is quoted in full, so that a consumer needs no C include path.
PRELUDE = f"""
cimport cython
from libc.math cimport INFINITY as inf, NAN as nan, fabs, sqrt
from libc.stdint cimport int32_t, int64_t

ctypedef fused real:
    float
    double

ctypedef fused integer:
    int32_t
    int64_t

cdef extern from * nogil:
    r'''
{(PACKAGE / "primitives.h").read_text()}
    '''
    ctypedef double Lanes "flr_lanes"  # not a double, but C takes the same arithmetic on it
    const Py_ssize_t LANES "FLR_LANES"
    Lanes splat "flr_splat"(double)
    Lanes load "flr_load"(const void*, Py_ssize_t, Py_ssize_t)
    void store "flr_store"(double*, Py_ssize_t, Py_ssize_t, Lanes)
    double total "flr_total"(Lanes)
    Lanes larger "flr_larger"(Lanes, Lanes)
    Lanes smaller "flr_smaller"(Lanes, Lanes)
    void prefetch "flr_prefetch"(const void*, Py_ssize_t)
    int64_t to_bits "flr_to_bits"(double)
    double from_bits "flr_from_bits"(int64_t)
    int flr_cpu_level()
"""

# What an expression becomes, given the text of its parts.
CALLS = {"at": "cython.address({}[{}])", "row": "cython.address({}[{}, 0])", "abs": "fabs({})"}
CALLS |= {"int": "cython.cast(Py_ssize_t, {})"}
ITEMSIZE = "cython.cast(Py_ssize_t, sizeof(real))"


class Body(ast.NodeTransformer):
    """Rewrites one function's statements, and collects the declarations of its locals."""

    def __init__(self, constants: dict[str, ast.expr]) -> None:
        self.constants = constants
        self.locals: dict[str, str] = {}

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST | None:
        assert node.value is not None
        name, value = ast.unparse(node.target), self.visit(node.value)
        if isinstance(value, ast.Call) and ast.unparse(value.func) == "stack":
            self.locals[name] = f"double[{ast.unparse(value.args[0])}]"
            return None
        self.locals[name] = C_TYPES[ast.unparse(node.annotation)]
        return ast.Assign([node.target], value, lineno=0)

    def visit_Name(self, node: ast.Name) -> ast.AST:
        if isinstance(node.ctx, ast.Store):
            self.locals.setdefault(node.id, C_TYPES["Index"])
        return self.constants.get(node.id, node)

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        return expression(ITEMSIZE) if node.attr == "itemsize" else node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        template = CALLS.get(ast.unparse(node.func))
        return expression(template.format(*map(ast.unparse, node.args))) if template else node

    def visit_For(self, node: ast.For) -> ast.AST:
        """Cython makes a C loop of `range` only for a literal step, so spell out the others."""
        self.generic_visit(node)
        assert isinstance(node.iter, ast.Call)
        if len(node.iter.args) < 3:
            return node
        name = ast.unparse(node.target)
        start, stop, step = map(ast.unparse, node.iter.args)
        node.iter = ast.Name(f"FROM ({start}) <= {name} < ({stop}) by ({step})")
        return node


def expression(text: str) -> ast.expr:
    return ast.parse(text, mode="eval").body


def loop_modules() -> list[ast.Module]:
    """The loops' syntax trees, each after those that it imports."""
    trees = {path.stem: ast.parse(path.read_bytes()) for path in sorted(LOOPS.glob("*.py"))}
    imports = {
        name: [str(node.module) for node in tree.body if isinstance(node, ast.ImportFrom) and node.level]
        for name, tree in trees.items()
    }
    return [trees[name] for name in TopologicalSorter(imports).static_order() if name not in NUMBA_ONLY]


def signature(function: ast.FunctionDef) -> tuple[str, dict[str, str]]:
    """The C types of the result and of each argument."""
    nodes = {arg.arg: arg.annotation for arg in function.args.args} | {"return": function.returns}
    types = {name: C_TYPES[ast.unparse(node)] for name, node in nodes.items() if node}
    return types.pop("return"), types


def parameters(arguments: dict[str, str]) -> str:
    return ", ".join(f"{kind} {name}" for name, kind in arguments.items())


def c_function(function: ast.FunctionDef, constants: dict[str, ast.expr]) -> str:
    result, arguments = signature(function)
    body = Body(constants)
    statements = function.body[1:] if ast.get_docstring(function) else function.body
    code = ast.unparse(body.visit(ast.Module(statements, []))).replace(" in FROM ", " from ")
    declarations = "".join(f"cdef {kind} {name}\n" for name, kind in body.locals.items() if name not in arguments)
    header = f"cdef inline {result} {function.name}({parameters(arguments)}) noexcept nogil:\n"
    return header + textwrap.indent(declarations + code, "    ")


def python_wrapper(function: ast.FunctionDef) -> str:
    result, arguments = signature(function)
    call = f"c.{function.name}({', '.join(arguments)})"
    lines = ["with nogil:", f"    {call}"]
    if result != "void":
        lines = [f"cdef {result} result", "with nogil:", f"    result = {call}", "return result"]
    return f"def {function.name}({parameters(arguments)}):\n" + textwrap.indent("\n".join(lines), "    ")


def translate() -> tuple[str, str]:
    """The text of `c.pxd`, and that of an extension module."""
    constants: dict[str, ast.expr] = {}
    functions = [DIRECTIVES + PRELUDE]
    wrappers = [
        DIRECTIVES + "from fastlogreg_kernels cimport c\nfrom fastlogreg_kernels.c cimport int64_t, integer, real",
        "cpu_level = c.flr_cpu_level()",
    ]
    for node in (node for module in loop_modules() for node in module.body):
        if isinstance(node, ast.Assign):
            name = ast.unparse(node.targets[0])
            assert name not in constants, f"two loop modules define {name}"
            constants[name] = node.value
        elif isinstance(node, ast.FunctionDef):
            if ast.unparse(node.decorator_list[0]) == "kernel":
                wrappers.append(python_wrapper(node))
            functions.append(c_function(node, constants))
    return "\n\n".join(functions) + "\n", "\n\n".join(wrappers) + "\n"
