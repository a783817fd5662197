"""Files as tables: delimited text, spreadsheets, JSON Lines, Parquet and Arrow."""

from betahat.sources.files.file_source import FileSource, read

__all__ = ["FileSource", "read"]
