"""The variance of a prediction in SQL. It mirrors `Predictor._append_limits`."""

from itertools import combinations_with_replacement
from math import prod
from typing import Any

import numpy as np

from betahat.encoding.design import EncodedChunk
from betahat.encoding.inputs import Inputs
from betahat.errors import BetahatError, Option
from betahat.estimation.row_maps import CodedRows, RowMap
from betahat.inference.result import FitResult
from betahat.linalg.types import Array
from betahat.serialization.sql.rows import SqlRows
from betahat.serialization.sql.syntax import Sql, build_literal, build_sum, fill_template, multiply
from betahat.sources.categorical import Categorical
from betahat.sources.source import Chunk


def build_variance(rows: SqlRows, result: FitResult, interval: str) -> Sql:
    estimate = result.estimate
    addends = [_build_coefficient_variance(rows, result)]
    if estimate.equations.fixed_effects.terms:
        addends.append(multiply(estimate.variance, _build_absorbed_leverage(rows)))
    if interval == "prediction":
        name = estimate.design.options.weights
        weight = 1.0 if name is None else rows.translator.reader.read_numbers(name)
        template = "CASE WHEN w > 0 THEN variance / NULLIF(w, 0) END"
        addends.append(fill_template(template, w=weight, variance=estimate.variance))
    return build_sum(addends)


def _build_squares(rows: SqlRows, weights: Array) -> list[Sql]:
    """Return the square of the row's product with each column of `weights` on the working columns."""
    products = map(rows.query.store_value, rows.multiply_weights(RowMap.from_weights(rows.equations, weights)))
    return [multiply(product, product.copy()) for product in products]


def _build_coefficient_variance(rows: SqlRows, result: FitResult) -> Sql:
    whitener, covariance, query = result.estimate.whitener, result.covariance, rows.query
    if covariance.satterthwaite is not None:
        raise BetahatError(
            "Under CR2 the degrees of freedom differ by row, and SQL has no quantile of the t distribution.",
            t"For intervals, export a model with another {Option('vcov')}.",
        )
    if covariance.middle is None:
        return multiply(covariance.scale, build_sum(_build_squares(rows, whitener)))
    whitener = whitener[:, whitener.shape[1] - len(covariance.middle) :]
    if not np.isfinite(covariance.middle).all():
        return build_literal(np.nan)
    eigenvalues, vectors = np.linalg.eigh(covariance.middle)
    squares = _build_squares(rows, whitener @ vectors)
    unknown = [] if covariance.unknown is None else _build_squares(rows, whitener @ covariance.unknown.T)
    return query.apply_template(
        "CASE WHEN unknown_norm > 1e-14 * norm OR v < floor_value * norm THEN NULL WHEN v < 0 THEN 0 ELSE v END",
        v=build_sum(map(multiply, eigenvalues, squares, strict=True)),
        norm=build_sum(square.copy() for square in squares),
        unknown_norm=build_sum(unknown),
        floor_value=covariance.variance_floor,
    )


def _build_absorbed_leverage(rows: SqlRows) -> Sql:
    """In each combination of absorbed levels, the leverage is a quadratic form in 1 and the standardized slopes."""
    equations, query = rows.equations, rows.query
    layout, fixed_effects = equations.layout, equations.fixed_effects
    grouping = tuple(sorted(fixed_effects.factors))
    columns = sorted({0, *(term.column for term in fixed_effects.terms)})
    group_count, gram = prod(layout.get_shape(grouping)), equations.sums.gram
    pairs = list(combinations_with_replacement(range(len(columns)), 2))
    query.check_capacity(group_count * len(pairs))
    low, high = gram.minimum[columns], gram.maximum[columns]
    centers, scales = (low + high) / 2, np.where(high > low, (high - low) / 2, 1.0)
    # Each column of `basis` holds the dense values of one coordinate of the quadratic form.
    basis = np.diag(scales)
    basis[:, 0] = centers
    codes = np.zeros((len(layout.codings), group_count), np.int64)
    codes[list(grouping)] = np.indices(layout.get_shape(grouping)).reshape(len(grouping), -1)

    def compute_leverage(values: Array) -> Any:
        dense = np.zeros((len(rows.dense), 1))
        dense[columns, 0] = values
        dense_columns: list[Any] = [np.broadcast_to(value, group_count) for value in dense]
        factors = [Categorical(factor_codes, np.zeros(0)) for factor_codes in codes]
        inputs = Inputs(Chunk(0, group_count, dict[str, Array]().__getitem__), {}, group_count)
        return fixed_effects.compute_leverage(CodedRows(layout, EncodedChunk(inputs, dense_columns, factors, None)))

    squares = [compute_leverage(values) for values in basis.T]
    table = [
        squares[i] if i == j else compute_leverage(basis[:, i] + basis[:, j]) - squares[i] - squares[j]
        for i, j in pairs
    ]
    coordinates = [build_literal(1.0)] + [
        query.store_value(fill_template("(x - center) / scale", x=rows.dense[column], center=center, scale=scale))
        for column, center, scale in zip(columns[1:], centers[1:], scales[1:], strict=True)
    ]
    entries = rows.look_up_groups(grouping, np.column_stack(table))
    leverage = build_sum(
        fill_template("entry * a * b", entry=entry, a=coordinates[i], b=coordinates[j])
        for entry, (i, j) in zip(entries, pairs, strict=True)
    )
    if not equations.design.imputes:
        return leverage
    # The average of all absorbed levels is the mean of the training rows. That of only some has no known variance.
    return query.apply_template(
        "CASE WHEN unseen = 0 THEN leverage WHEN unseen = total THEN mean_leverage END",
        unseen=rows.count_unseen_absorbed(),
        leverage=leverage,
        total=len(grouping),
        mean_leverage=equations.norms[0] ** -2 if len(columns) == 1 else np.nan,
    )
