"""Parquet and Arrow IPC, which store their types."""

from collections.abc import Iterator, Sequence
from functools import partial
from importlib.util import find_spec

import polars as pl

from betahat.errors import format_list
from betahat.sources.files.level_orders import read_level_orders
from betahat.sources.files.options import ReadOptions
from betahat.sources.files.reader import Batch, FileReader
from betahat.sources.files.storage import InputFile

# Enough for Polars to keep its threads busy, and about 100 MB at most.
_ELEMENTS_PER_READ = 7_000_000


class ColumnarReader(FileReader):
    row_count: int
    na_is_text = True

    def __init__(self, file: InputFile, options: ReadOptions, format: str) -> None:
        super().__init__(file, options)
        self._format = format
        with file.translate_errors():
            scan = self._scan_file()
            schema = scan.collect_schema()
            self.row_count = scan.select(pl.len()).collect().item()
        self.header = schema.names()
        self.schema = dict(zip(self.columns, schema.dtypes(), strict=True))
        categoricals = [name for name, dtype in schema.items() if isinstance(dtype, pl.Categorical)]
        if categoricals and find_spec("pyarrow") is None:
            self.notes.append(
                f"The levels of {format_list(map(repr, categoricals))} are sorted, even if the file declares another "
                "order and baseline. Install pyarrow to read that order."
            )
        elif categoricals:
            with file.translate_errors():
                orders = read_level_orders(file, format, categoricals)
            self.schema |= {self.columns[self.header.index(name)]: pl.Enum(order) for name, order in orders.items()}

    def _scan_file(self) -> pl.LazyFrame:
        scan = pl.scan_parquet if self._format == "parquet" else pl.scan_ipc
        return scan(self.file.get_seekable_path(), glob=False, hive_partitioning=False)

    def iter_batches(self, columns: Sequence[str], max_rows: int) -> Iterator[Batch]:
        rows_per_read = max_rows * max(1, _ELEMENTS_PER_READ // (max_rows * len(columns)))
        with self.file.translate_errors():
            # By position, because Polars interprets some names as patterns.
            scan = self._scan_file().select(pl.nth(self.columns.index(name)).alias(name) for name in columns)
            # Slices are read on demand. Polars' own batches run ahead of a slow consumer, and fill memory.
            for start in range(0, self.row_count, rows_per_read):
                yield Batch(scan.slice(start, rows_per_read).collect(), partial(self._locate_row, start))

    def _locate_row(self, start: int, row: int) -> str:
        return f"row {start + row} of {self.file.label}"
