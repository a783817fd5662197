"""Least squares in moving windows, in double-double.

No row is ever subtracted. Rows are split at a boundary, and a window's cross-products are those of a suffix of the rows
before it plus those of a prefix of the rows after it. The sums are vectorised across the entries of a matrix, and the
solver across a batch of windows.

A packed matrix holds its upper triangle by rows, each padded to whole vectors: all the high parts, then the low parts.
"""

import math
from typing import Any

from betahat._native.double_double import add, normalized
from betahat._native.kernels.decorators import inline, kernel
from betahat._native.kernels.memory import (
    allocate_workspace,
    as_float64_pointer,
    as_int64_pointer,
    define_generic_intrinsic,
    free_workspace,
    get_address,
)
from betahat._native.kernels.simd import LANES, fma, load, maximum, multiply_add, negate, splat, sqrt, store, transpose
from betahat._native.signatures import OUT_OF_MEMORY, Int64Vector, Matrix, OutputMatrix, Vector

# The windows that are solved together. Several vectors of them hide the latency of double-double operations.
_BATCH = 32
# The rounding error of the sums of this many rows is at most the noise of the values.
_NOISE_ROWS = 256


def _infer_signature(*argument_types: Any) -> Any:
    return argument_types[0](*argument_types)


_divide = define_generic_intrinsic(2, _infer_signature, lambda builder, a, b: builder.fdiv(a, b))
# `_select_greater(a, b, x, y)` is x where a > b, and y elsewhere.
_select_greater = define_generic_intrinsic(
    4, _infer_signature, lambda builder, a, b, x, y: builder.select(builder.fcmp_ordered(">", a, b), x, y)
)


@inline
def _multiply(a: Any, b: Any) -> Any:
    """Multiply two (high, low) pairs, without normalising."""
    product = a[0] * b[0]
    return product, multiply_add(a[0], b[1], multiply_add(a[1], b[0], fma(a[0], b[0], negate(product))))


@inline
def _subtract_product(total: Any, a: Any, b: Any) -> Any:
    product, error = _multiply((negate(a[0]), negate(a[1])), b)
    return add(total[0], total[1], product, error)


@inline
def _invert(a: Any) -> Any:
    inverse = _divide(splat(1.0), a[0])
    return normalized(inverse, (fma(negate(a[0]), inverse, splat(1.0)) - a[1] * inverse) * inverse)


@inline
def _add_row(row: Any, column_count: int, lows: int, source: Any, target: Any, size: int) -> None:
    """Write the packed matrix `source` plus the row's weighted outer product to `target`.

    `lows` is the index of the row's low parts, or 0 if it has none.
    """
    weight, entry = splat(row[column_count]), 0
    for i in range(column_count):
        left = weight * splat(row[i])
        left_low = fma(weight, splat(row[i]), negate(left))
        if lows:
            left_low = multiply_add(weight, splat(row[lows + i]), left_low)
        j = i
        while j < column_count:
            right = load(row, j)
            product = left * right
            error = multiply_add(left_low, right, fma(left, right, negate(product)))
            if lows:
                error = multiply_add(left, load(row, lows + j), error)
            high, low = add(load(source, entry), load(source, size + entry), product, error)
            store(target, entry, high)
            store(target, size + entry, low)
            j, entry = j + LANES, entry + LANES


@inline
def _load_pair(grams: Any, size: int, index: int) -> Any:
    return load(grams, index), load(grams, size * _BATCH + index)


@inline
def _store_pair(grams: Any, size: int, index: int, pair: Any) -> None:
    store(grams, index, pair[0])
    store(grams, size * _BATCH + index, pair[1])


@inline
def _compute_noise_squares(combinations: Any, noise: Any, column: int, stop: int, column_count: int, w: int) -> Any:
    """Return the squared noise of the residual of `column` on the first `stop` columns."""
    total = load(noise, column * _BATCH + w)
    for i in range(stop):
        weight = load(combinations, (i * column_count + column) * _BATCH + w)
        total = multiply_add(maximum(weight, negate(weight)), load(noise, i * _BATCH + w), total)
    return total * total


