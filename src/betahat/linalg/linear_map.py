"""A linear function of rows that have both numbers and codes."""

from typing import NamedTuple

import numpy as np

from betahat.linalg.types import Array

# Compiled code reads this many weights at a time.
STRIDE = 8
# A table or a product of this size stays in the cache.
CACHED_FLOATS = 1 << 16


class LinearMap(NamedTuple):
    """Row x gives (x - shifts) @ weights, plus table[group] * x[column] for each look-up.

    A group index outside its table is clipped. There is one column of weights, or a multiple of STRIDE.
    """

    shifts: Array
    weights: Array
    lookups: list[tuple[Array, Array, int]]  # each row's group, the table, and the column


def pad_weights(weights: Array) -> Array:
    """Add columns of zeros, up to a multiple of STRIDE."""
    return np.hstack([weights, np.zeros((len(weights), -weights.shape[1] % STRIDE))])
