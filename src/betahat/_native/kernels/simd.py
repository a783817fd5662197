"""SIMD vectors of floats for Numba.

Left to itself the compiler vectorises a sum only if it may reorder it, which ruins compensated arithmetic.
"""

import operator
import os
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from betahat._native.double_double import two_product, two_sum
from betahat._native.kernels.memory import define_generic_intrinsic, define_intrinsic
from betahat._native.targets import BUILD_VARIABLE, INSTRUCTION_SETS

_TARGET = INSTRUCTION_SETS[os.environ[BUILD_VARIABLE]]
# Floats in a vector. Sums by group have few columns, so their vectors are always narrow.
LANES, NARROW_LANES = _TARGET.lane_count, 4
# The cross-products of two panels of this many columns fill the registers. They are stored in whole vectors.
PANEL = 5 if LANES == 8 else 3
SLOT = -(-PANEL * PANEL // LANES) * LANES

_INT, _LONG, _DOUBLE = ir.IntType(32), ir.IntType(64), ir.DoubleType()


class VectorType(types.Type):
    def __init__(self, lanes: int) -> None:
        self.lanes = lanes
        super().__init__(f"Vector{lanes}")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: VectorType) -> None:
        super().__init__(manager, numba_type, ir.VectorType(_DOUBLE, numba_type.lanes))


_floats, _int = types.CPointer(types.float64), types.int64


def _define_lanewise(arity: int, emit: Callable[..., Any]) -> Any:
    return define_generic_intrinsic(arity, lambda *argument_types: argument_types[0](*argument_types), emit)


def _emit_call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


class _Expression:
    """An LLVM vector with Python's operators, so that the functions of `double_double` can emit instructions."""

    def __init__(self, builder: Any, value: Any) -> None:
        self.builder, self.value = builder, value

    def __add__(self, other: _Expression) -> _Expression:
        return _Expression(self.builder, self.builder.fadd(self.value, other.value))

    def __sub__(self, other: _Expression) -> _Expression:
        return _Expression(self.builder, self.builder.fsub(self.value, other.value))

    def __mul__(self, other: _Expression) -> _Expression:
        return _Expression(self.builder, self.builder.fmul(self.value, other.value))

    def __rmul__(self, factor: float) -> _Expression:
        return self * _Expression(self.builder, self.value.type([factor] * self.value.type.count))


def _emulate_fma(builder: Any, *operands: Any) -> Any:
    """Emit a * b + c by error-free steps. It is exact if c is -(a * b) rounded, and else within an ulp."""
    a, b, c = (_Expression(builder, operand) for operand in operands)
    product, product_error = two_product(a, b)
    total, sum_error = two_sum(product, c)
    return (total + (sum_error + product_error)).value


def _define_llvm_intrinsic(arity: int, name: str) -> Any:
    return _define_lanewise(arity, lambda b, *xs: _emit_call(b, f"llvm.{name}.v{xs[0].type.count}f64", xs[0].type, *xs))


def _get_vector_pointer(builder: Any, pointer: Any, index: Any, lanes: int) -> Any:
    return builder.bitcast(builder.gep(pointer, [index]), ir.VectorType(_DOUBLE, lanes).as_pointer())


def _emit_store(builder: Any, pointer: Any, index: Any, value: Any) -> None:
    builder.store(value, _get_vector_pointer(builder, pointer, index, value.type.count), align=8)


def _pack_vector(builder: Any, values: list[Any]) -> Any:
    vector = ir.VectorType(values[0].type, len(values))(ir.Undefined)
    for lane, value in enumerate(values):
        vector = builder.insert_element(vector, value, _INT(lane))
    return vector


def _define_load(lanes: int) -> Any:
    return define_intrinsic(
        VectorType(lanes)(_floats, _int), lambda b, p, i: b.load(_get_vector_pointer(b, p, i, lanes), align=8)
    )


def _define_strided_load(element: Any, conversion: str | None = None, lanes: int = LANES) -> Any:
    """Read values that lie a stride apart, as floats."""

    def emit(builder: Any, address: Any, stride: Any) -> Any:
        addresses = [builder.add(address, builder.mul(stride, _LONG(lane))) for lane in range(lanes)]
        vector = _pack_vector(
            builder,
            [builder.load(builder.inttoptr(element_address, element.as_pointer())) for element_address in addresses],
        )
        return getattr(builder, conversion)(vector, ir.VectorType(_DOUBLE, lanes)) if conversion else vector

    return define_intrinsic(VectorType(lanes)(_int, _int), emit)


def _get_square_pointers(builder: Any, pointer: Any, index: Any) -> list[Any]:
    return [_get_vector_pointer(builder, pointer, builder.add(index, _LONG(LANES * k)), LANES) for k in range(LANES)]


def _deinterleave_lanes(builder: Any, vectors: list[Any]) -> list[list[Any]]:
    """Return the even lanes of each two neighbouring vectors, and their odd lanes."""
    masks = [ir.VectorType(_INT, LANES)(list(range(odd, 2 * LANES, 2))) for odd in (0, 1)]
    pairs = list(zip(vectors[::2], vectors[1::2], strict=True))
    return [[builder.shuffle_vector(*pair, order) for pair in pairs] for order in masks]


