"""Random numbers that the R scripts reproduce exactly, so that their tables need not be stored."""

import numpy as np


def draw_uniforms(column_count, row_count, seed):
    """Return a row for each column, from the MINSTD generator."""
    state = 1000003 * seed
    values = [state := state * 48271 % 2147483647 for _ in range(column_count * row_count)]
    return np.reshape(values, (column_count, row_count)) / 2147483647
