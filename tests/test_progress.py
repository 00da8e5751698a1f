"""Progress bars show the solver's own figures, and only when asked."""

import numpy as np
import pytest

from fastlogreg import LogisticRegression, progress
from reference import make_dense


def test_the_default_is_silent(capsys):
    LogisticRegression().fit(*make_dense(200, 3))
    with progress.steps(0, 3, "Path") as advance:
        assert advance is None
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize("model", [{"C": 0.1}, {"C": np.inf}, {"firth": True}])
def test_the_bar_ends_on_the_last_figures_of_the_history(model, capsys):
    history = LogisticRegression(verbose=1, **model).fit(*make_dense(200, 3)).history_
    last = capsys.readouterr().err.split("\r")[-1]
    assert f"{len(history['gap'])}it" in last
    assert f"objective={history['objective'][-1]:.8g}, gap={history['gap'][-1]:.1e}" in last


def test_steps_count_towards_their_total(capsys):
    with progress.steps(1, 2, "Epochs") as advance:
        advance(5.0, 1.0)
        advance(4.0, np.nan)
    last = capsys.readouterr().err.split("\r")[-1]
    assert "2/2" in last
    assert "objective=4]" in last
