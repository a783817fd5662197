"""Sums over the training rows of products of operands: from the fit's statistics if they suffice, else in one pass."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial, reduce
from itertools import combinations, product
from math import prod

import numpy as np

from betahat.accumulation.group_tables import GroupTables
from betahat.encoding.variables import Variable
from betahat.estimation.estimate import Estimate
from betahat.estimation.levels import resolve_levels
from betahat.execution.scan import add_tuples
from betahat.inference.marginal.operands import Operand
from betahat.inference.training import FittedRows, TrainingRows
from betahat.linalg.types import Array

type Product = tuple[Operand, ...]


@dataclass(eq=False)
class TrainingMoments:
    """Each row counts once, or `freq` times. As in emmeans and marginaleffects, precision weights do not count."""

    estimate: Estimate
    get_training: Callable[[], TrainingRows]
    # Count the precision weights after all, which is all that a weighted fit without its rows can do.
    weighted: bool = False
    _cache: dict[Product, Array] = field(default_factory=dict)

    def load_sums(self, products: Iterable[Product]) -> None:
        """Cache these sums, with at most one pass over the rows."""
        pending = []
        for operands in dict.fromkeys(products):
            if operands not in self._cache:
                if (sums := self.read_statistics(operands)) is None:
                    pending.append(operands)
                else:
                    self._cache[operands] = sums
        if pending:
            names = {name for operands in pending for o in operands if (name := o.variable.column)}
            extra_columns = sorted(names - self.estimate.design.types.keys())
            floats_per_row = sum(
                o.column_count for o in {o for operands in pending for o in operands} if o.coding is None
            )
            totals = self.get_training().map_reduce(
                partial(_sum_chunk, pending, extra_columns), add_tuples, extra_columns, floats_per_row + 4
            )
            self._cache |= zip(pending, totals, strict=True)

    def get_sums(self, operands: Product) -> Array:
        """Return an array with an axis for each operand: its columns, or its levels."""
        self.load_sums([operands])
        return self._cache[operands]

    @cached_property
    def _tables(self) -> GroupTables | None:
        return resolve_levels(self.estimate.design, self.estimate.equations.sums.tables)[1]

    @cached_property
    def _all_tables(self) -> GroupTables | None:
        return self._tables and self._tables.convert_explicit()

    @cached_property
    def _products(self) -> dict[frozenset[Variable], tuple[Variable, ...]]:
        return {frozenset(variables): variables for variables in self.estimate.design.structure.products}

    def read_statistics(self, operands: Product) -> Array | None:
        """Return the sums, or None if the sufficient statistics do not determine them."""
        design, statistics = self.estimate.design, self.estimate.equations.sums
        if design.options.weights is not None and not self.weighted:
            return None if operands else np.array(float(statistics.n))
        numbers = [operand.variable for operand in operands if operand.coding is None]
        factors = [operand.variable for operand in operands if operand.coding is not None]
        if any(o.overrides or o.derivative_column for o in operands) or not {*factors} <= {*design.structure.factors}:
            return None
        # The statistics hold cross-products, so the numbers may be split between two dense products.
        for left in (frozenset(subset) for count in range(len(numbers) + 1) for subset in combinations(numbers, count)):
            if left in self._products and (right := frozenset(numbers) - left) in self._products:
                rows, columns = (self._index_dense(self._products[subset], numbers) for subset in (left, right))
                sums = (
                    self._read_group_sums(factors, rows, columns)
                    if factors
                    else statistics.gram.products.hi[rows, columns]
                )
                if sums is not None:
                    return _order_axes(np.asarray(sums), operands)
        return None

    def _index_dense(self, variables: tuple[Variable, ...], numbers: list[Variable]) -> Array:
        """Return the dense column indices of a product, with an axis for each of `numbers`."""
        axes = [*variables, *(number for number in numbers if number not in variables)]
        shape = [number.column_count if number in variables else 1 for number in axes]
        indices = np.array(self.estimate.design.structure.products[variables]).reshape(shape, order="F")
        return indices.transpose([axes.index(number) for number in numbers])

    def _read_group_sums(self, factors: list[Variable], rows: Array, columns: Array) -> Array | None:
        structure, tables = self.estimate.design.structure, self._all_tables if len(factors) > 1 else self._tables
        assert tables is not None
        keys, indices = structure.compute_pair_keys(rows, columns), tuple(map(structure.factors.index, factors))
        for grouping in sorted(tables.pair_keys, key=len):
            if {*indices} <= {*grouping} and np.isin(keys, tables.pair_keys[grouping]).all():
                table, sums = tables.sums[grouping], np.zeros(self.estimate.layout.get_shape(indices) + keys.shape)
                group_indices = tuple(table.get_codes()[grouping.index(index)] for index in indices)
                np.add.at(sums, group_indices, table.sums.hi[:, tables.pair_keys[grouping].searchsorted(keys)])
                return sums
        return None

    def compute_means(self, variables: Sequence[Variable]) -> list[Array]:
        """Return the column means of each numeric variable."""
        products = [(Operand(variable),) for variable in variables]
        self.load_sums(products)
        return [self.get_sums(operands) / self.get_sums(()) for operands in products]


def _order_axes(sums: Array, operands: Product) -> Array:
    """Reorder axes from categoricals first, then numbers, to the order of `operands`."""
    order = sorted(range(len(operands)), key=lambda index: operands[index].coding is None)
    return sums.transpose(np.argsort(order).tolist())


def _sum_chunk(products: list[Product], extra_columns: list[str], rows: FittedRows) -> tuple[Array, ...]:
    columns = {**rows.inputs.values, **{name: rows.read_column(name).values[name] for name in extra_columns}}
    inputs = replace(rows.inputs, values=columns)
    values = {
        o: o.evaluate(inputs, rows.estimate.design.transform_state) for o in {o for item in products for o in item}
    }
    results = []
    for operands in products:
        factors, numbers = [o for o in operands if o.coding is not None], [o for o in operands if o.coding is None]
        counts, group_indices = (
            np.ones(rows.row_count) if rows.counts is None else rows.counts,
            np.zeros(rows.row_count, np.intp),
        )
        for factor in factors:  # a row without a level is in no group
            counts, group_indices = (
                counts * (values[factor] >= 0),
                group_indices * factor.column_count + values[factor].clip(0),
            )
        group_count = prod(factor.column_count for factor in factors)
        sums = [
            np.bincount(group_indices, reduce(np.multiply, combination, counts), group_count)
            for combination in product(*(values[number] for number in numbers))
        ]
        results.append(_order_axes(np.array(sums).T.reshape([o.column_count for o in (*factors, *numbers)]), operands))
    return tuple(results)
