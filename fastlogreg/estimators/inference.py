"""The `summary` method of an estimator."""

from collections.abc import Callable, Mapping
from copy import copy
from functools import partial
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from fastlogreg_kernels.threads import thread_count

from ..data import Array, Dataset
from ..data.dataset import combine
from ..data.inputs import as_dataset, as_offsets, as_weights
from ..data.partitions.chunks import Chunks
from ..data.partitions.dask import DaskPartitions, is_dask
from ..data.partitions.partitioned import as_partitioned
from ..data.partitions.reading import Chunk, ChunkReader
from ..data.tables.gaps import to_mean_filled
from ..inference import likelihood
from ..inference import profile as firth_profile
from ..inference.effects import Rows
from ..inference.questions import quietly
from ..inference.request import OTHER_DATA, FitRecord, Request, check_fit, check_totals
from ..inference.summary import Summary
from .base import LinearClassifier


class InferenceMixin(LinearClassifier):
    """For an estimator whose fit sets `_record`, from `request.record_of`."""

    _record: FitRecord
    converged_: bool

    def summary(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        offset: Any = None,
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
        X, y, sample_weight, offset
            As they were passed to `fit`. Other data are refused. Without `y`, `X` is the chunks of `fit_chunks`.
        weight_type : "frequency" or "sampling"
            What the weights mean. It is required if there are any.
        cov_type : "classical", "HC0", "HC1", "cluster" or None
            None means "cluster" with `groups`, "HC0" with sampling weights, and otherwise "classical".
        groups : array or None
            Each row's cluster.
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
        request = Request.checked(
            cov_type, weight_type, groups, alpha, base_class, profile, self.classes_, record["firth"]
        )
        data = self._fitted_data(X, y, sample_weight, offset)
        request.check_data(data, record)
        method = firth_profile if record["firth"] else likelihood
        with quietly():
            estimate = method.estimate(data, to_mean_filled(self._params(), self._schema), record, request)
            # A copy, since a later fit must not change how the summary reads its input.
            return Summary(copy(self), estimate, self.term_names_.tolist(), self.classes_, record, request)

    def _fitted_data(self, X: Any, y: Any, sample_weight: Any, offset: Any) -> Dataset:
        """The input as a dataset, unless its classes or their totals are not those of the fit."""
        data, classes = self._summary_data(X, y, sample_weight, offset)
        if classes.tolist() != self.classes_.tolist():
            raise ValueError(OTHER_DATA.format(f"the classes are {classes.tolist()}, not {self.classes_.tolist()}"))
        check_totals(data, self._record)
        return data

    def _rows(self, X: Any, sample_weight: Any, offset: Any) -> Rows:
        """Any rows in memory, encoded as those of the fit were."""
        if is_dask(X) or _is_chunks(X):
            raise ValueError("Figures for each row need X in memory. Pass one chunk or partition at a time.")
        self._check_offset(offset)
        features = self._known_features(X, self._encoded)
        n = features.shape[0]
        offsets = as_offsets(offset, n, len(self.classes_))
        return Rows(features, as_weights(sample_weight, n), offsets, thread_count(self.n_threads))

    def _sum_rows(self, task: Callable[[Rows], Any], X: Any, sample_weight: Any, offset: Any) -> Any:
        """The sum of the task's results over X, which may be chunks or a Dask collection. None if it has no rows."""
        if is_dask(X):
            partitions = DaskPartitions(X, 0, sample_weight, offset)  # which wants a y
            return partitions.sum(lambda chunk: chunk, partial(_run, task, self._for_workers(), None))
        if not _is_chunks(X):
            return task(self._rows(X, sample_weight, offset))
        if sample_weight is not None or np.ndim(offset):
            raise ValueError("X is chunks, which must hold any weights and offsets themselves.")
        total: list[Any] = []
        for result in ChunkReader(X).read(partial(_run, task, self, offset)):
            total = [combine([*total, result])]
        return total[0] if total else None

    def _summary_data(self, X: Any, y: Any, sample_weight: Any, offset: Any) -> tuple[Dataset, Array]:
        """The input as a dataset with the columns of the fit, and its classes."""
        n_threads = thread_count(self.n_threads)
        if y is not None and not is_dask(X):
            return as_dataset(self._known_features(X, self._encoded), y, sample_weight, offset, None, n_threads)
        if not is_dask(X) and (hasattr(X, "shape") or sample_weight is not None or offset is not None):
            raise ValueError("summary needs y, unless X is chunks, which then hold any weights and offsets too.")
        source = DaskPartitions(X, y, sample_weight, offset) if is_dask(X) else Chunks(X, n_threads)
        data, classes = as_partitioned(source, None, self.missing, lambda found: self._schema or found, n_threads)
        if data.features.shape[1] != self.coef_.shape[1]:
            raise ValueError(OTHER_DATA.format(f"there are {data.features.shape[1]} terms, not {self.coef_.shape[1]}"))
        return data, classes


def _run(task: Callable[[Rows], Any], model: InferenceMixin, offset: Any, chunk: Chunk) -> Any:
    with np.errstate(all="ignore"):
        return task(model._rows(chunk.X, chunk.sample_weight, chunk.offset if offset is None else offset))


def _is_chunks(X: Any) -> bool:
    """Rather than rows, which may also come as a list."""
    if not isinstance(X, list | tuple):
        return not hasattr(X, "shape") and (callable(X) or hasattr(X, "__next__"))
    first = X[0] if X else ()
    if isinstance(first, Mapping):
        return {"X", "y"} <= first.keys() and np.ndim(first["y"]) > 0
    return isinstance(first, list | tuple) and len(first) == 2 and np.ndim(first[1]) > 0
