"""What all distributed executors share: row offsets, type checks, and errors that name their partition."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, chain, repeat
from typing import Any, NamedTuple, NoReturn

from betahat.errors import BetahatError
from betahat.execution.scan import add_optional, choose_chunk_rows, reduce_pairwise
from betahat.sources.source import Chunk, ChunkRequest, ColumnKind, DeferredStartChunk, Executor, Source
from betahat.sources.streams import check_partition_types


class Partition(NamedTuple):
    source: Source
    # Its name in messages, or None if it formats its own locations, as a file does.
    label: str | None = None
    # The column kinds to verify, for a library that does not enforce its schema.
    expected_kinds: Mapping[str, ColumnKind] = {}


@dataclass(frozen=True)
class PartitionResult:
    """The result of consecutive partitions. An error is a value, so that the first in row order is raised."""

    value: Any
    row_counts: list[int]
    notes: tuple[str, ...] = ()
    error: Exception | None = None


class PartitionedSource(Source, ABC):
    """A table whose partitions are read by remote workers. A subclass only has to send a job to them."""

    # Both are set by a pass. The row counts are by partitioning key.
    partition_row_counts: Mapping[Hashable, list[int]] = {}
    worker_notes: tuple[str, ...] = ()

    @abstractmethod
    def run_job(self, job: PartitionJob, starts: Iterable[int | None]) -> PartitionResult:
        """Call `job.map_partition` on each partition and its start, and `job.combine_results` in row order.

        Calls with the same partitioning key must use the same partitions. `starts` may be longer than their count.
        """

    def get_partitioning_key(self, columns: Iterable[str]) -> Hashable:
        """Return a value that is equal for selections of columns that are split into the same partitions."""
        return None

    def select_executor(self, default: Executor) -> Executor:
        return PartitionExecutor(self)

    def get_notes(self) -> list[str]:
        return list(self.worker_notes)


@dataclass(frozen=True)
class PartitionExecutor:
    source: PartitionedSource
    shares_memory = False

    def map_reduce[T](
        self, function: Callable[[Chunk], T], combine: Callable[[T, T], T], request: ChunkRequest
    ) -> T | None:
        """Row offsets are unknown in the first pass. If `function` reads one, that pass only counts the rows."""
        source, job = self.source, PartitionJob(function, combine, request.columns, request.floats_per_row)
        key, known_counts = source.get_partitioning_key(request.columns), source.partition_row_counts
        result = source.run_job(job, _iter_starts(known_counts.get(key)))
        row_counts = known_counts.get(key, result.row_counts)
        if isinstance(result.error, _UnknownStartError):
            result = source.run_job(job, _iter_starts(row_counts))
        if result.error is not None:
            raise result.error
        if result.row_counts != row_counts or any(sum(counts) != sum(row_counts) for counts in known_counts.values()):
            raise BetahatError(
                "The row counts of the partitions differ from those of an earlier pass, so the data has changed.",
                "Fit again. If the frame is sampled or shuffled at random, persist() it first.",
            )
        source.partition_row_counts, source.worker_notes = {**known_counts, key: row_counts}, result.notes
        return result.value


def _iter_starts(row_counts: list[int] | None) -> Iterator[int | None]:
    return chain([0], repeat(None)) if row_counts is None else accumulate(row_counts, initial=0)


class PartitionJob:
    """The part of a pass that runs on workers. It is no dataclass, because Dask would traverse the fields of one."""

    def __init__(
        self,
        function: Callable[[Chunk], Any],
        combine: Callable,
        columns: Mapping[str, ColumnKind],
        floats_per_row: int,
    ) -> None:
        self.function, self.combine, self.columns, self.floats_per_row = function, combine, columns, floats_per_row

    def map_partition(self, partition: Partition, start: int | None) -> PartitionResult:
        source, label, expected_kinds = partition
        row_counts = [0]

        def iter_offset_chunks() -> Iterator[Chunk]:
            for chunk in source.iter_chunks(self.columns, choose_chunk_rows(source.row_count, self.floats_per_row)):
                row_counts[0] += chunk.row_count
                yield _offset_chunk(chunk, label, start)

        chunks = iter_offset_chunks()
        try:
            with label_errors(label):
                check_partition_types(source, str(label), expected_kinds, self.columns)
                try:
                    value = reduce_pairwise(map(self.function, chunks), self.combine)
                except _UnknownStartError:
                    deque(chunks, maxlen=0)  # counts the remaining rows
                    return PartitionResult(None, row_counts, error=_UnknownStartError())
        except BetahatError as error:
            return PartitionResult(None, row_counts, error=error.with_traceback(None))
        return PartitionResult(value, row_counts, tuple(source.get_notes()))

    def combine_results(self, first: PartitionResult, second: PartitionResult) -> PartitionResult:
        row_counts = first.row_counts + second.row_counts
        if error := first.error or second.error:
            return PartitionResult(None, row_counts, error=error)
        value = add_optional(self.combine, first.value, second.value)
        return PartitionResult(value, row_counts, first.notes + second.notes)


@contextmanager
def label_errors(label: str | None) -> Iterator[None]:
    """Prefix the message of a BetahatError with `label`, unless it already names the partition."""
    try:
        yield
    except BetahatError as error:
        if label is not None and label not in str(error):
            error.extend_message(f"In {label}: ")
        raise


class _UnknownStartError(Exception):
    """A function read `chunk.start` before the rows of earlier partitions were counted."""


def _raise_unknown_start() -> NoReturn:
    raise _UnknownStartError


def _offset_chunk(chunk: Chunk, label: str | None, start: int | None) -> Chunk:
    if start is None:
        return DeferredStartChunk(chunk, _raise_unknown_start)
    return replace(chunk, start=start + chunk.start, format_location=partial(_format_location, chunk, label, start))


def _format_location(chunk: Chunk, label: str | None, start: int, row: int) -> str:
    return chunk.format_location(row - start) if label is None else f"row {row} (row {row - start} of {label})"
