"""The loops behind a matrix's methods, against plain NumPy. A fault in curvature would only slow a fit down."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax

from fastlogreg.data.matrices.dense import Dense
from fastlogreg.data.matrices.features import finish_grams, new_grams
from fastlogreg.data.matrices.sparse import Sparse
from fastlogreg.model import Scaling
from fastlogreg_kernels.backends import compiled
from kernel_cases import STORAGES, csr, problem
from reference import loss_and_residuals

N, D = 151, 19  # whole tiles and vectors, and a part of each
X, _, _, WEIGHT = problem(N, D)
WEIGHT[::7] = 0
SCALING = Scaling(np.append(np.arange(D) % 3 / 2, 0), np.append(np.linspace(0.3, 3, D), 1))
SCALED = (np.column_stack([X, np.ones(N)]) - SCALING.centre) * SCALING.inv_scale


@pytest.fixture(params=["rows", "columns", "csr32"])
def matrix(request):
    stored = STORAGES[request.param](X)
    return Sparse.of(stored) if request.param == "csr32" else Dense(stored)


def parameters(n_scores):
    return np.asfortranarray(np.random.default_rng(0).normal(size=(n_scores, D + 1)))


@pytest.mark.parametrize("n_scores", [1, 3, 11])
def test_scores(matrix, n_scores):
    params, out = parameters(n_scores), np.full((N, n_scores), np.nan)
    assert np.isfinite(matrix.scores(params, out))
    assert_allclose(out, X @ params[:, :-1].T + params[:, -1], atol=1e-12)


@pytest.mark.parametrize("classes", [3, 11, 40])  # each has a dense loop of its own
def test_softmax_loss_gradient_and_probabilities(matrix, classes):
    params, y, offset = parameters(classes), np.arange(N) % classes, np.sin(np.arange(N * classes)).reshape(N, -1)
    grad, proba = np.ones_like(params), np.full((classes, N), np.nan)
    loss = matrix.add_softmax(y.astype(float), WEIGHT, offset, params, grad, proba)
    expected, residuals, _ = loss_and_residuals(X, y, params[:, :-1], params[:, -1], WEIGHT, offset)
    assert_allclose(loss, expected, 1e-12)
    assert_allclose(grad, 1 + residuals.T @ np.column_stack([X, np.ones(N)]), atol=1e-11)
    assert_allclose(proba.T, softmax(X @ params[:, :-1].T + params[:, -1] + offset, axis=1), 1e-11)


@pytest.mark.parametrize("width", [1, 16])
def test_transposed_products_add_up(matrix, width):
    residuals = np.random.default_rng(0).normal(size=(N, width))
    twice = matrix.add_transposed(residuals, matrix.add_transposed(residuals, None))
    assert_allclose(twice, 2 * residuals.T @ X, atol=1e-12)


def test_moments(matrix):
    blocks = ((matrix.block(rows), WEIGHT[rows]) for rows in (slice(0, 70), slice(70, N)))
    moments, scaled = matrix.moments(blocks, SCALING), SCALED[:, :-1]
    assert_allclose(moments.sums, WEIGHT @ scaled, atol=1e-11)
    assert_allclose(moments.squares, WEIGHT @ scaled**2, 1e-12)
    assert_allclose(moments.max_squares, (scaled[WEIGHT > 0] ** 2).max(axis=0), 1e-12)


def test_squared_row_norms(matrix):
    assert_allclose(matrix.squared_row_norms(SCALING), (SCALED**2).sum(axis=1), 1e-12)


def test_gram_matrix_of_some_rows(matrix):
    rows, grams, max_squares = np.arange(1, N, 2), new_grams(1, SCALING), np.zeros(D + 1)
    scaled, weight = SCALED[rows], WEIGHT[rows]
    matrix.add_gram(rows, weight, SCALING, grams[0], max_squares)
    assert_allclose(finish_grams(grams, SCALING)[0], scaled.T * weight @ scaled, atol=1e-10)
    assert_allclose(max_squares[:-1], (scaled[weight > 0, :-1] ** 2).max(axis=0), 1e-12)


def test_copies_of_rows_and_of_columns(matrix):
    rows, columns = np.array([150, 3, 3, 77]), np.array([18, 0, 7])
    assert_array_equal(matrix.take(rows).csr().to_scipy().toarray(), X[rows])
    assert_array_equal(matrix.take_columns(columns).csr().to_scipy().toarray(), X[:, columns])


def test_sparse_counts_lengths_and_renumbering():
    sparse = csr(X)
    assert_array_equal(Sparse.of(sparse).column_counts(), np.count_nonzero(X, axis=0))
    compiled.squared_lengths(sparse.data, sparse.indptr, lengths := np.zeros(N))
    assert_allclose(lengths, (X**2).sum(axis=1), 1e-12)
    position, renumbered = np.random.default_rng(0).permutation(D).astype(np.int32), np.zeros_like(sparse.indices)
    compiled.renumber_columns(sparse.indices, position, renumbered)
    assert_array_equal(renumbered, position[sparse.indices])


def test_an_index_out_of_range_is_found():
    sparse = csr(X)
    assert compiled.is_valid_csr(sparse.indices, sparse.indptr, D)
    assert not compiled.is_valid_csr(sparse.indices, sparse.indptr, D - 1)
    assert not compiled.is_valid_csr(sparse.indices[:-1], sparse.indptr, D)
