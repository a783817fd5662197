"""The cross-products of a fit's columns under other weights. As in the fit, their cost does not grow with levels."""

import operator
from dataclasses import dataclass

import numpy as np

from betahat.accumulation.group_tables import GroupTables
from betahat.estimation.assembly import assemble_indicator_gram
from betahat.estimation.equations import NormalEquations
from betahat.estimation.row_maps import RowMap
from betahat.execution.scan import add_optional
from betahat.inference.training import FittedRows
from betahat.linalg.double_double import DoubleDouble, shift_gram
from betahat.linalg.gram import Gram
from betahat.linalg.matmul import compute_bilinear_form
from betahat.linalg.types import Array
from betahat.sources.categorical import Categorical

# Whitening amplifies rounding error by the squared norm of its weights. Up to this, float64 leaves eleven digits.
_MAX_FLOAT64_AMPLIFICATION = 1e5


def needs_precision(coordinates: RowMap) -> bool:
    return (coordinates.equations.gram.hi.diagonal() @ coordinates.weights**2).max(
        initial=0
    ) > _MAX_FLOAT64_AMPLIFICATION


@dataclass(frozen=True)
class ReweightedSums:
    dense: DoubleDouble
    tables: GroupTables | None

    @staticmethod
    def from_rows(exact: bool, rows: FittedRows, weights: Array) -> ReweightedSums:
        layout, dense = rows.estimate.layout, rows.coded.encoded.dense
        factors = [
            Categorical(codes, coding.levels) for codes, coding in zip(rows.coded.codes, layout.codings, strict=True)
        ]
        tables = GroupTables.from_structure(layout.structure, factors, dense, weights) if factors else None
        return ReweightedSums(Gram.from_columns(dense, weights, exact).products, tables)

    def __add__(self, other: ReweightedSums) -> ReweightedSums:
        return ReweightedSums(self.dense + other.dense, add_optional(operator.add, self.tables, other.tables))

    def assemble_gram(self, equations: NormalEquations) -> DoubleDouble:
        """Return the cross-products of the shifted indicator columns."""
        return shift_gram(
            assemble_indicator_gram(equations.layout, self.dense, self.tables and self.tables.split_shared_tables()),
            -equations.shifts,
        )

    def whiten_sums(self, coordinates: RowMap) -> Array:
        gram, weights = self.assemble_gram(coordinates.equations), coordinates.weights
        middle = (
            compute_bilinear_form(weights, gram, weights)
            if needs_precision(coordinates)
            else weights.T @ gram.hi @ weights
        )
        return np.triu(middle) + np.triu(middle, 1).T
