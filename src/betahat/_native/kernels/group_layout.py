"""Move sums by group: to other level codes, into another table, and into a matrix of cross-products."""

from betahat._native.double_double import add
from betahat._native.kernels.decorators import kernel
from betahat._native.signatures import Int64Matrix, Int64Vector, Matrix, OutputInt64Vector, OutputTensor


@kernel
def is_identity_map(indexes: Int64Vector) -> int:
    count = 0
    while count < len(indexes) and indexes[count] == count:
        count += 1
    return count == len(indexes)


@kernel
def recode_groups(groups: Int64Vector, axes: Int64Matrix, level_maps: Int64Vector, output: OutputInt64Vector) -> int:
    """Map flat indices to new levels, or to -1 if a level maps to -1. Return the number of those.

    `axes` has each axis's old and new level count. `level_maps` has the new index of each level of each axis in turn.
    """
    width, dropped_count = axes[len(axes) - 1, 0], 0
    last_start = len(level_maps) - width
    # Neighbouring groups often differ only in the last axis, and then need no division.
    base, new_base = -width, 0
    for i in range(len(groups)):
        if not base <= groups[i] < base + width:
            remainder = groups[i] // width
            base, new_base = remainder * width, 0
            start, stride = last_start, axes[len(axes) - 1, 1]
            for axis in range(len(axes) - 2, -1, -1):
                start -= axes[axis, 0]
                quotient = remainder // axes[axis, 0] if axis else 0
                level = level_maps[start + remainder - quotient * axes[axis, 0]]
                new_base = new_base + level * stride if min(level, new_base) >= 0 else -1
                remainder, stride = quotient, stride * axes[axis, 1]
        level = level_maps[last_start + groups[i] - base]
        output[i] = new_base + level if min(level, new_base) >= 0 else -1
        dropped_count += output[i] < 0
    return dropped_count


@kernel
def add_to_groups(high: Matrix, low: Matrix, targets: Int64Vector, output: OutputTensor) -> None:
    """Add column k of the sums to column targets[k] of `output`, whose first axis is the high and the low part."""
    for pair in range(len(high)):
        totals, errors = output[0, pair], output[1, pair]
        for k, target in enumerate(targets):
            totals[target], errors[target] = add(totals[target], errors[target], high[pair, k], low[pair, k])


@kernel
def scatter_group_sums(
    high: Matrix,
    low: Matrix,
    pair_keys: Int64Vector,
    entries: Int64Matrix,
    row_offsets: Int64Vector,
    column_offsets: Int64Vector,
    gram_indexes: Int64Vector,
    gram_high: OutputTensor,
    gram_low: OutputTensor,
) -> None:
    """Write sums, which have a row for each of the sorted `pair_keys` and a column for each group, symmetrically.

    An entry is a pair's key, and its row and column for the offsets 0. The three vectors have an element for each
    group, or are empty if all are 0. `gram_indexes` selects along the last axis of the output, and -1 skips a group.
    """
    for entry in range(len(entries)):
        pair, stop = 0, len(pair_keys)
        while stop - pair > 1:
            middle = (pair + stop) // 2
            pair, stop = (middle, stop) if pair_keys[middle] <= entries[entry, 0] else (pair, middle)
        for group in range(high.shape[1]):
            row = entries[entry, 1] + (row_offsets[group] if len(row_offsets) else 0)
            column = entries[entry, 2] + (column_offsets[group] if len(column_offsets) else 0)
            index = gram_indexes[group] if len(gram_indexes) else 0
            if index >= 0:
                gram_high[row, column, index] = gram_high[column, row, index] = high[pair, group]
                gram_low[row, column, index] = gram_low[column, row, index] = low[pair, group]