def _emit_lane_sums(builder: Any, pointer: Any, index: Any) -> Any:
    """Return a vector of the sums of the lanes of LANES consecutive vectors."""
    vectors = [builder.load(slot, align=8) for slot in _get_square_pointers(builder, pointer, index)]
    # A butterfly, because shuffles between adjacent lanes are the cheapest, and the first stage has the most.
    while len(vectors) > 1:
        distance = LANES // len(vectors)
        lanes = [lane + LANES - distance if lane & distance else lane for lane in range(LANES)]
        masks = [ir.VectorType(_INT, LANES)([lane + offset for lane in lanes]) for offset in (0, distance)]
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        vectors = [builder.fadd(*(builder.shuffle_vector(*pair, mask) for mask in masks)) for pair in pairs]
    return vectors[0]


def _emit_transpose(builder: Any, pointer: Any, index: Any) -> None:
    pointers = _get_square_pointers(builder, pointer, index)
    vectors = [builder.load(slot, align=8) for slot in pointers]
    for _ in range(LANES.bit_length() - 1):
        even, odd = _deinterleave_lanes(builder, vectors)
        vectors = even + odd
    for slot, vector in zip(pointers, vectors, strict=True):
        builder.store(vector, slot, align=8)


def _emit_registers(builder: Any) -> Any:
    """Return SLOT vectors of zeros. The compiler keeps them in registers if only fixed loops index them."""
    vectors = ir.ArrayType(ir.VectorType(_DOUBLE, LANES), SLOT)
    space = cgutils.alloca_once(builder, vectors)
    builder.store(vectors(None), space)
    return builder.bitcast(space, _DOUBLE.as_pointer())


def _emit_prefetch(builder: Any, address: Any) -> None:
    pointer = builder.inttoptr(address, ir.IntType(8).as_pointer())
    _emit_call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, _INT(0), _INT(2), _INT(1))


def _emit_nan_bits(builder: Any, values: Any) -> Any:
    """Return an integer whose bit k is set if lane k is NaN."""
    return builder.zext(builder.bitcast(builder.fcmp_unordered("uno", values, values), ir.IntType(LANES)), _LONG)


def _define_selection(comparison: str) -> Any:
    return _define_lanewise(2, lambda builder, a, b: builder.select(builder.fcmp_ordered(comparison, a, b), a, b))


def _register_operator(function: Any, name: str) -> None:
    type_callable(function)(lambda context: lambda a, b: a if isinstance(a, VectorType) and a == b else None)
    lower_builtin(function, VectorType, VectorType)(lambda context, builder, _, pair: getattr(builder, name)(*pair))


load, load_narrow = _define_load(LANES), _define_load(NARROW_LANES)
splat = define_intrinsic(VectorType(LANES)(types.float64), lambda b, value: _pack_vector(b, [value] * LANES))
gather_narrow = _define_strided_load(_DOUBLE, lanes=NARROW_LANES)
gather_float64, gather_float32 = _define_strided_load(_DOUBLE), _define_strided_load(ir.FloatType(), "fpext")
gather_int64, gather_int32 = _define_strided_load(_LONG, "sitofp"), _define_strided_load(_INT, "sitofp")
store = define_generic_intrinsic(3, lambda pointer, index, value: types.void(_floats, _int, value), _emit_store)
extract_lane = define_generic_intrinsic(
    2, lambda vector, index: types.float64(vector, _int), lambda b, v, i: b.extract_element(v, i)
)
sum_lanes, allocate_registers = (
    define_intrinsic(VectorType(LANES)(_floats, _int), _emit_lane_sums),
    define_intrinsic(_floats(), _emit_registers),
)
transpose = define_intrinsic(types.void(_floats, _int), _emit_transpose)
fma = _define_llvm_intrinsic(3, "fma") if _TARGET.has_fma else _define_lanewise(3, _emulate_fma)
# For sums that need no exact product: fused only where that is faster.
multiply_add = _define_llvm_intrinsic(3, "fmuladd")
sqrt = _define_llvm_intrinsic(1, "sqrt")
negate = _define_lanewise(1, lambda b, v: b.fneg(v))
# `select_nan(x, a, b)` is a where x is NaN, and b elsewhere.
select_nan = _define_lanewise(3, lambda builder, x, a, b: builder.select(builder.fcmp_unordered("uno", x, x), a, b))
# Where either argument is NaN, these return the second.
minimum, maximum = _define_selection("<"), _define_selection(">")
get_nan_bits = define_intrinsic(_int(VectorType(LANES)), _emit_nan_bits)
count_bits = define_intrinsic(_int(_int), lambda builder, word: builder.ctpop(word))
prefetch = define_intrinsic(types.void(_int), _emit_prefetch)
_register_operator(operator.add, "fadd")
_register_operator(operator.sub, "fsub")
_register_operator(operator.mul, "fmul")
