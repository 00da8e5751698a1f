"""Formulas, against formulaic's own model matrices and statsmodels' fits."""

import io
import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.api as sm
from formulaic import model_matrix
from numpy.testing import assert_allclose
from sklearn.base import clone

from fastlogreg import LogisticRegression, LogisticRegressionCV, logistic_path
from fastlogreg.data.tables.formulas import learning, transforms
from fastlogreg.data.tables.schema import formula_terms

N, RNG = 1500, np.random.default_rng(0)
DF = pd.DataFrame(
    {
        "age": RNG.uniform(18, 80, N),
        "income": RNG.lognormal(1, 0.5, N),
        "region": RNG.choice(["north", "south", "west"], N),
        "month": RNG.integers(1, 5, N),
        "plan": pd.Categorical.from_codes(RNG.integers(0, 3, N), ["s", "m", "l"]),
        "owner": RNG.random(N) < 0.4,
    }
)
Y = (np.sin(DF.age / 10) + np.log(DF.income) * (DF.region == "west") + RNG.logistic(size=N) > 0).to_numpy()
FORMULA = "bs(age, df=5) + np.log(income) * region + C(month)"


def exact(formula=FORMULA, **options):
    return LogisticRegression(formula=formula, **{"C": np.inf, "tol": 1e-13} | options)


def design(model, table):
    matrix = model._known_features(table).csr().to_scipy().toarray()
    return np.column_stack([matrix, np.ones((len(matrix), int(model.fit_intercept)))])


def assert_same(model, other):
    assert model.term_names_.tolist() == other.term_names_.tolist()
    assert_allclose(model.coef_, other.coef_, atol=1e-5)


def test_coefficients_errors_and_joint_tests_match_statsmodels():
    matrix, model = model_matrix(FORMULA, DF), exact().fit(DF, Y)
    reference, summary = sm.Logit(Y, pd.DataFrame(matrix)).fit(disp=0), model.summary(DF, Y)
    assert model.term_names_.tolist() == [name.replace("[T.", "[") for name in matrix.columns[1:]]
    assert model.feature_names_in_.tolist() == ["age", "income", "region", "month"]
    assert_allclose(summary.coef, reference.params, atol=1e-5)
    assert_allclose(summary.std_err, reference.bse, rtol=1e-5)
    for name in "bs(age, df=5)", "np.log(income):region", "C(month)":
        test = reference.wald_test(np.eye(matrix.shape[1])[matrix.model_spec.get_slice(name)], scalar=True)
        assert summary.joint_tests[name].p_value == pytest.approx(test.pvalue, rel=1e-3)


@pytest.mark.parametrize("holes", [False, True])
@pytest.mark.parametrize(
    "formula",
    [
        "region * plan * C(month)",
        "region:plan",
        "region / plan + age:plan",
        "region + plan + C(month) + region:plan:C(month)",
        "C(month) + region + region:plan - 1",
        "age * income * plan + owner",
        "poly(age, 2) * region + scale(income):poly(age, 2)",
        "cr(age, df=4) * plan + cc(income, df=3)",
        "bs(age, df=4, include_intercept=True) + I(region == 'west'):center(income)",
    ],
)
def test_an_unpenalised_design_spans_formulaics_with_full_rank(formula, holes):
    empty = ((DF.region == "north") & (DF.plan == "m")) | ((DF.region == "west") & (DF.plan == "l"))
    table, y = (DF[~empty], Y[~empty]) if holes else (DF, Y)
    ours = design(exact(formula, fit_intercept="- 1" not in formula, tol=1e-6).fit(table, y), table)
    theirs = np.asarray(model_matrix(formula, table), float)
    ranks = [np.linalg.matrix_rank(matrix) for matrix in (ours, theirs, np.hstack([ours, theirs]))]
    assert ranks == [ours.shape[1]] * 3


def test_a_penalised_fit_keeps_every_cell_and_stays_sparse():
    model = exact("age * plan + region:plan", C=0.1).fit(DF, Y)
    matrix = model_matrix("age * plan + region:plan - 1", DF, ensure_full_rank=False)
    assert model.term_names_.tolist() == list(matrix.columns)
    assert_allclose(model.coef_, exact(None, C=0.1).fit(np.asarray(matrix, float), Y).coef_, atol=1e-6)
    assert model._known_features(DF).n_stored == 4 * N


