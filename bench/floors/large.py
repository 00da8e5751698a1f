"""Data larger than memory.

python -m bench.floors.large disk [GB]   fit 8 GB from files in the temporary folder: time, reads and peak memory
python -m bench.floors.large reads       how often each kind of problem is read
python -m bench.floors.large dask        1M x 28 on two worker processes, beside dask-ml
"""

import resource
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np

from fastlogreg import LogisticRegression

from ..clock import timed
from ..problems import GAP, PROBLEMS, dense

ROWS, COLUMNS = 200_000, 28  # of a file


def disk(gigabytes="8"):
    rng = np.random.default_rng(0)
    mixing, coef = (
        rng.standard_normal((COLUMNS, COLUMNS)) * 10 ** rng.uniform(-2, 2, COLUMNS),
        rng.normal(0, 0.3, COLUMNS),
    )
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, str(i)) for i in range(int(float(gigabytes) * 1e9 / (8 * ROWS * COLUMNS)) + 1)]
        for path in paths:
            latent = rng.random((ROWS, COLUMNS)) - 0.5
            np.save(path.with_suffix(".X.npy"), latent @ mixing)
            np.save(path.with_suffix(".y.npy"), 3 * latent @ coef + rng.logistic(size=ROWS) > 0.5)
        for count in 2, len(paths) // 4, len(paths) // 2, len(paths):

            def chunks(count=count):
                return (
                    (np.load(path.with_suffix(".X.npy")), np.load(path.with_suffix(".y.npy"))) for path in paths[:count]
                )

            seconds, model = timed(lambda chunks=chunks: LogisticRegression().fit_chunks(chunks))
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
            size = count * 8 * ROWS * COLUMNS / 1e9
            print(
                f"{size:.1f} GB: {seconds:.1f} s, {model.n_passes_:.0f} reads, process peak {peak:.0f} MB", flush=True
            )


def reads():
    for name in "tall", "tall-f32", "table", "classes", "tall-l1", "text", "text-l1":
        p = PROBLEMS[name]
        X, y = p.make(np.random.default_rng(0))
        chunks = [(X[start : start + 20_000], y[start : start + 20_000]) for start in range(0, len(y), 20_000)]
        model, whole = (
            LogisticRegression(**p.parameters).fit_chunks(chunks),
            LogisticRegression(**p.parameters).fit(X, y),
        )
        found, known = (p.objective(X, y, m.coef_, m.intercept_) for m in (model, whole))
        print(f"{name}: {model.n_passes_:.0f} reads, {found / known - 1:.0e} from the fit in memory", flush=True)


def dask():
    import dask.array as da
    from dask_ml.linear_model import LogisticRegression as Peer
    from distributed import Client, LocalCluster, wait

    p, (X, y) = PROBLEMS["tall"], dense(np.random.default_rng(0), 1_000_000, 28, rank=4)
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster,
        Client(cluster),
    ):
        parts = da.from_array(X, (125_000, -1)).persist(), da.from_array(y, 125_000).persist()
        wait(parts)
        ours, model = timed(lambda: LogisticRegression().fit(*parts), 4)
        enough = p.objective(X, y, model.coef_, model.intercept_) * (1 + GAP)
        print(f"fastlogreg: {ours:.3f} s, {model.n_passes_:.0f} rounds")
        for solver, tols in ("newton", (1, 0.1, 0.01)), ("lbfgs", (1e-4,)):
            for tol in tols:
                theirs, peer = timed(lambda solver=solver, tol=tol: Peer(solver=solver, tol=tol).fit(*parts), 2)
                if reached := p.objective(X, y, peer.coef_, peer.intercept_) <= enough:
                    break
            print(f"dask-ml {solver}: {theirs:.2f} s{', missed' * (not reached)}, {theirs / ours:.1f}x (floor 4x)")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    {"disk": disk, "reads": reads, "dask": dask}[sys.argv[1]](*sys.argv[2:])
