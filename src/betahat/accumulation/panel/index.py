"""The rows of a panel by entity and period."""

import re
from dataclasses import dataclass

import numpy as np

from betahat.encoding.inputs import Inputs
from betahat.errors import BetahatError, Option
from betahat.linalg.types import Array
from betahat.sources.categorical import Categorical, LevelIndex, argsort_levels, parse_number
from betahat.sources.source import ColumnType
from betahat.sources.temporal import format_levels


@dataclass(frozen=True, eq=False)
class PanelIndex:
    """A row's key is its entity's index times the number of periods, plus its period's index."""

    entity: str | None
    time: str
    entities: LevelIndex
    periods: LevelIndex  # in order of time
    sorted_keys: Array
    rows: Array  # the row of each key

    @staticmethod
    def from_inputs(inputs: Inputs, entity: str | None, time: str, time_type: ColumnType) -> PanelIndex:
        """Rows with a missing entity or time are left out. A duplicate key raises BetahatError."""
        entities, times = _read_entities(inputs, entity), inputs.get_categorical(time)
        periods = LevelIndex(sort_periods(times.levels[times.find_used_levels()], time, time_type))
        entity_index = LevelIndex(entities.levels)
        keys = _compute_keys(entities, times, entity_index, periods)
        rows = np.argsort(keys)[np.count_nonzero(keys < 0) :]
        sorted_keys = keys[rows]
        if len(duplicates := np.flatnonzero(sorted_keys[1:] == sorted_keys[:-1])):
            row = int(rows[duplicates[0]])
            key = f"{time} {format_levels(times.levels[[times.codes[row]]], time_type)[0]}"
            if entity is None:
                remedy = t"For a panel, name its units with {Option('entity')}."
            else:
                key, remedy = f"{entity} {entities.format_value(row)} and {key}", t"Remove or aggregate the duplicates."
            raise BetahatError(f"Lags need one row for each period, but several rows have {key}.", remedy, column=time)
        return PanelIndex(entity, time, entity_index, periods, sorted_keys, rows)

    def find_rows(self, inputs: Inputs) -> Array:
        """Return the indexed row that has the entity and time of each row of `inputs`, or -1."""
        entities, times = _read_entities(inputs, self.entity), inputs.get_categorical(self.time)
        return self._find_keys(_compute_keys(entities, times, self.entities, self.periods))

    def find_shifted_rows(self, steps: int, row_count: int) -> Array:
        """Return for each row the row of its entity that is `steps` periods earlier, or -1."""
        shifted_rows, period_count = np.full(row_count, -1), len(self.periods.reference)
        if abs(steps) < period_count:
            periods = self.sorted_keys % period_count - steps
            is_in_range = (periods >= 0) & (periods < period_count)
            shifted_rows[self.rows] = np.where(is_in_range, self._find_keys(self.sorted_keys - steps), -1)
        return shifted_rows

    def _find_keys(self, keys: Array) -> Array:
        if not len(self.rows):
            return np.full(len(keys), -1)
        nearest = np.searchsorted(self.sorted_keys, keys).clip(max=len(self.rows) - 1)
        return np.where(self.sorted_keys[nearest] == keys, self.rows[nearest], -1)


def _read_entities(inputs: Inputs, entity: str | None) -> Categorical:
    """A single series is a panel of one entity."""
    return (
        Categorical.from_numbers(np.zeros(inputs.row_count, int)) if entity is None else inputs.get_categorical(entity)
    )


def _compute_keys(entities: Categorical, times: Categorical, entity_index: LevelIndex, periods: LevelIndex) -> Array:
    """The key is -1 if the entity or the time is missing."""
    entity_codes, period_codes = (
        np.append(index.find_levels(labels.levels), -1).take(labels.codes)
        for labels, index in ((entities, entity_index), (times, periods))
    )
    return np.where((entity_codes | period_codes) < 0, -1, entity_codes * len(periods.reference) + period_codes)


def sort_periods(levels: Array, name: str, column_type: ColumnType) -> Array:
    if column_type.order is not None and levels.dtype == object:
        return levels[np.argsort(LevelIndex(column_type.order).find_levels(levels))]
    if levels.dtype == object and not _is_sortable_text(levels.tolist()):
        raise BetahatError(
            t"{Option('time')} names {name!r}, whose text, such as {levels[0]!r}, has no chronological order.",
            "Convert it to numbers, dates or an ordered categorical.",
            column=name,
        )
    return levels[argsort_levels(levels, parse_numbers=True)]


def _is_sortable_text(texts: list[str]) -> bool:
    """Return whether all are numbers, or share one pattern whose longest number is first, such as 2020Q1."""
    if all(parse_number(text) is not None for text in texts):
        return True
    pattern, *others = {re.sub(r"\d", "0", text) for text in texts}
    numbers = re.findall("0+", pattern)
    return not others and bool(numbers) and all(len(number) < len(numbers[0]) for number in numbers[1:])
