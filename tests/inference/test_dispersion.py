"""The summary of counts, against statsmodels' binomial GLM and against the expanded rows."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.stats import multinomial
from sklearn.exceptions import ConvergenceWarning

from fastlogreg import LogisticRegression

STAR = sm.datasets.star98.load_pandas()
X, COUNTS = STAR.exog, STAR.endog.to_numpy()
DATA = {"X": X, "y": COUNTS[:, 0], "trials": COUNTS.sum(axis=1)}
GROUPS = np.arange(len(X)) % 50


def glm(columns=X, **options):
    return sm.GLM(COUNTS, sm.add_constant(columns).to_numpy(), sm.families.Binomial(), **options)


def summary(data=DATA, **options):
    return LogisticRegression(C=np.inf).fit(**data).summary(**data, **options)


def test_star98():
    ours, theirs = summary(), glm().fit(tol=1e-12)
    assert_allclose(ours.coef, theirs.params, rtol=1e-6)
    assert_allclose(ours.std_err, theirs.bse, rtol=1e-5)
    assert_allclose(
        [ours.deviance, ours.aic, ours.bic, ours.log_likelihood, ours.null_log_likelihood, ours.n_obs],
        [theirs.deviance, theirs.aic, theirs.bic_llf, theirs.llf, theirs.llnull, theirs.nobs],
    )
    assert_allclose(ours.dispersion, theirs.pearson_chi2 / theirs.df_resid)
    assert "deviance 4078.765, dispersion 14.37" in repr(ours)
    for kind in "deviance", "pearson", "response":
        assert_allclose(ours.residuals(**DATA, kind=kind), getattr(theirs, f"resid_{kind}"), atol=1e-6)
    influence, reference = ours.influence(**DATA), theirs.get_influence()
    assert_allclose(influence.leverage, reference.hat_matrix_diag, rtol=1e-5)
    assert_allclose(influence.cooks_distance, reference.cooks_distance[0], rtol=1e-4)
    smaller, dropped = glm(X.iloc[:, 1:]).fit(), ours.drop1(**DATA)
    assert_allclose([dropped.aic[0], dropped.statistic[0]], [smaller.aic, smaller.deviance - theirs.deviance])
    assert_allclose(ours.compare(summary(DATA | {"X": X.iloc[:, 1:]})).statistic, dropped.statistic[0])


def test_quasi_and_robust_errors():
    plain = glm().fit(tol=1e-12)
    assert_allclose(summary(cov_type="quasi").std_err, plain.bse * (plain.pearson_chi2 / plain.df_resid) ** 0.5, 1e-5)
    assert_allclose(summary(cov_type="HC0").std_err, glm().fit(cov_type="HC0").bse, rtol=1e-5)
    clustered = glm().fit(cov_type="cluster", cov_kwds={"groups": GROUPS})
    assert_allclose(summary(groups=GROUPS).std_err, clustered.bse, rtol=1e-5)


@pytest.mark.parametrize("cov_type", ["quasi", "HC1"])
def test_frequency_weights_repeat_rows(cov_type):
    weight = np.arange(len(X)) % 3
    rows, data = np.repeat(np.arange(len(X)), weight), DATA | {"sample_weight": weight}
    ours = summary(data, weight_type="frequency", cov_type=cov_type)
    long = summary({name: np.asarray(values)[rows] for name, values in DATA.items()}, cov_type=cov_type)
    for name in "std_err", "deviance", "dispersion", "bic", "n_obs":
        assert_allclose(getattr(ours, name), getattr(long, name), rtol=1e-5)
    with pytest.raises(ValueError, match="Say what the weights mean"):
        summary(data)
    with pytest.raises(ValueError, match="Quasi errors are wrong"):
        summary(data, weight_type="sampling", cov_type="quasi")


@pytest.mark.parametrize(("n_classes", "firth"), [(2, True), (3, False)])
def test_against_the_expanded_rows(n_classes, firth):
    rng = np.random.default_rng(0)
    X, trials = rng.normal(size=(80, 2)), rng.integers(0, 8, 80)
    counts = rng.multinomial(trials, np.full(n_classes, 1 / n_classes))
    rows, labels = np.divmod(np.repeat(np.arange(counts.size), counts.ravel()), n_classes)
    model = LogisticRegression(C=np.inf, firth=firth)
    long, ours = model.fit(X[rows], labels).summary(X[rows], labels), model.fit(X, counts, trials=trials)
    ours = ours.summary(X, counts, trials=trials)
    for name in "conf_int", "p_value", "lr_test":
        assert_allclose(getattr(ours, name), getattr(long, name), atol=1e-5)
    assert_allclose(ours.marginal_effects(X, trials=trials).effect, long.marginal_effects(X[rows]).effect, atol=1e-6)
    assert_allclose(ours.variance_inflation(X, trials=trials).vif, long.variance_inflation(X[rows]).vif)
    proba, used = model.predict_proba(X), trials > 0
    assert_allclose(ours.log_likelihood, multinomial.logpmf(counts, trials, proba).sum())
    expected = (trials[:, None] * proba)[used]
    pearson = ((counts[used] - expected) ** 2 / expected).sum()
    assert_allclose(ours.dispersion, pearson / ((used.sum() - 3) * (n_classes - 1)), rtol=1e-6)


def test_a_separated_row_counts_in_no_dispersion():
    flag = np.arange(len(X)) == 0
    with pytest.warns(ConvergenceWarning, match="separated"):
        ours = summary(DATA | {"X": X.assign(flag=flag), "y": DATA["y"] * ~flag}, cov_type="quasi")
    rest = summary({name: values[1:] for name, values in DATA.items()}, cov_type="quasi")
    assert_allclose(ours.std_err[:-1], rest.std_err, rtol=1e-5)
    assert_allclose([ours.deviance, ours.log_likelihood], [rest.deviance, rest.log_likelihood])


def test_a_saturated_model_has_no_dispersion():
    data = {"X": [[0], [1]], "y": [3, 5], "trials": 9}
    assert np.isnan(summary(data).dispersion)
    with pytest.raises(ValueError, match="more rows than terms"):
        summary(data, cov_type="quasi")


@pytest.mark.parametrize("options", [{"cov_type": "quasi"}, {"groups": "LOWINC"}])
def test_named_columns_in_chunks_and_queries(options):
    table, named = pd.concat((X.iloc[:, :3], STAR.endog), axis=1), {"y": ["NABOVE", "NBELOW"], "trials": "n"}
    table["n"] = DATA["trials"]
    whole, chunks = summary({"X": table} | named, **options), [{"X": table[k::2]} | named for k in range(2)]
    model = LogisticRegression(C=np.inf).fit_chunks(chunks)
    for ours in model.summary(chunks, **options), model.summary(pl.from_pandas(table).lazy(), **named, **options):
        assert_allclose(ours.std_err, whole.std_err, rtol=1e-5)
        assert_allclose(ours.aic, whole.aic)
        assert_allclose(ours.marginal_effects(chunks).effect, whole.marginal_effects(table, trials="n").effect, 1e-5)
    labelled = [(X.iloc[k::2, :3].assign(y=GROUPS[k::2] < 20), "y") for k in range(2)]
    assert model.fit_chunks(labelled).summary(labelled, **options).n_obs == len(X)
