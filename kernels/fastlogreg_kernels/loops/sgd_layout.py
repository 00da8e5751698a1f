"""The layout of SGD's three arrays, for the loops and for their callers. It imports no compiler.

Stored models hold these arrays, so a change of layout needs a new pickle format.
"""

# `state` has a row for each column, and then the intercept's. After the gradient sums, one a class, come as many
# averaging corrections. A sum's average over time, with weights that rise linearly, is the sum less its correction
# over the squared number of rows averaged.
STATE_INV_STEP = 0
STATE_PENALTY_SCALE = 1
STATE_SUMS = 2

# `schedule` holds what the loops advance,
SCHEDULE_ROWS = 0  # stepped through so far
SCHEDULE_RATE_SUM = 1  # over those rows; times l1 or l2, it is the cumulative penalty
SCHEDULE_AVERAGED = 2  # the rows in the average
SCHEDULE_RATE_CORRECTION = 3  # the averaging correction of the rate sum
# and then what they only read.
SCHEDULE_RATE = 4  # a row's rate is this over sqrt(1 + annealing * rows)
SCHEDULE_ANNEALING = 5
SCHEDULE_L1 = 6
SCHEDULE_L2 = 7
SCHEDULE_INTERCEPT = 8  # 1 to fit it, or 0
SCHEDULE_BATCH = 9  # the rows in one step
SCHEDULE_SIZE = 10

# `stats` has a row for each column. It describes the non-zero values, so that dense and sparse rows leave the same
# record. They are measured from the first of them, which keeps the digits of a column like a timestamp.
STATS_ORIGIN = 0
STATS_WEIGHT = 1
STATS_SUM = 2
STATS_SQUARES = 3
STATS_MIN = 4
STATS_MAX = 5
STATS_CENTRE = 6  # not measured from the origin
STATS_SCALED_SQUARES = 7  # the sum of squares about the centre, over the inverse step
STATS_WIDTH = 8
WEIGHT_ROUNDING = 1e-10  # a column has no zeros if its weight is within this part of the total, summed in another order

MAX_BATCH = 8  # the most rows in one step: their losses fill one vector
STATS_TILE = 64  # dense rows summed in registers between updates of `stats`; a multiple of MAX_BATCH
