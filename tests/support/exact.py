"""Least squares in exact rational arithmetic, as a reference for tests."""

from fractions import Fraction

import numpy as np

_LIMB_BITS = 16


def _split_column(column):
    """Split `column` into integer limbs so short that BLAS adds their products without rounding."""
    remainder, exponent, limbs = np.array(column, dtype=float), int(np.frexp(np.abs(column).max())[1]), []
    while remainder.any():
        exponent -= _LIMB_BITS
        limb = np.rint(np.ldexp(remainder, -exponent))
        remainder -= np.ldexp(limb, exponent)
        limbs.append((exponent, limb))
    return limbs


def compute_cross_products(columns):
    assert len(columns[0]) <= 2 ** (53 - 2 * _LIMB_BITS)
    limbs = [(j, exponent, limb) for j, column in enumerate(columns) for exponent, limb in _split_column(column)]
    stacked = np.array([limb for _, _, limb in limbs])
    gram = [[Fraction(0)] * len(columns) for _ in columns]
    for (a, left_exponent, _), products in zip(limbs, stacked @ stacked.T, strict=True):
        for (b, right_exponent, _), product in zip(limbs, products, strict=True):
            gram[a][b] += int(product) * Fraction(2) ** (left_exponent + right_exponent)
    return gram


def solve_normal_equations(gram):
    """Return the coefficients, the diagonal of the inverse of X'X, and the RSS, from the products of [X y]."""
    column_count = len(gram) - 1
    rows = [[*row, *(Fraction(i == j) for j in range(column_count))] for i, row in enumerate(gram)]
    for k in range(column_count):
        rows[k] = [value / rows[k][k] for value in rows[k]]
        for i in range(column_count + 1):
            if i != k:
                rows[i] = [value - rows[i][k] * pivot for value, pivot in zip(rows[i], rows[k], strict=True)]
    return (
        [row[column_count] for row in rows[:column_count]],
        [rows[k][column_count + 1 + k] for k in range(column_count)],
        rows[column_count][column_count],
    )


def solve_least_squares(X, y):
    """Return the coefficients, their standard errors and the RSS, each rounded once."""
    coefficients, inverse, rss = solve_normal_equations(compute_cross_products([*X.T, y]))
    variance = rss / (len(y) - X.shape[1])
    return np.array(coefficients, dtype=float), np.sqrt([float(variance * v) for v in inverse]), float(rss)


def count_correct_digits(coefficients, expected, X):
    norms = np.linalg.norm(X, axis=0)
    error = np.linalg.norm((np.asarray(coefficients) - expected) * norms) / np.linalg.norm(expected * norms)
    return -np.log10(max(error, 1e-16))
