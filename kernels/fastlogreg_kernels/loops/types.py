"""The types that loops are annotated with, each beside its Cython spelling.

`real` is float32 or float64 and `integer` is int32 or int64, the same throughout one call.
"""

from typing import Annotated, Any

Index = Annotated[int, "Py_ssize_t"]
Bits = Annotated[int, "int64_t"]
Lanes = Annotated[Any, "Lanes"]  # as many float64 values as one vector register holds

# The user's data, in its own precision.
Matrix = Annotated[Any, "const real[:, :]"]
Rows = Annotated[Any, "const real[:, ::1]"]
RowsOut = Annotated[Any, "real[:, ::1]"]
Reals = Annotated[Any, "const real[::1]"]
RealsOut = Annotated[Any, "real[::1]"]
Integers = Annotated[Any, "const integer[::1]"]
IntegersOut = Annotated[Any, "integer[::1]"]

# Everything else is float64 or int64, and C-contiguous.
Vector = Annotated[Any, "const double[::1]"]
VectorOut = Annotated[Any, "double[::1]"]
Table = Annotated[Any, "const double[:, ::1]"]
TableOut = Annotated[Any, "double[:, ::1]"]
Positions = Annotated[Any, "const int64_t[::1]"]
PositionsOut = Annotated[Any, "int64_t[::1]"]
SinglesOut = Annotated[Any, "float[:, ::1]"]  # for products that need only float32

# Pointers into those arrays.
RealPointer = Annotated[Any, "const real*"]
IntegerPointer = Annotated[Any, "const integer*"]
Pointer = Annotated[Any, "const double*"]
PointerOut = Annotated[Any, "double*"]
