"""What `to_sklearn` returns goes through the real skl2onnx, onnxruntime and skops."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import skops.io
from numpy.testing import assert_allclose
from skl2onnx import to_onnx
from skl2onnx.common.data_types import FloatTensorType, StringTensorType
from sklearn.base import clone

from fastlogreg import LogisticRegression
from sample_tables import make_table

pytestmark = pytest.mark.filterwarnings("ignore:Column .* (unseen|had none) in the fit")

TABLE, _ = make_table(300)
GAPS = TABLE.index % 7 == 0
DAYS = pd.Timestamp("2020-01-01") + pd.to_timedelta(TABLE.visits.mask(GAPS), "D")
AS_NUMBERS = {
    "number": TABLE.visits,
    "flag": TABLE.member,
    "number with gaps": TABLE.visits.mask(GAPS),
    "nullable number": TABLE.visits.mask(GAPS).astype("Int64"),
    "whole levels": pd.Categorical(TABLE.visits.clip(0, 2), [2, 0, 1]),
    "whole levels with gaps": TABLE.visits.astype("category").mask(GAPS),
    "nullable levels": TABLE.visits.mask(GAPS).astype("Int64").astype("category"),
    "flag levels": TABLE.member.astype("category"),
    "flag levels with gaps": TABLE.member.astype("category").mask(GAPS),
}
AS_TEXT = {
    "category": TABLE["size"],
    "category with gaps": TABLE["size"].mask(GAPS),
    "text with NaN": TABLE.city,
    "text with None": pd.Series(TABLE.city.to_numpy(object, na_value=None), dtype=object),
    "text with NA": TABLE.city.astype("string"),
    "text that says nan": TABLE.city.replace({"Rome": "nan", "Bern": "None"}),
    "text among numbers": TABLE.city.astype(object).replace({"Rome": 7, "Bern": 1.5}),
    "fractional levels": (TABLE.visits / 2).mask(GAPS).astype("category"),
    "cut": pd.cut(TABLE.income, [0, 4000, 6000]),
    "open cut": pd.cut(TABLE.income, [-np.inf, 4000.5, np.inf], right=False),
    "qcut": pd.qcut(TABLE.income.astype(np.float32) / 7, 4),
}
NEED_A_FUNCTION = {
    "days": DAYS.astype("category"),
    "periods": DAYS.dt.to_period("D").astype("category"),
    "mixed levels": AS_TEXT["text among numbers"].astype("category"),
}


def fitted(columns, classes=2, **parameters):
    df = pd.DataFrame({"income, net": TABLE.income} | columns)
    return LogisticRegression(missing="indicator", **parameters).fit(df, make_table(300, classes)[1]), df


def by_onnx(exported, df):
    types = [(str(name), (StringTensorType if name in AS_TEXT else FloatTensorType)([None, 1])) for name in df]
    graph = to_onnx(exported, initial_types=types, options={"zipmap": False})
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(graph.SerializeToString(), options)
    columns = [df[name].astype(object if name in AS_TEXT else np.float32) for name in df]
    columns = [column.fillna("<missing>") if column.name == "text that says nan" else column for column in columns]
    feed = {each.name: np.asarray(column)[:, None] for each, column in zip(session.get_inputs(), columns, strict=True)}
    return session.run(["probabilities"], feed)[0]


def by_skops(exported):
    stored = skops.io.dumps(exported)
    untrusted = skops.io.get_untrusted_types(data=stored)
    assert not [name for name in untrusted if name.startswith("fastlogreg")]
    return skops.io.loads(stored, trusted=untrusted)


@pytest.mark.parametrize("name", AS_NUMBERS | AS_TEXT)
def test_each_kind_of_column(name):
    model, df = fitted({name: (AS_NUMBERS | AS_TEXT)[name]})
    df = df.assign(**{"income, net": df["income, net"].mask(df.index % 5 == 0)})
    assert_allclose(by_skops(model.to_sklearn()).predict_proba(df), model.predict_proba(df), rtol=1e-12)
    assert_allclose(by_onnx(model.to_sklearn(), df), model.predict_proba(df), atol=1e-5)


@pytest.mark.parametrize(("classes", "C"), [(2, np.inf), (3, 1)])
def test_many_columns_with_unseen_levels(classes, C):
    names = "flag", "text with NA", "whole levels", "category"
    model, df = fitted({name: (AS_NUMBERS | AS_TEXT)[name] for name in names}, classes, C=C)
    df = df.assign(**{"text with NA": df["text with NA"].replace("Rome", "Lima"), "whole levels": TABLE.visits})
    df = df.assign(category=df.category.mask(GAPS))
    assert_allclose(by_onnx(by_skops(model.to_sklearn()), df), model.predict_proba(df), atol=1e-5)


@pytest.mark.parametrize("name", NEED_A_FUNCTION)
def test_other_levels_reload_and_are_refused_by_skl2onnx(name):
    model, df = fitted({name: NEED_A_FUNCTION[name]})
    assert_allclose(by_skops(model.to_sklearn()).predict_proba(df), model.predict_proba(df), rtol=1e-12)
    with pytest.raises(RuntimeError, match="FunctionTransformer"):
        by_onnx(model.to_sklearn(), df)


def test_intervals_as_pandas_writes_them_beside_a_gap():
    model, df = fitted({"cut": AS_TEXT["cut"]})
    text = df.assign(cut=df.cut.astype(str))
    assert_allclose(by_onnx(model.to_sklearn(), text), model.predict_proba(df), atol=1e-5)


def test_a_level_that_is_spelt_as_pandas_spells_a_gap():
    model, df = fitted({"text with NaN": TABLE.city.replace("Rome", "<NA>")})
    assert_allclose(model.to_sklearn().predict_proba(df.convert_dtypes()), model.predict_proba(df))
    assert_allclose(by_onnx(model.to_sklearn(), df), model.predict_proba(df), atol=1e-5)


def test_a_formula_of_columns_and_categories():
    df, y = make_table(300)
    df = df.rename(columns={"city": "text with NaN"})[["visits", "text with NaN", "income"]]
    formula = "visits + C(`text with NaN`, Treatment('Oslo')) + C(visits) + income"
    model = LogisticRegression(formula=formula, missing="indicator").fit(df, y)
    exported, new = by_skops(model.to_sklearn()), df.assign(visits=df.visits.mask(GAPS))
    assert_allclose(exported.predict_proba(new), model.predict_proba(new))
    assert_allclose(by_onnx(exported, new), model.predict_proba(new), atol=1e-5)
    with pytest.raises(ValueError, match=r"formula: 'np.log\(income\)', 'visits:income'\.$"):
        model.set_params(formula="C(visits) + np.log(income) + visits:income").fit(df, y).to_sklearn()


def test_integer_labels():
    df = TABLE[["income", "visits"]].mask(pd.Series(GAPS), axis=0).set_axis([20, 10], axis=1)
    model = LogisticRegression(missing="indicator").fit(df, TABLE.member)
    assert_allclose(by_skops(model.to_sklearn()).predict_proba(df[[10, 20]]), model.predict_proba(df))
    assert_allclose(by_onnx(model.to_sklearn()[1:], df), model.predict_proba(df), atol=1e-5)


def test_a_clone_of_the_pipeline_fits_again():
    model, df = fitted({"cut": AS_TEXT["cut"], "city": TABLE.city})
    again = clone(model.to_sklearn()).set_params(model__solver="newton-cholesky")
    again.fit(df, make_table(300)[1])
    assert again[0].transformers_[1][1].categories_[0][:2].tolist() == df.cut.cat.categories.tolist()


def test_none_among_flags_is_a_gap():
    model, df = fitted({"flag": TABLE.member.astype(object).mask(GAPS, None)})
    assert df.flag[0] is None
    assert_allclose(model.to_sklearn().predict_proba(df), model.predict_proba(df))
