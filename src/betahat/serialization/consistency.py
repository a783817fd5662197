"""Check that the keys of a record could have come from one table, which neither its schema nor a checksum shows."""

from math import prod
from typing import Any

import numpy as np

from betahat import limits
from betahat.accumulation.group_tables import GroupTables
from betahat.accumulation.statistics import SufficientStatistics
from betahat.encoding.design import Design
from betahat.encoding.transforms import TransformState, parse_transform_call
from betahat.encoding.transforms.bins import Bins
from betahat.errors import BetahatError
from betahat.estimation.equations import NormalEquations
from betahat.estimation.precision import estimate_digits
from betahat.formula.syntax import Node
from betahat.inference.result import FitResult
from betahat.serialization.schema import CoefficientRecord

# Far above the rounding of any sum, relative to the product of its columns' norms.
_SUM_TOLERANCE = 1e-9
# Another machine may round differently as it solves, or as it searches for a ridge penalty.
_COEFFICIENT_TOLERANCE = 1e-4


def check_condition(condition: Any, message: str) -> None:
    if not condition:
        raise BetahatError(message)


def is_valid_state(node: Node, state: TransformState) -> bool:
    """Return whether the function, given this state, turns a row into the columns that the formula expects."""
    transform, arguments = parse_transform_call(node)
    if any(length > limits.MAX_BASIS_COLUMNS + 3 for values in state.values() for length in values.shape):
        return False
    if any(state[name].ndim != 1 or (np.diff(state[name]) < 0).any() for name in {"knots", "edges"} & set(state)):
        return False
    value_range = state.get("range", np.zeros((2, len(arguments))))
    if value_range.shape != (2, len(arguments)) or (value_range[0] > value_range[1]).any():
        return False
    try:
        columns = transform.columns(state, list(value_range[0][:, None]), False)
    except ValueError, LookupError, TypeError:
        return False
    if isinstance(transform, Bins):
        return True
    return np.shape(columns) == (transform.size(len(arguments)), 1) and bool(np.isfinite(columns).all())


def check_sums(design: Design, statistics: SufficientStatistics) -> None:
    gram, products = statistics.gram, statistics.gram.products.hi
    check_condition(
        products[0, 0] > 0 and products.diagonal().min() >= 0, "sums.products has a negative sum of squares"
    )
    tolerance = _SUM_TOLERANCE * np.outer(*[np.sqrt(products.diagonal())] * 2)
    check_condition((np.abs(products - products.T) <= tolerance).all(), "sums.products is not symmetric")
    check_condition((gram.minimum <= gram.maximum).all(), "sums.least exceeds sums.greatest")
    if design.options.weights is None:
        check_condition(
            abs(products[0, 0] - statistics.n) <= _SUM_TOLERANCE * statistics.n,
            "the number of rows in rows.used does not match sums.products",
        )
    if statistics.tables is not None:
        _check_levels(design, statistics.tables)
        for grouping, table in statistics.tables.sums.items():
            keys, sums = statistics.tables.pair_keys[grouping], table.sums.hi
            is_consistent = (np.abs(sums.sum(axis=0) - products.flat[keys]) <= tolerance.flat[keys]).all()
            check_condition(is_consistent and sums[:, 0].min() >= 0, "tables do not add up to sums.products")


def _check_levels(design: Design, tables: GroupTables) -> None:
    structure, level_counts = design.structure, list(map(len, tables.levels))
    column_count = sum(
        len(dense) * prod(level_counts[factor] for factor in grouping)
        for grouping, dense in structure.fully_eliminated.dense_by_grouping.items()
    )
    check_condition(
        column_count**2 <= limits.MAX_MATRIX_ENTRIES, f"the levels in categoricals need {column_count:,} columns"
    )
    for factor, (variable, levels) in enumerate(zip(structure.factors, tables.levels, strict=True)):
        if isinstance(variable.basis, Bins):
            codes = np.arange(len(design.transform_state[variable.node]["edges"]) + 2)
            check_condition(
                levels.dtype.kind == "i" and np.isin(levels, codes).all(), f"{variable.label} has no such bins"
            )
        weights = [
            np.bincount(table.get_codes()[grouping.index(factor)], table.sums.hi[:, 0], len(levels))
            for grouping, table in tables.sums.items()
            if factor in grouping
        ]
        is_consistent = all(
            np.allclose(other, weights[0], rtol=1e-6, atol=_SUM_TOLERANCE * other.sum()) for other in weights[1:]
        )
        check_condition(is_consistent, f"the tables disagree on the levels of {variable.label}")


def check_semidefinite(equations: NormalEquations) -> None:
    """No combination of real columns has a negative sum of squares."""
    norms = np.where(equations.norms > 0, equations.norms, 1.0)
    scaled = equations.gram.hi / norms / norms[:, None]
    scaled[np.diag_indices_from(scaled)] += _SUM_TOLERANCE
    try:
        is_semidefinite = bool(np.isfinite(np.linalg.cholesky(scaled)).all())
    except np.linalg.LinAlgError:
        is_semidefinite = False
    check_condition(is_semidefinite, "no rows could give sums.products and tables, which are not positive semidefinite")


def check_coefficients(rows: list[CoefficientRecord], result: FitResult) -> None:
    estimate = result.estimate
    check_condition(tuple(row.term for row in rows) == estimate.names, "coefficients must name the model's terms")
    relative_tolerance = max(_COEFFICIENT_TOLERANCE, 10 ** (2 - estimate_digits(estimate)))
    # The error of a coefficient near zero is relative to the others, each in the units of its column.
    scale = np.linalg.norm(estimate.coefficients * estimate.reported_norms)
    scale += estimate.equations.norms[estimate.response_column]
    floor = np.nan_to_num(_COEFFICIENT_TOLERANCE * scale / estimate.reported_norms[estimate.reported_slice])
    for key, solved in (("estimate", result.coef), ("se", result.se)):
        stored = np.array([getattr(row, key) for row in rows], dtype=np.float64)
        is_close = np.abs(stored - solved) <= relative_tolerance * (np.abs(solved) + floor)
        is_undefined = np.isnan(stored) & ~np.isfinite(solved)
        check_condition((is_close | is_undefined).all(), f"coefficients must give the {key} that the sums give")
