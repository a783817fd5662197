"""Values for each row."""

from typing import Any

from betahat._native.kernels.buffering import (
    BLOCK,
    PITCH,
    buffer_block,
    buffer_column,
    prefetch_columns,
    reduce_bounds,
    reset_bounds,
)
from betahat._native.kernels.decorators import inline, kernel
from betahat._native.kernels.memory import (
    allocate_workspace,
    as_float64_pointer,
    as_int32_pointer,
    as_int64_pointer,
    free_workspace,
    get_address,
)
from betahat._native.kernels.simd import (
    LANES,
    allocate_registers,
    load,
    multiply_add,
    prefetch,
    splat,
    store,
    transpose,
)
from betahat._native.signatures import (
    ADDRESS,
    LENGTH,
    OUT_OF_MEMORY,
    STRIDE,
    ArrayList,
    Int64Vector,
    Matrix,
    OutputMatrix,
    Tensor,
    Vector,
)


@kernel
def sample_rows(column_list: ArrayList, step: int, output: OutputMatrix) -> int:
    """Write every `step`-th value of each column to a row of `output`, which has BLOCK columns at most."""
    buffer = allocate_workspace(PITCH + 2 * LANES * len(output))
    if not buffer:
        return OUT_OF_MEMORY
    for j in range(len(output)):
        column_list[j, STRIDE] *= step
        buffer_column(get_address(column_list), j, 0, output.shape[1], 0, buffer, buffer + 8 * PITCH)
        for i in range(output.shape[1]):
            output[j, i] = as_float64_pointer(buffer)[i]
    free_workspace(buffer)
    return 0


@kernel
def combine_columns(
    column_list: ArrayList,
    shift_values: Vector,
    weights: Matrix,
    group_codes: ArrayList,
    tables: ArrayList,
    table_columns: Int64Vector,
    output: OutputMatrix,
    ranges: OutputMatrix,
) -> int:
    """Write linear functions of each row to the rows of `output`, padded by 8 values, and each column's range.

    `tables` lists those of each function in turn. The multiplications are not fused, so the result is the same on every
    instruction set.
    """
    columns, column_count, shifts = get_address(column_list), len(column_list), get_address(shift_values)
    buffer = allocate_workspace(PITCH + 2 * LANES * column_count)
    if not buffer:
        return OUT_OF_MEMORY
    bounds, values = buffer + 8 * PITCH, as_float64_pointer(buffer)
    row_count, pitch = output.shape[1] - 8, 8 * output.shape[1]
    reset_bounds(bounds, column_count)
    for start in range(0, row_count, BLOCK):
        count, destination = min(BLOCK, row_count - start), get_address(output) + 8 * start
        for j in range(column_count):
            buffer_column(columns, j, start, count, shifts, buffer, bounds)
            for function in range(len(output)):
                total, weight = as_float64_pointer(destination + pitch * function), splat(weights[function, j])
                for i in range(0, count, LANES):
                    if not function:
                        prefetch_columns(columns, j, j + 1, i)
                    store(total, i, (load(total, i) if j else splat(0.0)) + load(values, i) * weight)
        for lookup in range(len(group_codes)):
            codes = as_int32_pointer(group_codes[lookup, ADDRESS] + 4 * start)
            buffer_column(columns, table_columns[lookup], start, count, 0, buffer, bounds)
            for function in range(len(output)):
                total = as_float64_pointer(destination + pitch * function)
                fields = tables[function * len(group_codes) + lookup]
                table, last = as_float64_pointer(fields[ADDRESS]), fields[LENGTH] - 1
                for i in range(count):
                    total[i] += table[max(min(codes[i], last), 0)] * values[i]
    reduce_bounds(bounds, ranges)
    free_workspace(buffer)
    return 0


