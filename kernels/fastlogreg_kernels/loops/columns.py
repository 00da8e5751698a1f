"""Count, renumber and select the columns of a CSR matrix."""

from .compiler import kernel
from .types import Index, Integers, IntegersOut, Reals, RealsOut


@kernel
def count_columns(indices: Integers, counts: IntegersOut) -> None:
    for k in range(indices.shape[0]):
        counts[indices[k]] += 1


@kernel
def renumber_columns(indices: Integers, position: Integers, out: IntegersOut) -> None:
    for k in range(indices.shape[0]):
        out[k] = position[indices[k]]


@kernel
def select_columns(
    data: Reals,
    indices: Integers,
    indptr: Integers,
    position: Integers,
    out_data: RealsOut,
    out_indices: IntegersOut,
    out_indptr: IntegersOut,
) -> Index:
    """Copy the entries whose column has a position that is not negative. Needs room for one more."""
    size = 0
    out_indptr[0] = 0
    for i in range(indptr.shape[0] - 1):
        for k in range(indptr[i], indptr[i + 1]):
            j = position[indices[k]]
            out_data[size], out_indices[size] = data[k], j  # writing always is faster than a branch
            size += j >= 0
        out_indptr[i + 1] = size
    return size
