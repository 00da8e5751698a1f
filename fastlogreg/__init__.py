"""Logistic regression for large data: the true optimum, on raw data, at default settings, fast."""

from .logistic import LogisticRegression
from .naive_bayes import naive_bayes_weights
from .sgd import SGDLogisticRegression

__all__ = ["LogisticRegression", "SGDLogisticRegression", "naive_bayes_weights"]
