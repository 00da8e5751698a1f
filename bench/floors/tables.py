"""The floors for tables: 5x glum on the same categorical table, and 2M rows in under 500 MB beyond the input.

Run `python -m bench.floors.tables`. glum is skipped if it is not installed.
"""

import runpy
import tracemalloc
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss

from fastlogreg import LogisticRegression

from ..clock import timed
from ..problems import GAP


def make_table(n, n_numbers, level_counts):
    """Numbers in raw units, and categorical columns whose levels differ widely in frequency."""
    rng = np.random.default_rng(0)
    numbers = rng.standard_normal((n_numbers, n))
    score = rng.normal(0, n_numbers**-0.5, n_numbers) @ numbers - 1
    columns = {f"number{j}": values * 10 ** (j % 4) + 50 for j, values in enumerate(numbers)}
    for count in level_counts:
        codes = ((count + 1) ** rng.random(n)).astype(int) - 1
        columns[f"category{count}"] = pd.Categorical.from_codes(codes, [f"level{k}" for k in range(count)])
        score += rng.normal(0, 0.5, count)[codes]
    return pd.DataFrame(columns), (score + rng.logistic(size=n) > 0).astype(int)


def objective(y, probabilities, coef):
    return log_loss(y, probabilities, normalize=False) + (coef**2).sum() / 2


def against_glum(name, table, y):
    model = LogisticRegression().fit(table, y)
    ours = timed(lambda: model.fit(table, y), 3)[0]
    if not find_spec("glum"):
        print(f"{name}: {ours:.3f} s; glum is not installed")
        return
    from glum import GeneralizedLinearRegressor

    tight = LogisticRegression(tol=1e-12).fit(table, y)
    enough = objective(y, tight.predict_proba(table), tight.coef_) * (1 + GAP)
    assert objective(y, model.predict_proba(table), model.coef_) <= enough
    for tol in 1e-2, 1e-3, 1e-4, 1e-5, 1e-6, 1e-8:
        peer = GeneralizedLinearRegressor(family="binomial", alpha=1 / len(y), l1_ratio=0, gradient_tol=tol)
        theirs = timed(lambda peer=peer: peer.fit(table, y))[0]
        if reached := objective(y, peer.predict(table), peer.coef_) <= enough:
            break
    theirs = min(theirs, timed(lambda: peer.fit(table, y))[0])
    short = "" if reached else ", short of the optimum"
    print(f"{name}: {ours:.3f} s, glum {theirs:.3f} s{short}: {theirs / ours:.1f}x (floor 5x)")


def memory():
    table, y = make_table(2_000_000, 8, (12, 5000))
    LogisticRegression().fit(table[:200_000], y[:200_000])  # loads the kernels
    tracemalloc.start()  # NumPy reports to it, and the kernels allocate nothing
    LogisticRegression().fit(table, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    print(f"2M rows, 8 numbers, 12 and 5000 levels: {peak / 1e6:.0f} MB beyond the input (limit 500 MB)")


if __name__ == "__main__":
    flights, late = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "flights.py"))["load"]()
    against_glum("flights", flights, late.to_numpy(int))
    against_glum("500k rows, 8 numbers, 4 to 1000 levels", *make_table(500_000, 8, (4, 12, 50, 1000)))
    memory()
