"""What can be asked of a summary: predictions, effects, tests and diagnostics."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, Protocol

import numpy as np
from narwhals.dependencies import is_pandas_dataframe
from scipy.special import chdtrc

from .. import parameters as rules
from ..data import Array, Dataset
from ..data.dataset import combine
from ..data.inputs import refuse_non_finite
from ..data.memory import MemoryDataset
from ..model import Scaling
from ..solvers.blas import single_threaded_blas
from . import effects, hypotheses, rank, rows
from .columns import droppable
from .estimate import Estimate
from .figures import ChiSquare, Figures, wald_figures
from .limit import summed_loss
from .request import OTHER_DATA
from .rows import Rows

RESIDUAL = rules.one_of(["deviance", "pearson", "response"])


class Model(Protocol):
    """How a summary reads more input. `InferenceMixin` documents each."""

    def _fitted_data(self, X: Any, y: Any, sample_weight: Any, offset: Any, trials: Any) -> Dataset: ...
    def _rows(self, X: Any, sample_weight: Any, offset: Any) -> Rows: ...
    def _sum_rows(self, task: Callable[[Rows], Any], X: Any, sample_weight: Any, offset: Any, trials: Any) -> Any: ...


@contextmanager
def quietly() -> Iterator[None]:
    """The passes have threads of their own, and NaN stands for a figure that does not exist."""
    with single_threaded_blas, np.errstate(all="ignore"):
        yield


class Questions:
    """The methods of a `Summary` that take more input."""

    _model: Model
    _estimate: Estimate
    _order: Array  # where theta has each of `terms`
    terms: list[str]
    marks: list[str]
    references: dict[str, str]
    classes: list[Any]
    base_class: Any
    cov_type: str
    weight_type: str | None
    firth: bool
    alpha: float
    coef: Array
    std_err: Array
    n_obs: float
    log_likelihood: float
    lr_test: ChiSquare

    def __getattr__(self, name: str) -> Any:
        if name in ("_model", "_estimate"):
            raise ValueError("This summary was stored by an earlier fastlogreg. Call the model's summary again.")
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    @quietly()
    def predict(self, X: Any, offset: Any = None) -> Figures:
        """Each row's `probability`, with its `std_err` and `conf_int`.

        With two classes it is that of `classes_[1]`. With more, there is a column for each of `classes_`.
        """
        features, _, offsets, n_threads, *_ = self._model._rows(X, None, offset)
        figures = rows.predictions(self._estimate.coefficients, features, offsets, self.alpha, n_threads)
        return Figures(_row_axis(X, features.shape[0]) | self._class_axis(), **figures)

    @quietly()
    def marginal_effects(
        self,
        X: Any,
        sample_weight: Any = None,
        offset: Any = None,
        *,
        trials: Any = None,
        discrete: Collection[str] = (),
    ) -> Figures:
        """Each term's `effect` on the probability, averaged over these rows, with `std_err`, `p_value` and `conf_int`.

        A number's is the derivative. A level's is the difference when all rows have it rather than the first level.
        Booleans, and the numbers named in `discrete`, get the difference between 1 and 0. X may also be chunks or a
        Dask collection.
        """
        fitted = self._estimate.coefficients
        plan, order = effects.plan_for(fitted, [discrete] if isinstance(discrete, str) else discrete)
        if not plan:
            raise ValueError("The model has no column of numbers or levels, so it has no marginal effects.")
        total, sums = self._sum_rows(partial(effects.summed_effects, fitted, plan), X, sample_weight, offset, trials)
        if not total:
            raise ValueError("Every sample weight is zero: at least one weight must be non-zero.")
        found = effects.average_effects(fitted, plan, total, sums, dict(zip(self.terms, self.marks, strict=True)))
        effect, std_err, marks = (values[order].T for values in found)
        if len(effect) == 1:
            effect, std_err = effect[0], std_err[0]
        names = [name for part in plan for name in part.names]
        axes = self._class_axis() | {"term": [names[k] for k in order]}
        figures = wald_figures(effect, std_err, self.alpha)
        return Figures(axes, effect=effect, **figures, mark=np.broadcast_to(marks, effect.shape))

    @quietly()
    def contrast(self, contrasts: Any, value: Any = 0.0) -> Figures:
        """Wald tests that weighted sums of the coefficients equal `value`.

        A contrast is a term's name, or a dict of weights by name, such as `{"plan[pro]": 1, "plan[plus]": -1}`. If
        multinomial, a name is a pair (class, term). Each gets an `estimate`, `std_err`, `z`, `p_value` and `conf_int`.
        These are arrays for a list of contrasts, and `joint_test` then tests them all at once.
        """
        fitted, listed = self._estimate.coefficients, contrasts if isinstance(contrasts, list) else [contrasts]
        values = np.asarray(value)
        if not listed or values.dtype.kind not in "fiu" or values.shape not in ((), (len(listed),)):
            raise ValueError(
                "contrast needs one contrast or more, and a value that is a number or one number for each."
            )
        known = self.terms, list(self.references.values()), self.classes, self.base_class
        weights = np.array([hypotheses.contrast_weights(each, *known).ravel() for each in listed])
        lines, values = weights @ fitted.readers(self._order), np.broadcast_to(values, len(listed))
        marks = np.tile(self.marks, len(self.classes))
        blocked = fitted.drifts(lines).any(axis=1) | weights[:, (marks != "") & (marks != rank.SEPARATED)].any(axis=1)
        estimate = np.where(blocked, np.nan, lines @ fitted.theta.ravel())
        std_err = np.where(blocked, np.nan, np.sqrt((lines @ fitted.cov * lines).sum(axis=1)))
        figures = {"estimate": estimate} | wald_figures(estimate, std_err, self.alpha, values)
        figures = figures if listed is contrasts else {name: array[0] for name, array in figures.items()}
        result = Figures({"contrast": list(map(hypotheses.contrast_name, listed))}, **figures)
        if blocked.any() or not std_err.all():
            vars(result).update(joint_test=ChiSquare.of(np.nan, len(listed)))
        else:
            vars(result).update(joint_test=hypotheses.independent_test(self._estimate, lines, values))
        return result

    def compare(self, nested: "Questions | None" = None) -> ChiSquare:
        """The likelihood-ratio test against the summary of a smaller model; by default, of the intercept alone."""
        self._check_likelihood()
        if nested is None:
            return self.lr_test
        if not isinstance(nested, Questions):
            raise ValueError("compare takes the summary of the smaller model: pass smaller.summary(X, y).")
        nested._check_likelihood()
        own, other = self._estimate.class_totals, nested._estimate.class_totals
        if self._labels() != nested._labels() or not np.allclose(own, other, rtol=1e-9, atol=0):
            raise ValueError("The two models were not fitted to the same rows, labels and weights.")
        gain = self._estimate.log_likelihood - nested._estimate.log_likelihood
        df = self._estimate.n_free - nested._estimate.n_free
        if df <= 0:
            raise ValueError(
                f"The nested model must have fewer parameters than this one's {self._estimate.n_free}, but has"
                f" {nested._estimate.n_free}. Call compare on the larger model's summary."
            )
        if gain < 1e-9 * self._estimate.log_likelihood:
            raise ValueError("The smaller model has the higher likelihood, so it is not nested in this one.")
        return ChiSquare.of(max(2 * gain, 0), df)

    @quietly()
    def drop1(
        self, X: Any, y: Any = None, sample_weight: Any = None, offset: Any = None, trials: Any = None
    ) -> Figures:
        """Refit without each column in turn: the likelihood-ratio `statistic`, `df` and `p_value`, and the `aic`.

        The data are those that were passed to `summary`. Under a formula, a column goes with all the terms that read
        it, and each interaction is dropped in turn too.
        """
        self._check_likelihood()
        fitted, data = self._estimate.coefficients, self._model._fitted_data(X, y, sample_weight, offset, trials)
        self._check_loss(data, summed_loss(data, fitted.to_params(fitted.theta), fitted.directions))
        columns = droppable(fitted.schema, data.features.shape[1])
        log_likelihood, n_free = hypotheses.nested_fits(data, fitted, list(columns.values()))
        df = self._estimate.n_free - n_free
        lost = self._estimate.log_likelihood - log_likelihood
        statistic = np.where(df > 0, np.maximum(2 * lost, 0), 0)
        p_value, aic = np.where(df > 0, chdtrc(df, statistic), np.nan), 2 * (n_free - self.log_likelihood + lost)
        return Figures({"column": list(columns)}, statistic=statistic, df=df, p_value=p_value, aic=aic)

    @quietly()
    def residuals(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        offset: Any = None,
        kind: str = "deviance",
        trials: Any = None,
    ) -> Array:
        """The "deviance", "pearson" or "response" residual of each row that was fitted.

        If multinomial, deviance residuals have no sign, and the other kinds have a column for each class.
        """
        RESIDUAL.check("kind", kind)
        data = self._in_memory(X, y, sample_weight, offset, trials)
        residuals, loss = rows.residuals(self._estimate.coefficients, data, kind)
        self._check_loss(data, loss)
        return residuals

    @quietly()
    def influence(
        self, X: Any, y: Any = None, sample_weight: Any = None, offset: Any = None, trials: Any = None
    ) -> Figures:
        """The `leverage` and `cooks_distance` of each row that was fitted."""
        data = self._in_memory(X, y, sample_weight, offset, trials)
        figures, loss = rows.influence(self._estimate.coefficients, data)
        self._check_loss(data, loss)
        return Figures(_row_axis(X, len(data.y)), **figures)

    @quietly()
    def variance_inflation(self, X: Any, sample_weight: Any = None, trials: Any = None) -> Figures:
        """Each term's `vif`: 1 / (1 - R2) of its least-squares fit on the others. X may also be chunks or on Dask."""
        scaling, dropped = self._estimate.coefficients.scaling, self._estimate.coefficients.terms.dropped
        gram = self._sum_rows(partial(_gram, scaling), X, sample_weight, 0, trials)
        kept = np.setdiff1d(np.flatnonzero(scaling.inv_scale), dropped)
        tied = rank.dependent(gram, rank.intercept_first(kept, len(gram)))  # in other rows than the fit's
        kept, vif = np.setdiff1d(kept, tied), np.full(len(gram), np.nan)
        squares = gram.diagonal() - (gram[-1] ** 2 / gram[-1, -1] if gram[-1, -1] else 0)
        vif[kept] = rank.inverse(gram[np.ix_(kept, kept)]).diagonal() * squares[kept]
        vif[rank.null_vectors(gram, tied, kept).any(axis=0)] = np.inf
        return Figures({"term": self.terms[len(self.terms) - len(vif) + 1 :]}, vif=vif[:-1])

    def _sum_rows(self, task: Callable[[Rows], Any], X: Any, sample_weight: Any, offset: Any, trials: Any) -> Any:
        if (sums := self._model._sum_rows(task, X, sample_weight, offset, trials)) is None:
            raise ValueError("X has no rows.")
        return sums

    def _labels(self) -> list[Any]:
        base = self._estimate.coefficients.base
        return [*self.classes[:base], self.base_class, *self.classes[base:]]

    def _class_axis(self) -> dict[str, Sequence[Any]]:
        return {"class": self._labels()} if len(self.classes) > 1 else {}

    def _check_likelihood(self) -> None:
        if self.firth or self.cov_type != "classical" or rank.AT_BOUND in self.marks:
            raise ValueError(
                "Likelihood ratios do not follow the chi-square law under robust, clustered or quasi errors, with a"
                " term at its bound, or between Firth fits, whose penalties differ. Use joint_tests or contrast."
            )

    def _in_memory(self, X: Any, y: Any, sample_weight: Any, offset: Any, trials: Any) -> MemoryDataset:
        if not (data := self._model._fitted_data(X, y, sample_weight, offset, trials).random_access):
            raise ValueError("Figures for each row need the data in memory, not in chunks or on Dask.")
        return data

    def _check_loss(self, data: Dataset, loss: float) -> None:
        if not np.isfinite(loss):
            refuse_non_finite(data.features)
        if not abs(loss + (fitted := self._estimate.log_likelihood)) <= 1e-7 * loss:
            raise ValueError(OTHER_DATA.format(f"the log-likelihood is {-loss:.10g}, not {fitted:.10g}"))


def _row_axis(X: Any, n: int) -> dict[str, Sequence[Any]]:
    return {"row": X.index if is_pandas_dataframe(X) else range(n)}


def _gram(scaling: Scaling, part: Rows) -> Array:
    features, weight = part.features.canonical(), part.weight

    def add_up(blocks: Iterator[slice]) -> Any:
        weights = ((rows, weight[rows] if len(weight) else np.ones(rows.stop - rows.start)) for rows in blocks)
        return sum(features.block(rows).gram(own, scaling) for rows, own in weights)

    gram = combine(features.map_blocks(add_up, part.n_threads, 4, 64 * len(scaling.inv_scale)))
    if not np.isfinite(gram).all():
        refuse_non_finite(features)
    return gram
