"""Logistic regression for large data: the true optimum, on raw data, at default settings, fast."""

from .estimators import pickles as _pickles
from .estimators.cv import LogisticRegressionCV
from .estimators.deploy import load
from .estimators.logistic import LogisticRegression
from .estimators.multilabel import MultiLabelLogisticRegression
from .estimators.naive_bayes import naive_bayes_weights
from .estimators.path import Path, logistic_path
from .estimators.sgd import SGDLogisticRegression

__all__ = [
    "LogisticRegression",
    "LogisticRegressionCV",
    "MultiLabelLogisticRegression",
    "SGDLogisticRegression",
    "load",
    "logistic_path",
    "naive_bayes_weights",
]

_pickles.publish(
    __name__, LogisticRegression, LogisticRegressionCV, MultiLabelLogisticRegression, SGDLogisticRegression, Path
)
