"""fit_rolling: one regression for the window that ends at each row, as one table."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from numbers import Integral
from typing import Any, NoReturn, cast

import numpy as np
import polars as pl

from betahat.accumulation.grouped import find_grouped_rows
from betahat.accumulation.panel.source import add_shifted_columns
from betahat.accumulation.statistics import accumulate_statistics, raise_no_usable_rows
from betahat.accumulation.windows import WindowLength, Windows, parse_window
from betahat.encoding.design import Design, EncodedChunk
from betahat.encoding.inputs import Inputs
from betahat.encoding.noise import compute_noise_factors
from betahat.encoding.powers import choose_power_bases, compute_power_map
from betahat.encoding.screening import select_usable_rows
from betahat.encoding.transforms import TRANSFORMS, parse_transform_call
from betahat.encoding.transforms.base import OptionError
from betahat.errors import BetahatError, Option
from betahat.estimation.coefficient_tables import build_key_column
from betahat.estimation.equations import NormalEquations
from betahat.estimation.notes import issue_warnings
from betahat.estimation.reading_notes import collect_input_notes
from betahat.estimation.rolling import solve_windows
from betahat.estimation.solvers import select_solver
from betahat.estimation.solvers.ols import LeastSquaresSolver
from betahat.execution.collecting import CollectedSource
from betahat.execution.scan import Scan
from betahat.formula.syntax import Node
from betahat.formula.terms import parse_formula
from betahat.linalg.columns import Column
from betahat.linalg.double_double import DoubleDouble, round_to_float
from betahat.linalg.rounding import VALUE_NOISE
from betahat.linalg.types import Array
from betahat.model.options import open_with_options, parse_by
from betahat.model.types import TableLike
from betahat.options import MissingPolicy
from betahat.pipeline import accumulate_equations, fit_design, plan_design
from betahat.sources.categorical import Categorical
from betahat.sources.time_zones import parse_zone
lazy from betahat.prediction.design_matrix import check_matrix_size, expand_columns


def fit_rolling(
    formula: str,
    data: TableLike,
    window: int | str | timedelta | None,
    *,
    time: str | None = None,
    by: str | Sequence[str] | None = None,
    min_rows: int | None = None,
    weights: Any = None,
    freq: Any = None,
    entity: str | None = None,
    subset: str | None = None,
    levels: Mapping[str, Sequence[Any]] | None = None,
    missing: MissingPolicy = "drop",
    threads: int | None = None,
    progress: bool | None = None,
) -> pl.DataFrame:
    """Fit a formula to the window that ends at each row. The columns in use are held in memory.

    Parameters
    ----------
    formula, data
        As in `fit`, but without absorbed effects, or transforms that are fitted to the rows.
    window : int, str, timedelta or None
        A row count; a duration such as "90d", which covers the times in (t - duration, t]; or None to expand.
    time : str, optional
        The column that orders the rows. The default is the table's order.
    by : str or sequence of str, optional
        The columns whose groups each have their own windows.
    min_rows : int, optional
        The fewest usable rows that a window needs. The default is `window` if that is a row count, and otherwise one
        more than the number of coefficients.
    entity : str, optional
        The units within which lags are taken. The default is `by`, if that is one column.
    weights, freq, subset, levels, missing, threads, progress
        As in `fit`, except that `missing` cannot be "impute".

    Returns
    -------
    DataFrame
        A row for each row of `data`, in its order: the `by` and `time` columns, each coefficient, `se_<name>` for each,
        n and r2. An incomplete or singular window is NaN. Several responses give a dict of tables.

    Examples
    --------
    >>> table = bh.fit_rolling("y ~ x", {"x": [1, 2, 3, 4], "y": [1, 2, 4, 8]}, window=3)
    >>> table["x"].to_list()
    [nan, nan, 1.5, 3.0]
    """
    length, by_names = parse_window(window), () if by is None else parse_by(by)
    entity = by_names[0] if entity is None and len(by_names) == 1 else entity
    source, options = open_with_options(
        data, weights, freq, entity=entity, time=time, subset=subset, levels=levels, missing=missing, required=by_names
    )
    scan = add_shifted_columns(Scan(source, threads, progress), [parse_formula(formula)], options)
    design = _bind_time(_freeze_transforms(plan_design(formula, scan.source, options)), scan, length)
    table = CollectedSource.from_scan(scan, design.types)
    table_scan = Scan(table, threads, progress=False)
    # The sums of all rows validate the values, and determine the levels.
    statistics = accumulate_statistics(design, table_scan, exact=False)
    if not statistics.n:
        raise_no_usable_rows(statistics.dropped, can_impute=False)
    equations = _shift_raw_powers(NormalEquations.from_statistics(design, statistics), table_scan)
    min_rows = _resolve_min_rows(min_rows, length, equations.layout.column_count)
    issue_warnings(collect_input_notes(design, equations.layout, equations.sums, table_scan))
    tables = _build_tables(equations, design.read_inputs(table.get_chunk()), length, by_names, min_rows, threads)
    return cast("pl.DataFrame", tables) if len(tables) > 1 else next(iter(tables.values()))


@dataclass(frozen=True)
class _UnavailableSample:
    """A `TrainingSample` without rows. A state that is fitted to all of them would carry later rows into a window."""

    node: Node
    available: bool = False

    def _raise_unavailable(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise self.node.build_error(
            f"{self.node.label} is fitted to all the rows, so each window would depend on later ones.",
            f"In a rolling fit, {TRANSFORMS[self.node.value].explicit}.",
        )

    moments = gram = quantiles = _raise_unavailable


def _freeze_transforms(design: Design) -> Design:
    if design.structure.absorbed:
        raise BetahatError(
            "A rolling fit cannot absorb a categorical.", t"Make it a term, or pass it as {Option('by')}."
        )
    if type(select_solver(design)) is not LeastSquaresSolver:
        raise BetahatError("A rolling fit cannot have instruments or a penalty.", "Call fit on each window's rows.")
    if design.imputes:
        raise BetahatError(
            t"{Option('missing', 'impute')} would carry the means of later rows into each window.",
            t"Use {Option('missing', 'drop')}, with a lower {Option('min_rows')}.",
        )
    for variable in design.structure.pooled_variables:
        raise variable.node.build_error("min_count counts later rows too.", "In a rolling fit, merge the levels first.")
    states = {}
    for node in design.structure.transform_calls:
        transform, arguments = parse_transform_call(node)
        try:
            states[node] = transform.learn(_UnavailableSample(node), len(arguments))
        except OptionError as error:
            raise node.annotate_error(error.extend_message(f"In {node.label}, ")) from None
    return replace(design, transform_state=states)


def _shift_raw_powers(equations: NormalEquations, scan: Scan) -> NormalEquations:
    """Take raw powers about the value nearest to zero. This changes only the rounding, so it may use later rows."""
    design = equations.design
    nodes = [variable.node for variable in design.structure.variables if getattr(variable.basis, "raw", False)]
    if not nodes:
        return equations
    states, fitted_states = dict(design.transform_state), fit_design(design, scan).transform_state
    for node in nodes:
        extent = fitted_states[node]["range"]
        states[node] = states[node] | {"shift": states[node]["shift"] + np.clip(0, *extent), "range": extent}
    return accumulate_equations(choose_power_bases(replace(design, transform_state=states)), scan, exact=False)


def _bind_time(design: Design, scan: Scan, length: WindowLength) -> Design:
    """Return the design that also reads the time column, and drops the rows in which it is missing."""
    source, options, time = scan.source, design.options, design.options.time
    time_type = None if time is None else design.types.get(time) or source.get_column_type(source.resolve_name(time))
    if isinstance(length, str) and (time_type is None or time_type.kind not in ("date", "duration")):
        raise BetahatError(
            t"{Option('window', length)} is a duration, so {Option('time')} must name a column of dates or times.",
            "Otherwise, give the window as a row count.",
        )
    if time is None or time_type is None:
        return design
    options = replace(options, required=(*options.required, time))
    return replace(design, types={**design.types, time: time_type}, options=options)


def _resolve_min_rows(min_rows: Any, length: WindowLength, column_count: int) -> int:
    if isinstance(length, int) and length < column_count:
        raise BetahatError(
            t"{Option('window', length)} has fewer rows than the {column_count} coefficients.", "Widen it."
        )
    if min_rows is None:
        return length if isinstance(length, int) else column_count + 1
    if isinstance(min_rows, bool) or not isinstance(min_rows, Integral) or not 0 < int(min_rows) < 2**62:
        raise BetahatError(t"{Option('min_rows')} must be a whole number of 1 or more, not {min_rows!r}.")
    if isinstance(length, int) and int(min_rows) > length:
        raise BetahatError(t"{Option('min_rows', min_rows)} exceeds {Option('window', length)}.", "Lower it.")
    return max(int(min_rows), column_count)


def _build_tables(
    equations: NormalEquations,
    inputs: Inputs,
    length: WindowLength,
    by: tuple[str, ...],
    min_rows: int,
    threads: int | None,
) -> dict[str, pl.DataFrame]:
    design, layout, time = equations.design, equations.layout, equations.design.options.time
    key_names = tuple(dict.fromkeys(by if time is None else (*by, time)))
    names = _list_result_names(layout.names)
    keyed_rows = used_rows = inputs
    if equations.sums.dropped:
        keyed_rows = inputs.take_rows(np.flatnonzero(find_grouped_rows(design, inputs, key_names)))
        used_rows = select_usable_rows(design, inputs)[0]
    windows = used_windows = Windows.from_inputs(keyed_rows, length, by, time, design.types.get(time or ""))
    if used_rows.kept is not None:
        used_windows = windows.select_rows(used_rows.kept, inputs.row_count)
    counts, weights = used_windows.count_rows(design.get_counts(used_rows)), design.compute_weights(used_rows)

    encoded = design.encode_inputs(used_rows, precise=True)
    dense, power_map = encoded.dense, compute_power_map(design, layout)
    if design.structure.factors:
        check_matrix_size("The design matrix", used_rows.row_count, layout.column_count)
        predictors = _expand_predictors(equations, encoded)
    else:
        predictors = [dense[column] for column in layout.indexes.dense_columns]
    constant = [] if design.structure.intercept else dense[:1]
    keys, tables = [_build_key_series(design, inputs, name, {*names, *key_names}, names) for name in key_names], {}
    for target, response in enumerate(design.structure.formula.responses, design.structure.dense_predictor_count):
        noise_factors = compute_noise_factors(layout, design, equations.sums.gram.products.hi, target)
        tolerances = VALUE_NOISE * np.append(noise_factors, np.ones(len(constant)))
        columns = [*predictors, dense[target], *constant]
        *estimates, r2 = solve_windows(
            columns,
            weights,
            tolerances,
            len(predictors),
            power_map,
            used_windows,
            counts,
            min_rows,
            length is None,
            threads,
        )
        results = _restore_order([*estimates, counts, r2], windows.order, inputs.row_count)
        tables[response.label] = pl.DataFrame([*keys, *map(pl.Series, names, results, strict=True)])
    return tables


def _expand_predictors(equations: NormalEquations, encoded: EncodedChunk) -> list[Column]:
    """Return the model's columns, in double-double if any dense column is."""
    (ones, *numbers), zeros = encoded.dense, np.zeros(encoded.inputs.row_count)

    def expand_values(values: Iterable[Array]) -> Array:
        chunk = replace(encoded, dense=[ones, *values])
        return expand_columns(equations, chunk, range(equations.layout.column_count)).T

    highs = expand_values(map(round_to_float, numbers))
    if not any(isinstance(column, DoubleDouble) for column in numbers):
        return list(highs)
    lows = expand_values(column.lo if isinstance(column, DoubleDouble) else zeros for column in numbers)
    # The indicators come from the ones, and have no low parts.
    return list(map(DoubleDouble, highs, lows - expand_values([zeros] * len(numbers)), strict=True))


