"""Read the memory of a Polars column in place, through Arrow's C stream interface, which needs no pyarrow."""

import ctypes
from ctypes import CFUNCTYPE, POINTER, Structure, byref, c_char_p, c_int, c_int64, c_void_p
from types import SimpleNamespace

import numpy as np
import polars as pl

from betahat.linalg.factorize import factorize_few_keys
from betahat.linalg.types import Array

_Release, _Export = CFUNCTYPE(None, c_void_p), CFUNCTYPE(c_int, c_void_p, c_void_p)
_get_capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _ArrowArrayStream(Structure):
    _fields_ = (("get_schema", _Export), ("get_next", _Export))  # the other fields are not read


class _Exported(Structure):
    def __del__(self) -> None:
        if self.release:
            self.release(byref(self))


class _ArrowSchema(_Exported):
    _fields_ = (("format", c_char_p), ("unused", c_int64 * 6), ("release", _Release), ("private_data", c_void_p))


class _ArrowArray(_Exported):
    _fields_ = (
        *((name, c_int64) for name in ("length", "null_count", "offset", "n_buffers", "n_children")),
        ("buffers", POINTER(c_void_p)),
        ("children", c_void_p),
        ("dictionary", c_void_p),
        ("release", _Release),
        ("private_data", c_void_p),
    )


def _export_series(series: pl.Series, arrow_format: bytes) -> _ArrowArray | None:
    """Return the series as one array, or None if Polars exports it in another format."""
    capsule = series.rechunk().__arrow_c_stream__()  # its destructor releases the stream
    address = _get_capsule_pointer(capsule, b"arrow_array_stream")
    stream, schema, array = _ArrowArrayStream.from_address(address), _ArrowSchema(), _ArrowArray()
    has_failed = stream.get_schema(address, byref(schema)) or stream.get_next(address, byref(array))
    return array if not has_failed and schema.format == arrow_format and 0 < array.length == len(series) else None


def _view_buffer(array: _ArrowArray, index: int, dtype: str, length: int) -> Array:
    """Return a read-only view that keeps `array` alive."""
    interface = {"version": 3, "data": (array.buffers[index], True), "typestr": np.dtype(dtype).str, "shape": (length,)}
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=array))


def factorize_string_views(series: pl.Series) -> tuple[Array, Array] | None:
    """Apply `factorize_few_keys` to the 16-byte views of strings without nulls.

    A view holds a short string, or points to a long one. So equal views are equal strings, but not the converse.
    """
    if (array := _export_series(series, b"vu")) is None:
        return None
    return factorize_few_keys(_view_buffer(array, 1, "V16", array.offset + array.length)[array.offset :])


def split_nulls(series: pl.Series) -> tuple[Array, Array] | None:
    """Return the values of a float64 series, which are arbitrary at its nulls, and a bitmap with a 0 for each null."""
    if not series.has_nulls() or (array := _export_series(series, b"g")) is None:
        return None
    (first_byte, shift), stop = divmod(array.offset, 8), array.offset + array.length
    bitmap = _view_buffer(array, 0, "u1", -(-stop // 8))[first_byte:]
    if shift:
        bitmap = bitmap >> shift | np.append(bitmap[1:], np.uint8(0)) * (256 >> shift)
    return _view_buffer(array, 1, "f8", stop)[array.offset :], bitmap[: -(-array.length // 8)]
