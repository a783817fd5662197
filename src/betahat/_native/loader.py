"""Load the shared library for this CPU, and expose its kernels as built-in functions.

A ctypes call converts each argument in about 0.2 µs, and `ndarray.ctypes.data` takes 1 µs more. So ctypes only loads
the library. Calls go through `kernels/dispatch.py`, which reads the arguments by CPython's stable ABI.
"""

import ctypes
import sys
import threading
from collections.abc import Callable
from functools import cache
from typing import Any

from betahat._native import targets
from betahat._native.signatures import ParameterType
lazy from betahat._native.build import build_libraries

_METH_FASTCALL = 0x80
_create_builtin = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)
_lock = threading.Lock()
# The built-in functions point into these buffers.
_retained_buffers: list[Any] = []


@cache
def _load_library() -> ctypes.CDLL:
    instruction_set = targets.select_instruction_set()
    path = targets.INSTALLED_DIRECTORY / targets.get_library_name(instruction_set)
    if not targets.INSTALLED_DIRECTORY.exists():
        (path,) = build_libraries(instruction_set)
    library, c_library = ctypes.CDLL(path), ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None)
    imports = [ctypes.pythonapi[name] for name in targets.PYTHON_IMPORTS]
    imports += [c_library[name] for name in targets.C_IMPORTS]
    (ctypes.c_int64 * len(imports)).in_dll(library, "betahat_imports")[:] = list(map(_get_address, imports))
    return library


def _get_address(function: Any) -> int:
    return ctypes.c_size_t.from_buffer(function).value


def _store_words(words: list[int | str]) -> int:
    """Return the address of a permanent array of 64-bit words, in which a string is stored as a pointer."""
    strings = {word: ctypes.create_string_buffer(word.encode()) for word in words if isinstance(word, str)}
    values = [ctypes.addressof(strings[word]) if isinstance(word, str) else word for word in words]
    array = (ctypes.c_int64 * len(words))(*values)
    _retained_buffers.append((strings, array))
    return ctypes.addressof(array)


def load_kernel(name: str) -> Callable[..., int]:
    """Return the named kernel. Raise AttributeError if there is none."""
    with _lock:
        library = _load_library()
    entry_point = _get_address(library[f"betahat_kernel_{name}"])
    # The compiler stores a line for each parameter: its name, then the fields of its ParameterType.
    signature = ctypes.string_at(_get_address(library[f"betahat_signature_{name}"])).decode()
    parameters = [line.split() for line in signature.splitlines()]
    type_error = ctypes.c_size_t.in_dll(ctypes.pythonapi, "PyExc_TypeError").value
    descriptor: list[int | str] = [
        entry_point,
        len(parameters),
        type_error,
        f"{name}() takes {len(parameters)} arguments",
    ]
    for parameter_name, *fields in parameters:
        kind, element_type, dimension_count, is_output = map(int, fields)
        declared_type = ParameterType(kind, element_type, dimension_count, bool(is_output))
        descriptor += [*declared_type, f"{name}(): `{parameter_name}` must be {declared_type.describe()}"]
    method_definition = _store_words([name, _get_address(library["betahat_dispatch"]), _METH_FASTCALL, 0])
    return _create_builtin(method_definition, _store_words(descriptor), None)
