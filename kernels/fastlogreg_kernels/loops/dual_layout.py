"""The arrays of dual coordinate ascent, for the loops and for the solver."""

# A line of `state`, for each row.
DUAL_WEIGHT = 0
DUAL_NORM = 1  # the weight times the squared norm, with each column's square times its step length
DUAL_PRIORITY = 2  # its claim to more visits: the root of what they could gain, over their cost
DUAL_ALPHA = 3  # and on, one for each score

# A line of `steps`. The coefficient is soft_threshold(sum, threshold) * length, held between the bounds.
STEP_LENGTH = 0
STEP_THRESHOLD = 1
STEP_LOWER = 2
STEP_UPPER = 3

VISIT_VALUES = 8  # a visit costs as much as this many more values in the row
