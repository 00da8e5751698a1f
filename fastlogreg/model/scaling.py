"""Column scaling, which gives all columns about the same size without a copy of the data."""

from typing import NamedTuple

import numpy as np

from fastlogreg_kernels.checks import Array

CONSTANT = 1e-13  # a column that varies by no more than this part of its centre varies only by rounding


class Scaling(NamedTuple):
    """Columns seen as (x - centre) * inv_scale. The last entry is the intercept's: 1, or 0 for none."""

    centre: Array
    inv_scale: Array

    @property
    def shift(self) -> Array:
        """Each centre, in units of its column's scale."""
        return self.centre * self.inv_scale

    def take(self, columns: Array) -> "Scaling":
        kept = np.append(columns, -1)
        return Scaling(self.centre[kept], self.inv_scale[kept])

    def is_constant(self, squares: Array, total: Array | float) -> Array:
        """Whether columns vary only by rounding, given their weighted squares after scaling and the total weight.

        Only those can whose scale is their centre, which is the scale that a column gets if it looks constant.
        """
        return (np.abs(np.abs(self.shift[:-1]) - 1) < 1e-15) & (squares < total * CONSTANT**2)
