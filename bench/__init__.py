"""Comparisons with peers (`python -m bench`) and the regression suite (`pytest bench`)."""
