"""Predictions, effects, tests and diagnostics, against statsmodels or against their definitions."""

import pickle
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
import statsmodels.api as sm
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy.special import softmax
from statsmodels.stats.outliers_influence import variance_inflation_factor

from fastlogreg import LogisticRegression
from reference import make_dense

FORMULA = "bs(age, df=4) + np.log(income) * plan + C(month) + debt"
storages = pytest.mark.parametrize("storage", [np.asarray, sp.csr_array])


def summarize(*data, model=(), **options):
    return LogisticRegression(C=np.inf, **dict(model)).fit(*data).summary(*data, **options)


def glm(X, y, weight=None, offset=None, **options):
    model = sm.GLM(y, sm.add_constant(X), sm.families.Binomial(), var_weights=weight, offset=offset)
    return model.fit(tol=1e-13, **options)


def make_table(n=900, classes=2):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"age": rng.integers(20, 70, n), "income": rng.lognormal(10, 1, n), "debt": rng.random(n)})
    table = table.assign(plan=rng.choice(["a", "b", "c"], n), month=rng.integers(1, 4, n))
    z = (table.age - 45) / 30 + np.log(table.income / 2e4) * (table.plan == "b") + table.debt - 0.2 * table.month
    return table, np.digitize(z + rng.logistic(size=n), [0, 1.5][: classes - 1])


def delta(summary, model, function):
    """A function of the probabilities that `model` gives under the summary's coefficients, and its errors."""

    def at(flat):
        coef = flat.reshape(-1, len(summary.terms))
        coef = np.vstack((0 * coef[0], coef)) if len(coef) > 1 else coef
        model.intercept_, model.coef_ = coef[:, 0], coef[:, 1:]
        return function(lambda X: model.predict_proba(X)[:, -len(coef) :])

    flat, steps = summary.coef.ravel(), 1e-3 * np.linalg.cholesky(summary.cov).T
    return at(flat), np.linalg.norm([(at(flat + step) - at(flat - step)) / 2e-3 for step in steps], axis=0)


@storages
@pytest.mark.parametrize("cov_type", ["classical", "HC0"])
def test_predictions(storage, cov_type):
    X, y = make_dense(30_000, 4)
    offset = np.sin(X[:, 0])
    ours = summarize(storage(X), y, None, offset, cov_type=cov_type, alpha=0.1).predict(storage(2 * X), offset)
    fit = glm(X, y, None, offset, cov_type=cov_type.replace("classical", "nonrobust"))
    theirs = fit.get_prediction(sm.add_constant(2 * X), offset=offset).summary_frame(0.1)
    assert_allclose(ours.to_frame(), theirs, 1e-5, 1e-14)


def test_multinomial_predictions_cover_the_truth():
    rng, truth, hits = np.random.default_rng(0), np.array([[0, 0, 0], [0.3, 1, -0.5], [-0.6, 0.4, 0.8]]), []
    for _ in range(150):
        X = rng.standard_normal((400, 2))
        z = truth[:, 0] + X @ truth[:, 1:].T
        low, high = summarize(X, (z + rng.gumbel(size=z.shape)).argmax(axis=1)).predict(X[:4]).conf_int.T
        hits.append((softmax(z[:4], axis=1) > low.T) & (softmax(z[:4], axis=1) < high.T))
    assert np.mean(hits) == pytest.approx(0.95, abs=0.025)


def test_multinomial_predictions_do_not_depend_on_the_base_class():
    table, y = make_table(classes=3)
    model = LogisticRegression(C=np.inf).fit(table, y)
    ours = model.summary(table, y, base_class=2).predict(table[5:9])
    expected = delta(model.summary(table, y), model, lambda proba: proba(table[5:9]))
    assert_allclose([ours.probability, ours.std_err], expected, 1e-5)
    assert ours.to_frame().loc[(6, 2), "std_err"] == ours.std_err[1, 2]


