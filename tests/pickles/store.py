"""Store small fitted models with what they answer: `python tests/pickles/store.py FORMAT`.

Run it once for each pickle format, with the release that writes it. The files show that old models still open, so it
never replaces one.
"""

import pickle
import sys
from pathlib import Path

import numpy as np
import pandas as pd

from fastlogreg import LogisticRegression, LogisticRegressionCV, SGDLogisticRegression

rng = np.random.default_rng(0)
codes = rng.integers(3, size=90)
labels, offset = np.array(list("abc"))[codes], rng.normal(size=90)
columns = {"income": rng.normal(codes).tolist(), "city": rng.choice(["Bern", "Oslo"], 90).tolist()}
gaps = columns | {"income": np.where(rng.random(90) < 0.2, np.nan, columns["income"]).tolist()}
array = rng.normal(codes[:, None], size=(90, 2))

CASES = {
    "unfitted": (LogisticRegression(C=2), None, None, {}),
    "gaps": (LogisticRegression(l1_ratio=0.5, missing="indicator"), gaps, labels, {}),
    "unpenalised": (LogisticRegression(C=np.inf), columns, labels, {}),
    "firth": (LogisticRegression(firth=True), array, codes > 0, {}),
    "offset": (LogisticRegression(C=np.inf), array, codes > 0, {"offset": offset}),
    "search": (LogisticRegressionCV(Cs=[0.1, 1, 10], cv=3), columns, labels, {}),
    "stream": (SGDLogisticRegression(random_state=0), columns, labels, {}),
}

stored = {}
for name, (model, data, y, extras) in CASES.items():
    case = stored[name] = {"repr": repr(model), "X": data, "y": y, "extras": extras}
    if data is not None:
        X = pd.DataFrame(data) if isinstance(data, dict) else data
        model.fit(X, y, **extras)
        case |= {"probabilities": model.predict_proba(X, **extras), "score": model.score(X, y, **extras)}
    case["model"] = pickle.dumps(model, protocol=4)
    if name in ("unpenalised", "firth", "offset"):
        case["conf_int"] = model.summary(X, y, **extras).conf_int
    if name == "stream":
        case["after_partial_fit"] = model.partial_fit(X, y).coef_

with (Path(__file__).parent / f"format{int(sys.argv[1])}.pickle").open("xb") as file:
    pickle.dump(stored, file, protocol=4)
