"""The figures of a summary, against statsmodels and against equivalent data."""

import warnings

import cloudpickle
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.optimize import minimize

from fastlogreg import LogisticRegression
from fastlogreg.data import MemoryDataset
from fastlogreg.inference import clusters
from reference import loss_and_residuals, make_dense, make_sparse


def summarize(X, y, sample_weight=None, offset=None, model=(), **options):
    fitted = LogisticRegression(C=np.inf, **dict(model)).fit(X, y, sample_weight, offset)
    return fitted.summary(X, y, sample_weight, offset, **options)


def peer(X, y, **options):
    return (sm.Logit if y.max() == 1 else sm.MNLogit)(y, sm.add_constant(X)).fit(disp=0, tol=1e-12, **options)


def assert_same(summary, other, terms=slice(None), rtol=1e-6):
    assert_allclose(summary.coef[..., terms], other.coef, rtol, 1e-9)
    assert_allclose(summary.std_err[..., terms], other.std_err, rtol)


@pytest.mark.parametrize(("n", "classes"), [(300, 2), (600, 4), (60_000, 2), (30_000, 3)])
def test_classical_figures(n, classes):
    X, y = make_dense(n, 5, classes)
    ours, theirs = summarize(X, y, alpha=0.1), peer(X, y)
    assert ours.terms == ["intercept", "x0", "x1", "x2", "x3", "x4"]
    assert_allclose(ours.coef, theirs.params.T, 1e-7, 1e-10)
    assert_allclose(ours.std_err, theirs.bse.T, 1e-5)
    assert_allclose(ours.z, theirs.tvalues.T, 1e-5)
    assert_allclose(ours.p_value, theirs.pvalues.T, 1e-4, 1e-12)
    assert_allclose(ours.conf_int, theirs.conf_int(0.1), 0, 1e-6)
    assert_allclose(ours.odds_ratio, np.exp(theirs.params.T), 1e-7)
    assert_allclose(ours.cov, theirs.cov_params(), 1e-4, 1e-9)
    found = ours.log_likelihood, ours.null_log_likelihood, ours.aic, ours.bic, ours.mcfadden_r2, *ours.lr_test
    model = theirs.llf, theirs.llnull, theirs.aic, theirs.bic, theirs.prsquared
    assert_allclose(found, [*model, theirs.llr, theirs.df_model, theirs.llr_pvalue], 1e-5)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("storage", [np.asarray, np.asfortranarray, sp.csr_array])
def test_robust_and_clustered_errors(classes, storage, monkeypatch):
    monkeypatch.setattr(clusters, "CLUSTER_VALUES", 100)  # so that clusters straddle the pieces
    X, y = make_dense(900, 4, classes)
    groups = np.random.default_rng(0).integers(0, 45, 900)
    robust = peer(X, y, cov_type="HC0").bse.T
    assert_allclose(summarize(storage(X), y, cov_type="HC0").std_err, robust, 1e-6)
    assert_allclose(summarize(storage(X), y, cov_type="HC1").std_err, robust * (900 / (900 - robust.size)) ** 0.5, 1e-6)
    clustered = summarize(storage(X), y, groups=[f"g{g}" for g in groups])
    assert_allclose(clustered.std_err, peer(X, y, cov_type="cluster", cov_kwds={"groups": groups}).bse.T, 1e-6)
    assert clustered.n_clusters == 45
    assert np.isnan(clustered.lr_test.p_value)
    assert clustered.wald_test.p_value < 1e-6


@pytest.mark.parametrize("cov_type", ["classical", "HC0"])
def test_large_sparse_data_equal_dense(cov_type):
    X, y = make_sparse(50_000, 30, 5)
    X = X[:, :-1]  # the last column is empty
    assert_same(summarize(X, y, cov_type=cov_type), summarize(X.toarray(), y, cov_type=cov_type), rtol=1e-5)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("cov_type", ["classical", "HC1", "cluster"])
