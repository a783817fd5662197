"""Sums by group, where a group is one level of each of several categoricals."""

from collections.abc import Sequence
from functools import cached_property, lru_cache
from math import prod

import numpy as np

from betahat._native import library
from betahat.linalg.columns import Column, Columns
from betahat.linalg.double_double import DoubleDouble
from betahat.linalg.factorize import factorize_keys, is_identity_map
from betahat.linalg.types import Array


def compute_flat_index(codes: Sequence[Array], shape: Sequence[int]) -> Array:
    """Return each row's index in an array of this shape, in C order."""
    if len(codes) == 1:
        return codes[0]
    group_count = prod(shape)
    index: Array = codes[0].astype(np.int16 if group_count < 2**15 else np.int32 if group_count < 2**31 else np.int64)
    for code, level_count in zip(codes[1:], shape[1:], strict=True):
        index *= level_count
        index += code
    return index


@lru_cache(maxsize=256)
def _renumber_pairs(pair_bytes: bytes) -> tuple[list[int], Array]:
    """Return column 0 and the columns in these int64 pairs, and the pairs as indexes into that list."""
    pairs = np.frombuffer(pair_bytes, np.int64)
    used_indexes = sorted({0, *pairs.tolist()})
    return used_indexes, np.searchsorted(used_indexes, pairs).reshape(-1, 2)


class GroupSums:
    """A row of sums for each listed group. Groups are flat indices, distinct, in any order; some may be empty."""

    def __init__(self, shape: tuple[int, ...], groups: Array, sums: DoubleDouble) -> None:
        self.shape, self.groups, self.sums = shape, groups, sums

    @staticmethod
    def from_columns(
        codes: Sequence[Array], shape: tuple[int, ...], columns: Sequence[Column], weights: Array | None, pairs: Array
    ) -> GroupSums:  # fmt: skip
        """Sum the weighted product of each pair of columns, exactly."""
        index, group_count = compute_flat_index(codes, shape), prod(shape)
        if group_count <= len(index) * (4 if len(pairs) <= 8 else 1):
            groups = np.arange(group_count)
        else:
            compact, first = factorize_keys(index)
            groups, index = index[first].astype(np.int64), compact
        used_indexes, used_pairs = _renumber_pairs(pairs.astype(np.int64, copy=False).tobytes())
        used_columns = Columns([columns[column] for column in used_indexes], weights)
        return GroupSums(shape, groups, used_columns.compute_group_sums(index, len(groups), used_pairs))

    @cached_property
    def observed_groups(self) -> Array:
        """The groups whose first sum, their total weight, is positive, in ascending order."""
        observed = self.groups[self.sums.hi[:, 0] > 0]
        observed.sort()
        return observed

    def get_codes(self) -> tuple[Array, ...]:
        return (self.groups,) if len(self.shape) == 1 else np.unravel_index(self.groups, self.shape)

    def select_groups(self, selection: Array | slice) -> GroupSums:
        if isinstance(selection, slice) or not self.sums.hi.flags.f_contiguous:
            return GroupSums(self.shape, self.groups[selection], self.sums[selection])
        indexes = np.flatnonzero(selection) if selection.dtype == bool else selection
        return GroupSums(self.shape, self.groups[indexes], self.sums.T.take(indexes, 1).T)

    def recode_levels(self, new_indexes: Sequence[Array | None], shape: tuple[int, ...]) -> GroupSums:
        """Move the levels of each axis to `new_indexes` (None leaves an axis unchanged). Groups at -1 are dropped."""
        is_identity = all(new is None or is_identity_map(new) for new in new_indexes)
        if is_identity and shape[1:] == self.shape[1:]:
            return self if shape == self.shape else GroupSums(shape, self.groups, self.sums)
        maps = [
            np.arange(count) if new is None else new[:count] for count, new in zip(self.shape, new_indexes, strict=True)
        ]
        axes = np.array([*zip(self.shape, shape, strict=True)], np.int64)
        groups, level_maps = np.empty(len(self.groups), np.int64), np.concatenate(maps, dtype=np.int64)
        dropped_count = library.recode_groups(np.ascontiguousarray(self.groups, np.int64), axes, level_maps, groups)
        recoded = GroupSums(shape, groups, self.sums)
        return recoded.select_groups(np.flatnonzero(groups >= 0)) if dropped_count else recoded

    def merge_duplicates(self) -> GroupSums:
        """Add up the groups that recoding has made equal."""
        first = np.zeros(len(self.groups), dtype=bool)
        first[factorize_keys(self.groups)[1]] = True
        return self if first.all() else self.select_groups(first) + self.select_groups(~first).merge_duplicates()

    def sum_margin(self, axes: Sequence[int], columns: Array) -> GroupSums:
        """Sum some columns over all but these axes. A dense array of `shape` must fit in memory."""
        full = DoubleDouble.zeros(len(columns), prod(self.shape))
        full[:, self.groups] = self.sums.T[columns]
        others = tuple(1 + axis for axis in range(len(self.shape)) if axis not in axes)
        full = full.reshape(len(columns), *self.shape)
        shape = tuple(self.shape[axis] for axis in axes)
        sums = (full.sum(others) if others else full).reshape(len(columns), prod(shape))
        return GroupSums(shape, np.arange(prod(shape)), sums.T)

    def __add__(self, other: GroupSums) -> GroupSums:
        if np.array_equal(self.groups, other.groups):
            return GroupSums(self.shape, self.groups, self.sums + other.sums)
        groups = np.concatenate([self.groups, other.groups])
        if prod(self.shape) <= len(groups):
            targets, groups = groups, np.arange(prod(self.shape))
        else:
            targets, first = factorize_keys(groups)
            groups = groups[first]
        # np.zeros would fault on each page twice, to read and to write.
        sums = np.full((2, self.sums.shape[1], len(groups)), 0.0)
        for table, indexes in zip((self, other), np.split(targets.astype(np.int64), [len(self.groups)]), strict=True):
            library.add_to_groups(*map(np.ascontiguousarray, (table.sums.hi.T, table.sums.lo.T)), indexes, sums)
        return GroupSums(self.shape, groups, DoubleDouble(*sums).T)
