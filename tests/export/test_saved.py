"""`save` and `load` keep all that a pickle keeps, and refuse any file that they cannot vouch for."""

import datetime
import json
import os
import pickle
import stat
from decimal import Decimal
from enum import StrEnum
from fractions import Fraction
from uuid import UUID

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import sklearn
from numpy.testing import assert_array_equal
from sklearn import model_selection
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import f1_score, make_scorer

import fastlogreg
from fastlogreg import LogisticRegression, LogisticRegressionCV, SGDLogisticRegression, load
from fastlogreg.estimators import pickles
from fastlogreg.export import saved, values
from reference import make_dense
from sample_tables import make_table

PUBLIC = [getattr(fastlogreg, name) for name in fastlogreg.__all__]
KINDS = [kind for kind in PUBLIC if isinstance(kind, type) and issubclass(kind, BaseEstimator)]
X, Y = make_dense(120, 2)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.json"


def reloaded(model, path):
    model.save(path)
    json.loads(path.read_bytes(), parse_constant=pytest.fail)
    return load(path)


def assert_same(found, expected):
    assert type(found) is type(expected)
    if isinstance(expected, dict):
        assert_same(list(found.items()), list(expected.items()))
    elif isinstance(expected, list | tuple):
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
    elif isinstance(expected, np.ndarray):
        assert_array_equal(found, expected, strict=True)
        assert np.isfortran(found) == np.isfortran(expected)
        assert found.flags.writeable
    else:
        assert repr(found) == repr(expected)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("classes", [2, 3])
def test_every_estimator_comes_back_whole(kind, classes, path):
    df, y = make_table(150, classes)
    df = df.assign(income=df.income.mask(df.index % 7 == 0), band=pd.cut(df.visits, [0, 2, 4]))
    model = kind(missing="indicator", random_state=0).fit(df, y)
    loaded = reloaded(model, path)
    assert type(loaded) is kind
    assert_same(sorted(vars(loaded).items()), sorted(vars(model).items()))
    assert_array_equal(loaded.predict_proba(df), model.predict_proba(df))


DAYS = pd.date_range("2020-01-01", periods=2, tz="Europe/Oslo")
LABELS = [
    *(np.array([0, 1], dtype) for dtype in ["?", "i1", ">i4", "u8", "f2", "f4", "g", "U9", "S", "T", "M8[D]", "m8[s]"]),
    np.array([-(2**62) - 1, 2**62 + 1]),
    DAYS.tz_localize(None).as_unit("ns").to_numpy(),
    *(
        pd.Series(pair, dtype=object)
        for pair in [
            ["inf", "né\ud800"],
            [2**70, 2**71],
            [Decimal("1.10"), Decimal(2)],
            [Fraction(1, 3), Fraction(1, 2)],
            [UUID(int=0), UUID(int=1)],
            list(DAYS.date),
            [datetime.time(1), datetime.time(2)],
            [datetime.datetime(2020, 1, 1), datetime.datetime(2020, 1, 2)],
            [datetime.timedelta(1), datetime.timedelta(2)],
            list(DAYS),
            list(pd.to_timedelta([1, 2])),
            list(pd.period_range("2020Q1", periods=2, freq="Q-MAR")),
            list(StrEnum("Answer", "no yes")),
        ]
    ),
    pd.Series(pd.cut([0, 2], [-np.inf, 1, np.inf])),
]


@pytest.mark.parametrize("labels", LABELS, ids=lambda labels: f"{labels.dtype}-{type(labels[0]).__name__}")
def test_labels_of_every_type(labels, path):
    model = LogisticRegression().fit(X, labels.take(Y))
    model.set_params(class_weight=dict.fromkeys(model.classes_, 2.0))
    loaded = reloaded(model, path)
    assert loaded.predict(X).tolist() == model.predict(X).tolist()
    assert loaded.classes_.dtype.name == model.classes_.dtype.name
    assert loaded.class_weight == model.class_weight


@pytest.mark.parametrize(
    "value",
    [
        [np.inf, -np.inf, np.nan, -0.0, 5e-324, "nan", 1, 1.0, True, None, 2**64, np.float32(0.1), np.True_],
        {"type": "array", 1: (2, [3]), None: range(3), (1, 2): b"\xff"},
        np.array([[np.nan, np.inf], [-np.inf, 0.1]], order="F"),
        np.empty((0, 3), np.int32),
        np.fromiter([[1, 2], [3, 4]], object),
    ],
)
def test_values(value):
    assert_same(values.decode(json.loads(json.dumps(values.encode(value), allow_nan=False))), value)


def test_a_stream_goes_on(path):
    df, y = make_table(300, 3)
    model = SGDLogisticRegression(random_state=np.random.RandomState(0)).partial_fit(df[:100], y[:100], [0, 1, 2])
    loaded = reloaded(model, path)
    assert "coef_" in json.loads(path.read_bytes())["attributes"]
    assert_array_equal(loaded.partial_fit(df[100:], y[100:]).coef_, model.partial_fit(df[100:], y[100:]).coef_)
    assert_array_equal(loaded.fit(df, y).coef_, model.fit(df, y).coef_)


