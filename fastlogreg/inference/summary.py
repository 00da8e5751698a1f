"""The figures of a summary."""

from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy.special import chdtrc, ndtr, ndtri

from .. import plots
from ..data import Array
from ..data.tables.schema import Schema, categorical_terms
from ..parameters import COUNT
from . import report
from .estimate import AT_BOUND, CONSTANT, Estimate, contrasts, inverse
from .request import FitRecord, Request

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class ChiSquare(NamedTuple):
    statistic: float
    df: int
    p_value: float

    @classmethod
    def of(cls, statistic: float, df: int) -> "ChiSquare":
        return cls(float(statistic), df, float(chdtrc(df, statistic)) if df else np.nan)


class Summary:
    """Inference on a fit. It prints as a table. A figure that would not be valid is NaN.

    Attributes
    ----------
    terms : list of str
        With "intercept" first, if there is one.
    coef, std_err, z, p_value, odds_ratio : arrays
        Of shape (terms,), or if multinomial (classes, terms), with each of `classes` set against `base_class`.
    conf_int, odds_ratio_conf_int : arrays
        With a last axis for the lower and upper limit.
    cov : array
        The covariance of `coef.ravel()`.
    marks : list of str
        For each term, why it has no figures ("at bound", "collinear" or "constant"), or "".
    log_likelihood, null_log_likelihood, penalised_log_likelihood, aic, bic, mcfadden_r2, n_obs : float
    lr_test, wald_test : (statistic, df, p_value)
        That all terms but the intercept are zero. Terms that stand in for an intercept may add up to a constant.
    joint_tests : dict
        For each categorical column, the Wald test that all its terms are zero.
    """

    def __init__(
        self,
        estimate: Estimate,
        names: Sequence[str],
        schema: Schema | None,
        classes: Array,
        record: FitRecord,
        request: Request,
    ) -> None:
        self.classes = classes.tolist()
        self.base_class = self.classes.pop(request.base)
        self.cov_type, self.weight_type, self.alpha = request.cov_type, request.weight_type, request.alpha
        self.firth, self.profile = record["firth"], estimate.conf_int is not None
        self._describe_terms(estimate.zero_filled(schema), names, record["fit_intercept"])
        self._describe_model(estimate, record)
        self.wald_test = _wald_test(estimate, range(len(names)))
        categories = categorical_terms(schema)
        self.joint_tests = {name: _wald_test(estimate, terms) for name, terms in categories.items() if terms}

    def _describe_terms(self, estimate: Estimate, names: Sequence[str], has_intercept: bool) -> None:
        order = np.array([len(names)] * has_intercept + list(range(len(names))), np.intp)
        self.terms = ["intercept"] * has_intercept + list(names)
        marks = estimate.marks[order]
        self.marks = marks.tolist()

        def shown(values: Array) -> Array:
            return values[0, order] if len(values) == 1 else values[:, order]

        self.coef = np.where((marks == "") | (marks == AT_BOUND), shown(estimate.coef), np.nan)
        entries = shown(np.arange(estimate.coef.size).reshape(estimate.coef.shape)).ravel()
        unknown = np.tile(marks != "", len(estimate.coef))
        self.cov = estimate.cov[np.ix_(entries, entries)]
        self.cov[unknown] = self.cov[:, unknown] = np.nan
        self.std_err = np.sqrt(self.cov.diagonal()).reshape(self.coef.shape)
        self.z = self.coef / self.std_err
        self.p_value = 2 * ndtr(-np.abs(self.z)) if estimate.p_value is None else shown(estimate.p_value)
        wald = self.coef[..., None] + self.std_err[..., None] * ndtri(self.alpha / 2) * np.array([1, -1])
        self.conf_int = wald if estimate.conf_int is None else shown(estimate.conf_int)
        self.odds_ratio = np.where(marks == "", np.exp(self.coef), np.nan)
        self.odds_ratio_conf_int = np.exp(self.conf_int)

    def _describe_model(self, estimate: Estimate, record: FitRecord) -> None:
        self.n_obs = float(record["class_totals"].sum() if self.weight_type == "frequency" else estimate.n_rows)
        self.n_clusters = estimate.n_clusters
        self.log_likelihood, self.null_log_likelihood = estimate.log_likelihood, estimate.null_log_likelihood
        self.penalised_log_likelihood = estimate.penalised_log_likelihood
        self.mcfadden_r2 = 1 - self.log_likelihood / self.null_log_likelihood
        deviance = np.nan if self.weight_type == "sampling" else -2 * self.log_likelihood
        self.aic, self.bic = deviance + 2 * estimate.n_free, deviance + np.log(self.n_obs) * estimate.n_free
        ratio = estimate.likelihood_ratio
        if self.cov_type != "classical" or AT_BOUND in self.marks:  # then it does not follow the chi-square law
            ratio = np.nan
        elif ratio is None:
            ratio = max(2 * (self.log_likelihood - self.null_log_likelihood), 0)
        self.lr_test = ChiSquare.of(ratio, estimate.n_free - bool(estimate.constant.any()) * len(self.classes))

    def columns(self) -> dict[str, Array]:
        """The table of terms, class after class, as flat arrays."""
        figures = {"coef": self.coef, "std_err": self.std_err, "z": self.z, "p_value": self.p_value}
        figures |= {"ci_lower": self.conf_int[..., 0], "ci_upper": self.conf_int[..., 1], "odds_ratio": self.odds_ratio}
        figures |= {"or_lower": self.odds_ratio_conf_int[..., 0], "or_upper": self.odds_ratio_conf_int[..., 1]}
        figures["mark"] = np.tile(self.marks, len(self.classes))
        return {name: values.ravel() for name, values in figures.items()}

    def to_frame(self) -> Any:
        """A pandas DataFrame, indexed by term, or by class and term if multinomial."""
        import pandas as pd

        if len(self.classes) == 1:
            return pd.DataFrame(self.columns(), pd.Index(self.terms, name="term"))
        return pd.DataFrame(
            self.columns(), pd.MultiIndex.from_product([self.classes, self.terms], names=["class", "term"])
        )

    def plot(self, ax: "Axes | None" = None, max_terms: int = 30) -> "Axes":
        """The odds ratios with their intervals. Of more than `max_terms`, those most clearly away from 1."""
        COUNT.check("max_terms", max_terms)
        suffixes = [f" ({label})" for label in self.classes] if len(self.classes) > 1 else [""]
        names = np.array([term + suffix for suffix in suffixes for term in self.terms], object)
        drawn = np.isfinite(self.conf_int.sum(axis=-1))
        drawn[..., 0] &= self.terms[0] != "intercept"
        if not drawn.any():
            raise ValueError("There is nothing to plot: no term but the intercept has an interval.")
        return plots.odds_ratios(
            names[drawn.ravel()], self.coef[drawn], self.conf_int[drawn], 1 - self.alpha, max_terms, ax
        )

    def __repr__(self) -> str:
        return report.as_text(self)

    def _repr_html_(self) -> str:
        return report.as_html(self)


def _wald_test(estimate: Estimate, terms: range) -> ChiSquare:
    """That these terms are zero in every class or, if they stand in for the intercept, that they are only that."""
    tested = np.array([j for j in terms if estimate.marks[j] != CONSTANT], np.intp)
    entries = np.arange(estimate.coef.size).reshape(estimate.coef.shape)[:, tested].ravel()
    cov, coef = estimate.cov[np.ix_(entries, entries)], estimate.coef.ravel()[entries]
    if estimate.constant.any() and not np.delete(estimate.constant, tested).any():
        rows = np.kron(np.eye(len(estimate.coef)), contrasts(estimate.constant[tested]))
        cov, coef = rows @ cov @ rows.T, rows @ coef
    statistic = np.nan
    if len(coef) and not any(estimate.marks[tested]) and not 0 < estimate.n_clusters <= len(coef):
        with suppress(np.linalg.LinAlgError):
            statistic = coef @ inverse(cov) @ coef
    return ChiSquare.of(statistic, len(coef))
