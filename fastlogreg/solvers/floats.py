"""Limits of floating point."""

TINY = 1e-300  # added to a divisor that may be zero. It is a normal number, so it costs no slow arithmetic.
SINGLE_RIDGE = 4e-6  # of the diagonal: above the rounding of a Gram matrix that was summed in float32
