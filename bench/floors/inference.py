"""The floors for inference: a fit and its summary, against statsmodels' `Logit` and `MNLogit`.

Run `python -m bench.floors.inference`. statsmodels is skipped if it is not installed.
"""

from importlib.util import find_spec

import numpy as np

from fastlogreg import LogisticRegression

from ..clock import timed


def make_data(n, d, n_classes):
    """Correlated columns."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, d)) + rng.standard_normal((n, 3)) @ rng.standard_normal((3, d))
    scores = X @ rng.standard_normal((d, n_classes))
    return X, (1.5 * scores / scores.std() + rng.gumbel(size=scores.shape)).argmax(axis=1)


def race(n, d, n_classes, floor):
    X, y = make_data(n, d, n_classes)
    ours, summary = timed(lambda: LogisticRegression(C=np.inf).fit(X, y).summary(X, y), 5)
    line = f"{n:,} x {d}, {n_classes} classes: {ours:.3f} s"
    if find_spec("statsmodels"):
        import statsmodels.api as sm

        peer, design = sm.Logit if n_classes == 2 else sm.MNLogit, sm.add_constant(X)
        # Its summary() would also refit the null model; the standard errors alone are the harder comparison.
        theirs, errors = timed(lambda: peer(y, design).fit(disp=0).bse, 2)
        np.testing.assert_allclose(summary.std_err, errors.T, rtol=1e-5)
        line += f", {peer.__name__} {theirs:.2f} s: {theirs / ours:.1f}x (floor {floor}x)"
    print(line)


if __name__ == "__main__":
    race(1_000_000, 28, 2, 15)
    race(100_000, 20, 5, 10)
