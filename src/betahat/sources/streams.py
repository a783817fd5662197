"""Tables that arrive in partitions: LazyFrames, Arrow streams, and iterables of frames."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cache
from itertools import chain, count
from typing import Any

import numpy as np
lazy import polars as pl
lazy import pyarrow as pa

from betahat.errors import BetahatError
from betahat.sources.categorical import Categorical, argsort_levels
from betahat.sources.source import Chunk, ColumnKind, ColumnType, Source, check_distinct_names, format_row_location
lazy from betahat.sources.polars_columns import infer_column_type, iter_frame_chunks

# To find the type of a column that starts with missing values, about this many rows are buffered at most.
_LOOKAHEAD_ROWS = 1 << 20
_KIND_PLURALS = {"number": "numbers", "date": "dates", "duration": "durations", "boolean": "booleans"}


class LazySource(Source):
    """A Polars LazyFrame, run once for each pass."""

    has_stable_order = False

    def __init__(self, frame: Any) -> None:
        self._frame, self._schema = frame, frame.collect_schema()
        self.names = tuple(self._schema.names())

    def get_column_type(self, name: str) -> ColumnType:
        return infer_column_type(name, self._schema[name])

    def iter_chunks(self, columns: Mapping[str, ColumnKind], max_rows: int) -> Iterator[Chunk]:
        selected = self._frame.select(pl.nth([self.names.index(name) for name in columns or self.names[:1]]))
        try:
            yield from iter_frame_chunks(selected.collect_batches(chunk_size=max_rows), max_rows)
        except (pl.exceptions.PolarsError, OSError) as error:
            raise BetahatError(f"The LazyFrame failed: {error}") from error


class StreamSource(Source):
    """Consecutive tables with the same columns. `open_partitions(names)` yields them; None selects all columns.

    A column has the type of the first partition in which it has a value.
    """

    has_stable_order = False

    def __init__(self, open_partitions: Callable[[list[str] | None], Iterator[Source]], single_pass: bool) -> None:
        self.single_pass, self._open_partitions = single_pass, open_partitions
        # The first pass resumes where the lookahead stopped.
        self._unread: Iterator[Source] | None = open_partitions(None)
        self._buffer: deque[Source] = deque()
        self._types: dict[str, ColumnType] = {}
        self._first_pass_row_count: int | None = None
        first = next((partition for partition in self._iter_lookahead() if partition.names), None)
        if first is None:
            raise BetahatError("The data has no rows. If it is a stream, it may have been read already.")
        self._first, self.names, self.row_labels = first, first.names, first.row_labels
        self.typed = first.typed

    def _iter_lookahead(self) -> Iterator[Source]:
        buffered_rows = 0
        for index in count():
            if index == len(self._buffer):
                if buffered_rows >= _LOOKAHEAD_ROWS or (partition := next(self._unread or iter(()), None)) is None:
                    return
                self._buffer.append(partition)
            buffered_rows += self._buffer[index].row_count or 0
            yield self._buffer[index]

    def get_column_type(self, name: str) -> ColumnType:
        if name not in self._types:
            partitions = chain([self._first], self._iter_lookahead())
            nonempty = next(
                (partition for partition in partitions if name in partition.names and has_values(partition, name)),
                self._first,
            )
            self._types[name] = drop_sorted_order(nonempty.get_column_type(name))
        return self._types[name]

    def iter_chunks(self, columns: Mapping[str, ColumnKind], max_rows: int) -> Iterator[Chunk]:
        kinds = {name: self.get_column_type(name).kind for name in columns}

        def iter_checked_chunks() -> Iterator[Chunk]:
            for index, partition in enumerate(self._iter_partitions(list(columns))):
                if partition.row_count != 0:
                    check_partition_types(partition, f"partition {index} of the data", kinds, columns)
                    yield from partition.iter_chunks(columns, max_rows)

        row_count = 0
        for chunk in renumber_chunks(iter_checked_chunks()):
            row_count += chunk.row_count
            yield chunk
        if self._first_pass_row_count not in (None, row_count):
            raise BetahatError(
                f"The data had {self._first_pass_row_count:,} rows when first read, and now has {row_count:,}.",
                "This needs the same rows again: use a list of frames, a file or a LazyFrame.",
            )
        self._first_pass_row_count = row_count

    def _iter_partitions(self, names: list[str]) -> Iterator[Source]:
        unread, self._unread = self._unread, None
        if unread is not None:
            while self._buffer:
                yield self._buffer.popleft()
        elif self.single_pass:
            raise BetahatError(
                "This needs the rows again, but they came from a stream that can be read only once.",
                "Give data= a new stream, or use a list of frames, a file or a LazyFrame.",
            )
        yield from self._open_partitions(names) if unread is None else unread


class QuerySource(Source):
    """A query that runs for each pass. `open_partitions(names)` yields its result, and `open_head(name)` one value."""

    has_stable_order = False

    def __init__(
        self,
        names: tuple[str, ...],
        open_head: Callable[[str], Source],
        open_partitions: Callable[[list[str]], Iterator[Source]],
    ) -> None:
        self.names, self._open_head, self._open_partitions = (
            check_distinct_names(names),
            cache(open_head),
            open_partitions,
        )

    def get_column_type(self, name: str) -> ColumnType:
        return self._open_head(name).get_column_type(name)

    def iter_chunks(self, columns: Mapping[str, ColumnKind], max_rows: int) -> Iterator[Chunk]:
        return renumber_chunks(
            chunk
            for partition in self._open_partitions(list(columns))
            for chunk in partition.iter_chunks(columns, max_rows)
        )


def renumber_chunks(chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    """Renumber the chunks of several tables as consecutive rows of one table."""
    start = 0
    for chunk in chunks:
        yield replace(chunk, start=start, format_location=format_row_location)
        start += chunk.row_count


def has_values(partition: Source, name: str) -> bool:
    """Return False if all values are missing, in which case the column's type is arbitrary."""
    if not partition.in_memory:
        return True
    for chunk in partition.iter_chunks({name: partition.get_column_type(name).kind}, 1 << 12):
        values = chunk.read_column(name)
        if (values.codes >= 0 if isinstance(values, Categorical) else ~np.isnan(values)).any():
            return True
    return False


