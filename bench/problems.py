"""What is fitted: a problem and its objective, the named problems, and where their data come from."""

import re
from collections.abc import Callable
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.special import logsumexp

from . import real_data
from .datasets import classes, clicks, dense, table, text
from .real_data import probe, read_csv

GAP = 1e-6  # a fit counts once its objective is this close to the optimum, relatively
MIN_ROWS = 1000  # scaling stops here, so that every class keeps some rows


class Problem(NamedTuple):
    X: Any
    y: np.ndarray  # class numbers
    options: dict  # of `LogisticRegression`
    rows: dict = {}  # noqa: RUF012  (the other arguments of `fit`)
    names: Any = None  # of the classes

    C = property(lambda self: self.options.get("C", 1.0))
    l1_ratio = property(lambda self: self.options.get("l1_ratio", 0.0))
    fit_intercept = property(lambda self: self.options.get("fit_intercept", True))
    labels = property(lambda self: self.y if self.names is None else self.names[self.y])

    @property
    def unknowns(self):
        return self.X.shape[1] * (1 if self.y.max() == 1 else self.y.max() + 1)

    @property
    def column_scale(self):
        """The penalty acts on the coefficients times this."""
        if not self.options.get("standardize"):
            return 1.0
        deviation = np.sqrt((self.X * self.X).mean(axis=0) - self.X.mean(axis=0) ** 2)
        return np.where(deviation > 0, deviation, 1)

    def with_options(self, **options):
        return self._replace(options=self.options | options)

    def objective(self, coef, intercept):
        """scikit-learn's objective, in float64 and without any code of fastlogreg's."""
        coef = np.atleast_2d(np.asarray(coef, np.float64))
        blocks = [self.X] if sp.issparse(self.X) else np.array_split(self.X, 1 + self.X.size // 500_000)
        return self.objective_from(np.vstack([block @ coef.T for block in blocks]) + np.ravel(intercept), coef)

    def objective_of(self, model):
        return self.objective(model.coef_, model.intercept_)

    def objective_from(self, scores, coef):
        """For a model that computes its own scores, as on a table that it encodes."""
        y, w = self.y, coef * self.column_scale
        z = np.reshape(scores, (len(y), -1)) + np.reshape(self.rows.get("offset", 0), (-1, 1))
        if z.shape[1] == 1:
            losses = np.logaddexp(0, (1 - 2 * y) * z[:, 0])
        else:
            losses = logsumexp(z, axis=1) - z[np.arange(len(y)), y]
        penalty = self.l1_ratio * np.abs(w).sum() + (1 - self.l1_ratio) * (w**2).sum() / 2
        value = self.C * (losses * self.rows.get("sample_weight", 1)).sum() + penalty
        return float(value) if np.isfinite(value) else np.inf


class Recipe(NamedTuple):
    make: Callable  # to (X, y), from a generator and a number of rows `n`, from the path of `file`, or from nothing
    leaders: dict[str, float]  # the fastest peers, each with the tolerance at which the search for its best starts
    C: float = 1.0
    l1_ratio: float = 0.0
    fit_intercept: bool = True
    file: str | None = None

    @property
    def generated(self):
        return "n" in getattr(self.make, "keywords", ())


class Source(NamedTuple):
    """The data of one run."""

    seed: int
    scale: float  # of the number of rows
    folder: Path | None  # of the real data sets

    @property
    def step(self):
        """Real data are scaled by keeping one row in this many."""
        return max(1, round(1 / self.scale))

    def rows(self, n):
        return max(round(n * self.scale), min(n, MIN_ROWS))

    def draw(self, make, rng=None, **sizes):
        """Call a generator of datasets.py, with its `n` scaled."""
        make = partial(make, **sizes)
        return make(rng or np.random.default_rng(self.seed), n=self.rows(make.keywords["n"]))

    def recipe(self, name):
        """One of `RECIPES`, or dense:ROWSxCOLUMNS with perhaps xCLASSES. Exits if it cannot be made."""
        recipe = RECIPES.get(name) or _dense_recipe(name)
        if recipe.file and not (self.folder and (self.folder / recipe.file).is_file()):
            raise SystemExit(f"{name} needs --data DIR, with {recipe.file} in it.")
        return recipe

    def problem(self, name):
        recipe = self.recipe(name)
        if recipe.generated:
            X, y = self.draw(recipe.make)
        else:
            X, y = recipe.make(self.folder / recipe.file) if recipe.file else recipe.make()
        if not recipe.generated and self.step > 1 and len(y) > MIN_ROWS:
            X, y = X[:: self.step].copy(), np.unique(y[:: self.step], return_inverse=True)[1]
        return Problem(X, y, {"C": recipe.C, "l1_ratio": recipe.l1_ratio, "fit_intercept": recipe.fit_intercept})


RECIPES = {
    "tall": Recipe(partial(dense, n=3_000_000, d=28, rank=4), {"intelex-lbfgs": 3e-3}),
    "tall-f32": Recipe(partial(dense, n=1_000_000, d=200, dtype=np.float32), {"intelex-lbfgs": 1e-3}),
    "table": Recipe(partial(table, n=600_000), {"glum": 3e-4}),
    "wide": Recipe(partial(dense, n=40_000, d=2000, rank=50, spread=4.0), {"intelex-lbfgs": 1e-5}, C=0.01),
    "small": Recipe(
        partial(dense, n=2000, d=30, rank=4), {"glum": 1e-2, "intelex-lbfgs": 1e-6, "sklearn-newton-cholesky": 1e-3}
    ),
    "adult": Recipe(partial(read_csv, label="income"), {"glum": 3e-3}, file="adult.csv.gz"),
    "text": Recipe(partial(text, n=200_000, d=100_000), {"snapml": 1e-5, "snapml-dual": 1e-5}, 10.0, 0.0, False),
    "clicks": Recipe(partial(clicks, n=600_000, d=2**20, fields=24), {"cyanure": 1e-6}, C=0.1),
    "classes": Recipe(partial(classes, n=150_000, d=100, k=10), {"intelex-lbfgs": 3e-5}),
    "covertype": Recipe(
        partial(read_csv, label="Cover_Type"), {"intelex-lbfgs": 3e-6, "sklearn-saga": 3e-4}, file="covertype.csv.gz"
    ),
    "newsgroups": Recipe(real_data.newsgroups_tf_idf, {"sklearn-newton-cg": 3e-6}, C=10.0, file="newsgroups.npz"),
    "tall-l1": Recipe(partial(dense, n=400_000, d=200, support=0.2), {"glum": 1e-3, "adelie-path": 1e-4}, 0.002, 1.0),
    "genes-l1": Recipe(
        partial(dense, n=1000, d=20_000, spread=4.0, support=0.002), {"skglm": 3e-5, "adelie-path": 1e-6}, 0.1, 1.0
    ),
    "text-l1": Recipe(partial(text, n=200_000, d=100_000), {"snapml": 1e-5, "liblinear": 1e-4}, 1.0, 1.0, False),
    "text-enet": Recipe(partial(text, n=100_000, d=50_000), {"adelie": 1e-2, "glmnet-path": 1e-5}, 1.0, 0.5),
    "counts": Recipe(real_data.newsgroups_counts, {"liblinear-multicore": 1e-6}, file="newsgroups.npz"),
    "genes": Recipe(
        partial(dense, n=1000, d=20_000, spread=4.0, support=0.002), {"intelex-lbfgs": 1e-6, "sklearn-newton-cg": 1e-6}
    ),
    "probe-2": Recipe(partial(probe, lambda word: "e" in word), {"intelex-lbfgs-f64": 1e-5}),
    "probe-l1": Recipe(partial(probe, lambda word: "e" in word), {"adelie-path-f64": 1e-5}, 0.1, 1.0),
    "probe-26": Recipe(partial(probe, itemgetter(0)), {"sklearn-newton-cg-f64": 1e-6}),
}

# Real data that no choice in the solvers has been tuned to. Keep it so: time them only on finished code.
UNTUNED = {
    "pixels": Recipe(real_data.pixels, {"glum": 1e-3, "sklearn-newton-cholesky": 1e-4}, C=1e-3),
    "routes": Recipe(real_data.crossed_flights, {"liblinear-multicore": 1e-5, "cyanure": 1e-6}, C=0.1),
    "digits": Recipe(
        real_data.digits, {"sklearn-newton-cholesky": 1e-5, "sklearn-newton-cg": 1e-5, "intelex-lbfgs": 1e-6}
    ),
    "lengths": Recipe(
        partial(probe, lambda word: len(word) > 6, "sentence-transformers/all-MiniLM-L6-v2"),
        {"intelex-lbfgs-f64": 1e-5, "glum": 1e-3},
        C=10.0,
    ),
    "golub": Recipe(
        partial(read_csv, label="aml"),
        {"intelex-lbfgs": 1e-6, "sklearn-lbfgs": 1e-8, "liblinear": 1e-6},
        C=100.0,
        file="golub.csv.gz",
    ),
    "source": Recipe(real_data.source_code, {"liblinear-multicore": 1e-6, "sklearn-newton-cg": 1e-7}, C=1e4),
}
RECIPES |= UNTUNED


def _dense_recipe(name):
    if shape := re.fullmatch(r"dense:([1-9]\d+)x([1-9]\d*)(?:x([2-9]|[1-9]\d+))?", name):
        n, d, k = map(int, shape.groups("2"))
        make = partial(dense, n=n, d=d) if k == 2 else partial(classes, n=n, d=d, k=k)
        leaders = {"intelex-lbfgs": 1e-4, "sklearn-lbfgs": 1e-4, "sklearn-newton-cg": 1e-4}
        return Recipe(make, leaders | ({"sklearn-newton-cholesky": 1e-3} if d * k <= 400 else {}))
    raise SystemExit(f"There is no problem {name!r}. Give a shape like dense:20000x500x30, or: {', '.join(RECIPES)}.")