def _list_result_names(terms: Sequence[str]) -> list[str]:
    """A coefficient whose name is taken by a statistic gets a trailing underscore."""
    statistics = [*(f"se_{term}" for term in terms), "n", "r2"]
    names = [*(f"{term}_" if term in statistics else term for term in terms), *statistics]
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise BetahatError(
            f"Two columns of the result would both be named {name!r}.", "Rename the column of that name."
        )
    return names


def _build_key_series(
    design: Design, inputs: Inputs, name: str, taken_names: set[str], results: list[str]
) -> pl.Series:
    values, output_name = inputs.values[name], name
    while output_name in (results if output_name == name else taken_names):
        output_name += "_"
    if isinstance(values, Categorical):
        levels, codes = values.levels, values.codes
    else:
        is_present = values == values
        levels, codes = values[is_present], np.where(is_present, np.cumsum(is_present) - 1, -1)
    indexes = pl.Series(codes).cast(pl.UInt32, strict=False)  # -1 becomes null
    column_type = design.types[name]
    series = build_key_column(output_name, levels, column_type).gather(indexes)
    if column_type.kind != "date" or not column_type.time_zone:
        return series
    # Polars cannot represent a fixed offset such as +05:30.
    zone_name = column_type.time_zone if parse_zone(column_type.time_zone).utcoffset(None) is None else "UTC"
    return series.cast(pl.Datetime("us")).dt.replace_time_zone("UTC").dt.convert_time_zone(zone_name)


def _restore_order(columns: list[Array], order: Array | None, row_count: int) -> list[Array]:
    """Move element i of each column to row order[i]. Other rows get NaN, or 0 in a column of integers."""
    if order is None:
        return columns
    restored = [np.full(row_count, np.nan if column.dtype.kind == "f" else 0) for column in columns]
    for target, column in zip(restored, columns, strict=True):
        target[order] = column
    return restored
