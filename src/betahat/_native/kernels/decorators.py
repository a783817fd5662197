"""Mark functions for the compiler."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

from numba import njit
from numba.extending import register_jitable

from betahat._native import double_double

# Without Numba's runtime, arrays have no reference counts and the library needs nothing from Numba.
OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False}
HELPER_OPTIONS: dict[str, Any] = OPTIONS | {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
KERNELS: dict[str, list[Callable[..., Any]]] = defaultdict(list)

for _function in (
    double_double.two_sum,
    double_double.two_product,
    double_double.normalized,
    *double_double.OPERATIONS,
):
    register_jitable(forceinline=True, **HELPER_OPTIONS)(_function)


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Export `function` as `library.<name>`."""
    KERNELS[function.__module__].append(function)
    return function


def inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Make `function` callable from kernels, with any argument types."""
    compiled: Any = njit(forceinline=True, **HELPER_OPTIONS)(function)
    return compiled