@storages
def test_a_timestamp_loses_nothing(storage):
    X, y = make_dense(2000, 2)
    raw = storage(X * [1e2, 1e-9] + [1.7e9, 0])
    ours, plain = summarize(raw, y), summarize(X, y)
    assert_allclose(ours.predict(raw).std_err, plain.predict(X).std_err, 1e-5)
    assert_allclose(ours.marginal_effects(raw).z, plain.marginal_effects(X).z, 1e-5)
    assert_allclose(ours.variance_inflation(raw).vif, plain.variance_inflation(X).vif, 1e-6)


@storages
@pytest.mark.parametrize("classes", [2, 3])
def test_marginal_effects(storage, classes):
    X, y = make_dense(600, 3, classes)
    X[:, 1] = X[:, 1] > 0
    ours, fit = summarize(storage(X), y), (sm.Logit if classes == 2 else sm.MNLogit)(y, sm.add_constant(X)).fit(disp=0)
    for discrete in [(), "x1"][: 4 - classes]:  # statsmodels has no errors for a multinomial difference
        found, theirs = ours.marginal_effects(storage(X), discrete=discrete), fit.get_margeff(dummy=bool(discrete))
        assert_allclose([found.effect, found.std_err], [theirs.margeff.T, theirs.margeff_se.T], 1e-5)


@pytest.mark.parametrize(("formula", "classes"), [(None, 2), (None, 3), (FORMULA, 2), ("debt * plan + C(month)", 3)])
def test_marginal_effects_are_those_of_changing_the_table(formula, classes):
    (table, y), weight = make_table(500, classes), 1 + np.arange(500) % 3
    model = LogisticRegression(C=np.inf, formula=formula).fit(table, y)
    summary = model.summary(table, y)
    ours = summary.marginal_effects(table, weight)
    pairs = {name: [{name: table[name] + step} for step in (-1e-3, 1e-3)] for name in ("age", "income", "debt")}
    pairs["plan[c]"] = [{"plan": "a"}, {"plan": "c"}]
    pairs |= {"month[3]": [{"month": 1}, {"month": 3}]} if formula else {}
    for name in [name for name in pairs if name in ours.axes["term"]]:
        first, second = pairs[name]
        tables, scale = (table.assign(**first), table.assign(**second)), 1 if "[" in name else 2e-3
        expected = delta(summary, model, lambda p, t=tables: np.average(p(t[1]) - p(t[0]), 0, weight))
        k = ours.axes["term"].index(name)
        assert_allclose([ours.effect[..., k], ours.std_err[..., k]], np.squeeze(expected) / scale, 2e-4)
    assert {"debt", "plan[b]", "plan[c]"} < set(ours.axes["term"])
    assert_allclose(summary.marginal_effects(pl.from_pandas(table), weight).std_err, ours.std_err, 1e-6)


@pytest.mark.parametrize("term", ["I(age > 40.5)", "np.floor(age / 7.1)", "pd.cut(age, [0, 40.5, 200])"])
def test_a_slope_beside_steps_is_not_passed_off_as_the_whole_effect(term):
    table, y = make_table()
    ours = summarize(table, y, model={"formula": f"age + {term} + np.maximum(debt - 0.5, 0)"})
    assert ours.marginal_effects(table).mark.tolist() == ["not smooth", ""]
    assert ours.marginal_effects(table[:1]).mark[0] == ""


@pytest.mark.filterwarnings("ignore:Without a penalty")
def test_predict_warns_of_rows_that_break_a_collinearity():
    table, y = make_table()
    table = table.assign(months=12 * table.age)
    ours = summarize(table, y)
    with warnings.catch_warnings(action="error"):
        ours.predict(table)
    with pytest.warns(UserWarning, match="3 row.*collinear"):
        ours.predict(table[:3].assign(months=0))


