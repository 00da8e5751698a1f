"""Cross-validation: the `estimator` runs a `search` over `folds`, or `hashed` ones, which `scoring` measures."""

from .estimator import LogisticRegressionCV

__all__ = ["LogisticRegressionCV"]
