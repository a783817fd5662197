"""Checks that several fits, or a fit and new rows, belong to the same model."""

from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any

from betahat.encoding.design import Design
from betahat.encoding.time_zones import check_time_zones
from betahat.errors import BetahatError, Option, format_list
from betahat.formula.syntax import Node
from betahat.options import FitOptions
from betahat.sources.source import ColumnType, Source
from betahat.sources.streams import are_compatible_labels, check_partition_types, drop_sorted_order

# Options that may differ between fits, or that have a check of their own. Every other option must be equal.
_RECONCILED_OPTIONS = frozenset(
    (
        "levels",
        "missing",
        "required",
        "positional",
        "column_names",
        "widen_floats",
        "ridge_unscaled",
        "ridge_all_levels",
    )
)


def find_common_design(designs: Sequence[Design], responses: Sequence[Node]) -> Design:
    """Return the first fit's design, with the column types and level orders that are valid for all fits."""
    first = designs[0]
    for design in designs:
        _check_no_preprocessing(design)
    for index in range(1, len(designs)):
        _check_same_terms(first, designs[index], responses[0] == responses[index], f"Fits 0 and {index}")
        _check_same_options(first, designs[index], f"Fits 0 and {index}")
        _check_same_types(first, designs[index], f"Fits 0 and {index}")
    types = {name: _find_common_type([d.types[name] for d in designs if name in d.types]) for name in first.types}
    levels = {name: order for design in reversed(designs) for name, order in design.options.levels.items()}
    options = replace(first.options, levels=levels, widen_floats=any(design.options.widen_floats for design in designs))
    float32_columns = {name for design in designs for name in design.float32_columns}
    exact_uses = float32_columns & first.label_columns if first.structure.uses_raw_columns else float32_columns
    if options.widen_floats and any(exact_uses & d.float32_columns for d in designs if not d.options.widen_floats):
        raise BetahatError(
            f"A fit saved by release 0.1.0 reads float32 columns as float64, so its levels and comparisons of "
            f"{format_list(sorted(exact_uses))} may differ from the other fits'. Add the new rows with its update()."
        )
    return replace(first, types=types, options=options).with_float32(float32_columns)


def _check_no_preprocessing(design: Design) -> None:
    if design.preprocessing:
        option = Option("missing", "impute") if design.imputes else "min_count"
        raise BetahatError(
            t"A fit with {option} cannot be updated or merged, as more rows would change how its own are encoded.",
            "Fit all the rows at once, as a list of tables.",
        )


def _find_common_type(types: Sequence[ColumnType]) -> ColumnType:
    """Labels that are text in any part are text. The longest order of levels takes precedence."""
    most_general = max(
        types,
        key=lambda type: (type.kind == "text", type.kind == "label", 0 if type.order is None else len(type.order)),
    )
    return drop_sorted_order(most_general)


def _get_canonical_terms(design: Design) -> tuple[Any, ...]:
    """Return a value that depends neither on the formula's spacing nor on the order of its terms."""
    structure = design.structure
    terms = {
        (frozenset(variable.node for variable in term.variables), term.endogenous, term in structure.instruments)
        for term in structure.summed_terms
        if not term.absorbed
    }
    return set(structure.formula.responses), terms, set(structure.offsets), structure.formula.absorbed


def _check_same_terms(first: Design, other: Design, is_same_response: bool, subject: str) -> None:
    if is_same_response and _get_canonical_terms(first) == _get_canonical_terms(other):
        return
    texts = first.structure.formula.text, other.structure.formula.text
    if texts[0] != texts[1]:
        cause = f"their formulas are {texts[0]!r} and {texts[1]!r}"
    elif differing := sorted(set(first.structure.dot) ^ set(other.structure.dot)):
        cause = f"the dot covers {format_list(map(repr, differing))} in only one"
    else:
        cause = "the responses differ"
    raise BetahatError(f"{subject} are of different models: {cause}. Fit each part with the same terms.")