def test_penalties_and_bounds_go_by_the_terms_names():
    factors = {"np.log(income):region": 1e6, "C(month)": 0}
    model = exact(C=1, l1_ratio=1, penalty_factor=factors, bounds={"bs(age, df=5)": (0, None)}).fit(DF, Y)
    coef = pd.Series(model.coef_[0], model.term_names_)
    assert coef.filter(like=":").tolist() == [0, 0, 0]
    assert coef.filter(like="bs(").min() == 0
    assert len(coef.filter(like="month")) == 3


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.Table.from_pandas, lambda df: df.convert_dtypes()[::-1]])
def test_every_library_gives_the_same_fit(convert):
    table = DF.assign(y=Y, day=pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(N), "D"))
    formula = f"y ~ {FORMULA} + I(~owner):C(day.dt.quarter) + I(plan.isin(['s']))"
    model, other = exact(formula).fit(table), exact(formula).fit(convert(table))
    assert_same(model, other)
    assert model.score(convert(table)) == model.score(table, Y)


@pytest.mark.parametrize("source", ["chunks", "dask", "query"])
def test_partitions_learn_the_knots_and_levels_of_the_whole(source):
    table = DF.assign(y=Y, note=[f"id{k}" for k in range(N)]).sort_values(["month", "region"], ignore_index=True)
    formula = f"{FORMULA} + C(month):region"
    whole, model = exact(formula).fit(table, "y"), exact(formula)
    if source == "chunks":
        chunks = [(table[k : k + 200], table.y[k : k + 200]) for k in range(0, N, 200)]
        assert_allclose(model.fit_chunks(chunks).summary(chunks).z, whole.summary(table, table.y).z, atol=1e-4)
    else:
        lazy = dd.from_pandas(table, 3) if source == "dask" else pl.from_pandas(table).lazy()
        assert_allclose(np.asarray(model.fit(lazy, "y").predict_proba(lazy)), whole.predict_proba(table), atol=1e-6)
    assert_same(model, whole)


def test_long_partitions_take_knots_from_a_sample_and_bounds_from_all(monkeypatch):
    monkeypatch.setattr(learning, "SAMPLE_ROWS", 600)
    table = DF.assign(y=Y).sort_values("age")
    model = exact("bs(age, df=4)").fit_chunks([(table[k : k + 300], table.y[k : k + 300]) for k in range(0, N, 300)])
    (state,) = model._schema["bs(age, df=4)"]["factors"][0]["state"].values()
    assert (state["lower_bound"], state["upper_bound"]) == (DF.age.min(), DF.age.max())
    assert 0 < abs(state["knots"][4] - DF.age.median()) < 5


def test_paths_cross_validation_and_warm_starts():
    model = exact(C=0.5, warm_start=True).fit(DF, Y)
    path = logistic_path(DF.assign(y=Y), formula=f"y ~ {FORMULA}", Cs=[0.1, 0.5], l1_ratio=0, tol=1e-13)
    assert_allclose(path.coefs[1], model.coef_, atol=1e-5)
    assert_same(LogisticRegressionCV(formula=FORMULA, Cs=[0.5], cv=2, scoring="roc_auc", tol=1e-13).fit(DF, Y), model)
    assert model.n_iter_[0] > model.fit(DF, Y).n_iter_[0]


def test_one_row_is_predicted_with_the_state_of_the_fit_after_pickling():
    class PlainUnpickler(pickle.Unpickler):
        def find_class(self, module, name):
            assert module in ("fastlogreg", "builtins") or module.startswith("numpy")
            return super().find_class(module, name)

    formula = f"{FORMULA} + scale(age):plan + poly(income, 2) + C(pd.cut(age, [0, 40, 99]), levels=[])"
    model = exact(formula, C=1).fit(DF, Y)
    loaded = PlainUnpickler(io.BytesIO(pickle.dumps(model))).load()
    for row in range(3):
        assert_allclose(loaded.predict_proba(DF.iloc[[row], ::-1]), model.predict_proba(DF)[[row]], rtol=1e-12)


@pytest.mark.parametrize(
    "options", ["df=5", "df=4, degree=1", "df=5, lower_bound=10", "knots=[30, 50], include_intercept=True"]
)
def test_a_spline_goes_on_past_the_range_of_the_fit(options, monkeypatch):
    monkeypatch.setattr(transforms, "SPLINE_ROWS", 400)
    new = pd.DataFrame({"age": [5, *DF.age, 99]})
    spec = model_matrix(f"bs(age, {options}, extrapolation='extend') - 1", DF, ensure_full_rank=False).model_spec
    model = exact(f"bs(age, {options})", C=1, n_threads=2).fit(DF, Y)
    assert_allclose(design(model, new)[:, :-1], spec.get_model_matrix(new), atol=1e-12)


