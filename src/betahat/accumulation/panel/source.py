"""A table extended by the columns of `lag`, `lead` and `diff`."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from betahat.execution.scan import Scan
from betahat.formula.terms import Formula
from betahat.linalg.types import Array
from betahat.options import FitOptions
from betahat.sources.source import Chunk, ChunkRequest, ColumnKind, ColumnType, Executor, PartitionFunction, Source
lazy from betahat.accumulation.panel.columns import ShiftedColumns
lazy from betahat.formula.subset import parse_subset


def add_shifted_columns(
    scan: Scan, formulas: Iterable[Formula], options: FitOptions, names: Iterable[str] | None = None
) -> Scan:
    """Return a scan that also has the shifted columns of `formulas` and the subset, or only those among `names`."""
    shifts = {name: shift for formula in formulas for name, shift in formula.shifts.items()}
    if options.subset is not None:
        shifts |= parse_subset(options.subset).shifts
    if not shifts:
        return scan
    source = scan.source.base if isinstance(scan.source, PanelSource) else scan.source
    if names is not None:
        # New rows without periods may state the shifted values themselves, in a column such as "lag(x)".
        required = set(names) if options.time in source.names else set(names) - set(source.names)
        for name, shift in reversed(shifts.items()):
            required.update(shift.argument.list_columns() if name in required else ())
        if not (shifts := {name: shift for name, shift in shifts.items() if name in required}):
            return scan
    columns = ShiftedColumns.from_scan(replace(scan, source=source), shifts, options)
    return replace(scan, source=PanelSource(source, columns))


class PanelSource(Source):
    def __init__(self, base: Source, columns: ShiftedColumns) -> None:
        self.base, self.columns = base, columns
        self.names = tuple(dict.fromkeys((*base.names, *columns.types)))
        self.row_labels = (*base.row_labels, *columns.types)
        self.row_count, self.in_memory, self.typed = base.row_count, base.in_memory, base.typed
        self.has_stable_order, self.maps_lazily = base.has_stable_order, base.maps_lazily

    def get_column_type(self, name: str) -> ColumnType:
        return self.columns.types.get(name) or self.base.get_column_type(name)

    def select_base_columns(self, columns: Mapping[str, ColumnKind]) -> dict[str, ColumnKind]:
        """Return the columns to read from `base` for a request of `columns`."""
        keys = {name: column_type.kind for name, column_type in self.columns.key_types.items()}
        return keys | {name: kind for name, kind in columns.items() if name not in self.columns.types}

    def iter_chunks(self, columns: Mapping[str, ColumnKind], max_rows: int) -> Iterator[Chunk]:
        for chunk in self.base.iter_chunks(self.select_base_columns(columns), max_rows):
            yield self.columns.extend_chunk(chunk)

    def select_executor(self, default: Executor) -> Executor:
        return _PanelExecutor(self, self.base.select_executor(default))

    def map_partitions(self, function: PartitionFunction, names: Sequence[str], output_names: Sequence[str]) -> Any:
        base_names = list(self.select_base_columns(dict.fromkeys(names, "number")))
        return self.base.map_partitions(partial(_map_partition, self.columns, function), base_names, output_names)

    def compute_fingerprint(self) -> Hashable:
        return self.base.compute_fingerprint()

    def reopen(self) -> Source:
        return PanelSource(self.base.reopen(), self.columns)

    def get_notes(self) -> list[str]:
        return self.base.get_notes()


@dataclass(frozen=True)
class _PanelExecutor:
    source: PanelSource
    base: Executor

    @property
    def shares_memory(self) -> bool:
        return self.base.shares_memory

    def map_reduce[T](
        self, function: Callable[[Chunk], T], combine: Callable[[T, T], T], request: ChunkRequest
    ) -> T | None:
        request = request._replace(source=self.source.base, columns=self.source.select_base_columns(request.columns))
        return self.base.map_reduce(partial(_map_chunk, self.source.columns, function), combine, request)


def _map_chunk[T](columns: ShiftedColumns, function: Callable[[Chunk], T], chunk: Chunk) -> T:
    return function(columns.extend_chunk(chunk))


def _map_partition(columns: ShiftedColumns, function: PartitionFunction, partition: Source, label: str) -> Array:
    return function(PanelSource(partition, columns), label)
