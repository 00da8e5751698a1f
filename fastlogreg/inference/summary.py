"""The figures of a summary."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import plots
from ..data import Array
from ..data.tables.schema import categorical_terms
from ..parameters import COUNT
from . import report
from .columns import basis_terms, reference_levels
from .estimate import Counts, Estimate
from .figures import ChiSquare, as_frame, wald_figures
from .hypotheses import joint_test
from .questions import Model, Questions
from .rank import AT_BOUND, SEPARATED
from .request import FitRecord, Request

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Summary(Questions):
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
        For each term, why it has no figures ("at bound", "collinear", "constant" or "separated"), or "".
    references : dict
        For each categorical column that has a reference level, its name, such as "plan[basic]".
    n_separated : int
        The rows that the separated terms predict exactly.
    log_likelihood, null_log_likelihood, penalised_log_likelihood, aic, bic, mcfadden_r2, n_obs : float
    deviance, dispersion : float
        The dispersion is Pearson's statistic over its degrees of freedom. Single labels give it only for "quasi".
    lr_test, wald_test : (statistic, df, p_value)
        That all terms but the intercept are zero. Terms that stand in for an intercept may add up to a constant.
    joint_tests : dict
        For each categorical column, the Wald test that all its terms are zero.
    """

    # For a summary that an earlier version stored.
    references: dict[str, str] = {}  # noqa: RUF012
    n_separated = 0
    deviance = dispersion = np.nan
    _compared_with: Sequence[str] = ()
    _in_basis: Sequence[bool] = ()
    _units: Array | float = 1.0

    def __init__(
        self,
        model: Model,
        estimate: Estimate,
        names: Sequence[str],
        classes: Array,
        record: FitRecord,
        request: Request,
    ) -> None:
        self._model, self._estimate = model, estimate
        self.classes = classes.tolist()
        self.base_class = self.classes.pop(request.base)
        self.cov_type, self.weight_type, self.alpha = request.cov_type, request.weight_type, request.alpha
        self.firth, self.profile = record["firth"], estimate.conf_int is not None
        self._describe_terms(estimate, names, record["fit_intercept"])
        self._describe_model(estimate, record)
        schema = estimate.coefficients.schema
        self.references, categories = reference_levels(schema), categorical_terms(schema)
        self.wald_test = joint_test(estimate, range(len(names)))
        self.joint_tests = {name: joint_test(estimate, terms) for name, terms in categories.items() if terms}
        compared_with = np.full(len(names) + 1, "", object)
        for column, reference in self.references.items():
            compared_with[categories[column]] = reference
        self._compared_with = compared_with[self._order].tolist()  # each term's reference level, if it has one
        self._in_basis = np.isin(self._order, basis_terms(schema)).tolist()
        self._units = np.append(estimate.units, 1)[self._order]

    def _describe_terms(self, estimate: Estimate, names: Sequence[str], has_intercept: bool) -> None:
        fitted = estimate.coefficients
        self._order = order = np.array([len(names)] * has_intercept + list(range(len(names))), np.intp)
        self.terms = ["intercept"] * has_intercept + list(names)
        readers, marks = fitted.readers(order), fitted.terms.marks[order]
        shape = (len(self.classes), len(order))[len(self.classes) == 1 :]
        separated = fitted.drifts(readers).any(axis=1).reshape(shape) & (marks == "")
        unknown = separated | (marks != "")
        self.marks = np.where(np.atleast_2d(separated).any(axis=0), SEPARATED, marks).tolist()
        self.coef = np.where(unknown & (marks != AT_BOUND), np.nan, (readers @ fitted.theta.ravel()).reshape(shape))
        self.cov = readers @ (readers @ fitted.cov).T
        self.cov[unknown.ravel()] = self.cov[:, unknown.ravel()] = np.nan
        self.std_err = np.sqrt(self.cov.diagonal()).reshape(shape)
        wald = wald_figures(self.coef, self.std_err, self.alpha)
        self.z = wald["z"]
        self.p_value = wald["p_value"] if estimate.p_value is None else estimate.p_value[0, order]
        self.conf_int = wald["conf_int"] if estimate.conf_int is None else estimate.conf_int[0, order]
        self.odds_ratio = np.where(unknown, np.nan, np.exp(self.coef))
        self.odds_ratio_conf_int = np.exp(self.conf_int)

    def _describe_model(self, estimate: Estimate, record: FitRecord) -> None:
        labels = Counts(record["class_totals"].sum(), 0.0, -2 * estimate.log_likelihood, np.nan)
        n_obs, constant, deviance, self.dispersion = estimate.counts or labels
        self.n_obs = float(n_obs if self.weight_type == "frequency" else estimate.n_rows)
        self.n_clusters, self.n_separated = estimate.n_clusters, estimate.n_separated
        self.log_likelihood = estimate.log_likelihood + constant
        self.null_log_likelihood = estimate.null_log_likelihood + constant
        self.penalised_log_likelihood = estimate.penalised_log_likelihood + constant
        self.mcfadden_r2 = 1 - self.log_likelihood / self.null_log_likelihood
        self.deviance, misfit = (
            (np.nan,) * 2 if self.weight_type == "sampling" else (deviance, -2 * self.log_likelihood)
        )
        self.aic, self.bic = misfit + 2 * estimate.n_free, misfit + np.log(self.n_obs) * estimate.n_free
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
        figures["mark"] = np.where(np.isnan(self.std_err), self.marks, "")
        return {name: values.ravel() for name, values in figures.items()}

    def to_frame(self) -> Any:
        """A pandas DataFrame, indexed by term, or by class and term if multinomial."""
        axes: dict[str, Sequence[Any]] = {"class": self.classes} if len(self.classes) > 1 else {}
        return as_frame(axes | {"term": self.terms}, self.columns())

    def plot(self, ax: "Axes | None" = None, max_terms: int = 30) -> "Axes":
        """The odds ratios with their intervals. Of more than `max_terms`, those most clearly away from 1.

        A number whose spread is far from 1 is drawn for a power of ten of its units, which its label gives.
        The terms of a spline or a polynomial mean nothing singly, and are left out if there are others.
        """
        COUNT.check("max_terms", max_terms)
        units = np.broadcast_to(self._units, len(self.terms))
        remarks = [f" per {unit:,g}" * (unit != 1) for unit in units.tolist()]
        levels = {term: term[len(column) + 1 : -1] for column, term in self.references.items()}
        for k, reference in enumerate(self._compared_with):
            remarks[k] += f" vs {plots.short(levels[reference])}" if reference else ""
        suffixes = [f" ({plots.short(label)})" for label in self.classes] if len(self.classes) > 1 else [""]
        terms = [plots.short(term) + remark for term, remark in zip(self.terms, remarks, strict=True)]
        names = np.array([term + suffix for suffix in suffixes for term in terms], object)
        drawn = np.isfinite(self.conf_int.sum(axis=-1))
        drawn[..., 0] &= self.terms[0] != "intercept"
        if (readable := drawn & ~np.array(self._in_basis or False)).any():
            drawn = readable
        if not drawn.any():
            raise ValueError("There is nothing to plot: no term but the intercept has an interval.")
        coef, conf_int = self.coef * units, self.conf_int * units[:, None]
        return plots.odds_ratios(names[drawn.ravel()], coef[drawn], conf_int[drawn], 1 - self.alpha, max_terms, ax)

    def __repr__(self) -> str:
        return report.as_text(self)

    def _repr_html_(self) -> str:
        return report.as_html(self)
