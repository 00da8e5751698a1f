"""Data larger than memory.

disk: fit 8 GB from files in the temporary folder, for time and the process's own memory. parquet: a table of 3M rows
through each reader, beside one read. chunks: from files, beside the fit in memory plus one read. reads: how often each
kind of problem is read without the cache. dask: 1M x 28 on two worker processes, beside dask-ml if it is installed.
"""

import tempfile
from collections import deque
from concurrent import futures
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import psutil
import scipy.sparse as sp

from fastlogreg import LogisticRegression

from ..datasets import dense
from ..measure import timed
from ..problems import GAP, Problem

FILES, ROWS, COLUMNS = 179, 200_000, 28  # 8 GB in all


def _load(files):
    return (((sp.load_npz if X.suffix == ".npz" else np.load)(X), np.load(y)) for X, y in files)


def _drain(read):
    deque(read(), 0)


def _own_peak(call):
    """The most resident megabytes that no file backs, which the system cannot take back; and the result."""
    peak, process = 0, psutil.Process()
    with futures.ThreadPoolExecutor(1) as pool:
        running = pool.submit(call)
        while futures.wait([running], 0.005).not_done:
            memory = process.memory_info()
            peak = max(peak, memory.rss - memory.shared)
    return peak / 1e6, running.result()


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
        for count, cache in (2, {}), (FILES // 4, {}), (FILES // 2, {}), (FILES, {}), (FILES, {"cache_size": None}):
            fit = partial(LogisticRegression(**cache).fit_chunks, partial(_load, files[:count]))
            peak, (seconds, model) = _own_peak(partial(timed, fit))
            size = f"{count * 8 * rows * COLUMNS / 1e9:.1f} GB{' without the cache' * bool(cache)}"
            print(f"{size}: {seconds:.1f} s, {model.n_passes_:.0f} passes, own memory {peak:.0f} MB (floor 1000)")


def parquet(source):
    import duckdb
    import polars as pl
    import pyarrow.dataset
    import pyarrow.parquet

    rng = np.random.default_rng(source.seed)
    X, levels = rng.standard_normal((n := source.rows(3_000_000), 10)), rng.integers(200, size=n)
    y = X @ rng.normal(0, 0.3, 10) + rng.normal(0, 0.5, 200)[levels] + rng.logistic(size=n) > 0
    columns = {f"x{j}": column for j, column in enumerate(X.T)} | {"town": np.char.add("town ", levels.astype(str))}
    with tempfile.TemporaryDirectory() as folder:
        pyarrow.parquet.write_table(pyarrow.table(columns | {"y": y}), path := f"{folder}/table.parquet", 250_000)
        for name, query, read in [
            ("Arrow", arrow := pyarrow.dataset.dataset(path), arrow.to_table),
            ("Polars", lazy := pl.scan_parquet(path), lazy.collect),
            ("DuckDB", relation := duckdb.read_parquet(path), relation.to_arrow_table),
        ]:
            (one, table), ours = timed(read, 3), timed(partial(LogisticRegression().fit, query, "y"), 3)[0]
            whole = timed(partial(LogisticRegression().fit, table, "y"), 2)[0]
            print(f"{name}: {ours:.2f} s, {ours / one:.1f}x one read (floor 4x); the fit in memory takes {whole:.2f} s")


def chunks(source):
    for name in "tall", "text":
        p = source.problem(name)
        edges, model = np.linspace(0, len(p.y), 21).astype(int), LogisticRegression(**p.options)
        save, suffix = (partial(sp.save_npz, compressed=False), "npz") if sp.issparse(p.X) else (np.save, "npy")
        with tempfile.TemporaryDirectory() as folder:
            files = [(Path(folder, f"X{i}.{suffix}"), Path(folder, f"y{i}.npy")) for i in range(20)]
            for (X_file, y_file), rows in zip(files, map(slice, edges, edges[1:]), strict=True):
                save(X_file, p.X[rows])
                np.save(y_file, p.y[rows])
            read = partial(_load, files)
            calls = partial(model.fit_chunks, read), partial(model.fit, p.X, p.y), partial(_drain, read)
            ours, whole, one = (timed(call, 3)[0] for call in calls)
        print(
            f"{name}: {ours:.3f} s, which is one read of {one:.3f} s and {(ours - one) / whole:.1f}x the fit in memory"
            f" (floor 1.5x), or {ours / (one + whole):.1f}x both"
        )


def reads(source):
    for name in "tall", "tall-f32", "table", "classes", "tall-l1", "text", "text-l1":
        p, size = source.problem(name), source.rows(20_000)
        parts = [(p.X[start : start + size], p.y[start : start + size]) for start in range(0, len(p.y), size)]
        model = LogisticRegression(**p.options, cache_size=None).fit_chunks(parts)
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


PARTS = [disk, parquet, chunks, reads, dask]
