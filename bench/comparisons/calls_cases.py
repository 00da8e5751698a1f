"""Each public call as `prepare(job, hold, cache) -> (ours, peer's name, peer's call)`, or None if it does not apply.

`hold` gives X as the user holds it. A peer gets that same X, or the plain one if it cannot take Dask's. `cache` lasts
while the job stays the same.
"""

from functools import partial

import dask.array as da
import numpy as np
import scipy.sparse as sp
from scipy.special import expit
from sklearn import linear_model

import fastlogreg_kernels as kernels
from fastlogreg import LogisticRegression, LogisticRegressionCV, SGDLogisticRegression, logistic_path

from ..measure import timed
from ..peers import PEERS, TOLERANCES, is_installed
from ..problems import GAP

NO_PEER = None, None
PATIENCE = 20  # seconds, after which a peer is given no tighter tolerance
DENSE_PEERS = "intelex-lbfgs", "glum", "sklearn-newton-cholesky"  # not tried on sparse jobs
FIT_PEERS = (
    *("intelex-lbfgs", "glum", "adelie-serial"),
    *("sklearn-newton-cg", "sklearn-newton-cholesky", "sklearn-lbfgs", "sklearn-liblinear", "scipy"),
)


def is_dask(X):
    return isinstance(X, da.Array)


def _peer_fit(name, tol, job, X):
    """Unlike in the race, the peer's conversion of X is timed."""
    return PEERS[name](job._replace(X=X))(tol)


def _fastest_peer(job, optimum):
    """The name of the fastest to come within `GAP` of the optimum, and its fit of an X. None if there is none."""
    best, winner = PATIENCE, None
    for name in filter(is_installed, FIT_PEERS):
        if (sp.issparse(job.X) and name in DENSE_PEERS) or not PEERS[name](job):
            continue
        for tol in TOLERANCES:
            fit = partial(_peer_fit, name, tol, job)
            seconds, model = timed(partial(fit, job.X), 1 + (tol == TOLERANCES[0]), 0.02)
            if seconds < best and job.objective(*model) <= optimum * (1 + GAP):
                best, winner = seconds, (name, fit)
            if seconds >= best:
                break
    return winner


def _fit(job, X, **options):
    return LogisticRegression(**job.options | options).fit(X, job.labels, **job.rows)


def _rows(job, rows):
    return {name: values[rows] for name, values in job.rows.items()}


def fit(job, hold, cache, peers):
    X = hold(job.X)
    if not cache:
        exact = _fit(job, job.X, tol=1e-11)
        cache["optimum"] = job.objective_of(exact)
        cache["peer"] = peers and _fastest_peer(job, cache["optimum"])
    model = _fit(job, X)
    assert job.objective_of(model) <= cache["optimum"] * (1 + GAP)
    name, peer = cache["peer"] if cache["peer"] and not is_dask(X) else NO_PEER
    return partial(_fit, job, X), name, peer and partial(peer, X)


