"""Split rows into consecutive slices."""

from itertools import pairwise


def split_evenly(row_count: int, slice_count: int) -> list[slice]:
    """Return `slice_count` consecutive slices that cover `row_count` rows, and differ in length by one at most."""
    return [
        slice(*ends)
        for ends in pairwise([0, *(row_count * index // slice_count for index in range(1, slice_count + 1))])
    ]
