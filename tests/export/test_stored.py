"""Files that earlier versions saved still load, and do all that they did. Never regenerate one."""

import json
from pathlib import Path

import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import BaseEstimator, clone

import fastlogreg

FILES = sorted(Path(__file__).with_name("stored").glob("*.json"))


def test_every_estimator_has_a_file():
    public = {name: getattr(fastlogreg, name) for name in fastlogreg.__all__}
    estimators = {name for name, kind in public.items() if isinstance(kind, type) and issubclass(kind, BaseEstimator)}
    assert {json.loads(file.read_bytes())["estimator"] for file in FILES} == estimators


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.stem)
def test_a_stored_model_does_all_that_it_did(file):
    answers = json.loads(file.with_suffix(".answers").read_bytes())
    model, X, y = fastlogreg.load(file, trust_formula=True), pd.DataFrame(answers["X"]), answers["y"]
    assert_allclose(model.predict_proba(X), answers["probabilities"], rtol=1e-12)
    assert repr(clone(model)) == repr(model)
    if "conf_int" in answers:
        assert_allclose(model.summary(X, y).conf_int, answers["conf_int"], rtol=1e-6)
    if "after_partial_fit" in answers:
        assert_allclose(model.partial_fit(X, y).coef_, answers["after_partial_fit"], rtol=1e-9)
