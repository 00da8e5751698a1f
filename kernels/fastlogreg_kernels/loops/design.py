"""The design matrix of a small fit: a scaled copy of X, and the loss, gradient and Hessian on it.

Its rows hold `terms` values, the intercept's last if there is one, and are padded with zeros to whole panels.
Coefficients are flat, a score after another.
"""

from math import inf, sqrt

from .compiler import helper
from .dense import add_dots, add_lines
from .links import logistic_link, softmax_link
from .primitives import LANES, at, from_bits, larger, load, row, smaller, splat, stack, store, to_bits
from .products import PANEL, add_panel
from .types import Index, Lanes, Pointer, PointerOut, Table, TableOut, Vector

DESIGN_ROWS = 64  # in a tile, which stays in the L1 cache between its products
PANEL_VALUES = 512  # DESIGN_ROWS * PANEL
FAR_CENTRE = 1e7  # over a column's range; beyond it the coefficients lose digits as they return to the data's units
MIN_SPREAD = 1e-100  # within these, the squared scale in a column's L2 weight neither underflows nor overflows
MAX_SPREAD = 1e100


@helper
def whole_panels(count: Index) -> Index:
    return (count + PANEL - 1) & -PANEL


@helper
def scale_columns(
    X: Table,
    weight: Pointer,
    total_weight: float,
    terms: Index,
    design: PointerOut,
    centre: PointerOut,
    inv_scale: PointerOut,
    deviation: PointerOut,
) -> bool:
    """Fill `design` with (X - centre) * inv_scale, which lies within -1 and 1, and with zeros in rows of no weight.

    `inv_scale` holds powers of two, so that bounds stay exact. `deviation` receives the scaled columns' standard
    deviations. Returns False if a column is of extreme size, or far from zero.
    """
    n, d, width = X.shape[0], X.shape[1], whole_panels(terms)
    lows: PointerOut = stack(8)
    highs: PointerOut = stack(8)
    means: PointerOut = stack(8)
    for j in range(0, width, LANES):
        count = max(d - j, 0)
        mean: Lanes = splat(0.0)
        low: Lanes = splat(inf)
        high: Lanes = splat(-inf)
        for i in range(n):
            if weight[i] > 0.0:
                values: Lanes = load(row(X, i), j, count)
                mean, low, high = mean + splat(weight[i]) * values, smaller(low, values), larger(high, values)
        mean = smaller(larger(mean * splat(1.0 / total_weight), low), high)  # exact on a constant column
        store(lows, 0, LANES, low)
        store(highs, 0, LANES, high)
        store(means, 0, LANES, mean)
        for lane in range(LANES):
            centre[j + lane] = means[lane] if terms > d else 0.0
            spread: float = max(highs[lane] - centre[j + lane], centre[j + lane] - lows[lane])
            spread = spread if spread else max(abs(means[lane]), 1.0)
            far_from_zero: bool = 0.0 < FAR_CENTRE * (highs[lane] - lows[lane]) < abs(means[lane])
            if far_from_zero or not MIN_SPREAD < spread < MAX_SPREAD:
                return False
            # 2**-(e + 1), where 2**e <= spread < 2**(e + 1). Both exponents are stored with a bias of 1023.
            inv_scale[j + lane] = from_bits((2045 - (to_bits(spread) >> 52)) << 52)
        middle: Lanes = load(centre, j, LANES)
        scale: Lanes = load(inv_scale, j, LANES)
        squares: Lanes = splat(0.0)
        for i in range(n):
            values = load(row(X, i), j, count)
            row_scale: Lanes = scale * splat(1.0 if weight[i] > 0.0 else 0.0)  # a product, so that NaN is still found
            store(design, i * width + j, LANES, (values - middle) * row_scale)
            values = (values - mean) * row_scale
            squares += splat(weight[i]) * values * values
        store(deviation, j, LANES, squares)
    for j in range(d):
        deviation[j] = sqrt(deviation[j] / total_weight)
    for i in range(n if terms > d else 0):
        design[i * width + d] = 1.0
    return True


@helper
def design_loss_grad(
    design: Pointer,
    n: Index,
    terms: Index,
    y: Vector,
    weight: Vector,
    offset: Table,
    theta: Pointer,
    grad: PointerOut,
    z: TableOut,
    row_curvature: TableOut,
) -> float:
    """Add the loss's gradient to `grad`, and return the loss. `z` is scratch; both tables are `[score, row]`."""
    n_scores, width = z.shape[0], whole_panels(terms)
    loss: float = 0.0
    for first in range(0, n, DESIGN_ROWS):
        rows = min(DESIGN_ROWS, n - first)
        tile: Pointer = at(design, first * width)
        for k in range(n_scores):
            scores: PointerOut = row(z, k)
            for i in range(rows):
                scores[i] = offset[first + i, k] if offset.shape[0] else 0.0
            add_dots(tile, width, rows, terms, at(theta, k * terms), scores, 0)
        if n_scores == 1:
            loss += logistic_link(row(z, 0), rows, first, y, weight, row_curvature[0])
        else:
            loss += softmax_link(z, 0, rows, first, n, y, weight, offset[:0], row_curvature)
        for k in range(n_scores):
            add_lines(tile, width, rows, terms, row(z, k), at(grad, k * terms), 0)
    return loss


@helper
def design_hessian(
    design: Pointer,
    n: Index,
    terms: Index,
    weight: Pointer,
    row_curvature: TableOut,
    period: Index,
    hessian: PointerOut,
    gram: PointerOut,
) -> None:
    """The loss's Hessian, from one row in `period`: a sum of one weighted Gram matrix for each pair of classes.

    `gram` is scratch, a square of the design's width.
    """
    n_scores, width = row_curvature.shape[0], whole_panels(terms)
    size, classes = n_scores * terms, max(n_scores, 2)
    hessian_weights: PointerOut = stack(DESIGN_ROWS)
    panel: PointerOut = stack(PANEL_VALUES)
    for j in range(size * size):
        hessian[j] = 0.0
    for k in range(classes - 1):
        for other in range(k + 1, classes):
            for j in range(width * width):
                gram[j] = 0.0
            for first in range(0, n, DESIGN_ROWS * period):
                rows = min(DESIGN_ROWS, (n - first + period - 1) // period)
                tile: Pointer = at(design, first * width)
                for r in range(rows):
                    i = first + r * period
                    row_weight: float = period * weight[i] * row_curvature[k, i]
                    hessian_weights[r] = row_weight * row_curvature[other, i] if n_scores > 1 else row_weight
                for a in range(0, width, PANEL):
                    for r in range(rows):
                        for j in range(0, PANEL, LANES):
                            values: Lanes = load(tile, r * period * width + a + j, LANES)
                            store(panel, r * PANEL + j, LANES, splat(hessian_weights[r]) * values)
                    for b in range(a, terms, LANES):
                        add_panel(panel, 1, PANEL, at(tile, b), period * width, rows, at(gram, a * width + b), width)
            for a in range(terms):
                line, other_line = (k * terms + a) * size, (other * terms + a) * size
                for b in range(terms):
                    entry: float = gram[min(a, b) * width + max(a, b)]
                    hessian[line + k * terms + b] += entry
                    if n_scores > 1:
                        hessian[other_line + other * terms + b] += entry
                        hessian[line + other * terms + b] = -entry
                        hessian[other_line + k * terms + b] = -entry
