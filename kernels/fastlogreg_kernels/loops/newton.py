"""A whole fit to a small dense matrix by line-search (proximal) Newton's method, with its duality gap.

docs/certificate.md derives the gap, which follows from the size of a last step with the exact Hessian.
The `size` coefficients are those of the scaled columns, `terms` for each score. The `decrement` of a step is the
decrease that the gradient and the L1 term predict for it: on a smooth problem, the squared Newton decrement.
"""

from math import inf

from .compiler import helper, kernel
from .design import design_hessian, design_loss_grad, scale_columns, whole_panels
from .newton_layout import newton_workspace_lines, scratch_size
from .primitives import at, row
from .quadratic import minimize_quadratic
from .scalar import log_above_one
from .types import Index, Pointer, PointerOut, Table, TableOut, Vector
from .vectors import add_up, dot

# The start.
MIN_CLASS_SHARE = 1e-16  # of the total weight, so that a class with none has a finite intercept
MAX_EXPLAINED = 0.5  # caps R² in `first_step_length`, since the length is unbounded as R² nears 1

# The step.
FAR_DECREMENT = 1e-2  # of the objective: after a larger decrement the Hessian is stale, and a subsampled one will do
SUBSAMPLE_ROWS = 16  # for each term: fewer rows estimate the Hessian too poorly
MAX_SUBSAMPLE_PERIOD = 9  # a sparser sample saves little, since the gradient still reads every row
SUBSAMPLED_CONTRACTION = 0.5  # a subsampled Hessian must cut the last decrement to this share, or the exact one is used
REUSED_CONTRACTION = 0.03  # the same for a reused Hessian; stricter, as the exact one would now converge quadratically
HESSIAN_DAMPING = 1e-30  # of the objective: keeps the diagonal positive, since coordinate descent divides by it

# The line search.
ARMIJO_FRACTION = 1e-4  # of the predicted decrease, which a step must achieve: the customary c₁
OBJECTIVE_ROUNDING = 1e-13  # relative: a smaller rise may be only the rounding of the sum over rows
MIN_BACKTRACK_RATIO = 0.1  # safeguards on the interpolation, so that a length neither collapses nor stalls
MAX_BACKTRACK_RATIO = 0.5
MAX_BACKTRACKS = 20  # by then the length is under 1e-6, so the quadratic model is of no use
MIN_OBJECTIVE = 1e-200  # within these, the thresholds that are relative to the objective neither underflow nor overflow
MAX_OBJECTIVE = 1e200

# The proof.
FULL_PRECISION = 1e-16  # the relative gap that a float64 value can show
LEAST_CURVATURE = 1e-12  # of the objective: in a flatter direction, the gradient's rounding could hide a gain
MAX_SCORE_CHANGE = 0.5  # the bound on the gap holds only if the step changes every score by less: M < ½
TERM_ROUNDING = 2.3e-16  # float64's epsilon, rounded up: one product and one subtraction in the intercept


@helper
def null_intercept(
    y: Vector, n: Index, weight: Pointer, offset: Table, total_weight: float, n_scores: Index, k: Index
) -> float:
    """The intercept that gives class `k` its share, were the offset constant."""
    own: float = MIN_CLASS_SHARE * total_weight
    mean_offset: float = 0.0
    for i in range(n):
        own += weight[i] * (y[i * n_scores + k] if y.shape[0] == n * n_scores else 1.0 * (y[i] == k))
        mean_offset += weight[i] * offset[i, k] if offset.shape[0] else 0.0
    rest: float = max(total_weight - own, MIN_CLASS_SHARE * total_weight) if n_scores == 1 else total_weight
    odds: float = log_above_one(max(own / rest, rest / own))
    return (odds if own > rest else -odds) - mean_offset / total_weight


@helper
def is_smooth(l1: Pointer, lower: Pointer, upper: Pointer, j: Index) -> bool:
    return l1[j] == 0.0 and lower[j] == -inf and upper[j] == inf