def test_a_summary_after_loading(path):
    df, y = make_table(300)
    model = LogisticRegression(C=np.inf, bounds={"income": (None, np.inf)}).fit(df, y, offset=df.visits / 9)
    loaded = reloaded(model, path)
    assert str(loaded.summary(df, y, offset=df.visits / 9)) == str(model.summary(df, y, offset=df.visits / 9))
    with pytest.raises(ValueError, match="offset"):
        loaded.predict(df)


def test_a_formula_needs_trust(path):
    df, y = make_table(300)
    formula = "bs(income, df=4) + poly(visits, 2) + scale(visits):C(city, Treatment('Oslo')) + I(visits > 2)"
    model = LogisticRegression(formula=formula).fit(df, y)
    model.save(path)
    loaded = load(path, trust_formula=True)
    assert_array_equal(loaded.predict_proba(df[:9]), model.predict_proba(df[:9]))
    assert_array_equal(loaded.fit(df, y).coef_, model.coef_)
    for text in formula, None:  # the schema holds code of its own
        model.set_params(formula=text).save(path)
        with pytest.raises(ValueError, match="trust_formula=True"):
            load(path)


def test_coefficients_that_are_sparse_or_set_by_hand(path):
    model = LogisticRegression()
    model.coef_, model.classes_ = [[0, 2.5]], ["no", "yes"]
    assert_array_equal(reloaded(model, path).predict_proba(X), model.predict_proba(X))
    assert sp.issparse(reloaded(model.sparsify(), path).coef_)
    assert_array_equal(load(path).predict_proba(X), model.predict_proba(X))


@pytest.mark.parametrize(
    "cv",
    [
        model_selection.StratifiedKFold(3, shuffle=True, random_state=1),
        model_selection.RepeatedKFold(n_splits=2, n_repeats=2, random_state=1),
        model_selection.PredefinedSplit(np.arange(len(Y)) % 2),
        list(model_selection.KFold(2).split(X)),
    ],
)
def test_splitters(cv, path):
    model = LogisticRegressionCV(Cs=[1, 2], cv=cv, use_legacy_attributes=True).fit(X, Y)
    assert_same(clone(reloaded(model, path)).fit(X, Y).scores_, model.scores_)


def test_a_parameter_that_cannot_be_saved_is_never_lost_silently(path):
    folds = (fold for fold in model_selection.KFold(2).split(X))
    model = LogisticRegressionCV(Cs=[1], cv=folds, scoring=make_scorer(f1_score)).fit(X, Y)
    with pytest.warns(UserWarning, match="is left out") as caught:
        loaded = reloaded(model, path)
    assert [(str(each.message).split()[0], each.filename) for each in caught] == [
        ("cv", __file__),
        ("scoring", __file__),
    ]
    assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
    with pytest.raises(ValueError, match="scoring was not saved"):
        loaded.score(X, Y)
    assert loaded.set_params(scoring=model.scoring).score(X, Y) == model.score(X, Y)
    with pytest.raises(ValueError, match="cv was not saved"):
        loaded.fit(X, Y)


def test_metadata_requests_are_left_out_with_a_warning(path):
    with sklearn.config_context(enable_metadata_routing=True):
        model = LogisticRegression().set_fit_request(offset=True).fit(X, Y)
    with pytest.warns(UserWarning, match="Metadata requests"):
        model.save(path)


