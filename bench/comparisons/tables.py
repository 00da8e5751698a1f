"""Tables with categorical columns: time against glum if it is installed, memory, formulas, and one row."""

from functools import partial
from timeit import repeat

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss

from fastlogreg import LogisticRegression

from ..measure import peak_megabytes, timed
from ..peers import glum_model, is_installed
from ..problems import GAP, Problem
from ..real_data import flights


def make_table(rng, n, n_numbers, level_counts):
    """Numbers in raw units, and categorical columns whose levels differ widely in frequency."""
    numbers = rng.standard_normal((n_numbers, n))
    score = rng.normal(0, n_numbers**-0.5, n_numbers) @ numbers - 1
    columns = {f"number{j}": values * 10 ** (j % 4) + 50 for j, values in enumerate(numbers)}
    for count in level_counts:
        codes = ((count + 1) ** rng.random(n)).astype(int) - 1
        columns[f"category{count}"] = pd.Categorical.from_codes(codes, [f"level{k}" for k in range(count)])
        score += rng.normal(0, 0.5, count)[codes]
    return pd.DataFrame(columns), (score + rng.logistic(size=n) > 0).astype(int)


def against_glum(name, table, y):
    model = LogisticRegression().fit(table, y)
    ours = timed(lambda: model.fit(table, y), 3)[0]
    if not is_installed("glum"):
        print(f"{name}: {ours:.3f} s; glum is not installed")
        return
    p, tight = Problem(table, y, {}), LogisticRegression(tol=1e-12).fit(table, y)
    enough = p.objective_from(tight.decision_function(table), tight.coef_) * (1 + GAP)
    assert p.objective_from(model.decision_function(table), model.coef_) <= enough
    for tol in 1e-2, 1e-3, 1e-4, 1e-5, 1e-6, 1e-8:
        fit = partial(glum_model(p, tol).fit, table, y)
        theirs, peer = timed(fit)
        if reached := p.objective_from(peer.linear_predictor(table), peer.coef_) <= enough:
            break
    theirs = min(theirs, timed(fit)[0])
    short = "" if reached else ", short of the optimum"
    print(f"{name}: {ours:.3f} s, glum {theirs:.3f} s{short}: {theirs / ours:.1f}x (floor 5x)")


def speed(source):
    against_glum("flights", *flights(source.step))
    table, y = source.draw(make_table, n=500_000, n_numbers=8, level_counts=(4, 12, 50, 1000))
    against_glum(f"{len(y):,} rows, 8 numbers, 4 to 1000 levels", table, y)


def memory(source):
    table, y = source.draw(make_table, n=2_000_000, n_numbers=8, level_counts=(12, 5000))
    LogisticRegression().fit(table[:200_000], y[:200_000])  # loads the kernels
    peak = peak_megabytes(lambda: LogisticRegression().fit(table, y))
    print(f"{len(y):,} rows, 8 numbers, 12 and 5000 levels: {peak:.0f} MB beyond the input (limit 500 MB)")


def formula(source):
    """From the table to the coefficients. Without a penalty, both models have the same optimum."""
    table, y = source.draw(make_table, n=1_000_000, n_numbers=3, level_counts=(4, 12, 20))
    table = table.assign(income=np.exp(table.number0 - 50))
    terms = "bs(number1, df=5) + np.log(income) * category12 + category4 * category20 + number2"
    model = LogisticRegression(C=np.inf, formula=terms).fit(table, y)
    ours = timed(lambda: model.fit(table, y), 3)[0]
    if not is_installed("glum"):
        print(f"formula: {ours:.3f} s; glum is not installed")
        return
    from glum import GeneralizedLinearRegressor

    enough = log_loss(y, model.predict_proba(table)) * (1 + GAP)
    for tol in 1e-2, 1e-3, 1e-4, 1e-5, 1e-6, 1e-8:
        peer = GeneralizedLinearRegressor(family="binomial", formula=terms, drop_first=True, gradient_tol=tol)
        theirs = timed(partial(peer.fit, table, y))[0]
        if reached := log_loss(y, peer.predict(table)) <= enough:
            break
    theirs = min(theirs, timed(partial(peer.fit, table, y))[0])
    short = "" if reached else ", short of the optimum"
    name = f"{len(y):,} rows, a spline and two interactions"
    print(f"{name}: {ours:.3f} s, glum {theirs:.3f} s{short}: {theirs / ours:.1f}x (floor 5x)")


def one_row(source):
    table, y = source.draw(make_table, n=50_000, n_numbers=7, level_counts=(3, 5, 8, 12, 20, 50, 200))
    model, record = LogisticRegression().fit(table, y), table[:1].to_dict("records")[0]
    for name, row in {"categories": table[:1], "text": pd.DataFrame([record]), "a dict": record}.items():
        seconds = min(repeat(partial(model.predict_proba, row), number=200, repeat=10)) / 200
        print(f"one row of 14 columns, {name}: {seconds * 1e3:.3f} ms (limit 0.2 ms)")


PARTS = [speed, memory, formula, one_row]
