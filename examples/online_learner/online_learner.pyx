# cython: boundscheck=False, cdivision=True
"""Embedding from Cython: a model that learns from a stream of batches, with a falling step size.

Install it beside fastlogreg with `pip install --no-build-isolation examples/online_learner`.
"""

import numpy as np

from libc.math cimport isnan, sqrt
from libc.stdint cimport int64_t

from fastlogreg_kernels.c cimport sgd_epoch, sigmoid


cdef class OnlineLearner:
    cdef double[::1] weights  # the intercept comes last
    cdef double eta, l1, l2
    cdef readonly Py_ssize_t batches

    def __init__(self, Py_ssize_t n_features, double eta=0.1, double l1=0.0, double l2=0.0):
        self.weights = np.zeros(n_features + 1)
        self.eta, self.l1, self.l2 = eta, l1, l2

    @property
    def coef(self):
        return np.array(self.weights)

    def learn(self, const double[:, ::1] X, const double[::1] y):
        """Take a step for each row. Returns the summed loss, each row's from before the model saw it."""
        cdef int64_t[::1] order = np.arange(X.shape[0], dtype=np.int64)
        cdef double loss
        with nogil:
            loss = sgd_epoch(X, y, order, self.weights, self.eta / sqrt(self.batches + 1), self.l1, self.l2)
        if isnan(loss):
            raise ValueError("The shapes or the rates do not fit, a label is outside [0, 1], or X is not finite.")
        self.batches += 1
        return loss

    def predict_proba(self, X):
        coef = self.coef
        result = X @ coef[:-1] + coef[-1]
        cdef double[::1] p = result
        cdef Py_ssize_t i
        for i in range(p.shape[0]):
            p[i] = sigmoid(p[i])  # inlined, so this loop vectorises
        return result
