"""Rebuild a fit from its record. The coefficients are solved for again, so they cannot differ from the sums."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from msgspec.structs import asdict

from betahat.accumulation.group_tables import GroupTables
from betahat.accumulation.row_order import RowOrder
from betahat.accumulation.statistics import SufficientStatistics
from betahat.encoding.design import Design
from betahat.encoding.expressions import CONSTANTS
from betahat.encoding.preprocessing import Preprocessing
from betahat.encoding.screening import DroppedRows
from betahat.encoding.structure import Structure
from betahat.estimation.equations import NormalEquations
from betahat.estimation.estimate import Capability, Estimate
from betahat.estimation.notes import Note
from betahat.inference.covariance import Covariance, CovarianceKind, Vcov
from betahat.inference.covariances import read_vcov_record
from betahat.inference.result import FitResult
from betahat.linalg.double_double import DoubleDouble
from betahat.linalg.gram import Gram
from betahat.linalg.group_sums import GroupSums
from betahat.linalg.rounding import EPSILON, RoundingBound
from betahat.linalg.types import Array
from betahat.pipeline import restore_result
from betahat.serialization import consistency, schema
from betahat.serialization.consistency import check_condition
from betahat.serialization.json_file import build_damage_error, check_version
from betahat.serialization.migrations import migrate_record
from betahat.serialization.schema import Record, validate_record
from betahat.sources.source import ColumnType
lazy from betahat.inference.satterthwaite import Satterthwaite


def decode_result(record: Any, label: str) -> FitResult:
    """`label` names the record's origin in error messages."""
    with _open_record(record, label) as migrated:
        stored = validate_record(migrated, schema.ResultRecord)
        equations = _decode_equations(migrated)
        response_count = len(equations.design.structure.formula.responses)
        check_condition(stored.response < response_count, f"response must be below {response_count}")
        decode_covariance = partial(_decode_covariance, stored.covariance, read_vcov_record(migrated["covariance"]))
        notes = _decode_notes(stored.remarks)
        result = restore_result(equations, stored.response, asdict(stored.solver), decode_covariance, notes)
        consistency.check_coefficients(stored.coefficients, result)
        return result


def decode_equations(record: Any, label: str) -> NormalEquations:
    """Read only the keys of `StatisticsRecord`."""
    with _open_record(record, label) as migrated:
        return _decode_equations(migrated)


@contextmanager
def _open_record(record: Any, label: str) -> Iterator[Record]:
    check_version(record, label)
    try:
        with np.errstate(all="ignore"):
            yield migrate_record(record)
    except (ValueError, LookupError, TypeError, ArithmeticError, RecursionError, MemoryError) as error:
        # Keys that are valid one by one may contradict each other, which raises while the model is rebuilt.
        raise build_damage_error(label, error) from error


def _decode_equations(record: Record) -> NormalEquations:
    stored = validate_record(record, schema.StatisticsRecord)
    design = _decode_design(stored)
    statistics = _decode_statistics(stored, design.structure)
    consistency.check_sums(design, statistics)
    equations = NormalEquations.from_statistics(design, statistics)
    consistency.check_semidefinite(equations)
    return equations


def _decode_design(stored: schema.StatisticsRecord) -> Design:
    types = {column.name: _decode_column_type(column) for column in stored.columns}
    options = stored.options.to_options()
    preprocessing = Preprocessing(**asdict(stored.preprocessing)) if stored.preprocessing else None
    design = Design.from_types(stored.formula, stored.dot, types, options, preprocessing)
    needs_preprocessing = bool(design.imputes or design.structure.pooled_variables)
    check_condition(needs_preprocessing == bool(preprocessing), "preprocessing must match the options and the formula")
    used_columns = {name for node in design.structure.expressions for name in node.list_columns()} - CONSTANTS.keys()
    used_columns |= {*options.weight_columns, *options.required, *(design.subset_only_columns - CONSTANTS.keys())}
    check_condition(used_columns <= set(types), "columns must list every column in use")
    calls, transform_state = design.structure.transform_calls, {}
    check_condition(len(stored.learned) == len(calls), f"learned must have {len(calls)} entries")
    for node, entry in zip(calls, stored.learned, strict=True):
        check_condition(consistency.is_valid_state(node, entry.values), f"learned must hold what {node.label} learns")
        transform_state[node] = entry.values
    return replace(design, transform_state=transform_state)


