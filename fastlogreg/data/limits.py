"""Refuse at once a fit that memory cannot hold."""

import warnings

import psutil

from .features import Features

STORED_COPIES = 3  # of the coefficients of all columns
WORKING_COPIES = 12  # of those of the columns in use: the least that a solver keeps


def check_size(features: Features, n_classes: int) -> None:
    (n, d), n_scores = features.shape, 1 if n_classes == 2 else n_classes
    values = n_scores * (STORED_COPIES * d + WORKING_COPIES * min(d, n * features.row_size))
    like_an_id = n_classes**2 > n
    size = 8 * (values + like_an_id * n * n_scores)  # so many classes also need every row's probabilities
    if size > 1e9 and size > (memory := psutil.virtual_memory().total):
        raise ValueError(
            f"A fit of {n_classes:,} classes to {n:,} rows and {d:,} columns would need {size / 1e9:,.0f} GB of memory,"
            f" and this machine has {memory / 1e9:,.0f} GB." + " Is y an ID, or a quantity?" * like_an_id
        )
    if n > 20 and n_classes > n / 2:
        warnings.warn(f"y has {n_classes:,} classes in {n:,} rows. Is it an ID, or a quantity?", stacklevel=5)
