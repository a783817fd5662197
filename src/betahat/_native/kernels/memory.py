"""Raw pointers, imported functions and temporary storage."""

from collections.abc import Callable
from inspect import Parameter, Signature
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from betahat._native.kernels.decorators import inline
from betahat._native.targets import PYTHON_IMPORTS

_TYPES: dict[str, Any] = {"i": types.int32, "l": types.int64, "d": types.float64, "v": types.void}


def define_generic_intrinsic(arity: int, signature: Callable[..., Any], emit: Callable[..., Any]) -> Any:
    """Make a function for compiled code out of `signature(*types)` and `emit(builder, *arguments)`."""

    def resolve_types(context: Any, *argument_types: Any) -> Any:
        return signature(*argument_types), lambda context, builder, _, arguments: emit(builder, *arguments)

    # Numba reads the number of arguments from the function's signature.
    names = ["context", *(f"x{index}" for index in range(arity))]
    resolve_types.__signature__ = Signature([Parameter(name, Parameter.POSITIONAL_OR_KEYWORD) for name in names])  # type: ignore[attr-defined]
    return intrinsic(resolve_types)


def define_intrinsic(signature: Any, emit: Callable[..., Any]) -> Any:
    return define_generic_intrinsic(len(signature.args), lambda *argument_types: signature, emit)


def _define_pointer_cast(pointer_type: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(pointer_type))

    return intrinsic(lambda context, address: (pointer_type(types.int64), emit))


def declare_import(name: str) -> Any:
    result_type, *parameter_types = (_TYPES[code] for code in PYTHON_IMPORTS[name])
    return types.ExternalFunction(name, result_type(*parameter_types))


as_float64_pointer = _define_pointer_cast(types.CPointer(types.float64))
as_int64_pointer = _define_pointer_cast(types.CPointer(types.int64))
as_int32_pointer = _define_pointer_cast(types.CPointer(types.int32))
as_byte_pointer = _define_pointer_cast(types.CPointer(types.uint8))
allocate_bytes, free_bytes = declare_import("PyMem_RawMalloc"), declare_import("PyMem_RawFree")


@inline
def get_address(array: Any) -> Any:
    return np.int64(array.ctypes.data)


@inline
def allocate_workspace(word_count: int) -> int:
    """Return the address of `word_count` zeroed 64-bit words that start on a cache line, or 0 if out of memory."""
    allocation = allocate_bytes(8 * word_count + 64)
    if not allocation:
        return 0
    address = (allocation + 64) & -64
    words = as_int64_pointer(address - 8)
    words[0] = allocation
    for i in range(word_count):
        words[1 + i] = 0
    return address


@inline
def free_workspace(address: int) -> None:
    free_bytes(as_int64_pointer(address - 8)[0])
