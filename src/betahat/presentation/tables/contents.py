"""The rows of a regression table, as plain text."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from betahat.errors import BetahatError, Option, suggest_match
from betahat.estimation.estimate import Capability
from betahat.estimation.statistics import compute_within_r2
from betahat.inference.result import FitResult
from betahat.presentation.text.numbers import format_number

_STAR_THRESHOLDS = (0.1, 0.05, 0.01)
_STAR_NOTE = "* p < 0.1, ** p < 0.05, *** p < 0.01."


class Row(NamedTuple):
    label: str
    cells: list[str]  # one for each fit
    # The second line of each cell, if the row has one: a standard error, or in the header the response.
    details: Sequence[str] = ()


class TableContents(NamedTuple):
    header: Row
    sections: list[list[Row]]  # coefficients, absorbed effects and statistics; none is empty
    note: str


def build_contents(
    results: Mapping[str, FitResult], names: Sequence[str], rename: Mapping[str, str], stars: bool, digits: int
) -> TableContents:
    fits = list(results.values())
    responses = [result.estimate.response.label for result in fits]
    absorbed = [list_absorbed_labels(result) for result in fits]
    absorbed_rows = [
        Row(f"{rename.get(label, label)} effects", ["Yes" if label in labels else "No" for labels in absorbed])
        for label in dict.fromkeys(label for labels in absorbed for label in labels)
    ]
    sections = [
        _build_coefficient_rows(fits, names, rename, stars, digits),
        absorbed_rows,
        _build_statistics(fits, digits),
    ]
    note = f"Standard errors in parentheses. {_STAR_NOTE * stars}".strip() if any(map(_has_errors, fits)) else ""
    header = Row("", list(results), [rename.get(label, label) for label in responses])
    return TableContents(header, list(filter(None, sections)), note)


def select_names(results: Sequence[FitResult], keep: Sequence[str] | None, drop: Sequence[str]) -> list[str]:
    """Return the coefficients to show, in the order of `keep` or else of their first appearance."""
    names = list(dict.fromkeys(name for result in results for name in result.estimate.names))
    kept = names if keep is None else [name for pattern in keep for name in _match_names("keep", pattern, names)]
    dropped = {name for pattern in drop for name in _match_names("drop", pattern, names)}
    return [name for name in dict.fromkeys(kept) if name not in dropped]


def _match_names(option: str, pattern: str, names: list[str]) -> list[str]:
    """A name or a term takes precedence over a regular expression, so that `x` does not match `exper`."""
    matches = [name for name in names if pattern in (name, re.sub(r"\[[^]]*\]", "", name))]
    try:
        matches = matches or list(filter(re.compile(pattern).search, names))
    except re.PatternError:
        matches = []
    if not matches:
        raise BetahatError(
            t"{Option(option)} has {pattern!r}, which matches no coefficient.", suggest_match(pattern, names)
        )
    return matches


def list_absorbed_labels(result: FitResult) -> list[str]:
    """In the label of an absorbed interaction, `**` is the normalised form of `^`."""
    return [re.sub(r"\*\*(?![^[]*\])", ":", node.label) for node in result.estimate.design.structure.formula.absorbed]


def describe_covariance(result: FitResult) -> str:
    return str(result.covariance.kind) if _has_errors(result) else "none"


def _has_errors(result: FitResult) -> bool:
    return result.estimate.solver.has_capability(Capability.STANDARD_ERRORS)


def _build_coefficient_rows(
    results: list[FitResult], names: Sequence[str], rename: Mapping[str, str], stars: bool, digits: int
) -> list[Row]:
    """Coefficients of different fits that are renamed alike share a row."""
    labels = {name: rename.get(name, name) for name in names}
    rows = {label: ([""] * len(results), [""] * len(results)) for label in labels.values()}
    for column, result in enumerate(results):
        for name, value, error, p in zip(result.estimate.names, result.coef, result.se, result.p, strict=True):
            if name not in labels:
                continue
            cells, details = rows[labels[name]]
            if cells[column]:
                raise BetahatError(
                    t"{Option('rename')} gives two coefficients of one fit the name {labels[name]!r}.", "Change one."
                )
            star_count = sum(p < threshold for threshold in _STAR_THRESHOLDS) if stars else 0
            cells[column] = "aliased" if math.isnan(value) else _format_decimal(value, digits) + "*" * star_count
            details[column] = "" if math.isnan(error) else f"({_format_decimal(error, digits)})"
    return [Row(label, cells, details if any(details) else ()) for label, (cells, details) in rows.items()]


def _build_statistics(results: list[FitResult], digits: int) -> list[Row]:
    def format_fractions(values: list[float]) -> list[str]:
        return ["" if math.isnan(value) else f"{value:.{max(digits, 2)}f}" for value in values]

    rows = [
        Row("N", [f"{result.estimate.n:,}" for result in results]),
        Row("R²", format_fractions([result.statistics.r2 for result in results])),
        Row("Within R²", format_fractions([compute_within_r2(result.estimate) for result in results])),
        Row("Standard errors", list(map(describe_covariance, results))),
    ]
    return [row for row in rows if any(row.cells)]


def _format_decimal(value: float, digits: int) -> str:
    """A value that would round to zero gets two significant digits instead."""
    return f"{value:z,.{digits}f}" if not value or 10.0**-digits <= abs(value) < 1e9 else format_number(value, 2)
