"""The size of `newton_fit`'s workspace, for the kernel and for the solver that allocates it.

The workspace is a table whose lines are at least as long as X. It has two lines for each score and one for the weights.
The rest is one run of values: the design matrix, the columns' statistics, scratch, the Hessian and the vectors.
"""

from .compiler import helper, kernel
from .design import whole_panels
from .types import Index, TableOut

COLUMN_STATISTICS = 3  # centre, inverse scale and standard deviation, each as long as a row of the design
NEWTON_VECTORS = 10  # from `l1` to `trial` in `newton_fit`, each with a value for every coefficient


@helper
def scratch_size(size: Index, width: Index) -> Index:
    """`minimize_quadratic` and `design_hessian` use the same scratch in turn."""
    return max(size * (size + 3), width * width)


@kernel
def newton_workspace_lines(n_rows: Index, params: TableOut, line_length: Index) -> Index:
    """The lines that a fit with `params` of this shape needs. There is always room for an intercept."""
    n_scores, terms = params.shape[0], params.shape[1]
    size, width = n_scores * terms, whole_panels(terms)
    values = (n_rows + COLUMN_STATISTICS) * width + scratch_size(size, width) + size * (size + NEWTON_VECTORS)
    return 2 * n_scores + 1 + (values + line_length - 1) // line_length
