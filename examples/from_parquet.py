"""Train on Parquet files that need not fit in memory.

python examples/from_parquet.py LABEL_COLUMN FILE_OR_FOLDER
"""

import sys

import pyarrow.dataset

from fastlogreg import LogisticRegression


def train(label: str, path: str) -> LogisticRegression:
    return LogisticRegression().fit(pyarrow.dataset.dataset(path), label)


if __name__ == "__main__":
    model = train(*sys.argv[1:])
    for name, coefficients in zip(model.term_names_, model.coef_.T, strict=True):
        print(name, *coefficients.round(4))
