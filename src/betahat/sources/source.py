"""The interface of every table: its column types, its chunks, and the executor that processes them."""

import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

from betahat.errors import BetahatError, suggest_match
from betahat.linalg.types import Array
from betahat.sources.categorical import Categorical

# A "duration" includes a time of day. A "label" column starts with numbers or booleans, is used only as labels, and may
# hold text later: it keeps codes such as 038 and 38 distinct.
ColumnKind = Literal["number", "date", "duration", "boolean", "text", "label"]

# Numbers, dates (days since 1970) and durations (days) are arrays in which NaN is missing. The rest are labels.
Values = Array | Categorical


@dataclass(frozen=True)
class ColumnType:
    kind: ColumnKind
    # Whether the schema declares the column categorical, and its level order if it has one.
    declared: bool = False
    order: Array | None = None
    is_float32: bool = False
    # Format version 1 names date levels by their number of days, and stores durations as dates.
    has_numeric_level_names: bool = False
    # The zone in which a date column's calendar fields are computed. Its values count from 1970 in UTC regardless.
    time_zone: str | None = None
    # In format version 1, only 'True' and 'False' equal a boolean.
    is_case_sensitive: bool = False


def format_row_location(row: int) -> str:
    return f"row {row}"


@dataclass(frozen=True)
class Chunk:
    """Consecutive rows. `read_column` decodes on demand, so that decoding runs on the worker thread."""

    start: int
    row_count: int
    read_column: Callable[[str], Values]
    # Formats a row index of the table: "row 7", or "line 9 of sales.csv".
    format_location: Callable[[int], str] = format_row_location

    def alias_columns(self, resolved_names: Mapping[str, str]) -> Chunk:
        """Return a chunk that is read by the keys of `resolved_names`."""
        return self.with_reader(lambda name: self.read_column(resolved_names[name]))

    def with_reader(self, read_column: Callable[[str], Values]) -> Chunk:
        chunk = copy(self)  # `replace` would evaluate a deferred start
        vars(chunk)["read_column"] = read_column
        return chunk


class DeferredStartChunk(Chunk):
    """A chunk whose start is computed on access, because a distributed executor may need a pass to find it."""

    _get_start: Callable[[], int]

    def __init__(self, chunk: Chunk, get_start: Callable[[], int]) -> None:
        vars(self).update(row_count=chunk.row_count, read_column=chunk.read_column, _get_start=get_start)

    @property
    def start(self) -> int:
        return self._get_start()


class ChunkRequest(NamedTuple):
    source: Source
    columns: Mapping[str, ColumnKind]
    # The approximate number of floats that the mapped function allocates for each row. It determines the chunk size.
    floats_per_row: int
    # True if the function allocates almost nothing, which allows larger chunks where they are views.
    in_place: bool = False
    # True if combining two results can cost as much as computing one, which calls for fewer chunks.
    has_large_results: bool = False


class Executor(Protocol):
    @property
    def shares_memory(self) -> bool:
        """Whether the mapped function can write to the caller's arrays."""

    def map_reduce[T](
        self, function: Callable[[Chunk], T], combine: Callable[[T, T], T], request: ChunkRequest
    ) -> T | None:
        """Return the combination of function(chunk) over all chunks, or None if there are none.

        The first argument of `combine` is always the result of the earlier rows.
        """


# Takes a partition and its name in messages, and returns an array of shape (output count, row count).
type PartitionFunction = Callable[[Source, str], Array]


class Source(ABC):
    names: tuple[str, ...]
    # Columns that only label the rows; the formula's dot leaves them out.
    row_labels: tuple[str, ...] = ()
    # The number of rows, where it is known without reading them.
    row_count: int | None = None
    # True if the rows can be read only once.
    single_pass = False
    # True if a second pass is cheap, because nothing is read or parsed.
    in_memory = False
    # False for untyped text, whose columns can be read as any kind.
    typed = True
    # False for queries and iterables, which may return their rows in a different order on each pass.
    has_stable_order = True
    # True for a distributed frame, which implements `map_partitions`.
    maps_lazily = False

    @abstractmethod
    def get_column_type(self, name: str) -> ColumnType:
        """Return the type of one of `names`."""

    @abstractmethod
    def iter_chunks(self, columns: Mapping[str, ColumnKind], max_rows: int) -> Iterator[Chunk]:
        """Yield `columns` in chunks of at most about `max_rows` rows, in order from the first row.

        A table of untyped text parses each column as the requested kind; a typed one ignores the kinds.
        The same table must always yield the same chunks.
        """

    def select_executor(self, default: Executor) -> Executor:
        """Return the executor of this table. `default` processes `iter_chunks` in this process."""
        return default

    def map_partitions(self, function: PartitionFunction, names: Sequence[str], output_names: Sequence[str]) -> Any:
        """Return a lazy frame of the source's library, with the outputs of `function` for the columns `names`."""
        raise NotImplementedError

    def has_views(self, names: Iterable[str]) -> bool:
        """Return whether chunks of these columns are views, which allocate no memory."""
        return False

    def compute_fingerprint(self) -> Hashable:
        """Return a cheap value that is likely to differ once the table has changed."""
        return None

    def reopen(self) -> Source:
        """Return the caller's table as it is now, if this is a snapshot of it."""
        return self

    def get_notes(self) -> list[str]:
        """Return the notes on how the table was read, after a pass."""
        return []

    def resolve_name(self, name: str) -> str:
        """Return the column that a name means: itself, or its only match in another case or accent form."""
        if name in self.names:
            return name
        matches = [column for column in self.names if _fold_name(column) == _fold_name(name)]
        if len(matches) == 1:
            return matches[0]
        raise BetahatError(f"There is no column {name!r}.", suggest_match(name, matches or self.names), column=name)


def _fold_name(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def build_type_error(name: str, dtype: object) -> BetahatError:
    return BetahatError(f"Column {name!r} has the type {dtype}.", "Convert it to numbers, text or dates.", column=name)


def check_distinct_names(names: tuple[str, ...]) -> tuple[str, ...]:
    if len(set(names)) < len(names):
        duplicate = next(name for name in names if names.count(name) > 1)
        raise BetahatError(
            f"More than one column is named {duplicate!r}.", "Rename or remove one of them.", column=duplicate
        )
    return names
