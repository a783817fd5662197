"""Detect the text around a table: titles above its header, footnotes, and other tables."""

import re
from collections.abc import Iterable, Sequence
from itertools import takewhile

import polars as pl

from betahat.errors import BetahatError, ReaderOption, format_count
from betahat.sources.files.reader import FileReader, find_filled_rows

# The number of rows that are searched for the header.
HEAD_ROWS = 100

_NUMBER = re.compile(r"\s*[+-]?[.,]?\d[\d.,]*([eE][+-]?\d+)?\s*")
_COMMENT_PREFIX = re.compile(r"\s*((sources?|notes?)\s*:|([#*†©]+|\(\w\))\s)", re.IGNORECASE)
# Fewer rows of numbers above the header are treated as metadata, such as "Year,2024".
_MIN_TABLE_ROWS = 3


def find_header(reader: FileReader, rows: dict[int, Sequence[str]]) -> int:
    """Return the line number of the header among `rows`, the first nonempty rows by line number. Note any title."""
    label, skip_rows = reader.file.label, reader.options.skip_rows
    if not rows:
        raise BetahatError(f"{label} has nothing after line {skip_rows}." if skip_rows else f"{label} is empty.")
    if skip_rows is not None:
        return min(rows)
    line = _find_first_wide_row(rows)
    n_rows = reader.options.n_rows
    rows_above = {number: row for number, row in rows.items() if number < line}
    if upper_table := _find_table(rows_above, min(n_rows or _MIN_TABLE_ROWS, _MIN_TABLE_ROWS)):
        if not n_rows:
            raise BetahatError(
                f"{label} seems to hold two tables.",
                t"Use {ReaderOption('n_rows', upper_table[1])} for the one in line {upper_table[0]}, "
                t"or {ReaderOption('skip_rows', line - 1)} for the one in line {line}.",
                location=f"line {line} of {label}",
            )
        line = upper_table[0]
    if all(_NUMBER.fullmatch(field) for field in rows[line] if field.strip()):
        raise BetahatError(
            f"Line {line} of {label} should name the columns, but holds only numbers.",
            t"Add a line of names, or use {ReaderOption('skip_rows', line - 1)} if these are the names.",
            location=f"line {line} of {label}",
        )
    if line > min(rows):
        reader.notes.append(f"Skipped {format_count(line - 1, 'line')} above the header of {label}.")
    return line


def _find_first_wide_row(rows: dict[int, Sequence[str]]) -> int:
    # The first field always counts, because an index column has no name.
    field_counts = {line: 1 + sum(bool(field.strip()) for field in row[1:]) for line, row in rows.items()}
    median_count = sorted(field_counts.values())[len(field_counts) // 2]
    wide_line = next(line for line, field_count in field_counts.items() if field_count >= median_count)
    previous_line = max((line for line in rows if line < wide_line), default=None)
    # Numbers under a row that is nearly as wide are data, under a header that lacks some names.
    if (
        previous_line
        and 2 * field_counts[previous_line] > median_count
        and any(map(_NUMBER.fullmatch, rows[wide_line]))
    ):
        return previous_line
    return wide_line


def _find_table(rows: dict[int, Sequence[str]], min_rows: int) -> tuple[int, int] | None:
    """Return the line and row count of the first table: two or more names, directly above rows that hold numbers."""
    numeric_lines = {line for line, row in rows.items() if any(map(_NUMBER.fullmatch, row))}
    for line, row in rows.items():
        if line not in numeric_lines and sum(bool(field.strip()) for field in row) > 1:
            row_count = len(list(takewhile(numeric_lines.__contains__, range(line + 1, max(rows) + 1))))
            if row_count >= min_rows:
                return line, row_count
    return None


class CommentDetector:
    """Recognizes footnotes and comments: prose in a row's first field, with nothing in the others."""

    def __init__(self, header: Sequence[str], head: Iterable[Sequence[str]]) -> None:
        self._column_count = len(header)
        word_counts = [len(row[0].split()) for row in head if "".join(row[1:]).strip()]
        # A label whose values are all missing is an observation, so prose must be longer than any label.
        self._min_words = max(word_counts) + 2 if word_counts else float("inf")

    def is_comment(self, row: Sequence[str]) -> bool:
        if self._column_count < 2:
            return False
        if "".join(row[1:]).strip():
            # An unquoted footnote may contain the separator.
            return len(row) < self._column_count and bool(_COMMENT_PREFIX.match(row[0]))
        words = [word for word in row[0].split() if any(map(str.isalpha, word))]
        return bool(_COMMENT_PREFIX.match(row[0])) or len(words) >= max(self._min_words, 3)

    def find_comments(self, frame: pl.DataFrame) -> pl.Series:
        """Return a mask of the comments among rows of text that have all their columns."""
        mask = frame.to_series().str.contains(" ", literal=True).fill_null(False)
        if frame.width > 1 and mask.any():
            rows = (mask & ~find_filled_rows(frame[:, 1:])).arg_true()
            comments = [row for row in rows if self.is_comment([frame[row, 0]])]
            return (mask & False).scatter(comments, True) if comments else mask & False
        return mask & False
