"""A pickle holds no training data and no helper class, so it opens on either backend and in later versions."""

import io
import pickle
from pathlib import Path

import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import BaseEstimator

import fastlogreg
from sample_tables import make_table

PUBLIC = [getattr(fastlogreg, name) for name in fastlogreg.__all__]
pytestmark = pytest.mark.parametrize(
    "kind", [k for k in PUBLIC if isinstance(k, type) and issubclass(k, BaseEstimator)]
)


def test_stored_model_predicts_as_it_did(kind):
    model, rows, expected = pickle.loads((Path(__file__).parent / "pickles" / f"{kind.__name__}.pickle").read_bytes())
    assert_allclose(model.predict_proba(pd.DataFrame(rows)), expected, rtol=1e-12)
    assert list(model.term_names_) == ["income", "income[missing]", "city[Bern]", "city[Oslo]"]
    assert model.get_params().keys() == kind().get_params().keys()


def test_pickle_is_small_and_plain(kind):
    class PlainUnpickler(pickle.Unpickler):
        def find_class(self, module, name):
            assert name == kind.__name__ or module.partition(".")[0] in ("numpy", "builtins")
            assert "random" not in module
            return super().find_class(module, name)

    df, y = make_table(20_000)
    model = kind(random_state=0).fit(df, y)
    stored = pickle.dumps(model)
    assert len(stored) < len(y)
    assert_array_equal(PlainUnpickler(io.BytesIO(stored)).load().predict_proba(df), model.predict_proba(df))
