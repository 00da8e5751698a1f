"""Rough costs, from which solvers choose what to do. The unit is one dense value read from memory."""

from math import inf

from fastlogreg_kernels.machine import (
    CLASS_SHARE,
    DRAW_WORK,
    FACTOR_WORK,
    GRAM_ROW_WORK,
    GRAM_VALUE_WORK,
    ITERATION_WORK,
    MATRIX_ENTRY_WORK,
    MOST_SPEEDUP,
    THREAD_WORK,
)

from .objective import Objective

NEWTON_UNKNOWNS = 5000  # the most for which a Hessian is ever formed
# Rows for a sampled Hessian. With m for each column, sampling alone leaves 1 / m of the gap after a step.
FEWEST_PER_COLUMN, MOST_PER_COLUMN, FEWEST_ROWS = 32, 4000, 2000
NEWTON_PASSES, NEWTON_HESSIANS = 6, 3  # in a typical fit
SYSTEM_READS = 3  # of the certificate's sample: for its scores, its Hessian and the step


def serial_factor(objective: Objective) -> float:
    """How much dearer serial work is, next to a pass, than on the two threads that the costs were measured with."""
    data = objective.data
    return max(1.0, min(data.n_threads, data.features.work / THREAD_WORK, MOST_SPEEDUP) / 2)


def pass_work(objective: Objective) -> float:
    return objective.data.features.work * (1 + CLASS_SHARE * (objective.shape[0] - 1)) + ITERATION_WORK * serial_factor(
        objective
    )


def gram_work(objective: Objective) -> float:
    """Of adding one row to a Gram matrix."""
    features = objective.data.features
    return GRAM_ROW_WORK + features.row_size * (GRAM_VALUE_WORK + features.row_size * features.product_cost)


def hessian_rows(objective: Objective) -> float:
    """The rows for each pair of classes that make a Hessian cost about as much as a pass."""
    affordable = pass_work(objective) / (gram_work(objective) * objective.loss.n_pairs)
    enough = inf if objective.data.costly_passes else MOST_PER_COLUMN * objective.shape[1]
    return max(FEWEST_PER_COLUMN * objective.shape[1], FEWEST_ROWS, min(affordable, enough))


def hessian_cost(objective: Objective) -> float:
    """Of forming and factoring a Hessian, in passes."""
    rows, size = min(hessian_rows(objective), objective.n_rows), objective.size
    grams = objective.loss.n_pairs * (rows * gram_work(objective) + DRAW_WORK * objective.n_rows + ITERATION_WORK / 2)
    return (grams + _factoring_work(objective, size)) / pass_work(objective)


def system_work(objective: Objective, count: int, width: int, rows: int) -> float:
    """Of forming and factoring the Hessian of `count` unknowns in `width` columns, on so many rows."""
    if count > NEWTON_UNKNOWNS:
        return inf
    features = objective.data.features
    values = min(features.row_size + 1, width) * count / (width or 1)
    reading = SYSTEM_READS * (pass_work(objective) - ITERATION_WORK * serial_factor(objective)) / objective.n_rows
    return rows * (reading + values * (GRAM_VALUE_WORK + values * features.product_cost)) + _factoring_work(
        objective, count
    )


def newton_cost(objective: Objective) -> float:
    """Of a whole fit by Newton's method, in iterations of L-BFGS."""
    if objective.size > NEWTON_UNKNOWNS:
        return inf
    work = pass_work(objective)
    return (NEWTON_PASSES + NEWTON_HESSIANS * hessian_cost(objective)) * work / (work + 2 * ITERATION_WORK)


def _factoring_work(objective: Objective, size: int) -> float:
    return size**2 * (MATRIX_ENTRY_WORK + size * FACTOR_WORK) * serial_factor(objective)
