"""Tables printed by Stata, R and textbooks."""

import json

import numpy as np
import pandas as pd
import pytest

from fastlogreg import LogisticRegression
from reference import real_data


def assert_as_printed(found, printed):
    """To the last printed digit, or to 1e-5."""
    for value, expected in zip(np.ravel(found), np.ravel(printed), strict=True):
        decimals = len(np.format_float_positional(expected).partition(".")[2])
        assert abs(value - expected) <= max(0.5 * 10.0 ** -max(decimals, 2), 1e-5)


@pytest.mark.parametrize("name", ["lbw", "saheart_4_2", "ucla", "anes96", "sex2", "endometrial"])
def test_published_table(name):
    table = json.loads(real_data("published/tables.json").read_text())[name]
    path = real_data(f"published/{table['file']}")
    rows = pd.read_csv(path, sep=table.get("sep", ","), quotechar=table.get("quotechar", '"'))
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
