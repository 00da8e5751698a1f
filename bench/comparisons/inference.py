"""A fit, its summary and the summary's methods, against statsmodels if it is installed."""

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


def after_the_fit(source):
    """Each call that statsmodels also has. Its results are cached, so each of its calls starts from fresh ones."""
    if not find_spec("statsmodels"):
        return
    import statsmodels.api as sm
    from statsmodels.stats.outliers_influence import variance_inflation_factor

    X, y = source.draw(make_data, n=1_000_000, d=15, n_classes=2)
    ours, design = LogisticRegression(C=np.inf).fit(X, y).summary(X, y), sm.add_constant(X)
    logit = sm.Logit(y, design).fit(ours.coef, disp=0)
    glm = sm.GLM(y, design, sm.families.Binomial()).fit(ours.coef)

    def fresh(results):
        results._cache.clear()
        return results

    def prediction():
        found = logit.get_prediction(design)
        return found.conf_int(), found.se

    calls = {
        "predict": (lambda: ours.predict(X).std_err, lambda: prediction()[1]),
        "marginal_effects": (lambda: ours.marginal_effects(X).std_err, lambda: logit.get_margeff().margeff_se),
        "influence": (
            lambda: ours.influence(X, y).cooks_distance,
            lambda: fresh(glm).get_influence().cooks_distance[0],
        ),
        "residuals": (lambda: ours.residuals(X, y), lambda: fresh(logit).resid_dev),
        "variance_inflation": (
            lambda: ours.variance_inflation(X).vif,
            lambda: [variance_inflation_factor(design, j) for j in range(1, design.shape[1])],
        ),
        "compare": (lambda: ours.compare().statistic, lambda: fresh(logit).llr),
    }
    for name, (own, peer) in calls.items():
        (seconds, found), (theirs, expected) = timed(own, 3), timed(peer)
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-12)
        line = f"{name}, {len(y):,} x {X.shape[1]}: {seconds:.3f} s"
        print(f"{line}, statsmodels {theirs:.2f} s: {theirs / seconds:.1f}x (floor 10x)")


PARTS = [main, after_the_fit]
