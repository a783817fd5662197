"""A pass over a table, and the default executor: threads of this process."""

import operator
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial

from betahat.errors import BetahatError, Option
from betahat.execution.progress import report_progress
from betahat.execution.threads import count_usable_cores, map_in_order
from betahat.sources.source import Chunk, ChunkRequest, ColumnKind, ColumnType, Executor, Source
lazy from betahat.execution import chunk_cache

_CHUNK_ELEMENTS = 3 << 20
_CHUNK_ROWS = 1 << 19
# A table below both limits is too small to split between threads.
_MIN_SPLIT_ROWS, _MIN_SPLIT_ELEMENTS = 120_000, 1 << 21
_MIN_CHUNK_COUNT, _MAX_ENLARGEMENT = 8, 4


@dataclass(frozen=True)
class Scan:
    source: Source
    threads: int | None = None
    # None shows a progress bar on a terminal, after a delay.
    progress: bool | None = None
    cache: chunk_cache.ChunkCache | None = None

    def __post_init__(self) -> None:
        if self.threads is not None and not (hasattr(self.threads, "__index__") and self.threads >= 1):
            raise BetahatError(t"{Option('threads')} must be a whole number of 1 or more, not {self.threads!r}.")

    @property
    def executor(self) -> Executor:
        return self.source.select_executor(ThreadExecutor(self.threads, self.progress, self.cache))

    def with_cache(self) -> Scan:
        """Return a scan for several consecutive passes, which parses a text file of moderate size only once."""
        source = self.source
        is_text_file = not source.typed and source.has_stable_order and not source.single_pass
        return replace(self, cache=chunk_cache.ChunkCache(source)) if is_text_file and self.cache is None else self

    def map_reduce[T](
        self,
        columns: Mapping[str, ColumnType],
        floats_per_row: int,
        function: Callable[[Chunk], T],
        combine: Callable[[T, T], T] = operator.add,
        in_place: bool = False,
        has_large_results: bool = False,
    ) -> T | None:
        """Return the combination of function(chunk) over the table, or None if it has no rows.

        The other arguments describe the memory that `function` allocates: see `ChunkRequest`.
        """
        kinds, function = self._resolve_columns(columns, function)
        request = ChunkRequest(self.source, kinds, max(floats_per_row, len(columns), 1), in_place, has_large_results)
        return self.executor.map_reduce(function, combine, request)

    def map_head[T](self, columns: Mapping[str, ColumnType], max_rows: int, function: Callable[[Chunk], T]) -> T:
        """Return function(chunk) for the first rows of a nonempty table in memory."""
        kinds, function = self._resolve_columns(columns, function)
        return function(next(self.source.iter_chunks(kinds, max_rows)))

    def _resolve_columns[T](
        self, columns: Mapping[str, ColumnType], function: Callable[[Chunk], T]
    ) -> tuple[dict[str, ColumnKind], Callable[[Chunk], T]]:
        """Return the columns under the source's names, and a function that takes chunks with those names."""
        resolved_names = {name: self.source.resolve_name(name) for name in columns}
        kinds: dict[str, ColumnKind] = {resolved_names[name]: column.kind for name, column in columns.items()}
        if kinds.keys() != columns.keys():
            function = partial(_call_with_aliases, function, resolved_names)
        return kinds, function


def _call_with_aliases[T](function: Callable[[Chunk], T], resolved_names: Mapping[str, str], chunk: Chunk) -> T:
    return function(chunk.alias_columns(resolved_names))


class ThreadExecutor:
    """The chunks and the order of combining depend only on the data, so the thread count changes no bit."""

    shares_memory = True

    def __init__(self, thread_count: int | None, progress: bool | None, cache: chunk_cache.ChunkCache | None) -> None:
        self._thread_count, self._progress, self._cache = thread_count, progress, cache

    def map_reduce[T](
        self, function: Callable[[Chunk], T], combine: Callable[[T, T], T], request: ChunkRequest
    ) -> T | None:
        source, columns, floats_per_row, in_place, has_large_results = request
        row_count, max_rows = source.row_count or 0, choose_chunk_rows(source.row_count, floats_per_row)
        if has_large_results:
            factor = _MAX_ENLARGEMENT ** (2 if in_place and source.has_views(columns) else 1)
            max_rows = factor * choose_chunk_rows(None, floats_per_row)
        elif in_place and row_count > _MIN_CHUNK_COUNT * max_rows and source.has_views(columns):
            max_rows = min(_MAX_ENLARGEMENT * max_rows, -(-row_count // _MIN_CHUNK_COUNT))
        if source.in_memory and row_count <= max_rows:
            return next(map(function, source.iter_chunks(columns, max_rows)), None)
        # The parts of a chained source run on this executor too.
        reader = self._cache if self._cache and self._cache.source is source else source
        chunks = report_progress(reader.iter_chunks(columns, max_rows), source.row_count, self._progress)
        # Closing releases the source's reader, which the traceback of an error would otherwise keep open.
        with closing(chunks), map_in_order(function, chunks, self._thread_count or count_usable_cores()) as results:
            return reduce_pairwise(results, combine)


def choose_chunk_rows(row_count: int | None, floats_per_row: int) -> int:
    """Return enough rows to amortize a chunk's fixed cost. A known `row_count` is split into an even chunk count."""
    max_rows = max(min(_CHUNK_ELEMENTS // floats_per_row, _CHUNK_ROWS), 4 * floats_per_row)
    if row_count is None or row_count < 8 * floats_per_row:
        return max_rows
    if row_count < _MIN_SPLIT_ROWS and row_count * floats_per_row < _MIN_SPLIT_ELEMENTS:
        return max_rows
    chunk_count = -(-row_count // max_rows)
    return -(-row_count // (chunk_count + chunk_count % 2))


def reduce_pairwise[T](values: Iterable[T], combine: Callable[[T, T], T]) -> T | None:
    """Combine adjacent values in a binary tree, so that results which grow are copied only log(n) times."""
    pending: list[T] = []
    for count, value in enumerate(values, 1):
        for _ in range((count & -count).bit_length() - 1):  # the carries of a binary counter
            value = combine(pending.pop(), value)
        pending.append(value)
    while len(pending) > 1:
        pending[-2:] = [combine(*pending[-2:])]
    return pending[0] if pending else None


def add_tuples(first: tuple, second: tuple) -> tuple:
    """Add elementwise: the `combine` of a function that returns a tuple."""
    return tuple(map(operator.add, first, second, strict=False))


def add_optional[T](combine: Callable[[T, T], T], first: T | None, second: T | None) -> T | None:
    """Combine results of which either may be None, the result of a chunk without usable rows."""
    return second if first is None else first if second is None else combine(first, second)
