"""Sparse factors and Schur complements, against dense algebra."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.dense_models import build_indicators

from betahat.linalg.block_matrix import BlockMatrix
from betahat.linalg.double_double import DoubleDouble
from betahat.linalg.sparse_factor import SparseFactor
from betahat.linalg.sparse_matrix import SparseMatrix


def build_gram(size, entry_count):
    rng, rows = np.random.default_rng(0), np.zeros((entry_count, size))
    np.put_along_axis(rows, rng.integers(size, size=(entry_count, 3)), rng.normal(size=(entry_count, 3)), 1)
    return rows.T @ rows


def invert_factor(gram, capacity):
    matrix, diagonal = SparseMatrix.from_dense(gram).split_diagonal()
    factor = SparseFactor.from_matrix(matrix, diagonal, np.full(len(gram), 0.01), capacity)
    return np.hstack([factor.solve(np.eye(len(gram), 4, -start)) for start in range(0, len(gram), 4)])


@pytest.mark.parametrize("entry_count", [0, 30, 200, 3000])
def test_factor_within_its_capacity_is_exact(entry_count):
    gram = build_gram(120, entry_count)
    assert_allclose(invert_factor(gram, 10**6) @ (gram + 0.01 * np.eye(120)), np.eye(120), atol=1e-10)


def test_factor_beyond_its_capacity_improves_on_the_diagonal():
    gram = build_gram(200, 300)
    inverse, shifted = invert_factor(gram, np.count_nonzero(gram)), gram + 0.01 * np.eye(200)
    actual, diagonal = (np.linalg.eigvals(m).real for m in (inverse @ shifted, shifted / shifted.diagonal()[:, None]))
    assert_allclose(inverse, inverse.T, atol=1e-12)
    assert 2 < actual.max() / actual.min() < diagonal.max() / diagonal.min()
    assert actual.min() > 0


@pytest.mark.parametrize("level_counts", [(40, 30), (40, 30, 3), (40, 5, 2), (40, 2, 30)])
def test_formed_and_implicit_schur_complements_equal_the_dense_one(level_counts):
    rng = np.random.default_rng(0)
    columns = [build_indicators(rng.permutation(150) % count) * rng.normal(size=(150, 1)) for count in level_counts]
    blocks = {
        (i, j): SparseMatrix.from_dense(a.T @ b) for i, a in enumerate(columns) for j, b in enumerate(columns[:i])
    }
    matrix = BlockMatrix.from_blocks([DoubleDouble((each**2).sum(axis=0)) for each in columns], 1, blocks)
    others, vectors = np.hstack(columns[1:]), rng.normal(size=(matrix.reduced_count, 4))
    expected = others.T @ (others - columns[0] @ np.linalg.lstsq(columns[0], others)[0]) @ vectors
    assert_allclose(matrix.multiply_reduced(vectors), expected, atol=1e-12)
    assert_allclose(matrix.form_reduced(10**4).multiply_reduced(vectors), expected, atol=1e-12)
    assert matrix.form_reduced(0) is None
