"""Train on Parquet files that need not fit in memory.

python examples/from_parquet.py LABEL_COLUMN FILE_OR_FOLDER
"""

import sys

import pyarrow.dataset

from fastlogreg import LogisticRegression


def train(label: str, path: str) -> LogisticRegression:
    files = pyarrow.dataset.dataset(path)

    def chunks():
        for batch in files.to_batches(batch_size=200_000, batch_readahead=1, fragment_readahead=1):
            yield batch.drop_columns(label), batch[label]

    return LogisticRegression().fit_chunks(chunks)


if __name__ == "__main__":
    model = train(*sys.argv[1:])
    print(f"Read the data {model.n_passes_:.0f} times.")
    for name, coefficients in zip(model.term_names_, model.coef_.T, strict=True):
        print(name, *coefficients.round(4))