def test_frequency_weights_equal_repeated_rows(classes, cov_type):
    X, y = make_dense(400, 3, classes)
    counts, groups = np.random.default_rng(1).integers(0, 4, 400), np.arange(400) // 2
    rows, clustered = np.repeat(np.arange(400), counts), cov_type == "cluster"
    ours = summarize(X, y, counts, weight_type="frequency", cov_type=cov_type, groups=groups if clustered else None)
    repeated = summarize(X[rows], y[rows], cov_type=cov_type, groups=groups[rows] if clustered else None)
    assert_same(ours, repeated)
    assert_allclose([ours.bic, ours.n_obs, *ours.lr_test], [repeated.bic, repeated.n_obs, *repeated.lr_test])


@pytest.mark.parametrize("scale", [1e-6, 1, 1e9])
def test_sampling_weights_use_the_sandwich_at_any_scale(scale):
    X, y = make_dense(500, 3)
    weight = np.random.default_rng(1).uniform(0.2, 5, 500)
    theirs = sm.GLM(y, sm.add_constant(X), sm.families.Binomial(), var_weights=weight).fit(cov_type="HC0", tol=1e-13)
    ours = summarize(X, y, weight * scale, weight_type="sampling")
    assert_allclose(ours.std_err, theirs.bse, 1e-6)
    assert np.isnan([ours.aic, ours.bic, ours.lr_test.p_value]).all()


