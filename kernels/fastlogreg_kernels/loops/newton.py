"""A whole fit to a small dense matrix by (proximal) Newton's method, with its duality gap.

docs/certificate.md derives the gap, which follows from the size of a last step with the exact Hessian.
"""

from math import inf

from .compiler import helper, kernel
from .design import design_hessian, design_loss_grad, scale_columns, whole_panels
from .primitives import at, row
from .quadratic import minimize_quadratic
from .scalar import log_above_one
from .types import Index, Pointer, PointerOut, Table, TableOut, Vector
from .vectors import add_up, dot

FULL_PRECISION = 1e-16  # the relative gap that a float64 value can show
LEAST_CURVATURE = 1e-12  # of the objective: in a flatter direction, the gradient's rounding could hide a gain
FAR_DECREMENT = 1e-2  # of the objective: after a longer step the Hessian is out of date, and a rough one will do
ROUGH_SAMPLE = 16  # rows for each term, in a rough Hessian
LONGEST_STRIDE = 9
BACKTRACKS = 20


@helper
def null_intercept(
    y: Vector, n: Index, weight: Pointer, offset: Table, total_weight: float, n_scores: Index, k: Index
) -> float:
    """The intercept that gives class `k` its share, were the offset constant."""
    own: float = 1e-16 * total_weight
    mean_offset: float = 0.0
    for i in range(n):
        own += weight[i] * (y[i * n_scores + k] if y.shape[0] == n * n_scores else 1.0 * (y[i] == k))
        mean_offset += weight[i] * offset[i, k] if offset.shape[0] else 0.0
    rest: float = max(total_weight - own, 1e-16 * total_weight) if n_scores == 1 else total_weight
    odds: float = log_above_one(max(own / rest, rest / own))
    return (odds if own > rest else -odds) - mean_offset / total_weight


@helper
def is_smooth(l1: Pointer, lower: Pointer, upper: Pointer, j: Index) -> bool:
    return l1[j] == 0.0 and lower[j] == -inf and upper[j] == inf


@helper
def remove_shift(theta: PointerOut, n_scores: Index, terms: Index, j: Index) -> None:
    """The softmax ignores a shift common to all classes, and on a smooth column the optimum has none."""
    mean: float = 0.0
    for k in range(n_scores):
        mean += theta[k * terms + j] / n_scores
    for k in range(n_scores):
        theta[k * terms + j] -= mean


@helper
def pin_shift(hessian: PointerOut, n_scores: Index, terms: Index, j: Index) -> None:
    """Give that shift some curvature, which leaves the step as it was."""
    size = n_scores * terms
    least: float = inf
    for a in range(j, size, terms):
        least = min(least, hessian[a * size + a])
    for a in range(j, size, terms):
        for b in range(j, size, terms):
            hessian[a * size + b] += least


