"""The interface of every file format: the columns of one file, and its rows in batches."""

import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import polars as pl

from betahat.linalg.types import Array
from betahat.sources.files.options import ReadOptions
from betahat.sources.files.storage import InputFile

SAMPLE_ROWS = 1000
# Bounds the memory of a batch of text, however wide its rows are.
MAX_CHARACTERS = 1 << 24
# The column names that pandas writes for an unnamed index.
_INDEX_NAMES = ("", "Unnamed: 0", "__index_level_0__")
# The encoding of a quoted "NA", which is text. `normalize_name` removes the quotes.
QUOTED_NA = ' "NA"'


def normalize_name(text: str) -> str:
    """Trim text and compose its accents. Quotes that follow padding are the file's, not the value's."""
    trimmed = text.strip().replace("\r\n", "\n")
    if text.startswith(" ") and len(trimmed) > 1 and trimmed[0] == trimmed[-1] == '"':
        trimmed = trimmed[1:-1].replace('""', '"').strip()
    return unicodedata.normalize("NFC", trimmed)


def escape_name(name: str) -> str:
    """Return a name that Polars cannot interpret as a regular expression. `str.rstrip` restores it."""
    return name + " " if name.startswith("^") and name.endswith("$") else name


def find_filled_rows(frame: pl.DataFrame) -> pl.Series:
    return frame.select(pl.any_horizontal(pl.all().str.strip_chars() != "").fill_null(False)).to_series()


@dataclass(frozen=True)
class Batch:
    frame: pl.DataFrame
    # Formats the location of a row of `frame`. It may be slow.
    locate_row: Callable[[int], str]
    # The number of skipped empty rows.
    empty_rows: int = 0
    # The number of skipped footnotes and comments.
    comment_rows: int = 0
    # The index of a row of `frame` among the rows that `n_rows` counts.
    get_index: Callable[[int], int] = int
    # False if the batch contains neither the first row, nor the last, nor the word "total".
    may_have_totals: bool = True

    def select_rows(self, rows: Array) -> Batch:
        return replace(
            self,
            frame=self.frame[rows],
            locate_row=lambda row: self.locate_row(int(rows[row])),
            get_index=lambda row: self.get_index(int(rows[row])),
        )

    def slice_rows(self, rows: slice) -> Batch:
        return Batch(
            self.frame[rows],
            lambda row: self.locate_row(rows.start + row),
            get_index=lambda row: self.get_index(rows.start + row),
        )

    def add_skipped_rows(self, other: Batch) -> Batch:
        return replace(
            self, empty_rows=self.empty_rows + other.empty_rows, comment_rows=self.comment_rows + other.comment_rows
        )

    def locate_from(self, offset: int, row: int) -> str:
        return self.locate_row(offset + row)


class FileReader(ABC):
    # The names as the file writes them, blank and repeated ones too.
    header: Sequence[str]
    # The types of a format that stores them. The fields of the others are text.
    schema: dict[str, pl.DataType] | None = None
    row_count: int | None = None
    separator: str | None = None
    # The decimal mark of a format that defines one.
    decimal: str | None = None
    may_have_totals = False
    # True for a format that has its own null, so that NA can be Namibia.
    na_is_text = False

    def __init__(self, file: InputFile, options: ReadOptions) -> None:
        self.file = file
        self.options = options
        self.notes: list[str] = []

    @abstractmethod
    def iter_batches(self, columns: Sequence[str], max_rows: int) -> Iterator[Batch]:
        """Yield at least `columns`, in batches of about `max_rows` rows, without the empty rows."""

    def iter_parsed_batches(
        self, columns: Sequence[str], max_rows: int, numeric_columns: Collection[str], label_columns: Sequence[str] = ()
    ) -> Iterator[Batch]:
        """Like `iter_batches`, but `numeric_columns` may be floats if they have standard notation and are exact.

        `label_columns` are added to every batch that may have totals.
        """
        return self.iter_batches([*label_columns, *columns], max_rows)

    @cached_property
    def names(self) -> list[str]:
        return [escape_name(normalize_name(name)) for name in self.header]

    @cached_property
    def columns(self) -> list[str]:
        """Return a distinct name for each column: its header name, or else one derived from its position."""
        columns: dict[str, None] = {}
        for position, name in enumerate(self.names, 1):
            if not name or name in columns:
                name = f"{name or 'column'}_{position}"
                while name in self.names:
                    name += "_"
            columns[name] = None
        return list(columns)

    @property
    def row_labels(self) -> list[str]:
        pairs = enumerate(zip(self.names, self.columns, strict=True))
        return [column for position, (name, column) in pairs if name in _INDEX_NAMES[bool(position) :]]

    @cached_property
    def sample(self) -> pl.DataFrame:
        """Return the first rows of a table of text."""
        heads = (batch.frame for batch in self.iter_batches(self.columns, SAMPLE_ROWS) if batch.frame.height)
        return next(heads, pl.DataFrame(schema=dict.fromkeys(self.columns, pl.String))).head(SAMPLE_ROWS)


def estimate_characters(row_count: int, head: Sequence[str]) -> int:
    """Estimate the character count of slightly fewer than `row_count` lines like those of `head`."""
    return min(int(0.95 * row_count * sum(map(len, head)) / len(head)) + 1, MAX_CHARACTERS)
