"""The `summary` method of an estimator."""

from collections.abc import Callable
from copy import copy
from functools import partial
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from fastlogreg_kernels.threads import thread_count

from ..data import Array, Dataset
from ..data.arguments import label_for, split_named
from ..data.dataset import combine
from ..data.groups import chunk_groups
from ..data.inputs import Classes, as_dataset, as_observed, as_offsets, as_weights
from ..data.memory import MemoryDataset
from ..data.partitions.chunks import Chunks
from ..data.partitions.dask import is_dask
from ..data.partitions.partitioned import Source, as_partitioned
from ..data.partitions.queries import is_chunks, is_query, source_of
from ..data.partitions.reading import Chunk, ChunkReader
from ..data.tables.gaps import to_mean_filled
from ..data.tables.table import as_frame, is_table, to_numpy
from ..inference import likelihood
from ..inference import profile as firth_profile
from ..inference.dispersion import with_dispersion
from ..inference.questions import quietly
from ..inference.request import NAME_GROUPS, OTHER_DATA, FitRecord, Request, check_fit, check_totals
from ..inference.rows import Rows
from ..inference.summary import Summary
from .base import LinearClassifier
from .references import avoiding_separated_references


class InferenceMixin(LinearClassifier):
    """For an estimator whose fit sets `_record`, from `request.record_of`."""

    _record: FitRecord
    converged_: bool

    @avoiding_separated_references
    def summary(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        offset: Any = None,
        trials: Any = None,
        *,
        weight_type: str | None = None,
        cov_type: str | None = None,
        groups: Any = None,
        alpha: float = 0.05,
        base_class: Any = None,
        profile: bool | None = None,
    ) -> Summary:
        """Standard errors, p-values, intervals and tests, for a fit with `C=np.inf` or `firth=True`.

        Parameters
        ----------
        X, y, sample_weight, offset, trials
            As they were passed to `fit`. Other data are refused. Without `y`, `X` is the chunks of `fit_chunks`.
        weight_type : "frequency" or "sampling"
            What the weights mean. It is required if there are any.
        cov_type : "classical", "quasi", "HC0", "HC1", "cluster" or None
            None means "cluster" with `groups`, "HC0" with sampling weights, and otherwise "classical". "quasi"
            multiplies the classical covariance by the dispersion.
        groups : array, str or None
            Each row's cluster, or the name of the column of X that holds it. A query needs a name. Chunks may
            instead each have the key `groups`.
        alpha : float
            Intervals cover 1 - alpha.
        base_class : label or None
            The class that a multinomial model's others are compared with; by default the first.
        profile : bool or None
            For Firth's method: profile-likelihood intervals and p-values, or else Wald's, which are much cheaper.
            None gives profiles, but asks for a choice if they would take minutes.
        """
        check_is_fitted(self, "coef_")
        if (record := getattr(self, "_record", None)) is None:
            raise ValueError("summary needs a model that was fitted to two classes or more, and not set by hand.")
        check_fit(record, self.converged_, self.coef_.shape)
        groups = self._clusters(X, y, sample_weight, offset, trials, groups, cov_type)
        request = Request.checked(
            cov_type, weight_type, groups, alpha, base_class, profile, self.classes_, record["firth"]
        )
        data = self._fitted_data(X, y, sample_weight, offset, trials)
        request.check_data(data, record)
        method = firth_profile if record["firth"] else likelihood
        with quietly():
            estimate = method.estimate(data, to_mean_filled(self._params(), self._schema), record, request)
            estimate = with_dispersion(estimate, data, request)
            # A copy, since a later fit must not change how the summary reads its input.
            return Summary(copy(self), estimate, self.term_names_.tolist(), self.classes_, record, request)

    def _fitted_data(self, X: Any, y: Any, sample_weight: Any, offset: Any, trials: Any) -> Dataset:
        """The input as a dataset, unless its classes or their totals are not those of the fit."""
        data, classes = self._summary_data(X, y, sample_weight, offset, trials)
        if classes.tolist() != self.classes_.tolist():
            raise ValueError(OTHER_DATA.format(f"the classes are {classes.tolist()}, not {self.classes_.tolist()}"))
        check_totals(data, self._record)
        return data

    def _summary_data(
        self, X: Any, y: Any, sample_weight: Any, offset: Any, trials: Any = None
    ) -> tuple[Dataset, Array]:
        """The input as a dataset with the columns of the fit, and its classes."""
        n_threads = thread_count(self.n_threads)
        if source := self._source(X, self._columns(), self._label(X, y), sample_weight, offset, trials):
            data, classes = as_partitioned(
                source, None, self.missing, lambda found: self._schema or found, n_threads, self.cache_size
            )
            if (width := data.features.shape[1]) != self._n_terms:
                raise ValueError(OTHER_DATA.format(f"there are {width} terms, not {self._n_terms}"))
            return data, classes
        if (y := self._label(X, y)) is None:
            raise ValueError("summary needs y, unless X is chunks or a formula has a left side.")
        X, y, sample_weight, offset, trials = split_named(X, **self._per_row(y, sample_weight, offset, trials))
        features = self._known_features(X, self._encoded)
        return as_dataset(features, y, sample_weight, offset, None, n_threads, trials=trials)

    def _label(self, X: Any, y: Any) -> Any:
        return y if is_chunks(X) else label_for(self.formula, y)

    def _source(
        self, X: Any, columns: list[Any] | None, y: Any, sample_weight: Any, offset: Any, trials: Any, **more: Any
    ) -> Source | None:
        """None if X is in memory."""
        n_threads = thread_count(self.n_threads)
        if is_query(X) or is_dask(X):
            return source_of(
                X, columns, n_threads, y=y, sample_weight=sample_weight, offset=offset, trials=trials, **more
            )
        if not is_chunks(X):
            return None
        if any(value is not None for value in (y, sample_weight, offset, trials)):
            raise ValueError("X is chunks, which must hold y, and any weights, offsets and trials, themselves.")
        return Chunks(X, n_threads)

    def _clusters(
        self, X: Any, y: Any, sample_weight: Any, offset: Any, trials: Any, groups: Any, cov_type: str | None
    ) -> Any:
        """`groups` as values or, if partitions hold them, as a `clusters.Scan`."""
        per_row, name = (self._label(X, y), sample_weight, offset, trials), groups if isinstance(groups, str) else None
        if name is not None:
            source = self._source(X, list(dict.fromkeys([*(self._columns() or ()), name])), *per_row)
        elif groups is None:
            keyed = cov_type in (None, "cluster") and is_chunks(X) and ChunkReader(X).starts_with_groups()
            source = self._source(X, None, *per_row) if keyed else None
        elif is_dask(X):
            source = self._source(X, self._columns(), *per_row, groups=groups)
        elif is_dask(groups) or is_query(X):  # whose rows may come in any order
            raise ValueError(NAME_GROUPS)
        else:
            source = None
        if source is None:
            return groups if name is None else _column(X, name)
        return lambda task: _sum(source, partial(_with_clusters, task, self._for_workers(), name))

    def _rows(self, X: Any, sample_weight: Any, offset: Any, trials: Any = None) -> Rows:
        if is_query(X) or is_dask(X) or is_chunks(X):
            raise ValueError("Figures for each row need X in memory. Pass one chunk or partition at a time.")
        self._check_offset(offset)
        _, sample_weight, offset, trials = split_named(X, sample_weight=sample_weight, offset=offset, trials=trials)
        encode = partial(self._known_features, encoder=self._encoded)
        n = (features := encode(X)).shape[0]
        weight, offset = as_weights(sample_weight, n, trials), as_offsets(offset, n, len(self.classes_))
        return Rows(features, weight, offset, thread_count(self.n_threads), X, encode)

    def _sum_rows(self, task: Callable[[Rows], Any], X: Any, sample_weight: Any, offset: Any, trials: Any) -> Any:
        """The sum of the task's results over X, in memory or not. None if it has no rows."""
        if is_chunks(X) and np.isscalar(offset) and not isinstance(offset, str):
            source, common = self._source(X, None, None, sample_weight, None, trials), offset
        else:
            # A source wants a y, so it gets one that is read anyway, or a constant.
            columns, common = self._columns(), None
            y = columns[0] if columns and is_query(X) else 0 if is_dask(X) else None
            source = self._source(X, columns, y, sample_weight, offset, trials)
        if source is None:
            return task(self._rows(X, sample_weight, offset, trials))
        return _sum(source, partial(_on_rows, task, copy(self).set_params(n_threads=source.n_threads), common))


