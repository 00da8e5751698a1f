"""Multinomial passes. `coef[column, class]` and `grad[column, class]` hold the intercepts in their last line."""

from .compiler import helper, kernel
from .csr import SPARSE_TILE
from .dense import add_product, by_rows, tile_rows
from .links import softmax_link
from .primitives import LANES, at, load, prefetch, row, splat, store
from .products import PANEL, add_panel
from .types import (
    Index,
    IntegerPointer,
    Integers,
    Lanes,
    Matrix,
    Pointer,
    PointerOut,
    RealPointer,
    Reals,
    Table,
    TableOut,
    Vector,
    VectorOut,
)
from .vectors import add_multiple, add_up


@helper
def tile_scores(X: Matrix, first: Index, rows: Index, coef: Table, tile: TableOut, scores: TableOut) -> None:
    """Copy rows into `tile`, each followed by a 1, and find their `scores[row, class]`."""
    d = X.shape[1]
    if by_rows(X):
        for i in range(rows):
            for j in range(0, d, LANES):
                store(row(tile, i), j, LANES, load(row(X, first + i), j, d - j))
    else:
        for j in range(d):
            column: RealPointer = at(row(X, first), j * (X.strides[1] // X.itemsize))
            for i in range(0, rows, 8):
                prefetch(column, rows + i)
            for i in range(rows):
                tile[i, j] = column[i]
    cleared: PointerOut = row(scores, 0)
    for k in range(scores.shape[0] * scores.shape[1]):
        cleared[k] = 0.0
    for i in range(rows):
        tile[i, d] = 1.0
    for i in range(0, rows, PANEL):
        for c in range(0, coef.shape[1], LANES):
            add_panel(
                row(tile, i),
                tile.shape[1],
                1,
                at(row(coef, 0), c),
                coef.shape[1],
                d + 1,
                at(row(scores, i), c),
                scores.shape[1],
            )


@kernel
def softmax_loss_grad_dense(
    X: Matrix,
    y: Vector,
    weight: Vector,
    offset: Table,
    coef: Table,
    grad: TableOut,
    proba: TableOut,
    tile: TableOut,
    scores: TableOut,
    z: TableOut,
) -> float:
    """Add the gradient to `grad`, and return the loss.

    The scratch is `tile[row, column]`, `scores[row, class]` and `z[class, row]`. It starts at zero. All
    tables but `offset`, `proba` and `z` are padded to whole panels.
    """
    n, step = X.shape[0], tile.shape[0]
    loss: float = 0.0
    for first in range(0, n, step):
        rows = min(step, n - first)
        tile_scores(X, first, rows, coef, tile, scores)
        for c in range(z.shape[0]):
            for i in range(rows):
                z[c, i] = scores[i, c]
        loss += softmax_link(z, 0, rows, first, n, y, weight, offset, proba)
        for c in range(z.shape[0]):
            for i in range(rows):
                scores[i, c] = z[c, i]
        coming: RealPointer = row(X, min(first + step, n - 1))
        for j in range(0, tile.shape[1], PANEL):
            for i in range(step):
                prefetch(coming, j * step + i * PANEL if by_rows(X) else 0)
            for c in range(0, grad.shape[1], LANES):
                add_panel(
                    at(row(tile, 0), j),
                    1,
                    tile.shape[1],
                    at(row(scores, 0), c),
                    scores.shape[1],
                    rows,
                    at(row(grad, j), c),
                    grad.shape[1],
                )
    return loss


@kernel
def softmax_loss_grad_few(
    X: Matrix, y: Vector, weight: Vector, offset: Table, coef: Table, grad: TableOut, proba: TableOut, z: TableOut
) -> float:
    """As `softmax_loss_grad_dense`, for too few classes to fill a panel. Here it is `coef[class, column]`."""
    n, d, step = X.shape[0], X.shape[1], min(tile_rows(X), z.shape[1])
    loss: float = 0.0
    for first in range(0, n, step):
        rows = min(step, n - first)
        for c in range(z.shape[0]):
            for i in range(rows):
                z[c, i] = coef[c, d]
            add_product(X, first, rows, False, row(coef, c), row(z, c))
        loss += softmax_link(z, 0, rows, first, n, y, weight, offset, proba)
        for c in range(z.shape[0]):
            add_product(X, first, rows, True, row(z, c), row(grad, c))
            grad[c, d] += add_up(row(z, c), rows)
    return loss


@kernel
def class_scores_dense(X: Matrix, coef: Table, out: TableOut, tile: TableOut, scores: TableOut) -> float:
    """out[row, class] = the row's score, with tables as in `softmax_loss_grad_dense`. Returns their sum."""
    for first in range(0, X.shape[0], tile.shape[0]):
        rows = min(tile.shape[0], X.shape[0] - first)
        tile_scores(X, first, rows, coef, tile, scores)
        for i in range(rows):
            for c in range(out.shape[1]):
                out[first + i, c] = scores[i, c]
    return add_up(row(out, 0), out.shape[0] * out.shape[1])


@helper
def class_scores(values: RealPointer, columns: IntegerPointer, size: Index, coef: Table, out: PointerOut) -> None:
    """out = the row's score for each class, under `coef[column, class]` with the intercepts last."""
    classes = coef.shape[1]
    for c in range(0, classes, LANES):
        even: Lanes = load(row(coef, coef.shape[0] - 1), c, classes - c)
        odd: Lanes = splat(0.0)
        for k in range(0, size - 1, 2):
            even += splat(values[k]) * load(row(coef, columns[k]), c, classes - c)
            odd += splat(values[k + 1]) * load(row(coef, columns[k + 1]), c, classes - c)
        if size & 1:
            even += splat(values[size - 1]) * load(row(coef, columns[size - 1]), c, classes - c)
        store(out, c, classes - c, even + odd)


@kernel
def add_transposed_csr(data: Reals, indices: Integers, indptr: Integers, residuals: Table, grad: TableOut) -> None:
    """grad[column] += the residuals of each row, times its value there. Both are padded to whole panels."""
    last = indices.shape[0] - 1
    for i in range(indptr.shape[0] - 1):
        for c in range(0, grad.shape[1], LANES):
            residual: Lanes = load(row(residuals, i), c, LANES)
            for k in range(indptr[i], indptr[i + 1]):
                prefetch(row(grad, indices[min(k + 24, last)]), c)
                line: PointerOut = row(grad, indices[k])
                store(line, c, LANES, load(line, c, LANES) + splat(data[k]) * residual)


@kernel
def add_transposed_dense(X: Matrix, residuals: Table, grad: TableOut) -> None:
    """The same for `grad[class, column]`, on rows that are contiguous and a whole number of panels long."""
    n, stride = X.shape[0], X.strides[0] // X.itemsize
    for first in range(0, n, 16):
        rows = min(16, n - first)
        for j in range(0, X.shape[1], LANES):
            for i in range(rows):
                prefetch(row(X, first), i * stride + j + (16 * stride if stride < 1024 else 32))
            for c in range(0, grad.shape[0], PANEL):
                a: Pointer = at(row(residuals, first), c)
                add_panel(a, 1, grad.shape[0], at(row(X, first), j), stride, rows, at(row(grad, c), j), grad.shape[1])


@kernel
def softmax_loss_grad_csr(
    data: Reals,
    indices: Integers,
    indptr: Integers,
    y: Vector,
    weight: Vector,
    offset: Table,
    coef: Table,
    grad: TableOut,
    proba: TableOut,
    z: TableOut,
    line: VectorOut,
) -> float:
    """The softmax pass for `coef[column, class]`. The scratch `z` and `line` have an entry for each class."""
    n, classes = indptr.shape[0] - 1, coef.shape[1]
    loss: float = 0.0
    step = min(SPARSE_TILE, z.shape[1])
    for first in range(0, n, step):
        rows = min(step, n - first)
        starts: IntegerPointer = at(indptr, first)
        for i in range(rows):
            size = starts[i + 1] - starts[i]
            class_scores(at(data, starts[i]), at(indices, starts[i]), size, coef, at(line, 0))
            for c in range(classes):
                z[c, i] = line[c]
        loss += softmax_link(z, 0, rows, first, n, y, weight, offset, proba)
        for i in range(rows):
            for c in range(classes):
                line[c] = z[c, i]
            for k in range(starts[i], starts[i + 1]):
                add_multiple(data[k], at(line, 0), row(grad, indices[k]), classes)
            add_multiple(1.0, at(line, 0), row(grad, grad.shape[0] - 1), classes)
    return loss


@kernel
def class_scores_csr(data: Reals, indices: Integers, indptr: Integers, coef: Table, out: TableOut) -> float:
    """out[row, class] = the row's score. Returns their sum."""
    for i in range(indptr.shape[0] - 1):
        class_scores(at(data, indptr[i]), at(indices, indptr[i]), indptr[i + 1] - indptr[i], coef, row(out, i))
    return add_up(row(out, 0), out.shape[0] * out.shape[1])
