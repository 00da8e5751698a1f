"""Cross-validation: the `estimator` searches over `folds`, whose held-out rows `scoring` measures."""

from .estimator import LogisticRegressionCV

__all__ = ["LogisticRegressionCV"]
