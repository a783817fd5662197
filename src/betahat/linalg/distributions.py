"""Tail areas and critical values. They are kernels, because importing SciPy takes longer than most fits."""

import math
from numbers import Real
from typing import Any

import numpy as np
lazy from scipy.special import stdtrit

from betahat._native import library
from betahat.errors import BetahatError


def compute_t_p_value(t: Any, df: Any) -> Any:
    """Two-sided."""
    with np.errstate(over="ignore"):
        return compute_f_p_value(np.square(t, dtype=np.float64), 1, df)


def compute_f_p_value(f: Any, df_tested: Any, df_error: Any) -> Any:
    arguments = np.array(np.broadcast_arrays(f, df_tested, df_error), np.float64, order="C")
    tails = np.empty(arguments.shape[1:])
    library.compute_f_tails(*arguments.reshape(3, tails.size), tails.reshape(-1))
    return tails[()]


def compute_t_critical(level: float, df: Any) -> Any:
    """Return the half-width, in standard errors, of an interval with this coverage."""
    if not isinstance(level, Real) or not 0 < level < 1:
        raise BetahatError(f"level must be a number between 0 and 1, such as 0.95, not {level!r}.")
    if np.ndim(df):  # as under CR2, where each predicted row has its own
        return -stdtrit(df, (1 - level) / 2)
    f = np.empty(1)
    library.invert_f_tail(1 - level, 1, df, f)
    return math.sqrt(f[0]) if df > 0 else math.nan
