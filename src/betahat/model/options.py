"""Opening of a table together with its weights and frequencies."""

from typing import Any

from betahat.errors import BetahatError
from betahat.options import FitOptions, build_options
from betahat.sources.alignment import check_indexes, is_pandas
from betahat.sources.memory import MemorySource
from betahat.sources.opening import open_source
from betahat.sources.source import Source


def open_with_options(data: Any, weights: Any = None, freq: Any = None, **options: Any) -> tuple[Source, FitOptions]:
    """Open `data` and validate the options. Arrays of `weights` and `freq` become columns of the source."""
    source, names = open_source(data), []
    for option, column in (("weights", weights), ("freq", freq)):
        if column is not None and not isinstance(column, str):
            if not isinstance(source, MemorySource):
                raise BetahatError(f"For a table that is not in memory, {option} must be the name of a column.")
            if is_pandas(column) and source.index is not None:
                check_indexes({"data": source.index, option: column.index})
            source, column = source.with_column(f"({option})", column), f"({option})"
        names.append(column)
    return source, build_options(weights=names[0], freq=names[1], **options)


def parse_by(by: Any) -> tuple[str, ...]:
    names = tuple(by) if isinstance(by, list | tuple) else (by,)
    if not names or not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
        raise BetahatError(f"by must be a column's name, or a list of different names, not {by!r}.")
    return names
