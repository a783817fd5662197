"""The query that computes what a `Predictor` does."""

from collections.abc import Sequence

from betahat.errors import BetahatError, check_choice, format_list
from betahat.estimation.estimability import ESTIMABILITY_TOLERANCE
from betahat.estimation.fixed_effects.base import CONNECTIVITY_TOLERANCE
from betahat.estimation.row_maps import RowMap
from betahat.inference.original_scale import LOGARITHMS, OriginalScale
from betahat.prediction.predictor import Predictor
from betahat.serialization.sql.dialects import DIALECTS
from betahat.serialization.sql.functions import apply_function, keep_finite, replace_nan
from betahat.serialization.sql.intervals import build_variance
from betahat.serialization.sql.query import Query
from betahat.serialization.sql.rows import SqlRows
from betahat.serialization.sql.syntax import Sql, build_conjunction, build_sum, fill_template


def export_query(predictor: Predictor, table: str | Sequence[str], dialect: str) -> str:
    """Return a query for the columns of `table`, followed by `prediction` and any limits."""
    check_choice("dialect", dialect, list(DIALECTS))
    estimate = predictor.result.estimate
    structure = estimate.design.structure
    if shifted_names := [name for name in structure.predictor_columns if name in structure.formula.shifts]:
        raise BetahatError(
            f"The query reads one row at a time, so it cannot compute {format_list(shifted_names)}.",
            "Store each lag, lead or difference as a column, and fit on those columns.",
        )
    query = Query(_parse_table_name(table), dialect)
    rows = SqlRows(query, estimate.equations)
    offsets = map(rows.translator.translate_node, structure.offsets)
    value = keep_finite(query, build_sum([*rows.multiply_weights(RowMap.from_estimate(estimate)), *offsets]))
    conditions = [fill_template("x IS NOT NULL", x=x) for x in rows.list_required_values()] + _list_connected_tests(
        rows
    )
    unaliased = [
        fill_template("ABS(x) <= tolerance", x=rows.multiply_weights(dependency)[0], tolerance=ESTIMABILITY_TOLERANCE)
        for dependency in (predictor.dependencies if predictor.interval or not estimate.design.imputes else ())
    ]
    # Under imputation, a row that needs an aliased coefficient lacks only its limits.
    value = query.store_value(_keep_where(value, conditions if estimate.design.imputes else conditions + unaliased))
    outputs = {"prediction": value}
    if predictor.interval:
        variance = build_variance(rows, predictor.result, predictor.interval)
        variance = replace_nan(query, _keep_where(variance, unaliased if estimate.design.imputes else []))
        root = query.store_value(apply_function(query, "sqrt", variance))
        for name, critical in (("lower", -predictor.critical_value), ("upper", predictor.critical_value)):
            outputs[name] = fill_template("x + t * root", x=value, t=critical, root=root)
    if scale := predictor.scale:
        for name, value in outputs.items():
            is_quantile = name != "prediction" and predictor.interval == "prediction"
            outputs[name] = _invert_transform(query, scale, value, 0.0 if is_quantile else float(scale.variance))
    return query.format_query(outputs)


def _parse_table_name(table: str | Sequence[str]) -> Sequence[str]:
    parts = table.split(".") if isinstance(table, str) else table
    if not (isinstance(parts, list | tuple) and parts and all(isinstance(part, str) and part for part in parts)):
        raise BetahatError(f"table must be a name such as 'houses' or 'sales.houses', not {table!r}.")
    return parts


def _keep_where(value: Sql, conditions: list[Sql]) -> Sql:
    if not conditions:
        return value
    return fill_template("CASE WHEN test THEN x END", test=build_conjunction(conditions), x=value)


def _list_connected_tests(rows: SqlRows) -> list[Sql]:
    """Return the conditions under which the training rows connect a row's absorbed levels."""
    if not (lookups := rows.equations.fixed_effects.list_null_lookups()):
        return []
    template = "ABS(x) <= tolerance" + " OR unseen > 0" * rows.equations.design.imputes
    return [
        fill_template(
            template, x=build_sum(terms), tolerance=CONNECTIVITY_TOLERANCE, unseen=rows.count_unseen_absorbed()
        )
        for terms in rows.list_lookup_addends(lookups, lookups[0][2].shape[1])
    ]


def _invert_transform(query: Query, scale: OriginalScale, value: Sql, variance: float) -> Sql:
    if scale.function == "sqrt":
        return query.apply_template("CASE WHEN x > 0 THEN x * x WHEN x <= 0 THEN 0 END + v", x=value, v=variance)
    base = LOGARITHMS[scale.function]
    exponent = fill_template("base * x + shift", base=base, x=value, shift=base**2 * variance / 2)
    return apply_function(query, "expm1" if scale.function == "log1p" else "exp", exponent)
