"""The reader's options."""

import io
from dataclasses import dataclass

import polars as pl

from betahat.errors import BetahatError, Option, ReaderOption, check_choice

# The options that apply to each format.
_NOTATION = ("decimal", "thousands", "strip", "date_order", "date_format")
_LAYOUT = ("skip_rows", "n_rows", "totals")
FORMATS = {
    "csv": ("separator", "encoding", *_NOTATION, *_LAYOUT),
    "xlsx": ("sheet", *_NOTATION, *_LAYOUT),
    "jsonl": ("encoding", *_NOTATION),
    "parquet": (),
    "arrow": (),
    **dict.fromkeys(("stata", "spss", "sas", "xport"), ("encoding", "value_labels")),
}
_CHOICES = {
    "decimal": (".", ","),
    "thousands": (",", ".", " ", "'"),
    "date_order": ("dmy", "mdy"),
    "totals": ("skip", "keep"),
    "value_labels": (True, False),
    "format": tuple(FORMATS),
}
ENCODING_REMEDY = (
    t"Name the file's encoding, as in {ReaderOption('encoding', 'cp1252')} or {ReaderOption('encoding', 'utf-16')}."
)


@dataclass(frozen=True)
class ReadOptions:
    separator: str | None
    decimal: str | None
    thousands: str | None
    strip: str | None
    encoding: str | None
    na: tuple[str, ...]
    skip_rows: int | None
    n_rows: int | None
    value_labels: bool | None
    sheet: str | int | None
    date_order: str | None
    date_format: str | None
    totals: str | None
    format: str | None

    def __post_init__(self) -> None:
        for option, choices in _CHOICES.items():
            if getattr(self, option) is not None:
                check_choice(option, getattr(self, option), choices)
        if self.separator not in (None, *(chr(code) for code in range(1, 128) if chr(code) not in '"\r\n')):
            raise BetahatError(t"{Option('separator')} must be one character, such as ';', not {self.separator!r}.")
        if self.decimal and self.decimal == self.thousands:
            raise BetahatError(t"{Option('decimal')} and {Option('thousands')} cannot both be {self.decimal!r}.")
        if self.strip and any(sign in "0123456789+-.,()" for sign in self.strip):
            raise BetahatError(
                t"{Option('strip')} takes signs such as '$%', but {self.strip!r} would change the numbers."
            )
        if self.skip_rows is not None and not (isinstance(self.skip_rows, int) and self.skip_rows >= 0):
            raise BetahatError(t"{Option('skip_rows')} must be a number of lines, not {self.skip_rows!r}.")
        if self.n_rows is not None and not (isinstance(self.n_rows, int) and self.n_rows > 0):
            raise BetahatError(t"{Option('n_rows')} must be a positive integer, not {self.n_rows!r}.")
        try:
            io.TextIOWrapper(io.BytesIO(), self.encoding or "utf-8")
        except LookupError, TypeError:
            raise BetahatError(f"There is no encoding {self.encoding!r}.", ENCODING_REMEDY) from None

    @property
    def implied_decimal(self) -> str | None:
        return self.decimal or {".": ",", ",": "."}.get(self.thousands or "")

    @property
    def numeric_na(self) -> list[float]:
        return pl.Series(self.na, dtype=pl.String).cast(pl.Float64, strict=False).drop_nulls().to_list()

    def suggest_na(self, value: str) -> Option:
        """Return the option that makes `value` missing, as well as the values that already are."""
        return ReaderOption("na", [*self.na, value])

    def check_formats(self, formats: set[str]) -> None:
        usable = {"na", "format"}.union(*(FORMATS[format] for format in formats))
        for option, value in vars(self).items():
            if value is not None and option not in usable:
                raise BetahatError(t"{Option(option)} does not apply to {min(formats)} files.", "Leave it out.")
