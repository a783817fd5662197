"""Categorical values as integer codes, and how the levels of different chunks are matched."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from itertools import repeat
from typing import Any

import numpy as np

from betahat.linalg.factorize import factorize_few_keys, factorize_keys, factorize_strings, is_identity_map
from betahat.linalg.types import Array


@dataclass(frozen=True)
class Categorical:
    """Row i has the value levels[codes[i]], or none where the code is -1. Some levels may be unused.

    Levels are distinct, and all numbers, all booleans, or all str in an object array.
    """

    codes: Array
    levels: Array

    @staticmethod
    def from_numbers(values: Array) -> Categorical:
        if values.dtype.kind == "f":
            values = values.astype(np.float64) + 0.0  # also turns -0 into 0
            codes, first_rows = factorize_keys(values.view(np.int64))
            return Categorical(codes, values[first_rows]).drop_levels(np.isnan(values[first_rows]))
        low, high = (int(values.min()), int(values.max())) if len(values) else (0, -1)
        if low >= 0 and high <= 4 * len(values) and low <= high // 2:
            # Small integers are their own codes, and then every chunk has the same levels.
            return Categorical(values if values.dtype != np.uint64 else values.astype(np.int64), np.arange(high + 1))
        if high - low <= len(values) and high < 2**63 - 1:
            return Categorical(np.subtract(values, low, dtype=np.int64), np.arange(low, high + 1))
        codes, first_rows = factorize_keys(values.astype(np.int64))
        return Categorical(codes, values[first_rows])

    @staticmethod
    def from_objects(values: Array, is_missing: Callable[[Any], bool]) -> Categorical:
        """Code NumPy strings or Python objects by their text."""
        if values.dtype.kind == "T":
            values = values.astype(object)
        if values.dtype == object:
            # An object's bytes are its address. Only objects at different addresses need comparing in Python.
            addresses = np.frombuffer(np.ascontiguousarray(values), np.intp)
            codes, first_rows = factorize_few_keys(addresses) or factorize_keys(addresses)
        else:
            codes, first_rows = factorize_strings(values)
        distinct = values[first_rows]
        if values.dtype.kind == "S":
            distinct = np.array([value.decode(errors="backslashreplace") for value in distinct.tolist()], dtype=object)
        return Categorical(codes, distinct).rename_levels(
            lambda v: v if type(v) is str else None if is_missing(v) else format_level(v)
        )

    @staticmethod
    def from_strings(texts: list[str | None]) -> Categorical:
        """Code a few strings, for which a dict is fastest."""
        distinct = dict.fromkeys(texts)
        levels = [text for text in distinct if text is not None]
        code_by_text: dict[str | None, int] = {text: code for code, text in enumerate(levels)}
        # Unsigned codes show without a search that none is missing.
        is_unsigned = len(levels) < 256 and None not in distinct
        code_by_text[None] = -1
        codes = map(code_by_text.__getitem__, texts)
        array = np.frombuffer(bytearray(codes), np.uint8) if is_unsigned else np.fromiter(codes, np.int64, len(texts))
        return Categorical(array, np.array(levels, dtype=object))

    @staticmethod
    def from_categories(codes: Array, categories: Array) -> Categorical:
        if categories.dtype.kind in "fiub":
            categorical = Categorical(codes, categories)
            return categorical.drop_levels(np.isnan(categories)) if categories.dtype.kind == "f" else categorical
        texts = np.datetime_as_string(categories, "auto") if categories.dtype.kind == "M" else categories
        return Categorical(codes, texts).rename_levels(lambda level: None if level is None else format_level(level))

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: Array | slice) -> Categorical:
        return Categorical(self.codes[rows], self.levels)

    def format_value(self, row: int) -> str:
        """Format one value for a message."""
        return repr(format_level(self.levels[self.codes[row]]))

    def has_missing(self) -> bool:
        return self.codes.dtype.kind == "i" and len(self.codes) > 0 and bool(self.codes.min() < 0)

    def recode_levels(self, indices: Array, levels: Array) -> Categorical:
        """Map each level to its index in `levels`; -1 makes it missing."""
        if is_identity_map(indices):
            return Categorical(self.codes, levels)
        return Categorical(np.append(indices, -1).astype(np.int32).take(self.codes), levels)

    def drop_levels(self, is_dropped: Array) -> Categorical:
        return self.recode_levels(np.where(is_dropped, -1, np.cumsum(~is_dropped) - 1), self.levels[~is_dropped])

    def find_used_levels(self) -> Array:
        """Return whether each level occurs."""
        is_used = np.zeros(len(self.levels) + 1, dtype=bool)
        is_used[self.codes] = True
        return is_used[:-1]

    def rename_levels(self, rename: Callable[[Any], str | None]) -> Categorical:
        """Turn each level into text. Levels that become equal merge, and None is missing."""
        renamed = Categorical.from_strings(list(map(rename, self.levels.tolist())))
        return self.recode_levels(renamed.codes.astype(np.int64), renamed.levels)


def format_level(level: object) -> str:
    """Return a level as names show it: an integral float has no '.0'."""
    if isinstance(level, float) and level.is_integer():
        return str(int(level))
    if isinstance(level, timedelta):
        return timedelta.__str__(level)  # pandas' subclass prints differently
    return str(level)


def format_level_names(levels: Array) -> list[str]:
    return levels.tolist() if levels.dtype == object else [format_level(level) for level in levels.tolist()]


def parse_number(level: object) -> float | None:
    """Return the number that a level parses as, or None."""
    try:
        return None if isinstance(level, str) and "_" in level else float(level)  # type: ignore[arg-type]
    except ValueError:
        return None


def argsort_levels(levels: Array, parse_numbers: bool = False) -> Array:
    """Return the order that sorts levels by value, or text by code point.

    With `parse_numbers`, text is sorted by value if all of it parses as numbers.
    """
    if levels.dtype != object:
        return np.argsort(levels, kind="stable")
    keys = levels.tolist()
    if parse_numbers and all(parse_number(text) is not None for text in keys):
        keys = [(float(text), text) for text in keys]
    return np.array(sorted(range(len(keys)), key=keys.__getitem__), dtype=np.int64)


def _are_comparable_numbers(levels: Array, reference: Array) -> bool:
    """Return whether both are numbers that one dtype represents exactly. Others are compared by their text."""
    if levels.dtype.kind not in "iuf" or reference.dtype.kind not in "iuf":
        return False
    is_float_result = np.result_type(levels, reference).kind == "f"
    integer_arrays = [part for part in (levels, reference) if part.dtype.kind != "f" and len(part)]
    return not (is_float_result and any(np.abs(part).max() > 2**53 for part in integer_arrays))


def are_same_levels(first: Array, second: Array) -> bool:
    return first is second or (first.dtype == second.dtype and np.array_equal(first, second))


class LevelIndex:
    """Looks up levels in `reference`. The number 6 matches the text '6'."""

    def __init__(self, reference: Array) -> None:
        self.reference = reference

    @cached_property
    def _sorted_levels(self) -> tuple[Array, Array]:
        order = np.argsort(self.reference, kind="stable")
        return order, self.reference[order]

    @cached_property
    def _index_by_text(self) -> dict[str, int]:
        return dict(zip(format_level_names(self.reference), range(len(self.reference)), strict=True))

    @cached_property
    def _index_by_value(self) -> dict[float | None, int]:
        indices: dict[float | None, int] = {}
        for index, value in enumerate(map(parse_number, self.reference.tolist())):
            indices[value] = -1 if value in indices or abs(value or 0) >= 2**53 else index
        return indices

    def find_by_value(self, numbers: Array) -> Array:
        """Return the index of the only reference level that parses as each number, such as '0.50' for 0.5, or -1."""
        return np.fromiter(map(self._index_by_value.get, numbers.tolist(), repeat(-1)), np.int64, len(numbers))

    def find_levels(self, levels: Array) -> Array:
        """Return the index of each level, or -1."""
        if are_same_levels(levels, self.reference):
            return np.arange(len(levels))
        if len(self.reference) and _are_comparable_numbers(levels, self.reference):
            order, ascending = self._sorted_levels
            nearest = np.searchsorted(ascending, levels).clip(max=len(order) - 1)
            return np.where(ascending[nearest] == levels, order[nearest], -1)
        return np.fromiter(map(self._index_by_text.get, format_level_names(levels), repeat(-1)), np.int64, len(levels))


def unite_levels(reference: Array, levels: Array) -> tuple[Array, Array]:
    """Return `reference` followed by the new levels, and the index of each of `levels` in the result."""
    prefix_length = min(len(reference), len(levels))
    if are_same_levels(reference[:prefix_length], levels[:prefix_length]):
        return reference if len(reference) >= len(levels) else levels, np.arange(len(levels))
    indices = LevelIndex(reference).find_levels(levels)
    is_new = indices < 0
    if not is_new.any():
        return reference, indices
    indices[is_new] = len(reference) + np.arange(is_new.sum())
    if not len(reference):
        return levels, indices
    if reference.dtype == levels.dtype or _are_comparable_numbers(reference, levels):
        return np.concatenate([reference, levels[is_new]]), indices
    return np.array(format_level_names(reference) + format_level_names(levels[is_new]), dtype=object), indices


def build_level_array(levels: Sequence[Any]) -> Array:
    return np.array(levels, dtype=object if any(isinstance(level, str) for level in levels) else None)
