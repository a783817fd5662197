"""Convert partial fits with different transform states to one basis, if their bases span the same space."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from betahat.accumulation.merging.basis_changes import compute_polynomial_change, compute_spline_change
from betahat.accumulation.merging.partial_fit import PartialFit, widen_ranges
from betahat.accumulation.merging.rewriting import ColumnMap, MissingSumsError, change_basis
from betahat.encoding.design import Design
from betahat.encoding.powers import choose_power_bases
from betahat.encoding.transforms import TransformState, parse_transform_call
from betahat.encoding.transforms.moments import Center, Scale
from betahat.encoding.transforms.polynomial import Polynomial, build_power_state
from betahat.encoding.transforms.splines import BSpline
from betahat.errors import format_list
from betahat.execution.scan import reduce_pairwise
from betahat.formula.syntax import Node
from betahat.linalg.double_double import DoubleDouble
from betahat.linalg.gram import Gram
from betahat.linalg.rounding import RoundingBound
from betahat.linalg.types import Array


def merge_in_common_basis(partial_fits: Sequence[PartialFit], updating: bool) -> tuple[PartialFit, list[str]]:
    """Return the sum of the partial fits, and a note on any transforms that keep the state of the first.

    An update refits no transform except raw powers, whose basis is internal.
    """
    retained_labels = []
    for node in partial_fits[0].design.structure.transform_calls:
        transform, states = (
            parse_transform_call(node).transform,
            [partial_fit.design.transform_state[node] for partial_fit in partial_fits],
        )
        raw, state = getattr(transform, "raw", False), states[0]
        are_equal = all(_are_equal_states(state, other) for other in states)
        ranges = [other["range"] for other in states if "range" in other]
        is_widened = any(not np.array_equal(extent, ranges[0]) for extent in ranges)
        refitted = _refit_state(node, partial_fits) if not are_equal or (raw and is_widened) else None
        if refitted is None and not raw and (not are_equal or (updating and _depends_on_rows(node, state))):
            retained_labels.append(node.label)
        state = refitted or state
        if "range" in state:
            state = state | {"range": widen_ranges(*ranges)}
        partial_fits = [_convert_to_state(partial_fit, node, state) for partial_fit in partial_fits]
    total = reduce_pairwise((partial_fit.sums for partial_fit in partial_fits), add)
    assert total is not None
    note = (
        f"What was learned from the first rows stays as it was, for {format_list(retained_labels)}. "
        "A new fit of all the rows would learn other values."
    )
    return PartialFit(partial_fits[0].design, total), [note] if retained_labels else []


def _are_equal_states(first: TransformState, second: TransformState) -> bool:
    """The range is ignored, because it only affects extrapolation warnings."""
    return all(np.array_equal(first[name], second.get(name, ())) for name in first.keys() - {"range"})


def _depends_on_rows(node: Node, state: TransformState) -> bool:
    """Return whether any of the state depends on the training rows."""
    transform = parse_transform_call(node).transform
    if getattr(transform, "boundary", None) is not None:
        return getattr(transform, "df", None) is not None
    return transform.scalar or "range" in state


def _convert_to_state(partial_fit: PartialFit, node: Node, state: TransformState) -> PartialFit:
    design, statistics = partial_fit.design, partial_fit.sums
    if not _are_equal_states(design.transform_state[node], state):
        try:
            statistics = change_basis(statistics, design.structure, node, _compute_basis_change(design, node, state))
        except MissingSumsError:
            raise node.build_error(
                f"The fits cannot be merged, because {node.label} learned different values from their rows. "
                f"In each fit, {parse_transform_call(node).transform.explicit}. "
                "Or update() one fit with the other's rows."
            ) from None
    return PartialFit(replace(design, transform_state={**design.transform_state, node: state}), statistics)


def _compute_basis_change(design: Design, node: Node, new: TransformState) -> DoubleDouble:
    transform, old = parse_transform_call(node).transform, design.transform_state[node]
    if _is_top_level_call(design, node):
        if isinstance(transform, Polynomial | Center | Scale):
            return compute_polynomial_change(_get_recurrence(old), _get_recurrence(new))
        if isinstance(transform, BSpline) and np.array_equal(old["knots"][1:-1], new["knots"][1:-1]):
            return compute_spline_change(old["knots"], new["knots"], int(transform.degree))
    raise MissingSumsError


def _is_top_level_call(design: Design, node: Node) -> bool:
    """Return whether the call is not nested in another expression."""
    structure = design.structure
    arguments = (child for variable in structure.variables for child in variable.node.children)
    return not any(node in root.iter_nodes() for root in (*structure.formula.responses, *structure.offsets, *arguments))


def _get_recurrence(state: TransformState) -> TransformState:
    """center and scale are polynomials of degree 1."""
    if "mean" not in state:
        return state
    return build_power_state(1) | {"shift": state["mean"][None], "scale": 1 / state.get("sd", np.array(1.0))[None]}


def _refit_state(node: Node, partial_fits: Sequence[PartialFit]) -> TransformState | None:
    """Return the state fitted to all the rows, or None if the sums do not determine it."""
    design, transform = partial_fits[0].design, parse_transform_call(node).transform
    states = [partial_fit.design.transform_state[node] for partial_fit in partial_fits]
    if isinstance(transform, BSpline):
        low, high = widen_ranges(*(state["knots"][[0, -1]] for state in states))
        return states[0] | {"knots": np.concatenate([[low], states[0]["knots"][1:-1], [high]])}
    raw = getattr(transform, "raw", False)
    if raw and (monomial_state := next((state for state in states if "range" not in state), None)):
        return monomial_state
    main_effect_spans = [
        span for variables, span in design.structure.products.items() if [v.node for v in variables] == [node]
    ]
    # Transforms ignore precision weights, which cannot be removed from the sums.
    if (
        not main_effect_spans
        or not isinstance(transform, Polynomial | Center | Scale)
        or (design.options.weights and not raw)
    ):
        return None
    state = transform.learn(
        _PooledSample(
            node,
            [partial_fit for partial_fit in partial_fits if partial_fit.sums.n],
            np.append(0, main_effect_spans[0]),
        ),
        1,
    )
    design = choose_power_bases(replace(design, transform_state={**design.transform_state, node: state}))
    return design.transform_state[node]


@dataclass(frozen=True)
class _PooledSample:
    """The `TrainingSample` of a polynomial over all rows, from the sums of each partial fit in its own basis."""

    node: Node
    partial_fits: Sequence[PartialFit]
    columns: Array  # the ones, and that basis
    available = True

    def moments(self) -> Gram:
        recurrences = (
            _get_recurrence(partial_fit.design.transform_state[self.node]) for partial_fit in self.partial_fits
        )
        return self._sum_in_common_basis(
            [compute_polynomial_change(recurrence, build_power_state(1))[:, :2] for recurrence in recurrences]
        )

    def gram(self, columns: Callable[[Array], Sequence[Any]]) -> Gram:
        return self._sum_in_common_basis(
            [DoubleDouble(self._interpolate_columns(partial_fit, columns)) for partial_fit in self.partial_fits]
        )

    def quantiles(self, probabilities: Array, within: Array | None = None) -> Array:
        raise TypeError("Sums do not determine quantiles.")

    def _interpolate_columns(self, partial_fit: PartialFit, columns: Callable[[Array], Sequence[Any]]) -> Array:
        """Rounding here only affects the orthogonality of the new basis."""
        state, (low, high) = partial_fit.design.transform_state[self.node], self._get_extent(partial_fit)
        x = low + (high - low) * np.sin(np.linspace(0, np.pi / 2, 2 * len(self.columns))) ** 2
        basis = np.column_stack(
            [np.ones(len(x)), *parse_transform_call(self.node).transform.columns(state, [x], False)]
        )
        scales = np.where(basis.any(axis=0), np.abs(basis).max(axis=0), 1.0)
        return np.linalg.lstsq(basis / scales, np.column_stack([np.ones(len(x)), *columns(x)]))[0] / scales[:, None]

    def _get_extent(self, partial_fit: PartialFit) -> Array:
        state, gram, column = partial_fit.design.transform_state[self.node], partial_fit.sums.gram, self.columns[1]
        if "range" in state:
            return state["range"][:, 0]
        return state["mean"] + state.get("sd", 1.0) * np.array([gram.minimum[column], gram.maximum[column]])

    def _sum_in_common_basis(self, changes: list[DoubleDouble]) -> Gram:
        def change_products(partial_fit: PartialFit, change: DoubleDouble) -> DoubleDouble:
            return ColumnMap(np.indices(change.shape)[0], change).apply_to_products(
                partial_fit.sums.gram.products.take_submatrix(self.columns)
            )

        products = reduce(add, map(change_products, self.partial_fits, changes, strict=False))
        low, high = widen_ranges(*map(self._get_extent, self.partial_fits))
        # Callers use only the range of the argument itself.
        return Gram(products, np.array([1.0, low]), np.array([1.0, high]), RoundingBound.create_exact(len(products)))
