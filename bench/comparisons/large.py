"""Data larger than memory.

disk: fit 8 GB from files in the temporary folder, for time, reads and peak memory. reads: how often each kind of
problem is read. dask: 1M x 28 on two worker processes, beside dask-ml if it is installed.
"""

import resource
import tempfile
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from fastlogreg import LogisticRegression

from ..datasets import dense
from ..measure import timed
from ..problems import GAP, Problem

FILES, ROWS, COLUMNS = 179, 200_000, 28  # 8 GB in all


def _load(files):
    return (tuple(map(np.load, pair)) for pair in files)


def disk(source):
    rng, rows = np.random.default_rng(source.seed), source.rows(ROWS)
    mixing = rng.standard_normal((COLUMNS, COLUMNS)) * 10 ** rng.uniform(-2, 2, COLUMNS)
    coef = rng.normal(0, 0.3, COLUMNS)
    with tempfile.TemporaryDirectory() as folder:
        files = [(Path(folder, f"X{i}.npy"), Path(folder, f"y{i}.npy")) for i in range(FILES)]
        for X_file, y_file in files:
            latent = rng.random((rows, COLUMNS)) - 0.5
            np.save(X_file, latent @ mixing)
            np.save(y_file, 3 * latent @ coef + rng.logistic(size=rows) > 0.5)
        for count in 2, FILES // 4, FILES // 2, FILES:
            seconds, model = timed(partial(LogisticRegression().fit_chunks, partial(_load, files[:count])))
            size, peak = count * 8 * rows * COLUMNS / 1e9, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
            print(f"{size:.1f} GB: {seconds:.1f} s, {model.n_passes_:.0f} reads, process peak {peak:.0f} MB")


def reads(source):
    for name in "tall", "tall-f32", "table", "classes", "tall-l1", "text", "text-l1":
        p, size = source.problem(name), source.rows(20_000)
        chunks = [(p.X[start : start + size], p.y[start : start + size]) for start in range(0, len(p.y), size)]
        model = LogisticRegression(**p.options).fit_chunks(chunks)
        gap = p.objective_of(model) / p.objective_of(LogisticRegression(**p.options).fit(p.X, p.y)) - 1
        print(f"{name}: {model.n_passes_:.0f} reads, {gap:.0e} from the fit in memory")


def dask(source):
    import dask.array as da
    from distributed import Client, LocalCluster, wait

    p, size = Problem(*source.draw(dense, n=1_000_000, d=28, rank=4), {}), source.rows(125_000)
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster,
        Client(cluster),
    ):
        parts = da.from_array(p.X, (size, -1)).persist(), da.from_array(p.y, size).persist()
        wait(parts)
        ours, model = timed(lambda: LogisticRegression().fit(*parts), 4)
        enough = p.objective_of(model) * (1 + GAP)
        print(f"fastlogreg: {ours:.3f} s, {model.n_passes_:.0f} rounds")
        if not find_spec("dask_ml"):
            print("dask-ml is not installed")
            return
        from dask_ml.linear_model import LogisticRegression as Peer

        for solver, tols in ("newton", (1, 0.1, 0.01)), ("lbfgs", (1e-4,)):
            for tol in tols:
                theirs, peer = timed(lambda solver=solver, tol=tol: Peer(solver=solver, tol=tol).fit(*parts), 2)
                if reached := p.objective_of(peer) <= enough:
                    break
            print(f"dask-ml {solver}: {theirs:.2f} s{', missed' * (not reached)}, {theirs / ours:.1f}x (floor 4x)")


PARTS = [disk, reads, dask]