@inline
def _solve_batch(
    grams: Any, size: int, offsets: Any, scratch: int, p: int, tolerances: Any, basis: Any, output: Any
) -> None:
    """Solve `_BATCH` windows as `linalg.batched.solve_batch` does. A pivot within the noise makes every result NaN.

    Entry (i, j) of the vector of windows from w is at offsets[i * column_count + j] + w * LANES. `scratch` starts with
    the windows' row counts. `output` is the address of the first window's first result, and the stride between results.
    """
    m, zero, nan = len(tolerances), splat(0.0), splat(math.nan)
    counts, totals = as_float64_pointer(scratch), as_float64_pointer(scratch + 8 * _BATCH)
    inverse_lows, inverses = as_float64_pointer(scratch + 16 * _BATCH), as_float64_pointer(scratch + 24 * _BATCH)
    noise = as_float64_pointer(scratch + 8 * _BATCH * (3 + m))
    combinations = as_float64_pointer(scratch + 8 * _BATCH * (3 + 2 * m))
    results, stride = as_float64_pointer(output[0]), output[1]
    constant = 0 if m == p + 1 else p + 1
    response_index, constant_index = offsets[p * m + p], offsets[constant * m + constant]
    for w in range(0, _BATCH, LANES):
        growth = multiply_add(load(counts, w), splat(1 / _NOISE_ROWS), splat(1.0))
        for i in range(m):
            squares = load(grams, offsets[i * m + i] + w * LANES)
            store(noise, i * _BATCH + w, splat(tolerances[i]) * sqrt(squares * growth))
        total = _load_pair(grams, size, offsets[min(p, constant) * m + max(p, constant)] + w * LANES)
        mean = _multiply(total, _invert(_load_pair(grams, size, constant_index + w * LANES)))
        response_squares = _load_pair(grams, size, response_index + w * LANES)
        centered, response_noise = _subtract_product(response_squares, total, mean)[0], load(noise, p * _BATCH + w)
        store(totals, w, _select_greater(centered, response_noise * response_noise, centered, nan))
        store(results, 2 * p * stride + w, response_squares[0])

    for k in range(p):
        for w in range(0, _BATCH, LANES):
            pivot, pivot_low = _load_pair(grams, size, offsets[k * m + k] + w * LANES)
            threshold = _compute_noise_squares(combinations, noise, k, k, m, w)
            inverse, inverse_low = _invert((_select_greater(pivot, threshold, pivot, nan), pivot_low))
            store(inverses, k * _BATCH + w, inverse)
            store(inverse_lows, w, inverse_low)
        for i in range(k + 1, m):
            ratio_index, diagonal_index = offsets[k * m + i], offsets[i * m + i]
            for w in range(0, _BATCH, LANES):
                value = _load_pair(grams, size, ratio_index + w * LANES)
                ratio = _multiply(value, (load(inverses, k * _BATCH + w), load(inverse_lows, w)))
                _store_pair(grams, size, ratio_index + w * LANES, ratio)
                diagonal = _subtract_product(_load_pair(grams, size, diagonal_index + w * LANES), ratio, value)
                _store_pair(grams, size, diagonal_index + w * LANES, diagonal)
                store(combinations, (k * m + i) * _BATCH + w, negate(ratio[0] + ratio[1]))
            for j in range(i + 1, m):
                _update_entry(grams, size, offsets[i * m + j], ratio_index, offsets[k * m + j])
            for j in range(k):
                for w in range(0, _BATCH, LANES):
                    factor, index = load(combinations, (k * m + i) * _BATCH + w), (j * m + i) * _BATCH + w
                    weight = load(combinations, (j * m + k) * _BATCH + w)
                    store(combinations, index, multiply_add(factor, weight, load(combinations, index)))
    for k in range(p - 1, 0, -1):
        for i in range(k):
            _update_entry(grams, size, offsets[i * m + p], offsets[i * m + k], offsets[k * m + p])

    for w in range(0, _BATCH, LANES):
        rss, tss = load(grams, response_index + w * LANES), load(totals, w)
        rss = _select_greater(_compute_noise_squares(combinations, noise, p, p, m, w), rss, zero, rss)
        if constant:  # R² is centred only if the columns span the constant
            threshold = _compute_noise_squares(combinations, noise, constant, p, m, w)
            uncentered = load(results, 2 * p * stride + w)
            tss = _select_greater(load(grams, constant_index + w * LANES), threshold, uncentered, tss)
        store(results, 2 * p * stride + w, maximum(zero, splat(1.0) - _divide(rss, tss)))
        df = load(counts, w) - splat(float(p))
        variance = _divide(rss, _select_greater(df, zero, df, nan))
        for i in range(p):
            squares = load(inverses, i * _BATCH + w)
            for k in range(i + 1, p):
                weight = load(combinations, (i * m + k) * _BATCH + w)
                squares = multiply_add(weight * load(inverses, k * _BATCH + w), weight, squares)
            high, low = _load_pair(grams, size, offsets[i * m + p] + w * LANES)
            if basis.shape[0]:
                high, low, squares = zero, zero, zero
                for k in range(p):
                    coefficient = _load_pair(grams, size, offsets[k * m + p] + w * LANES)
                    entry = splat(-basis[i, k]), splat(-basis[i, p + k])
                    high, low = _subtract_product((high, low), entry, coefficient)
                    weight = splat(basis[i, k])
                    for j in range(k):
                        weight = multiply_add(splat(basis[i, j]), load(combinations, (j * m + k) * _BATCH + w), weight)
                    squares = multiply_add(weight * load(inverses, k * _BATCH + w), weight, squares)
            store(results, i * stride + w, high + low)
            store(results, (p + i) * stride + w, sqrt(variance * squares))


