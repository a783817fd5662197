"""One chunk's columns, as the numbers or categoricals that a formula requires."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from betahat.encoding.decimals import is_narrow_float, restore_decimals
from betahat.errors import BetahatError
from betahat.linalg.slices import split_evenly
from betahat.linalg.types import Array
from betahat.sources.categorical import Categorical, parse_number
from betahat.sources.source import Chunk, ColumnType, Values
lazy from betahat.encoding.preprocessing import Preprocessing


@dataclass(frozen=True)
class Inputs:
    chunk: Chunk
    values: Mapping[str, Values]
    row_count: int
    # The indices of these rows in the chunk, or None for all of its rows.
    kept: Array | None = None
    # `get_numbers` and `get_categorical` apply it. `values` and `find_missing` describe the table as it is.
    preprocessing: Preprocessing | None = None
    # The types in training, for the time zones and the level names of dates.
    types: Mapping[str, ColumnType] = field(default_factory=dict)

    def get_time_zone(self, names: Iterable[str]) -> str | None:
        """Return the time zone of the first of these columns that has one."""
        return next(filter(None, (self.types[name].time_zone for name in names if name in self.types)), None)

    def with_preprocessing(self, preprocessing: Preprocessing | None) -> Inputs:
        return self if preprocessing is self.preprocessing else replace(self, preprocessing=preprocessing)

    def take_rows(self, rows: Array) -> Inputs:
        """Return the rows at these indices."""
        # The allocator keeps one large block for the next chunk, but would return several small ones to the system.
        floats = {
            name: x for name, x in self.values.items() if not isinstance(x, Categorical) and x.dtype == np.float64
        }
        block = dict(zip(floats, np.empty((len(floats), len(rows))), strict=True))
        values = {
            name: floats[name].take(rows, out=block[name], mode="clip") if name in block else column[rows]
            for name, column in self.values.items()
        }
        return replace(self, values=values, row_count=len(rows), kept=rows if self.kept is None else self.kept[rows])

    def split_rows(self, max_row_count: int) -> Iterator[Inputs]:
        """Split an unfiltered chunk into equal slices of at most `max_row_count` rows, without copying."""
        if self.row_count <= max_row_count:
            yield self
            return
        for rows_slice in split_evenly(self.row_count, -(-self.row_count // max_row_count)):
            values = {name: column[rows_slice] for name, column in self.values.items()}
            kept = np.arange(rows_slice.start, rows_slice.stop)
            yield replace(self, values=values, row_count=len(kept), kept=kept)

    def with_decimals(self, names: Iterable[str]) -> Inputs:
        """Return these inputs with the float32 columns among `names` converted to their shortest decimals."""
        decimals = {
            name: restore_decimals(self._get_raw_numbers(name))
            for name in names
            if is_narrow_float(self.values.get(name))
        }
        return replace(self, values={**self.values, **decimals}) if decimals else self

    def get_row_indices(self) -> Array:
        """Return each row's index in the source."""
        return self.chunk.start + (np.arange(self.row_count) if self.kept is None else self.kept)

    def format_location(self, row: int) -> str:
        return self.chunk.format_location(self.chunk.start + int(row if self.kept is None else self.kept[row]))

    def locate_level(self, name: str, level: str) -> str | None:
        """Return the location of the first row in which column `name` has `level`, if any."""
        categorical = self.get_categorical(name)
        matches = np.append(categorical.levels == level, False)[categorical.codes]
        return self.format_location(int(matches.argmax())) if matches.any() else None

    def format_value(self, name: str, row: int) -> str:
        """Format the value in `row` for a message."""
        column = self.values[name]
        return column.format_value(row) if isinstance(column, Categorical) else f"{column[row]:.12g}"

    def find_missing(self, name: str) -> Array | None:
        """Return the mask of rows with a missing value, or None if there are none."""
        column = self.values[name]
        if isinstance(column, Categorical):
            return column.codes < 0 if column.has_missing() else None
        if column.dtype.kind != "f":
            return None
        is_missing = np.isnan(column)
        return is_missing if is_missing.any() else None

    def get_categorical(self, name: str) -> Categorical:
        categorical = self.get_raw_categorical(name)
        return self.preprocessing.fill_levels(name, categorical) if self.preprocessing else categorical

    def get_numbers(self, name: str) -> Array:
        values = self.values[name]
        if isinstance(values, Categorical):
            values = self._get_raw_numbers(name)
        return self.fill_numbers(name, values) if self.preprocessing else values

    def fill_numbers(self, name: str, values: Array) -> Array:
        return self.preprocessing.fill_numbers(name, values) if self.preprocessing else values

    def get_raw_categorical(self, name: str) -> Categorical:
        column = self.values[name]
        if isinstance(column, Categorical):
            return column
        categorical = Categorical.from_numbers(column)
        if is_narrow_float(column):
            return replace(categorical, levels=restore_decimals(categorical.levels.astype(column.dtype)))
        return categorical

    def _get_raw_numbers(self, name: str) -> Array:
        column = self.values[name]
        if not isinstance(column, Categorical):
            return column
        if column.levels.dtype == bool and column.levels.tolist() == [False, True] and not column.has_missing():
            return column.codes
        numbers = [parse_number(level) for level in column.levels.tolist()]
        is_text = np.array([number is None for number in numbers] + [False])[column.codes]
        if is_text.any():
            row = int(is_text.argmax())
            value, location = self.format_value(name, row), self.format_location(row)
            raise BetahatError(
                f"Column {name!r} is used as a number, but it has the text {value} at {location}.",
                "Correct the value, or use the column as a categorical predictor.",
                column=name,
                location=location,
            )
        return np.array([*numbers, None], dtype=np.float64)[column.codes]
