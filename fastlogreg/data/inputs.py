"""The door: turn what the user passes into storage, or refuse it with the cause.

A plain numeric array takes one cheap check, and the first pass finds out whether it is finite.
A table is encoded under a schema. Everything else goes to scikit-learn's validation.
"""

from typing import Any, NamedTuple, NoReturn

import numpy as np
import scipy.sparse as sp
from sklearn.utils.validation import check_array

from fastlogreg_kernels import checks
from fastlogreg_kernels.checks import NO_TABLE, NO_VECTOR
from fastlogreg_kernels.threads import thread_count

from ..model import Labels, Target
from .counts import as_trials, encode_counts
from .labels import encode_labels
from .limits import check_size
from .matrices.csc import Csc
from .matrices.dense import Dense
from .matrices.features import Array, Features, Outline, Scorable
from .matrices.formats import as_csr
from .matrices.sparse import Sparse
from .memory import MemoryDataset
from .tables.encoding import encode
from .tables.records import is_records
from .tables.schema import learn, settle, term_names
from .tables.table import Table, is_table, to_numpy

NO_WEIGHT = "Every sample weight is zero: at least one weight must be non-zero, in a row that has trials."


def as_features(X: Any) -> Features:
    if type(X) in (np.ndarray, np.memmap) and X.ndim == 2 and X.dtype.kind in "fiub" and X.size:
        return Dense(np.asarray(X))
    if sp.issparse(X):
        return _as_sparse(X).csr()
    if is_table(X):
        table = Table(X)
        return encode(table, settle(learn(table)), thread_count(None))
    return Dense(as_array(X))


def as_scorable(X: Any) -> Scorable:
    """As `as_features`, for prediction, which needs no copy of a CSC matrix."""
    return _as_sparse(X) if sp.issparse(X) else as_features(X)


def as_table(X: Any, missing: str = "error") -> Table | None:
    """`X` as a table, if it needs a schema: a dense array does only to have its missing values marked."""
    if is_table(X):
        return Table(X)
    return Table(as_array(X)) if missing == "indicator" and not sp.issparse(X) else None


def as_array(X: Any) -> Array:
    if is_records(X):
        raise ValueError("Dicts are only for prediction. To fit, make a table of them, as with pandas.DataFrame(X).")
    if isinstance(X, np.ma.MaskedArray) and np.ma.is_masked(X):
        raise ValueError("X has masked values. Fill them in, or drop their rows.")
    X = check_array(X, ensure_all_finite=False, input_name="X")
    return checks.real_array(X.astype(float) if X.dtype == object else X, "X")


def _as_sparse(X: Any) -> Sparse | Csc:
    # scikit-learn's errors would print the matrix, which can crash on a corrupt one.
    if X.ndim != 2:
        raise ValueError(f"Expected 2D input, but X has shape {X.shape}. Reshape your data.")
    if 0 in X.shape:
        raise ValueError(f"X has {X.shape[0]} sample(s) and {X.shape[1]} feature(s), but needs at least one.")
    if X.dtype.kind not in "fiub":
        raise ValueError(f"X must hold real numbers, not {X.dtype}.")
    if X.format == "csc":
        return Csc(X)
    data, indices, indptr = checks.csr_parts(as_csr(X))
    checks.check_indices(indices, indptr, X.shape[1])
    return Sparse(data, indices, indptr, X.shape[1])


def refuse_non_finite(features: Outline) -> NoReturn:
    """Called once a pass has given NaN, to say why."""
    if found := features.first_non_finite():
        row, column, value = found
        kind = "NaN" if np.isnan(value) else "infinity"
        schema = features.schema
        names = None if schema is None else term_names(schema, features.shape[1])
        name = column if names is None else repr(names[column])
        remedy = "Drop or fill in such values" + ', or fit with missing="indicator"' * (kind == "NaN")
        others = "" if names is None else _non_finite_columns(features, names)
        raise ValueError(f"Input X contains {kind}, first at row {row}, column {name}. {remedy}.{others}")
    raise ValueError("The scores overflowed: X, the weights or the offsets hold values too large for float64.")


def _non_finite_columns(features: Any, names: Array) -> str:
    """A line for NaN and one for infinity, each with all its columns, unless there is only one to name."""
    found = {}
    for kind, test in ("NaN", np.isnan), ("infinity", np.isinf):
        if isinstance(features, Dense):
            found[kind] = names[test(features.X).any(axis=0)]
        else:
            data, indices, _ = features.csr().parts
            found[kind] = names[np.unique(indices[test(data)])]
    lines = (f"\nColumns with {kind}: {', '.join(map(repr, own))}." for kind, own in found.items() if len(own))
    return "".join(lines) if sum(map(len, found.values())) > 1 else ""


def as_weights(sample_weight: Any, n: int, trials: Any = None) -> Array:
    """Each row's weight, for all its trials together."""
    if trials is not None:
        return _times(as_weights(sample_weight, n), as_trials(trials, n))
    if sample_weight is None:
        return NO_VECTOR
    weight = _per_row(sample_weight, "sample_weight", (n,))
    if weight.min() < 0:
        raise ValueError(f"Negative values in sample_weight are not allowed, first at row {np.argmax(weight < 0)}.")
    return weight


def _times(weight: Array, trials: Array) -> Array:
    if len(weight):
        return weight * trials
    return trials if trials[0] != 1 or np.count_nonzero(trials != 1) else NO_VECTOR


