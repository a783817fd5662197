"""The encoded row in SQL, and its products with weights. It mirrors `CodedRows` and `RowMap`."""

from collections.abc import Iterable
from math import prod

import numpy as np

from betahat.encoding.masking import iter_consumers, list_maskable_columns
from betahat.encoding.preprocessing import Preprocessing
from betahat.encoding.structure import Grouping
from betahat.encoding.variables import Variable
from betahat.estimation.equations import NormalEquations
from betahat.estimation.fixed_effects.base import Lookup
from betahat.estimation.level_averages import append_averages
from betahat.estimation.row_maps import RowMap
from betahat.linalg.types import Array
from betahat.serialization.sql.expressions import Translator
from betahat.serialization.sql.factors import encode_factor
from betahat.serialization.sql.query import Query
from betahat.serialization.sql.syntax import Sql, build_literal, build_sum, cast_to_double, fill_template, multiply


class SqlRows:
    def __init__(self, query: Query, equations: NormalEquations) -> None:
        self.query, self.equations = query, equations
        design, structure = equations.design, equations.design.structure
        self.translator = Translator(query, design, design.preprocessing or Preprocessing())
        numbers = {v: self._translate_variable(v) for v in structure.variables if not v.categorical}
        self.dense: list[Sql] = [build_literal(1.0)]
        for first, *others in filter(None, structure.products):
            columns = numbers[first]
            for variable in others:
                columns = [multiply(left, right) for right in numbers[variable] for left in columns]
            self.dense += map(query.store_value, columns)
        self.codes = [
            cast_to_double(0)
            if factor in structure.instrument_variables
            else encode_factor(self.translator, factor, coding)
            for factor, coding in zip(structure.factors, equations.layout.codings, strict=True)
        ]

    def _translate_variable(self, variable: Variable) -> list[Sql]:
        if variable in self.equations.design.structure.instrument_variables:
            return [build_literal(0.0)] * variable.column_count
        translator = self.translator
        columns = (
            translator.translate_basis(variable.node) if variable.basis else [translator.translate_node(variable.node)]
        )
        return list(map(self.query.store_value, columns))

    def list_required_values(self) -> list[Sql]:
        """Return the values without which a row has no prediction, even if the arithmetic gives one."""
        design = self.equations.design
        roots = () if design.imputes else design.structure.predictor_expressions
        consumers = (node for root in roots if design.transform_state for node in iter_consumers(root))
        names = {node.value for node in consumers if node.kind == "name"} & design.structure.numeric_columns
        maskable_names = [
            name for name in list_maskable_columns(design.structure) if name in names & design.types.keys()
        ]
        return [*self.codes, *map(self.translator.reader.read_numbers, maskable_names)]

    def multiply_weights(self, row_map: RowMap) -> list[Sql]:
        """Return a sum for each column of the weights."""
        weights, shifts = row_map.weights[: len(self.dense)], self.equations.shifts
        self.query.check_capacity(self.equations.fixed_effects.level_count * weights.shape[1])
        lookups = row_map.list_lookups(row_map.weights) + row_map.list_absorbed_lookups(row_map.weights)
        addends = self.list_lookup_addends(lookups, weights.shape[1])
        self.query.count_constants(int(np.count_nonzero(weights)))
        for column, value in enumerate(self.dense):
            shifted = fill_template("x - shift", x=value, shift=shifts[column]) if shifts[column] else value
            # A single sum keeps its zero weights, through which a missing value propagates.
            for index in np.flatnonzero(weights[column]) if len(addends) > 1 else range(len(addends)):
                weight = weights[column, index]
                addends[index].append(multiply(weight, shifted.copy()) if column else cast_to_double(weight))
        return list(map(build_sum, addends))

    def list_lookup_addends(self, lookups: Iterable[Lookup], sum_count: int) -> list[list[Sql]]:
        """Return, for each column of the tables, the products of its entries with their dense columns."""
        addends: list[list[Sql]] = [[] for _ in range(sum_count)]
        for grouping, column, table in lookups:
            indices = np.flatnonzero(table.any(axis=0))
            for index, value in zip(indices, self.look_up_groups(grouping, table[:, indices]), strict=True):
                addends[index].append(multiply(value, self.dense[column].copy()) if column else value)
        return addends

    def look_up_groups(self, grouping: Grouping, table: Array) -> list[Sql]:
        """`table` has a row for each group. Return its columns at the row's group."""
        if not table.size:
            return []
        shape = self.equations.layout.get_shape(grouping)
        if self.equations.design.imputes:
            unseen_codes = [np.array([-1])] * len(self.codes)
            table = append_averages(table, grouping, unseen_codes, self.equations.level_fractions)[1]
            shape = tuple(level_count + 1 for level_count in shape)
        *outer, last = (self.codes[factor].copy() for factor in grouping)
        strided = [multiply(code, prod(shape[axis + 1 :])) for axis, code in enumerate(outer)]
        return self.query.look_up(build_sum([*strided, last]), range(len(table)), table)

    def count_unseen_absorbed(self) -> Sql:
        """Return the number of eliminated factors in which the row has an unseen level."""
        codings = self.equations.layout.codings
        return build_sum(
            fill_template("CAST(code = unseen AS INT)", code=self.codes[factor], unseen=len(codings[factor]))
            for factor in sorted(self.equations.fixed_effects.factors)
        )
