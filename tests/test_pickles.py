"""A pickle holds no training data and no helper class, so it opens on either backend and in later versions."""

import io
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import BaseEstimator, clone

import fastlogreg
from fastlogreg.estimators import pickles
from sample_tables import make_table

PUBLIC = [getattr(fastlogreg, name) for name in fastlogreg.__all__]
each_kind = pytest.mark.parametrize("kind", [k for k in PUBLIC if isinstance(k, type) and issubclass(k, BaseEstimator)])
FOLDER = Path(__file__).parent / "pickles"
STORED = {
    f"{file.stem}-{name}": case
    for file in sorted(FOLDER.glob("format*.pickle"))
    for name, case in pickle.loads(file.read_bytes()).items()
}


@each_kind
def test_stored_model_predicts_as_it_did(kind):
    model, rows, expected = pickle.loads((FOLDER / f"{kind.__name__}.pickle").read_bytes())
    assert_allclose(model.predict_proba(pd.DataFrame(rows)), expected, rtol=1e-12)
    assert list(model.term_names_) == ["income", "income[missing]", "city[Bern]", "city[Oslo]"]
    assert model.get_params().keys() == kind().get_params().keys()


@pytest.mark.parametrize("name", STORED)
def test_a_model_of_each_format_does_all_that_it_did(name):
    case = STORED[name]
    model = pickle.loads(pickle.dumps(pickle.loads(case["model"])))
    assert repr(model) == repr(clone(model)) == case["repr"]
    assert type(model).__name__ in model._repr_html_()
    if case["X"] is None:
        return
    X, y, extras = pd.DataFrame(case["X"]) if isinstance(case["X"], dict) else case["X"], case["y"], case["extras"]
    assert_allclose(model.predict_proba(X, **extras), case["probabilities"], rtol=1e-12)
    assert model.score(X, y, **extras) == pytest.approx(case["score"], rel=1e-12)
    assert vars(clone(model).fit(X, y, **extras)).keys() - {"coefs_paths_"} <= vars(model).keys()
    if "conf_int" in case:
        assert_allclose(model.summary(X, y, **extras).conf_int, case["conf_int"], rtol=1e-6)
    if "after_partial_fit" in case:
        assert_allclose(model.partial_fit(X, y).coef_, case["after_partial_fit"], rtol=1e-9)


@pytest.mark.parametrize("name", [name for name in STORED if name.endswith("-stream")])
def test_a_stored_learner_has_each_value_under_its_present_name(name):
    case = STORED[name]
    model = pickle.loads(case["model"])
    fresh = clone(model).fit(pd.DataFrame(case["X"]), case["y"])._learner
    assert model._learner.keys() == fresh.keys()
    for key in "column_stats", "scaled_squares", "refreshed_at", "step_factor", "excess_loss":
        assert_allclose(model._learner[key], fresh[key], rtol=1e-9)


@pytest.mark.parametrize("file", ["LogisticRegressionCV.pickle", "results1.pickle"])
def test_a_stored_file_opens_before_the_package_is_imported(file):
    subprocess.run(
        [sys.executable, "-c", f"import pickle; pickle.load(open({str(FOLDER / file)!r}, 'rb'))"], check=True
    )


def test_a_path_and_a_summary_of_the_first_release_open():
    path, summary, X, y = pickle.loads((FOLDER / "results1.pickle").read_bytes())
    assert_allclose(path.coefs, fastlogreg.logistic_path(X, y, Cs=path.Cs).coefs, atol=1e-4)
    assert path.gaps is None
    assert b"estimators" not in pickle.dumps(path)
    assert str(summary) == str(fastlogreg.LogisticRegression(C=np.inf).fit(X, y).summary(X, y))


def test_an_exported_pipeline_opens_without_the_package():
    assert b"fastlogreg" not in pickle.dumps(fastlogreg.LogisticRegression().fit(*make_table(200)).to_sklearn())


@each_kind
def test_a_newer_format_is_refused(kind, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(pickles, "FORMAT", pickles.FORMAT + 1)
        stored = pickle.dumps(kind())
    with pytest.raises(ValueError, match="newer fastlogreg"):
        pickle.loads(stored)


@each_kind
def test_pickle_is_small_and_plain(kind):
    class PlainUnpickler(pickle.Unpickler):
        def find_class(self, module, name):
            assert (module, name) == ("fastlogreg", kind.__name__) or module.partition(".")[0] in ("numpy", "builtins")
            assert "random" not in module
            return super().find_class(module, name)

    df, y = make_table(20_000)
    model = kind(random_state=0).fit(df, y)
    stored = pickle.dumps(model)
    assert len(stored) - np.asarray(getattr(model, "coefs_paths_", ())).nbytes < len(y)
    assert_array_equal(PlainUnpickler(io.BytesIO(stored)).load().predict_proba(df), model.predict_proba(df))