@helper
def scale_penalty(
    strength: float,
    l1_ratio: float,
    penalty_factor: Vector,
    lower_bound: Vector,
    upper_bound: Vector,
    standardize: Index,
    inv_scale: Pointer,
    deviation: Pointer,
    d: Index,
    terms: Index,
    size: Index,
    l1: PointerOut,
    l2: PointerOut,
    lower: PointerOut,
    upper: PointerOut,
) -> bool:
    """Fill in each coefficient's L1 and L2 weights and bounds, and return whether any is nonsmooth."""
    nonsmooth: bool = False
    for a in range(size):
        j = a % terms
        l1[a], l2[a], lower[a], upper[a] = 0.0, 0.0, -inf, inf
        if j < d:  # an intercept has no penalty
            scale: float = deviation[j] if standardize and deviation[j] > 0.0 else inv_scale[j]
            scaled_strength: float = strength * scale * (penalty_factor[j] if penalty_factor.shape[0] else 1.0)
            l1[a], l2[a] = l1_ratio * scaled_strength, (1.0 - l1_ratio) * scaled_strength * scale
            lower[a] = lower_bound[j] / inv_scale[j] if lower_bound.shape[0] else -inf
            upper[a] = upper_bound[j] / inv_scale[j] if upper_bound.shape[0] else inf
            nonsmooth = nonsmooth or not is_smooth(l1, lower, upper, a)
    return nonsmooth


@helper
def scale_start(
    params: TableOut,
    warm_start: Index,
    centre: Pointer,
    inv_scale: Pointer,
    lower: Pointer,
    upper: Pointer,
    terms: Index,
    theta: PointerOut,
) -> None:
    """Set `theta` to the feasible point nearest to `params`, or without `warm_start`, nearest to zero."""
    d = params.shape[1] - 1
    for k in range(params.shape[0]):
        intercept: float = params[k, d] if warm_start else 0.0
        for j in range(d):
            a = k * terms + j
            theta[a] = min(max(params[k, j] / inv_scale[j] if warm_start else 0.0, lower[a]), upper[a])
            intercept += theta[a] * inv_scale[j] * centre[j] if warm_start else 0.0
        if terms > d:
            theta[k * terms + d] = intercept


