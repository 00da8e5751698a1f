"""What any fitted model can say about its coefficients and scores."""


class ExplainMixin:
    """For a `LinearClassifier`."""