@pytest.mark.parametrize("formula", [None, "new + age", "new * age"])
def test_the_effect_of_a_boolean_is_a_difference(formula):
    table, y = make_table()
    table = table.assign(new=table.age + 20 * table.debt > 60)[["new", "age"]]
    model = LogisticRegression(C=np.inf, formula=formula).fit_chunks([(table[:400], y[:400]), (table[400:], y[400:])])
    ours = model.summary(table, y)
    on, off = (ours.predict(table.assign(new=value)).probability.mean() for value in (True, False))
    assert ours.marginal_effects(pl.from_pandas(table)).effect[0] == pytest.approx(on - off)


def test_effects_of_gaps_steps_and_flags():
    table, y = make_table()
    table = table.assign(debt=table.debt.mask(table.age < 25), new=table.month == 1)
    ours = summarize(table, y, model={"formula": "debt + I(age > 40) + I(~new)", "missing": "indicator"})
    found = ours.marginal_effects(table).to_frame()
    assert found["mark"].to_dict() == {"debt": "", "debt[missing]": "", "age": "not smooth", "new": ""}
    mean, proba = table.debt.mean(), lambda **values: ours.predict(table.assign(**values)).probability.mean()
    expected = proba(debt=np.nan) - proba(debt=mean), proba(new=True) - proba(new=False)
    assert_allclose(found.effect[["debt[missing]", "new"]], expected, 1e-9)


def test_a_derivative_at_zero_and_of_one_row():
    table, y = make_table()
    table = table.assign(income=table.income * (table.month > 1))
    ours = summarize(table, y, model={"formula": "np.log1p(income) + np.sqrt(debt)"})
    for rows in table, table[table.income == 0][:1]:
        p = ours.predict(rows).probability
        expected = np.mean(p * (1 - p) * [ours.coef[1] / (1 + rows.income), ours.coef[2] / 2 / rows.debt**0.5], axis=1)
        assert_allclose(ours.marginal_effects(rows).effect, expected, 1e-5)


@pytest.mark.parametrize(("kind", "formula"), [("chunks", FORMULA), ("query", None), ("dask", None)])
def test_sums_need_no_data_in_memory(kind, formula):
    import dask.dataframe as dd

    table, y = make_table(600)
    whole = table.assign(y=y, w=1.0 + np.arange(600) % 2, id=[f"g{k % 47}" for k in range(600)])
    model = LogisticRegression(C=np.inf, formula=formula).fit(table, y, whole.w)
    parts = [{"X": own, "y": own.y, "sample_weight": own.w} for own in (whole[:250], whole[250:])]
    X = parts if kind == "chunks" else pl.from_pandas(whole).lazy() if kind == "query" else dd.from_pandas(whole, 2)
    label, weight = (None, None) if kind == "chunks" else ("y", "w")
    ours = model.summary(X, label, weight, weight_type="frequency", groups="id")
    expected = model.summary(whole, "y", "w", weight_type="frequency", groups="id")
    assert ours.n_clusters == 47
    assert_allclose(ours.std_err, expected.std_err, 1e-6)
    assert_allclose(ours.marginal_effects(X, weight).z, expected.marginal_effects(table, whole.w).z, 1e-5)
    assert_allclose(ours.variance_inflation(X, weight).vif, expected.variance_inflation(table, whole.w).vif, 1e-6)
    with pytest.raises(ValueError, match="in memory"):
        ours.predict(X)
    if kind == "chunks":
        classical = model.summary(table, y, whole.w, weight_type="frequency")
        assert_allclose(classical.drop1(X).statistic, classical.drop1(table, y, whole.w).statistic, atol=1e-4)


