"""The constants that depend on the machine. Each trades time only, and was measured on x86-64 with AVX2.

Work is counted in dense values read from memory. The loops' own tile and prefetch sizes are compiled in, so they stand
beside those loops.
"""

# Python and threads
ITERATION_WORK = 150_000  # what one iteration of a solver costs in Python
THREAD_WORK = 700_000  # repays waking a thread
CALL_WORK = 16_000_000  # the most in one kernel call, which Ctrl-C must wait for
PIECE_WORK = 500_000  # likewise for SGD, whose steps are slower
SCRATCH_VALUES = 8_000_000  # that the threads of a pass may hold together, however small the data
COLUMN_SCRATCH = 64  # work for each column that a thread needs, so that its sums by column stay small beside the data
MOST_SPEEDUP = 16  # of a pass by threads, before memory limits it

# Caches
BLOCK_WORK = 1_000_000  # a block this large repays a call, and can be read again from the last cache
COPY_WORK = 130_000  # values converted at once, so that the copy stays in cache
ENCODED_VALUES = 200_000  # a block of a table is written a column at a time, so it should stay in cache
CACHED_LABELS = 60_000  # a block of these is copied and checked while it is in cache
SCORES_PER_BLOCK = 125_000  # so that a block's table of scores stays in cache
GRAM_ROWS = 2048  # that BLAS is given at once: enough to repay writing the Gram matrix
COMPACT_COLUMNS = 200_000  # beyond this, the coefficients of a sparse matrix outgrow a core's own cache
MANY_UNKNOWNS = 30_000  # beyond this, reading the history of L-BFGS costs as much as a pass

# Kernels against each other, and against BLAS
FEW_CLASSES = 4  # up to here, taking one class at a time beats padding them to a panel
FUSED_CLASSES = 32  # with more, BLAS beats the fused kernel
SINGLE_CLASSES = 25  # from here on it does so in float32
FUSED_COLUMNS = 512  # with more, BLAS forms a Gram matrix faster
MANY_NUMBERS = 10  # from here on, a table's numbers repay a dense block of their own
TRIANGULAR_SOLVES = 100  # unknowns beyond which two BLAS calls beat LAPACK's one, which repacks the factor
SECANT_WORK = 1e6  # unknowns times rows, beyond which the passes that BFGS updates save outweigh their cost
PROGRAM_VALUES = 100_000  # in a square system of a linear program's constraints; beyond this it takes seconds
EIGENVALUE_COLUMNS = 1000  # beyond this an eigendecomposition takes too long, and the trace bounds the largest
SINGLE_COLUMNS = 160  # from here on, BLAS in float32 forms a Gram matrix faster than the fused kernel
WIDE = 1000  # dense columns from which it pays to look for those that a model leaves out

# Costs, as work
ROW_WORK = 10  # of a row's loss and residual
SPARSE_VALUE_WORK = 4  # of a stored value of a sparse matrix
DENSE_PRODUCT_WORK = 0.05  # of one term of a Gram matrix
SPARSE_PRODUCT_WORK = 2.0
GATHER_WORK = 24  # of copying one value out of a long dense row
READING = 8  # how many times dearer a pass over partitions is than one in memory
CLASS_SHARE = 0.25  # of a pass, for each further score
GRAM_ROW_WORK, GRAM_VALUE_WORK = 20, 2  # of gathering a row for a Gram matrix, and each of its values
DRAW_WORK = 6  # of deciding whether to draw a row
MATRIX_ENTRY_WORK = 20  # of assembling and copying an entry of a Hessian
FACTOR_WORK = 0.05  # of a Cholesky factorisation, times the cube of its size
SINGLE_SHARE = 0.6  # of a Gram matrix in float32, relative to float64
POOLING_WORK = 100  # of copying and pooling one of dual ascent's sums, over an epoch
EPOCH_WORK = 4_000_000  # that repays another thread of dual ascent
