"""Tables in memory: frames, and dicts of columns."""

from collections import ChainMap
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sized
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from betahat.errors import BetahatError
from betahat.linalg.types import Array
from betahat.sources.alignment import check_indexes, is_pandas
from betahat.sources.source import Chunk, ColumnKind, ColumnType, Source, Values, check_distinct_names
from betahat.sources.stored import ArrayColumn, StoredColumn, wrap_column


class MemorySource(Source):
    """Columns that can be sliced anywhere. They are prepared on first use, so an unused one costs nothing."""

    in_memory = True
    row_count: int
    # The pandas index of the rows, and the names of its levels, which can be read like columns.
    index: Any = None
    index_names: tuple[str, ...] = ()
    # Opens the caller's table again, which may have had columns assigned since this snapshot.
    open_original: Callable[[], MemorySource] | None = None

    def __init__(self, columns: Mapping[str, Any], row_count: int) -> None:
        self.names, self.row_count = tuple(columns), row_count
        self._raw_columns = columns
        self._stored_columns: dict[str, StoredColumn] = {}
        self._fingerprint_arrays: list[Array] | None = None

    def get_raw_column(self, name: str) -> Any:
        return self._raw_columns[name]

    def with_column(self, name: str, values: Any) -> MemorySource:
        if not isinstance(values, Sized) or len(values) != self.row_count:
            raise BetahatError(
                f"{name.strip('()')} must be a column's name, or {self.row_count:,} values, one for each row."
            )
        source = MemorySource(ChainMap({name: values}, self._raw_columns), self.row_count)  # type: ignore[arg-type]
        source.row_labels, source.index, source.index_names = self.row_labels, self.index, self.index_names
        source.open_original = partial(_reopen_with_column, self, name, values)
        return source

    def reopen(self) -> MemorySource:
        return self if self.open_original is None else self.open_original()

    def _get_stored_column(self, name: str) -> StoredColumn:
        if (column := self._stored_columns.get(name)) is None:
            column = self._stored_columns[name] = wrap_column(name, self._raw_columns[name])
        return column

    def get_column_type(self, name: str) -> ColumnType:
        return self._get_stored_column(name).type

    def iter_chunks(self, columns: Mapping[str, ColumnKind], max_rows: int) -> Iterator[Chunk]:
        stored_columns = {name: self._get_stored_column(name) for name in columns}
        for start in range(0, self.row_count, max_rows):
            stop = min(start + max_rows, self.row_count)
            yield Chunk(start, stop - start, _SliceReader(stored_columns, start, stop))

    def has_views(self, names: Iterable[str]) -> bool:
        return all(self._get_stored_column(name).is_view() for name in names)

    def compute_fingerprint(self) -> Hashable:
        """Return a sample of the arrays that had been read at the first call. Passes verify all rows."""
        if self._fingerprint_arrays is None:
            self._fingerprint_arrays = [
                column.array for column in self._stored_columns.values() if type(column) is ArrayColumn
            ]
        step = self.row_count // 256 + 1
        return tuple([array[::step].tobytes() for array in self._fingerprint_arrays])


def _reopen_with_column(source: MemorySource, name: str, values: Any) -> MemorySource:
    return source.reopen().with_column(name, values)


@dataclass(slots=True)
class _SliceReader:
    columns: Mapping[str, StoredColumn]
    start: int
    stop: int

    def __call__(self, name: str) -> Values:
        return self.columns[name].read_slice(self.start, self.stop)


def separate_nulls(chunk: Chunk) -> tuple[Chunk, dict[str, Array]]:
    """Return a chunk that does not copy float columns to turn nulls into NaN, and the validity bitmaps of those."""
    reader = chunk.read_column
    if not isinstance(reader, _SliceReader):
        return chunk, {}
    nullable = {
        name: parts
        for name, column in reader.columns.items()
        if (parts := column.read_nullable(reader.start, reader.stop))
    }
    unfilled_chunk = replace(chunk, read_column=lambda name: nullable[name][0] if name in nullable else reader(name))
    return unfilled_chunk, {name: bitmap for name, (_, bitmap) in nullable.items()}


class _FrameColumns(Mapping[str, Any]):
    """A frame's columns by name, fetched on demand."""

    def __init__(self, frame: Any, keys: list[Any], index_levels: Mapping[str, int]) -> None:
        self._frame, self._index_levels = frame, index_levels
        self._keys = dict(zip(check_distinct_names(tuple(map(str, keys))), keys, strict=True))

    def __getitem__(self, name: str) -> Any:
        if name in self._index_levels:
            return self._frame.index.get_level_values(self._index_levels[name]).to_series()
        return self._frame[self._keys[name]]

    def __iter__(self) -> Iterator[str]:
        return iter((*self._keys, *self._index_levels))

    def __len__(self) -> int:
        return len(self._keys) + len(self._index_levels)


def open_frame(frame: Any, keys: list[Any], index_levels: Mapping[str, int] = {}) -> MemorySource:
    source = MemorySource(_FrameColumns(frame, keys, index_levels), len(frame))
    # The names that Polars and pandas give to a file's unnamed index column.
    source.row_labels = tuple(name for name in source.names[:1] if name in ("", "Unnamed: 0"))
    return source


def open_pandas(frame: Any) -> MemorySource:
    """Named levels of the index can be used as columns, unless a column has the name. The dot excludes them."""
    keys, index = frame.columns.tolist(), frame.index
    levels = {
        str(name): level
        for level, name in enumerate(index.names)
        if name is not None and str(name) not in map(str, keys)
    }
    source = open_frame(frame.copy(deep=False), keys, levels)
    source.index, source.index_names, source.open_original = index, tuple(levels), partial(open_pandas, frame)
    source.row_labels += source.index_names
    return source


def open_polars(frame: Any) -> MemorySource:
    source = open_frame(frame.clone(), frame.columns)
    source.open_original = partial(open_polars, frame)
    return source


def is_single_value(value: Any) -> bool:
    return not hasattr(type(value), "__len__") or getattr(value, "ndim", 1) == 0 or isinstance(value, str)


def count_rows(columns: Mapping[Any, Any]) -> int:
    """Return the length that all these columns must have."""
    lengths = {name: len(column) for name, column in columns.items() if not is_single_value(column)}
    if len(lengths) < len(columns):
        scalar = next(name for name in columns if name not in lengths)
        raise BetahatError(
            f"Column {scalar!r} is a single value.", f"Give a list, such as [{columns[scalar]!r}].", column=scalar
        )
    if len(set(lengths.values())) > 1:
        shortest, longest = min(lengths, key=lengths.__getitem__), max(lengths, key=lengths.__getitem__)
        raise BetahatError(
            f"The columns differ in length: {shortest!r} has {lengths[shortest]:,} rows "
            f"and {longest!r} has {lengths[longest]:,}."
        )
    return max(lengths.values()) if lengths else 0


def open_mapping(columns: Mapping[Any, Any]) -> MemorySource:
    row_count, names = count_rows(columns), check_distinct_names(tuple(map(str, columns)))
    source = MemorySource(dict(zip(names, columns.values(), strict=True)), row_count)
    source.index = check_indexes({repr(name): column.index for name, column in columns.items() if is_pandas(column)})
    source.open_original = partial(open_mapping, columns)
    return source
