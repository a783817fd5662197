"""Select the rows that a fit uses, and raise errors for invalid values."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NoReturn

import numpy as np

from betahat import limits
from betahat.encoding import expressions
from betahat.encoding.design import Design
from betahat.encoding.inputs import Inputs
from betahat.encoding.logic import can_mask_missing
from betahat.encoding.masking import find_missing_inputs, list_maskable_columns
from betahat.encoding.transforms import TRANSFORMS
from betahat.errors import BetahatError, Option
from betahat.formula.syntax import Node
from betahat.linalg.types import Array
from betahat.sources.categorical import Categorical
from betahat.sources.temporal import format_quantity
lazy from betahat.encoding.subset import evaluate_condition


@dataclass(frozen=True)
class DroppedRows:
    """Counts of dropped rows, weighted by frequency."""

    incomplete: int = 0
    zero_weight: int = 0
    by_column: Counter[str] = field(default_factory=Counter)
    excluded: int = 0  # by the option `subset`

    def __bool__(self) -> bool:
        return bool(self.incomplete or self.zero_weight or self.excluded)

    def __add__(self, other: DroppedRows) -> DroppedRows:
        counts = self.incomplete + other.incomplete, self.zero_weight + other.zero_weight
        return DroppedRows(*counts, self.by_column + other.by_column, self.excluded + other.excluded)


def may_be_complete(design: Design, inputs: Inputs) -> bool:
    """Check the weights and categoricals. A missing value in another column makes the sums NaN, at no extra cost."""
    if design.options.subset is not None or design.imputes:
        return False
    if find_zero_weights(design, inputs) is not None:
        return False
    names = _list_checked_columns(design, inputs)
    return not names or all(inputs.find_missing(name) is None for name in names)


def select_usable_rows(design: Design, inputs: Inputs) -> tuple[Inputs, DroppedRows]:
    """Return the rows that are in the subset, are complete and have a nonzero weight."""
    inputs = inputs.with_preprocessing(design.preprocessing)
    if design.subset is None:
        return _select_complete_rows(design, inputs, find_missing_inputs(design, inputs, design.structure.expressions))
    is_excluded, is_unknown = evaluate_condition(design.subset, inputs)
    counts, selected = design.get_counts(inputs), np.flatnonzero(~is_excluded)
    excluded_count = int(np.count_nonzero(is_excluded))
    if counts is not None:
        # Excluded rows are not validated, so a count that is not positive and finite stands for one row.
        excluded_count = int(np.where((counts >= 1) & (counts < np.inf), counts, 1)[is_excluded].sum())
    inputs = inputs.take_rows(selected)
    missing_masks = find_missing_inputs(design, inputs, design.structure.expressions)
    for name in design.subset_only_columns:
        missing_masks.pop(name, None)
    for name in design.subset.list_columns() if is_unknown.any() else ():
        if name in inputs.values and (is_missing := inputs.find_missing(name)) is not None:
            missing_masks[name] = (is_missing & is_unknown[selected]) | missing_masks.get(name, False)
    inputs, dropped = _select_complete_rows(design, inputs, missing_masks)
    return inputs, replace(dropped, excluded=excluded_count)


def _select_complete_rows(
    design: Design, inputs: Inputs, missing_masks: dict[str, Array]
) -> tuple[Inputs, DroppedRows]:
    zero_weight_mask = find_zero_weights(design, inputs)
    if zero_weight_mask is not None:
        missing_masks = {name: mask & ~zero_weight_mask for name, mask in missing_masks.items()}
    elif not missing_masks:
        return inputs, DroppedRows()
    incomplete = (
        np.logical_or.reduce(list(missing_masks.values())) if missing_masks else np.zeros(inputs.row_count, dtype=bool)
    )
    if design.options.missing == "raise" and incomplete.any():
        row = int(incomplete.argmax())
        name = next(name for name, mask in missing_masks.items() if mask[row])
        location = inputs.format_location(row)
        remedy = t"Fill it in, or drop such rows with {Option('missing', 'drop')}."
        raise BetahatError(
            f"Column {name!r} has a missing value at {location}.", remedy, column=name, location=location
        )
    counts = design.get_counts(inputs)

    def count_rows(rows: Array) -> int:
        return int(np.count_nonzero(rows) if counts is None else np.nan_to_num(counts[rows], nan=1).sum())

    dropped = DroppedRows(
        count_rows(incomplete),
        0 if zero_weight_mask is None else int(np.count_nonzero(zero_weight_mask)),
        +Counter({name: count_rows(mask) for name, mask in missing_masks.items()}),
    )
    return inputs.take_rows(
        np.flatnonzero(~(incomplete if zero_weight_mask is None else incomplete | zero_weight_mask))
    ), dropped


def _list_checked_columns(design: Design, inputs: Inputs) -> list[str]:
    categorical_columns = [name for name, values in inputs.values.items() if isinstance(values, Categorical)]
    maskable_columns = filter(inputs.values.__contains__, list_maskable_columns(design.structure))
    return [*categorical_columns, *maskable_columns, *design.options.weight_columns, *design.options.required]


def find_zero_weights(design: Design, inputs: Inputs) -> Array | None:
    """Validate the weights and counts. Return the mask of rows with a zero, or None if there are none."""
    zero_mask = None
    for name in filter(inputs.values.__contains__, design.options.weight_columns):
        values = inputs.get_numbers(name)
        is_count = name == design.options.freq
        fractional = is_count and values.dtype.kind == "f"
        if values.min(initial=1) > 0 and values.max(initial=0) < np.inf and not fractional:
            continue
        is_invalid = (values < 0) | np.isinf(values) | (values > np.floor(values) if fractional else False)
        if is_invalid.any():
            rule = "Counts must be whole numbers" if is_count else "Weights must be finite"
            raise _build_value_error(inputs, name, int(is_invalid.argmax()), f"{rule}, zero or more.")
        if not values.all():
            zero_mask = values == 0 if zero_mask is None else zero_mask | (values == 0)
    return zero_mask


def _build_value_error(inputs: Inputs, name: str, row: int, remedy: str) -> BetahatError:
    location = inputs.format_location(row)
    cause = f"Column {name!r} is {inputs.format_value(name, row)} at {location}."
    return BetahatError(cause, remedy, column=name, location=location)


def iter_non_finite(design: Design, inputs: Inputs, nodes: tuple[Node, ...]) -> Iterator[tuple[Node, Array]]:
    """Yield each expression that is not finite, inner ones first, with the rows where it is not."""
    for node in nodes:
        is_invalid = np.zeros(inputs.row_count, dtype=bool)
        if _is_arithmetic(node, design, inputs):
            is_invalid = ~np.isfinite(expressions.evaluate_expression(node, inputs, design.transform_state))
        if not can_mask_missing(node):  # the operands of ifelse(x > 0, log(x), 0) may be invalid where it is not
            yield from iter_non_finite(design, inputs, node.children)
        if is_invalid.any():
            yield node, is_invalid


def _is_arithmetic(node: Node, design: Design, inputs: Inputs) -> bool:
    if node.kind == "name":
        return node.value in inputs.values and not isinstance(inputs.values[node.value], Categorical)
    if node.kind == "call":
        return node.value in expressions.FUNCTIONS or (node in design.transform_state and TRANSFORMS[node.value].scalar)
    return node.kind in ("sum", "binary", "chain")


def _format_input(design: Design, inputs: Inputs, name: str, row: int) -> str:
    if name in design.structure.formula.shifts and inputs.format_value(name, row) == "inf":
        return "undefined or infinite"
    if design.types[name].kind == "date":
        return format_quantity(inputs.get_numbers(name)[row], design.types[name])
    return inputs.format_value(name, row)


def raise_non_finite(design: Design, inputs: Inputs, nodes: tuple[Node, ...]) -> NoReturn:
    """Raise an error that explains why complete rows gave sums that are not finite."""
    if first_invalid := next(iter_non_finite(design, inputs, nodes), None):
        node, row = first_invalid[0], int(first_invalid[1].argmax())
        if node.is_shift:
            location = inputs.format_location(row)
            raise BetahatError(
                f"{node.label} is not a finite number at {location}: its argument is undefined or infinite in a period "
                "that it reads.",
                "Correct that period's values, mark them as missing, or change the formula.",
                location=location,
            )
        if node.kind == "name":
            raise _build_value_error(inputs, node.value, row, "Correct the value, or mark it as missing.")
        columns = [name for name in node.list_columns() if name in inputs.values]
        values = " and ".join(f"{name} is {_format_input(design, inputs, name, row)}" for name in columns)
        location = inputs.format_location(row)
        hint = " For values that can be zero, log1p() is defined." if node.is_call_to("log", "log2", "log10") else ""
        raise BetahatError(
            f"{node.label} is not a finite number at {location}{f', where {values}' if values else ''}.",
            f"Correct or remove the row, or change the formula.{hint}",
            column=columns[0] if len(columns) == 1 else None,
            location=location,
        )
    for node in (node for root in nodes for node in root.iter_nodes() if _is_arithmetic(node, design, inputs)):
        magnitudes = np.abs(expressions.evaluate_floats(node, inputs, design.transform_state))
        if magnitudes.max(initial=0) > limits.MAX_MAGNITUDE:
            raise_magnitude_error(node.label, magnitudes.max(), inputs.format_location(int(magnitudes.argmax())))
    raise_magnitude_error("A term of the model", np.inf)


def raise_magnitude_error(label: str, magnitude: float, location: str | None = None) -> NoReturn:
    subject = f"{label} (at {location})" if location else label
    raise BetahatError(
        f"{subject} reaches {magnitude:.3g} in size. Sums of squares need every column's largest value to lie between "
        f"{1 / limits.MAX_MAGNITUDE:.0e} and {limits.MAX_MAGNITUDE:.0e}.",
        "To fit it, change its units.",
        location=location,
    )