@helper
def subsample_period(n: Index, terms: Index) -> Index:
    """A subsampled Hessian takes one row in this many. It is odd, since the classes of rows often alternate."""
    return min(max(n // (SUBSAMPLE_ROWS * terms) - 1, 0) | 1, MAX_SUBSAMPLE_PERIOD)


@helper
def remove_shifts(
    theta: PointerOut, l1: Pointer, lower: Pointer, upper: Pointer, n_scores: Index, terms: Index
) -> None:
    """The softmax ignores a shift common to all classes, and on a smooth column the optimum has none."""
    for j in range(terms if n_scores > 1 else 0):
        if is_smooth(l1, lower, upper, j):
            mean: float = 0.0
            for k in range(n_scores):
                mean += theta[k * terms + j] / n_scores
            for k in range(n_scores):
                theta[k * terms + j] -= mean


@helper
def penalty_value_grad(theta: Pointer, l1: Pointer, l2: Pointer, size: Index, grad: PointerOut) -> float:
    """Set `grad` to the L2 term's gradient, and return the whole penalty."""
    penalty: float = 0.0
    for a in range(size):
        grad[a] = l2[a] * theta[a]
        penalty += 0.5 * grad[a] * theta[a] + l1[a] * abs(theta[a])
    return penalty


@helper
def regularize_hessian(
    hessian: PointerOut,
    value: float,
    l1: Pointer,
    l2: Pointer,
    lower: Pointer,
    upper: Pointer,
    n_scores: Index,
    terms: Index,
) -> None:
    """Add the L2 term, the damping, and curvature along the shifts of `remove_shifts`.

    Without the last the Hessian may be singular. It leaves the step as it was, since the gradient has no such shift.
    """
    size = n_scores * terms
    for a in range(size):
        hessian[a * size + a] += l2[a] + HESSIAN_DAMPING * value
    for j in range(terms if n_scores > 1 else 0):
        if is_smooth(l1, lower, upper, j):
            least: float = inf
            for a in range(j, size, terms):
                least = min(least, hessian[a * size + a])
            for a in range(j, size, terms):
                for b in range(j, size, terms):
                    hessian[a * size + b] += least


@helper
def set_newton_step(
    theta: Pointer, target: Pointer, grad: Pointer, l1: Pointer, size: Index, step: PointerOut
) -> float:
    """Set `step` to `target - theta`, and return its decrement."""
    decrement: float = 0.0
    for a in range(size):
        step[a] = target[a] - theta[a]
        decrement -= grad[a] * step[a] + l1[a] * (abs(target[a]) - abs(theta[a]))
    return decrement


@helper
def first_step_length(decrement: float, total_weight: float, n_scores: Index) -> float:
    """From zero, 1 / (1 - R²) times Newton's step is linear discriminant analysis, which suits Gaussian classes."""
    return 1.0 / (1.0 - min(decrement / (total_weight * max(1, n_scores - 1)), MAX_EXPLAINED))


@helper
def meets_armijo(value: float, trial_value: float, length: float, decrement: float) -> bool:
    """The condition of sufficient decrease. NaN fails it."""
    return trial_value <= value * (1.0 + OBJECTIVE_ROUNDING) - ARMIJO_FRACTION * length * decrement


@helper
def backtracked_length(value: float, trial_value: float, length: float, decrement: float) -> float:
    """The next length to try, by safeguarded quadratic interpolation. NaN gives the shortest."""
    ratio: float = 0.5 * length * decrement / (trial_value - value + length * decrement)
    return length * (min(ratio, MAX_BACKTRACK_RATIO) if ratio > MIN_BACKTRACK_RATIO else MIN_BACKTRACK_RATIO)


@helper
def quadratic_form(hessian: Pointer, step: Pointer, size: Index) -> float:
    curvature: float = 0.0
    for a in range(size):
        curvature += step[a] * dot(at(hessian, a * size), step, size)
    return curvature


@helper
def gap_is_negligible(step: Pointer, size: Index, curvature: float, value: float) -> bool:
    """Whether ½·M²·dᵀH·d is under full precision. That bounds the gap if H is exact and the step d solves its model.

    The design lies within -1 and 1, so the step's 1-norm M bounds the change in a score, or in the difference of two.
    """
    change: float = 0.0
    for a in range(size):
        change += abs(step[a])
    return 0.5 * change * change * abs(curvature) <= FULL_PRECISION * value and change < MAX_SCORE_CHANGE


@helper
def unscale_solution(theta: Pointer, centre: Pointer, inv_scale: Pointer, terms: Index, params: TableOut) -> float:
    """Write `theta` to `params` in the data's units, and return the rounding error that this adds to a score."""
    d = params.shape[1] - 1
    rounding: float = 0.0
    for k in range(params.shape[0]):
        params[k, d] = theta[k * terms + d] if terms > d else 0.0
        for j in range(d):
            params[k, j] = theta[k * terms + j] * inv_scale[j]
            params[k, d] -= params[k, j] * centre[j]
            rounding += TERM_ROUNDING * abs(params[k, j] * centre[j])
    return rounding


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
    `workspace` is smaller than `newton_layout` says. It is fastest if each line of that starts on a cache line.
    """
    n, d, n_scores = X.shape[0], X.shape[1], params.shape[0]
    line_length = workspace.shape[1]
    if line_length < max(n, 1) or workspace.shape[0] < newton_workspace_lines(n, params, line_length):
        return -1
    terms = d + 1 if fit_intercept else d
    size, width = n_scores * terms, whole_panels(terms)
    z: TableOut = workspace[:n_scores]
    row_curvature: TableOut = workspace[n_scores : 2 * n_scores]
    weights: PointerOut = row(workspace, 2 * n_scores)
    design: PointerOut = row(workspace, 2 * n_scores + 1)
    centre: PointerOut = at(design, n * width)
    inv_scale: PointerOut = at(centre, width)
    deviation: PointerOut = at(inv_scale, width)
    scratch: PointerOut = at(deviation, width)
    hessian: PointerOut = at(scratch, scratch_size(size, width))
    l1: PointerOut = at(hessian, size * size)
    l2: PointerOut = at(l1, size)
    lower: PointerOut = at(l2, size)
    upper: PointerOut = at(lower, size)
    theta: PointerOut = at(upper, size)
    grad: PointerOut = at(theta, size)
    target: PointerOut = at(grad, size)  # the minimum of the quadratic model
    target_grad: PointerOut = at(target, size)
    step: PointerOut = at(target_grad, size)
    trial: PointerOut = at(step, size)

    for i in range(n):
        weights[i] = weight[i] if weight.shape[0] else 1.0
    total_weight: float = add_up(weights, n)
    if not scale_columns(X, weights, total_weight, terms, design, centre, inv_scale, deviation):
        return 0
    nonsmooth: bool = scale_penalty(
        strength, l1_ratio, penalty_factor, lower_bound, upper_bound, standardize,
        inv_scale, deviation, d, terms, size, l1, l2, lower, upper,
    )  # fmt: skip
    scale_start(params, warm_start, centre, inv_scale, lower, upper, terms, trial)
    for k in range(n_scores if fit_intercept and not warm_start else 0):
        trial[k * terms + d] = null_intercept(y, n, weights, offset, total_weight, n_scores, k)

    # The three large helpers are called from here: Numba would optimise each again in any helper that wrapped it.
    far_period = 1 if warm_start else subsample_period(n, terms)
    iterations, passes, backtracks, period = 0, 0, 0, 1
    value: float = inf
    decrement: float = inf
    length: float = 1.0
    while iterations < history.shape[0] and backtracks < MAX_BACKTRACKS:
        # The line search: accept the trial point, or shorten the step.
        remove_shifts(trial, l1, lower, upper, n_scores, terms)
        trial_value: float = penalty_value_grad(trial, l1, l2, size, grad)
        trial_value += design_loss_grad(design, n, terms, y, weight, offset, trial, grad, z, row_curvature)
        passes += 1
        if iterations and not meets_armijo(value, trial_value, length, decrement):
            length = backtracked_length(value, trial_value, length, decrement)
            backtracks, far_period = backtracks + 1, 1
            for a in range(size):
                trial[a] = min(max(theta[a] + length * step[a], lower[a]), upper[a])
            continue
        if not MIN_OBJECTIVE < trial_value < MAX_OBJECTIVE:
            return 0
        value, backtracks = trial_value, 0

        # The step. To save time, first try a subsampled Hessian far from the optimum, or the previous one near it.
        # Repeat with the exact one if progress is slow, or if this may be the last step, whose proof needs it.
        far: bool = decrement > FAR_DECREMENT * value
        recompute: bool = far or period > 1
        period = far_period if far else 1
        required: float = min(decrement, 2.0 * value) * (SUBSAMPLED_CONTRACTION if recompute else REUSED_CONTRACTION)
        while True:
            if recompute:
                design_hessian(design, n, terms, weights, row_curvature, period, hessian, scratch)
                regularize_hessian(hessian, value, l1, l2, lower, upper, n_scores, terms)
            for a in range(size):
                theta[a], target[a], target_grad[a] = trial[a], trial[a], grad[a]
            solved: bool = minimize_quadratic(
                hessian, size, target_grad, target, l1, lower, upper, nonsmooth, LEAST_CURVATURE * value, scratch
            )
            decrement = set_newton_step(theta, target, grad, l1, size, step)
            curvature: float = quadratic_form(hessian, step, size)
            last: bool = gap_is_negligible(step, size, curvature, value)
            if (recompute and period == 1) or (solved and decrement < required and not last):
                break
            recompute, period, far_period = True, 1, 1

        history[iterations, 0], history[iterations, 1], history[iterations, 2] = value, abs(decrement), passes
        iterations += 1
        if last and solved:
            rounding: float = unscale_solution(target, centre, inv_scale, terms, params)
            history[iterations - 1, 0] = value - decrement + 0.5 * curvature  # the model's value, to save a pass
            history[iterations - 1, 1] = value * (FULL_PRECISION + rounding * rounding)
            return iterations
        if last or not decrement > -OBJECTIVE_ROUNDING * value:  # no proof, or not a descent direction
            return 0
        from_zero: bool = iterations == 1 and not warm_start
        length = first_step_length(decrement, total_weight, n_scores) if from_zero and not nonsmooth else 1.0
        for a in range(size):
            trial[a] = target[a] + (length - 1.0) * step[a]  # so that a full step lands exactly on zeros and bounds
    return 0
