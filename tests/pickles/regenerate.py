"""Store a small fitted model of each estimator with its predictions: `python tests/pickles/regenerate.py`.

Run it for a new estimator. After a release, leave the old files alone: they show that old models still open.
"""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

import fastlogreg

rng = np.random.default_rng(0)
y = rng.integers(3, size=90)
columns = {"income": np.where(rng.random(90) < 0.2, np.nan, rng.normal(y)), "city": rng.choice(["Bern", "Oslo"], 90)}
first_rows = {name: values[:8].tolist() for name, values in columns.items()}

for name in fastlogreg.__all__:
    if isinstance(kind := getattr(fastlogreg, name), type) and issubclass(kind, BaseEstimator):
        model = kind(missing="indicator", random_state=0).fit(pd.DataFrame(columns), np.array(list("abc"))[y])
        stored = model, first_rows, model.predict_proba(pd.DataFrame(first_rows)).tolist()
        (Path(__file__).parent / f"{name}.pickle").write_bytes(pickle.dumps(stored, protocol=4))
