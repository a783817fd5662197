"""Hive partitions: columns whose values are in directory names, as in sales/year=2024/0.parquet."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

import polars as pl

from betahat.sources.files.reader import Batch, FileReader


class PartitionReader(FileReader):
    """A file's columns, followed by a constant column for each partition key that it does not store."""

    def __init__(self, reader: FileReader, keys: pl.DataFrame) -> None:
        super().__init__(reader.file, reader.options)
        self._reader, self._keys = reader, keys
        self.header, self.notes, self.row_count = [*reader.header, *keys.columns], reader.notes, reader.row_count
        self.separator, self.decimal = reader.separator, reader.decimal
        self.may_have_totals, self.na_is_text = reader.may_have_totals, reader.na_is_text
        if reader.schema:
            self.schema = reader.schema | dict(keys.schema)

    def iter_batches(self, columns: Sequence[str], max_rows: int) -> Iterator[Batch]:
        return self.iter_parsed_batches(columns, max_rows, ())

    def iter_parsed_batches(
        self, columns: Sequence[str], max_rows: int, numeric_columns: Collection[str], label_columns: Sequence[str] = ()
    ) -> Iterator[Batch]:
        stored_columns = [name for name in columns if name not in self._keys] or self._reader.columns[:1]
        stored_numbers = [name for name in numeric_columns if name in stored_columns]
        stored_labels = [name for name in label_columns if name not in self._keys]
        for batch in self._reader.iter_parsed_batches(stored_columns, max_rows, stored_numbers, stored_labels):
            constants = [key.new_from_index(0, batch.frame.height) for key in self._keys]
            yield replace(batch, frame=batch.frame.hstack(constants))


def add_partition_columns(readers: list[FileReader]) -> list[FileReader]:
    """Return the readers with their partition keys as columns, each of one type in all files."""
    partitions = [dict(reader.file.partition) for reader in readers]
    names = dict.fromkeys(name for partition in partitions for name in partition)
    if not names:
        return readers
    text_keys = pl.DataFrame([pl.Series(name, [keys.get(name) for keys in partitions], pl.String) for name in names])
    typed_keys = pl.DataFrame(list(map(_infer_type, text_keys)))
    partitioned: list[FileReader] = []
    for index, (reader, partition) in enumerate(zip(readers, partitions, strict=True)):
        keys = (typed_keys if reader.schema else text_keys)[index]
        added_keys = [key for key in keys if key.name in partition and key.name not in reader.names]
        partitioned.append(PartitionReader(reader, pl.DataFrame(added_keys)) if added_keys else reader)
    return partitioned


def _infer_type(text: pl.Series) -> pl.Series:
    """Return numbers or dates, unless that would lose a value or merge two, as with 038 and 38."""
    numeric_columns = (text.cast(dtype, strict=False) for dtype in (pl.Int64, pl.Float64))
    for values in (*numeric_columns, text.str.to_date("%Y-%m-%d", strict=False)):
        if values.null_count() == text.null_count() and values.n_unique() == text.n_unique():
            return values
    return text