@pytest.mark.parametrize("classes", [2, 3])
def test_the_null_model_keeps_the_offset(classes):
    X, y = make_dense(500, 3, classes)
    offset = np.random.default_rng(1).normal(5, 2, 500 if classes == 2 else (500, 3))
    ours, start = summarize(X, y, offset=offset), np.zeros(offset.size // 500)
    null = minimize(lambda b: loss_and_residuals(X, y, np.zeros((len(b), 3)), b, None, offset)[0], start)
    assert_allclose(ours.null_log_likelihood, -null.fun, 1e-9)
    if classes == 2:
        theirs = sm.GLM(y, sm.add_constant(X), sm.families.Binomial(), offset=offset).fit(cov_type="HC0", tol=1e-13)
        assert_allclose(summarize(X, y, offset=offset, cov_type="HC0").std_err, theirs.bse, 1e-6)


def test_without_an_intercept():
    X, y = make_dense(300, 3)
    ours = summarize(X, y, model={"fit_intercept": False})
    assert ours.terms == ["x0", "x1", "x2"]
    assert_allclose(ours.std_err, sm.Logit(y, X).fit(disp=0).bse, 1e-6)
    assert_allclose(ours.lr_test[:2], [2 * (ours.log_likelihood + 300 * np.log(2)), 3])


def test_another_base_class():
    X, y = make_dense(500, 3, 3)
    ours = summarize(X, np.array(["a", "b", "c"])[y], base_class="b")
    assert (ours.base_class, ours.classes) == ("b", ["a", "c"])
    assert_same(ours, summarize(X, np.array([1, 0, 2])[y]))
    assert ours.to_frame().loc[("c", "x1"), "std_err"] == ours.std_err[1, 2]


@pytest.mark.parametrize("storage", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("options", [{}, {"cov_type": "HC0"}, {"groups": np.arange(2000) // 9}])
def test_raw_units_lose_nothing(storage, options):
    X, y = make_dense(2000, 3)
    scale = np.array([1e3, 1e-9, 1e12])
    raw = summarize(storage(X * scale + [1.7e9, 0, 0]), y, **options)
    assert_allclose(raw.std_err[1:] * scale, summarize(X, y, **options).std_err[1:], 1e-6)


@pytest.mark.parametrize("model", [{"tol": 1e-2}, {"solver": "lbfgs"}, {"solver": "gd", "tol": 1e-4}])
def test_a_loose_fit_is_polished(model):
    X, y = make_dense(40_000, 4)
    assert_same(summarize(X, y, model=model), summarize(X, y, model={"tol": 1e-12}), rtol=1e-5)


def test_tables_get_names_and_joint_tests():
    X, y = make_dense(600, 2)
    table = pd.DataFrame({"age": X[:, 0], "band": pd.cut(X[:, 1], [-99, -1, 0, 1, 99], labels=list("abcd"))})
    ours, theirs = summarize(table, y), peer(pd.get_dummies(table, drop_first=True).to_numpy(float), y)
    assert ours.terms == ["intercept", "age", "band[b]", "band[c]", "band[d]"]
    assert_allclose(ours.to_frame()["std_err"], theirs.bse, 1e-6)
    test = theirs.wald_test(np.eye(5)[2:], scalar=True)
    assert_allclose(ours.joint_tests["band"], [test.statistic, 3, test.pvalue], 1e-5)
    assert np.isnan(summarize(table, y, groups=np.arange(600) % 3).joint_tests["band"].p_value)


@pytest.mark.parametrize("classes", [2, 3])
def test_bounds_that_do_not_bind_change_nothing(classes):
    X, y = make_dense(500, 3, classes)
    for bounds in [(-50, 50)] + [(0, None)] * (classes > 2):
        assert_same(summarize(X, y, model={"bounds": bounds}), summarize(X, y))


def test_the_rest_are_conditional_on_a_term_at_its_bound():
    X, y = make_dense(500, 3)
    bound = summarize(X, y).coef[3] + 0.3
    ours = summarize(X, y, model={"bounds": ([None, None, bound], None)})
    assert_same(ours, summarize(X[:, :2], y, offset=bound * X[:, 2]), slice(3))
    assert ours.marks == ["", "", "", "at bound"]
    assert np.isnan([ours.std_err[3], ours.p_value[3], *ours.conf_int[3], ours.lr_test.p_value]).all()
    assert "conditional" in str(ours)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("storage", [np.asarray, sp.csr_array])
def test_the_last_of_collinear_terms_is_dropped(classes, storage):
    X, y = make_dense(500, 3, classes)
    clean = summarize(X, y)
    with pytest.warns(UserWarning, match="not unique"):
        ours = summarize(storage(np.column_stack((X, X[:, 1] - 2 * X[:, 2], np.full(500, 7), np.zeros(500)))), y)
    assert ours.marks == [*[""] * 4, "collinear", "constant", "constant"]
    assert_same(ours, clean, slice(4))
    assert np.isnan([ours.coef[..., 4:], ours.p_value[..., 4:]]).all()
    assert_allclose([*ours.lr_test, *ours.wald_test, ours.aic], [*clean.lr_test, *clean.wald_test, clean.aic], 1e-5)
    assert "dropped: x3." in str(ours)


@pytest.mark.parametrize("storage", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("rare", [8, 5000])
def test_the_last_of_a_full_set_of_dummies_is_dropped(storage, rare):
    X, y = make_dense(20_000, 1)
    X = np.column_stack((X, np.eye(3)[np.where(np.arange(20_000) < rare, 2, np.arange(20_000) % 2)]))
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        ours = summarize(storage(X), y)
    assert ours.marks == [*[""] * 4, "collinear"]
    assert_same(ours, summarize(X[:, :3], y), slice(4), 1e-5)


def test_of_two_columns_with_the_same_gaps_one_indicator_is_dropped():
    X, y = make_dense(500, 2)
    table = pd.DataFrame(np.where(np.arange(500)[:, None] < 60, np.nan, X + np.array([5, -20])), columns=["a", "b"])
    with pytest.warns(UserWarning, match="not unique"):
        ours = summarize(table, y, model={"missing": "indicator"})
    assert ours.marks == [*[""] * 4, "collinear"]
    assert_same(ours, summarize(table.assign(gap=table.a.isna()).fillna(0)[["a", "gap", "b"]], y), slice(4))


class Remote(MemoryDataset):
    """Like a cluster: a task travels as a small pickle, and meets a part of the rows."""

    random_access, costly_passes = None, True

    def map(self, task, *_):
        message = cloudpickle.dumps(task)
        assert len(message) < 20_000
        parts = [slice(start, start + 1000) for start in range(0, len(self.y), 1000)]
        return [cloudpickle.loads(message)(iter([self.block(rows)._replace(start=0)])) for rows in parts]


@pytest.mark.parametrize("classes", [2, 3])
def test_passes_are_all_that_a_summary_asks_of_the_data(classes):
    X, y = make_dense(5000, 3, classes)
    data = X, y, 1.0 + np.arange(5000) % 3, np.sin(X[:, 0] if classes == 2 else X)
    model = LogisticRegression(C=np.inf).fit(*data)
    local, (dataset, labels) = model.summary(*data, weight_type="sampling"), model._summary_data(*data)
    model._summary_data = lambda *_: (Remote(**vars(dataset)), labels)
    remote = model.summary(None, weight_type="sampling")
    assert_same(remote, local)
    assert_allclose(remote.null_log_likelihood, local.null_log_likelihood, 1e-10)
    with pytest.raises(ValueError, match="in memory"):
        model.summary(None, weight_type="sampling", groups=y)


def test_names_stay_text():
    X, y = make_dense(200, 2)
    ours = summarize(pd.DataFrame(X, columns=["<script>a&b", "two\nlines"]), np.array(["<i>", "<u>"])[y])
    html = ours._repr_html_()
    assert "&lt;script&gt;a&amp;b" in html
    assert not any(tag in html for tag in ("<script", "<i>", "<u>"))
    row = next(line for line in str(ours).splitlines() if line.startswith("two\\nlines"))
    assert_allclose([float(cell) for cell in row.split()[1:3]], [ours.coef[2], ours.std_err[2]], 1e-3)


@pytest.mark.parametrize("store", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("kind", ["ones", "a constant", "levels"])
@pytest.mark.parametrize(("classes", "firth", "shifted"), [(2, False, 0), (3, False, 0), (2, True, 0), (2, False, 1)])
def test_columns_that_stand_in_for_the_intercept_are_in_the_null_model(store, kind, classes, firth, shifted):
    X, y = make_dense(400, 3, classes)
    X[:, 1], offset = X[:, 1] > 0, np.cos(np.arange(400)) if shifted else None
    own = {"ones": np.ones(400), "a constant": np.full(400, -2500.0), "levels": 1 - X[:, 1]}[kind]
    ours = summarize(store(np.insert(X, 1, own, axis=1)), y, None, offset, {"fit_intercept": False, "firth": firth})
    usual = summarize(X, y, None, offset, {"firth": firth})
    found, expected = ([s.null_log_likelihood, s.mcfadden_r2, *s.lr_test[:2], *s.wald_test[:2]] for s in (ours, usual))
    assert_allclose(found, expected, rtol=1e-5)


def test_a_column_that_keeps_all_its_levels_is_tested_for_their_differences():
    X, y = make_dense(400, 2)
    df = pd.DataFrame({"x": X[:, 0], "band": np.take(list("abc"), np.digitize(X[:, 1], [-0.5, 0.5]))})
    ours, usual = summarize(df, y, model={"fit_intercept": False}), summarize(df, y)
    assert ours.joint_tests["band"] == pytest.approx(usual.joint_tests["band"], rel=1e-5)


def test_a_column_that_is_only_far_from_zero_is_no_intercept():
    X, y = make_dense(400, 2)
    summary = summarize(X + np.array([2000, 0]), y, model={"fit_intercept": False})
    assert (summary.null_log_likelihood, summary.lr_test.df) == pytest.approx((-400 * np.log(2), 2))


def test_profiles_need_firth_and_a_summary_needs_a_fit():
    X, y = make_dense(100, 2)
    with pytest.raises(ValueError, match="need a fit with firth=True"):
        summarize(X, y, profile=True)
    model = LogisticRegression(C=np.inf)
    model.coef_ = np.ones((1, 2))
    with pytest.raises(ValueError, match="not set by hand"):
        model.summary(X, y)
