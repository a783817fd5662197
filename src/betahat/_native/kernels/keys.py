"""Strings to keys, and keys to codes."""

from typing import Annotated, Any

import numpy as np

from betahat._native.kernels.decorators import inline, kernel
from betahat._native.kernels.memory import (
    allocate_workspace,
    as_byte_pointer,
    as_int32_pointer,
    as_int64_pointer,
    free_workspace,
    get_address,
)
from betahat._native.kernels.simd import (
    prefetch,
)
from betahat._native.signatures import (
    ADDRESS,
    ELEMENT_TYPE,
    OUT_OF_MEMORY,
    ArrayList,
    ByteVector,
    OutputInt32Vector,
    OutputInt64Vector,
    declare_array,
)

_MASK_WORDS = 2 * 17
# The table of the kernels that write one-byte codes. Each slot has four words: a key of two, its code, and 1 if used.
_SMALL_TABLE_BITS = 10
_SMALL_TABLE_BYTES = 32 << _SMALL_TABLE_BITS
_OutputByteVector = Annotated[Any, declare_array("uint8", 1, is_output=True)]


@inline
def _read_key(keys: int, key_size: int, row: int) -> int:
    return as_int64_pointer(keys)[row] if key_size == 8 else as_int32_pointer(keys)[row]


@inline
def _hash_to_slot(key: int, bits: int) -> Any:
    return np.int64(np.uint64(key ^ (key >> 32)) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(64 - bits))


@kernel
def factorize_keys(key_list: ArrayList, bits: int, codes: OutputInt32Vector, first_rows: OutputInt64Vector) -> int:
    """Number contiguous int32 or int64 keys by first appearance, in a hash table of 2^bits pairs (key, code + 1).

    Return the number of distinct keys, or -1 if they fill over half of the table.
    """
    keys, key_size, row_count = key_list[0, ADDRESS], 8 if key_list[0, ELEMENT_TYPE] == 2 else 4, len(codes)
    workspace = allocate_workspace(2 << bits)
    if not workspace:
        return OUT_OF_MEMORY
    table, count = as_int64_pointer(workspace), 0
    for i in range(row_count):
        if bits > 15:  # the table outgrows the cache
            prefetch(workspace + 16 * _hash_to_slot(_read_key(keys, key_size, min(i + 32, row_count - 1)), bits))
        key = _read_key(keys, key_size, i)
        slot = _hash_to_slot(key, bits)
        while table[2 * slot + 1] and table[2 * slot] != key:
            slot = (slot + 1) & ((1 << bits) - 1)
        if not table[2 * slot + 1]:
            if 2 * count >= 1 << bits:
                count = -1
                break
            first_rows[count] = i
            count += 1
            table[2 * slot], table[2 * slot + 1] = key, count
        codes[i] = table[2 * slot + 1] - 1
    free_workspace(workspace)
    return count


