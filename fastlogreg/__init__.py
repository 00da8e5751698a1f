"""Logistic regression for large data: the true optimum, on raw data, at default settings, fast."""

from .logistic import LogisticRegression
from .naive_bayes import naive_bayes_weights

__all__ = ["LogisticRegression", "naive_bayes_weights"]
