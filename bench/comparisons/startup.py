"""Start-up: what the first fit spends compiling, and what a later process pays beside scikit-learn's."""

import os
import subprocess
import sys
import tempfile
import time

FIT = """
import time
import numpy as np
from {package} import LogisticRegression
X = np.random.default_rng(0).standard_normal((1000, 10))
start = time.perf_counter()
LogisticRegression().fit(X, X[:, 0] + X[::-1, 1] > 0).predict_proba(X)
print(time.perf_counter() - start)
"""
ROUNDS = 3


def run(package, **variables):
    """The seconds of a whole process, and of its fit and prediction."""
    start = time.perf_counter()
    printed = subprocess.check_output([sys.executable, "-c", FIT.format(package=package)], env=os.environ | variables)
    return time.perf_counter() - start, float(printed)


def main(source):
    with tempfile.TemporaryDirectory() as cache:
        first = run("fastlogreg", FASTLOGREG_BACKEND="numba", NUMBA_CACHE_DIR=cache)[1]
        print(f"first fit and prediction, on an empty Numba cache: {first:.2f} s (floor: under 5 s)")
        peer = min(run("sklearn.linear_model")[0] for _ in range(ROUNDS))
        print(f"import and a small fit, scikit-learn: {peer:.2f} s")
        for backend in "numba", "cython":
            ours = min(run("fastlogreg", FASTLOGREG_BACKEND=backend, NUMBA_CACHE_DIR=cache)[0] for _ in range(ROUNDS))
            print(f"the same on {backend}: {ours:.2f} s, {ours - peer:+.2f} s (floor: at most +0.7 s)")


PARTS = [main]