def test_a_row_finds_its_cell_among_many():
    model = exact("plan:region:C(month)").fit(DF, Y)
    rows = DF.drop_duplicates(["plan", "region", "month"])
    alone = [model.decision_function(row)[0] for row in rows.to_dict("records")]
    assert_allclose(alone, model.decision_function(rows), rtol=1e-12)


def test_unseen_levels_and_combinations_warn_and_add_nothing():
    seen = ((DF.region != "west") | (DF.plan != "l")).to_numpy()
    model = exact("age:region:plan", C=1).fit(DF[seen], Y[seen])
    for region, message in ("west", r"combinations unseen.*region\[west\]:plan\[l\]"), ("east", "levels unseen.*east"):
        with pytest.warns(UserWarning, match=message):
            scores = model.decision_function(DF[:1].assign(region=region, plan="l"))
        assert scores == model.intercept_


def test_a_reference_level_can_be_chosen():
    model = exact("C(region, Treatment('west')) + C(month, levels=[4, 3])").fit(DF, Y)
    assert [name.split("[")[-1] for name in model.term_names_] == ["north]", "south]", "3]", "1]", "2]"]


def test_gaps_get_indicators_and_are_never_read_as_false():
    table = DF.assign(age=DF.age.mask(np.arange(N) % 7 == 0))
    for formula in "I(age > 40)", "bs(age, df=4)", "age:region":
        with pytest.raises(ValueError, match=r"contains NaN.*indicator"):
            exact(formula).fit(table, Y)
    centred = design(exact("center(age)", missing="indicator").fit(table, Y), table)[:, 0]
    assert_allclose(centred, (table.age - table.age.mean()).fillna(0), atol=1e-10)
    assert exact("age.fillna(0)").fit(table, Y).converged_
    model = exact("I(age ** 2) + age * region + bs(age, df=4, degree=1)", missing="indicator", C=1).fit(table, Y)
    assert "bs(age, df=4, degree=1)[missing]" in model.term_names_
    model = exact("I(age ** 2) + age * region", missing="indicator").fit(table, Y)
    filled = table.assign(age=table.age.fillna(0), gap=table.age.isna())
    other = exact("I(age ** 2) + (age + gap) * region").fit(filled, Y)
    assert model.coef_.shape == other.coef_.shape
    assert_allclose(model.predict_proba(table), other.predict_proba(filled), atol=1e-6)


def test_rows_without_weight_give_no_knots_or_levels():
    kept = ((DF.age < 60) & (DF.month != 2)).to_numpy()
    assert_same(exact().fit(DF, Y, sample_weight=kept), exact().fit(DF[kept], Y[kept]))


def test_names_and_values_are_never_run(tmp_path):
    code = f"open({str(tmp_path / 'made')!r}, 'w')"
    table = pd.DataFrame({code: DF.age, "np": DF.income, "C": DF.month, "my size": DF.plan.map({"s": code}), "y": Y})
    model = exact("y ~ . + np.log(np):C(C) + I(`my size`.isna()):Q('np')", C=1).fit(table)
    assert model.term_names_[0] == code
    assert model.score(table) > 0.5
    assert not list(tmp_path.iterdir())


def test_what_a_formula_computes_is_not_exported_as_a_column():
    assert formula_terms(exact("age + region").fit(DF, Y)._schema) == []
    model = exact("region + np.log(age)").fit(DF, Y)
    assert formula_terms(model._schema) == ["np.log(age)"]
    with pytest.raises(ValueError, match="formula"):
        model.to_sklearn()


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("age +", "cannot be read"),
        ("", "no terms"),
        ("Age", "Did you mean 'age'"),
        ("I(age * N)", "cannot see the variables"),
        ("age + offset(income)", "Pass offset="),
        ("age - 1", "fit_intercept=False"),
        ("age | region", "several parts"),
        ("I(age > 3) ~ region", "left side"),
        ("2:age", "constant"),
        ("np.log(month - 1)", "not a finite number where month is 1"),
        ("np.log(region)", r"np.log\(region\) cannot be computed"),
        ("np.mean(age)", "a value for each row"),
        ("C(region, Sum)", "treatment contrasts"),
        ("C(region, Treatment('east'))", "'east', which is in no row"),
        *((f"I({code})", "depends on the other rows") for code in ("age - age.mean()", "age > age.median()")),
        *(
            (code, "depends on the other rows")
            for code in ("pd.qcut(age, 3)", "pd.cut(age, 3)", "{lag(age).fillna(0)}")
        ),
        (3, "formula must be"),
    ],
)
def test_a_bad_formula_is_refused_with_the_cause(formula, message):
    with pytest.raises(ValueError, match=message):
        exact(formula).fit(DF, Y)


