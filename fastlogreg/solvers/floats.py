"""Limits of float64."""

TINY = 1e-300  # added to a divisor that may be zero. It is a normal number, so it costs no slow arithmetic.
