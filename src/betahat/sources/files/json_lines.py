"""JSON Lines, read as text so that a later decimal or an unexpected word is handled as in any other file."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any

import polars as pl

from betahat.errors import BetahatError
from betahat.sources.files.options import ReadOptions
from betahat.sources.files.reader import MAX_CHARACTERS, SAMPLE_ROWS, Batch, FileReader, estimate_characters
from betahat.sources.files.storage import InputFile


class JsonLinesReader(FileReader):
    na_is_text = True

    def __init__(self, file: InputFile, options: ReadOptions) -> None:
        super().__init__(file, options)
        self.decimal = options.implied_decimal or "."
        with file.open_text(options.encoding) as text:
            self._head = list(islice(text, SAMPLE_ROWS))
            keys = dict.fromkeys(key for record in self._iter_records(self._head, 1) for key in record)
            # Writers omit keys whose value is null, so a column may first appear in any line.
            first_line = 1 + len(self._head)
            while lines := text.readlines(MAX_CHARACTERS):
                keys |= dict.fromkeys(self._list_keys(lines, first_line))
                first_line += len(lines)
        self.header = list(keys)
        if not self.header:
            raise BetahatError(f"{file.label} is empty.")

    def _list_keys(self, lines: list[str], first_line: int) -> list[str]:
        try:
            return pl.scan_ndjson("".join(lines).encode(), infer_schema_length=None).collect_schema().names()
        except pl.exceptions.PolarsError:
            return [key for record in self._iter_records(lines, first_line) for key in record]

    def iter_batches(self, columns: Sequence[str], max_rows: int) -> Iterator[Batch]:
        keys = {key: name for key, name in zip(self.header, self.columns, strict=True) if name in columns}
        schema = dict.fromkeys(keys, pl.String)
        with self.file.open_text(self.options.encoding) as text:
            first_line = 1
            while lines := text.readlines(estimate_characters(max_rows, self._head)):
                nonblank_lines = [line for line in lines if not line.isspace()]
                frame = None
                if self.decimal == ".":
                    with suppress(pl.exceptions.PolarsError):
                        frame = pl.read_ndjson("".join(nonblank_lines).encode(), schema=schema)
                if frame is None:
                    # The json module also accepts the NaN that Python writes, and identifies an invalid line.
                    texts = [
                        [self._format_value(row.get(key)) for key in keys]
                        for row in self._iter_records(lines, first_line)
                    ]
                    frame = pl.DataFrame(texts, schema=schema, orient="row")
                frame.columns = list(keys.values())
                yield Batch(frame, partial(self._locate_row, lines, first_line), len(lines) - len(nonblank_lines))
                first_line += len(lines)

    def _iter_records(self, lines: list[str], first_line: int) -> Iterator[dict[str, Any]]:
        for line_number, line in enumerate(lines, first_line):
            if line.isspace():
                continue
            try:
                record = json.loads(line)
            except ValueError, RecursionError:
                record = None
            if not isinstance(record, dict):
                raise BetahatError(
                    f"Line {line_number} of {self.file.label} is not a JSON object: {line.strip()[:60]!r}.",
                    "Write one complete object on each line.",
                    location=f"line {line_number} of {self.file.label}",
                )
            yield record

    def _locate_row(self, lines: list[str], first_line: int, row: int) -> str:
        line_numbers = [line_number for line_number, line in enumerate(lines, first_line) if not line.isspace()]
        return f"line {line_numbers[row]} of {self.file.label}"

    def _format_value(self, value: object) -> str | None:
        if isinstance(value, float):
            return json.dumps(value).replace(".", self.decimal or ".")
        return value if value is None or isinstance(value, str) else json.dumps(value)
