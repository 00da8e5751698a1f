"""Race one problem. Each entrant runs in a forked process, so no library's threads or patches touch another's."""

import hashlib
import json
import multiprocessing
import time
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from threadpoolctl import threadpool_limits

from .. import datasets, real_data
from ..peers import PEERS, TOLERANCES
from ..problems import GAP

OURS = "fastlogreg"
LOG_LIKELIHOOD_GAP = 0.02  # asked of fastlogreg alone, on smooth problems with up to 1000 unknowns
START_UP = 30  # seconds allowed for imports and compiling
CACHE = datasets.ROOT / ".benchmarks" / "race"


class Fit(NamedTuple):
    seconds: float
    value: float
    tol: float | None


def race(name, problem, peers, starts, patience):
    """The problem's entry in the results: each entrant's best time to the optimum, or None if it missed."""
    X, y = problem.X, problem.y
    notes = _notes_path(name, X, y, problem.options)
    known = json.loads(notes.read_text()) if notes.exists() else {"optimum": None, "tol": {}}
    enter = partial(_in_child, problem)
    fits = {OURS: enter(_ours, partial(_at_defaults, known["optimum"] is None), 10 * patience)}
    optimum = min([known["optimum"] or np.inf, *(fit.value for fit in fits[OURS])])
    fits[OURS] = [fit for fit in fits[OURS] if fit.tol is None]
    for peer in peers:
        start = known["tol"].get(peer) or starts.get(peer, 1e-3)
        fits[peer] = enter(PEERS[peer], partial(_at_best_tolerance, optimum, start, peer in known["tol"]), patience)
        optimum = min([optimum, *(fit.value for fit in fits[peer])])

    n_classes, entrants = int(y.max()) + 1, {}
    strict = not problem.l1_ratio and problem.unknowns <= 1000
    for entrant, found in fits.items():
        slack = min(GAP * optimum, LOG_LIKELIHOOD_GAP * problem.C if strict and entrant == OURS else np.inf)
        best = min((fit for fit in found if fit.value <= optimum + slack), default=None)
        entrants[entrant] = best and {"seconds": best.seconds, "gap": best.value / optimum - 1, "tol": best.tol}
        if best and entrant != OURS:
            known["tol"][entrant] = best.tol
    notes.parent.mkdir(parents=True, exist_ok=True)
    notes.write_text(json.dumps(known | {"optimum": optimum}))
    storage = "sparse" if sp.issparse(X) else X.dtype.name
    about = {"shape": X.shape, "storage": storage, "classes": n_classes, "l1_ratio": problem.l1_ratio}
    return about | {"optimum": optimum, "entrants": entrants}


def _notes_path(name, X, y, options):
    """Where the optimum and the tolerances are kept, until the data or the objective change."""
    code = b"".join(Path(module.__file__).read_bytes() for module in (datasets, real_data))
    digest = hashlib.sha256(code + y.tobytes() + repr((X.shape, X[:9].sum(), options)).encode())
    return CACHE / f"{name.replace(':', '-')}-{digest.hexdigest()[:12]}.json"


def _ours(p):
    """Like a peer, but on the data as they come, and at the default tolerance if `tol` is None."""
    from fastlogreg import LogisticRegression

    def fit(tol):
        model = LogisticRegression(**p.options, **({"tol": tol, "max_iter": 300} if tol else {})).fit(p.X, p.y)
        if not tol and not model.converged_:
            raise RuntimeError("fastlogreg reports that it did not converge")
        return model.coef_, model.intercept_

    return fit


def _at_defaults(seek_optimum, attempt):
    for _ in range(15 if attempt(None).seconds < 0.02 else 2):
        attempt(None)
    if seek_optimum:
        attempt(1e-10)


def _at_best_tolerance(optimum, start, settled, attempt):
    """Walk from `start` to the loosest tolerance that counts, and repeat that fit."""

    def counts(fit):
        return fit.value <= optimum * (1 + GAP)

    best = attempt(start)
    if not counts(best):
        best = next(filter(counts, map(attempt, (tol for tol in TOLERANCES if tol < start))), None)
    elif not settled:
        for fit in map(attempt, (tol for tol in reversed(TOLERANCES) if tol > start)):
            if not counts(fit):
                break
            best = fit
    if best and best.seconds < 4:
        for _ in range(15 if best.seconds < 0.02 else 2 if best.seconds < 1 else 1):
            attempt(best.tol)
        with threadpool_limits(1, "blas"):  # which makes some peers faster
            attempt(best.tol)


def _in_child(problem, prepare, plan, patience):
    """The fits that `plan` makes, until it is done or one of them outlasts `patience` seconds."""
    X, y = problem.X, problem.y
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)

    def compete():
        if (fit := prepare(problem)) is None:
            return
        rows = np.union1d(np.arange(0, len(y), 1 + len(y) // 3000), np.unique(y, return_index=True)[1])
        prepare(problem._replace(X=X[rows], y=y[rows]))(1e-2)  # warm up

        def attempt(tol):
            time.sleep(0.15 * (X.size > 1e6))  # for the last scoring's BLAS threads to stop spinning
            start = time.perf_counter()
            solution = fit(tol)
            result = Fit(time.perf_counter() - start, problem.objective(*solution), tol)
            sender.send(result)
            return result

        plan(attempt)

    child, fits = context.Process(target=compete), []
    child.start()
    sender.close()
    try:
        while receiver.poll(patience + START_UP * (not fits)):
            fits.append(receiver.recv())
    except EOFError:
        pass
    finally:
        child.kill()
        child.join()
    return fits
