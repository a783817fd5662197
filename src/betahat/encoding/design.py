"""A formula bound to a table's columns, with the transform state fitted to the training rows."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np

from betahat.encoding.decimals import is_narrow_float
from betahat.encoding.expressions import (
    TransformStates,
    check_date_operands,
    evaluate_expression,
    evaluate_floats,
    iter_column_uses,
)
from betahat.encoding.inputs import Inputs
from betahat.encoding.structure import Structure, build_structure
from betahat.errors import BetahatError, Option, suggest_match
from betahat.formula.spellings import is_constant_name
from betahat.formula.syntax import Node
from betahat.formula.terms import Formula, parse_formula
from betahat.linalg.columns import Column, broadcast_ones
from betahat.linalg.double_double import DoubleDouble
from betahat.linalg.types import Array
from betahat.options import FitOptions
from betahat.sources.categorical import Categorical
from betahat.sources.label_types import resolve_label_type
from betahat.sources.source import Chunk, ColumnType, Source
lazy from betahat.encoding.preprocessing import Preprocessing
lazy from betahat.encoding.subset import parse_condition
lazy from betahat.formula.subset import parse_subset


@dataclass(frozen=True)
class EncodedChunk:
    """Encoded rows. Responses come last among the dense columns, less any offset."""

    inputs: Inputs
    dense: list[Column]
    factors: list[Categorical]
    offset: Array | None


@dataclass(frozen=True, eq=False)
class Design:
    structure: Structure
    types: Mapping[str, ColumnType]  # of every column that is read, by the name that the user gave
    options: FitOptions
    transform_state: TransformStates = field(default_factory=dict)
    preprocessing: Preprocessing | None = None  # fitted if `missing` is "impute" or a categorical has a `min_count`

    @staticmethod
    def from_source(text: str, source: Source, options: FitOptions) -> Design:
        """Return the design with no transform state yet."""
        formula = parse_formula(text)
        dot = _list_dot_columns(formula, source, options) if formula.has_dot else ()
        formula_columns = _list_formula_columns(formula, source)
        resolved = {
            name: _resolve_column(name, formula, source)
            for name in (*formula_columns, *options.weight_columns, *options.by, *options.required)
        }
        for name in _list_subset_columns(options):
            if not is_constant_name(name, [parse_condition(str(options.subset))], source.names):
                resolved[name] = source.resolve_name(name)
        for name in options.panel_columns:
            source.resolve_name(name)
        candidates, type_errors = {}, {}
        for name, resolved_name in (resolved | {name: resolved.get(name, name) for name in dot}).items():
            try:
                candidates[name] = source.get_column_type(resolved_name)
            except BetahatError as error:
                # The formula may remove this column again, as in "y ~ . - notes".
                candidates[name], type_errors[name] = ColumnType("number"), error
        design = Design.from_types(text, dot, candidates, options)
        if used_errors := [error for name, error in type_errors.items() if name in design.types]:
            raise used_errors[0]
        for name in options.levels:
            if name not in (
                factor_columns := [str(factor.column) for factor in design.structure.factors if factor.column]
            ):
                hint = suggest_match(name, factor_columns) if factor_columns else "It has none."
                raise BetahatError(
                    t"{Option('levels')} names {name!r}, which is not a categorical of the model.", hint, column=name
                )
        if not design.structure.uses_raw_columns or options.subset:
            check_date_operands((*design.structure.expressions, design.subset), design.types)
        return design._with_label_types(source)

    def _with_label_types(self, source: Source) -> Design:
        if not (self.structure.label_columns or self.options.required or self.options.subset):
            return self
        # A bare boolean is a categorical because of its kind, which therefore has to stay.
        bare_names = {v.column for term in self.structure.summed_terms for v in term.variables if v.node.kind == "name"}
        label_types = {
            name: resolve_label_type(source, name)
            for name in self.label_columns & self.types.keys()
            if self.types[name].kind != "boolean" or name not in bare_names
        }
        return replace(self, types={**self.types, **label_types})

    @staticmethod
    def from_types(
        text: str,
        dot: tuple[str, ...],
        types: Mapping[str, ColumnType],
        options: FitOptions,
        preprocessing: Preprocessing | None = None,
    ) -> Design:
        categorical_columns = [
            name for name, type in types.items() if type.kind in ("text", "boolean") or name in options.levels
        ]
        boolean_columns = [
            name for name in categorical_columns if types[name].kind == "boolean" and name not in options.levels
        ]
        adapted = (preprocessing.indicator_columns, preprocessing.empty_columns) if preprocessing else ()
        structure = build_structure(
            text, dot, frozenset(categorical_columns), frozenset(boolean_columns), options.by, *adapted
        )
        used_columns = [*_list_model_columns(structure, options), *_list_subset_columns(options)]
        return Design(
            structure, {name: types[name] for name in used_columns if name in types}, options, {}, preprocessing
        )

    def with_preprocessing(self, preprocessing: Preprocessing) -> Design:
        """Return the design with the terms that `preprocessing` implies. It no longer reads unused empty columns."""
        design = Design.from_types(
            self.structure.formula.text, self.structure.dot, self.types, self.options, preprocessing
        )
        unused_columns = set(preprocessing.empty_columns) - design.types.keys()
        return replace(design, types={name: type for name, type in self.types.items() if name not in unused_columns})

    @property
    def imputes(self) -> bool:
        return self.options.missing == "impute"

    @cached_property
    def imputed_columns(self) -> set[str]:
        """The columns in which a missing value does not drop a training row."""
        if not self.imputes:
            return set()
        options = self.options
        responses = [name for node in self.structure.formula.responses for name in node.list_columns()]
        return self.types.keys() - {*responses, *options.weight_columns, *options.required, *options.by}

    @cached_property
    def subset(self) -> Node | None:
        return None if self.options.subset is None else parse_condition(self.options.subset)

    @property
    def has_shifts(self) -> bool:
        """Whether the formula or the subset has a lag, a lead or a difference."""
        subset = self.options.subset
        return bool(self.structure.formula.shifts or (subset is not None and parse_subset(subset).shifts))

    @property
    def subset_only_columns(self) -> set[str]:
        """The columns whose missing values drop a row only if they leave the subset's condition unknown."""
        names = set(_list_subset_columns(self.options))
        return names and names.difference(_list_model_columns(self.structure, self.options))

    @cached_property
    def predictor_types(self) -> dict[str, ColumnType]:
        return {name: self.types[name] for name in self.structure.predictor_columns if name in self.types}

    def get_expression_type(self, node: Node) -> ColumnType | None:
        """Return the type of a bare column, and None for a computed value."""
        return self.types.get(node.value) if node.kind == "name" else None

    def with_float32(self, names: Collection[str]) -> Design:
        """Return the design for rows of which some store these columns as float32."""
        changed = {name: replace(self.types[name], is_float32=True) for name in names if name in self.types}
        return replace(self, types={**self.types, **changed}) if changed else self

    @cached_property
    def float32_columns(self) -> set[str]:
        return {name for name, column_type in self.types.items() if column_type.is_float32}

    @property
    def label_columns(self) -> set[str]:
        """The columns that are used only as labels, never as numbers."""
        labels = {*self.structure.label_columns, *self.options.required}
        if self.subset is not None:
            uses = set(iter_column_uses(self.subset))
            labels |= {name for name, _ in uses}
            labels -= {name for name, is_text in uses if not is_text}
        return labels - self.structure.numeric_columns - set(self.options.weight_columns)

    def read_inputs(self, chunk: Chunk, responses: bool = True) -> Inputs:
        names = self.types if responses else self.predictor_types
        values = {name: chunk.read_column(name) for name in names}
        if self.options.widen_floats:
            values |= {name: np.asarray(x, np.float64) for name, x in values.items() if is_narrow_float(x)}
        return Inputs(chunk, values, chunk.row_count, None, self.preprocessing, self.types)

    def encode_inputs(self, inputs: Inputs, responses: bool = True, precise: bool = False) -> EncodedChunk:
        """If `precise`, polynomials are in double-double. Without `responses`, instruments get placeholders."""
        structure, states, inputs = self.structure, self.transform_state, inputs.with_preprocessing(self.preprocessing)
        skipped = () if responses else structure.instrument_variables
        numbers = {
            v: [np.zeros(inputs.row_count)] * v.column_count
            if v in skipped
            else v.compute_columns(inputs, states, precise)
            for v in structure.variables
            if not v.categorical
        }
        dense: list[Column] = [broadcast_ones(inputs.row_count)]
        for variables in structure.products:
            if len(variables) == 1:
                dense += numbers[variables[0]]
            elif variables:
                dense += reduce(_multiply_columns, [numbers[variable] for variable in variables])
        offset = None
        if structure.offsets:
            with np.errstate(all="ignore"):
                offset = reduce(np.add, [evaluate_floats(node, inputs, states) for node in structure.offsets])
        for node in structure.formula.responses if responses else ():
            values = evaluate_expression(node, inputs, states)
            if offset is not None:
                with np.errstate(all="ignore"):
                    values = values - offset
            dense.append(values)
        factors = [
            Categorical(np.zeros(inputs.row_count, np.int32), np.zeros(0))
            if factor in skipped
            else factor.compute_categorical(inputs, states)
            for factor in structure.factors
        ]
        return EncodedChunk(inputs, dense, factors, offset)

    def compute_weights(self, inputs: Inputs) -> Array | None:
        """Return each row's precision weight times its count, or None if the fit has neither."""
        factors = [inputs.get_numbers(name) for name in self.options.weight_columns]
        return (
            np.multiply(*factors, dtype=np.float64)
            if len(factors) == 2
            else _convert_to_floats(factors[0])
            if factors
            else None
        )

    def get_counts(self, inputs: Inputs) -> Array | None:
        return None if self.options.freq is None else _convert_to_floats(inputs.get_numbers(self.options.freq))


