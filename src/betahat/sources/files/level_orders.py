"""The declared order of levels in Parquet and Arrow IPC files. Polars discards Arrow's `ordered` flag."""

from collections.abc import Sequence

lazy import pyarrow as pa
lazy from pyarrow import dataset

from betahat.sources.files.storage import InputFile


def read_level_orders(file: InputFile, format: str, names: Sequence[str]) -> dict[str, list[str]]:
    """Return the levels of each of these dictionary columns that is ordered, from the file's first batch."""
    file_format = dataset.ParquetFileFormat() if format == "parquet" else dataset.IpcFileFormat()
    content = file.get_seekable_path()
    with pa.BufferReader(content) if isinstance(content, bytes) else pa.OSFile(str(content)) as stream:
        fragment = file_format.make_fragment(stream)
        ordered = [name for name in names if getattr(fragment.physical_schema.field(name).type, "ordered", False)]
        head = fragment.head(1, columns=ordered) if ordered else {}
        return {name: head[name].combine_chunks().dictionary.drop_null().to_pylist() for name in ordered}
