"""The plots draw the right figures, and stay legible with many terms."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

from fastlogreg import LogisticRegression, logistic_path, plots
from reference import make_dense

CS = np.logspace(-3, 1, 7)
ODD_NAMES = ["_hidden", r"$\broken{$"]


@pytest.fixture
def ax():
    axes = Figure().subplots()
    yield axes
    axes.figure.draw_without_rendering()  # fails if a name is read as a formula


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_the_path_names_the_largest_terms(ax):
    coefs = np.log(CS)[:, None, None] * np.arange(500.0)[::-1]
    assert plots.path(CS, coefs, ODD_NAMES + [f"t{j}" for j in range(498)], ax) is ax
    assert legend(ax) == [*ODD_NAMES, *(f"t{j}" for j in range(7)), "490 smaller"]
    assert_allclose(ax.lines[1].get_xydata().T, [CS, coefs[:, 0, 0]])


def test_a_multinomial_path_names_the_classes(ax):
    plots.path(CS, np.ones((7, 3, 1)), None, ax, classes=["a", "b", "c"])
    assert legend(ax) == ["x0 (a)", "x0 (b)", "x0 (c)"]


def test_cross_validation_shows_the_mean_the_band_and_the_choice(ax):
    scores = np.random.default_rng(0).normal(size=(5, 2, 7))
    assert plots.cross_validation(CS, [0, 1], scores, CS[2], 1, "roc_auc", ax) is ax
    mean, error = scores[:, 1].mean(axis=0), scores[:, 1].std(axis=0, ddof=1) / 5**0.5
    assert_allclose(ax.lines[1].get_ydata(), mean)
    assert_allclose(ax.collections[1].get_paths()[0].vertices[:, 1].max(), (mean + error).max())
    assert ax.lines[2].get_xdata()[0] == CS[2]


@pytest.mark.parametrize("classes", [2, 3])
def test_odds_ratios(ax, classes):
    X, y = make_dense(300, 2, classes)
    X = pd.DataFrame(X, columns=ODD_NAMES)
    summary = LogisticRegression(C=np.inf).fit(X, y).summary(X, y)
    assert summary.plot(ax) is ax
    assert ax.get_yticklabels()[1].get_text().startswith(ODD_NAMES[1])
    limits = np.array(ax.collections[0].get_segments())[:, :, 0]
    assert_allclose(limits, summary.odds_ratio_conf_int[..., 1:, :].reshape(-1, 2))


def test_odds_ratios_name_references_and_units(ax):
    X, y = make_dense(300, 2)
    X = pd.DataFrame({"income": 3e4 * X[:, 0] / X[:, 0].std(), "rate": X[:, 1] / np.ptp(X[:, 1]) / 20})
    X["plan"] = ["basic", "pro"] * 150
    summary = LogisticRegression(C=np.inf).fit(X, y).summary(X, y)
    labels = [label.get_text() for label in summary.plot(ax).get_yticklabels()]
    assert labels == ["income per 10,000", "rate per 0.01", "plan[pro] vs basic"]
    assert_allclose(np.log(np.array(ax.collections[1].get_offsets())[:, 0]), summary.coef[1:] * [1e4, 0.01, 1])


def test_the_path_ranks_by_standardised_size(ax):
    X, y = make_dense(500, 1)
    X = pd.DataFrame({"noise": np.cos(np.arange(500)) / 1e3, "income": 1e4 * X[:, 0]})
    path = logistic_path(X, y, Cs=[1e3, 1e4])
    assert legend(path.plot(ax)) == ["income", "noise"]
    assert_allclose(ax.lines[1].get_ydata(), path.coefs[:, 0, 1] * X.income.std(ddof=0))


def test_of_many_odds_ratios_the_clearest_are_drawn(ax):
    coef = np.linspace(-1, 1.001, 500)
    plots.odds_ratios(np.arange(500), coef, coef[:, None] + [-0.1, 0.1], 0.95, 4, ax)
    assert [label.get_text() for label in ax.get_yticklabels()] == ["499", "498", "1", "0"]
    assert "4 of 500" in ax.get_title()


def test_convergence(ax):
    model = LogisticRegression().fit(*make_dense(300, 3))
    assert model.plot_convergence(ax=ax) is ax
    gaps = model.history_["gap"]
    assert_allclose(ax.lines[0].get_ydata(), gaps[gaps > 0])


def test_matplotlib_and_tqdm_are_imported_only_on_use():
    code = """
import sys, fastlogreg
model = fastlogreg.LogisticRegression().fit([[0], [1]], [0, 1])
assert not {"matplotlib", "tqdm"} & sys.modules.keys()
import matplotlib
matplotlib.use("agg")
assert model.plot_convergence().lines
"""
    subprocess.run([sys.executable, "-c", code], check=True)
