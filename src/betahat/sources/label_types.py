"""The type to request for a column that is used only as labels. It is settled before the first pass."""

from dataclasses import replace

from betahat.errors import BetahatError
from betahat.sources.source import ColumnType, Source
lazy from betahat.sources.chained import ChainedSource
lazy from betahat.sources.streams import StreamSource

_DATE_SAMPLE_ROW_COUNT = 250_000


def resolve_label_type(source: Source, name: str) -> ColumnType:
    """Return the column's stored type if a schema fixes it, and otherwise one that also accepts later text."""
    name = source.resolve_name(name)
    column_type = source.get_column_type(name)
    if source.typed and not isinstance(source, StreamSource | ChainedSource):
        return column_type
    if column_type.kind in ("number", "boolean"):
        return replace(column_type, kind="label")
    if column_type.kind == "date" and not (source.typed or source.single_pass or _can_parse_dates(source, name)):
        return ColumnType("text")
    return column_type


def _can_parse_dates(source: Source, name: str) -> bool:
    """Dates such as 01/02/2024 are valid labels even if the order of day and month is unknown."""
    try:
        for chunk in source.iter_chunks({name: "date"}, _DATE_SAMPLE_ROW_COUNT):
            chunk.read_column(name)
            break
    except BetahatError:
        return False
    return True
