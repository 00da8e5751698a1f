import runpy
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import dump_svmlight_file

from fastlogreg import LogisticRegression
from reference import gap, make_dense

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_parquet(tmp_path):
    X, y = make_dense(3000, 2)
    frame = pd.DataFrame({"a": X[:, 0], "town": np.repeat(["York", "Bath", "Ayr"], 1000), "late": y == 1})
    frame[:1200].to_parquet(tmp_path / "1.parquet", row_group_size=500, index=False)
    frame[1200:].to_parquet(tmp_path / "2.parquet", index=False)
    model = runpy.run_path(EXAMPLES / "from_parquet.py")["train"]("late", tmp_path)
    np.testing.assert_allclose(model.coef_, LogisticRegression().fit(frame[["a", "town"]], y).coef_, atol=1e-7)


def test_svmlight_files_that_lack_their_first_and_last_columns(tmp_path):
    X, y = make_dense(600, 4)
    X[:300, [0, 3]] = 0
    paths = [str(tmp_path / name) for name in "ab"]
    for path, rows in zip(paths, [slice(300), slice(300, None)], strict=True):
        dump_svmlight_file(X[rows], 2 * y[rows] - 1, path, zero_based=False)
    assert gap(runpy.run_path(EXAMPLES / "from_svmlight.py")["train"](4, paths), X, y) < 1e-9