def drop_sorted_order(column_type: ColumnType) -> ColumnType:
    """Categories that are merely sorted declare no order, so levels that come later are sorted in among them."""
    order = column_type.order
    is_sorted = order is not None and np.array_equal(argsort_levels(order), np.arange(len(order)))
    return replace(column_type, order=None) if is_sorted else column_type


def are_compatible_labels(*kinds: ColumnKind) -> bool:
    """Return whether columns of these kinds can be parts of one categorical."""
    return set(kinds) <= {"number", "text", "label"} or set(kinds) == {"boolean", "label"}


def check_partition_types(
    partition: Source, label: str, kinds: Mapping[str, ColumnKind], columns: Mapping[str, ColumnKind]
) -> None:
    """Raise if a column of `partition` does not have its kind in `kinds`, unless it is read as labels."""
    for name, kind in kinds.items():
        if name not in partition.names:
            raise BetahatError(f"There is no column {name!r} in {label}.", column=name, location=label)
        actual_kind = partition.get_column_type(name).kind if partition.typed else kind
        as_labels = columns[name] in ("text", "label") and are_compatible_labels(actual_kind, kind)
        if actual_kind != kind and not as_labels and has_values(partition, name):
            raise BetahatError(
                f"Column {name!r} holds {_KIND_PLURALS.get(actual_kind, actual_kind)} in {label}, "
                f"but {_KIND_PLURALS.get(kind, kind)} before that.",
                "Give it the same type throughout.",
                column=name,
                location=label,
            )


def coalesce_batches(batches: Iterable[Any], min_rows: int = 1 << 18) -> Iterator[Any]:
    """Concatenate small Arrow batches into tables, since each chunk has a fixed cost."""
    buffer: list[Any] = []
    row_count = 0
    for batch in batches:
        buffer.append(batch)
        row_count += len(batch)
        if row_count >= min_rows:
            yield pa.Table.from_batches(buffer)
            buffer, row_count = [], 0
    if buffer:
        yield pa.Table.from_batches(buffer)
