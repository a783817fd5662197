"""One pass collects the columns that `lag`, `lead` and `diff` use. Their results are then kept in memory."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from betahat.accumulation.panel.index import PanelIndex
from betahat.encoding.expressions import CONSTANTS, check_expression, evaluate_floats, list_calendar_columns
from betahat.encoding.inputs import Inputs
from betahat.encoding.transforms import TRANSFORMS
from betahat.errors import BetahatError, Option
from betahat.execution.collecting import CollectedSource
from betahat.execution.scan import Scan
from betahat.formula.shifts import Shift
from betahat.linalg.types import Array
from betahat.options import FitOptions
from betahat.sources.categorical import Categorical
from betahat.sources.label_types import resolve_label_type
from betahat.sources.source import Chunk, ColumnType, Source, Values


@dataclass(frozen=True, eq=False)
class ShiftedColumns:
    values: Mapping[str, Values]
    types: Mapping[str, ColumnType]
    key_types: Mapping[str, ColumnType]  # of the entity and time columns, by their names in the source
    # Locates the rows of a table whose order may differ between passes. None if a row's position identifies it.
    index: PanelIndex | None

    @staticmethod
    def from_scan(scan: Scan, shifts: Mapping[str, Shift], options: FitOptions) -> ShiftedColumns:
        source, first_call = scan.source, next(iter(shifts.values())).call
        if options.time is None:
            raise first_call.build_error(
                t"{first_call.value}() needs the column of periods as {Option('time')}.",
                t"For a panel, also name its units with {Option('entity')}.",
            )
        if source.single_pass:
            raise BetahatError(
                f"{first_call.label} needs two passes, but the table can be read only once.", "Pass a file or a frame."
            )
        time, entity = source.resolve_name(options.time), options.entity and source.resolve_name(options.entity)
        key_types = ({entity: resolve_label_type(source, entity)} if entity else {}) | {
            time: source.get_column_type(time)
        }
        types = _resolve_argument_types(shifts, source) | key_types
        table = CollectedSource.from_scan(scan, types)
        values, row_count = dict(table.values), table.row_count
        inputs = Inputs(table.get_chunk(), values, row_count, types=types)
        index = PanelIndex.from_inputs(inputs, entity, time, types[time])
        rows = {steps: index.find_shifted_rows(steps, row_count) for steps in {each.steps for each in shifts.values()}}
        for name, shift in shifts.items():
            values[name], types[name] = _compute_shift(shift, inputs, types, rows[shift.steps])
        return ShiftedColumns(
            {name: values[name] for name in shifts},
            {name: types[name] for name in shifts},
            key_types,
            None if source.in_memory or not source.typed else index,
        )

    def extend_chunk(self, chunk: Chunk) -> Chunk:
        """Return `chunk`, which must have the columns `key_types`, with these columns too."""
        if self.index is None:
            rows = slice(chunk.start, chunk.start + chunk.row_count)
            return chunk.with_reader(
                lambda name: self.values[name][rows] if name in self.values else chunk.read_column(name)
            )
        keys = {name: chunk.read_column(name) for name in self.key_types}
        indices = self.index.find_rows(Inputs(chunk, keys, chunk.row_count))
        return chunk.with_reader(
            lambda name: _take_rows(self.values[name], indices) if name in self.values else chunk.read_column(name)
        )


def _resolve_argument_types(shifts: Mapping[str, Shift], source: Source) -> dict[str, ColumnType]:
    types = {}
    for shift in shifts.values():
        check_expression(shift.argument)
        for node in shift.argument.iter_nodes():
            if node.is_call_to(*TRANSFORMS):
                function = shift.call.value
                raise node.build_error(
                    f"{node.value}() is fitted to the rows in use, which depend on {function}().",
                    f"Write {node.value}({function}(x)).",
                )
            if (
                node.kind == "name"
                and node.value not in shifts
                and (node.value not in CONSTANTS or node.value in source.names)
            ):
                try:
                    types[node.value] = source.get_column_type(source.resolve_name(node.value))
                except BetahatError as error:
                    raise node.annotate_error(error) from None
    return types


def _take_rows(values: Values, rows: Array) -> Values:
    """The row -1 gives a missing value."""
    if isinstance(values, Categorical):
        return Categorical(np.where(rows < 0, -1, values.codes[rows].astype(np.int32)), values.levels)
    return np.where(rows < 0, np.nan, values[rows])


def _compute_shift(
    shift: Shift, inputs: Inputs, types: Mapping[str, ColumnType], rows: Array
) -> tuple[Values, ColumnType]:
    argument = shift.argument
    if argument.kind == "name" and argument.value in types and not shift.is_difference:
        return _take_rows(inputs.values[argument.value], rows), types[argument.value]
    values = evaluate_floats(argument, inputs, {})
    is_missing = np.zeros(inputs.row_count, dtype=bool)
    for name in inputs.values.keys() & argument.list_columns():
        if (mask := inputs.find_missing(name)) is not None:
            is_missing |= mask & np.isnan(values)
    with np.errstate(all="ignore"):
        result = values - values[rows] if shift.is_difference else values[rows]
    # An undefined value, such as log(-1), must raise in a row that the fit uses, and not pass as missing.
    result[np.isnan(result)] = np.inf
    result[(rows < 0) | is_missing[rows] | (is_missing & shift.is_difference)] = np.nan
    return result, ColumnType("number", time_zone=inputs.get_time_zone(list_calendar_columns((argument,))))
