"""Rows that aggregate other rows: totals and subtotals.

Every pass screens a few label columns for candidates. Only a file that has one is read once more, in all its numeric
columns, so the result depends neither on the chunk size nor on the columns that a model uses.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
import polars as pl

from betahat.errors import BetahatError, ReaderOption, format_count
from betahat.linalg.types import Array
from betahat.sources.files.reader import Batch, FileReader, normalize_name
from betahat.sources.files.value_parser import ValueParser

# These include "Total Wine" and "Colgate Total", so the row's values decide.
_CANDIDATE_LABEL = r"(?i)^\W*(?:grand |sub[- ]?)?totals?\b|\btotals?\W*$"
_CERTAIN_LABEL = re.compile(r"\W*(grand |sub[- ]?)totals?\b.*", re.IGNORECASE)
# A label that recurs may be a level, as in a total or partial loss.
_CERTAIN_IF_UNIQUE = re.compile(r"\W*totals?\W*(\(.*\)|\b(all|for|of)\b.*)?", re.IGNORECASE)
_CERTAIN_IF_LAST = re.compile(r"(sum|summe|gesamt|totale|totaal|average|mean):?", re.IGNORECASE)
_MAX_TEXT_COLUMNS = 2
_MAX_ROWS_PER_LABEL = 1000
_SCAN_ROWS = 100_000
# Published totals are sums of unrounded values.
_RELATIVE_TOLERANCE = 1e-3


@dataclass(frozen=True)
class _Candidate:
    index: int
    # Empty for a first or last row that is a candidate by its position.
    label: str
    values: Array
    # The column sums of all rows above, followed by their count.
    prefix_sums: Array


class TotalsFilter:
    def __init__(self, reader: FileReader, parser: ValueParser) -> None:
        self._reader, self._parser = reader, parser

    def _is_numeric(self, name: str) -> bool:
        return (
            self._parser.has_standard_numbers(name)
            or self._parser.infer_kind(self._parser.count_sample_values(name)) == "number"
        )

    @cached_property
    def label_columns(self) -> list[str]:
        """Return the first column, and the text columns that follow it most closely."""
        first, *others = self._reader.columns[: 1 + 2 * _MAX_TEXT_COLUMNS]
        return [first, *[name for name in others if not self._is_numeric(name)][:_MAX_TEXT_COLUMNS]]

    def filter_batches(self, batches: Iterable[Batch], notes: dict[str, None]) -> Iterator[Batch]:
        """Raise at the first row of totals, or drop all of them under totals="skip"."""
        dropped_count, first_location = 0, ""
        for batch, labels, start in self._label_batches(batches):
            if labels is not None:
                total_labels, total_indexes = self._totals
                mask = labels.is_in(total_labels).fill_null(False).to_numpy()
                mask = mask | np.isin(np.arange(start, start + len(labels)), total_indexes)
                if mask.any():
                    row = int(mask.argmax())
                    first_location = first_location or batch.locate_row(row)
                    if self._reader.options.totals != "skip":
                        description = f"is labelled {labels[row]!r} and " if labels[row] else ""
                        raise BetahatError(
                            f"The row in {first_location} {description}seems to hold totals of other rows.",
                            t"Use {ReaderOption('totals', 'skip')}, or {ReaderOption('totals', 'keep')} if it is data.",
                            location=first_location,
                        )
                    dropped_count += int(mask.sum())
                    batch = batch.select_rows(np.flatnonzero(~mask))
            yield batch
        if dropped_count:
            others = f" and in {format_count(dropped_count - 1, 'later row')}" if dropped_count > 1 else ""
            notes[f"Skipped the totals in {first_location}{others}."] = None

    def _label_batches(self, batches: Iterable[Batch]) -> Iterator[tuple[Batch, pl.Series | None, int]]:
        """Yield each batch, the labels of its candidates (None if it has none), and the index of its first row."""
        start = 0
        for batch, is_last in _mark_last_batch(batches):
            frame, labels = batch.frame, None
            for column in map(frame.get_column, self.label_columns if batch.may_have_totals else ()):
                if _mentions_total(column) and (matches := column.str.contains(_CANDIDATE_LABEL)).any():
                    matching = column.clone().scatter((~matches).arg_true(), None).str.strip_chars()
                    labels = matching if labels is None else labels.fill_null(matching)
            for row, is_edge in ((0, start == 0), (frame.height - 1, is_last)):
                if is_edge and frame.height and (labels is None or labels[row] is None):
                    label = self._label_edge_row(frame, row, start + row)
                    if label is not None:
                        labels = pl.Series([None] * frame.height, dtype=pl.String) if labels is None else labels
                        labels.scatter(row, label)
            yield batch, labels, start
            start += frame.height

    def _label_edge_row(self, frame: pl.DataFrame, row: int, index: int) -> str | None:
        """Return the label of the file's first or last row if it is a candidate: "" if it has no label."""
        values = [frame.get_column(name)[row] for name in self.label_columns]
        texts = [normalize_name(value) for value in values if isinstance(value, str)]
        if index and (label := next(filter(_CERTAIN_IF_LAST.fullmatch, texts), None)):
            return label
        return "" if None in values or "" in texts or index == self._numeric_total_index else None

    @cached_property
    def _numeric_total_index(self) -> int | None:
        """Return the index of the sample's last row if it is the sum of the others in every column."""
        sample = self._reader.sample
        # Fewer rows add up by chance, as 1, 2, 3 do.
        if sample.height < 5 or sample.width < 2:
            return None
        for column in sample:
            values = self._parser.estimate_numbers(column).to_numpy()
            if not values[-1] or not np.isclose(values[-1], np.nansum(values[:-1]), rtol=1e-9, atol=0):
                return None
        return sample.height - 1

    @cached_property
    def _totals(self) -> tuple[list[str], list[int]]:
        """Return the labels that mark totals, and the indexes of totals that their labels do not identify."""
        candidates, sums = self._collect_candidates()
        label_counts = Counter(candidate.label for candidate in candidates)
        verdicts: dict[str, list[bool]] = defaultdict(list)
        indexes = []
        section_start = excluded = np.zeros_like(sums)
        for candidate, following in pairwise([*candidates, None]):
            assert candidate is not None
            label, prefix = candidate.label, candidate.prefix_sums
            row = np.append(np.nan_to_num(candidate.values), 1)
            below = (following.prefix_sums if following else sums) - prefix - row
            sections = (prefix - section_start, prefix - excluded, below, sums - excluded - row)
            is_total = bool(
                _CERTAIN_LABEL.fullmatch(label)
                or _CERTAIN_IF_LAST.fullmatch(label)
                or (label_counts[label] == 1 and _CERTAIN_IF_UNIQUE.fullmatch(label))
                or (label and sections[0][-1] == 1 and _repeats_section(candidate, sections[0]))
                or any(_matches_sums(candidate.values, section) for section in sections)
            )
            if is_total:
                section_start, excluded = prefix + row, excluded + row
            if label:
                verdicts[label].append(is_total)
            elif is_total:
                indexes.append(candidate.index)
        return [label for label, results in verdicts.items() if 2 * sum(results) > len(results)], indexes

    def _collect_candidates(self) -> tuple[list[_Candidate], Array]:
        """Return the candidates, and the column sums of the whole file followed by its row count."""
        names = list(filter(self._is_numeric, self._reader.columns))
        sums = np.zeros(len(names) + 1)
        candidates: list[_Candidate] = []
        label_counts: Counter[str] = Counter()
        for batch, labels, start in self._label_batches(
            self._reader.iter_batches([*self.label_columns, *names], _SCAN_ROWS)
        ):
            columns = [self._parser.estimate_numbers(batch.frame.get_column(name)).to_numpy() for name in names]
            values = np.column_stack([*columns, np.ones(batch.frame.height)])
            values[np.isinf(values)] = np.nan
            cumulative = np.nancumsum(np.vstack([sums, values]), axis=0)
            if labels is not None:
                for row, label in zip(labels.is_not_null().arg_true(), labels.drop_nulls(), strict=True):
                    label_counts[label] += 1
                    if label_counts[label] <= _MAX_ROWS_PER_LABEL:
                        # Views would keep the whole batch in memory.
                        row_values, prefix_sums = values[row, :-1].copy(), cumulative[row].copy()
                        candidates.append(_Candidate(start + row, label, row_values, prefix_sums))
            sums = cumulative[-1]
        return candidates, sums