def fit_chunks(job, hold, cache, peers):
    """No peer reaches the optimum from chunks."""
    parts = [slice(start, start + len(job.y) // 5) for start in range(0, len(job.y), len(job.y) // 5)]
    chunks = [{"X": hold(job.X[rows]), "y": job.labels[rows]} | _rows(job, rows) for rows in parts]
    if not is_dask(chunks[0]["X"]):
        return partial(LogisticRegression(**job.options).fit_chunks, chunks), *NO_PEER


def _sgd_pair(job, **options):
    shared = {"alpha": 1e-4, "l1_ratio": job.options.get("l1_ratio", 0), "random_state": 0} | options
    peer = linear_model.SGDClassifier("log_loss", penalty="l1" if shared["l1_ratio"] else "l2", **shared)
    return SGDLogisticRegression(standardize="standardize" in job.options, **shared), peer


def sgd_fit(job, hold, cache, peers):
    """Five epochs."""
    if not is_dask(X := hold(job.X)) and "bounds" not in job.options:
        ours, peer = (partial(m.fit, X, job.labels, **job.rows) for m in _sgd_pair(job, max_iter=5, tol=None))
        return ours, *(NO_PEER if "offset" in job.rows else ("SGDClassifier", peer))


def partial_fit(job, hold, cache, peers):
    """One more batch of a hundredth of the rows."""
    rows = slice(0, len(job.y) // 100)
    if not is_dask(X := hold(job.X[rows])) and "bounds" not in job.options:
        batch = {"X": X, "y": job.labels[rows], "classes": np.unique(job.labels)} | _rows(job, rows)
        ours, peer = (partial(model.partial_fit, **batch) for model in _sgd_pair(job))
        return ours, *(NO_PEER if "offset" in job.rows else ("SGDClassifier", peer))


def _predicting(method, job, hold, cache, peers):
    if job.options.keys() == {"C"} and "sample_weight" not in job.rows:
        X = hold(job.X)
        model = _fit(job, X, tol=1e-3)
        ours = partial(getattr(model, method), X, **job.rows)
        if is_dask(X):
            return lambda: ours().compute(), *NO_PEER
        return ours, *(NO_PEER if job.rows else ("sklearn", partial(getattr(model.to_sklearn(), method), X)))


def _grid(job):
    return job.options["C"] * np.geomspace(0.01, 1, 10), {k: v for k, v in job.options.items() if k != "C"}


def path(job, hold, cache, peers):
    """Ten values of C. The `paths` command races adelie."""
    if not is_dask(X := hold(job.X)):
        Cs, options = _grid(job)
        return partial(logistic_path, X, job.labels, Cs=Cs, **{"l1_ratio": 0} | options, **job.rows), *NO_PEER


def cross_validation(job, hold, cache, peers):
    """Three folds and ten values of C. The peer runs at its default tolerance, which is short of the optimum."""
    if not is_dask(X := hold(job.X)):
        Cs, options = _grid(job)
        shared = {"Cs": Cs, "l1_ratios": [options.pop("l1_ratio", 0)], "cv": 3, "scoring": "neg_log_loss"}
        ours = partial(LogisticRegressionCV(**shared, **options).fit, X, job.labels, **job.rows)
        solver = "liblinear" if shared["l1_ratios"][0] else "lbfgs"
        peer = linear_model.LogisticRegressionCV(solver=solver, use_legacy_attributes=False, **shared)
        able = not options and "offset" not in job.rows
        return ours, *(("sklearn", partial(peer.fit, X, job.labels, **job.rows)) if able else NO_PEER)


def summary(job, hold, cache, peers):
    """With its fit."""
    import statsmodels.api as sm

    def theirs():
        family = sm.Logit if job.y.max() == 1 else sm.MNLogit
        return family(job.y, sm.add_constant(job.X), **job.rows).fit(disp=0).bse

    def ours():
        return _fit(job, X, C=np.inf).summary(X, job.labels, **job.rows, **kind)

    if not sp.issparse(job.X) and "l1_ratio" not in job.options:
        X, kind = hold(job.X), {"weight_type": "frequency"} if "sample_weight" in job.rows else {}
        return ours, *(NO_PEER if kind or "bounds" in job.options or is_dask(X) else ("statsmodels", theirs))


def _kernel_input(job, hold):
    X = hold(job.X)
    plain = job.options.keys() == {"C"} and job.names is None and job.y.max() == 1
    return X if plain and isinstance(X, np.ndarray | sp.csr_array) else None


def loss_grad(job, hold, cache, peers):
    def theirs():
        z, weight = X @ coef + job.rows.get("offset", 0), job.rows.get("sample_weight", 1)
        return (weight * (np.logaddexp(0, z) - z * y)).sum(), X.T @ (weight * (expit(z) - y)).astype(coef.dtype)

    if (X := _kernel_input(job, hold)) is not None:
        y, coef = 1.0 * job.y, np.full(X.shape[1], 0.01, np.float32 if X.dtype == np.float32 else float)
        return partial(kernels.loss_grad, X, y, coef, **job.rows), "NumPy", theirs


def sgd_epoch(job, hold, cache, peers):
    if (X := _kernel_input(job, hold)) is not None and "offset" not in job.rows:
        options = {"learning_rate": "constant", "eta0": 1e-3, "max_iter": 1, "tol": None, "shuffle": False}
        peer = linear_model.SGDClassifier("log_loss", penalty="elasticnet", **options)
        ours = partial(kernels.sgd_epoch, X, job.y, np.zeros(X.shape[1]), eta=1e-3, l1=1e-5, l2=1e-4, **job.rows)
        return ours, "SGDClassifier", partial(peer.fit, X, job.y, **job.rows)


METHODS = "decision_function", "predict", "predict_proba", "predict_log_proba"
CALLS = {call.__name__: call for call in (fit, fit_chunks, sgd_fit, partial_fit)}
CALLS |= {method: partial(_predicting, method) for method in METHODS}
CALLS |= {call.__name__: call for call in (path, cross_validation, summary, loss_grad, sgd_epoch)}