def test_contrasts():
    table, y = make_table()
    ours, theirs = summarize(table, y), glm(pd.get_dummies(table, drop_first=True, dtype=float), y)
    one, test = ours.contrast({"plan[c]": 1, "plan[b]": -2}, 0.1), theirs.t_test("plan_c - 2 * plan_b = 0.1")
    assert_allclose(one.to_frame(), test.summary_frame(), 1e-5)
    assert "plan[c] - 2 * plan[b]" in str(one)
    several = ours.contrast(["age", {"plan[c]": 1, "plan[a]": -1}, {"age": 1, "plan[c]": 3}], [0.02, 0, 0.02])
    test = theirs.wald_test("age = 0.02, plan_c = 0", scalar=True)
    assert_allclose(several.joint_test, [test.statistic, 2, test.pvalue], 1e-5)


def test_a_contrast_of_classes_is_a_change_of_base():
    X, y = make_dense(500, 2, 3)
    ours, other = summarize(X, y).contrast({(2, "x1"): 1, (1, "x1"): -1}), summarize(X, y, base_class=1)
    assert_allclose([ours.estimate, ours.std_err], [other.coef[1, 2], other.std_err[1, 2]], 1e-6)
    with pytest.raises(ValueError, match=r"\(class, term\)"):
        other.contrast("x1")


@pytest.mark.parametrize("classes", [2, 3])
def test_likelihood_ratios(classes):
    table, y = make_table(classes=classes)
    ours, peer = summarize(table, y), sm.Logit if classes == 2 else sm.MNLogit

    def fit(columns):
        return peer(y, sm.add_constant(pd.get_dummies(table[columns], drop_first=True, dtype=float))).fit(disp=0)

    whole, dropped = fit(table.columns), ours.drop1(table, y).to_frame()
    for name in table:
        part = fit(table.columns.drop(name))
        expected = 2 * (whole.llf - part.llf), whole.df_model - part.df_model, part.aic
        assert_allclose(dropped.loc[name, ["statistic", "df", "aic"]], expected, atol=1e-5)
    assert_allclose(ours.compare(summarize(table.drop(columns="plan"), y)), dropped.loc["plan"].iloc[:3], 1e-4)
    constant = summarize(np.ones((len(y), 1)), y, model={"fit_intercept": False})
    assert_allclose([ours.compare(), ours.compare(constant)], [[whole.llr, whole.df_model, whole.llr_pvalue]] * 2, 1e-5)


def test_a_formula_drops_columns_with_their_interactions():
    (table, y), offset = make_table(), np.cos(np.arange(900))

    def summary(formula):
        return summarize(table, y, None, offset, model={"formula": formula})

    ours = summary("np.log(income) * plan")
    dropped = ours.drop1(table, y, None, offset).to_frame()
    smaller = {"income": "plan", "plan": "np.log(income)", "np.log(income):plan": "np.log(income) + plan"}
    assert_allclose(dropped.iloc[:, :2], [ours.compare(summary(own))[:2] for own in smaller.values()], atol=1e-5)
    assert list(dropped.index) == list(smaller)
    assert_allclose(summary("plan").drop1(table, y, None, offset).statistic, summary("plan").lr_test.statistic, 1e-6)


@storages
def test_diagnostics(storage, monkeypatch):
    monkeypatch.setattr("fastlogreg.inference.rows.BLOCK_VALUES", 20_000)
    X, y = make_dense(6000, 4)
    X[:, 1] += 2 * X[:, 0]
    data = storage(X), y, 1.0 + np.arange(6000) % 3, np.sin(X[:, 0])
    ours, theirs = summarize(*data, weight_type="sampling"), glm(X, *data[1:])
    for kind in "deviance", "pearson", "response":
        assert_allclose(ours.residuals(*data, kind=kind), getattr(theirs, f"resid_{kind}"), 1e-6, 1e-7)
    found, influence = ours.influence(*data), theirs.get_influence()
    assert_allclose(found.leverage, influence.hat_matrix_diag, 1e-5)
    assert_allclose(found.cooks_distance, influence.cooks_distance[0], 1e-5)
    expected = [variance_inflation_factor(sm.add_constant(X), j) for j in range(1, 5)]
    assert_allclose(ours.variance_inflation(storage(X)).vif, expected, 1e-8)


