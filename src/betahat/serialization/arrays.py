"""The arrays of a record: nested lists in JSON, and in a pickle NumPy arrays or upper triangles."""

import hashlib
from math import isqrt
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from betahat.linalg.types import Array

# Pickle writes an object once however often it occurs, and keeps it alive until the dump ends. Equal arrays are
# therefore stored once if they are the same object, as the sums of several responses then are.
_interned_arrays: WeakValueDictionary[tuple[Any, ...], Array] = WeakValueDictionary()


def pack_arrays(value: Any) -> Any:
    """Return the form of a record, or of a part of it, that goes in a pickle."""
    if isinstance(value, dict):
        return {key: pack_arrays(member) for key, member in value.items()}
    if isinstance(value, list) and value and isinstance(value[0], dict):
        return list(map(pack_arrays, value))
    if not isinstance(value, np.ndarray):
        return value
    if value.ndim == 2 and len(value) > 1 and np.array_equal(value, value.T):
        return {"upper": _intern_array(value[np.triu_indices(len(value))])}
    return _intern_array(value)


def _intern_array(array: Array) -> Array:
    array = array.copy()
    return _interned_arrays.setdefault((array.dtype, array.shape, hashlib.sha256(array).digest()), array)


def decode_array(value: Any) -> Array:
    """Return a new float64 array from any of the stored forms."""
    if isinstance(value, dict) and "upper" in value:
        upper = decode_array(value["upper"])
        matrix = np.empty((isqrt(2 * upper.size),) * 2)
        indices = np.triu_indices(len(matrix))
        matrix[indices] = matrix.T[indices] = upper
        return matrix
    try:
        array = np.array(value, dtype=np.float64, order="C")
    except ValueError, TypeError, OverflowError:
        array = np.array(np.nan)
    if not np.isfinite(array).all():
        raise ValueError("Expected finite numbers, in rows of equal length")
    return array
