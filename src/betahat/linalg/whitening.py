"""Orthonormalise columns from their cross-products, and find those that earlier ones determine.

This is Gram-Schmidt in the inner product G. One sweep in float64 loses digits in proportion to the condition
number. So the columns that it leaves uncertain have their inner products recomputed in double-double, and are
swept again: by then they are nearly orthogonal, and float64 is enough.
"""

import numpy as np

from betahat._native import library
from betahat.linalg.double_double import DoubleDouble
from betahat.linalg.matmul import compute_inner_products
from betahat.linalg.rounding import VALUE_NOISE
from betahat.linalg.types import Array
lazy from betahat.linalg.aliasing import find_aliased_columns

# A column's growth is the squared size of the combination that normalises it; a sweep errs by that many ulps.
# The dummies of a categorical grow with their number, so wide problems are allowed more.
_CONVERGED_GROWTH = 1e3
_USABLE_GROWTH = 1e8
_MAX_SWEEPS = 12
_BLOCK_SIZE = 128
# From this many unusable columns on, screening them one by one is cheaper than all their inner products.
_MIN_SCREENED_COLUMNS = 32


def compute_whitener(gram: DoubleDouble, norms: Array) -> tuple[Array, Array]:
    """Return which columns are kept, and upper triangular T, a column for each of them, with T'GT = I.

    The diagonal of `gram` is near 1 or is 0. `norms` are those of the columns before any centring:
    a column is aliased if its residual on the earlier columns is below VALUE_NOISE times these norms.
    """
    inverse = _invert_cholesky_factor(gram.hi) if len(norms) <= _BLOCK_SIZE else None
    if inverse is not None and library.is_whitener_accurate(inverse, _CONVERGED_GROWTH, inverse, norms, VALUE_NOISE):
        return ~np.zeros(len(norms), bool), inverse
    noise, aliased = VALUE_NOISE * norms, np.zeros(len(norms), dtype=bool)
    while (result := _sweep_until_converged(gram, noise, aliased)) is None:
        if aliased.sum() >= _MIN_SCREENED_COLUMNS:
            return _whiten_columns(gram, norms, np.flatnonzero(~aliased))
    return result


def _whiten_columns(gram: DoubleDouble, norms: Array, columns: Array) -> tuple[Array, Array]:
    """Return the result of `compute_whitener`, given that all but `columns` are aliased."""
    column_kept, column_whitener = compute_whitener(gram.take_submatrix(columns), norms[columns])
    kept, whitener = np.zeros(len(norms), dtype=bool), np.zeros((len(norms), column_whitener.shape[1]))
    kept[columns], whitener[columns] = column_kept, column_whitener
    return kept, whitener


def _sweep_until_converged(gram: DoubleDouble, noise: Array, aliased: Array) -> tuple[Array, Array] | None:
    """Mark columns in `aliased` as they are found.

    Return None to restart: if one was already used on later columns, or if it is cheaper to leave them out.
    """
    column_count = len(noise)
    basis, inner_products = None, gram.hi
    kept, uncertain = np.zeros(column_count, dtype=bool), np.ones(column_count, dtype=bool)
    for sweep_index in range(_MAX_SWEEPS):
        noise_squares = (noise if basis is None else noise @ np.abs(basis)) ** 2
        newly_aliased = uncertain & (inner_products.diagonal() <= noise_squares)
        aliased |= newly_aliased
        if (newly_aliased & kept).any():
            return None
        if not (uncertain & ~aliased).any():
            break
        scale = 1 / np.sqrt(np.where(aliased, 1, inner_products.diagonal()))
        start = scale if basis is None else basis * scale
        step, usable = _sweep_columns(inner_products * scale * scale[:, None], start, noise, ~aliased)
        basis = _apply_basis(start, step)
        # A column that stops being usable remains marked as used.
        uncertain = ~aliased & (~usable | (np.einsum("ij,ij->j", step, step) > _CONVERGED_GROWTH + 4 * column_count))
        kept |= usable
        if sweep_index == 0 and (candidates := uncertain & ~usable).sum() >= _MIN_SCREENED_COLUMNS:
            aliased |= find_aliased_columns(gram, basis, usable, candidates, noise)
            uncertain &= ~aliased
            if uncertain.any() and aliased.sum() >= max(column_count // 4, _MIN_SCREENED_COLUMNS):
                return None
        if not uncertain.any():
            break
        inner_products = np.eye(column_count)
        inner_products[:, uncertain] = compute_inner_products(
            basis.T, compute_inner_products(basis[:, uncertain].T, gram)
        ).hi
        inner_products[uncertain] = inner_products[:, uncertain].T
    else:
        aliased |= uncertain
        return None
    return ~aliased, np.zeros((column_count, 0)) if basis is None else basis.compress(~aliased, axis=1)


def _apply_basis(basis: Array, weights: Array) -> Array:
    """Return basis @ weights, for the first columns of a triangular basis. A diagonal one is given as a vector."""
    column_count = len(weights)
    return basis[:column_count, None] * weights if basis.ndim == 1 else basis[:column_count, :column_count] @ weights


def _sweep_columns(inner_products: Array, basis: Array, noise: Array, candidates: Array) -> tuple[Array, Array]:
    """Return the triangular step that orthonormalises the usable columns, and which those are.

    Any other candidate is made orthogonal to the usable columns before it, and left unnormalised.
    """
    column_count = len(inner_products)
    step, usable = np.zeros((column_count, column_count)), np.zeros(column_count, dtype=bool)
    whitener = np.zeros((column_count, column_count))
    order = np.flatnonzero(candidates)
    pending = [order[start : start + _BLOCK_SIZE] for start in range(0, len(order), _BLOCK_SIZE)][::-1]
    while pending:
        block = pending.pop()
        earlier, stop = whitener[: block[0], : block[0]], block[-1] + 1
        projections = earlier.T @ inner_products[: block[0], block]
        schur_complement = inner_products[np.ix_(block, block)] - projections.T @ projections
        step[: block[0], block] = earlier @ -projections
        step[block, block] = 1
        has_low_growth = schur_complement.diagonal() * _USABLE_GROWTH > (step[:stop, block] ** 2).sum(axis=0)
        block = block[has_low_growth]
        inverse = _invert_cholesky_factor(schur_complement[np.ix_(has_low_growth, has_low_growth)])
        if inverse is not None:
            normalised = step[:stop, block] @ inverse
            if library.is_whitener_accurate(normalised, _USABLE_GROWTH, _apply_basis(basis, normalised), noise, 1.0):
                step[:stop, block] = whitener[:stop, block] = normalised
                usable[block] = True
                continue
        if len(block) > 1:
            pending += np.array_split(block, 2)[::-1]
    return step, usable


def _invert_cholesky_factor(inner_products: Array) -> Array | None:
    inverse = np.zeros(inner_products.shape)
    return inverse if library.invert_cholesky_factor(inner_products.copy(), inverse) else None
