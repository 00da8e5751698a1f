"""Tables printed by Stata, for data that statsmodels ships."""

from importlib.resources import files

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose
from statsmodels.datasets import anes96, spector
from statsmodels.discrete.tests.results.results_discrete import Anes, Spector
from statsmodels.genmod.families import Binomial
from statsmodels.genmod.generalized_linear_model import GLM
from statsmodels.tools import add_constant

from fastlogreg import LogisticRegression


def assert_as_printed(found, printed):
    """To the last printed digit, or to 1e-5."""
    for value, expected in zip(np.ravel(found), np.ravel(printed), strict=True):
        decimals = len(np.format_float_positional(expected).partition(".")[2])
        assert abs(value - expected) <= max(0.5 * 10.0 ** -max(decimals, 2), 1e-5)


def assert_as_stata(X, y, coef, std_err, log_likelihood):
    """Stata prints the intercept last."""
    summary = LogisticRegression(C=np.inf).fit(X, y).summary(X, y)
    assert_as_printed(np.roll(summary.coef, -1, axis=-1), coef)
    assert_as_printed(np.roll(summary.std_err, -1, axis=-1), std_err)
    assert_as_printed(summary.log_likelihood, log_likelihood)


def test_low_birth_weight():
    rows = pd.read_csv(files("statsmodels.genmod.tests.results") / "stata_lbw_glm.csv")
    rows = rows.assign(black=rows.race == "black", other=rows.race == "other")
    X = rows[["age", "lwt", "black", "other", "smoke", "ptl", "ht", "ui"]].astype(float)
    coef = -0.02710031, -0.01515082, 1.26264728, 0.86207916, 0.92334482, 0.54183656, 1.8325178, 0.75851348, 0.46122388
    std_err = 0.0364504, 0.0069259, 0.5264101, 0.4391532, 0.4008266, 0.346249, 0.6916292, 0.4593768, 1.20459
    assert_as_stata(X, rows.low, coef, std_err, -100.7239955662511)


def test_party_identification():
    data, stata = anes96.load_pandas(), Anes.mnlogit_basezero
    assert_as_stata(data.exog, data.endog, stata.params.T, stata.bse.T, stata.llf)


def test_teaching_method():
    data, stata = spector.load_pandas(), Spector.logit
    assert_as_stata(data.exog, data.endog, stata.params, stata.bse, stata.llf)


def test_teaching_method_intervals_and_fit_statistics():
    data, stata = spector.load_pandas(), Spector.logit
    summary = LogisticRegression(C=np.inf).fit(data.exog, data.endog).summary(data.exog, data.endog)
    assert_as_printed(np.roll(summary.conf_int, -1, axis=0), stata.conf_int)
    assert_as_printed(np.roll(summary.p_value, -1), stata.pvalues)
    assert_as_printed(summary.lr_test, [stata.llr, stata.df_model, stata.llr_pvalue])
    found = summary.null_log_likelihood, summary.mcfadden_r2, summary.aic, summary.bic
    assert_as_printed(found, [stata.llnull, stata.prsquared, stata.aic, stata.bic])


def test_firth_is_maximum_likelihood_on_augmented_rows():
    """Each row gains half its leverage as a success, and half as a failure. statsmodels ships no Firth table."""
    data = spector.load_pandas()
    A, y, leverage = add_constant(data.exog.to_numpy()), data.endog.to_numpy(), 0.0
    for _ in range(30):
        peer = GLM((y + leverage / 2) / (1 + leverage), A, Binomial(), var_weights=np.ones(len(y)) + leverage).fit()
        curvature = peer.mu * (1 - peer.mu)
        cov = np.linalg.inv(A.T * curvature @ A)
        leverage = curvature * (A @ cov * A).sum(axis=1)
    summary = LogisticRegression(firth=True).fit(data.exog, y).summary(data.exog, y)
    assert_allclose(summary.coef, peer.params, 1e-6)
    assert_allclose(summary.std_err, np.sqrt(cov.diagonal()), 1e-6)
