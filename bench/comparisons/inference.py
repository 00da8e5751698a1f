"""A fit and its summary, against statsmodels' `Logit` and `MNLogit` if it is installed."""

from importlib.util import find_spec

import numpy as np

from fastlogreg import LogisticRegression

from ..datasets import class_labels
from ..measure import timed


def make_data(rng, n, d, n_classes):
    """Correlated columns."""
    X = rng.standard_normal((n, d)) + rng.standard_normal((n, 3)) @ rng.standard_normal((3, d))
    return X, class_labels(rng, X, n_classes, 1.5)


def compare(source, n, d, n_classes, floor):
    X, y = source.draw(make_data, n=n, d=d, n_classes=n_classes)
    ours, summary = timed(lambda: LogisticRegression(C=np.inf).fit(X, y).summary(X, y), 5)
    line = f"{len(y):,} x {d}, {n_classes} classes: {ours:.3f} s"
    if find_spec("statsmodels"):
        import statsmodels.api as sm

        peer, design = sm.Logit if n_classes == 2 else sm.MNLogit, sm.add_constant(X)
        # Its summary() would also refit the null model; the standard errors alone are the harder comparison.
        theirs, errors = timed(lambda: peer(y, design).fit(disp=0).bse, 2)
        np.testing.assert_allclose(summary.std_err, errors.T, rtol=1e-5)
        line += f", {peer.__name__} {theirs:.2f} s: {theirs / ours:.1f}x (floor {floor}x)"
    print(line)


def main(source):
    compare(source, 1_000_000, 28, 2, 15)
    compare(source, 100_000, 20, 5, 10)


PARTS = [main]
