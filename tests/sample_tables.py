"""A seeded table with every kind of column."""

import numpy as np
import pandas as pd

SIZES = ["small", "unused", "medium", "large"]


def make_table(n=600, classes=2):
    rng = np.random.default_rng(0)
    columns = {
        "income": rng.normal(5000, 900, n),
        "size": pd.Categorical(rng.choice(["small", "medium", "large"], n), SIZES),
        "member": rng.random(n) < 0.4,
        "city": rng.choice(np.array(["Rome", "Bern", "Oslo", None]), n),
        "visits": rng.poisson(2, n),
    }
    df = pd.DataFrame(columns)
    score = (df.income - 5000) / 900 + (df["size"] == "large") - (df.city == "Oslo") + rng.logistic(size=n)
    return df, np.digitize(score, [0, 1][: classes - 1])
