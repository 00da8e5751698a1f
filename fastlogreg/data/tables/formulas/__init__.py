"""Formulas: `parsing` gives terms, `learning` makes a schema of them, and `terms` encodes them from their `factors`.

These modules import formulaic, which is optional, so others import them only once they meet a formula.
"""

try:
    import formulaic  # noqa: F401
except ModuleNotFoundError as error:
    raise ImportError('A formula needs formulaic: pip install "fastlogreg[formula]".') from error