@inline
def _update_entry(grams: Any, size: int, target: int, left: int, right: int) -> None:
    """Subtract the product of the entries at `left` and `right` from the entry at `target`, in every window."""
    for index in range(0, _BATCH * LANES, LANES * LANES):
        factors = _load_pair(grams, size, left + index), _load_pair(grams, size, right + index)
        difference = _subtract_product(_load_pair(grams, size, target + index), factors[0], factors[1])
        _store_pair(grams, size, target + index, difference)


@kernel
def fit_windows(
    rows: Matrix,
    starts: Int64Vector,
    stops: Int64Vector,
    counts: Int64Vector,
    min_rows: int,
    max_suffix_rows: int,
    predictor_count: int,
    tolerances: Vector,
    basis: Matrix,
    output: OutputMatrix,
    output_start: int,
) -> int:
    """Fit each rows[start:stop], and write its coefficients, standard errors and R² to a column of `output`.

    A row has the predictors, the response, a one unless the first predictor is that, and the weight. `tolerances` has
    the relative noise of each but the weight, and the low parts of those may follow the weight. Unless it is empty,
    `basis` has the high and then the low columns of a matrix that is applied to the coefficients. `stops` must not
    decrease. `rows` must end with 8 unused values, and `output` must have capacity for a multiple of 32 windows.
    """
    m, size = len(tolerances), 0
    for i in range(m):
        size += (m - i + LANES - 1) // LANES * LANES
    gram_words, scratch_words = 2 * size * _BATCH, _BATCH * (3 + 2 * m + m * m)
    workspace = allocate_workspace(gram_words + scratch_words + 2 * size * (max_suffix_rows + 2) + m * m)
    if not workspace:
        return OUT_OF_MEMORY
    grams, scratch = as_float64_pointer(workspace), workspace + 8 * gram_words
    prefix = as_float64_pointer(scratch + 8 * scratch_words)
    suffixes = scratch + 8 * scratch_words + 16 * size  # matrix k holds the k rows before the boundary
    offsets, entry = as_int64_pointer(suffixes + 16 * size * (max_suffix_rows + 1)), 0
    for i in range(m):
        for j in range(m - i):
            offsets[i * m + i + j] = (entry + j - j % LANES) * _BATCH + j % LANES * LANES
        entry += (m - i + LANES - 1) // LANES * LANES

    address, row_bytes = get_address(rows), 8 * rows.shape[1]
    lows = m + 1 if rows.shape[1] > m + 1 else 0
    suffix_start, boundary, prefix_stop = 0, -1, 0
    for batch_start in range(0, len(starts), _BATCH):
        for w in range(_BATCH):
            window = min(batch_start + w, len(starts) - 1)
            start, stop = starts[window], stops[window]
            if not suffix_start <= start <= boundary:
                suffix_start, boundary = start, min(stop, start + max_suffix_rows)
                prefix_stop = boundary
                for k in range(boundary - start):
                    source = suffixes + 16 * size * k
                    row = as_float64_pointer(address + (boundary - 1 - k) * row_bytes)
                    _add_row(row, m, lows, as_float64_pointer(source), as_float64_pointer(source + 16 * size), size)
                for k in range(2 * size):
                    prefix[k] = 0.0
            while prefix_stop < stop:
                _add_row(as_float64_pointer(address + prefix_stop * row_bytes), m, lows, prefix, prefix, size)
                prefix_stop += 1
            suffix = as_float64_pointer(suffixes + 16 * size * (boundary - start))
            for k in range(0, size, LANES):
                total = add(load(suffix, k), load(suffix, size + k), load(prefix, k), load(prefix, size + k))
                _store_pair(grams, size, k * _BATCH + w * LANES, total)
            as_float64_pointer(scratch)[w] = counts[window]
            if stop - start < min_rows:
                grams[w * LANES] = math.nan
        for index in range(0, gram_words, LANES * LANES):
            transpose(grams, index)
        results = get_address(output) + 8 * (output_start + batch_start), output.shape[1]
        _solve_batch(grams, size, offsets, scratch, predictor_count, tolerances, basis, results)
    free_workspace(workspace)
    return 0
