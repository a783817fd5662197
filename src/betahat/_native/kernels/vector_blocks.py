"""Arithmetic on four vectors that are the columns of an (n, 4) matrix, whose rows are too short for NumPy."""

from typing import Any

from betahat._native.kernels.decorators import inline, kernel
from betahat._native.kernels.memory import as_float64_pointer, get_address
from betahat._native.kernels.simd import gather_narrow, load_narrow, multiply_add, store
from betahat._native.signatures import Matrix, OutputMatrix, OutputVector, Vector


@inline
def broadcast(values: Any, index: int) -> Any:
    """`values` is an address and a stride."""
    return gather_narrow(values[0] + values[1] * index, 0)


@inline
def load_row(address: int, row: int) -> Any:
    return load_narrow(as_float64_pointer(address), 4 * row)


@inline
def store_row(address: int, row: int, value: Any) -> None:
    store(as_float64_pointer(address), 4 * row, value)


@kernel
def add_vector_products(left: Matrix, right: Matrix, output: OutputVector) -> None:
    """Add to `output` the inner product of each pair of columns."""
    total = load_row(get_address(output), 0)
    for i in range(len(left)):
        total = multiply_add(load_row(get_address(left), i), load_row(get_address(right), i), total)
    store_row(get_address(output), 0, total)


@kernel
def add_scaled_vectors(x: Matrix, factors: Vector, y: Matrix, output: OutputMatrix) -> None:
    """Write x + y diag(factors). `output` may be either."""
    scale = load_row(get_address(factors), 0)
    first, second, target = get_address(x), get_address(y), get_address(output)
    for i in range(len(x)):
        store_row(target, i, multiply_add(load_row(second, i), scale, load_row(first, i)))


@kernel
def scale_vector_rows(factors: Vector, x: Matrix, output: OutputMatrix) -> None:
    """Write diag(factors) x. `output` may be x."""
    scales, source, target = (get_address(factors), 8), get_address(x), get_address(output)
    for i in range(len(x)):
        store_row(target, i, broadcast(scales, i) * load_row(source, i))
