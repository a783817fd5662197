"""The concatenation of tables of any kinds: the rows of a fit that was updated or merged."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce

from betahat.sources.source import Chunk, ChunkRequest, ColumnKind, ColumnType, DeferredStartChunk, Executor, Source
from betahat.sources.streams import renumber_chunks


class ChainedSource(Source):
    def __init__(self, parts: Sequence[Source]) -> None:
        self.parts, self.names, self.row_labels = parts, parts[0].names, parts[0].row_labels
        row_counts = [part.row_count for part in parts]
        self.row_count = None if None in row_counts else sum(count or 0 for count in row_counts)
        self.has_stable_order = all(part.has_stable_order for part in parts)

    def reopen(self) -> Source:
        return ChainedSource([part.reopen() for part in self.parts])

    def resolve_name(self, name: str) -> str:
        return self.parts[0].resolve_name(name)

    def get_column_type(self, name: str) -> ColumnType:
        return self.parts[0].get_column_type(name)

    def iter_chunks(self, columns: Mapping[str, ColumnKind], max_rows: int) -> Iterator[Chunk]:
        return renumber_chunks(chunk for part in self.parts for chunk in _iter_aliased_chunks(part, columns, max_rows))

    def select_executor(self, default: Executor) -> Executor:
        executors = [part.select_executor(default) for part in self.parts]
        return default if all(executor is default for executor in executors) else _ChainExecutor(self.parts, executors)

    def compute_fingerprint(self) -> Hashable:
        return tuple(part.compute_fingerprint() for part in self.parts)


def _iter_aliased_chunks(part: Source, columns: Mapping[str, ColumnKind], max_rows: int) -> Iterator[Chunk]:
    names = {name: part.resolve_name(name) for name in columns}
    for chunk in part.iter_chunks({names[name]: kind for name, kind in columns.items()}, max_rows):
        yield chunk.alias_columns(names)


@dataclass(frozen=True)
class _ChainExecutor:
    """Runs each part on its own executor, so that no rows move between this process and a cluster."""

    parts: Sequence[Source]
    executors: Sequence[Executor]
    shares_memory = False

    def map_reduce[T](
        self, function: Callable[[Chunk], T], combine: Callable[[T, T], T], request: ChunkRequest
    ) -> T | None:
        offset, values = 0, []
        for part, executor in zip(self.parts, self.executors, strict=True):
            names = {name: part.resolve_name(name) for name in request.columns}
            columns = {names[name]: kind for name, kind in request.columns.items()}
            result = executor.map_reduce(
                partial(_map_with_row_count, function, names, offset),
                partial(_combine_with_row_counts, combine),
                request._replace(source=part, columns=columns),
            )
            if result is not None:
                values.append(result[0])
                offset += result[1]
        return reduce(combine, values) if values else None


def _map_with_row_count[T](
    function: Callable[[Chunk], T], names: Mapping[str, str], offset: int, chunk: Chunk
) -> tuple[T, int]:
    return function(DeferredStartChunk(chunk.alias_columns(names), lambda: offset + chunk.start)), chunk.row_count


def _combine_with_row_counts[T](
    combine: Callable[[T, T], T], first: tuple[T, int], second: tuple[T, int]
) -> tuple[T, int]:
    return combine(first[0], second[0]), first[1] + second[1]