def _sum(source: Source, task: Callable[[Chunk], Any]) -> Any:
    if not isinstance(source, Chunks):
        return source.sum(lambda chunk: chunk, task)
    total: list[Any] = []
    for result in source.reader.read(task):
        total = [combine([*total, result])]
    return total[0] if total else None


def _on_rows(task: Callable[[Rows], Any], model: InferenceMixin, offset: Any, chunk: Chunk) -> Any:
    with np.errstate(all="ignore"):
        return task(model._rows(chunk.X, chunk.sample_weight, chunk.offset if offset is None else offset, chunk.trials))


def _with_clusters(
    task: Callable[[MemoryDataset, Any], Any], model: InferenceMixin, name: str | None, chunk: Chunk
) -> Any:
    groups, rows = (
        chunk_groups(chunk.groups, np.shape(chunk.X)[0]) if name is None else _column(chunk.X, name),
        model._rows(chunk.X, chunk.sample_weight, 0 if chunk.offset is None else chunk.offset, chunk.trials),
    )
    found, y, _, _ = as_observed(chunk.y, None, chunk.trials, len(groups))
    labels = np.union1d(found, model.classes_)  # one that is no class has no weight
    classes = Classes(labels, present=np.isin(labels, model.classes_))
    encoded = classes.apply(y.placed(labels.searchsorted(found), len(labels)), rows.weight, rows.offset)
    with np.errstate(all="ignore"):
        return task(MemoryDataset(rows.features, *encoded, model._record["class_totals"], 1), groups)


def _column(X: Any, name: str) -> Array:
    if not is_table(X) or name not in (frame := as_frame(X)).columns:
        raise ValueError(f"groups names {name!r}, but X is not a table with such a column.")
    return to_numpy(frame.get_column(name).to_native())