def _check_same_options(first: Design, other: Design, subject: str) -> None:
    if first.options.selected != other.options.selected:
        raise BetahatError(
            f"{subject} cannot be merged, because only one comes from select_terms().",
            "Pass the other's rows to the selected fit's update().",
        )
    for name in (field.name for field in fields(FitOptions) if field.name not in _RECONCILED_OPTIONS):
        expected, actual = getattr(first.options, name), getattr(other.options, name)
        if expected != actual:
            raise BetahatError(
                f"{subject} differ in {name}=, which is {expected!r} and {actual!r}. Give both the same."
            )
    if first.options.ridge is not None:
        if first.options.ridge_unscaled != other.options.ridge_unscaled:
            raise BetahatError(
                t"{subject} differ in {Option('ridge')}: only one has scikit-learn's unscaled penalty, alpha."
            )
        if first.structure.factors and first.options.ridge_all_levels != other.options.ridge_all_levels:
            raise BetahatError(
                f"{subject} penalise categoricals differently, because one was saved by betahat 0.1.0. "
                "Fit that part again."
            )
    names = first.options.column_names, other.options.column_names
    if all(names) and names[0] != names[1]:
        raise BetahatError(
            f"{subject} differ in the columns of X, which are {format_list(names[0])} and {format_list(names[1])}. "
            "Fit each part with the same columns in the same order."
        )


def _check_same_types(first: Design, other: Design, subject: str) -> None:
    check_time_zones(first, other.types, can_convert=False)
    labels = first.label_columns & other.label_columns
    for name in first.types.keys() & other.types.keys():
        kinds = first.types[name].kind, other.types[name].kind
        if kinds[0] != kinds[1] and not (name in labels and are_compatible_labels(*kinds)):
            raise BetahatError(
                f"{subject} differ in the type of column {name!r}, which is {kinds[0]} and {kinds[1]}.",
                "Give it the same type in each part.",
                column=name,
            )
        if (name in first.label_columns) != (name in other.label_columns):
            raise BetahatError(
                f"Of {subject.lower()}, only one has {name!r} as a categorical.",
                t"Give both the same {Option('levels')}.",
                column=name,
            )


def check_new_rows(design: Design, source: Source) -> Design:
    """Return the design with which to accumulate the rows of `source`."""
    _check_no_preprocessing(design)
    for option, name in (("weights", design.options.weights), ("freq", design.options.freq)):
        if name == f"({option})" and name not in source.names:
            raise BetahatError(
                f"This fit was given {option}= as values, so the new rows need theirs in a column named {name!r}."
            )
        if design.options.positional and (name is None) == (option in source.names):
            form = "(X, y, weights)" if option == "weights" else "(X, y, weights or None, freq)"
            advice = f"Give the new rows as {form}." if name else "Leave them out, or fit with them from the start."
            raise BetahatError(f"Only one of the fit and the new rows has {option}. {advice}")
    resolved_names = {name: source.resolve_name(name) for name in design.types}
    new_types = {name: source.get_column_type(resolved_names[name]) for name in design.types}
    check_time_zones(design, new_types)
    types = {name: _extend_type(design, name, new_type) for name, new_type in new_types.items()}
    kinds = {resolved_names[name]: column_type.kind for name, column_type in types.items()}
    labels = {resolved_names[name] for name in design.label_columns if name in resolved_names}
    check_partition_types(
        source, "the new rows", kinds, {name: "text" if name in labels else kinds[name] for name in kinds}
    )
    float32_names = [name for name in types if source.typed and source.get_column_type(resolved_names[name]).is_float32]
    return replace(design, types=types).with_float32(float32_names)


def _extend_type(design: Design, name: str, new_type: ColumnType) -> ColumnType:
    """Return the type of a column over the training rows and the new rows."""
    training_type = drop_sorted_order(design.types[name])
    if training_type.kind == "number" and new_type.kind == "text" and name in design.label_columns:
        return replace(training_type, kind="label")
    if training_type.has_numeric_level_names and new_type.kind == "duration":
        return replace(training_type, kind="duration")
    return training_type