def test_multinomial_diagnostics():
    X, y = make_dense(1500, 2, 3)
    ours = summarize(X, y)
    found = ours.influence(X, y)
    assert found.leverage.sum() == pytest.approx(6, rel=1e-5)
    assert np.sum(ours.residuals(X, y) ** 2) == pytest.approx(-2 * ours.log_likelihood)
    assert_allclose(ours.residuals(X, y, kind="response"), np.eye(3)[y] - ours.predict(X).probability, atol=1e-12)
    for row in 0, 1, found.cooks_distance.argmax():
        change = (summarize(np.delete(X, row, 0), np.delete(y, row)).coef - ours.coef).ravel()
        assert found.cooks_distance[row] == pytest.approx(change @ np.linalg.solve(ours.cov, change) / 6, rel=0.05)


def test_a_summary_outlives_its_model_and_a_pickle():
    table, y = make_table()
    model = LogisticRegression(C=np.inf).fit(table, y)
    summary, expected = model.summary(table, y), model.predict_proba(table)[:, 1]
    model.fit(table[["debt"]], y)
    assert_allclose(pickle.loads(pickle.dumps(summary)).predict(table).probability, expected, 1e-5)


def test_the_table_names_references_and_shows_small_odds_ratios():
    X, y = make_dense(9000, 2)
    table = pd.DataFrame({"cents": 1e4 * X[:, 0], "ns": 1e12 * X[:, 1], "plan": ["a", "b", "c"] * 3000})
    ours = summarize(table, y)
    cells = {line.split()[0]: line.split()[1:] for line in str(ours).splitlines() if line}
    assert cells["plan[a]"] == ["reference"]
    assert ours.references == {"plan": "plan[a]"}
    assert_allclose([float(cells["cents"][6]) - 1, float(cells["ns"][6][1:])], ours.coef[1:3], 0.01)


X, Y = make_dense(300, 3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda s: s.predict(X[:, :2]), "expecting 3 features"),
        (lambda s: s.predict(X * np.nan), "NaN"),
        (lambda s: s.marginal_effects(X * np.nan), "NaN"),
        (lambda s: s.marginal_effects(X, np.zeros(300)), "weight is zero"),
        (lambda s: s.marginal_effects(X, discrete=["x9"]), "discrete names"),
        (lambda s: s.variance_inflation(X * np.nan), "NaN"),
        (lambda s: s.influence(X, Y[::-1]), "not the data"),
        (lambda s: s.residuals(2 * X, Y), "not the data"),
        (lambda s: s.residuals(X, Y, kind="raw"), "kind must be"),
        (lambda s: s.drop1(X[::-1], Y), "not the data"),
        (lambda s: s.contrast("x11"), "Did you mean 'x1'"),
        (lambda s: s.contrast({"x1": "2"}), "finite number"),
        (lambda s: s.contrast({"x1": 0}), "is zero"),
        (lambda s: s.contrast(["x1", "x1"], [0, 1]), "contradict"),
        (lambda s: s.contrast([1, -1, 0]), "dict of weights"),
        (lambda s: s.compare(s), "fewer parameters"),
        (lambda s: s.compare(LogisticRegression()), "summary of the smaller"),
        (lambda s: s.compare(summarize(X[1:, :1], Y[1:])), "same rows"),
        (lambda s: s.compare(summarize(X[:, :1], Y, cov_type="HC0")), "chi-square"),
        (lambda s: s.compare(summarize((Y + X[:, 0] / 3)[:, None], Y)), "not nested"),
    ],
)
def test_bad_questions(call, message):
    with pytest.raises(ValueError, match=message):
        call(summarize(X, Y))


def test_the_plot_leaves_out_the_terms_of_a_spline():
    table, y = make_table()
    ax = summarize(table, y, model={"formula": "bs(age, df=4) + debt"}).plot(Figure().subplots())
    assert [label.get_text() for label in ax.get_yticklabels()] == ["debt"]
