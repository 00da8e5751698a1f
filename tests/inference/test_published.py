"""Tables printed by Stata, R and textbooks."""

import json
from importlib.resources import files

import numpy as np
import pandas as pd
import pytest
from statsmodels.datasets import anes96, spector
from statsmodels.discrete.tests.results.results_discrete import Anes, Spector

from fastlogreg import LogisticRegression
from reference import real_data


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


@pytest.mark.parametrize("name", ["saheart_4_2", "ucla", "sex2", "endometrial"])
def test_table_whose_data_statsmodels_lacks(name):
    table = json.loads(real_data("published/tables.json").read_text())[name]
    path = real_data(f"published/{table['file']}")
    rows = pd.read_csv(path)
    X = pd.DataFrame({term: rows.eval(term).astype(float) for term in table["terms"] if term != "1"})
    y = rows[table["y"]]
    summary = LogisticRegression(C=np.inf, firth=table.get("firth", False)).fit(X, y).summary(X, y)
    order = [summary.terms.index("intercept" if term == "1" else term) for term in table["terms"]]
    assert_as_printed(summary.coef[..., order], table["coef"])
    assert_as_printed(summary.std_err[..., order], table["se"])
    others = {
        "profile_ci": summary.conf_int[..., order, :],
        "loglik": summary.log_likelihood,
        "penalized_loglik": summary.penalised_log_likelihood,
        "null_deviance": -2 * summary.null_log_likelihood,
    }
    for key in others.keys() & table.keys():
        assert_as_printed(others[key], table[key])