def _decode_column_type(column: schema.ColumnRecord) -> ColumnType:
    order = _decode_levels(column.order, column.name) if column.order else None
    return ColumnType(
        column.kind,
        column.declared,
        order,
        column.float32,
        column.numeric_level_names,
        column.time_zone,
        column.case_sensitive,
    )


def _decode_levels(levels: schema.LevelsRecord, name: str) -> Array:
    check_condition(len(set(levels.values)) == len(levels.values), f"the levels of {name!r} must not repeat a value")
    match levels:
        case schema.IntegerLevels(values):
            return np.array(values, dtype=np.uint64 if max(values, default=0) >= 2**63 else np.int64)
        case schema.RealLevels(values):
            return np.array(values, dtype=np.float64)
    return np.array(levels.values, dtype=bool if isinstance(levels, schema.BooleanLevels) else object)


def _decode_statistics(stored: schema.StatisticsRecord, structure: Structure) -> SufficientStatistics:
    rows = stored.rows
    return SufficientStatistics(
        _decode_gram(stored.sums, structure.dense_count),
        _decode_tables(stored, structure),
        rows.used,
        rows.sum_of_log_weights,
        DroppedRows(rows.incomplete, rows.weightless, Counter(rows.missing_by_column), rows.excluded),
        _decode_row_order(stored.row_order) if stored.row_order else None,
    )


def _decode_row_order(order: schema.RowOrderRecord) -> RowOrder:
    columns = {name: (complex(real, imaginary), squares) for name, (real, imaginary, squares) in order.columns.items()}
    return RowOrder(order.rows, columns)


def _validate_shape(array: Array, key: str, *shape: int) -> Array:
    """A length of -1 matches any length. JSON does not keep the column count of a matrix without rows."""
    if array.shape == (0,) and len(shape) == 2 and shape[0] <= 0:
        array = array.reshape(0, shape[1])
    matches = array.ndim == len(shape) and all(n in (-1, actual) for n, actual in zip(shape, array.shape, strict=True))
    check_condition(matches, f"{key} must have the shape {shape}, not {array.shape}".replace("-1", "any"))
    return array


def _decode_products(products: schema.ProductsRecord, key: str, *shape: int) -> DoubleDouble:
    value = _validate_shape(products.value, f"{key}.value", *shape)
    remainder = _validate_shape(products.remainder, f"{key}.remainder", *shape)
    # Where large sums cancel, a remainder is small only relative to the largest value.
    max_remainder = EPSILON * np.abs(value).max(initial=0)
    check_condition((np.abs(remainder) <= max_remainder).all(), f"{key}.remainder must be at most {max_remainder:.3g}")
    return DoubleDouble(value, remainder)


def _decode_gram(sums: schema.SumsRecord, column_count: int) -> Gram:
    products = _decode_products(sums.products, "sums.products", column_count, column_count)
    means = products.hi[0] / products.hi[0, 0]
    return Gram(
        products,
        _validate_shape(sums.least, "sums.least", column_count),
        _validate_shape(sums.greatest, "sums.greatest", column_count),
        _decode_rounding(sums.rounding, means) if sums.rounding else RoundingBound.create_exact(column_count),
    )


def _decode_rounding(rounding: schema.RoundingRecord, means: Array) -> RoundingBound:
    """Return chunks of equal weight, in pairs about the centre, whose shifts have the stored mean and covariance."""
    column_count = len(means)
    squares = _validate_shape(rounding.squares, "sums.rounding.squares", column_count)
    offset = _validate_shape(rounding.offset, "sums.rounding.offset", column_count - 1)
    spread = _validate_shape(rounding.spread, "sums.rounding.spread", -1, column_count - 1)
    check_condition(squares.min() >= 0, "sums.rounding.squares must not be negative")
    check_condition(len(spread) < column_count, f"sums.rounding.spread must have fewer than {column_count} rows")
    steps = np.vstack([spread, -spread]) * np.sqrt(len(spread)) if len(spread) else np.zeros((1, column_count - 1))
    shifts = np.pad(means[1:] + offset + steps, [(0, 0), (1, 0)])
    return RoundingBound(shifts, np.tile(squares / len(shifts), (len(shifts), 1)))


