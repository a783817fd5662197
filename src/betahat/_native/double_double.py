"""Arithmetic on values that are the sum of a float and a far smaller one. NumPy and the compiler run this same code."""

from typing import Any

_SPLITTER = 2.0**27 + 1


def two_sum(a: Any, b: Any) -> tuple[Any, Any]:
    """Return a + b rounded, and its rounding error (Knuth)."""
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


def two_product(a: Any, b: Any) -> tuple[Any, Any]:
    """Return a * b rounded, and its rounding error (Dekker)."""
    product = a * b
    a_big, b_big = _SPLITTER * a, _SPLITTER * b
    a_top, b_top = a_big - (a_big - a), b_big - (b_big - b)
    a_rest, b_rest = a - a_top, b - b_top
    return product, ((a_top * b_top - product) + a_top * b_rest + a_rest * b_top) + a_rest * b_rest


def normalized(large: Any, small: Any) -> tuple[Any, Any]:
    hi = large + small
    return hi, small - (hi - large)


def add(a: Any, a_low: Any, b: Any, b_low: Any) -> tuple[Any, Any]:
    return add_float(a, a_low + b_low, b)


def add_float(a: Any, a_low: Any, b: Any) -> tuple[Any, Any]:
    total, error = two_sum(a, b)
    return normalized(total, error + a_low)


def multiply(a: Any, a_low: Any, b: Any, b_low: Any) -> tuple[Any, Any]:
    product, error = two_product(a, b)
    return normalized(product, error + (a * b_low + a_low * b))


def multiply_float(a: Any, a_low: Any, b: Any) -> tuple[Any, Any]:
    product, error = two_product(a, b)
    return normalized(product, error + a_low * b)


def divide(a: Any, a_low: Any, b: Any, b_low: Any) -> tuple[Any, Any]:
    quotient = a / b
    product, error = two_product(quotient, b)
    return normalized(quotient, ((a - product) - error + a_low - quotient * b_low) / b)


OPERATIONS = (add, multiply, divide, add_float, multiply_float)
