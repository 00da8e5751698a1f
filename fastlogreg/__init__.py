"""Logistic regression for large data: the true optimum, on raw data, at default settings, fast."""

from .cv import LogisticRegressionCV
from .logistic import LogisticRegression
from .naive_bayes import naive_bayes_weights
from .path import logistic_path
from .sgd import SGDLogisticRegression

__all__ = [
    "LogisticRegression",
    "LogisticRegressionCV",
    "SGDLogisticRegression",
    "logistic_path",
    "naive_bayes_weights",
]
