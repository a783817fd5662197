"""The METH_FASTCALL function behind every kernel: check the arguments, release the GIL, and call the entry point.

Its `self` is the address of a descriptor from `loader.load_kernel`: the entry point, the parameter count, TypeError
and a message, then for each parameter the fields of its ParameterType and a message.
"""

from typing import Any

from llvmlite import ir
from numba import types

from betahat._native import signatures as s
from betahat._native.kernels.decorators import inline
from betahat._native.kernels.memory import (
    allocate_bytes,
    as_byte_pointer,
    as_float64_pointer,
    as_int32_pointer,
    as_int64_pointer,
    declare_import,
    define_intrinsic,
    free_bytes,
)

_HEADER_WORDS, _PARAMETER_WORDS = 4, 5
# Py_buffer, which is part of the stable ABI: its size, the indices of its 64-bit fields, and that of the int `ndim`.
_VIEW_BYTES, _BUF, _ITEMSIZE, _FORMAT, _SHAPE, _STRIDES, _NDIM = 80, 0, 3, 5, 6, 7, 9
_PYBUF_WRITABLE, _PYBUF_RECORDS_RO, _PYBUF_C_CONTIGUOUS = 0x1, 0x1C, 0x38
_NATIVE_ORDER, _LITTLE_ENDIAN, _DOUBLE, _FLOAT, _INT, _LONG, _LONG_LONG, _BYTE, _BOOL = b"=<dfilqB?"

_get_buffer, _release_buffer = declare_import("PyObject_GetBuffer"), declare_import("PyBuffer_Release")
_get_list_size, _get_list_item = declare_import("PyList_Size"), declare_import("PyList_GetItem")
_unbox_integer, _unbox_float = declare_import("PyLong_AsLongLong"), declare_import("PyFloat_AsDouble")
_box_integer, _set_memory_error = declare_import("PyLong_FromLongLong"), declare_import("PyErr_NoMemory")
_get_error, _set_error = declare_import("PyErr_Occurred"), declare_import("PyErr_SetString")
_release_gil, _acquire_gil = declare_import("PyEval_SaveThread"), declare_import("PyEval_RestoreThread")

_ENTRY_POINT_TYPE = ir.FunctionType(ir.IntType(64), [ir.IntType(64)]).as_pointer()
_call_entry_point = define_intrinsic(
    types.int64(types.int64, types.int64),
    lambda builder, address, arguments: builder.call(builder.inttoptr(address, _ENTRY_POINT_TYPE), [arguments]),
)


@inline
def _get_element_type(view: Any) -> int:
    """Return the index in ELEMENT_TYPES of a buffer's format, or -1."""
    text = as_byte_pointer(view[_FORMAT])
    code = text[1] if text[0] in (_NATIVE_ORDER, _LITTLE_ENDIAN) else text[0]
    if code in (_DOUBLE, _FLOAT):
        return 0 if code == _DOUBLE else 1
    if code in (_INT, _LONG, _LONG_LONG):
        return 2 if view[_ITEMSIZE] == 8 else 3
    return 4 if code == _BYTE else 5 if code == _BOOL else -1


@inline
def _read_array(array: int, parameter: Any, view_address: int, words: Any) -> bool:
    if _get_buffer(array, view_address, _PYBUF_RECORDS_RO | _PYBUF_C_CONTIGUOUS | _PYBUF_WRITABLE * parameter[3]):
        return False
    view = as_int64_pointer(view_address)
    if _get_element_type(view) != parameter[1] or as_int32_pointer(view_address)[_NDIM] != parameter[2]:
        return False
    words[0] = view[_BUF]
    for axis in range(parameter[2]):
        words[1 + axis] = as_int64_pointer(view[_SHAPE])[axis]
    return True


@inline
def _read_list_item(array: int, view_address: int, fields: Any) -> bool:
    if _get_buffer(array, view_address, _PYBUF_RECORDS_RO) or as_int32_pointer(view_address)[_NDIM] != 1:
        return False
    view = as_int64_pointer(view_address)
    fields[s.ADDRESS], fields[s.PREFETCH_ADDRESS], fields[s.ELEMENT_TYPE] = view[_BUF], 0, _get_element_type(view)
    fields[s.STRIDE], fields[s.LENGTH] = as_int64_pointer(view[_STRIDES])[0], as_int64_pointer(view[_SHAPE])[0]
    return 0 <= fields[s.ELEMENT_TYPE] < s.COLUMN_TYPE_COUNT


@inline
def _read_arguments(parameters: int, objects: Any, count: int, frame: int, views: int, fields: int) -> int:
    """Fill `frame`, and return the index of the first argument that does not match its parameter, or -1."""
    for i in range(count):
        parameter, address = as_int64_pointer(parameters + 8 * _PARAMETER_WORDS * i), frame + 8 * s.ARGUMENT_WORDS * i
        words = as_int64_pointer(address)
        if parameter[0] == s.INTEGER:
            words[0] = _unbox_integer(objects[i])
            if words[0] == -1 and _get_error():
                return i
        elif parameter[0] == s.FLOAT:
            as_float64_pointer(address)[0] = _unbox_float(objects[i])
            if _get_error():
                return i
        elif parameter[0] == s.ARRAY:
            if not _read_array(objects[i], parameter, views, words):
                return i
            views += _VIEW_BYTES
        else:
            words[0], words[1] = fields, _get_list_size(objects[i])
            for j in range(words[1]):
                if not _read_list_item(_get_list_item(objects[i], j), views, as_int64_pointer(fields)):
                    return i
                views, fields = views + _VIEW_BYTES, fields + 8 * s.FIELD_COUNT
    return -1


def dispatch_call(descriptor_object: int, arguments: int, count: int) -> int:
    descriptor, objects = _unbox_integer(descriptor_object), as_int64_pointer(arguments)
    header, parameters = as_int64_pointer(descriptor), descriptor + 8 * _HEADER_WORDS
    if count != header[1]:
        _set_error(header[2], header[3])
        return 0
    view_count = 0
    for i in range(count):
        parameter = as_int64_pointer(parameters + 8 * _PARAMETER_WORDS * i)
        array_count = _get_list_size(objects[i]) if parameter[0] == s.ARRAY_LIST else int(parameter[0] == s.ARRAY)
        if array_count < 0:
            _set_error(header[2], parameter[4])
            return 0
        view_count += array_count
    frame = allocate_bytes(8 * s.ARGUMENT_WORDS * count + (_VIEW_BYTES + 8 * s.FIELD_COUNT) * view_count)
    if not frame:
        return _set_memory_error()
    views, result = frame + 8 * s.ARGUMENT_WORDS * count, 0
    for i in range(view_count):
        as_int64_pointer(views + _VIEW_BYTES * i)[1] = 0  # releasing a view whose `obj` is null does nothing
    mismatch = _read_arguments(parameters, objects, count, frame, views, views + _VIEW_BYTES * view_count)
    if mismatch < 0:
        thread_state = _release_gil()
        result = _call_entry_point(header[0], frame)
        _acquire_gil(thread_state)
    for i in range(view_count):
        _release_buffer(views + _VIEW_BYTES * i)
    free_bytes(frame)
    if mismatch >= 0:
        _set_error(header[2], as_int64_pointer(parameters)[_PARAMETER_WORDS * mismatch + 4])
        return 0
    return _set_memory_error() if result == s.OUT_OF_MEMORY else _box_integer(result)
