"""Notes and warnings about the input rows and the estimate."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from betahat.encoding.design import Design
from betahat.encoding.expressions import is_used_as_days
from betahat.encoding.layout import Layout
from betahat.encoding.screening import DroppedRows
from betahat.errors import format_count, format_list, issue_warning
from betahat.estimation.collinearity import find_collinear_columns
from betahat.estimation.estimate import Capability, Estimate
from betahat.estimation.precision import PROMISED_DIGITS, estimate_digits
from betahat.estimation.statistics import compute_tss
from betahat.linalg.rounding import VALUE_NOISE
from betahat.sources.categorical import parse_number
lazy from betahat.encoding.preprocessing import MISSING_LEVEL, POOLED_LEVEL, Preprocessing

_MAX_EXPLAINED_ALIASES = 8
# Proportions rounded to 0.1% inflate variances by about 1e5, and those rounded to 0.01% by about 1e7.
_NOTE_INFLATION, _WARNING_INFLATION = 1e4, 1e6

_TEMPORAL_NOTES = {
    "date": "The date or time {!r} is used as a number of days since 1970-01-01.",
    "duration": "The duration or time of day {!r} is used as a number of days.",
}


class Note(NamedTuple):
    text: str
    is_warning: bool = False


def issue_warnings(notes: Sequence[Note]) -> None:
    for note in dict.fromkeys(notes):
        if note.is_warning:
            issue_warning(note.text)


def iter_data_notes(design: Design, layout: Layout, dropped: DroppedRows) -> Iterator[Note]:
    if dropped.incomplete:
        columns = format_list(f"{name}: {row_count:,}" for name, row_count in dropped.by_column.most_common())
        yield Note(f"Dropped {format_count(dropped.incomplete, 'row')} with missing values ({columns}).", True)
    if dropped.zero_weight:
        yield Note(f"Left out {format_count(dropped.zero_weight, 'row')} with a weight or count of zero.")
    if design.preprocessing:
        yield from _iter_preprocessing_notes(design.preprocessing)
    for name, column_type in design.types.items():
        if (
            column_type.kind in _TEMPORAL_NOTES
            and name not in design.label_columns | design.subset_only_columns
            and any(is_used_as_days(name, node) for node in design.structure.expressions)
        ):
            yield Note(_TEMPORAL_NOTES[column_type.kind].format(name))
    for factor, (variable, coding) in enumerate(zip(design.structure.factors, layout.codings, strict=True)):
        if coding.empty_bins:
            bins = f"{format_count(len(coding.empty_bins), 'empty bin')} ({format_list(coding.empty_bins)})"
            yield Note(f"{variable.label} has {bins}, with no coefficient and no prediction.", True)
        if factor in design.structure.by:
            continue
        if len(coding) == 1 and any(variable in t.variables and layout.has_baseline(t, variable) for t in layout.spans):
            yield Note(f"{variable.label} has only one level, {coding.names[0]!r}, so it adds no column.")
        if coding.levels.dtype == object and factor not in design.structure.absorbed:
            yield from _iter_case_notes(variable.label, coding.names)
        if coding.levels.dtype == object and coding.column_type and coding.column_type.kind == "label":
            yield from _iter_spelling_notes(variable.label, coding.names)


def _iter_preprocessing_notes(preprocessing: Preprocessing) -> Iterator[Note]:
    for names, replacement in (
        (preprocessing.means, "the training mean and an is.na() term"),
        (preprocessing.categoricals, f"the level {MISSING_LEVEL!r}"),
    ):
        if counts := Counter({name: n for name, n in preprocessing.missing_counts.items() if name in names}):
            columns = format_list(f"{name}: {count:,}" for name, count in counts.most_common())
            yield Note(f"Imputed {format_count(counts.total(), 'missing value')} with {replacement} ({columns}).")
    if names := preprocessing.empty_columns:
        yield Note(
            f"Left out {format_count(len(names), 'column')} with only missing values ({format_list(names)}).", True
        )
    for label, count in preprocessing.pooled_counts.items():
        yield Note(f"Pooled {format_count(count, 'rare level')} of {label} as {POOLED_LEVEL!r}.")


def _iter_spelling_notes(label: str, names: list[str]) -> Iterator[Note]:
    spellings: dict[float, str] = {}
    for name in names:
        value = parse_number(name)
        if value is not None and abs(value) < 2**53 and (first := spellings.setdefault(value, name)) != name:
            text = f"{label} has distinct levels that are equal as numbers, such as {first!r} and {name!r}."
            yield Note(f"{text} To merge them, wrap the column in I(), as in C(I(code)).", True)
            return


def _iter_case_notes(label: str, names: list[str]) -> Iterator[Note]:
    spellings: dict[str, str] = {}
    for name in names:
        if (first := spellings.setdefault(name.strip().casefold(), name)) != name:
            difference = "letter case" if first.casefold() == name.casefold() else "spaces or letter case"
            yield Note(
                f"{label} has levels that differ only in {difference}, such as {first!r} and {name!r}. "
                "They are kept apart.",
                True,
            )
            return


def iter_estimate_notes(estimate: Estimate) -> Iterator[Note]:
    if estimate.null_space.size:
        yield from _iter_alias_notes(estimate)
    yield from map(Note, estimate.solver.iter_notes(estimate))
    for text in estimate.equations.fixed_effects.iter_warnings():
        yield Note(text, True)
    if estimate.df_resid <= 0 and not estimate.rss:
        yield Note(
            f"The fit is perfect because it has as many coefficients as rows ({estimate.n:,}). With no "
            "residual degrees of freedom, standard errors, tests and the likelihood are undefined.",
            True,
        )
    elif not estimate.rss:
        constant = "" if compute_tss(estimate, True) else f" {estimate.response.label} is constant, so R² is too."
        yield Note(
            f"The fit is perfect: the residuals are only rounding noise, so tests and the likelihood are "
            f"undefined.{constant}",
            True,
        )
    if estimate.rss and estimate.solver.has_capability(Capability.PROJECTION):
        yield from _iter_collinearity_notes(estimate)
    if (digit_count := estimate_digits(estimate)) < PROMISED_DIGITS:
        yield Note(
            f"Only about {int(digit_count)} digits of the coefficients are certain, because the columns are nearly "
            "collinear or the coefficients are all nearly zero. Use poly() for powers, or leave a column out.",
            True,
        )


def _iter_collinearity_notes(estimate: Estimate) -> Iterator[Note]:
    inflations = find_collinear_columns(estimate, _NOTE_INFLATION)
    if len(inflations) > 1:
        largest = max(inflations.values())
        yield Note(
            f"The columns {format_list(inflations)} are nearly collinear (variance inflation up to {largest:.1e}), so "
            "their separate coefficients are poorly determined. If they differ from an exact dependency only by "
            "rounding, as percentages that add up to 100 do, leave one out.",
            largest > _WARNING_INFLATION,
        )


def _iter_alias_notes(estimate: Estimate) -> Iterator[Note]:
    names, absorbed_count = estimate.layout.names, estimate.layout.absorbed_column_count
    aliased = np.flatnonzero(~estimate.kept)
    reported = [
        (column, dependency)
        for column, dependency in zip(aliased, estimate.dependencies.T, strict=True)
        if column >= absorbed_count
    ]
    sentences, sensitivities = [], np.linalg.norm(estimate.root, axis=1)
    noise_norms = np.maximum(estimate.reported_norms, estimate.equations.noise_norms)
    for column, dependency in reported[:_MAX_EXPLAINED_ALIASES]:
        # Rounding noise alone could give a column a weight of up to noise * sensitivity.
        involved = np.abs(dependency) > 4 * VALUE_NOISE * (np.abs(dependency) @ noise_norms) * sensitivities
        involved &= estimate.kept
        others = [names[other] for other in np.flatnonzero(involved) if other >= absorbed_count]
        if estimate.equations.fixed_effects.rank and estimate.reported_norms[column]:
            others.append("the absorbed levels" if not others else "perhaps the absorbed levels")
        cause = f"is a linear combination of {format_list(others)}" if others else "is zero in every row"
        sentences.append(f"{names[column]} {cause}")
    if reported:
        suffix = f"; and {len(reported) - len(sentences):,} more" if len(reported) > len(sentences) else ""
        yield Note(
            f"Dropped {format_count(len(reported), 'aliased column')}, with NaN as coefficient: "
            f"{'; '.join(sentences)}{suffix}.",
            True,
        )
