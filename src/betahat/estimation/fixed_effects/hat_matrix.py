"""Entries of D (D'WD)⁻ D' for several eliminated factors, from a dense inverse of the reduced system."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np

from betahat._native import library
from betahat.estimation.fixed_effects.base import GroupedRows
from betahat.estimation.fixed_effects.level_system import LevelSystem
from betahat.linalg.double_double import round_to_float
from betahat.linalg.types import Array


class _TermRows(NamedTuple):
    """The only nonzero entry of each row in one orthogonal term."""

    indices: Array
    values: Array


@dataclass(frozen=True, eq=False)
class HatMatrix:
    """With C the eliminated rows of D'WD and Δ their diagonal, a row (e, r) of D has the reduced part r - eΔ⁻¹C."""

    system: LevelSystem
    inverse: Array
    eliminated_rows: tuple[Array, ...]  # C, in compressed rows

    @staticmethod
    def from_system(system: LevelSystem) -> HatMatrix:
        rows = system.matrix.join_rows(range(system.matrix.eliminated_terms))
        return HatMatrix(system, system.matrix.invert_reduced(), (rows.starts, rows.indices, rows.values.hi.copy()))

    def compute_entries(self, rows: GroupedRows, lag: int) -> Array:
        """Return the entry for each row and the one `lag` rows later."""
        terms, count = self._encode_rows(rows), rows.row_count - lag
        left, right = ([_TermRows(i[span], v[span]) for i, v in terms] for span in (np.s_[:count], np.s_[lag:]))
        matrix, eliminated_terms, total = self.system.matrix, len(self.system.bases[0].columns), np.zeros(count)
        size = matrix.reduced_count
        identity = np.arange(size + 1), np.arange(size, dtype=np.int32), np.ones(size)

        def reduce_terms(side: Sequence[_TermRows]) -> list[tuple[tuple[Array, ...], Array, Array]]:
            eliminated = [(self.eliminated_rows, i, -v * matrix.inverses[i]) for i, v in side[:eliminated_terms]]
            return [*eliminated, *((identity, i - matrix.eliminated_count, v) for i, v in side[eliminated_terms:])]

        for u, v in zip(left[:eliminated_terms], right, strict=False):
            total += (u.indices == v.indices) * u.values * v.values * matrix.inverses[u.indices]
        for (a, a_rows, a_values), (b, b_rows, b_values) in product(reduce_terms(left), reduce_terms(right)):
            pairs, positions = np.unique(a_rows * len(b[0]) + b_rows, return_inverse=True)
            (a_distinct, b_distinct), forms = np.divmod(pairs, len(b[0])), np.empty(len(pairs))
            library.compute_bilinear_forms(*a, a_distinct, *b, b_distinct, self.inverse, forms)
            total += a_values * b_values * forms[positions]
        return total

    def _encode_rows(self, rows: GroupedRows) -> list[_TermRows]:
        terms = []
        for basis in self.system.bases:
            # A row with an unknown level gets any value.
            levels = rows.get_group_indices((basis.factor,)).astype(np.int64).clip(0)
            values = [round_to_float(rows.encoded.dense[column]) for column in basis.columns]
            for i, j, multiplier in basis.steps:
                values[j] = values[j] - multiplier.hi[levels] * values[i]
            starts = self.system.matrix.bounds[basis.terms]
            terms += [_TermRows(start + levels, value) for start, value in zip(starts, values, strict=True)]
        return terms
