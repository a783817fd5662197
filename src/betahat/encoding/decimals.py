"""A float32 value is interpreted as the shortest decimal that rounds to it: 0.2, not 0.20000000298."""

import numpy as np

from betahat.linalg.types import Array


def is_narrow_float(values: object) -> bool:
    return isinstance(values, np.ndarray) and values.dtype.kind == "f" and values.itemsize < 8


def restore_decimals(values: Array) -> Array:
    """Return float32 or float16 values as the float64 nearest to their decimals. Integers are exact already."""
    result = values.astype(np.float64)
    pending = np.flatnonzero(np.isfinite(result) & (result != np.rint(result)))
    digit_count = np.finfo(values.dtype).precision
    while len(pending):
        widened = result[pending]
        scale = 10.0 ** np.maximum(digit_count - 1 - np.floor(np.log10(np.abs(widened))), 0)
        decimals = np.rint(widened * scale) / scale
        matches = decimals.astype(values.dtype) == values[pending]
        result[pending[matches]] = decimals[matches]
        pending, digit_count = pending[~matches], digit_count + 1
    return result
