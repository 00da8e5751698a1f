"""The few operations that exist once per compiler: here for Numba, in `primitives.h` for Cython."""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen, config
from numba.core.errors import TypingError
from numba.extending import intrinsic as typed_intrinsic
from numba.extending import lower_builtin, models, register_model, type_callable

intrinsic: Callable[..., Any] = typed_intrinsic


def _cpu_features() -> str:
    chosen = getattr(config, "CPU_FEATURES", None)
    return codegen.get_host_cpu_features() if chosen is None else str(chosen)


LANES = 8 if "+avx512f" in _cpu_features() else 4

_DOUBLE, _INT32, _INT64 = ir.DoubleType(), ir.IntType(32), ir.IntType(64)
_VECTOR = ir.VectorType(_DOUBLE, LANES)


class _LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__(f"fastlogreg_lanes{LANES}")


_lanes = _LanesType()


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)


def _define_arithmetic(operation: Any, instruction: str) -> None:
    type_callable(operation)(lambda _: lambda a, b: _lanes if a == b == _lanes else None)
    lower_builtin(operation, _LanesType, _LanesType)(
        lambda _, builder, __, args: getattr(builder, instruction)(*args, flags=["contract"])
    )


for _name in ("add", "sub", "mul"):
    _define_arithmetic(getattr(operator, _name), "f" + _name)
    _define_arithmetic(getattr(operator, "i" + _name), "f" + _name)


def _call(builder: Any, name: str, returns: Any, *args: Any) -> Any:
    signature = ir.FunctionType(returns, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)


def _pick(builder: Any, vector: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(_INT32, len(lanes)), lanes))


def _broadcast(builder: Any, value: Any) -> Any:
    blank = ir.Constant(ir.VectorType(value.type, LANES), None)
    return _pick(builder, builder.insert_element(blank, value, _INT32(0)), [0] * LANES)


def _window(builder: Any, args: Any, element: Any) -> tuple[Any, Any]:
    """The address of a vector at `start`, and the mask of its first `count` lanes."""
    pointer, start, count = args[:3]
    address = builder.bitcast(builder.gep(pointer, [start]), ir.VectorType(element, LANES).as_pointer())
    lanes = ir.Constant(ir.VectorType(_INT64, LANES), list(range(LANES)))
    return address, builder.icmp_signed("<", lanes, _broadcast(builder, count))


@intrinsic
def splat(_: Any, value: Any) -> Any:
    """`value` in every lane."""
    return _lanes(types.float64), lambda _, builder, __, args: _broadcast(builder, args[0])


def _is_full(builder: Any, count: Any) -> Any:
    return builder.if_else(builder.icmp_signed(">=", count, _INT64(LANES)), likely=True)


@intrinsic
def load(_: Any, pointer: Any, start: Any, count: Any) -> Any:
    """`count` values from `pointer[start]` on, as float64; further lanes are 0 and are not read."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        element = context.get_value_type(pointer.dtype)
        address, mask = _window(builder, args, element)
        zeros = ir.Constant(ir.VectorType(element, LANES), None)
        name = f"llvm.masked.load.v{LANES}f{pointer.dtype.bitwidth}.p0"
        result = cgutils.alloca_once(builder, zeros.type)
        with _is_full(builder, args[2]) as (full, partial):
            with full:
                builder.store(builder.load(address, align=1), result)
            with partial:
                builder.store(_call(builder, name, zeros.type, address, _INT32(1), mask, zeros), result)
        return builder.load(result) if element == _DOUBLE else builder.fpext(builder.load(result), _VECTOR)

    if not isinstance(pointer.dtype, types.Float):
        raise TypingError(f"the kernels read float32 or float64, not {pointer.dtype}")
    return _lanes(pointer, types.int64, types.int64), emit


@intrinsic
def store(_: Any, pointer: Any, start: Any, count: Any, values: Any) -> Any:
    """Write the first `count` lanes to float64 memory, from `pointer[start]` on."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> None:
        address, mask = _window(builder, args, _DOUBLE)
        with _is_full(builder, args[2]) as (full, partial):
            with full:
                builder.store(args[3], address, align=1)
            with partial:
                name = f"llvm.masked.store.v{LANES}f64.p0"
                _call(builder, name, ir.VoidType(), args[3], address, _INT32(1), mask)

    if pointer.dtype != types.float64:
        raise TypingError(f"coefficients and gradients must be float64, not {pointer.dtype}")
    return types.void(pointer, types.int64, types.int64, _lanes), emit


@intrinsic
def total(_: Any, values: Any) -> Any:
    """The sum of the lanes."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        vector = args[0]
        while (half := vector.type.count // 2) > 0:
            lanes = list(range(2 * half))
            vector = builder.fadd(_pick(builder, vector, lanes[:half]), _pick(builder, vector, lanes[half:]))
        return builder.extract_element(vector, _INT32(0))

    return types.float64(_lanes), emit


def _choice(comparison: str) -> Any:
    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered(comparison, *args), *args)

    return _lanes(_lanes, _lanes), emit


@intrinsic
def larger(_: Any, a: Any, b: Any) -> Any:
    """The larger of each pair of lanes."""
    return _choice(">")


@intrinsic
def smaller(_: Any, a: Any, b: Any) -> Any:
    """The smaller of each pair of lanes."""
    return _choice("<")


@intrinsic
def at(_: Any, values: Any, index: Any) -> Any:
    """The address of `values[index]`, for a pointer or a contiguous vector."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        is_array = isinstance(values, types.Array)
        first = context.make_array(values)(context, builder, args[0]).data if is_array else args[0]
        return builder.gep(first, [args[1]])

    if isinstance(values, types.Array) and (values.ndim, values.layout) != (1, "C"):
        raise TypingError(f"expected a contiguous vector, not {values}")
    return types.CPointer(values.dtype)(values, types.intp), emit


@intrinsic
def row(_: Any, matrix: Any, index: Any) -> Any:
    """The address of `matrix[index, 0]`."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        array = context.make_array(matrix)(context, builder, args[0])
        return cgutils.pointer_add(builder, array.data, builder.mul(builder.extract_value(array.strides, 0), args[1]))

    return types.CPointer(matrix.dtype)(matrix, types.intp), emit


@intrinsic(prefer_literal=True)
def stack(_: Any, size: Any) -> Any:
    """Room on the stack for a constant number of float64 values."""

    def emit(_: Any, builder: Any, *__: Any) -> Any:
        room = cgutils.alloca_once(builder, _DOUBLE, size.literal_value)
        room.align = 64  # or a loop's speed would depend on where the stack happens to lie
        return room

    return types.CPointer(types.float64)(size), emit


@intrinsic
def prefetch(_: Any, pointer: Any, index: Any) -> Any:
    """Ask for `pointer[index]` to be cached. The address need not be valid."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> None:
        address = builder.bitcast(builder.gep(args[0], [args[1]]), cgutils.voidptr_t)
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, _INT32(0), _INT32(3), _INT32(1))

    return types.void(pointer, types.intp), emit


@intrinsic
def to_bits(_: Any, value: Any) -> Any:
    """The bits of a float64, as an int64."""
    return types.int64(types.float64), lambda _, builder, __, args: builder.bitcast(args[0], _INT64)


@intrinsic
def from_bits(_: Any, bits: Any) -> Any:
    """The float64 with these bits."""
    return types.float64(types.int64), lambda _, builder, __, args: builder.bitcast(args[0], _DOUBLE)
