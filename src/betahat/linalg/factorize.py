"""Integer keys to small codes."""

from collections.abc import Callable

import numpy as np

from betahat._native import library
from betahat.linalg.types import Array

# A hash table of 2^13 entries fits the cache, and serves most columns.
_CACHED_TABLE_BITS = 13
# Few distinct values get uint8 codes, which are faster to compute and to combine.
_MAX_BYTE_CODES = 255


def factorize_keys(keys: Array) -> tuple[Array, Array]:
    """Return a code for each integer key, in order of first appearance, and for each code the first row that has it."""
    keys = np.ascontiguousarray(keys).view(f"i{keys.itemsize}") if keys.itemsize >= 4 else keys.astype(np.int32)
    codes, max_bits = np.empty(len(keys), np.int32), len(keys).bit_length() + 1
    for bits in (min(_CACHED_TABLE_BITS, max_bits), max_bits):
        first_rows = np.empty(1 << (bits - 1), np.int64)
        if (distinct_count := library.factorize_keys([keys], bits, codes, first_rows)) >= 0:
            break
    return codes, first_rows[:distinct_count]


def is_identity_map(indexes: Array) -> bool:
    """Return whether `indexes` are 0, 1, 2 and so on."""
    return bool(library.is_identity_map(np.ascontiguousarray(indexes, np.int64)))


def _factorize_to_bytes(kernel: Callable[..., int], row_count: int, *arguments: object) -> tuple[Array, Array] | None:
    codes, first_rows = np.empty(row_count, np.uint8), np.empty(_MAX_BYTE_CODES, np.int64)
    distinct_count = kernel(*arguments, codes, first_rows)
    return (codes, first_rows[:distinct_count]) if distinct_count >= 0 else None


def factorize_few_keys(keys: Array) -> tuple[Array, Array] | None:
    """Factorize keys of 4, 8 or 16 bytes into uint8 codes. Return None for other sizes, or too many distinct keys."""
    if keys.itemsize not in (4, 8, 16):
        return None
    data = np.ascontiguousarray(keys).view(np.uint8)
    return _factorize_to_bytes(library.factorize_few_keys, len(keys), data, keys.itemsize)


def factorize_bytes(data: Array, offsets: Array) -> tuple[Array, Array]:
    """Factorize the bytes between each offset and the next. Two of k share a hash with probability k² / 2^65."""
    offsets = np.ascontiguousarray(offsets)
    result = _factorize_to_bytes(library.factorize_few_strings, len(offsets) - 1, data, [offsets])
    return result or factorize_keys(hash_strings(data, offsets))


def hash_strings(data: Array, offsets: Array) -> Array:
    """Return a 64-bit hash of the bytes between each int32 or int64 offset and the next."""
    keys = np.empty(len(offsets) - 1, np.int64)
    library.hash_strings(data, [np.ascontiguousarray(offsets)], keys)
    return keys


def factorize_strings(strings: Array) -> tuple[Array, Array]:
    """Factorize NumPy strings of a fixed width."""
    if not strings.itemsize:
        return factorize_keys(np.zeros(len(strings), np.int32))
    data = np.ascontiguousarray(strings).view(np.uint8)
    return factorize_bytes(data, np.arange(0, len(data) + 1, strings.itemsize))
