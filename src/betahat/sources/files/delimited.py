"""CSV and other delimited text. Polars splits blocks of regular rows; the csv module splits and checks the rest."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from typing import Any

import polars as pl

from betahat.errors import BetahatError, Option, ReaderOption, format_count
from betahat.sources.files.blocks import contains_word, count_character, keep_na_quotes, normalize_lines
from betahat.sources.files.layout import HEAD_ROWS, CommentDetector, find_header
from betahat.sources.files.numbers import has_magnitude
from betahat.sources.files.options import ReadOptions
from betahat.sources.files.reader import Batch, FileReader, estimate_characters, find_filled_rows
from betahat.sources.files.storage import InputFile

# In order of preference: commas also occur inside numbers and names.
_SEPARATORS = "\t;|,"
# Writers that use these often never quote, so a quote may be part of the text.
_UNQUOTED_SEPARATORS = "\t|"
# Spaces separate fields only under a header like that of R's write.table.
_QUOTED_WORDS = re.compile(r'"[^"]+"( "[^",;|\t]+")+\s*')


class DelimitedReader(FileReader):
    separator: str
    may_have_totals = True

    def __init__(self, file: InputFile, options: ReadOptions) -> None:
        super().__init__(file, options)
        skipped_lines = options.skip_rows or 0
        with file.open_text(options.encoding) as text:
            self._head = list(islice(text, skipped_lines, skipped_lines + HEAD_ROWS))
            # Decoding costs as much as splitting, so UTF-8 stays bytes wherever line feeds end its lines.
            self._as_bytes = not options.encoding and text.newlines in ("\n", "\r\n")
        if "\0" in "".join(self._head[:1]):
            remedy = t"Try {ReaderOption('encoding', 'utf-16-le')}."
            raise BetahatError(f"{file.label} is not plain text.", remedy, location=file.label)
        space_separator = " " if _QUOTED_WORDS.fullmatch("".join(self._head[:1])) else None
        self.separator = options.separator or space_separator or max(_SEPARATORS, key=self._score_separator)
        records = self._split_head(self.separator)
        line = find_header(self, {line: fields for line, (_, fields) in records.items()})
        self._lines_above, header = records[line]
        body = {first_line: record for first_line, record in records.items() if first_line > line}
        self._comment_detector = CommentDetector(header, [fields for _, fields in body.values()][: options.n_rows])
        rows = [
            (first_line, record)
            for first_line, record in body.items()
            if not self._comment_detector.is_comment(record[1])
        ]
        records = {line: records[line], **dict(rows[: options.n_rows])}
        if self._has_row_names(line, records):
            header = ["", *header]
        # Separators at the ends of lines make columns that have no name and no values.
        self._min_field_count = max(position for position, name in enumerate(header, 1) if name.strip())
        field_counts = Counter(len(fields) for first_line, (_, fields) in records.items() if first_line > line)
        modal_count = max(field_counts, key=field_counts.__getitem__, default=len(header))
        self._header_field_count = len(header)
        self.header = (header + [""] * modal_count)[: max(modal_count, self._min_field_count)]

    def _has_row_names(self, line: int, records: dict[int, tuple[int, list[str]]]) -> bool:
        """R's write.table starts each row with its quoted name, and gives that column no field in the header."""
        rows = [fields for first_line, (_, fields) in records.items() if first_line > line]
        offset = 1 + (self.options.skip_rows or 0)
        return (
            {len(fields) for fields in rows} == {len(records[line][1]) + 1}
            and all(self._head[first_line - offset].startswith('"') for first_line in records if first_line >= line)
            and all(fields[-1].strip() for fields in rows)
            and len({fields[0] for fields in rows}) == len(rows)
            # Among commas, one field too many could also be a decimal comma.
            and (self.separator != "," or all(fields[0].isdigit() for fields in rows))
        )

    def _create_csv_reader(self, lines: Iterable[str], separator: str, strict: bool) -> Any:
        # The csv module allows padding before a quoted field, but not after it.
        padding = re.compile(" +$" if separator == " " else f'(?<=") +(?={re.escape(separator)}|$)')
        unpadded = (padding.sub("", line) if '" ' in line or separator == " " else line for line in lines)
        return csv.reader(unpadded, delimiter=separator, skipinitialspace=True, strict=strict)

    def _split_head(self, separator: str) -> dict[int, tuple[int, list[str]]]:
        """Return the last line and the fields of each nonempty record of the head, by its first line."""
        reader = self._create_csv_reader(self._head, separator, strict=False)
        records, last_line = {}, (skipped_lines := self.options.skip_rows or 0)
        with suppress(csv.Error):
            for fields in reader:
                first_line, last_line = last_line + 1, skipped_lines + reader.line_num
                if "".join(fields).strip():
                    records[first_line] = last_line, fields
        return records

    def _score_separator(self, separator: str) -> tuple[int, bool]:
        """Return how many records a separator splits into the same number of fields."""
        field_counts: Counter[int] = Counter()
        if any(separator in line for line in self._head):
            field_counts.update(len(fields) for _, fields in self._split_head(separator).values())
        split_count = max(
            (record_count for field_count, record_count in field_counts.items() if field_count > 1), default=0
        )
        # A separator that most lines lack is part of the text. One column counts as comma-separated.
        return (split_count, False) if split_count and split_count >= field_counts[1] else (0, separator == ",")

    def iter_batches(self, columns: Sequence[str], max_rows: int) -> Iterator[Batch]:
        return self.iter_parsed_batches(columns, max_rows, ())

    def iter_parsed_batches(
        self, columns: Sequence[str], max_rows: int, numeric_columns: Collection[str], label_columns: Sequence[str] = ()
    ) -> Iterator[Batch]:
        with self.file.open_text(self.options.encoding) as text:
            stream: Any = text.buffer if self._as_bytes else text
            stream.seek(0)
            line = 1 + sum(1 for _ in islice(stream, self._lines_above))
            block_length = estimate_characters(max_rows, self._head[len(self._head) // 2 :])
            row_count, row_limit, next_line = 0, self.options.n_rows, stream.readline()

            def read_line() -> Any:
                nonlocal next_line
                current_line, next_line = next_line, stream.readline()
                return current_line

            remaining_lines = (self._normalize_block(text).decode() for text in iter(read_line, next_line[:0]))
            while next_line and (row_limit is None or row_count < row_limit):
                if row_limit is None:
                    parts = [next_line, stream.read(max(block_length - len(next_line), 0)), stream.readline()]
                    next_line = stream.readline()
                else:
                    # A line holds at most one row, so nothing below the last row is parsed.
                    parts = [read_line() for _ in range(min(max_rows, row_limit - row_count))]
                block = self._normalize_block(next_line[:0].join(parts))
                is_interior = bool(label_columns and row_count and not row_limit) and self._is_complete_row(next_line)
                may_have_totals = not is_interior or contains_word(block, b"total")
                requested_columns = [*label_columns, *columns] if may_have_totals else columns
                result = self._split_regular_block(block, line, requested_columns, numeric_columns)
                if numeric_columns and not result:
                    numeric_columns, result = (), self._split_regular_block(block, line, requested_columns, ())
                batch, line_count = result or self._split_irregular_block(block, line, remaining_lines, row_count)
                yield replace(batch, may_have_totals=may_have_totals or not result)
                line, row_count = line + line_count, row_count + batch.frame.height

    def _normalize_block(self, lines: str | bytes) -> bytes:
        return keep_na_quotes(normalize_lines(lines), self.separator)

    def _is_complete_row(self, line: str | bytes) -> bool:
        """Return True only for a line that is neither empty nor a comment."""
        fields = normalize_lines(line).decode().split(self.separator)
        return (
            len(fields) >= len(self.columns)
            and any(map(str.isalnum, "".join(fields[1:])))
            and fields[0].count('"') != 1
        )

    def _split_regular_block(
        self, block: bytes, line: int, columns: Sequence[str], numeric_columns: Collection[str]
    ) -> tuple[Batch, int] | None:
        """Split a block with Polars, or return None unless every row provably has all its fields, and its numbers."""
        body = block.rstrip(b"\r\n") if block.endswith((b"\n\n", b"\n\r\n")) else block
        quote_count, separator_count = count_character(body, '"'), count_character(body, self.separator)
        if not body or quote_count % 2 or self.separator == " ":
            return None
        read_block = partial(pl.read_csv, body, has_header=False, separator=self.separator)
        text_schema: dict[str, Any] = dict.fromkeys(self.columns, pl.String)
        row_separators, last_column, empty_count, comment_count = len(self.columns) - 1, self.columns[-1], 0, 0
        try:
            # Polars pads short rows, and ignores long ones unless it reads every column. Where every
            # last field is filled no row is short or empty, so the count of separators shows any long one.
            required_columns = {*columns, *self.columns[self._header_field_count :], last_column}
            indices = [index for index, name in enumerate(self.columns) if name in required_columns]
            frame = read_block(columns=indices, schema=text_schema | dict.fromkeys(numeric_columns, pl.Float64))
            if any(has_magnitude(frame.get_column(name), 2.0**53) for name in numeric_columns):
                return None
            last_fields = frame.get_column(last_column)
            if (
                separator_count != row_separators * frame.height
                or last_fields.has_nulls()
                or (last_column not in numeric_columns and (last_fields < "!").any())
            ):
                frame = read_block(schema=text_schema)
                if quote_count:
                    quoted = pl.all().str.count_matches(self.separator, literal=True).sum()
                    separator_count -= sum(frame.select(quoted).row(0))
                if separator_count != row_separators * frame.height:
                    return None
                is_filled, is_comment = find_filled_rows(frame), self._comment_detector.find_comments(frame)
                frame, empty_count, comment_count = (
                    frame.filter(is_filled & ~is_comment),
                    int((~is_filled).sum()),
                    int(is_comment.sum()),
                )
        except pl.exceptions.PolarsError:
            return None
        trailing = block.count(b"\n", len(body))
        record_breaks = frame.height + empty_count + comment_count - (not body.endswith(b"\n"))
        breaks = count_character(body, "\n") if quote_count else record_breaks
        if breaks != record_breaks and self.separator in _UNQUOTED_SEPARATORS:
            return None
        batch = Batch(frame, partial(self._locate_row, block, line), empty_count + max(trailing - 1, 0), comment_count)
        return None if self._has_extra_fields(frame) else (batch, breaks + trailing)

    def _has_extra_fields(self, frame: pl.DataFrame) -> bool:
        """Return whether there are values beyond the end of the header."""
        extra_columns = self.columns[self._header_field_count :]
        return bool(extra_columns) and find_filled_rows(frame.select(extra_columns)).any()

    def _split_irregular_block(
        self, block: bytes, line: int, remaining_lines: Iterator[str], row_count: int
    ) -> tuple[Batch, int]:
        """Split a block row by row. A quoted field that is open at its end continues in `remaining_lines`."""
        texts = io.StringIO(block.decode(), newline=None).readlines()
        column_count = len(self.columns)
        rows: list[list[str]] = []
        lines, empty_count, comment_count = [], 0, 0
        for first_line, fields in self._iter_records(texts, line, remaining_lines):
            if not "".join(fields).strip():
                empty_count += 1
            elif self._comment_detector.is_comment(fields):
                comment_count += 1
            else:
                self._check_field_count(fields, first_line, row_count + len(rows))
                rows.append(fields if len(fields) == column_count else (fields + [""] * column_count)[:column_count])
                lines.append(first_line)
        frame = pl.DataFrame(rows, schema=dict.fromkeys(self.columns, pl.String), orient="row")
        frame = frame.select(pl.all().replace("", None))
        return Batch(frame, lambda row: f"line {lines[row]} of {self.file.label}", empty_count, comment_count), len(
            texts
        )

    def _iter_records(
        self, lines: list[str], line: int, remaining_lines: Iterable[str] = ()
    ) -> Iterator[tuple[int, list[str]]]:
        """Yield the first line and the fields of each record. `lines` is extended from `remaining_lines`."""

        def iter_remaining_lines() -> Iterator[str]:
            for text in remaining_lines:
                lines.append(text)
                yield text

        index = 0
        while (start := index) < len(lines):
            reader = self._create_csv_reader(
                chain(islice(lines, start, None), iter_remaining_lines()), self.separator, strict=True
            )
            try:
                for fields in reader:
                    if start + reader.line_num > index + 1 and self._has_literal_quotes(lines[index : index + 2]):
                        break
                    yield line + index, fields
                    if (index := start + reader.line_num) == len(lines):
                        return
            except csv.Error as error:
                if not self._has_literal_quotes(lines[index : min(index + 2, start + reader.line_num)]):
                    location = f"line {line + index} of {self.file.label}"
                    raise BetahatError(
                        f"A quote in {location} is not closed at the end of its cell ({error}).",
                        'Close it, and write a quote inside a quoted cell as "".',
                        location=location,
                    ) from None
            yield line + index, lines[index].rstrip("\n").split(self.separator)
            index += 1

    def _has_literal_quotes(self, lines: list[str]) -> bool:
        """Return whether the first lines of a record are complete rows if quotes are ordinary characters."""
        if self.separator not in _UNQUOTED_SEPARATORS:
            return False
        # Only a last field can continue in the next line after a complete row.
        may_continue = lines[0].rpartition(self.separator)[2].lstrip().startswith('"')
        return all(text.count(self.separator) == len(self.columns) - 1 for text in lines[: 1 + may_continue])

    def _check_field_count(self, fields: list[str], line: int, row_count: int) -> None:
        if len(fields) < self._min_field_count or "".join(fields[self._header_field_count :]).strip():
            location = f"line {line} of {self.file.label}"
            hint = t" If the table ends above it, use {ReaderOption('n_rows', row_count)}." if row_count else ""
            raise BetahatError(
                f"The rows are ragged: {location} has {format_count(len(fields), 'cell')}, "
                f"but the header has {self._header_field_count}: {self.separator.join(fields)[:80]!r}.",
                t"Correct the line, and quote any cell that holds {self.separator!r}. If the header or the separator "
                t"was misjudged, give the reader {Option('skip_rows')} or {Option('separator')}.{hint}",
                location=location,
            )

    def _locate_row(self, block: bytes, line: int, row: int) -> str:
        records = self._iter_records(io.StringIO(block.decode(), newline=None).readlines(), line)
        lines = (
            first_line
            for first_line, fields in records
            if "".join(fields).strip() and not self._comment_detector.is_comment(fields)
        )
        return f"line {next(islice(lines, row, None))} of {self.file.label}"