def test_bad_tables_are_refused_with_the_cause():
    model = exact().fit(DF, Y)
    for call in model.predict, lambda X: model.fit(X, Y):
        with pytest.raises(ValueError, match="needs X to be a table"):
            call(np.ones((N, 4)))
    with pytest.raises(ValueError, match="missing columns of the fit: 'age', 'month'"):
        model.predict(DF[["income", "region"]])
    with pytest.raises(ValueError, match="'age' must hold numbers"):
        model.predict(DF.assign(age="old"))
    with pytest.raises(ValueError, match="NaN"):
        model.predict(DF.assign(age=np.nan))
    with pytest.raises(ValueError, match="'owner' must hold True and False"):
        exact("I(~owner)").fit(DF, Y).predict({"owner": 2})


def test_chunks_with_gaps_blank_columns_and_no_weight_give_the_fit_of_the_whole():
    rows = np.arange(N)
    table = DF.assign(region=DF.region.mask(rows < 500), age=DF.age.mask(rows % 9 == 0), owner=DF.owner.mask(rows < 9))
    weight = np.where(rows < 1000, 1 + rows % 2, 0)
    parts = [pd.read_csv(io.StringIO(table[k : k + 500].to_csv())) for k in (0, 500, 1000)]
    chunks = [
        {"X": X, "y": y, "sample_weight": own}
        for X, y, own in zip(parts, np.split(Y, 3), np.split(weight, 3), strict=True)
    ]
    model = exact("scale(age) * region + C(region):C(month) + I(~owner) + region.isna()", missing="indicator", C=1)
    assert_same(clone(model).fit_chunks(chunks), model.fit(table, Y, weight))


@pytest.mark.parametrize(
    ("formula", "terms"), [(".", ["0", "1"]), (". - `1`", ["0"]), ("`1` + np.log(`1`)", ["1", "np.log(`1`)"])]
)
def test_a_column_called_1_is_not_taken_for_the_intercept(formula, terms):
    table = DF[["age", "income"]].set_axis(["0", "1"], axis=1)
    assert list(LogisticRegression(formula=formula).fit(table, DF.owner).term_names_) == terms


def test_a_column_named_by_a_keyword_is_told_how_to_enter_an_expression():
    with pytest.raises(ValueError, match=r'Q\("class"\)'):
        LogisticRegression(formula="C(`class`)").fit(DF.assign(**{"class": DF.month}), "owner")


@pytest.mark.parametrize("first", ["age", "region", "day"])
def test_the_intercept_alone_is_the_null_model(first):
    table = DF.assign(age=DF.age.mask(DF.age > 70), day=pd.Timestamp("2020-01-01"))[[first, "income", "owner"]]
    model = pickle.loads(pickle.dumps(LogisticRegression(C=np.inf, formula="owner ~ 1").fit(table)))
    null, share = model.summary(table), DF.owner.mean()
    assert model.coef_.shape == (1, 0)
    assert_allclose(model.predict_proba(table)[:, 1], share)
    assert_allclose(null.predict(table[:1]).std_err, np.sqrt(share * (1 - share) / N))
    larger = LogisticRegression(C=np.inf, formula="owner ~ income").fit(table).summary(table)
    assert_allclose(larger.compare(null), larger.lr_test, 1e-6)
    assert np.isfinite(model.summary(table, groups=DF.month).std_err).all()
    shifted = clone(model).fit(table, offset=DF.month).summary(table, offset=DF.month)
    assert shifted.null_log_likelihood == pytest.approx(shifted.log_likelihood)
    chunks = [(part, part.owner) for part in (table[:700], table[700:])]
    assert_allclose(clone(model).fit_chunks(chunks).summary(chunks).std_err, null.std_err)
    with pytest.raises(ValueError, match="no marginal effects"):
        null.marginal_effects(table)


@pytest.mark.parametrize("label", ["owner", "month"])
@pytest.mark.parametrize(
    "model", [LogisticRegression(), LogisticRegression(solver="lbfgs"), LogisticRegressionCV(Cs=2, cv=2)]
)
def test_the_intercept_alone_on_many_rows(model, label):
    table = pd.concat([DF[["age", label]]] * 100)
    proba = clone(model).set_params(formula=f"{label} ~ 1").fit(table).predict_proba(table[:1])
    assert_allclose(proba[0], table[label].value_counts(normalize=True).sort_index(), 1e-5)
