"""The passes before a fit that compute the means to impute, and count the levels to pool."""

from collections import Counter
from dataclasses import replace
from functools import partial

import numpy as np

from betahat.encoding.dates import parse_text_dates
from betahat.encoding.design import Design
from betahat.encoding.expressions import list_date_operands
from betahat.encoding.inputs import Inputs
from betahat.encoding.preprocessing import Preprocessing
from betahat.encoding.screening import select_usable_rows
from betahat.encoding.variables import Variable
from betahat.errors import BetahatError, Option
from betahat.execution.scan import Scan
from betahat.linalg.types import Array
from betahat.sources.categorical import Categorical, format_level_names
from betahat.sources.source import Chunk


def fit_imputation(design: Design, scan: Scan) -> Design:
    """Return the design with the means of the rows in use, indicator terms, and no terms of empty columns."""
    if scan.source.single_pass:
        raise BetahatError(
            t"{Option('missing', 'impute')} needs a pass for the means, but this stream can be read only once.",
            "Pass a file, a frame or a list of frames.",
        )
    structure, names = design.structure, list(design.types)
    if structure.instruments:
        raise BetahatError(
            t"{Option('missing', 'impute')} cannot be used with instruments, as it would bias the estimate.",
            t"Use {Option('missing', 'drop')}.",
        )
    numeric_columns = [name for name in design.predictor_types if name in structure.numeric_columns]
    totals = scan.map_reduce(design.types, len(names), partial(_sum_columns, design, numeric_columns))
    if totals is None or not totals.any():
        return design  # the accumulation reports why there are no rows
    missing_counts, value_counts, sums = (dict(zip(names, row, strict=True)) for row in totals.tolist())
    optional_columns = design.imputed_columns - design.subset_only_columns
    earlier = design.preprocessing or Preprocessing()
    preprocessing = Preprocessing(
        means={name: sums[name] / value_counts[name] for name in numeric_columns if value_counts[name]},
        categoricals=tuple(name for name in design.predictor_types if name in structure.label_columns),
        empty_columns=(
            *earlier.empty_columns,
            *(name for name in names if name in optional_columns and not value_counts[name]),
        ),
        missing_counts={
            name: int(missing_counts[name])
            for name in design.predictor_types
            if missing_counts[name] and value_counts[name]
        },
    )
    return design.with_preprocessing(preprocessing)


def _sum_columns(design: Design, numeric_columns: list[str], chunk: Chunk) -> Array:
    """Return three rows, with a column for each of `design.types`: missing count, value count and sum."""
    inputs = select_usable_rows(design, design.read_inputs(chunk))[0]
    counts = design.get_counts(inputs)
    counts = np.ones(inputs.row_count) if counts is None else counts
    totals, row_count = np.zeros((len(design.types), 3)), counts.sum()
    for total, name in zip(totals, design.types, strict=True):
        is_missing = inputs.find_missing(name)
        total[0] = 0 if is_missing is None else counts[is_missing].sum()
        total[1] = row_count - total[0]
        if name in numeric_columns:
            # The accumulation reports an infinite value with its location.
            values = _read_numbers(design, inputs, name)
            total[2] = (counts * np.where(np.isfinite(values), values, 0)).sum()
    return totals.T


def _read_numbers(design: Design, inputs: Inputs, name: str) -> Array:
    if isinstance(inputs.values[name], Categorical):
        nodes = (node for root in design.structure.expressions for node in root.iter_nodes())
        if any(
            operand.kind == "name" and operand.value == name for node in nodes for operand in list_date_operands(node)
        ):
            return parse_text_dates(inputs, name)
    return inputs.get_numbers(name)


def fit_pooling(design: Design, scan: Scan) -> Design:
    """Return the design with the levels that have at least `min_count` rows in use."""
    variables = design.structure.pooled_variables
    if scan.source.single_pass:
        raise variables[0].node.build_error(
            "min_count needs a pass to count the levels, but this stream can be read only once.",
            "Pass a file, a frame or a list of frames.",
        )
    counts = scan.map_reduce(design.types, len(design.types), partial(_count_levels, design, variables)) or Counter()
    frequent_levels, pooled_counts = {}, {}
    for variable in variables:
        is_frequent = {name: n >= variable.min_count for (label, name), n in counts.items() if label == variable.label}
        if not all(is_frequent.values()):
            frequent_levels[variable.label] = sorted(filter(is_frequent.get, is_frequent))
            pooled_counts[variable.label] = len(is_frequent) - sum(is_frequent.values())
    preprocessing = design.preprocessing or Preprocessing()
    return replace(
        design, preprocessing=replace(preprocessing, frequent_levels=frequent_levels, pooled_counts=pooled_counts)
    )


def _count_levels(design: Design, variables: tuple[Variable, ...], chunk: Chunk) -> Counter[tuple[str, str]]:
    """Return the row count for each variable's label and level name."""
    inputs = select_usable_rows(design, design.read_inputs(chunk))[0]
    counts: Counter[tuple[str, str]] = Counter()
    for variable in variables if inputs.row_count else ():
        values = variable.compute_categorical(inputs, design.transform_state)
        row_counts = np.bincount(values.codes.astype(np.intp) + 1, design.get_counts(inputs), len(values.levels) + 1)
        for name, row_count in zip(format_level_names(values.levels), row_counts[1:].tolist(), strict=True):
            counts[variable.label, name] = int(row_count)
    return +counts