def as_offsets(offset: Any, n: int, n_classes: int) -> Array:
    if offset is None:
        return NO_VECTOR if n_classes == 2 else NO_TABLE
    return _per_row(offset, "offset", (n,) if n_classes == 2 else (n, n_classes))


def _per_row(values: Any, name: str, shape: tuple[int, ...]) -> Array:
    if np.isscalar(values):
        values = np.full(shape, values)
    if type(values) is not np.ndarray or values.dtype.kind not in "fiub" or not np.isfinite(values).all():
        values = check_array(to_numpy(values), ensure_2d=False, dtype=np.float64, input_name=name)
    if values.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, not {values.shape}.")
    return checks.doubles(values)


def class_factors(class_weight: Any, classes: Array, totals: Array) -> Array:
    """The factor on each class's rows. "balanced" gives every class the same total weight."""
    if class_weight == "balanced":
        return np.divide(totals.sum() / np.count_nonzero(totals), totals, out=np.zeros(len(totals)), where=totals > 0)
    labels = classes.tolist()
    if (unknown := class_weight.keys() - set(labels)) and not class_weight.keys() >= set(labels):
        raise ValueError(f"class_weight names {list(unknown)}, which are not among the classes {labels}.")
    factors = np.array([class_weight.get(label, 1.0) for label in labels], np.float64)
    if not (np.isfinite(factors) & (factors >= 0)).all():
        raise ValueError("The values of class_weight must be finite and not negative.")
    return factors


class Classes(NamedTuple):
    """How a fit counts each label. Rows in memory, in partitions and in a stream all go through `apply`."""

    labels: Array  # sorted
    factors: Array | None = None  # the class weight of each label
    present: Array | None = None  # which labels are classes of the model, if not all

    @property
    def fitted(self) -> Array:
        return self.labels if self.present is None else self.labels[self.present]

    def encode(self, codes: Array, weight: Array, offset: Any) -> tuple[Target, Array, Array]:
        """As `apply`, from each row's position in `labels`."""
        return self.apply(Labels(codes.astype(np.float64, copy=False)), weight, offset)

    def apply(self, y: Target, weight: Array, offset: Any) -> tuple[Target, Array, Array]:
        """A dataset's y, weight and offset, from a target over all of `labels` and its checked weights."""
        if self.factors is not None:
            y, weight = y.weighted(self.factors, weight)
        return (
            y if self.present is None else y.among(self.present),
            weight,
            as_offsets(offset, len(y), len(self.fitted)),
        )


class Observed(NamedTuple):
    """The checked y, sample weights and trials, before any class weights."""

    labels: Array  # sorted
    y: Target
    weight: Array
    totals: Array  # the weight of each label


def as_observed(y: Any, sample_weight: Any, trials: Any, n: int, n_threads: int = 1) -> Observed:
    if trials is None:
        labels, codes, counts = encode_labels(y, n, n_threads)
        numbers, weight = Labels(codes), as_weights(sample_weight, n)
        return Observed(labels, numbers, weight, numbers.totals(weight, len(labels)) if len(weight) else counts)
    labels, shares = encode_counts(y, trials, n)
    weight = _times(as_weights(sample_weight, n), shares.trials)
    return Observed(labels, shares, weight, shares.totals(weight, len(labels)))


def as_dataset(
    features: Features,
    y: Any,
    sample_weight: Any,
    offset: Any,
    class_weight: Any,
    n_threads: int,
    allow_one_class: bool = False,
    trials: Any = None,
) -> tuple[MemoryDataset, Array]:
    """The checked data, and its classes. A class whose rows all have zero weight is left out, as they are."""
    labels, y, weight, totals = as_observed(y, sample_weight, trials, features.shape[0], n_threads)
    check_size(features, len(labels))
    allow_one_class &= trials is None  # counts list their classes, even those that never occur
    classes, totals = weigh_classes(labels, totals, class_weight, offset is not None, allow_one_class)
    return MemoryDataset(features, *classes.apply(y, weight, offset), totals, n_threads), classes.fitted


def weigh_classes(
    labels: Array, totals: Array, class_weight: Any, has_offset: bool, allow_one_class: bool = False
) -> tuple[Classes, Array]:
    """The labels that have any weight, as classes, and their totals under `class_weight`.

    With `allow_one_class`, all the labels stay if there are several and the sample weights leave just one.
    """
    factors = class_factors(class_weight, labels, totals) if class_weight is not None and totals.any() else None
    weighted = totals if factors is None else factors * totals
    if not weighted.sum() < np.inf:
        raise ValueError("The weights are too large: their sum overflows float64.")
    present = weighted > 0
    if not (n_present := np.count_nonzero(present)):
        raise ValueError(NO_WEIGHT)
    if len(labels) > 1 and (n_present == len(labels) or (allow_one_class and np.count_nonzero(totals) == 1)):
        return Classes(labels, factors), weighted
    if n_present < 2:
        which = "with non-zero weight " * (len(labels) > 1)
        raise ValueError(f"A fit needs two classes or more, but y has only one class {which}({labels[present][0]}).")
    if has_offset:
        raise ValueError(f"The classes {labels[~present].tolist()} have no weight, so offset cannot be matched.")
    return Classes(labels, factors, present), weighted[present]