def test_a_save_that_fails_leaves_the_old_file(path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    path.write_text("old")
    with pytest.raises(NotFittedError):
        LogisticRegression().save(path)
    with pytest.raises(TypeError, match="Mine"):
        type("Mine", (LogisticRegression,), {})().fit(X, Y).save(path)
    model = LogisticRegression().fit(X, Y)
    with pytest.raises(FileNotFoundError, match=r"model\.json"):
        model.save(path.parent / "absent" / path.name)
    with pytest.raises(ValueError, match="folder"):
        model.save(path.parent)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        model.save(path)
    model.note = object()
    with pytest.raises(TypeError, match="note"):
        model.save(path)
    assert [(file, file.read_text()) for file in path.parent.iterdir()] == [(path, "old")]


@pytest.mark.skipif(os.name == "nt", reason="Windows has other permissions")
def test_a_link_and_permissions_are_kept(path):
    path.touch(0o600)
    (link := path.with_name("latest.json")).symlink_to(path)
    LogisticRegression(C=2).fit(X, Y).save(str(link))
    assert (link.is_symlink(), stat.S_IMODE(path.stat().st_mode), load(path).C) == (True, 0o600, 2)


def test_a_file_that_other_tools_rewrote(path):
    df, y = make_table(150)
    model = SGDLogisticRegression(random_state=0).fit(df, y)
    model.save(path)
    file = json.loads(path.read_bytes(), parse_float=lambda text: int(x) if (x := float(text)).is_integer() else x)
    file["parameters"]["n_threads"] = 1
    path.write_text(json.dumps(file, indent=1, sort_keys=True), "utf-8-sig", newline="\r\n")
    assert_array_equal(load(path).predict_proba(df), model.predict_proba(df))
    assert_array_equal(load(path).partial_fit(df, y).coef_, model.partial_fit(df, y).coef_)


def test_truncated_and_foreign_files(path):
    model = LogisticRegression().fit(X, Y)
    model.save(path)
    whole = path.read_bytes()
    repeated = whole.replace(b'"C":', b'"C": 2, "C":')
    for content in *(whole[:k] for k in range(0, len(whole) - 1, 37)), repeated, pickle.dumps(model), b"[" * 10**5:
        path.write_bytes(content)
        with pytest.raises(ValueError, match=r"model\.json' is truncated"):
            load(path)
    for content in b"[]", b"null", b'{"coef_": [1]}':
        path.write_bytes(content)
        with pytest.raises(ValueError, match="not a saved model"):
            load(path)


HUGE = {"type": "array", "dtype": "U999999999", "shape": [1], "order": "C", "values": [""]}


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda file: file.update(version=saved.VERSION + 1, attributes=None), "newer fastlogreg"),
        (lambda file: file.update(version="1"), '"version"'),
        (lambda file: file.pop("checksum"), '"checksum" is absent'),
        (lambda file: file.update(estimator="LogisticRegressionCV"), "was edited"),
        (lambda file: file["attributes"].pop("intercept_"), "was edited"),
        (lambda file: file["attributes"]["coef_"]["values"].reverse(), "was edited"),
        (lambda file: file["parameters"].update(formula="x0"), "trust_formula"),
        (lambda file: file["parameters"].update(c=1), "unknown parameters 'c'"),
        (lambda file: file["parameters"].update(coef_=1), "unknown parameters 'coef_'"),
        (lambda file: file["parameters"].update(C={"type": "builtins.print", "parts": []}), "C cannot be read"),
        (lambda file: file["parameters"].update(C={"type": "splitter", "parts": ["check_cv", {}]}), "C cannot be"),
        (lambda file: file["parameters"].update(C=HUGE), "unknown dtype"),
    ],
)
def test_edited_files(edit, message, path):
    LogisticRegression().fit(X, Y).save(path)
    edit(file := json.loads(path.read_bytes()))
    path.write_text(json.dumps(file))
    with pytest.raises(ValueError, match=message):
        load(path)


def test_files_of_other_versions(path, monkeypatch):
    model = LogisticRegression().fit(X, Y)
    saved.write(path, "load", model.__getstate__(), model.get_params())
    with pytest.raises(ValueError, match="holds a load, which this version does not have"):
        load(path)
    model.save(path)
    with monkeypatch.context() as later:
        later.setattr(pickles, "FORMAT", pickles.FORMAT + 1)
        later.setattr(pickles, "STEPS", [*pickles.STEPS, lambda state, kinds: state | {"added_": True}])
        assert load(path).added_
        model.save(path)
    with pytest.raises(ValueError, match="newer fastlogreg"):
        load(path)


FORGERIES = {
    "no scores": lambda state: state.update(coef_=state["coef_"][:0]),
    "more terms": lambda state: state.update(coef_=np.tile(state["coef_"], 2)),
    "more classes": lambda state: state.update(classes_=np.arange(50)),
    "no schema": lambda state: state.update(_schema=None, n_features_in_=5000),
    "a schema of text": lambda state: state.update(_schema="text"),
    "terms before the first": lambda state: state["_schema"]["city"].update(reference=99),
    "a number without a term": lambda state: state["_schema"]["income"].update(reference=True),
    "a short state": lambda state: state["_learner"].update(state=state["_learner"]["state"][:1]),
    "a state by columns": lambda state: state["_learner"].update(state=state["_learner"]["state"].copy("F")),
    "narrow statistics": lambda state: state["_learner"].update(column_stats=np.zeros((1, 1))),
    "a schedule of bytes": lambda state: state["_learner"].update(schedule=np.zeros(10, np.uint8)),
    "an unknown centre": lambda state: state["_learner"].update(centred=np.array([10**9]), centres=np.ones(1)),
    "too few centres": lambda state: state["_learner"].update(centred=np.array([0]), centres=np.ones(0)),
}


@pytest.mark.parametrize("name", FORGERIES)
def test_a_forged_file_never_reaches_the_kernels(name, path):
    model = SGDLogisticRegression(max_iter=1, tol=None).fit(*make_table(100))
    FORGERIES[name](state := model.__getstate__())
    saved.write(path, type(model).__name__, state, model.get_params())
    with pytest.raises(ValueError, match="do not fit together"):
        load(path)
