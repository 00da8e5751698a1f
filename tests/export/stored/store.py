"""Save small models with what they answer: `python tests/export/stored/store.py`.

The files show that saved models still load, so it never replaces one. Add a case for each new estimator, and for each
new version of the format.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.model_selection import KFold

from fastlogreg import LogisticRegression, LogisticRegressionCV, MultiLabelLogisticRegression, SGDLogisticRegression

rng = np.random.default_rng(0)
codes = rng.integers(3, size=40)
labels = np.array(list("abc"))[codes].tolist()
columns = {
    "income": [None if k % 9 == 0 else value for k, value in enumerate(rng.normal(codes).round(2).tolist())],
    "age": rng.integers(20, 70, 40).tolist(),
    "city": rng.choice(np.array(["Bern", "Tromsø", None]), 40).tolist(),
}
CASES = {
    "unpenalised": (LogisticRegression(C=np.inf, formula="age + city"), (codes > 0).tolist()),
    "formula": (LogisticRegression(formula="bs(age, df=4) + center(age):city + C(age > 40)"), labels),
    "gaps": (LogisticRegression(l1_ratio=0.5, missing="indicator", bounds={"age": (0, None)}), labels),
    "search": (LogisticRegressionCV(Cs=[0.1, 1], cv=KFold(2), missing="indicator"), labels),
    "stream": (SGDLogisticRegression(missing="indicator", random_state=0), labels),
    "targets": (
        MultiLabelLogisticRegression(C={1: 0.1}, missing="indicator"),
        (codes[:, None] == np.arange(3)).astype(int).tolist(),
    ),
}

X = pd.DataFrame(columns)
for name, (model, y) in CASES.items():
    if (path := Path(__file__).with_name(f"version1-{name}.json")).exists():
        continue
    (model.partial_fit(X, y, sorted(set(y))) if name == "stream" else model.fit(X, y)).save(path)
    answers = {"X": columns, "y": y, "probabilities": model.predict_proba(X).tolist()}
    if name == "unpenalised":
        answers["conf_int"] = model.summary(X, y).conf_int.tolist()
    if name == "stream":
        answers["after_partial_fit"] = model.partial_fit(X, y).coef_.tolist()
    path.with_suffix(".answers").write_text(json.dumps(answers) + "\n")
