"""Many small regressions at once, by elimination in double-double. The last axis runs over the problems."""

from typing import NamedTuple

import numpy as np

from betahat.linalg.double_double import DoubleDouble
from betahat.linalg.rounding import VALUE_NOISE
from betahat.linalg.types import Array


class BatchSolution(NamedTuple):
    coefficients: DoubleDouble  # (p, problems), of the first target; zero where aliased
    kept: Array  # (p, problems)
    whitener: Array  # (p, p, problems)
    rss: Array  # (targets, problems); zero if within the noise of the values


def solve_batch(grams: DoubleDouble, predictor_count: int) -> BatchSolution:
    """Regress the columns after the first `predictor_count` on those. `grams` is overwritten."""
    column_count, problem_count = len(grams), grams.shape[-1]
    noise = VALUE_NOISE * np.sqrt(np.einsum("iij->ij", grams.hi).clip(0))
    # Column j of `combinations` holds the weights of column j's residual on the earlier columns.
    combinations = np.repeat(np.eye(column_count)[:, :, None], problem_count, axis=2)
    residual_squares = np.empty((column_count, problem_count))
    for k in range(column_count):
        noise_squares = (np.abs(combinations[: k + 1, k]) * noise[: k + 1]).sum(axis=0) ** 2
        kept = grams.hi[k, k] > noise_squares
        residual_squares[k] = np.where(kept, grams.hi[k, k], 0)
        if k < predictor_count:
            row = grams[k, k + 1 :]
            ratios = (row / DoubleDouble(np.where(kept, grams.hi[k, k], 1), grams.lo[k, k])).scale_exactly(kept)
            for i in range(k + 1, column_count):
                grams[i, i:] = grams[i, i:] - row[i - k - 1 :] * ratios[i - k - 1]
            combinations[: k + 1, k + 1 :] -= combinations[: k + 1, k, None] * ratios.hi
            grams[k, k + 1 :] = ratios
    coefficients = grams[:predictor_count, predictor_count]
    for k in range(predictor_count - 1, 0, -1):
        coefficients[:k] = coefficients[:k] - grams[:k, k] * coefficients[k]
    kept = residual_squares[:predictor_count] > 0
    whitener = combinations[:predictor_count, :predictor_count] / np.sqrt(
        np.where(kept, residual_squares[:predictor_count], np.inf)
    )
    return BatchSolution(coefficients, kept, whitener, residual_squares[predictor_count:])
