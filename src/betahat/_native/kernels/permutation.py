"""Reordering of rows by group."""

from betahat._native.kernels.buffering import BLOCK, PITCH, buffer_column
from betahat._native.kernels.decorators import kernel
from betahat._native.kernels.memory import (
    allocate_workspace,
    as_float64_pointer,
    as_int64_pointer,
    free_workspace,
    get_address,
)
from betahat._native.kernels.simd import LANES
from betahat._native.signatures import OUT_OF_MEMORY, ArrayList, Int32Vector, OutputInt64Vector, OutputMatrix


@kernel
def sort_rows_by_group(columns: ArrayList, groups: Int32Vector, starts: OutputInt64Vector, output: OutputMatrix) -> int:
    """Copy each column to a row of `output`, with each group's values from its index in `starts`, which advances."""
    buffer = allocate_workspace(2 * PITCH + 2 * LANES * len(columns))
    if not buffer:
        return OUT_OF_MEMORY
    values, indexes = as_float64_pointer(buffer), as_int64_pointer(buffer + 8 * PITCH)
    for start in range(0, len(groups), BLOCK):
        count = min(BLOCK, len(groups) - start)
        for i in range(count):
            indexes[i] = starts[groups[start + i]]
            starts[groups[start + i]] += 1
        for j in range(len(columns)):
            buffer_column(get_address(columns), j, start, count, 0, buffer, buffer + 16 * PITCH)
            row = as_float64_pointer(get_address(output) + 8 * j * output.shape[1])
            for i in range(count):
                row[indexes[i]] = values[i]
    free_workspace(buffer)
    return 0
