"""Stata, SPSS and SAS files, with their value labels."""

import io
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl

from betahat.errors import format_list, import_extra
from betahat.sources.files.options import ReadOptions
from betahat.sources.files.reader import Batch, FileReader
from betahat.sources.files.storage import InputFile

READERS = {"stata": "read_dta", "spss": "read_sav", "sas": "read_sas7bdat", "xport": "read_xport"}


class StatisticalReader(FileReader):
    na_is_text = True

    def __init__(self, file: InputFile, options: ReadOptions, format: str) -> None:
        super().__init__(file, options)
        pyreadstat = import_extra("pyreadstat", "readstat")
        with file.translate_errors():
            content = file.get_seekable_path()
            frame, metadata = getattr(pyreadstat, READERS[format])(
                io.BytesIO(content) if isinstance(content, bytes) else content,
                output_format="polars",
                encoding=options.encoding,
            )
            labels = metadata.variable_value_labels
            # SAS stores value labels in a separate catalog.
            catalogs = [file.path.with_suffix(".sas7bcat"), file.path.with_name("formats.sas7bcat")]
            if format == "sas" and (catalog := next((path for path in catalogs if path.exists()), None)):
                formats = pyreadstat.read_sas7bcat(catalog, output_format="polars")[1].value_labels
                labels = {name: formats.get(key, {}) for name, key in metadata.variable_to_label.items()}
        self.header, self.row_count = frame.columns, frame.height
        columns = []
        for name, column in zip(self.columns, frame, strict=True):
            if metadata.readstat_variable_types[column.name] == "float" and column.dtype == pl.Float64:
                column = column.cast(pl.Float32)
            if options.value_labels is not False and labels.get(column.name):
                column = self._apply_labels(column, labels[column.name])
            columns.append(column.alias(name))
        self._frame = pl.DataFrame(columns)
        self.schema = dict(self._frame.schema)

    def _apply_labels(self, column: pl.Series, labels: dict[Any, str]) -> pl.Series:
        """Return a categorical in the order of its codes, if every value has a label."""
        # Text keys of a numeric column label its extended missing values.
        is_text = column.dtype == pl.String
        codes = sorted(code for code in labels if isinstance(code, str) == is_text)
        missing_codes = [*self.options.na] if is_text else self.options.numeric_na
        values = [value for value in column.drop_nulls().unique() if value not in missing_codes and value != ""]
        if not all(value in labels for value in values):
            if labelled := [f"{value} ({labels[value]})" for value in sorted(values) if value in labels]:
                self.notes.append(
                    f"Column {column.name!r} of {self.file.label} keeps its codes, because only some have value "
                    f"labels: {format_list(labelled)}."
                )
            return column
        if not values:
            return column
        label_counts = Counter(labels[code].strip() for code in codes)
        levels = {
            code: label if label and label_counts[label] == 1 else f"{label} ({code})".strip()
            for code in codes
            if code not in missing_codes and (label := labels[code].strip()) not in self.options.na
        }
        mapping = {value: levels[value] for value in values if value in levels}
        return column.replace_strict(mapping, default=None, return_dtype=pl.String).cast(pl.Enum(levels.values()))

    def iter_batches(self, columns: Sequence[str], max_rows: int) -> Iterator[Batch]:
        yield Batch(self._frame, lambda row: f"row {row} of {self.file.label}")
