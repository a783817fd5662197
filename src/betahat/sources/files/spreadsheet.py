"""One sheet of a workbook, as text, so that its cells follow the same rules as those of a CSV file."""

import io
import re
from collections.abc import Iterator, Sequence
from typing import cast
lazy from zipfile import ZipFile

import polars as pl
lazy from fastexcel import CalamineError, ExcelReader, read_excel

from betahat.errors import BetahatError, Message, ReaderOption, format_list, suggest_match
from betahat.sources.files.layout import HEAD_ROWS, CommentDetector, find_header
from betahat.sources.files.options import ReadOptions
from betahat.sources.files.reader import Batch, FileReader, find_filled_rows
from betahat.sources.files.storage import InputFile


class SpreadsheetReader(FileReader):
    may_have_totals = True

    def __init__(self, file: InputFile, options: ReadOptions) -> None:
        super().__init__(file, options)
        self.decimal = options.implied_decimal or "."
        skipped_lines = options.skip_rows or 0
        with file.translate_errors():
            try:
                frame = self._read_sheet(read_excel(file.get_seekable_path()))[skipped_lines:]
            except CalamineError as error:
                if "Unsupported cell error" not in str(error):
                    raise
                self.notes.clear()
                frame = self._read_sheet(read_excel(_replace_error_values(file)))[skipped_lines:]
        is_filled = find_filled_rows(frame) if frame.width else pl.Series(dtype=pl.Boolean)
        frame, lines = frame.filter(is_filled), is_filled.arg_true() + skipped_lines + 1
        head = dict(zip(lines, frame.head(HEAD_ROWS).fill_null("").rows(), strict=False))
        line = find_header(self, dict(head))
        self.header = head[line]
        frame, lines = frame.filter(lines > line), lines.filter(lines > line)
        detector = CommentDetector(
            self.header, [row for number, row in head.items() if number > line][: options.n_rows]
        )
        is_comment = detector.find_comments(frame)
        self._frame = frame.filter(~is_comment)[: options.n_rows]
        self._lines = lines.filter(~is_comment)[: options.n_rows]
        self._frame.columns = self.columns
        last_line = (self._lines if options.n_rows == len(self._lines) else lines).max() or line
        self._comment_rows = int((is_comment & (lines <= last_line)).sum())
        self._empty_rows = cast(int, last_line) - line - self._frame.height - self._comment_rows

    def _choose_sheet(self, workbook: ExcelReader) -> str:
        names, sheet = workbook.sheet_names, self.options.sheet
        if sheet is None:
            sheets = (workbook.load_sheet(name, header_row=None, n_rows=1) for name in names)
            first, *others = [sheet.name for sheet in sheets if sheet.width and sheet.visible == "visible"] or names
            if others:
                note = t"Read sheet {first!r} of {self.file.label}, not {format_list(map(repr, others))}."
                self.notes.append(Message(t"{note} Choose another with {ReaderOption('sheet', others[0])}."))
            return first
        # A name comes before a position, which the command line gives as text too.
        choices = {str(position): name for position, name in enumerate(names)}
        if isinstance(sheet, str):
            choices |= {name: name for name in names}
        if str(sheet) not in choices:
            raise BetahatError(
                f"{self.file.label} has no sheet {sheet!r}.", suggest_match(str(sheet), names), location=self.file.label
            )
        return choices[str(sheet)]

    def _read_sheet(self, workbook: ExcelReader) -> pl.DataFrame:
        sheet = self._choose_sheet(workbook)
        texts = workbook.load_sheet(sheet, header_row=None, skip_rows=0, dtypes="string").to_polars()
        numbers = workbook.load_sheet(sheet, header_row=None, skip_rows=0, dtypes="float").to_polars()
        return pl.DataFrame([self._restore_digits(*pair) for pair in zip(texts, numbers, strict=True)])

    def _restore_digits(self, text: pl.Series, number: pl.Series) -> pl.Series:
        """Restore the digits of numbers, which the library's text rounds to nine decimals."""
        rounded = text.cast(pl.Float64, strict=False)
        text = number.cast(pl.String).zip_with((rounded != number).fill_null(False), text)
        if self.decimal == ",":
            return text.str.replace(".", ",", literal=True).zip_with(number.is_not_null(), text)
        return text

    def iter_batches(self, columns: Sequence[str], max_rows: int) -> Iterator[Batch]:
        yield Batch(self._frame, self._locate_row, self._empty_rows, self._comment_rows)

    def _locate_row(self, row: int) -> str:
        return f"row {self._lines[row]} of {self.file.label}"


def _replace_error_values(file: InputFile) -> bytes:
    """Return a workbook with #N/A for every error value. fastexcel rejects newer ones, such as #SPILL!."""
    content, output = file.get_seekable_path(), io.BytesIO()
    with (
        ZipFile(io.BytesIO(content) if isinstance(content, bytes) else content) as source,
        ZipFile(output, "w") as target,
    ):
        for name in source.namelist():
            target.writestr(name, re.sub(rb"(<(?:\w+:)?v>)#[A-Z_]+[!?]?(?=</)", rb"\1#N/A", source.read(name)))
    return output.getvalue()