def _mentions_total(column: pl.Series) -> bool:
    # One search of the joined text is three times as fast as one search of each field.
    return column.dtype == pl.String and column.str.join().str.contains("(?i-u)total").any()


def _matches_sums(values: Array, section: Array) -> bool:
    """Return whether most of a row's values are the sums of a section of two or more rows."""
    sums, row_count = section[:-1], section[-1]
    if row_count < 2:
        return False
    # A value that equals the section's mean is a key, such as the year, or an average. It is no evidence either way.
    is_evidence = ~np.isnan(values) & ~np.isclose(values * row_count, sums, rtol=_RELATIVE_TOLERANCE, atol=0)
    is_sum = np.isclose(values, sums, rtol=_RELATIVE_TOLERANCE, atol=0)
    return bool(2 * (is_sum & is_evidence).sum() > is_evidence.sum())


def _repeats_section(candidate: _Candidate, section: Array) -> bool:
    """Return whether a row is the subtotal of a section of one row: two or more values, all equal to that row's."""
    is_present = ~np.isnan(candidate.values)
    return bool(is_present.sum() > 1 and np.allclose(candidate.values[is_present], section[:-1][is_present]))


def _mark_last_batch(batches: Iterable[Batch]) -> Iterator[tuple[Batch, bool]]:
    """Yield each batch and whether it holds the last row. Batches without rows are merged into their predecessors."""
    previous = None
    for batch in batches:
        if previous is not None and not batch.frame.height:
            previous = previous.add_skipped_rows(batch)
            continue
        if previous is not None:
            yield previous, False
        previous = batch
    if previous is not None:
        yield previous, True
