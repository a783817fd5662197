"""One or more files as a single table."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from copy import copy
from functools import partial
from pathlib import Path

import polars as pl

from betahat.errors import BetahatError, format_list
from betahat.sources.files.delimited import DelimitedReader
from betahat.sources.files.options import ReadOptions
from betahat.sources.files.parsed_file import ParsedFile
from betahat.sources.files.partitions import add_partition_columns
from betahat.sources.files.reader import QUOTED_NA, FileReader, escape_name
from betahat.sources.files.statistical import READERS, StatisticalReader
from betahat.sources.files.storage import InputFile, Paths, find_files
from betahat.sources.forking import check_polars_workers
from betahat.sources.polars_columns import infer_column_type
from betahat.sources.source import Chunk, ColumnKind, ColumnType, Source
lazy from betahat.sources.files.columnar import ColumnarReader
lazy from betahat.sources.files.json_lines import JsonLinesReader
lazy from betahat.sources.files.spreadsheet import SpreadsheetReader

_SCAN_ROWS = 250_000


def read(
    path: Paths,
    *,
    separator: str | None = None,
    decimal: str | None = None,
    thousands: str | None = None,
    strip: str | None = None,
    encoding: str | None = None,
    na: str | float | Iterable[str | float] | None = None,
    skip_rows: int | None = None,
    n_rows: int | None = None,
    totals: str | None = None,
    sheet: str | int | None = None,
    date_order: str | None = None,
    date_format: str | None = None,
    value_labels: bool | None = None,
    format: str | None = None,
) -> FileSource:
    """Open files as one table, which is read when needed.

    Options are needed only where a file is ambiguous, and then an error names the one to give.

    Parameters
    ----------
    path : str, path-like or sequence of them
        A file, a directory, a glob, a list of files, or "-" for standard input.
    separator : str, optional
        The character between fields.
    decimal, thousands : str, optional
        The decimal mark and the thousands separator.
    strip : str, optional
        Characters to remove from numbers, such as "$%". 12% becomes 12.
    encoding : str, optional
        The encoding of text that is not UTF-8.
    na : str, float or iterable of them, optional
        More values that mean missing, in every column.
    skip_rows : int, optional
        The number of lines above the header.
    n_rows : int, optional
        The number of rows to read from each file, where other content follows the table.
    totals : {"skip", "keep"}, optional
        What to do with rows of totals and subtotals.
    sheet : str or int, optional
        The name or 0-based index of a workbook's sheet.
    date_order : {"dmy", "mdy"}, optional
        The field order of dates such as 01/02/2024.
    date_format : str, optional
        A strftime pattern for other dates.
    value_labels : bool, optional
        False reads the codes of a Stata, SPSS or SAS file instead of their labels.
    format : {"csv", "xlsx", "jsonl", "parquet", "arrow", "stata", "spss", "sas", "xport"}, optional
        The file format.

    Returns
    -------
    FileSource
        A table that any `data` parameter accepts.

    Examples
    --------
    >>> bh.datasets.iris().write_csv("iris.csv", separator=";", decimal_comma=True)
    >>> bh.fit("petal_length ~ petal_width", bh.read("iris.csv", decimal=",")).n
    150
    """
    na_values = na if isinstance(na, Iterable) and not isinstance(na, str) else [] if na is None else [na]
    options = ReadOptions(
        separator="\t" if separator == r"\t" else separator,
        decimal=decimal,
        thousands=thousands,
        strip=strip,
        encoding=encoding,
        na=tuple(str(marker).strip() for marker in na_values),
        skip_rows=skip_rows,
        n_rows=n_rows,
        value_labels=value_labels,
        totals=totals,
        sheet=sheet,
        date_order=date_order,
        date_format=date_format,
        format=format,
    )
    files = [(file, format or file.detect_format()) for file in find_files(path)]
    options.check_formats({format for _, format in files})
    readers = add_partition_columns([_open_reader(file, options, format) for file, format in files])
    return FileSource(list(map(ParsedFile, readers)))


def _open_reader(file: InputFile, options: ReadOptions, format: str) -> FileReader:
    if format in ("parquet", "arrow"):
        return ColumnarReader(file, options, format)
    if format in READERS:
        return StatisticalReader(file, options, format)
    if format == "xlsx":
        return SpreadsheetReader(file, options)
    return JsonLinesReader(file, options) if format == "jsonl" else DelimitedReader(file, options)


class FileSource(Source):
    """The rows of files that have the same columns, one file after another. `read` creates one."""

    def __init__(self, files: Sequence[ParsedFile]) -> None:
        self._set_files(files)
        self._types: dict[str, ColumnType] = {}
        first_file = files[0]
        for file in files[1:]:
            if differing_names := sorted(set(first_file.names) ^ set(file.names)):
                raise BetahatError(
                    f"{first_file.label} and {file.label} have different columns: only one of them has "
                    f"{format_list(map(repr, differing_names))}.",
                    "Read only files with the same columns together.",
                    column=differing_names[0],
                    location=file.label,
                )
        empty_columns = set(first_file.names)
        for file in files:
            empty_columns = file.find_empty_columns(empty_columns, _SCAN_ROWS)
        # A file with no rows still has its columns.
        self._columns = [name for name in first_file.names if name not in empty_columns] or first_file.names
        self.names = tuple(name.rstrip() for name in self._columns)
        self.row_labels = tuple(name for name in first_file.reader.row_labels if name in self.names)

    def _set_files(self, files: Sequence[ParsedFile]) -> None:
        self._files, self.typed = files, all(file.reader.schema for file in files)
        row_counts = [file.reader.row_count for file in files]
        self.row_count = None if None in row_counts else sum(count or 0 for count in row_counts)

    def __repr__(self) -> str:
        return f"<{format_list((file.label for file in self._files), 3)}: {format_list(self.names, 20)}>"

    @property
    def paths(self) -> list[Path]:
        return [file.reader.file.path for file in self._files]

    @property
    def header(self) -> list[str]:
        """The names of the columns of `iter_raw_chunks` as the first file writes them, blank and repeated ones too."""
        return list(self._files[0].reader.header)

    @property
    def separator(self) -> str | None:
        """The first file's separator, or None if it is not delimited text."""
        return self._files[0].reader.separator

    @property
    def decimal(self) -> str:
        """The first file's decimal mark."""
        return self._files[0].parser.decimal or "."

    def resolve_name(self, name: str) -> str:
        # An empty column can still be requested by name: new rows may all lack a predictor.
        return name if escape_name(name) in self._files[0].names else super().resolve_name(name)

    def get_column_type(self, name: str) -> ColumnType:
        check_polars_workers()
        name = escape_name(name)
        if name not in self._types:
            for file in self._files:
                file.check_unique_name(name)
            self._types[name] = self._get_stored_type(name) or self._infer_text_type(name)
        return self._types[name]

    def _get_stored_type(self, name: str) -> ColumnType | None:
        dtypes = [(file.label, file.reader.schema[name]) for file in self._files if file.reader.schema]
        types = [(label, infer_column_type(name, dtype)) for label, dtype in dtypes if dtype != pl.Null]
        for label, other in types[1:]:
            if other.kind != types[0][1].kind:
                raise BetahatError(
                    f"Column {name!r} has the type {types[0][1].kind} in {types[0][0]}, but {other.kind} in {label}.",
                    "Write both with the same type.",
                    column=name,
                    location=label,
                )
        return types[0][1] if types else None

    def _infer_text_type(self, name: str) -> ColumnType:
        files = [file for file in self._files if not file.reader.schema]
        kind = next(filter(None, (file.infer_kind(name, _SCAN_ROWS) for file in files)), None) or "number"
        is_zoned = kind == "date" and all(file.has_utc_offsets(name, _SCAN_ROWS) for file in files)
        return ColumnType(kind, time_zone="UTC" if is_zoned else None)

    def iter_chunks(self, columns: Mapping[str, ColumnKind], max_rows: int) -> Iterator[Chunk]:
        check_polars_workers()
        return (chunk for _, chunk in self._iter_frames_and_chunks(columns, max_rows, all_columns=False))

    def iter_raw_chunks(self, kinds: Mapping[str, ColumnKind], max_rows: int) -> Iterator[tuple[pl.DataFrame, Chunk]]:
        """Yield all columns unparsed, with the chunk of the columns in `kinds` for the same rows."""
        order = self._files[0].reader.columns
        for frame, chunk in self._iter_frames_and_chunks(kinds, max_rows, all_columns=True):
            columns = (frame.get_column(name, default=_build_null_column(name, chunk.row_count)) for name in order)
            yield (
                pl.DataFrame(
                    [column.replace(QUOTED_NA, "NA") if column.dtype == pl.String else column for column in columns]
                ),
                chunk,
            )

    def _iter_frames_and_chunks(
        self, kinds: Mapping[str, ColumnKind], max_rows: int, all_columns: bool
    ) -> Iterator[tuple[pl.DataFrame, Chunk]]:
        start, kinds = 0, {escape_name(name): kind for name, kind in kinds.items()}
        for file in self._files:
            for name in kinds:
                file.check_unique_name(name)
            numeric_columns = [name for name, kind in kinds.items() if kind == "number" and not all_columns]
            for batch in file.iter_batches(
                file.reader.columns if all_columns else list(kinds), max_rows, numeric_columns
            ):
                format_location = partial(batch.locate_from, -start)
                yield (
                    batch.frame,
                    Chunk(start, batch.frame.height, partial(file.decode_column, batch, kinds), format_location),
                )
                start += batch.frame.height

    def collect(self) -> pl.DataFrame:
        """Return the whole table, cleaned and typed."""
        kinds = {name: self.get_column_type(name).kind for name in self._columns if not self._files[0].is_nested(name)}
        frames = [
            pl.DataFrame([file.parse_series(batch, name, kinds.get(name)) for name in self._columns])
            for file in self._files
            for batch in file.iter_batches(self._columns, _SCAN_ROWS)
        ]
        if not frames:
            return pl.DataFrame(schema=self._files[0].reader.schema or list(self.names))
        table = pl.concat(frames, how="vertical_relaxed")
        if not self._files[0].reader.schema:
            table = pl.DataFrame(list(map(_narrow_dtype, table)))
        table.columns = list(self.names)
        return table

    def split_files(self) -> list[FileSource]:
        """Return a source for each file, with this one's options and names. They can be pickled."""
        sources = [copy(self) for _ in self._files]
        for source, file in zip(sources, self._files, strict=True):
            source._set_files([file])
            source._types = dict(self._types)
        return sources

    def compute_fingerprint(self) -> Hashable:
        return tuple(file.reader.file.compute_fingerprint() for file in self._files)

    def get_notes(self) -> list[str]:
        return [note for file in self._files for note in file.notes]


def _build_null_column(name: str, row_count: int) -> pl.Series:
    return pl.Series(name, dtype=pl.String).extend_constant(None, row_count)


def _narrow_dtype(column: pl.Series) -> pl.Series:
    """Cast floats to integers, and datetimes to dates, if that loses nothing."""
    if column.dtype not in (pl.Float64, pl.Datetime):
        return column
    narrowed = column.cast(pl.Int64 if column.dtype == pl.Float64 else pl.Date, strict=False)
    return narrowed if narrowed.cast(column.dtype).equals(column) else column