def _list_model_columns(structure: Structure, options: FitOptions) -> list[str]:
    formula_columns = [name for node in structure.expressions for name in node.list_columns()]
    return [*formula_columns, *options.weight_columns, *options.required]


def _list_subset_columns(options: FitOptions) -> list[str]:
    return [] if options.subset is None else parse_condition(options.subset).list_columns()


def _convert_to_floats(values: Array) -> Array:
    return values.astype(np.float64, copy=False)


def _multiply_columns(left: Sequence[Any], right: Sequence[Any]) -> list[Any]:
    """Return all the products, the left columns varying fastest."""
    left = [column if isinstance(column, DoubleDouble) else _convert_to_floats(column) for column in left]
    with np.errstate(all="ignore"):
        return [first * second for second in right for first in left]


def _list_formula_columns(formula: Formula, source: Source) -> list[str]:
    roots = (*formula.responses, formula.right, *formula.absorbed)
    return [node.value for node in formula.names if not is_constant_name(node.value, roots, source.names)]


def _resolve_column(name: str, formula: Formula, source: Source) -> str:
    try:
        return source.resolve_name(name)
    except BetahatError as error:
        node = next((node for node in formula.names if node.value == name), None)
        raise (error if node is None else node.annotate_error(error)) from None


def _list_dot_columns(formula: Formula, source: Source, options: FitOptions) -> tuple[str, ...]:
    """Return the columns that have no other role, under the formula's name for each if it has one."""
    formula_columns = _list_formula_columns(formula, source)
    formula_names = {_resolve_column(name, formula, source): name for name in formula_columns}
    excluded = [
        name
        for node in (*formula.responses, *(formula.first_stage or ()), *formula.absorbed)
        for name in node.list_columns()
        if name in formula_columns
    ]
    for name, shift in reversed(formula.shifts.items()):
        excluded += shift.argument.list_columns() if name in excluded else []
    excluded += [*options.weight_columns, *options.by, *options.required, *options.panel_columns]
    excluded = [source.resolve_name(name) for name in excluded]
    return tuple(formula_names.get(name, name) for name in source.names if name not in (*excluded, *source.row_labels))
