"""Hashes of values that are the same in every pass and on every worker."""

from collections.abc import Iterable
from hashlib import blake2b

import numpy as np

from betahat.encoding.inputs import Inputs, parse_number
from betahat.linalg.types import Array
from betahat.sources.categorical import Categorical
from betahat.sources.source import Values

# A parallel aggregation rounds differently in each pass, so a row's hash ignores the low bits of each mantissa.
_ROW_IGNORED_BITS = 32
# From here on, float64 merges distinct identifiers, so they are hashed as text.
_MAX_INTEGER = 2**53


def mix_bits(keys: Array) -> Array:
    """Return the SplitMix64 hash of each uint64."""
    keys = keys + np.uint64(0x9E3779B97F4A7C15)
    keys = (keys ^ (keys >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    keys = (keys ^ (keys >> 27)) * np.uint64(0x94D049BB133111EB)
    return keys ^ (keys >> 31)


def compute_value_keys(column: Values) -> Array:
    """Return a uint64 for each value. A number has the same key whether it is read as a number or as a label."""
    if (
        not isinstance(column, Categorical)
        and column.dtype.kind in "iu"
        and np.abs(column).max(initial=0) >= _MAX_INTEGER
    ):
        column = Categorical.from_numbers(column)
    if not isinstance(column, Categorical):
        return np.where(np.isnan(column), np.nan, column.astype(np.float64) + 0.0).view(np.uint64)
    column = column.drop_levels(~column.find_used_levels())
    levels = column.levels.tolist()
    numbers = [parse_number(level) for level in levels]
    keys = compute_value_keys(np.array([*numbers, None], dtype=np.float64))
    for index, (level, number) in enumerate(zip(levels, numbers, strict=True)):
        if number is None or (abs(number) >= _MAX_INTEGER and not isinstance(level, float)):
            keys[index] = int.from_bytes(blake2b(str(level).encode(errors="surrogatepass"), digest_size=8).digest())
    return keys[column.codes]


def hash_rows(inputs: Inputs, names: Iterable[str]) -> Array:
    """Return a uint64 for each row, from its values in the columns `names`."""
    hashes: Array = np.zeros(inputs.row_count, dtype=np.uint64)
    for name in sorted(names):
        rounded_keys = (compute_value_keys(inputs.values[name]) + (1 << _ROW_IGNORED_BITS - 1)) >> _ROW_IGNORED_BITS
        hashes = mix_bits(hashes ^ rounded_keys)
    return hashes
