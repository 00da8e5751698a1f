"""Train on several svmlight files, reading one at a time.

python examples/from_svmlight.py N_FEATURES FILE [FILE ...]
"""

import sys

from sklearn.datasets import load_svmlight_file

from fastlogreg import LogisticRegression


def train(n_features: int, paths: list[str]) -> LogisticRegression:
    # Left to guess, the reader picks the index base and the width file by file, and shifts columns in silence.
    # The format counts from 1; scikit-learn's own writer counts from 0 unless told otherwise.
    return LogisticRegression().fit_chunks(
        lambda: (load_svmlight_file(path, n_features=n_features, zero_based=False) for path in paths)
    )


if __name__ == "__main__":
    model = train(int(sys.argv[1]), sys.argv[2:])
    print(f"Intercept: {model.intercept_.round(4)}")
