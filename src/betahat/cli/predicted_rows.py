"""A file's rows with their predictions, written a chunk at a time."""

import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import BinaryIO

import numpy as np
import polars as pl

from betahat.accumulation.panel.source import PanelSource, add_shifted_columns
from betahat.errors import BetahatError
from betahat.execution.progress import report_progress
from betahat.execution.scan import Scan, choose_chunk_rows
from betahat.execution.threads import count_usable_cores, map_in_order
from betahat.prediction.new_rows import FlagSummary, check_input_types
from betahat.prediction.predictor import Predictor
from betahat.prediction.row_flags import RowFlag
from betahat.sources.files.file_source import FileSource
from betahat.sources.files.storage import InputFile
from betahat.sources.source import Chunk, Source, Values

_COMPRESSED_SUFFIXES = (".gz", ".bz2", ".xz", ".zst", ".zip")
# A text field takes the memory of several floats.
_FLOATS_PER_FIELD = 4


@dataclass(frozen=True)
class OutputDialect:
    separator: str
    decimal_comma: bool

    @staticmethod
    def from_source(source: FileSource, output: Path) -> OutputDialect:
        """Use the input's dialect, unless the extension of `output` implies another separator."""
        suffix = output.suffix.lower()
        if suffix in _COMPRESSED_SUFFIXES or InputFile(output, output.name).detect_format() != "csv":
            raise BetahatError(f"Predictions are written as plain text, not as {suffix}.", "Name a .csv or .tsv file.")
        separator = source.separator or ","
        if separator == " " or (separator, suffix) == ("\t", ".csv"):
            separator = ","
        return OutputDialect("\t" if suffix == ".tsv" else separator, source.decimal == ",")

    def format_frame(self, rows: pl.DataFrame) -> bytes:
        buffer = io.BytesIO()
        try:
            rows.write_csv(buffer, include_header=False, separator=self.separator, decimal_comma=self.decimal_comma)
        except pl.exceptions.PolarsError as error:
            raise BetahatError(f"The input has a column that cannot be written as text: {error}.") from None
        return buffer.getvalue()


@dataclass(frozen=True, kw_only=True)
class _RawChunk(Chunk):
    raw_rows: pl.DataFrame


def write_predictions(
    predictor: Predictor, source: FileSource, dialect: OutputDialect, stream: BinaryIO, threads: int | None
) -> list[str]:
    """Write the table to `stream`, and return the notes to print."""
    predictor = predictor.bind_source(source)
    design = predictor.result.estimate.design
    table = add_shifted_columns(
        Scan(source, threads), [design.structure.formula], design.options, predictor.columns
    ).source
    check_input_types(predictor.result.estimate.design, predictor.columns, table)
    default_names = ["prediction", *(("lower", "upper") if predictor.interval else ()), "note"]
    added_names = [_make_unique_name(name, source.header) for name in default_names]
    # The header is written with the first chunk, so that an early failure writes nothing.
    header = dialect.format_frame(
        pl.DataFrame([[name or None for name in (*source.header, *added_names)]], orient="row")
    )
    # A progress bar would interleave with rows that go to the same terminal.
    chunks = report_progress(
        _iter_raw_chunks(predictor, source, table), source.row_count, False if stream.isatty() else None
    )
    flag_summary, any_predicted = FlagSummary(), False
    with map_in_order(
        partial(_format_predictions, predictor, dialect), chunks, threads or count_usable_cores()
    ) as results:
        for text, chunk_flags, has_prediction in results:
            stream.writelines([header, text])
            header, flag_summary = b"", flag_summary + chunk_flags
            any_predicted |= has_prediction
    stream.write(header)
    if flag_summary.counts and not any_predicted:
        raise BetahatError(" ".join(["No row could be predicted.", *flag_summary.format_messages(predictor)]))
    rename_notes = [
        f"The input has a column {name!r}, so the new one is {new!r}."
        for name, new in zip(default_names, added_names, strict=True)
        if name != new
    ]
    return [*source.get_notes(), *rename_notes, *flag_summary.format_messages(predictor)]


def _make_unique_name(name: str, existing_names: Sequence[str]) -> str:
    names = (name, *(f"{name}_{number}" for number in range(2, len(existing_names) + 2)))
    return next(name for name in names if name not in map(str.strip, existing_names))


def _iter_raw_chunks(predictor: Predictor, source: FileSource, table: Source) -> Iterator[_RawChunk]:
    """Columns are read as the types that they had in training. `table` is `source` with any lags."""
    resolved_names = {name: table.resolve_name(name) for name in predictor.columns}
    requested_columns = {resolved_names[name]: column.kind for name, column in predictor.columns.items()}
    if isinstance(table, PanelSource):
        requested_columns = table.select_base_columns(requested_columns)
    column_count = predictor.result.estimate.design.structure.dense_count + _FLOATS_PER_FIELD * len(source.header)

    def read_column(chunk: Chunk, name: str) -> Values:
        return chunk.read_column(resolved_names[name])

    for raw_rows, chunk in source.iter_raw_chunks(requested_columns, choose_chunk_rows(None, column_count)):
        if isinstance(table, PanelSource):
            chunk = table.columns.extend_chunk(chunk)
        yield _RawChunk(
            chunk.start, chunk.row_count, partial(read_column, chunk), chunk.format_location, raw_rows=raw_rows
        )


def _format_predictions(predictor: Predictor, dialect: OutputDialect, rows: Chunk) -> tuple[bytes, FlagSummary, bool]:
    assert isinstance(rows, _RawChunk)
    values, flags = predictor(rows)
    columns = [
        *rows.raw_rows,
        *(pl.Series(row, nan_to_null=True) for row in values),
        _build_note_column(flags, rows.row_count),
    ]
    table = pl.DataFrame({str(index): column for index, column in enumerate(columns)})
    return dialect.format_frame(table), FlagSummary.from_flags(rows, flags), not np.isnan(values[0]).all()


def _build_note_column(flags: list[RowFlag], row_count: int) -> pl.Series:
    """A reason may begin with any column's name. The fixed prefix keeps a spreadsheet from evaluating it."""
    notes = pl.repeat(None, row_count, dtype=pl.String, eager=True)
    for flag in reversed(flags):
        notes.scatter(flag.rows, f"{'Extrapolated' if flag.predicted else 'No prediction'}: {flag.reason}")
    return notes