@kernel
def newton_fit(
    X: Table,
    y: Vector,
    weight: Vector,
    offset: Table,
    strength: float,
    l1_ratio: float,
    penalty_factor: Vector,
    lower_bound: Vector,
    upper_bound: Vector,
    fit_intercept: Index,
    standardize: Index,
    warm_start: Index,
    params: TableOut,
    history: TableOut,
    workspace: TableOut,
) -> Index:
    """Minimise the summed weighted loss plus `strength` times the elastic net, to full precision.

    `params[score, column]` has the intercepts last, and one line for labels from 0 to 1, or else one for each class.
    `y` then holds class numbers, or each row's shares in turn. `params` is read only with `warm_start`. `offset` is
    `[row, score]`. The weights, offsets, factors and bounds may be empty. Each iteration fills a line of `history`
    with the objective, its gap and the passes so far, so its length limits their number. The last gap is a proved
    bound, and the others are estimates.

    Returns the number of iterations; or 0, with `params` as it was, if no optimum could be proved; or -1 if
    `workspace` is too small. It needs lines at least as long as `X`: 2 * scores + columns + 9 of them, and enough
    more for 2 * (params.size + 10)**2 values. It is fastest if each starts on a cache line.
    """
    n, d, n_scores = X.shape[0], X.shape[1], params.shape[0]
    terms = d + 1 if fit_intercept else d
    size, width = n_scores * terms, whole_panels(terms)
    shared = max(size * (size + 3), width * width)
    room = (workspace.shape[0] - 2 * n_scores - 1) * workspace.shape[1]
    if workspace.shape[1] < n or room < (n + 3) * width + shared + size * (size + 10):
        return -1
    z: TableOut = workspace[:n_scores]
    row_curvature: TableOut = workspace[n_scores : 2 * n_scores]
    weights: PointerOut = row(workspace, 2 * n_scores)
    design: PointerOut = row(workspace, 2 * n_scores + 1)
    centre: PointerOut = at(design, n * width)
    inv_scale: PointerOut = at(centre, width)
    deviation: PointerOut = at(inv_scale, width)
    scratch: PointerOut = at(deviation, width)
    hessian: PointerOut = at(scratch, shared)
    l1: PointerOut = at(hessian, size * size)
    l2: PointerOut = at(l1, size)
    lower: PointerOut = at(l2, size)
    upper: PointerOut = at(lower, size)
    theta: PointerOut = at(upper, size)
    grad: PointerOut = at(theta, size)
    best: PointerOut = at(grad, size)  # the minimum of the quadratic model
    best_grad: PointerOut = at(best, size)
    step: PointerOut = at(best_grad, size)
    trial: PointerOut = at(step, size)

    for i in range(n):
        weights[i] = weight[i] if weight.shape[0] else 1.0
    total_weight: float = add_up(weights, n)
    if not scale_columns(X, weights, total_weight, terms, design, centre, inv_scale, deviation):
        return 0
    kinked = size
    for k in range(n_scores):
        intercept: float = (
            params[k, d] if warm_start else null_intercept(y, n, weights, offset, total_weight, n_scores, k)
        )
        for j in range(d):
            a = k * terms + j
            unit: float = deviation[j] if standardize and deviation[j] > 0.0 else inv_scale[j]
            share: float = strength * unit * (penalty_factor[j] if penalty_factor.shape[0] else 1.0)
            l1[a], l2[a] = l1_ratio * share, (1.0 - l1_ratio) * share * unit
            lower[a] = lower_bound[j] / inv_scale[j] if lower_bound.shape[0] else -inf
            upper[a] = upper_bound[j] / inv_scale[j] if upper_bound.shape[0] else inf
            trial[a] = min(max(params[k, j] / inv_scale[j] if warm_start else 0.0, lower[a]), upper[a])
            intercept += trial[a] * inv_scale[j] * centre[j] if warm_start else 0.0
            kinked -= is_smooth(l1, lower, upper, a)
        if fit_intercept:
            a = k * terms + d
            l1[a], l2[a], lower[a], upper[a], trial[a] = 0.0, 0.0, -inf, inf, intercept
            kinked -= 1

    # The stride is odd, since rows often alternate.
    rough_stride = 1 if warm_start else min(max(n // (ROUGH_SAMPLE * terms) - 1, 0) | 1, LONGEST_STRIDE)
    iterations, passes, backtracks, stride = 0, 0, 0, 1
    value: float = inf
    decrement: float = inf
    length: float = 1.0
    while iterations < history.shape[0] and backtracks < BACKTRACKS:
        for j in range(terms if n_scores > 1 else 0):
            if is_smooth(l1, lower, upper, j):
                remove_shift(trial, n_scores, terms, j)
        reached: float = 0.0
        for a in range(size):
            grad[a] = l2[a] * trial[a]
            reached += 0.5 * grad[a] * trial[a] + l1[a] * abs(trial[a])
        reached += design_loss_grad(design, n, terms, y, weight, offset, trial, grad, z, row_curvature)
        passes += 1
        if iterations and not reached <= value * (1.0 + 1e-13) - 1e-4 * length * decrement:
            parabola: float = 0.5 * length * decrement / (reached - value + length * decrement)
            length *= min(parabola, 0.5) if parabola > 0.1 else 0.1
            backtracks, rough_stride = backtracks + 1, 1
            for a in range(size):
                trial[a] = min(max(theta[a] + length * step[a], lower[a]), upper[a])
            continue
        if not 1e-200 < reached < 1e200:
            return 0
        value, backtracks = reached, 0

        # A rough Hessian serves far from the optimum, and an old one near it, while they bring quick progress.
        far: bool = decrement > FAR_DECREMENT * value
        renew: bool = far or stride > 1
        stride = rough_stride if far else 1
        enough: float = min(decrement, 2.0 * value) * (0.5 if renew else 0.03)
        while True:
            if renew:
                design_hessian(design, n, terms, weights, row_curvature, stride, hessian, scratch)
                for a in range(size):
                    hessian[a * size + a] += l2[a] + 1e-30 * value
                for j in range(terms if n_scores > 1 else 0):
                    if is_smooth(l1, lower, upper, j):
                        pin_shift(hessian, n_scores, terms, j)
            for a in range(size):
                theta[a], best[a], best_grad[a] = trial[a], trial[a], grad[a]
            solved: bool = minimize_quadratic(
                hessian, size, best_grad, best, l1, lower, upper, kinked, LEAST_CURVATURE * value, scratch
            )
            decrement = 0.0
            move: float = 0.0  # no score moves further
            for a in range(size):
                step[a] = best[a] - theta[a]
                decrement -= grad[a] * step[a] + l1[a] * (abs(best[a]) - abs(theta[a]))
                move += abs(step[a])
            curvature: float = 0.0
            for a in range(size):
                curvature += step[a] * dot(at(hessian, a * size), step, size)
            gap: float = 0.5 * move * move * abs(curvature)
            last: bool = gap <= FULL_PRECISION * value and move < 0.5
            if (renew and stride == 1) or (solved and decrement < enough and not last):
                break
            renew, stride, rough_stride = True, 1, 1

        history[iterations, 0], history[iterations, 1], history[iterations, 2] = value, abs(decrement), passes
        iterations += 1
        if last and solved:
            rounding: float = 0.0  # of a score, in the data's own units
            for k in range(n_scores):
                params[k, d] = best[k * terms + d] if fit_intercept else 0.0
                for j in range(d):
                    params[k, j] = best[k * terms + j] * inv_scale[j]
                    params[k, d] -= params[k, j] * centre[j]
                    rounding += 2.3e-16 * abs(params[k, j] * centre[j])
            history[iterations - 1, 0] = value - decrement + 0.5 * curvature
            history[iterations - 1, 1] = value * (FULL_PRECISION + rounding * rounding)
            return iterations
        if last or not decrement > -1e-13 * value:
            return 0
        length = 1.0
        if not kinked and iterations == 1 and not warm_start:
            # From zero, this stretch gives linear discriminant analysis, which is right for Gaussian classes.
            length /= 1.0 - min(decrement / (total_weight * max(1, n_scores - 1)), 0.5)
        for a in range(size):
            trial[a] = best[a] + (length - 1.0) * step[a]
    return 0
