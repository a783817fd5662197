"""A fingerprint of the order of rows, to verify that two passes read them in the same order."""

import cmath
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from zlib import crc32

import numpy as np

from betahat._native import library
from betahat.encoding.inputs import Inputs
from betahat.linalg.types import Array
from betahat.sources.categorical import Categorical
from betahat.sources.source import Values

UNSTABLE_ORDER = (
    "This result depends on the row order, but the query returned its rows in a different order on another pass, as "
    "joins, group-bys and shuffles can. Sort the query by a unique key, or collect it into a frame, and try again."
)

# Row i has the phase 2π (i * _STEP mod _PERIOD) / _PERIOD. Integer arithmetic keeps it exact for any i.
_PERIOD, _STEP = 2**31 - 1, 1_327_217_885
_BLOCK_ROWS = 1 << 14
_TOLERANCE = 1e-13


@dataclass(frozen=True)
class RowOrder:
    """One Fourier coefficient of each column over all its rows. It does not depend on how the rows are chunked."""

    row_count: int
    # By "number:name" or "text:name": the coefficient, and the sum of squares that bounds its rounding error.
    columns: Mapping[str, tuple[complex, float]]

    @staticmethod
    def from_inputs(inputs: Inputs, names: Iterable[str]) -> RowOrder:
        columns = {}
        for name in names:
            kind, values = _convert_to_floats(inputs.values[name])
            columns[f"{kind}:{name}"] = _compute_coefficient(values)
        return RowOrder(inputs.row_count, columns)

    def __add__(self, later: RowOrder) -> RowOrder:
        if not (self.row_count and later.row_count):
            return self if self.row_count else later
        rotation = _compute_rotation(self.row_count)
        columns = {
            key: (coefficient + rotation * later.columns[key][0], squares + later.columns[key][1])
            for key, (coefficient, squares) in self.columns.items()
            if key in later.columns
        }
        return RowOrder(self.row_count + later.row_count, columns)

    def matches(self, other: RowOrder) -> bool:
        """Compare the columns that both have, allowing for rounding."""
        return self.row_count == other.row_count and all(
            abs(coefficient - other.columns[key][0]) <= _TOLERANCE * math.sqrt(self.row_count * squares)
            for key, (coefficient, squares) in self.columns.items()
            if key in other.columns
        )


def _convert_to_floats(column: Values) -> tuple[str, Array]:
    if not isinstance(column, Categorical):
        return "number", column.astype(np.float64, copy=False)
    is_text = column.levels.dtype == object
    levels = list(map(crc32, map(str.encode, map(ascii, column.levels)))) if is_text else column.levels
    return "text" if is_text else "number", np.append(np.asarray(levels, np.float64), 0)[column.codes]


def _compute_rotation(row: int) -> complex:
    return cmath.rect(1, row * _STEP % _PERIOD * math.tau / _PERIOD)


@cache
def _get_block_phases() -> tuple[Array, Array]:
    """Return the cosines and the sines of one block's phases."""
    phases = np.exp(np.arange(_BLOCK_ROWS, dtype=np.int64) * _STEP % _PERIOD * (1j * math.tau / _PERIOD))
    return phases.real.copy(), phases.imag.copy()


def _compute_coefficient(values: Array) -> tuple[complex, float]:
    sums = np.empty((len(values) // _BLOCK_ROWS + 1, 3))
    library.sum_phased_blocks(np.ascontiguousarray(values), *_get_block_phases(), sums)
    coefficient, squares = 0j, 0.0
    for block, (real, imaginary, block_squares) in enumerate(sums.tolist()):
        coefficient += _compute_rotation(block * _BLOCK_ROWS) * complex(real, imaginary)
        squares += block_squares
    if not squares < 1e300:  # missing values, infinities or extreme magnitudes
        return _compute_coefficient(np.nan_to_num(values).clip(-1e100, 1e100))
    return coefficient, squares
