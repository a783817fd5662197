"""Columns of any table, copied into memory for methods that reorder its rows."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from betahat.execution.scan import Scan
from betahat.linalg.types import Array
from betahat.sources.categorical import Categorical, unite_levels
from betahat.sources.source import Chunk, ColumnKind, ColumnType, Source, Values


class CollectedSource(Source):
    in_memory = True
    row_count: int

    def __init__(self, values: Mapping[str, Values], types: Mapping[str, ColumnType]) -> None:
        self.values, self.types, self.names = values, types, tuple(values)
        self.row_count = len(next(iter(values.values())))

    @staticmethod
    def from_scan(scan: Scan, types: Mapping[str, ColumnType]) -> CollectedSource:
        source = scan.source
        if source.in_memory and source.row_count:
            # In one chunk, the columns stay views.
            names = {name: source.resolve_name(name) for name in types}
            table_chunks = source.iter_chunks({names[name]: types[name].kind for name in types}, source.row_count)
            chunks = [_read_columns(tuple(types), chunk.alias_columns(names))[0] for chunk in table_chunks]
        else:
            chunks = scan.map_reduce(types, len(types), partial(_read_columns, tuple(types))) or []
        return CollectedSource({name: _concatenate([chunk[name] for chunk in chunks]) for name in types}, types)

    def get_column_type(self, name: str) -> ColumnType:
        return self.types[name]

    def get_chunk(self, start: int = 0, stop: int | None = None) -> Chunk:
        stop = self.row_count if stop is None else min(stop, self.row_count)
        return Chunk(start, stop - start, lambda name: self.values[name][start:stop])

    def iter_chunks(self, columns: Mapping[str, ColumnKind], max_rows: int) -> Iterator[Chunk]:
        return (self.get_chunk(start, start + max_rows) for start in range(0, self.row_count, max_rows))

    def take_rows(self, rows: Array) -> CollectedSource:
        """Categoricals keep only the levels in `rows`, so that later work does not grow with the whole table's."""
        return CollectedSource({name: _take_values(values, rows) for name, values in self.values.items()}, self.types)


def _read_columns(names: tuple[str, ...], chunk: Chunk) -> list[dict[str, Values]]:
    return [{name: chunk.read_column(name) for name in names}]


def _concatenate(chunks: Sequence[Values]) -> Values:
    if len(chunks) == 1:
        return chunks[0]
    if len(arrays := [values for values in chunks if not isinstance(values, Categorical)]) == len(chunks):
        return np.concatenate(arrays or [np.empty(0)])
    levels, codes = np.empty(0), []
    for values in chunks:
        labels = values if isinstance(values, Categorical) else Categorical.from_numbers(values)
        levels, indices = unite_levels(levels, labels.levels)
        codes.append(labels.recode_levels(indices, levels).codes.astype(np.int32))
    return Categorical(np.concatenate(codes), levels)


def _take_values(values: Values, rows: Array) -> Values:
    if not isinstance(values, Categorical) or len(values.levels) <= len(rows):
        return values[rows]
    used_levels, codes = np.unique(values.codes[rows], return_inverse=True)
    missing_count = int(used_levels[0] < 0)
    return Categorical((codes - missing_count).astype(np.int32), values.levels[used_levels[missing_count:]])
