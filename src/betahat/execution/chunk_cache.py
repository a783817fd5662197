"""Keep the parsed columns of a text file between the passes of one fit, since parsing is most of a pass's time."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, partial

from betahat.linalg.slices import split_evenly
from betahat.sources.source import Chunk, ColumnKind, Source, Values

# About 64 MB of numbers. A larger table is parsed again on each pass.
MAX_CACHED_ELEMENTS = 8_000_000


@dataclass
class ChunkCache:
    """The chunks of the latest complete pass over `source`."""

    source: Source
    columns: Mapping[str, ColumnKind] = field(default_factory=dict)
    chunks: list[Chunk] | None = None
    is_too_large: bool = False

    def iter_chunks(self, columns: Mapping[str, ColumnKind], max_rows: int) -> Iterator[Chunk]:
        if self.chunks is not None and columns.items() <= self.columns.items():
            return (part for chunk in self.chunks for part in _split_chunk(chunk, max_rows))
        return self._record_chunks(columns, max_rows)

    def _record_chunks(self, columns: Mapping[str, ColumnKind], max_rows: int) -> Iterator[Chunk]:
        self.chunks = None
        chunks: list[Chunk] = []
        for chunk in self.source.iter_chunks(columns, max_rows):
            self.is_too_large |= (chunk.start + chunk.row_count) * len(columns) > MAX_CACHED_ELEMENTS
            if self.is_too_large:
                chunks.clear()
            else:
                chunks.append(chunk := chunk.with_reader(cache(chunk.read_column)))
            yield chunk
        if not self.is_too_large:
            self.columns, self.chunks = columns, chunks


def _split_chunk(chunk: Chunk, max_rows: int) -> Iterator[Chunk]:
    """A later pass may allocate more for each row, and so ask for smaller chunks."""
    for rows in split_evenly(chunk.row_count, max(-(-chunk.row_count // max_rows), 1)):
        read_column = partial(_read_rows, chunk.read_column, rows)
        yield replace(chunk, start=chunk.start + rows.start, row_count=rows.stop - rows.start, read_column=read_column)


def _read_rows(read_column: Callable[[str], Values], rows: slice, name: str) -> Values:
    return read_column(name)[rows]