def _decode_tables(stored: schema.StatisticsRecord, structure: Structure) -> GroupTables | None:
    levels = tuple(_decode_levels(factor.levels, factor.name) for factor in stored.categoricals)
    check_condition(len(levels) == len(structure.factors), f"categoricals must have {len(structure.factors)} entries")
    indices = {table.categoricals: index for index, table in enumerate(stored.tables)}
    # The first test is cheap, and keeps a short file from starting the quadratic search of the second.
    has_terms = set(structure.dense_by_grouping) - {()} <= set(indices)
    check_condition(has_terms and set(indices) >= set(structure.pairs_by_grouping), "tables must match the formula")
    # Version 1 also has sums for the terms that now use a finer grouping.
    allows_extra = bool(structure.finer_groupings)
    check_condition(allows_extra or len(indices) == len(structure.pairs_by_grouping), "tables must match the formula")
    sums = {}
    for grouping, pair_keys in structure.pairs_by_grouping.items():
        table, key = stored.tables[indices[grouping]], f"tables[{indices[grouping]}]"
        pairs, expected_pairs = table.pairs, np.divmod(pair_keys, structure.dense_count)
        used = np.isin(structure.compute_pair_keys(*pairs), pair_keys) if allows_extra else slice(None)
        check_condition(np.array_equal(pairs[..., used], expected_pairs), f"{key}.pairs must match the formula")
        shape = tuple(len(levels[factor]) for factor in grouping)
        groups = _decode_groups(table.cells, f"{key}.cells", shape)
        products = _decode_products(table.products, f"{key}.products", pairs.shape[1], len(groups))[used]
        sums[grouping] = GroupSums(shape, groups, products.T)
    return GroupTables(structure.pairs_by_grouping, levels, sums) if levels else None


def _decode_groups(codes: Array, key: str, shape: tuple[int, ...]) -> Array:
    """Return the flat index of each column of level `codes`."""
    codes = _validate_shape(codes, key, len(shape), -1)
    is_valid = (codes >= 0) & (codes % 1 == 0) & (codes < np.array(shape)[:, None])
    check_condition(is_valid.all(), f"{key} must hold the indices of levels")
    groups = np.ravel_multi_index(tuple(codes.astype(np.int64)), shape)
    check_condition(np.diff(np.sort(groups)).all(), f"{key} must not repeat a group")
    return np.asarray(groups)


def _decode_covariance(stored: schema.CovarianceRecord, kind: Vcov, estimate: Estimate) -> Covariance:
    is_supported = kind == "classical" or estimate.solver.has_capability(Capability.STANDARD_ERRORS)
    check_condition(is_supported, f"covariance.kind must be 'classical' in a {estimate.solver.name} fit")
    if not isinstance(kind, CovarianceKind) or not estimate.rss:
        return replace(Covariance.from_residual_variance(estimate), kind=kind, notes=_decode_notes(stored.notes))
    if stored.matrix is None or stored.df is None:
        raise ValueError(f"covariance must have a matrix and df for the kind {stored.kind!r}")
    is_valid_df = stored.df == estimate.df_resid if kind.has_residual_df else stored.df <= estimate.n
    check_condition(is_valid_df, f"covariance.df must match the number of rows, but is {stored.df}")
    rank = int(estimate.kept[estimate.reported_slice].sum())
    matrix = _validate_shape(stored.matrix, "covariance.matrix", rank, rank)
    unknown = None if stored.unknown is None else _validate_shape(stored.unknown, "covariance.unknown", -1, rank)
    notes, satterthwaite = _decode_notes(stored.notes), None
    if (record := stored.satterthwaite) is not None:
        diagonal = _validate_shape(record.diagonal, "satterthwaite.diagonal", -1, rank, rank)
        signs = _validate_shape(record.signs, "satterthwaite.signs", -1)
        loadings = _validate_shape(record.loadings, "satterthwaite.loadings", len(diagonal), len(signs), rank)
        satterthwaite = Satterthwaite(diagonal, loadings, signs)
    return Covariance(kind, stored.df, 1.0, matrix, unknown, notes, stored.noise_floor, satterthwaite)


def _decode_notes(notes: list[schema.NoteRecord]) -> tuple[Note, ...]:
    return tuple(Note(note.text, note.warning) for note in notes)
