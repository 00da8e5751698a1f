"""The two parts of a duality gap: that of the rows, and that of the coefficients."""

from .compiler import helper, kernel
from .types import Table, TableOut, Vector, VectorOut


@kernel
def tilt(proba: Table, weight: Vector, limit: float, moves: TableOut, totals: VectorOut) -> None:
    """Overwrite the moves of the scores with the weighted first-order changes that they make to `proba[row, class]`.

    With two classes `moves` has only the second's column. Moves are cut back so that no probability loses more than
    2 * `limit` of itself. Adds to `totals` a bound on the weighted KL divergence, and the number of cuts.
    """
    classes = proba.shape[1]
    divergence: float = 0.0
    cuts: float = 0.0
    for i in range(proba.shape[0]):
        share: float = weight[i] if weight.shape[0] else 1.0
        if moves.shape[1] == 1:
            sign: float = 1.0 if proba[i, 1] < proba[i, 0] else -1.0
            move: float = min(max(sign * moves[i, 0], -limit), limit / (min(proba[i, 0], proba[i, 1]) + 1e-150))
            cuts += 1.0 if move != sign * moves[i, 0] and share > 0.0 else 0.0
            moves[i, 0] = share * proba[i, 0] * proba[i, 1] * move * sign
            divergence += moves[i, 0] * move * sign / (2.0 - min(abs(move), 1.0))
            continue
        top = 0
        for k in range(classes):
            top = k if proba[i, k] > proba[i, top] else top
        origin: float = moves[i, top]  # measured from the likeliest class, a small change keeps its digits
        mean: float = 0.0
        for k in range(classes):
            cuts += 1.0 if moves[i, k] - origin < -limit and share > 0.0 else 0.0
            moves[i, k] = max(moves[i, k] - origin, -limit)
            mean += proba[i, k] * moves[i, k]
        scale: float = limit / mean if mean > limit else 1.0
        for k in range(classes):
            move = scale * (moves[i, k] - mean)
            moves[i, k] = share * proba[i, k] * move
            divergence += moves[i, k] * move / (2.0 - min(abs(move), 1.0))
    totals[0] += divergence
    totals[1] += cuts


@helper
def parabola_gain(slope: float, curvature: float, room: float) -> float:
    """How far a parabola that starts downhill falls within `room`."""
    if curvature == 0.0:
        return slope * room
    step: float = min(slope / curvature, room)
    return step * (slope - 0.5 * curvature * step)


@kernel
def penalty_gaps(
    theta: Table, grad: Table, l2: Vector, l1: Vector, lower: Vector, upper: Vector, value: float, out: TableOut
) -> float:
    """What each coefficient could gain if the loss were linear. Returns a bound on what they could gain together.

    `grad` includes the L2 term. Under L1 alone the gain may be endless, but the optimum's L1 term is within `value`.
    """
    summed: float = 0.0
    steepest: float = 0.0
    for k in range(theta.shape[0]):
        for j in range(theta.shape[1]):
            x: float = theta[k, j]
            slope: float = -grad[k, j] - (l1[j] if x >= 0.0 else -l1[j])
            room: float = upper[j] - x
            if not slope > 0.0:  # so look to the left, in a mirror
                slope, room, x = grad[k, j] - (l1[j] if x <= 0.0 else -l1[j]), x - lower[j], -x
            gain: float = 0.0
            if slope > 0.0 and room > 0.0:
                to_zero: float = min(max(-x, 0.0), room) if l1[j] > 0.0 else 0.0
                if to_zero > 0.0:
                    gain = parabola_gain(slope, l2[j], to_zero)
                    slope, room = slope - l2[j] * to_zero - 2.0 * l1[j], room - to_zero
                if slope > 0.0 and l2[j] == 0.0 and l1[j] * room > value:
                    steepest = max(steepest, slope / l1[j])
                    summed += gain
                    out[k, j] = gain + slope / l1[j] * value
                    continue
                if slope > 0.0 and room > 0.0:
                    gain += parabola_gain(slope, l2[j], room)
            out[k, j] = gain
            summed += gain
    return summed + steepest * value
