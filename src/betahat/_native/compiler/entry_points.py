"""Give each kernel a C entry point, `int64 f(int64 *arguments)`, and a record of its declared signature."""

import inspect
import re
from functools import cache
from importlib import import_module
from itertools import accumulate
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from betahat._native import signatures
from betahat._native.build import BuildError
from betahat._native.kernels.decorators import KERNELS, OPTIONS, inline
from betahat._native.signatures import ARGUMENT_WORDS, ELEMENT_TYPES, ParameterType

_WORD = ir.IntType(64)
_SCALAR_TYPES = {int: ParameterType(signatures.INTEGER), float: ParameterType(signatures.FLOAT)}


def _read_signature(function: Any) -> dict[str, ParameterType]:
    declared_types = {}
    for name, parameter in inspect.signature(function).parameters.items():
        declared_type = _SCALAR_TYPES.get(parameter.annotation) or getattr(parameter.annotation, "__metadata__", [0])[0]
        if not isinstance(declared_type, ParameterType):
            raise BuildError(f"{function.__name__}(): annotate `{name}` with int, float or a type from signatures.py.")
        declared_types[name] = declared_type
    return declared_types


@cache
def _define_argument_reader(declared_type: ParameterType) -> Any:
    """Return an intrinsic that reads one argument, as a scalar or an array, from the address of its words."""
    is_list = declared_type.kind == signatures.ARRAY_LIST
    if declared_type.kind in (signatures.INTEGER, signatures.FLOAT):
        result_type: Any = numba.int64 if declared_type.kind == signatures.INTEGER else numba.float64
    else:
        dtype = np.dtype("int64" if is_list else ELEMENT_TYPES[declared_type.element_type])
        result_type = numba.types.Array(numba.from_dtype(dtype), declared_type.dimension_count + is_list, "C")

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def load_word(index: int, word_type: Any = _WORD) -> Any:
            return builder.load(builder.inttoptr(builder.add(arguments[0], _WORD(8 * index)), word_type.as_pointer()))

        if not isinstance(result_type, numba.types.Array):
            return load_word(0, context.get_value_type(result_type))
        shape = [load_word(1 + axis) for axis in range(declared_type.dimension_count)]
        shape += [_WORD(signatures.FIELD_COUNT)] * is_list
        strides = list(accumulate(shape[:0:-1], builder.mul, initial=_WORD(dtype.itemsize)))[::-1]
        array = context.make_array(result_type)(context, builder)
        data = load_word(0, array.data.type)
        context.populate_array(array, data=data, shape=shape, strides=strides, itemsize=strides[-1], meminfo=None)
        return array._getvalue()

    return intrinsic(lambda context, address: (result_type(numba.int64), emit))


def _compile_c_function(function: Any, parameter_count: int, symbol: str) -> str:
    compiled = numba.cfunc(numba.int64(*[numba.int64] * parameter_count), **OPTIONS)(function)
    # Numba calls the C library for these, though each is one instruction.
    text = re.sub(r"@(sqrt|floor|ceil)\(", r"@llvm.\1.f64(", compiled.inspect_llvm())
    return text.replace(f"@{compiled.native_name}(", f"@{symbol}(")


def _generate_kernel_ir(function: Any) -> list[str]:
    name, declared_types = function.__name__, _read_signature(function)
    readers = {f"read_{index}": _define_argument_reader(value) for index, value in enumerate(declared_types.values())}
    arguments = ", ".join(f"{reader}(address + {8 * ARGUMENT_WORDS * index})" for index, reader in enumerate(readers))
    result = "result" if inspect.signature(function).return_annotation is int else "0"
    # Numba cannot unpack a variable number of differently typed arguments, so the call is generated as source.
    namespace = {"__name__": __name__, "function": inline(function), **readers}
    exec(f"def call_{name}(address):\n    result = function({arguments})\n    return {result}", namespace)

    lines = [" ".join([key, *(str(int(field)) for field in value)]) for key, value in declared_types.items()]
    text = bytearray("\n".join(lines).encode() + b"\0")
    module, text_type = ir.Module(), ir.ArrayType(ir.IntType(8), len(text))
    variable = ir.GlobalVariable(module, text_type, f"betahat_signature_{name}")
    variable.initializer, variable.global_constant = text_type(text), True
    return [_compile_c_function(namespace[f"call_{name}"], 1, f"betahat_kernel_{name}"), str(module)]


def generate_module_ir(module_name: str) -> list[str]:
    """Return unoptimised LLVM modules for the entry points of one module of `kernels`."""
    module = import_module(f"betahat._native.kernels.{module_name}")
    if module_name == "dispatch":
        return [_compile_c_function(module.dispatch_call, 3, "betahat_dispatch")]
    return [text for function in KERNELS[module.__name__] for text in _generate_kernel_ir(function)]