@kernel
def multiply_rows(
    column_list: ArrayList,
    shift_values: Vector,
    weight_matrix: Matrix,
    group_codes: ArrayList,
    tables: ArrayList,
    table_columns: Int64Vector,
    row_count: int,
    sum_squares: int,
    output: OutputMatrix,
) -> int:
    """Write each column of the product to a row of `output`, or with `sum_squares` add their squares to output[0].

    `weight_matrix` and the flattened `tables` have a multiple of 8 columns. Rows of `output` are padded by 8 values.
    """
    columns, column_count, shifts = get_address(column_list), len(column_list), get_address(shift_values)
    weights, output_count, table_count = get_address(weight_matrix), weight_matrix.shape[1], len(tables)
    destination, pitch = get_address(output), output.shape[1]
    buffer = allocate_workspace(PITCH * (column_count + 2 * table_count) + 2 * LANES * column_count)
    if not buffer:
        return OUT_OF_MEMORY
    values, offsets = as_float64_pointer(buffer), as_int64_pointer(buffer + 8 * PITCH * (column_count + table_count))
    bounds = buffer + 8 * PITCH * (column_count + 2 * table_count)
    for start in range(0, row_count, BLOCK):
        count = min(BLOCK, row_count - start)
        buffer_block(columns, column_count, start, count, shifts, buffer, bounds)
        for table_index in range(table_count):
            codes, last = (
                as_int32_pointer(group_codes[table_index, ADDRESS] + 4 * start),
                tables[table_index, LENGTH] // output_count - 1,
            )
            buffer_column(
                columns,
                table_columns[table_index],
                start,
                count,
                0,
                buffer + 8 * PITCH * (column_count + table_index),
                bounds,
            )
            # Rows past the end keep an earlier offset, or zero, which is as safe to read.
            for i in range(count):
                offsets[PITCH * table_index + i] = output_count * max(min(codes[i], last), 0)
                prefetch(tables[table_index, ADDRESS] + 8 * offsets[PITCH * table_index + i])
        for k in range(0, output_count, LANES):
            for i in range(0, count, LANES):
                if not k:
                    prefetch_columns(columns, 1, column_count, i)
                accumulators = allocate_registers()
                for j in range(column_count):
                    _add_multiples(
                        accumulators,
                        values,
                        PITCH * j + i,
                        as_float64_pointer(weights + 8 * (output_count * j + k)),
                        offsets,
                        -1,
                    )
                for table_index in range(table_count):
                    table = as_float64_pointer(tables[table_index, ADDRESS] + 8 * k)
                    _add_multiples(
                        accumulators,
                        values,
                        PITCH * (column_count + table_index) + i,
                        table,
                        offsets,
                        PITCH * table_index + i,
                    )
                transpose(accumulators, 0)
                if sum_squares:
                    total = load(as_float64_pointer(destination), start + i)
                    for c in range(LANES):
                        total = multiply_add(load(accumulators, LANES * c), load(accumulators, LANES * c), total)
                    store(as_float64_pointer(destination), start + i, total)
                else:
                    for c in range(LANES):
                        store(
                            as_float64_pointer(destination), pitch * (k + c) + start + i, load(accumulators, LANES * c)
                        )
    free_workspace(buffer)
    return 0


@inline
def _add_multiples(accumulators: Any, values: Any, offset: int, table: Any, offsets: Any, first: int) -> None:
    """Add each row's value times its own vector of the table, or if `first` is negative the table's first."""
    for row in range(LANES):
        vector = load(table, 0 if first < 0 else offsets[first + row])
        store(
            accumulators,
            LANES * row,
            multiply_add(splat(values[offset + row]), vector, load(accumulators, LANES * row)),
        )


@inline
def _evaluate_horner(coefficient: Any, offset: int, order_count: int, t: float) -> float:
    total = coefficient[offset + order_count - 1]
    for k in range(order_count - 1):
        total = total * t + coefficient[offset + order_count - 2 - k]
    return total


@kernel
def evaluate_piecewise(x: Vector, breaks: Vector, widths: Vector, table: Tensor, output: OutputMatrix) -> None:
    """`table` has the coefficients by piece, function and order. `output` has a row for each function."""
    edges, coefficient, result = (
        as_float64_pointer(get_address(breaks)),
        as_float64_pointer(get_address(table)),
        as_float64_pointer(get_address(output)),
    )
    piece_count, output_count, order_count = table.shape
    for i in range(len(x)):
        value, piece, span = x[i], 0, piece_count
        while span > 1:
            half = span >> 1
            piece += half * (value >= edges[piece + half])
            span -= half
        t = (value - edges[piece]) / widths[piece]
        for j in range(output_count):
            offset = (piece * output_count + j) * order_count
            # A loop of fixed length is unrolled.
            total = (
                _evaluate_horner(coefficient, offset, 4, t)
                if order_count == 4
                else _evaluate_horner(coefficient, offset, order_count, t)
            )
            result[j * output.shape[1] + i] = total