@inline
def _mix_bits(word: Any) -> Any:
    """A one-to-one mixing in which every bit moves every other (the constants are those of SplitMix64)."""
    word = (word ^ (word >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    word = (word ^ (word >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return word ^ (word >> np.uint64(31))


@inline
def _write_masks(masks: int) -> None:
    """Write a 16-byte mask for each length from 0 to 16, into zeroed memory."""
    for length in range(17):
        for i in range(length):
            as_byte_pointer(masks)[16 * length + i] = 255


@inline
def _read_masked_words(address: int, length: int, masks: int) -> Any:
    """Use a table of masks, because the compiler turns a computed one into branches on the length, which mispredict."""
    words, mask = as_int64_pointer(address), as_int64_pointer(masks + 16 * length)
    return np.uint64(words[0] & mask[0]), np.uint64(words[1] & mask[1])


@inline
def _read_words(address: int, length: int, end_address: int, masks: int) -> Any:
    """Return `length` bytes, sixteen at most, as two little-endian integers. Nothing is read from `end_address` on."""
    if address + 16 <= end_address:
        return _read_masked_words(address, length, masks)
    first = second = np.uint64(0)
    for i in range(length - 1, -1, -1):
        second = second << np.uint64(8) | first >> np.uint64(56)
        first = first << np.uint64(8) | np.uint64(as_byte_pointer(address)[i])
    return first, second


@kernel
def hash_strings(data: ByteVector, offset_list: ArrayList, keys: OutputInt64Vector) -> int:
    """Hash consecutive strings, given contiguous int32 or int64 offsets. Up to 16 bytes take the same branches."""
    offsets, offset_size = offset_list[0, ADDRESS], 8 if offset_list[0, ELEMENT_TYPE] == 2 else 4
    masks, base = allocate_workspace(_MASK_WORDS), get_address(data)
    if not masks:
        return OUT_OF_MEMORY
    _write_masks(masks)
    for i in range(len(keys)):
        start, stop = _read_key(offsets, offset_size, i), _read_key(offsets, offset_size, i + 1)
        key = np.uint64(stop - start) * np.uint64(0x9E3779B97F4A7C15)
        while stop - start > 16:
            words = as_int64_pointer(base + start)
            key = _mix_bits(_mix_bits(key ^ np.uint64(words[0])) ^ np.uint64(words[1]))
            start += 16
        first, second = _read_words(base + start, stop - start, base + len(data), masks)
        keys[i] = _mix_bits(key ^ first) ^ second
    free_workspace(masks)
    return 0


@inline
def _allocate_small_table() -> int:
    """Return the address of an empty table, followed by the masks, or 0. No key matches its own empty slot."""
    table = allocate_workspace((4 << _SMALL_TABLE_BITS) + _MASK_WORDS)
    if table:
        as_int64_pointer(table)[0] = 1  # the key (0, 0) hashes to slot 0, and (1, 0) does not
        _write_masks(table + _SMALL_TABLE_BYTES)
    return table


@inline
def _get_slot_offset(key: Any) -> Any:
    word = (key[0] + key[1] * np.uint64(0xBF58476D1CE4E5B9)) * np.uint64(0x9E3779B97F4A7C15)
    return 32 * np.int64(word >> np.uint64(64 - _SMALL_TABLE_BITS))


@inline
def _write_known_code(table: int, key: Any, code_address: int) -> bool:
    """Return whether the key is in its first slot. Most are, and a loop over those needs few branches."""
    entry = as_int64_pointer(table + _get_slot_offset(key))
    as_byte_pointer(code_address)[0] = entry[2]
    return np.uint64(entry[0]) == key[0] and np.uint64(entry[1]) == key[1]


@inline
def _write_code(table: int, key: Any, row: int, count: int, codes: Any, first_rows: Any) -> int:
    """Probe for a key, or insert it. Return the new number of distinct keys, or -1 if `first_rows` is full."""
    offset = _get_slot_offset(key)
    while True:
        entry = as_int64_pointer(table + offset)
        if not entry[3]:
            if count == len(first_rows):
                return -1
            entry[0], entry[1], entry[2], entry[3], first_rows[count] = key[0], key[1], count, 1, row
            count += 1
        if np.uint64(entry[0]) == key[0] and np.uint64(entry[1]) == key[1]:
            codes[row] = entry[2]
            return count
        offset = (offset + 32) % _SMALL_TABLE_BYTES


@inline
def _read_wide_key(keys: int, key_size: int, row: int) -> Any:
    if key_size == 16:
        return np.uint64(as_int64_pointer(keys)[2 * row]), np.uint64(as_int64_pointer(keys)[2 * row + 1])
    return np.uint64(_read_key(keys, key_size, row)), np.uint64(0)


@inline
def _write_known_key_codes(table: int, keys: int, key_size: int, row: int, stop: int, codes: int) -> int:
    """Return the first row from `row` on that needs `_write_code`, or `stop`."""
    while row < stop and _write_known_code(table, _read_wide_key(keys, key_size, row), codes + row):
        row += 1
    return row


@kernel
def factorize_few_keys(data: ByteVector, key_size: int, codes: _OutputByteVector, first_rows: OutputInt64Vector) -> int:
    """Number keys of 4, 8 or 16 bytes by first appearance.

    Return the number of distinct keys, or -1 if they outnumber `first_rows`, whose length is at most 256.
    """
    table, keys, row, count = _allocate_small_table(), get_address(data), 0, 0
    if not table:
        return OUT_OF_MEMORY
    while row < len(codes) and count >= 0:
        count = _write_code(table, _read_wide_key(keys, key_size, row), row, count, codes, first_rows)
        # A constant size gives each call a loop of its own.
        if key_size == 4:
            row = _write_known_key_codes(table, keys, 4, row + 1, len(codes), get_address(codes))
        elif key_size == 8:
            row = _write_known_key_codes(table, keys, 8, row + 1, len(codes), get_address(codes))
        else:
            row = _write_known_key_codes(table, keys, 16, row + 1, len(codes), get_address(codes))
    free_workspace(table)
    return count


@inline
def _append_length(words: Any, length: int) -> Any:
    return words[0], words[1] | np.uint64(length) << np.uint64(56)


@inline
def _write_known_string_codes(table: int, data: int, offsets: int, size: int, row: int, stop: int, codes: int) -> int:
    """The same for strings with offsets of `size` bytes. Sixteen bytes must be readable from the start of each."""
    while row < stop:
        start = _read_key(offsets, size, row)
        length = _read_key(offsets, size, row + 1) - start
        if length > 15:
            break
        key = _append_length(_read_masked_words(data + start, length, table + _SMALL_TABLE_BYTES), length)
        if not _write_known_code(table, key, codes + row):
            break
        row += 1
    return row


@kernel
def factorize_few_strings(
    data: ByteVector, offset_list: ArrayList, codes: _OutputByteVector, first_rows: OutputInt64Vector
) -> int:
    """The same for the strings of `hash_strings`, each its own key. Also return -1 if one has over 15 bytes."""
    offsets, offset_size = offset_list[0, ADDRESS], 8 if offset_list[0, ELEMENT_TYPE] == 2 else 4
    table, base, row, count, readable_rows = _allocate_small_table(), get_address(data), 0, 0, len(codes)
    if not table:
        return OUT_OF_MEMORY
    while readable_rows and _read_key(offsets, offset_size, readable_rows - 1) + 16 > len(data):
        readable_rows -= 1
    while row < len(codes) and count >= 0:
        start = _read_key(offsets, offset_size, row)
        length = _read_key(offsets, offset_size, row + 1) - start
        if length > 15:
            count = -1
            break
        words = _read_words(base + start, length, base + len(data), table + _SMALL_TABLE_BYTES)
        count = _write_code(table, _append_length(words, length), row, count, codes, first_rows)
        if offset_size == 4:
            row = _write_known_string_codes(table, base, offsets, 4, row + 1, readable_rows, get_address(codes))
        else:
            row = _write_known_string_codes(table, base, offsets, 8, row + 1, readable_rows, get_address(codes))
    free_workspace(table)
    return count
