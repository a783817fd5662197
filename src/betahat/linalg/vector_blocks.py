"""Blocks of vectors, as the sparse kernels take them: the columns of a C-contiguous matrix."""

from collections.abc import Sequence

import numpy as np

from betahat._native import library
from betahat.linalg.types import Array

BLOCK_WIDTH = 4


def copy_block(matrix: Array, start: int) -> Array:
    """Return BLOCK_WIDTH columns from `start`, padded with zeros."""
    block, columns = np.empty((len(matrix), BLOCK_WIDTH)), matrix[:, start : start + BLOCK_WIDTH]
    block[:, : columns.shape[1]], block[:, columns.shape[1] :] = columns, 0
    return block


def join_blocks(blocks: Sequence[Array], shape: tuple[int, ...]) -> Array:
    """Invert `copy_block`."""
    return (blocks[0] if len(blocks) == 1 else np.hstack([np.empty((shape[0], 0)), *blocks]))[:, : shape[1]]


def sum_products(left: Array, right: Array) -> Array:
    """Return the inner product of each pair of columns."""
    library.add_vector_products(left, right, totals := np.zeros(BLOCK_WIDTH))
    return totals


def scale_rows(factors: Array, block: Array) -> Array:
    library.scale_vector_rows(factors, block, result := np.empty(block.shape))
    return result
