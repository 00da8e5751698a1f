"""Wald tests of linear hypotheses, and likelihood-ratio tests of dropped columns."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from difflib import get_close_matches
from numbers import Real
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.linalg import null_space, orth

from ..data import Array, Dataset
from ..solvers import Settings, Status
from ..solvers.objective import Objective
from ..solvers.problem import Problem
from ..solvers.solution import Start
from ..solvers.solve import solve
from ..solvers.stopping import History, StoppingCriterion
from . import rank
from .estimate import Coefficients, Estimate
from .figures import ChiSquare
from .likelihood import Likelihood, maximise, separating
from .sums import null_loss

GAP = 1e-6  # in a nested fit's log-likelihood


def wald_test(estimate: Estimate, rows: Array | sp.csr_array, values: Array | float = 0.0) -> ChiSquare:
    """That `rows @ theta.ravel()` has these values. The rows must be estimable and independent."""
    fitted, df, statistic = estimate.coefficients, rows.shape[0], np.nan
    if df and not 0 < estimate.n_clusters <= df:
        distance = rows @ fitted.theta.ravel() - values
        with suppress(np.linalg.LinAlgError):
            statistic = distance @ rank.inverse(rows @ (rows @ fitted.cov).T) @ distance
    return ChiSquare.of(statistic, df)


def joint_test(estimate: Estimate, terms: Sequence[int]) -> ChiSquare:
    """That these terms are zero in every class or, if they stand in for the intercept, that they are only that.

    What is dropped or separated is left out.
    """
    fitted, constant = estimate.coefficients, estimate.constant
    tested = np.setdiff1d(np.array(terms, np.intp), fitted.terms.dropped)
    rows = sp.eye_array(len(constant), format="csr")[tested]
    if constant.any() and not np.delete(constant, tested).any():
        rows = sp.csr_array(rank.contrasts(constant[tested])) @ rows
    rows = fitted.in_each_class(rows)
    if len(fitted.undetermined) and (drifts := fitted.drifts(rows)).any():
        moved, drifts = drifts.any(axis=1), drifts[:, drifts.any(axis=0)]
        steady = null_space((drifts[moved] / np.abs(drifts).max(axis=0)).T, 1e-7).T
        rows = sp.vstack((rows[np.flatnonzero(~moved)], sp.csr_array(steady) @ rows[np.flatnonzero(moved)]), "csr")
    test = wald_test(estimate, rows)
    return ChiSquare.of(np.nan, test.df) if any(fitted.terms.marks[tested]) else test


def independent_test(estimate: Estimate, rows: Array, values: Array) -> ChiSquare:
    """As `wald_test`, for rows that may repeat what others say."""
    cov = rows @ estimate.coefficients.cov @ rows.T
    spread = np.sqrt(cov.diagonal())
    basis = orth(rows / spread[:, None] * np.sqrt(estimate.coefficients.bread.diagonal()), 1e-9)
    scaled = values / spread
    if np.abs(scaled - basis @ (basis.T @ scaled)).max() > 1e-7 * np.abs(scaled).max():
        raise ValueError("These contrasts contradict each other: no coefficients could give them all their values.")
    return wald_test(estimate, basis.T @ (rows / spread[:, None]), basis.T @ scaled)


def contrast_weights(contrast: Any, terms: list[str], zeros: list[str], classes: list[Any], base: Any) -> Array:
    """By class and term. `zeros` are the reference levels, whose coefficients are zero, as are the base class's."""
    contrast = {contrast: 1} if isinstance(contrast, str | tuple) else contrast
    if not isinstance(contrast, Mapping):
        raise ValueError(f'A contrast is a term, or a dict of weights such as {{"a": 1, "b": -1}}, not {contrast!r}.')
    weights = np.zeros((len(classes), len(terms)))
    for key, weight in contrast.items():
        label, term = key if isinstance(key, tuple) and len(key) == 2 else (classes[0], key)
        if (term is key and len(classes) > 1) or label not in [base, *classes]:
            raise ValueError(f"{key!r} must be a pair (class, term), with one of the classes {classes}.")
        if not isinstance(weight, Real) or not np.isfinite(float(weight)):
            raise ValueError(f"The weight of {key!r} must be a finite number, not {weight!r}.")
        if term not in terms and term not in zeros:
            hint = f" Did you mean {close[0]!r}?" if (close := get_close_matches(str(term), terms)) else ""
            raise ValueError(f"The model has no term {term!r}.{hint}")
        if terms.count(term) > 1:
            raise ValueError(f"The model has more than one term named {term!r}. Rename the column.")
        if term in terms and label != base:
            weights[classes.index(label), terms.index(term)] += weight
    if not weights.any():
        raise ValueError(f"The contrast {contrast!r} is zero whatever the coefficients are.")
    return weights


def contrast_name(contrast: Any) -> str:
    def part(key: Any, weight: float) -> str:
        term = f"{key[1]} ({key[0]})" if isinstance(key, tuple) else key
        return f"{'-' if weight < 0 else '+'} {f'{abs(weight):g} * ' * (abs(weight) != 1)}{term}"

    pairs = contrast.items() if isinstance(contrast, Mapping) else [(contrast, 1)]
    return " ".join(part(*pair) for pair in pairs).removeprefix("+ ")


def nested_fits(data: Dataset, fitted: Coefficients, dropped: Sequence[Sequence[int]]) -> tuple[Array, Array]:
    """Without each of these sets of terms: the highest log-likelihood, and the number of parameters."""
    scaling, data = fitted.scaling, data.held_whole()
    whole = Objective(data, scaling, Problem(data, Settings(0.0)).objective(0.0).penalty)
    gram, found = data.gram(scaling), []
    for terms in dropped:
        others = np.setdiff1d(np.arange(whole.n_columns + 1), terms)
        # A term that was dropped as collinear may take the place of one that goes.
        kept = others[rank.classify_terms(scaling.take(others[:-1]), gram[np.ix_(others, others)]).free]
        if len(columns := kept[kept < whole.n_columns]):
            loss = _infimum(whole.take_columns(columns), _start(fitted, gram, kept)[:, np.append(columns, -1)])
        else:
            loss = null_loss(data, bool(len(kept)), data.has_offset)
        found.append((-loss, len(kept) * (fitted.n_classes - 1)))
    log_likelihoods, counts = np.array(found).T
    return log_likelihoods, counts.astype(int)


def _start(fitted: Coefficients, gram: Array, kept: Array) -> Array:
    """The theta on these terms whose scores are nearest to the fit's."""
    theta = np.zeros(fitted.theta.shape)
    theta[:, kept] = fitted.theta @ gram[:, kept] @ rank.inverse(gram[np.ix_(kept, kept)])
    return theta


def _infimum(objective: Objective, theta: Array) -> float:
    """Of the loss on independent columns, or NaN if the solver cannot reach it."""
    few, starts = objective.with_data(objective.data.sample(2000)), (objective.balanced(theta), objective.null_theta())
    start = Start(min(starts, key=lambda each: few.evaluate(each).value))
    solution, _, separation = solve(objective, start, StoppingCriterion(1e-9, GAP), History(), "auto")
    if not separation:
        return solution.point.value if solution.point and solution.status is Status.CONVERGED else np.nan
    terms = rank.classify_terms(objective.scaling, np.eye(objective.shape[1]))
    likelihood = Likelihood(objective, [separating(objective, terms, separation.direction)])
    return maximise(likelihood, likelihood.evaluate(solution.theta), terms, 0).point.value
