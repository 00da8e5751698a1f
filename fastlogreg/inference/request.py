"""What a summary is asked for, and whether the answer would be valid."""

from typing import Any, NamedTuple, NotRequired, TypedDict

import numpy as np

from .. import parameters as rules
from ..data import Array, Dataset
from ..data.groups import group_numbers
from ..solvers import Fit, Settings
from .clusters import Scan

MAX_UNKNOWNS = 5000  # the covariance matrix then takes 200 MB
MAX_CLASSES = 100  # the Hessian costs a Gram matrix for each pair of classes
PROFILE_WORK = 3e10  # rows times the cube of the terms, beyond which profiles take minutes

COV_TYPE = rules.NONE | rules.one_of(["classical", "quasi", "HC0", "HC1", "cluster"])
WEIGHT_TYPE = rules.NONE | rules.one_of(["frequency", "sampling"])
ALPHA = rules.number("a number between 0 and 1", lambda value: 0 < value < 1)
OTHER_DATA = (
    "These are not the data that were fitted: {}. Pass summary the same X, y, sample_weight, offset and trials as"
    " fit, or fit again."
)
NAME_GROUPS = "Unless the data are in memory, groups must name a column, or be a key of each chunk or a Dask array."


class FitRecord(TypedDict):
    """What a fit leaves for its summary, since the parameters may be changed in between."""

    penalised: bool
    class_weighted: bool
    firth: bool
    fit_intercept: bool
    bounds: tuple[Array, Array] | None
    tol: float
    class_totals: Array
    last_values: list[float]  # of the objective
    separation: NotRequired[Array | None]  # the direction that the fit found, laid out like its parameters


def record_of(data: Dataset, settings: Settings, fit: Fit, class_weighted: bool, firth: bool) -> FitRecord:
    penalised = not firth and settings.strength > 0 and (settings.factor is None or bool(settings.factor.any()))
    return FitRecord(
        penalised=penalised,
        class_weighted=class_weighted,
        firth=firth,
        fit_intercept=settings.fit_intercept,
        bounds=settings.bounds,
        tol=settings.tol,
        class_totals=data.class_totals,
        last_values=[float(value) for value, _ in fit.history[-2:]],
        separation=fit.separation.direction if fit.separation else None,
    )


def check_fit(record: FitRecord, converged: bool, shape: tuple[int, int]) -> None:
    """Refuse, before any data are read, a fit whose p-values would be wrong or too costly. `shape` is `coef_`'s."""
    call = "LogisticRegression(C=np.inf).fit(X, y).summary(X, y)"
    if record["class_weighted"]:
        raise ValueError(
            "summary needs a fit without class_weight: class weights change the class shares that the model"
            f" estimates, and are not counts of rows, so the usual p-values would be wrong. Use {call}; for rare"
            ' events add firth=True, and to undo sampling pass sample_weight with weight_type="sampling".'
        )
    if record["penalised"]:
        raise ValueError(
            "summary needs an unpenalised fit, and any finite C, such as the default C=1, is a penalty. It shrinks"
            f" the coefficients, so the usual p-values and intervals would be wrong. Use {call}, or firth=True if the"
            " classes are separated or events are rare."
        )
    if (unknowns := shape[0] * (shape[1] + 1)) > MAX_UNKNOWNS or shape[0] > MAX_CLASSES:
        raise ValueError(
            f"summary takes up to {MAX_UNKNOWNS} terms (counted once for each class, if there are more than two) and"
            f" {MAX_CLASSES} classes, but this model has {unknowns} and {max(shape[0], 2)}."
        )
    if not converged and record.get("separation") is None:
        raise ValueError(
            "summary needs a fit that converged, or that found the classes separated; the fit's ConvergenceWarning says"
            " why this one stopped." + " If it names separation, fit again." * ("separation" not in record)
        )


def check_totals(data: Dataset, record: FitRecord) -> None:
    totals, fitted = data.class_totals, record["class_totals"]
    if totals.shape != fitted.shape or not np.allclose(totals, fitted, rtol=1e-9, atol=0):
        raise ValueError(OTHER_DATA.format(f"the classes' totals are {totals.tolist()}, not {fitted.tolist()}"))


class Request(NamedTuple):
    cov_type: str
    weight_type: str | None
    groups: Array | Scan | None  # each row's cluster number, or a pass over partitions that knows their clusters
    alpha: float
    base: int  # the number of the class that the others are compared with
    profile: bool | None

    @classmethod
    def checked(
        cls,
        cov_type: str | None,
        weight_type: str | None,
        groups: Any,
        alpha: float,
        base_class: Any,
        profile: bool | None,
        classes: Array,
        firth: bool,
    ) -> "Request":
        COV_TYPE.check("cov_type", cov_type)
        WEIGHT_TYPE.check("weight_type", weight_type)
        ALPHA.check("alpha", alpha)
        (rules.NONE | rules.FLAG).check("profile", profile)
        cov_type = cov_type or (
            "cluster" if groups is not None else "HC0" if weight_type == "sampling" else "classical"
        )
        if (cov_type == "cluster") != (groups is not None):
            raise ValueError('cov_type="cluster" and groups, which gives each row\'s cluster, go only with each other.')
        if firth and (cov_type != "classical" or weight_type == "sampling"):
            raise ValueError("Firth's method has no robust or clustered errors, and takes weights as frequencies.")
        if profile and not firth:
            raise ValueError("Profile intervals need a fit with firth=True. Leave profile out to get Wald's.")
        if weight_type == "sampling" and cov_type in ("classical", "quasi"):
            kind = cov_type.capitalize()
            raise ValueError(f'{kind} errors are wrong under sampling weights. Leave cov_type out, or use "HC0".')
        labels = classes.tolist()
        if base_class is not None and base_class not in (allowed := labels if len(labels) > 2 else labels[:1]):
            raise ValueError(f"base_class must be one of {allowed}, not {base_class!r}.")
        base = 0 if base_class is None else labels.index(base_class)
        numbers = groups if groups is None or callable(groups) else group_numbers(groups)[0]
        return cls(cov_type, weight_type, numbers, alpha, base, profile)

    def check_data(self, data: Dataset, record: FitRecord) -> None:
        if not data.random_access and record["firth"]:
            raise ValueError("Firth's method needs the data in memory, not in chunks or on Dask.")
        if isinstance(self.groups, np.ndarray):
            if not data.random_access:
                raise ValueError(NAME_GROUPS)
            if len(self.groups) != data.features.shape[0]:
                raise ValueError(
                    f"groups must have {data.features.shape[0]} values, one a row, not {len(self.groups)}."
                )
        n, d = data.features.shape
        if record["firth"] and self.profile is None and n * d**3 > PROFILE_WORK:
            raise ValueError(
                f"Profile intervals for {d} terms on {n:,} rows would take minutes or more. Pass profile=True to wait"
                " for them, or profile=False for Wald's, which are close for terms with many events."
            )

    def check_weights(self, weighted: bool) -> None:
        if weighted and self.weight_type is None:
            raise ValueError(
                'Say what the weights mean: weight_type="frequency" if each counts identical rows, or'
                ' weight_type="sampling" if rows stand for others that were not observed (a survey, undersampling).'
                " The standard errors differ."
            )
